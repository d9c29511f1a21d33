"""Adding a batch to the sums of products, one chunk of rows at a time.

A chunk is first summed in float64. If its own matrix is well conditioned, that rounding is small
in every direction, and stays so in any sum of chunks. If not, the chunk is summed again exactly.
"""

from typing import NamedTuple

import numpy as np

from streamreg.kernels import double_double as dd
from streamreg.kernels.compile import Floats, Integers, helper, kernel
from streamreg.kernels.origins import NEAR, choose_origin, mean_and_variance, move, pooled_origin
from streamreg.kernels.products import add_exact_products, add_products, inner
from streamreg.kernels.tiles import TILE_ROWS, Frame, Tile, load_tile
from streamreg.kernels.vectors import LANES, round_up

CHUNK_ROWS = 32 * TILE_ROWS
LARGEST = 1e140  # beyond this, sums of squares could overflow
_FEW_ROWS = 4096  # the exact path costs these nothing that anyone would notice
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
    margins: Floats
    """By dense column, the share of its square that float64 sums must leave unexplained."""


@kernel
def accumulate(frame: Frame, sums: Sums, tile: Tile, chunk: Chunk, expect_ill: bool) -> int:
    """Add the dense columns' products. A chunk with a value that is too large adds nothing.

    With categories, every chunk is exact and the first one fixes the origin: what they explain
    is not known here, and their own sums are taken about that origin.
    """
    columns, rows = len(frame.products), len(frame.keep)
    origin, target = chunk.vectors[_ORIGIN], chunk.vectors[_TARGET]
    step = max(CHUNK_ROWS, round_up(16 * columns, TILE_ROWS))
    for start in range(0, rows, step):
        stop = min(start + step, rows)
        pinned = len(frame.cells) > 0
        may_round = not pinned and stop - start >= max(_FEW_ROWS, _ROWS_PER_COLUMN * columns)
        exact = expect_ill or not may_round
        while True:
            for j in range(columns):
                origin[j] = sums.origin[j]
            movable = not (pinned and sums.matrix[0, 0, 0] > 0)
            if movable:
                _survey(frame, start, stop, tile, chunk, NEAR if exact else 0.25)
            if not _sum_chunk(frame, start, stop, tile, chunk, exact):
                return TOO_LARGE
            if exact and movable and _recentre(chunk, columns):
                _sum_chunk(frame, start, stop, tile, chunk, exact)
            if may_round:
                expect_ill = not _is_well_conditioned(chunk.sums[0], sums.margins, chunk.factor)
            if exact or not expect_ill:
                break
            exact = True
        if chunk.sums[0, 0, 0] == 0:
            continue
        if pinned:
            target = origin
        else:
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
def _is_well_conditioned(sums: Floats, margins: Floats, factor: Floats) -> bool:
    """Whether sums − diag(margins · sums) is positive definite, by Cholesky factorization."""
    for i in range(len(margins)):
        row = factor[i]
        for j in range(round_up(i + 1, LANES)):
            row[j] = 0.0
        if sums[i, i] == 0:  # a constant column, which was summed without error
            row[i] = 1.0
            continue
        for j in range(i):
            row[j] = (sums[i, j] - inner(row, factor[j], j)) / factor[j, j]
        unexplained = sums[i, i] * (1 - margins[i]) - inner(row, row, i)
        if not unexplained > 0:
            return False
        row[i] = np.sqrt(unexplained)
    return True


@helper
def _add_chunk(chunk: Chunk, sums: Sums) -> None:
    for i in range(len(sums.origin)):
        sums.extent[0, i] = min(sums.extent[0, i], chunk.vectors[_LEAST, i])
        sums.extent[1, i] = max(sums.extent[1, i], chunk.vectors[_GREATEST, i])
        for j in range(i + 1):
            dd.put(sums.matrix, i, j, dd.add(dd.get(sums.matrix, i, j), dd.get(chunk.sums, i, j)))
