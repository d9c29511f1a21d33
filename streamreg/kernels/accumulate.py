"""Adding a batch to the sums of products, one chunk of rows at a time.

A chunk is first summed in float64. If its own matrix is well conditioned, that rounding is small
in every direction, and stays so in any sum of chunks. If not, the chunk is summed again exactly.
"""

from typing import NamedTuple

import numpy as np

from streamreg.kernels import double_double as dd
from streamreg.kernels.compile import Floats, Integers, helper, kernel
from streamreg.kernels.conditioning import is_well_conditioned
from streamreg.kernels.origins import NEAR, choose_origin, mean_and_variance, move, pooled_origin
from streamreg.kernels.products import add_exact_products, add_products, inner
from streamreg.kernels.tiles import TILE_ROWS, Frame, Tile, load_tile
from streamreg.kernels.vectors import round_up

CHUNK_ROWS = 1 << 15
LARGEST = 1e140  # beyond this, sums of squares could overflow
FEW_ROWS = 4096  # the exact path costs these nothing that anyone would notice
_VERY_NEAR = 0.25  # standard deviations from the mean, for float64 sums
_ROWS_PER_COLUMN = 2  # with fewer, a chunk is seldom well conditioned

# Outcomes of `accumulate`.
WELL_CONDITIONED, ILL_CONDITIONED, TOO_LARGE = range(3)
# Rows of `Chunk.vectors`.
_ORIGIN, _TARGET, _LEAST, _GREATEST, _ZEROS = range(5)
CHUNK_VECTORS = 5


class Chunk(NamedTuple):
    """Working memory."""

    sums: Floats
    factor: Floats
    vectors: Floats


class Sums(NamedTuple):
    matrix: Floats
    slots: Integers
    origin: Floats
    extent: Floats
    """The least and greatest value of each dense column."""
    response: int


@kernel
def accumulate(frame: Frame, sums: Sums, tile: Tile, chunk: Chunk, expect_ill: bool) -> int:
    """Add the dense columns' products. A chunk with a value that is too large adds nothing.

    With categories every chunk is exact, since what they explain is not known here, and the
    origin stays where it is, since their own sums are taken about it.
    """
    columns, rows, pinned = len(frame.products), len(frame.keep), len(frame.cells) > 0
    origin, target = chunk.vectors[_ORIGIN], chunk.vectors[_TARGET]
    step = max(CHUNK_ROWS, round_up(16 * columns, TILE_ROWS))
    for start in range(0, rows, step):
        stop = min(start + step, rows)
        may_round = not pinned and stop - start >= max(FEW_ROWS, _ROWS_PER_COLUMN * columns)
        exact = expect_ill or not may_round
        for j in range(columns):
            origin[j] = sums.origin[j]
        # Outweighed by the rows before it, an exact chunk loses nothing about their origin.
        outweighed = exact and not len(frame.weights) and sums.matrix[0, 0, 0] >= stop - start
        settled = pinned or outweighed
        if not settled:
            _survey(frame, start, stop, tile, chunk, NEAR if exact else _VERY_NEAR)
        while True:
            if not _sum_chunk(frame, start, stop, tile, chunk, exact):
                return TOO_LARGE
            if may_round:
                expect_ill = not is_well_conditioned(
                    chunk.sums[0], columns, sums.response, chunk.factor
                )
            if not (exact or expect_ill):
                break
            misled = not settled and _recentre(chunk, columns)
            if exact and not misled:
                break
            # An origin from rounded sums may still be far off, so it gets one more look.
            settled, exact = exact or not misled, True
        if chunk.sums[0, 0, 0] == 0:
            continue
        if not pinned:
            pooled_origin(sums.matrix, sums.origin, chunk.sums, origin, target)
            move(sums.matrix, sums.slots, sums.origin, target)
            move(chunk.sums, sums.slots[:columns], origin, target)
        _add_chunk(chunk, sums)
    return ILL_CONDITIONED if expect_ill else WELL_CONDITIONED


@helper
def _survey(frame: Frame, start: int, stop: int, tile: Tile, chunk: Chunk, near: float) -> None:
    """Move the chunk's origin to within `near` deviations of the mean of its first rows."""
    origin, values = chunk.vectors[_ORIGIN], tile.values[0]
    for first in range(start, stop, TILE_ROWS):
        count = min(TILE_ROWS, stop - first)
        load_tile(frame, first, count, chunk.vectors[_ZEROS], tile, False)
        weight = inner(values[0], values[0], count)
        if weight == 0:
            continue
        for j in range(1, len(origin)):
            least, greatest = tile.extent[0, j], tile.extent[1, j]
            mean = min(max(inner(values[0], values[j], count) / weight, least), greatest)
            roots, deviations = values[0], values[j]
            for r in range(count):
                deviations[r] -= roots[r] * mean
            spread = np.sqrt(inner(deviations, deviations, count) / weight)
            origin[j] = choose_origin(mean, spread, origin[j], near)
        return


@helper
def _recentre(chunk: Chunk, columns: int) -> bool:
    """Move the origin to the chunk's mean if its first rows misled. Returns whether they did."""
    origin, moved = chunk.vectors[_ORIGIN], False
    for j in range(1, columns if chunk.sums[0, 0, 0] > 0 else 0):
        mean, variance = mean_and_variance(chunk.sums, origin, j)
        better = choose_origin(mean, np.sqrt(variance), origin[j], 4 * NEAR)
        moved |= better != origin[j]
        origin[j] = better
    return moved


@helper
def _sum_chunk(frame: Frame, start: int, stop: int, tile: Tile, chunk: Chunk, exact: bool) -> bool:
    """Fill the chunk's sums and extent. Returns whether all of it is within range."""
    columns, high, low = len(frame.products), tile.values[0], tile.values[1]
    least, greatest = chunk.vectors[_LEAST], chunk.vectors[_GREATEST]
    for i in range(columns):
        least[i], greatest[i] = np.inf, -np.inf
        for j in range(i + 1):
            dd.put(chunk.sums, i, j, (0.0, 0.0))
    for first in range(start, stop, TILE_ROWS):
        count = min(TILE_ROWS, stop - first)
        has_low = load_tile(frame, first, count, chunk.vectors[_ORIGIN], tile, exact)
        if not exact:
            add_products(high, high, columns, count, chunk.sums)
        else:
            add_exact_products(high, columns, count, chunk.sums)
            if has_low:
                add_products(high, low, columns, count, chunk.sums)
                add_products(low, high, columns, count, chunk.sums)
        for j in range(1, columns):
            least[j] = min(least[j], tile.extent[0, j])
            greatest[j] = max(greatest[j], tile.extent[1, j])
    for j in range(columns):
        weighted = max(-least[j], greatest[j], 1.0) * np.sqrt(chunk.sums[0, 0, 0])
        if max(-least[j], greatest[j]) > LARGEST or not weighted < LARGEST * 1e4:
            return False
    return True


@helper
def _add_chunk(chunk: Chunk, sums: Sums) -> None:
    for i in range(len(sums.origin)):
        sums.extent[0, i] = min(sums.extent[0, i], chunk.vectors[_LEAST, i])
        sums.extent[1, i] = max(sums.extent[1, i], chunk.vectors[_GREATEST, i])
        for j in range(i + 1):
            dd.put(sums.matrix, i, j, dd.add(dd.get(sums.matrix, i, j), dd.get(chunk.sums, i, j)))
