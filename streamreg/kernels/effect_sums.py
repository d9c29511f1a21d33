"""Sums by level of a fixed effect: table[level, s] = Σ weight · slot s, in double-double.

A table's rows are not padded. A vector that runs past one row adds zeros to the next, so the
table ends with spare rows.
"""

from streamreg.kernels import double_double as dd
from streamreg.kernels.cell_sums import VALUE, Sparse, add_weighted_row, load_by_row, slot_of
from streamreg.kernels.compile import Codes, Floats, Integers, Mask, kernel
from streamreg.kernels.intrinsics import LOOK_AHEAD, prefetch_row, start_of
from streamreg.kernels.origins import COLUMN, PARENT
from streamreg.kernels.tiles import TILE_ROWS, BatchView, Tile

SPARE_ROWS = 8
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
    rows = len(view.keep)
    for start in range(0, rows, TILE_ROWS):
        count = min(TILE_ROWS, rows - start)
        load_by_row(view, start, count, origin, tile, by_row)
        for r in range(count):
            later = levels[min(start + r + LOOK_AHEAD, rows - 1)]
            prefetch_row(table[0], later)
            prefetch_row(table[1], later)
            level = levels[start + r]
            counts[level] += view.keep[start + r]
            add_weighted_row(view, dd.row(table, level), by_row, r, 0, len(origin))
            for e in range(len(sparse.entries)):
                slot = slot_of(view, sparse, e, start + r)
                term = dd.multiply(
                    dd.get(by_row, r, 0), dd.get(by_row, r, sparse.entries[e, VALUE])
                )
                dd.put(table, level, slot, dd.add(dd.get(table, level, slot), term))


@kernel
def merge_levels(
    table: Floats,
    target: Floats,
    other: Floats,
    slots: Integers,
    origin: Floats,
    levels: Codes,
    places: Integers,
) -> None:
    """table[levels[g], places[s]] += other[g, s], restated from `origin` to `target`."""
    for g in range(len(levels)):
        later = levels[min(g + LOOK_AHEAD, len(levels) - 1)]
        prefetch_row(table[0], later)
        prefetch_row(table[1], later)
        for s in range(len(places)):
            step = dd.two_sum(origin[slots[s, COLUMN]], -target[slots[s, COLUMN]])
            moved = dd.get(other, g, s)
            if step[0] != 0:
                moved = dd.add(moved, dd.multiply(step, dd.get(other, g, slots[s, PARENT])))
            dd.put(table, levels[g], places[s], dd.add(dd.get(table, levels[g], places[s]), moved))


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
