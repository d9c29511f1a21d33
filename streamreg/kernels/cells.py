"""Sums by category. Dummy columns are never built: a row adds only to the slots of its cells."""

from typing import NamedTuple

from streamreg.kernels import double_double as dd
from streamreg.kernels.accumulate import Sums
from streamreg.kernels.compile import Floats, Integers, helper, inline, kernel
from streamreg.kernels.origins import COLUMN, PARENT
from streamreg.kernels.tiles import TILE_ROWS, Frame, Tile, load_tile

GROUPING, PLACE, VALUE = range(3)


class Sparse(NamedTuple):
    """The slots, beyond the dense ones, in which a row is not zero."""

    entries: Integers
    """Each is dense column VALUE, at PLACE among the slots of the row's cell of GROUPING."""
    first_slots: Integers
    """By grouping and cell."""


@inline
def slot_of(frame: Frame, sparse: Sparse, entry: int, row: int) -> int:
    grouping = sparse.entries[entry, GROUPING]
    first = sparse.first_slots[grouping, frame.cells[grouping, row]]
    return first + sparse.entries[entry, PLACE]  # type: ignore[no-any-return]


@helper
def load_by_row(
    frame: Frame, start: int, count: int, origin: Floats, tile: Tile, by_row: Floats
) -> None:
    """Load a tile exactly, and copy it so that each row's values lie together."""
    load_tile(frame, start, count, origin, tile, True)
    for part in range(2):
        for j in range(len(origin)):
            for r in range(count):
                by_row[part, r, j] = tile.values[part, j, r]


@kernel
def accumulate_cells(frame: Frame, sparse: Sparse, sums: Sums, tile: Tile, by_row: Floats) -> None:
    """Add every product that involves a category, exactly, about the origin of `sums`."""
    matrix, entries = sums.matrix, sparse.entries
    columns, rows = len(frame.products), len(frame.keep)
    for start in range(0, rows, TILE_ROWS):
        count = min(TILE_ROWS, rows - start)
        load_by_row(frame, start, count, sums.origin, tile, by_row)
        for r in range(count):
            for e in range(len(entries)):
                target = dd.row(matrix, slot_of(frame, sparse, e, start + r))
                value = dd.get(by_row, r, entries[e, VALUE])
                dd.add_multiple(target, value, dd.row(by_row, r), columns)
        for e in range(len(entries)):
            for f in range(e):
                if entries[e, GROUPING] != entries[f, GROUPING]:
                    _cross_entries(frame, sparse, e, f, start, count, tile.values, matrix)
    # Products within a cell equal that cell's products with the dense columns.
    for slot in range(columns, len(sums.slots)):
        for sibling in range(sums.slots[slot, PARENT], slot + 1):
            dd.put(matrix, slot, sibling, dd.get(matrix, slot, sums.slots[sibling, COLUMN]))


@helper
def _cross_entries(
    frame: Frame, sparse: Sparse, e: int, f: int, start: int, count: int, tile: Floats, sums: Floats
) -> None:
    left, right = sparse.entries[e, VALUE], sparse.entries[f, VALUE]
    only_counts = left == 0 and right == 0 and len(frame.weights) == 0
    for r in range(count):
        a, b = slot_of(frame, sparse, e, start + r), slot_of(frame, sparse, f, start + r)
        i, j = max(a, b), min(a, b)
        if only_counts:
            sums[0, i, j] += tile[0, 0, r]
        else:
            product = dd.multiply(dd.get(tile, left, r), dd.get(tile, right, r))
            dd.put(sums, i, j, dd.add(dd.get(sums, i, j), product))
