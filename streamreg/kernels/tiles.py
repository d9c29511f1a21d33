"""Copying a cache-sized run of rows into a tile: converted, shifted, weighted and masked.

    tile[j, r] = √weight[r] · (column j of row r − origin[j]), or 0 if row r is left out

Column 0 is the constant 1 and is never shifted, so tile[0] is also the mask.
"""

from typing import NamedTuple

import numpy as np

from streamreg.kernels import double_double as dd
from streamreg.kernels.compile import Codes, Floats, Integers, Mask, helper, inline
from streamreg.kernels.inputs import (
    VALIDITY,
    clear_nulls,
    convert,
    has_low_part,
    is_plain,
    plain_rows,
)
from streamreg.kernels.intrinsics import (
    LANES,
    Pointer,
    Vector,
    clear,
    load,
    load_block,
    multiply_add,
    round_up,
    splat,
    start_of,
    store,
    store_block,
    total,
    transpose,
    where_less,
)

TILE_ROWS = 512
# The spare vectors hold bounds on the column's norm, and keep columns on different cache sets.
TILE_STRIDE = TILE_ROWS + 24
# Rows of `scratch`.
_ZEROS, _HIGH, _LOW, _FACTOR_HIGH, _FACTOR_LOW = range(5)
SCRATCH_ROWS = 5
# Where each vector starts in a row of `lanes`.
LEAST, GREATEST, TOTALS = range(0, 24, 8)
LANES_STRIDE = 32


class BatchView(NamedTuple):
    """A batch as the kernels see it."""

    inputs: Integers
    """Where each numeric input is, in the format of `kernels.inputs`."""
    products: Integers
    """Column j is the product of inputs products[j]; -1 pads the rows."""
    weights: Floats
    """Positive, by row; empty for none."""
    keep: Mask
    """By row. Kernels clear it where a value is null or NaN."""
    cells: Codes
    """By grouping and row: the code of the row's combination of levels."""


class Tile(NamedTuple):
    values: Floats
    """Double-double, by column and row."""
    lanes: Floats
    """By column, a vector each of LEAST and GREATEST values before the shift, and of TOTALS.

    Totals are products with column 0, and are not taken in an exact tile.
    """
    scratch: Floats


@inline  # Passing its arguments would take as long as loading a column.
def load_tile(
    view: BatchView, start: int, count: int, origin: Floats, tile: Tile, exact: bool
) -> bool:
    """Fill the tile, with low parts if `exact`. Returns whether any low part is not zero."""
    roots = tile.values[0, 0]
    _load_roots(view, start, count, roots)
    # NaNs are rare, so rows are searched for them only when a checksum is NaN.
    hunting = False
    while True:
        checks, found = splat(0.0, LANES), False
        for j in range(1, len(view.products)):
            source = _column(view, j, start, count, tile.scratch)
            if hunting:
                found |= _clear_nans(source[0], count, roots)
            else:
                checks = checks + _shift(source, origin[j], count, tile, j, exact)
        check = total(checks)
        if not (found if hunting else np.isnan(check)):
            break
        hunting = not hunting
    keep = view.keep[start:]
    for r in range(count):
        keep[r] = roots[r] != 0
    return exact and check != 0


@inline
def transpose_rows(values: Floats, first: int, columns: int, by_row: Floats, top: int) -> None:
    """by_row[:, top + r, j] = values[:, j, first + r], for as many rows as a vector has lanes."""
    for part in range(2):
        for j in range(0, columns, LANES):
            square = load_block(values[part], j, first, LANES, LANES)
            store_block(by_row[part], top, j, LANES, transpose(square))


@inline
def combine_exactly(tile: Tile, columns: int, count: int, direction: dd.Pair) -> None:
    """Σⱼ direction[j] · column j of an exact tile, into scratch[-1] with low part scratch[-2]."""
    high, low = tile.scratch[-1], tile.scratch[-2]
    clear(high, count)
    clear(low, count)
    for j in range(columns):
        share = direction[0][j], direction[1][j]
        dd.add_multiple((high, low), share, dd.row(tile.values, j), count)


@helper
def _clear_nans(values: Pointer, count: int, roots: Floats) -> bool:
    found = False
    for r in range(count):
        missing = np.isnan(values[r]) & (roots[r] != 0)
        roots[r] = 0.0 if missing else roots[r]
        found |= missing
    return found


@inline
def _load_roots(view: BatchView, start: int, count: int, roots: Floats) -> None:
    keep = view.keep[start:]
    if len(view.weights):
        # Rounding a root changes the weight by a relative 2⁻⁵², which no conditioning amplifies.
        weights = view.weights[start:]
        for r in range(count):
            roots[r] = np.sqrt(weights[r]) if keep[r] else 0.0
    else:
        for r in range(count):
            roots[r] = 1.0 if keep[r] else 0.0
    for r in range(count, round_up(count, LANES)):
        roots[r] = 0.0
    for i in range(len(view.inputs)):
        if view.inputs[i, VALIDITY]:
            clear_nulls(view.inputs[i], start, count, roots)


@inline
def _input(column: Integers, start: int, count: int, buffers: dd.Pair, zeros: Pointer) -> dd.Pair:
    # A ragged end is copied, or a whole vector would read past the buffer.
    if is_plain(column) and count % LANES == 0:
        return plain_rows(column, start), zeros
    convert(column, start, count, buffers[0], buffers[1])
    return buffers[0], buffers[1] if has_low_part(column) else zeros


@inline
def _column(view: BatchView, j: int, start: int, count: int, scratch: Floats) -> dd.Pair:
    """Column j, with products formed in double-double."""
    factors, zeros = view.products[j], start_of(scratch[_ZEROS])
    if factors[0] < 0:
        return zeros, zeros
    high, low = start_of(scratch[_HIGH]), start_of(scratch[_LOW])
    result = _input(view.inputs[factors[0]], start, count, (high, low), zeros)
    for k in range(1, len(factors)):
        if factors[k] < 0:
            break
        buffers = start_of(scratch[_FACTOR_HIGH]), start_of(scratch[_FACTOR_LOW])
        factor = _input(view.inputs[factors[k]], start, count, buffers, zeros)
        for r in range(0, count, LANES):
            a, b = dd.load_pair(result, r), dd.load_pair(factor, r)
            product = dd.multiply(a, b)
            product = dd.normalize(product[0], product[1])
            # An infinity must stay one: as a NaN it would pass for a missing value.
            lost = a[0] * a[0] + b[0] * b[0] + np.inf
            store(high, r, where_less(product[0] * 0.0, 1.0, product[0], lost))
            store(low, r, product[1])
        result = high, low
    return result


@inline
def _shift(source: dd.Pair, origin: float, count: int, tile: Tile, j: int, exact: bool) -> Vector:
    """Write column j of the tile. The result is NaN if a value is, and 0 if no low part is set."""
    roots, high, low = tile.values[0, 0], tile.values[0, j], tile.values[1, j]
    least, greatest = splat(np.inf, LANES), splat(-np.inf, LANES)
    checksum = other = zero = splat(0.0, LANES)
    for r in range(0, count, LANES):
        root, value = load(roots, r), dd.load_pair(source, r)
        if exact:
            shifted = dd.two_sum(value[0], zero - origin)
            shifted = dd.multiply(dd.two_sum(shifted[0], shifted[1] + value[1]), (root, zero))
            rest = where_less(zero, root, shifted[1], zero)
            store(high, r, where_less(zero, root, shifted[0], zero))
            store(low, r, rest)
            checksum = checksum + where_less(rest, zero, zero - rest, rest)
        else:
            rounded = where_less(zero, root, ((value[0] - origin) + value[1]) * root, zero)
            store(high, r, rounded)
            # Two sums in rotation hide the latency of an addition.
            checksum, other = other, multiply_add(rounded, root, checksum)
        kept = where_less(zero, root, value[0], np.nan)
        least = where_less(kept, least, kept, least)
        greatest = where_less(greatest, kept, kept, greatest)
    checksum = checksum + other
    store(tile.lanes[j], LEAST, least)
    store(tile.lanes[j], GREATEST, greatest)
    store(tile.lanes[j], TOTALS, checksum)
    return checksum
