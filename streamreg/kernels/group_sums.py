"""Sums of products for each of many groups.

Rows come in any order, so each costs a cache miss. All that a group holds is therefore one
contiguous record: a header, then the high parts of its packed lower triangle, then the low parts.

A group's origin is one of its own rows, and never one much lighter than its heaviest. That puts it
within a few √n standard deviations of the mean, a negligible loss in double-double.
"""

from typing import NamedTuple

import numpy as np

from streamreg.kernels import double_double as dd
from streamreg.kernels.compile import Codes, Floats, helper, inline, kernel
from streamreg.kernels.intrinsics import (
    LANES,
    Pointer,
    advanced,
    load,
    prefetch,
    round_up,
    splat,
    start_of,
    where_less,
)
from streamreg.kernels.tiles import TILE_ROWS, BatchView, Tile, load_tile, transpose_rows
from streamreg.kernels.workspace import aligned_zeros

# The header. The origin of column j is at ORIGIN + j; the constant has none.
OBSERVATIONS, _ORIGIN_WEIGHT, ORIGIN = 0, 1, 1
_LINE = 8  # numbers in a cache line
_MANY_COLUMNS = 9  # from which one row's products fill the lanes of vectors
_MOST_FETCHED = 256 * _LINE
_MUCH_HEAVIER = 16.0
_AHEAD = 16  # groups between prefetching a record and merging it


class Run(NamedTuple):
    """Working memory."""

    zeros: Floats
    ramp: Floats
    """0, 1, 2, ..."""
    origins: Floats
    """Of one column, by row of the tile."""
    by_product: Floats
    """Like `by_row`, for as many rows as a vector has lanes."""
    by_row: Floats


@inline
def place(i: int, j: int) -> int:
    """Where entry (i, j ≤ i) is in a packed triangle."""
    return i * (i + 1) // 2 + j


@inline
def _lines(count: int) -> int:
    return round_up(count, _LINE)


def record_width(columns: int) -> int:
    return _lines(ORIGIN + columns) + 2 * _lines(place(columns, 0))


def new_run(columns: int) -> Run:
    products = _lines(place(columns, 0))
    products = products if columns < _MANY_COLUMNS else _lines(columns)
    shapes = (TILE_ROWS,), (2, products, LANES), (2, LANES, products)
    ramp = np.arange(float(_lines(columns)))
    return Run(np.zeros(columns), ramp, *(aligned_zeros(*shape) for shape in shapes))


@inline
def record_of(records: Floats, group: int) -> Pointer:
    return advanced(start_of(records), group * records.shape[1])


@inline
def triangle(record: Pointer, columns: int) -> dd.Pair:
    high = advanced(record, _lines(ORIGIN + columns))
    return high, advanced(high, _lines(place(columns, 0)))


@inline
def entry(sums: dd.Pair, i: int, j: int) -> dd.Pair:
    return sums[0][place(i, j)], sums[1][place(i, j)]


@kernel
def accumulate_groups(
    view: BatchView,
    weights: Floats,
    frequency: bool,
    groups: Codes,
    records: Floats,
    tile: Tile,
    run: Run,
) -> None:
    """records[groups[r]] += weights[r] · z·zᵀ, z = row r − its group's origin, in double-double.

    `view` must be unweighted, since the shift comes before the weight.
    """
    rows, columns, values = len(view.keep), len(view.products), tile.values
    roots, target = start_of(values), start_of(run.by_row)
    ahead = TILE_ROWS if columns < _MANY_COLUMNS else 2
    for start in range(0, rows, TILE_ROWS):
        count, codes = min(TILE_ROWS, rows - start), advanced(start_of(groups), start)
        load_tile(view, start, count, run.zeros, tile, True)
        for r in range(count):
            if roots[r] == 0:
                continue
            record, weight = record_of(records, codes[r]), 1.0
            if len(weights):
                weight = weights[start + r]
                roots[r] = np.sqrt(weight)
            record[OBSERVATIONS] += weight if frequency else 1.0
            if weight > _MUCH_HEAVIER * record[_ORIGIN_WEIGHT]:
                for j in range(1, columns):
                    target[j] = values[0, j, r]
                _move(record, columns, target, weight)
        _shift(values, count, codes, records, columns, run.origins)
        for first in range(0, count, LANES):
            if columns < _MANY_COLUMNS:
                _multiply(values, first, columns, run)
            else:
                transpose_rows(values, first, columns, run.by_row, 0)
            for r in range(first, first + LANES):
                # Later rows' records arrive while this one's arithmetic is done.
                _prefetch_record(records, groups, start + r + ahead)
                if roots[r] != 0:
                    sums = triangle(record_of(records, codes[r]), columns)
                    own = dd.row(run.by_row, r - first)
                    if columns < _MANY_COLUMNS:
                        dd.add_row(sums, own, place(columns, 0))
                    else:
                        _add_products(sums, own, columns, run.ramp)


@inline
def _shift(
    values: Floats, count: int, codes: Pointer, records: Floats, columns: int, origins: Floats
) -> None:
    """values[j, r] = √weight · (values[j, r] − the origin of row r's group)"""
    zero = splat(0.0, LANES)
    for j in range(1, columns):
        for r in range(count):
            origins[r] = record_of(records, codes[r])[ORIGIN + j]
        column = dd.row(values, j)
        for r in range(0, count, LANES):
            value, root = dd.load_pair(column, r), load(start_of(values), r)
            high, low = dd.two_sum(value[0], zero - load(origins, r))
            dd.store_pair(column, r, dd.multiply(dd.two_sum(high, low + value[1]), (root, zero)))


@inline
def _multiply(values: Floats, first: int, columns: int, run: Run) -> None:
    """Form products with a row in each lane, then turn them so that each row's lie together."""
    products = start_of(run.by_product[0]), start_of(run.by_product[1])
    for i in range(columns):
        left = dd.load_pair(dd.row(values, i), first)
        for j in range(i + 1):
            product = dd.multiply(left, dd.load_pair(dd.row(values, j), first))
            dd.store_pair(products, place(i, j) * LANES, product)
    transpose_rows(run.by_product, 0, place(columns, 0), run.by_row, 0)


@inline
def _add_products(sums: dd.Pair, row: dd.Pair, columns: int, ramp: Floats) -> None:
    """sums += row · rowᵀ. Lanes past the end of a line of the triangle are left unchanged."""
    # Neighbouring lines overlap in their vectors, so one would wait for the other's store.
    for turn in range(3):
        for i in range(turn, columns, 3):
            factor = splat(row[0][i], LANES), splat(row[1][i], LANES)
            for j in range(0, i + 1, LANES):
                old, index = dd.load_pair(sums, place(i, j)), load(ramp, j)
                new = dd.add(old, dd.multiply(factor, dd.load_pair(row, j)))
                kept = where_less(i, index, old[0], new[0]), where_less(i, index, old[1], new[1])
                dd.store_pair(sums, place(i, j), kept)


@helper
def _move(record: Pointer, columns: int, target: Pointer, weight: float) -> None:
    """Restate a group's sums about `target`, a row of that weight."""
    sums, origin = triangle(record, columns), advanced(record, ORIGIN)
    for i in range(1, columns if record[_ORIGIN_WEIGHT] else 0):
        step, before = dd.two_sum(origin[i], -target[i]), entry(sums, i, 0)
        _add_entry(sums, i, 0, dd.multiply(step, entry(sums, 0, 0)))
        for j in range(1, i + 1):
            across = dd.multiply(dd.two_sum(origin[j], -target[j]), before)
            _add_entry(sums, i, j, dd.add(across, dd.multiply(step, entry(sums, j, 0))))
    for j in range(1, columns):
        origin[j] = target[j]
    record[_ORIGIN_WEIGHT] = weight


@inline
def _add_entry(sums: dd.Pair, i: int, j: int, change: dd.Pair) -> None:
    sums[0][place(i, j)], sums[1][place(i, j)] = dd.add(entry(sums, i, j), change)


@kernel
def merge_groups(records: Floats, other: Floats, places: Codes, columns: int) -> None:
    """records[places[g]] += other[g], after restating one of the two about the other's origin."""
    for group in range(len(places)):
        _prefetch_record(records, places, group + _AHEAD)
        mine, theirs = record_of(records, places[group]), record_of(other, group)
        if theirs[_ORIGIN_WEIGHT] > _MUCH_HEAVIER * mine[_ORIGIN_WEIGHT]:
            _move(mine, columns, advanced(theirs, ORIGIN), theirs[_ORIGIN_WEIGHT])
        else:
            _move(theirs, columns, advanced(mine, ORIGIN), mine[_ORIGIN_WEIGHT])
        mine[OBSERVATIONS] += theirs[OBSERVATIONS]
        dd.add_row(triangle(mine, columns), triangle(theirs, columns), place(columns, 0))


@inline
def _prefetch_record(records: Floats, groups: Codes, index: int) -> None:
    if index < len(groups):
        record = record_of(records, groups[index])
        for line in range(0, min(records.shape[1], _MOST_FETCHED), _LINE):
            prefetch(advanced(record, line))
