"""Arithmetic on unevaluated sums high + low, which carry about 106 bits.

The functions take floats or vectors. An array of such numbers has a first axis of length two.
"""

import numpy as np

from streamreg.kernels.compile import Floats, helper, inline
from streamreg.kernels.intrinsics import (
    LANES,
    Vector,
    even_and_odd,
    fma,
    lane,
    load,
    pointer,
    product_error,
    splat,
    store,
)

Pair = tuple[Vector, Vector]
_HALVINGS = LANES.bit_length() - 1


@inline
def two_sum(a: Vector, b: Vector) -> Pair:
    """a + b, exactly."""
    high = a + b
    b_part = high - a
    return high, (a - (high - b_part)) + (b - b_part)


@inline
def normalize(high: Vector, low: Vector) -> Pair:
    """high + low, exactly, where |high| ≥ |low|."""
    rounded = high + low
    return rounded, low - (rounded - high)


@inline
def add(a: Pair, b: Pair) -> Pair:
    high, error = two_sum(a[0], b[0])
    return normalize(high, error + (a[1] + b[1]))


def add_to(total: Floats, more: Floats) -> Floats:
    """total += more, for whole arrays, from Python."""
    total[0], total[1] = add((total[0], total[1]), (more[0], more[1]))
    return total


@inline
def multiply(a: Pair, b: Pair) -> Pair:
    """a·b, whose low part may be a few units of the high part's last place."""
    high = a[0] * b[0]
    return high, fma(a[0], b[1], fma(a[1], b[0], product_error(a[0], b[0], high)))


@inline
def negative(a: Pair) -> Pair:
    return -a[0], -a[1]


@inline
def divide(a: Pair, b: Pair) -> Pair:
    inverse = 1.0 / b[0]
    quotient = a[0] * inverse
    remainder = a[1] - fma(quotient, b[1], product_error(quotient, b[0], a[0]))
    return normalize(quotient, remainder * inverse)


@inline
def get(matrix: Floats, i: int, j: int) -> Pair:
    return matrix[0, i, j], matrix[1, i, j]


@inline
def put(matrix: Floats, i: int, j: int, value: Pair) -> None:
    matrix[0, i, j], matrix[1, i, j] = value


@inline
def row(matrix: Floats, i: int) -> Pair:
    high = np.int64(matrix.ctypes.data) + i * matrix.strides[1]
    return pointer(high, np.float64), pointer(high + matrix.strides[0], np.float64)


@inline
def load_pair(array: Pair, start: int) -> Pair:
    return load(array[0], start), load(array[1], start)


@inline
def store_pair(array: Pair, start: int, value: Pair) -> None:
    store(array[0], start, value[0])
    store(array[1], start, value[1])


@helper
def dot(a: Pair, b: Pair, length: int) -> Pair:
    """a[:length] · b[:length]. Like `add_multiple`, it rounds `length` up to whole vectors."""
    high = low = splat(0.0, LANES)
    for i in range(0, length, LANES):
        product = multiply(load_pair(a, i), load_pair(b, i))
        high, error = two_sum(high, product[0])
        low = low + (error + product[1])
    return sum_lanes(high, low)


@inline
def sum_lanes(high: Vector, low: Vector) -> Pair:
    for _ in range(_HALVINGS):
        highs, lows = even_and_odd(high), even_and_odd(low)
        high, error = two_sum(highs[0], highs[1])
        low = error + (lows[0] + lows[1])
    return two_sum(lane(high, 0), lane(low, 0))


@inline
def add_row(target: Pair, source: Pair, length: int) -> None:
    """target[:length] += source[:length]"""
    for i in range(0, length, LANES):
        store_pair(target, i, add(load_pair(target, i), load_pair(source, i)))


@inline
def add_multiple(target: Pair, factor: Pair, source: Pair, length: int) -> None:
    """target[:length] += factor · source[:length]"""
    factors = splat(factor[0], LANES), splat(factor[1], LANES)
    for i in range(0, length, LANES):
        store_pair(target, i, add(load_pair(target, i), multiply(factors, load_pair(source, i))))
