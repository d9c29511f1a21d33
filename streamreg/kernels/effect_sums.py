"""Sums by level of a fixed effect: table[level, s] = Σ weight · slot s, in double-double.

A level's high and low parts lie together in memory, each padded to a multiple of WIDTH, so that a
row costs one miss of the cache. A longer vector may read past them, so the table has spare rows.
"""

from typing import NamedTuple

import numpy as np

from streamreg.kernels import double_double as dd
from streamreg.kernels.cell_sums import VALUE, Sparse, load_by_row, slot_of
from streamreg.kernels.compile import Codes, Floats, Integers, Mask, inline, kernel
from streamreg.kernels.intrinsics import (
    LOOK_AHEAD,
    advanced,
    load_block,
    prefetch,
    prefetch_row,
    splat,
    start_of,
)
from streamreg.kernels.origins import PARENT
from streamreg.kernels.tiles import TILE_ROWS, BatchView, Tile

SPARE_ROWS, WIDTH = 8, 4
_LEVELS_AT_ONCE = 1024  # summed apart, so that rounding does not build up over millions


class ByLevel(NamedTuple):
    codes: Codes
    """By row."""
    table: Floats
    counts: Integers


@kernel
def add_by_level(
    view: BatchView,
    sparse: Sparse,
    origin: Floats,
    tile: Tile,
    by_row: Floats,
    effects: tuple[ByLevel, ByLevel],
    count: int,
) -> None:
    """table[codes[r], s] += w · slot s of row r, and counts[codes[r]] += 1, for the kept rows.

    The first `count` of the two effects share each load of the rows.
    """
    rows = len(view.keep)
    for start in range(0, rows, TILE_ROWS):
        length = min(TILE_ROWS, rows - start)
        load_by_row(view, start, length, origin, tile, by_row)
        for q in range(count):
            codes, table, counts = effects[q]
            levels, last = advanced(start_of(codes), start), rows - start - 1
            for r in range(length):
                counts[np.uint32(levels[r])] += view.keep[np.uint64(start + r)]
            for j in range(0, len(origin), WIDTH):
                for r in range(length):
                    _prefetch_level(table, levels[min(r + LOOK_AHEAD, last)], j)
                    row, sums = dd.row(by_row, r), dd.row(table, levels[r])
                    values = _part(row, j)
                    if len(view.weights):
                        values = dd.multiply(values, (splat(row[0][0], WIDTH), splat(0.0, WIDTH)))
                    dd.store_pair(sums, j, dd.add(_part(sums, j), values))
            for e in range(len(sparse.entries)):
                for r in range(length):
                    slot, value = slot_of(view, sparse, e, start + r), sparse.entries[e, VALUE]
                    term = dd.multiply(dd.get(by_row, r, 0), dd.get(by_row, r, value))
                    dd.put(table, levels[r], slot, dd.add(dd.get(table, levels[r], slot), term))


@inline
def _part(row: dd.Pair, first: int) -> dd.Pair:
    return load_block(row[0], 0, first, 1, WIDTH), load_block(row[1], 0, first, 1, WIDTH)


@inline
def _prefetch_level(table: Floats, level: int, slot: int) -> None:
    high, low = dd.row(table, level)
    prefetch(advanced(high, slot))
    prefetch(advanced(low, slot))


@kernel
def merge_levels(
    own: ByLevel, other: Floats, counts: Integers, slots: Integers, steps: Floats, places: Integers
) -> None:
    """table[codes[g], places[s]] += other[g, s] + steps[s] · other[g, the parent of s]"""
    codes, table, own_counts = own
    # With no categories every slot keeps its place, and has the constant as its parent.
    is_dense, step = slots[-1, PARENT] == 0, dd.row(steps, 0)
    for g in range(len(codes)):
        _prefetch_level(table, codes[min(g + LOOK_AHEAD, len(codes) - 1)], 0)
        sums, theirs = dd.row(table, codes[g]), dd.row(other, g)
        own_counts[codes[g]] += counts[g]
        for j in range(0, len(places) if is_dense else 0, WIDTH):
            weight = splat(theirs[0][0], WIDTH), splat(theirs[1][0], WIDTH)
            moved = dd.add(_part(theirs, j), dd.multiply(_part(step, j), weight))
            dd.store_pair(sums, j, dd.add(_part(sums, j), moved))
        for s in range(0 if is_dense else len(places)):
            change = dd.multiply(dd.get(steps, 0, s), dd.get(other, g, slots[s, PARENT]))
            before = dd.get(table, codes[g], places[s])
            dd.put(table, codes[g], places[s], dd.add(before, dd.add(dd.get(other, g, s), change)))


@kernel
def subtract_between(
    sums: Floats, table: Floats, squares: Floats, chosen: Mask, partial: Floats
) -> None:
    """sums −= Σ table[g]ᵀ · table[g] / squares[g, 0], over the chosen levels."""
    size = table.shape[2]
    for first in range(0, len(chosen), _LEVELS_AT_ONCE):
        partial[:] = 0.0
        for g in range(first, min(first + _LEVELS_AT_ONCE, len(chosen))):
            for i in range(size if chosen[g] else 0):
                if table[0, g, i] != 0:
                    mean = dd.divide(dd.get(table, g, i), dd.get(squares, g, 0))
                    dd.add_multiple(dd.row(partial, i), mean, dd.row(table, g), i + 1)
        for i in range(size):
            for j in range(i + 1):
                left = dd.add(dd.get(sums, i, j), dd.negative(dd.get(partial, i, j)))
                dd.put(sums, i, j, left)
                dd.put(sums, j, i, left)


@kernel
def subtract_effects(values: Floats, levels: Codes, effects: Floats) -> None:
    """values[s, r] −= effects[levels[r], s], for every s but the constant, 0."""
    flat, width = start_of(effects), effects.shape[1]
    for start in range(0, len(levels), TILE_ROWS):
        own = levels[start : start + TILE_ROWS]
        for s in range(1, len(values)):
            column = values[s, start:]
            for r in range(len(own)):
                column[r] -= flat[own[r] * width + s]


@kernel
def add_rows(table: Floats, places: Codes, other: Floats) -> None:
    """table[places] += other[: len(places)]"""
    for g in range(len(places)):
        prefetch_row(table, places[min(g + LOOK_AHEAD, len(places) - 1)])
        for s in range(table.shape[1]):
            table[places[g], s] += other[g, s]


@kernel
def copy_columns(table: Floats, columns: Integers, out: Floats) -> None:
    """out[:, : len(columns)] = table[: len(out), columns], without the GIL."""
    for g in range(len(out)):
        prefetch(advanced(start_of(table), (g + LOOK_AHEAD) * table.shape[1] + columns[0]))
        source, target = start_of(table[g]), start_of(out[g])
        for j in range(len(columns)):
            target[j] = source[start_of(columns)[j]]
