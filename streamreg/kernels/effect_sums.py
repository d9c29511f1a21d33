"""Sums by level of a fixed effect: table[level, s] = Σ weight · slot s, in double-double.

A level's high and low parts lie together in memory, each padded to a multiple of WIDTH, so that a
row costs one miss of the cache. A longer vector may read past them, so the table has spare rows.
"""

import numpy as np

from streamreg.kernels import double_double as dd
from streamreg.kernels.cell_sums import VALUE, Sparse, load_by_row, slot_of
from streamreg.kernels.compile import Codes, Floats, Integers, Mask, inline, kernel
from streamreg.kernels.intrinsics import (
    LOOK_AHEAD,
    Pointer,
    Vector,
    advanced,
    load_block,
    prefetch,
    prefetch_row,
    splat,
    start_of,
)
from streamreg.kernels.origins import COLUMN, PARENT
from streamreg.kernels.tiles import TILE_ROWS, BatchView, Tile

SPARE_ROWS, WIDTH = 8, 4
_LEVELS_AT_ONCE = 1024  # summed apart, so that rounding does not build up over millions


@kernel
def add_by_level(
    view: BatchView,
    sparse: Sparse,
    origin: Floats,
    tile: Tile,
    by_row: Floats,
    levels: Codes,
    table: Floats,
    counts: Integers,
) -> None:
    """table[levels[r], s] += w · slot s of row r, and counts[levels[r]] += 1, for kept rows."""
    rows, columns = len(view.keep), len(origin)
    for r in range(rows):
        counts[np.uint32(levels[r])] += view.keep[r]
    for start in range(0, rows, TILE_ROWS):
        count = min(TILE_ROWS, rows - start)
        load_by_row(view, start, count, origin, tile, by_row)
        for r in range(count):
            _prefetch_level(table, start_of(levels)[min(start + r + LOOK_AHEAD, rows - 1)])
            level, row = start_of(levels)[start + r], dd.row(by_row, r)
            sums, root = dd.row(table, level), (splat(row[0][0], WIDTH), splat(0.0, WIDTH))
            for j in range(0, columns, WIDTH):
                values = _part(row[0], j), _part(row[1], j)
                values = dd.multiply(values, root) if len(view.weights) else values
                dd.store_pair(sums, j, dd.add((_part(sums[0], j), _part(sums[1], j)), values))
            for e in range(len(sparse.entries)):
                slot = slot_of(view, sparse, e, start + r)
                term = dd.multiply(
                    dd.get(by_row, r, 0), dd.get(by_row, r, sparse.entries[e, VALUE])
                )
                dd.put(table, level, slot, dd.add(dd.get(table, level, slot), term))


@inline
def _part(row: Pointer, first: int) -> Vector:
    return load_block(advanced(row, first), 0, 0, 1, WIDTH)


@inline
def _prefetch_level(table: Floats, level: int) -> None:
    high, low = dd.row(table, level)
    prefetch(high)
    prefetch(low)


@kernel
def merge_levels(
    table: Floats,
    target: Floats,
    other: Floats,
    slots: Integers,
    origin: Floats,
    levels: Codes,
    places: Integers,
    counts: Integers,
    other_counts: Integers,
) -> None:
    """table[levels[g], places[s]] += other[g, s], restated from `origin` to `target`."""
    for g in range(len(levels)):
        _prefetch_level(table, levels[min(g + LOOK_AHEAD, len(levels) - 1)])
        own, theirs = dd.row(table, levels[g]), dd.row(other, g)
        counts[levels[g]] += other_counts[g]
        for s in range(len(places)):
            column, parent, at = slots[s, COLUMN], slots[s, PARENT], np.uint64(places[s])
            moved = theirs[0][s], theirs[1][s]
            if origin[column] != target[column]:
                step = dd.two_sum(origin[column], -target[column])
                moved = dd.add(moved, dd.multiply(step, (theirs[0][parent], theirs[1][parent])))
            own[0][at], own[1][at] = dd.add((own[0][at], own[1][at]), moved)


@kernel
def subtract_between(sums: Floats, table: Floats, chosen: Mask, partial: Floats) -> None:
    """sums −= Σ table[g]ᵀ · table[g] / weight of g, over the chosen levels."""
    size = table.shape[2]
    for first in range(0, len(chosen), _LEVELS_AT_ONCE):
        partial[:] = 0.0
        for g in range(first, min(first + _LEVELS_AT_ONCE, len(chosen))):
            for i in range(size if chosen[g] else 0):
                if table[0, g, i] != 0:
                    mean = dd.divide(dd.get(table, g, i), dd.get(table, g, 0))
                    dd.add_multiple(dd.row(partial, i), mean, dd.row(table, g), i + 1)
        for i in range(size):
            for j in range(i + 1):
                left = dd.add(dd.get(sums, i, j), dd.negative(dd.get(partial, i, j)))
                dd.put(sums, i, j, left)
                dd.put(sums, j, i, left)


@kernel
def subtract_effects(values: Floats, levels: Codes, effects: Floats) -> None:
    """values[s, r] −= effects[levels[r], s], for every s but the constant, 0."""
    flat, stride = start_of(values), values.shape[1]
    for r in range(len(levels)):
        prefetch_row(effects, start_of(levels)[min(r + LOOK_AHEAD, len(levels) - 1)])
        own = advanced(start_of(effects), levels[r] * effects.shape[1])
        for s in range(1, len(values)):
            flat[s * stride + r] -= own[s]


@kernel
def add_rows(table: Floats, places: Codes, other: Floats) -> None:
    """table[places] += other[: len(places)]"""
    for g in range(len(places)):
        prefetch_row(table, places[min(g + LOOK_AHEAD, len(places) - 1)])
        for s in range(table.shape[1]):
            table[places[g], s] += other[g, s]
