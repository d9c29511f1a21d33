"""Cross-products of a tile's columns, a register-sized block at a time.

    sums[i, j] += Σᵣ a[i, r] · b[j, r]   for j ≤ i

Entries just above the diagonal are written too, and mean nothing.
"""

import numpy as np

from streamreg.kernels import double_double as dd
from streamreg.kernels.compile import Floats, Integers, helper, inline
from streamreg.kernels.inputs import STRIDE, address_of
from streamreg.kernels.intrinsics import (
    HAS_AVX512,
    LANES,
    Vector,
    advanced,
    all_pairs,
    fma,
    load,
    load_block,
    multiply_add,
    prefetch,
    product_error,
    register_sums,
    splat,
    sqrt,
    store,
    store_block,
    total,
)
from streamreg.kernels.tiles import TILE_ROWS

# Blocks fill half of the CPU's registers with sums. An exact sum takes two.
HEIGHT = 4 if HAS_AVX512 else 2
WIDTH, _EXACT_WIDTH = 4, 2
_BLOCK_LANES = HEIGHT * WIDTH * LANES
_RUN = 16 * LANES  # rows between foldings of the low parts, whose errors grow with their size
_LANE_BOUNDS, _BOUND = TILE_ROWS, TILE_ROWS + LANES
_PANEL = 128  # columns that stay in the second-level cache together


@helper
def inner(a: Floats, b: Floats, count: int) -> float:
    """a[:count] · b[:count], with `count` rounded up to whole vectors."""
    first = second = third = fourth = splat(0.0, LANES)
    for r in range(0, count, LANES):  # Four sums in rotation hide the latency of an addition.
        latest = multiply_add(load(a, r), load(b, r), first)
        first, second, third, fourth = second, third, fourth, latest
    return total((first + second) + (third + fourth))  # type: ignore[no-any-return]


@inline
def block_products(
    a: Floats, i: int, b: Floats, j: int, count: int, fetched: tuple[int, int]
) -> Vector:
    """`inner` of HEIGHT rows of a with WIDTH of b. Prefetches (address, bytes a row)."""
    block, (first, pace) = splat(0.0, _BLOCK_LANES), fetched
    for r in range(0, count, LANES):
        if pace:
            prefetch(first + r * pace)
        left, right = all_pairs(
            load_block(a, i, r, HEIGHT, LANES), load_block(b, j, r, WIDTH, LANES)
        )
        block = multiply_add(left, right, block)
    return register_sums(block)


@inline
def _add_block(sums: Floats, i: int, j: int, block: dd.Pair, before: dd.Pair) -> None:
    high, low = dd.add(before, block)
    store_block(sums[0], i, j, HEIGHT, high)
    store_block(sums[1], i, j, HEIGHT, low)


@inline
def _prefetch_block(sums: Floats, i: int, j: int) -> None:
    for row in range(i, i + HEIGHT):
        for part in dd.row(sums, row):
            prefetch(advanced(part, j + WIDTH - 1))


@inline
def _fetch_address(column: Integers, index: int, row: int, count: int) -> int:
    """Of `count` rows of an input. Interleaved ones share their memory, so each takes a part."""
    return address_of(column, row) + 8 * count * index * (column[STRIDE] > 1)  # type: ignore[no-any-return]


@helper
def add_products(
    a: Floats,
    b: Floats,
    skipped: int,
    columns: int,
    count: int,
    sums: Floats,
    ahead: tuple[Integers, int],
) -> None:
    """sums += a · bᵀ from column `skipped`: float64 within the tile, double-double across tiles.

    `ahead` has the inputs and first row of the next tile. They are fetched from memory at an even
    pace meanwhile, so that waiting for them overlaps with arithmetic.
    """
    inputs, next_row = ahead
    pieces = max(columns // (2 * HEIGHT * WIDTH), 1)  # of each input, one to a block
    pace, column, piece = -(-8 // pieces), 0, 0
    for panel in range(skipped, columns, _PANEL):
        for i in range(panel, columns, HEIGHT):
            for j in range(panel, min(panel + _PANEL, i + HEIGHT), WIDTH):
                fetched = _fetch_address(inputs[column], column, next_row, count)
                fetched, piece = fetched + piece * count * pace, piece + 1
                if piece == pieces:
                    column, piece = min(column + 1, len(inputs) - 1), 0
                if columns > _PANEL:
                    _prefetch_block(sums, i, j)
                high = block_products(a, i, b, j, count, (fetched, pace))
                before = (
                    load_block(sums[0], i, j, HEIGHT, WIDTH),
                    load_block(sums[1], i, j, HEIGHT, WIDTH),
                )
                _add_block(sums, i, j, (high, high * 0.0), before)


@inline
def _exact_operands(tile: Floats, i: int, j: int, r: int) -> dd.Pair:
    return all_pairs(  # type: ignore[no-any-return]
        load_block(tile, i, r, HEIGHT, LANES), load_block(tile, j, r, _EXACT_WIDTH, LANES)
    )


@helper
def add_exact_products(tile: Floats, columns: int, count: int, sums: Floats) -> None:
    """sums += tile · tileᵀ, keeping the rounding error of each step, in four operations each.

    Each sum starts from an offset, `anchor`, over twice its Cauchy-Schwarz bound. The change
    in the rounded sum is then an exact difference, and one FMA gives its rounding error.
    """
    for j in range(columns):
        _store_bounds(tile[j], count)
    for panel in range(0, columns, _PANEL):
        for i in range(panel, columns, HEIGHT):
            for j in range(panel, min(panel + _PANEL, i + HEIGHT, columns), _EXACT_WIDTH):
                left, right = _exact_operands(tile, i, j, _LANE_BOUNDS)
                high = anchor = left * right
                low = anchor * 0.0
                for run in range(0, count, _RUN):
                    for r in range(run, min(run + _RUN, count), LANES):
                        left, right = _exact_operands(tile, i, j, r)
                        stepped = fma(left, right, high)
                        low = low + product_error(left, right, stepped - high)
                        high = stepped
                    high, low = dd.normalize(high, low)
                # On the grid of one anchor for all lanes, their sums add without error.
                left, right = _exact_operands(tile, i, j, _BOUND)
                high, common = high - anchor, left * right
                coarse = (high + common) - common
                before = (
                    load_block(sums[0], i, j, HEIGHT, _EXACT_WIDTH),
                    load_block(sums[1], i, j, HEIGHT, _EXACT_WIDTH),
                )
                block = register_sums(coarse), register_sums(low + (high - coarse))
                _add_block(sums, i, j, block, before)


@inline
def _store_bounds(column: Floats, count: int) -> None:
    """After the column's rows, 1.5 times its norm in each lane, and in all of them."""
    squares = splat(0.0, LANES)
    for r in range(0, count, LANES):
        squares = multiply_add(load(column, r), load(column, r), squares)
    store(column, _LANE_BOUNDS, sqrt(squares) * 1.5)
    store(column, _BOUND, splat(1.5 * np.sqrt(total(squares)), LANES))
