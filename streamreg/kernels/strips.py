"""Float64 sums of products for a few columns, a strip of rows at a time.

A column's strip is shifted and multiplied by the earlier columns while it is in registers. So no
tile is written, and all the columns stream from memory side by side.
"""

from typing import NamedTuple

import numpy as np

from streamreg.kernels import double_double as dd
from streamreg.kernels.compile import Floats, Integers, helper, inline
from streamreg.kernels.intrinsics import (
    LANES,
    address,
    advanced,
    clear,
    lane_products,
    load,
    load_block,
    pointer,
    splat,
    start_of,
    store,
    total,
)
from streamreg.kernels.tile_products import inner
from streamreg.kernels.tiles import (
    STRIP,
    TILE_ROWS,
    TOTALS,
    BatchView,
    Tile,
    clear_lanes,
    column_of,
    load_roots,
    mask_rows,
    shift,
    zeros_of,
)

MOST_COLUMNS = 24
"""Beyond this, the sums no longer stay in the first-level cache."""
RUN_ROWS = 64 * STRIP
"""The rows that are summed in float64 before their sums are added in double-double."""
_AHEAD = 512  # rows between prefetching a value and needing it


class Strips(NamedTuple):
    """Working memory."""

    values: Floats
    """By column and row."""
    products: Floats
    """A vector for each pair of columns after the constant, in the order of a packed triangle."""
    sources: Integers
    """By column, the addresses of the high and low parts of a tile's rows."""


@helper
def add_run(
    view: BatchView,
    start: int,
    stop: int,
    origin: Floats,
    tile: Tile,
    strips: Strips,
    sums: Floats,
    finds_nans: bool,
) -> bool:
    """Add the products of at most RUN_ROWS rows to `sums`, and leave the rest in `tile.lanes`.

    Unless it `finds_nans` first, it adds nothing and returns False if it meets one.
    """
    columns, weight = len(view.products), 0.0
    clear(strips.products, columns * (columns - 1) // 2 * LANES)
    for j in range(1, columns):
        clear_lanes(tile.lanes[j])
    for first in range(start, stop, TILE_ROWS):
        count = min(TILE_ROWS, stop - first)
        is_unmasked = all_bare = mask_rows(view, first, count, finds_nans)
        for j in range(1, columns):
            high, low = column_of(view, j, first, count, dd.row(tile.values, j), tile.scratch)
            strips.sources[j, 0], strips.sources[j, 1] = address(high), address(low)
            all_bare &= address(low) == address(zeros_of(tile.scratch))
        if not all_bare:  # `shift` reads the roots for any column that is not bare.
            load_roots(view, first, count, start_of(tile.values))
        weight += count if is_unmasked else inner(tile.values[0, 0], tile.values[0, 0], count)
        for r in range(0, count, STRIP):
            _add_strip(r, origin, tile, strips, is_unmasked)
    checks = splat(0.0, LANES)
    for j in range(1, columns):
        checks = checks + load(tile.lanes[j], TOTALS)
    if np.isnan(total(checks)) and not finds_nans:
        return False
    dd.put(sums, 0, 0, dd.add(dd.get(sums, 0, 0), (weight, 0.0)))
    at = 0
    for i in range(1, columns):
        for j in range(1, i + 1):
            dd.put(sums, i, j, dd.add(dd.get(sums, i, j), (total(load(strips.products, at)), 0.0)))
            at += LANES
    return True


@inline
def _add_strip(first: int, origin: Floats, tile: Tile, strips: Strips, is_unmasked: bool) -> None:
    roots, products, at = start_of(tile.values), start_of(strips.products), 0
    zeros, values = address(zeros_of(tile.scratch)), start_of(strips.values)
    for i in range(1, len(origin)):
        high, low = strips.sources[i, 0], strips.sources[i, 1]
        ahead = high + 8 * (first + _AHEAD)
        source = pointer(high, np.float64), pointer(low, np.float64)
        own, is_bare = advanced(values, i * STRIP), is_unmasked and low == zeros
        shift(source, origin[i], roots, first, STRIP, own, tile.lanes[i], is_bare, ahead)
        left = load_block(own, 0, 0, 1, STRIP)
        for j in range(1, i + 1):
            right = load_block(advanced(values, j * STRIP), 0, 0, 1, STRIP)
            store(products, at, load(products, at) + lane_products(left, right))
            at += LANES
