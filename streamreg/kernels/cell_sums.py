"""Sums by category. Dummy columns are never built: a row adds only to the slots of its cells.

A grouping is a set of categorical factors, and a cell is one combination of their levels.
`origins` defines slots.
"""

from typing import NamedTuple

import numpy as np

from streamreg.kernels import double_double as dd
from streamreg.kernels.accumulate import Sums
from streamreg.kernels.compile import Floats, Integers, helper, inline, kernel
from streamreg.kernels.intrinsics import LANES, start_of
from streamreg.kernels.origins import COLUMN, PARENT
from streamreg.kernels.tiles import TILE_ROWS, BatchView, Tile, load_tile, transpose_rows

GROUPING, PLACE, VALUE = range(3)


class Sparse(NamedTuple):
    """The slots, beyond the dense ones, in which a row is not zero."""

    entries: Integers
    """Each is dense column VALUE, at PLACE among the slots of the row's cell of GROUPING."""
    first_slots: Integers
    """By grouping and cell."""


NO_CATEGORIES = Sparse(np.empty((0, 3), np.int64), np.empty((0, 1), np.int64))


@inline
def slot_of(view: BatchView, sparse: Sparse, entry: int, row: int) -> int:
    grouping = sparse.entries[entry, GROUPING]
    first = sparse.first_slots[grouping, view.cells[grouping, row]]
    return first + sparse.entries[entry, PLACE]  # type: ignore[no-any-return]


@helper
def load_by_row(
    view: BatchView, start: int, count: int, origin: Floats, tile: Tile, by_row: Floats
) -> None:
    """Load a tile exactly, and copy it so that each row's values lie together."""
    load_tile(view, start, count, origin, tile, True)
    for r in range(0, count, LANES):
        transpose_rows(tile.values, r, len(origin), by_row, r)


@inline
def add_weighted_row(
    view: BatchView, target: dd.Pair, by_row: Floats, r: int, column: int, columns: int
) -> None:
    """target += by_row[r, column] · by_row[r]"""
    source = dd.row(by_row, r)
    if column == 0 and len(view.weights) == 0:
        dd.add_row(target, source, columns)
    else:
        dd.add_multiple(target, (source[0][column], source[1][column]), source, columns)


@kernel
def accumulate_cells(
    view: BatchView, sparse: Sparse, sums: Sums, tile: Tile, by_row: Floats, slots: Integers
) -> None:
    """sums[s, t] += Σᵣ w · slot s · slot t, in double-double, where s is the slot of a category.

    `slots` is working memory, by entry and row of a tile.
    """
    matrix, entries = sums.matrix, sparse.entries
    columns, rows = len(view.products), len(view.keep)
    for start in range(0, rows, TILE_ROWS):
        count = min(TILE_ROWS, rows - start)
        load_by_row(view, start, count, sums.origin, tile, by_row)
        for e in range(len(entries)):
            firsts, place = start_of(sparse.first_slots[entries[e, GROUPING]]), entries[e, PLACE]
            cells, own = view.cells[entries[e, GROUPING], start:], slots[e]
            for r in range(count):
                own[r] = firsts[cells[r]] + place
        # With entries innermost, a run of rows in one cell does not make the others wait.
        for r in range(count):
            for e in range(len(entries)):
                target = dd.row(matrix, slots[e, r])
                add_weighted_row(view, target, by_row, r, entries[e, VALUE], columns)
        for e in range(len(entries)):
            for f in range(e):
                if entries[e, GROUPING] != entries[f, GROUPING]:
                    values = entries[e, VALUE], entries[f, VALUE]
                    _cross(view, slots[e], slots[f], values, count, tile.values, matrix)
    # Products within a cell equal that cell's products with the dense columns.
    for slot in range(columns, len(sums.slots)):
        for sibling in range(sums.slots[slot, PARENT], slot + 1):
            dd.put(matrix, slot, sibling, dd.get(matrix, slot, sums.slots[sibling, COLUMN]))


@inline
def _cross(
    view: BatchView,
    first: Integers,
    second: Integers,
    values: tuple[int, int],
    count: int,
    tile: Floats,
    sums: Floats,
) -> None:
    """sums[first[r], second[r]] += the product of dense columns `values` in row r, for each r."""
    (high, low), width = dd.row(sums, 0), sums.shape[2]
    only_counts = values[0] == 0 and values[1] == 0 and len(view.weights) == 0
    left, right = dd.row(tile, values[0]), dd.row(tile, values[1])
    for r in range(count):
        at = max(first[r], second[r]) * width + min(first[r], second[r])
        if only_counts:
            high[at] += left[0][r]
        else:
            product = dd.multiply((left[0][r], left[1][r]), (right[0][r], right[1][r]))
            high[at], low[at] = dd.add((high[at], low[at]), product)
