"""Adding a batch to the sums of products, one chunk of rows at a time.

A chunk is first summed in float64. If its own matrix is well conditioned, that rounding is small
in every direction, and stays so in any sum of chunks. If not, the chunk is corrected from its
residuals (see `refinement`), or summed again exactly, in double-double.
"""

from typing import NamedTuple

import numpy as np

from streamreg.kernels import double_double as dd
from streamreg.kernels.compile import Floats, Integers, helper, inline, kernel
from streamreg.kernels.conditioning import is_well_conditioned
from streamreg.kernels.intrinsics import clear, extremes, load, store
from streamreg.kernels.origins import NEAR, choose_origin, mean_and_variance, move, pooled_origin
from streamreg.kernels.strips import MOST_COLUMNS, RUN_ROWS, Strips, add_run
from streamreg.kernels.tile_products import add_exact_products, add_products, inner
from streamreg.kernels.tiles import (
    GREATEST,
    LANES_STRIDE,
    LEAST,
    TILE_ROWS,
    TOTALS,
    BatchView,
    Tile,
    clear_lanes,
    load_tile,
    widened,
)

CHUNK_ROWS = 1 << 15
LARGEST = 1e140  # beyond this, sums of squares could overflow
FEW_ROWS = 4096  # a shorter chunk is always summed exactly, at a negligible cost
_VERY_NEAR = 0.25  # standard deviations from the mean, for float64 sums
_ROWS_PER_COLUMN = 2  # with fewer, a chunk is seldom well conditioned
_HUGE = 512  # columns, whose sums are too large to go through more often than they must
_REFINED_COLUMNS = 40  # from which refining a chunk costs less than summing it exactly
_ROWS_PER_ENTRY = 0.02  # of the matrix; with fewer, refining costs less than the condition test

# Outcomes of `accumulate`.
WELL_CONDITIONED, ILL_CONDITIONED, REFINABLE, TOO_LARGE = range(4)
# Rows of `Chunk.vectors`.
ORIGIN, _TARGET, _LEAST, _GREATEST, _ZEROS = range(5)
CHUNK_VECTORS = 5
_TOTALS_LOW = TOTALS + 8


class Chunk(NamedTuple):
    """Working memory."""

    sums: Floats
    factor: Floats
    vectors: Floats
    lanes: Floats
    """As in a tile, over the whole chunk. The totals' low parts follow them."""
    strips: Strips


class Sums(NamedTuple):
    matrix: Floats
    slots: Integers
    origin: Floats
    extent: Floats
    """The least and greatest value of each dense column."""
    response: int


@kernel
def accumulate(
    view: BatchView, first: int, sums: Sums, tile: Tile, chunk: Chunk, expect_ill: bool
) -> tuple[int, int]:
    """sums += Σᵣ w·z·zᵀ from row `first`, z = dense columns − origin. Returns (outcome, next row).

    It stops short of a chunk that is TOO_LARGE or REFINABLE, whose sums stay in `chunk`.
    With categories every chunk is exact, since what they explain is not known here, and the
    origin stays where it is, since their own sums are taken about it.
    """
    columns, rows, pinned = len(view.products), len(view.keep), len(view.cells) > 0
    origin = chunk.vectors[ORIGIN]
    for start in range(first, rows, CHUNK_ROWS):
        stop = min(start + CHUNK_ROWS, rows)
        may_round = not pinned and stop - start >= max(FEW_ROWS, _ROWS_PER_COLUMN * columns)
        exact = expect_ill or not may_round
        for j in range(columns):
            origin[j] = sums.origin[j]
        # An exact chunk that weighs no more than the earlier rows can keep their origin.
        outweighed = exact and not len(view.weights) and sums.matrix[0, 0, 0] >= stop - start
        settled = pinned or outweighed
        if not settled:
            _survey(view, start, stop, tile, chunk, NEAR if exact else _VERY_NEAR)
        while True:
            if not _sum_chunk(view, start, stop, tile, chunk, exact):
                return TOO_LARGE, start
            refinable = not exact and sums.response > 0 and columns >= _REFINED_COLUMNS
            if refinable and stop - start < _ROWS_PER_ENTRY * columns * columns:
                return REFINABLE, start
            if may_round:
                expect_ill = not is_well_conditioned(
                    chunk.sums[0], columns, sums.response, chunk.factor
                )
            if not (exact or expect_ill):
                break
            if refinable:
                return REFINABLE, start
            misled = not settled and _recentre(chunk, columns)
            if exact and not misled:
                break
            # An origin from rounded sums may still be far off, so it is checked once more.
            settled, exact = exact or not misled, True
        add_chunk(chunk, sums, pinned)
    return ILL_CONDITIONED if expect_ill else WELL_CONDITIONED, rows


@helper
def _survey(view: BatchView, start: int, stop: int, tile: Tile, chunk: Chunk, near: float) -> None:
    """Move the chunk's origin to within `near` deviations of the mean of its first rows."""
    origin, values = chunk.vectors[ORIGIN], tile.values[0]
    for first in range(start, stop, TILE_ROWS):
        count = min(TILE_ROWS, stop - first)
        load_tile(view, first, count, chunk.vectors[_ZEROS], tile, False)
        weight = inner(values[0], values[0], count)
        if weight == 0:
            continue
        for j in range(1, len(origin)):
            least, greatest = _extent(tile.lanes[j])
            mean = min(max(inner(values[0], values[j], count) / weight, least), greatest)
            roots, deviations = values[0], values[j]
            for r in range(count):
                deviations[r] -= roots[r] * mean
            spread = np.sqrt(inner(deviations, deviations, count) / weight)
            origin[j] = choose_origin(mean, spread, origin[j], near)
        return


@helper
def _recentre(chunk: Chunk, columns: int) -> bool:
    """Move the origin to the chunk's mean where it is far from that. Returns whether it moved."""
    origin, moved = chunk.vectors[ORIGIN], False
    for j in range(1, columns if chunk.sums[0, 0, 0] > 0 else 0):
        mean, variance = mean_and_variance(chunk.sums, origin, j)
        better = choose_origin(mean, np.sqrt(variance), origin[j], 4 * NEAR)
        moved |= better != origin[j]
        origin[j] = better
    return moved


@helper
def _sum_chunk(
    view: BatchView, start: int, stop: int, tile: Tile, chunk: Chunk, exact: bool
) -> bool:
    """Fill the chunk's sums and extent. Returns whether all of it is within range."""
    columns, origin, sums = len(view.products), chunk.vectors[ORIGIN], chunk.sums
    high, low = tile.values[0], tile.values[1]
    for i in range(columns):
        clear(chunk.lanes[i], LANES_STRIDE)
        clear_lanes(chunk.lanes[i])
        for part in dd.row(chunk.sums, i):
            clear(part, i + 1)
    in_strips, finds_nans = not exact and columns <= MOST_COLUMNS, False
    # Half a tile leaves room in the cache for the rows that are being prefetched.
    step = RUN_ROWS if in_strips else TILE_ROWS if exact or columns > _HUGE else TILE_ROWS // 2
    for first in range(start, stop, step):
        last = min(first + step, stop)
        if in_strips:
            while not add_run(view, first, last, origin, tile, chunk.strips, sums, finds_nans):
                finds_nans = True
        else:
            count, ahead = last - first, (view.inputs, last)
            has_low = load_tile(view, first, count, origin, tile, exact)
            if exact:
                add_exact_products(high, columns, count, sums)
            else:
                weight = inner(high[0], high[0], count), 0.0
                dd.put(sums, 0, 0, dd.add(dd.get(sums, 0, 0), weight))
                add_products(high, high, 1, columns, count, sums, ahead)
            if has_low:
                add_products(high, low, 0, columns, count, sums, ahead)
                add_products(low, high, 0, columns, count, sums, ahead)
        for j in range(1, columns):
            _add_lanes(chunk.lanes[j], tile.lanes[j])
    largest = 1.0
    for j in range(1, columns):
        least, greatest = _extent(chunk.lanes[j])
        chunk.vectors[_LEAST, j], chunk.vectors[_GREATEST, j] = least, greatest
        largest = max(largest, -least, greatest)
        if not exact:
            totals = load(chunk.lanes[j], TOTALS), load(chunk.lanes[j], _TOTALS_LOW)
            dd.put(chunk.sums, j, 0, dd.sum_lanes(totals[0], totals[1]))
    return largest <= LARGEST and largest * np.sqrt(chunk.sums[0, 0, 0]) < LARGEST * 1e4


@inline
def _add_lanes(lanes: Floats, more: Floats) -> None:
    extent = load(lanes, LEAST), load(lanes, GREATEST)
    least, greatest = widened(extent, load(more, LEAST), load(more, GREATEST))
    store(lanes, LEAST, least)
    store(lanes, GREATEST, greatest)
    totals, error = dd.two_sum(load(lanes, TOTALS), load(more, TOTALS))
    store(lanes, TOTALS, totals)
    store(lanes, _TOTALS_LOW, load(lanes, _TOTALS_LOW) + error)


@inline
def _extent(lanes: Floats) -> dd.Pair:
    return extremes(load(lanes, LEAST), load(lanes, GREATEST))


@helper
def add_chunk(chunk: Chunk, sums: Sums, pinned: bool) -> None:
    """sums += chunk, after moving both to a pooled origin unless the origin is `pinned`."""
    if chunk.sums[0, 0, 0] == 0:
        return
    if not pinned:
        origin, target = chunk.vectors[ORIGIN], chunk.vectors[_TARGET]
        pooled_origin(sums.matrix, sums.origin, chunk.sums, origin, target)
        move(sums.matrix, sums.slots, sums.origin, target)
        move(chunk.sums, sums.slots[: len(origin)], origin, target)
    for i in range(len(sums.origin)):
        if i:
            sums.extent[0, i] = min(sums.extent[0, i], chunk.vectors[_LEAST, i])
            sums.extent[1, i] = max(sums.extent[1, i], chunk.vectors[_GREATEST, i])
        total, more = dd.row(sums.matrix, i), dd.row(chunk.sums, i)
        for j in range(i + 1):
            total[0][j], total[1][j] = dd.add((total[0][j], total[1][j]), (more[0][j], more[1][j]))
