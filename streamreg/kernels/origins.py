"""Choosing and moving the origin that sums of products are taken about.

Sums are the lower triangle of a double-double matrix over slots. Slot s holds dense column
slots[s, COLUMN] less its origin, in the rows where the 0/1 slot slots[s, PARENT] is 1. The dense
columns come first, with the constant as their parent.
"""

import math

import numpy as np

from streamreg.kernels import double_double as dd
from streamreg.kernels.compile import Floats, Integers, helper, inline, kernel

COLUMN, PARENT = range(2)
NEAR = 2.0  # standard deviations from the mean: costs double-double under one digit


@helper
def choose_origin(mean: float, deviation: float, current: float, tolerance: float) -> float:
    """The current origin if it is near the mean, or else a round number that is."""
    if abs(mean - current) <= tolerance * deviation:
        return current
    if not deviation > abs(mean) * 2.0**-50:
        return mean
    # With few bits in the origin, most subtractions and all small-integer products are exact.
    step = math.ldexp(1.0, math.frexp(deviation)[1] - 4)
    return np.rint(mean / step) * step  # type: ignore[no-any-return]


@inline
def _entry(sums: Floats, i: int, j: int) -> dd.Pair:
    return dd.get(sums, max(i, j), min(i, j))


@helper
def move(sums: Floats, slots: Integers, origin: Floats, target: Floats) -> None:
    """Restate sums about `target`, in place, and set `origin` to it."""
    moved = False
    for j in range(len(origin)):
        moved |= origin[j] != target[j]
    if not moved:
        return
    # An entry reads those of its parents, so entries of two moving slots go before those of one.
    for both_move in (True, False):
        for i in range(len(slots)):
            step_i = dd.two_sum(origin[slots[i, COLUMN]], -target[slots[i, COLUMN]])
            for j in range(i + 1):
                step_j = dd.two_sum(origin[slots[j, COLUMN]], -target[slots[j, COLUMN]])
                if (step_i[0] != 0) + (step_j[0] != 0) != 1 + both_move:
                    continue
                parent_i, parent_j = slots[i, PARENT], slots[j, PARENT]
                corner = dd.multiply(step_j, _entry(sums, parent_i, parent_j))
                change = dd.add(
                    dd.multiply(step_i, dd.add(_entry(sums, parent_i, j), corner)),
                    dd.multiply(step_j, _entry(sums, i, parent_j)),
                )
                dd.put(sums, i, j, dd.add(dd.get(sums, i, j), change))
    for j in range(len(origin)):
        origin[j] = target[j]


@kernel
def move_sums(sums: Floats, slots: Integers, origin: Floats, target: Floats) -> None:
    """`move`, for Python: restate sums about `target`, and set `origin` to it."""
    move(sums, slots, origin, target)


@inline
def mean_and_variance(sums: Floats, origin: Floats, j: int) -> dd.Pair:
    offset = sums[0, j, 0] / sums[0, 0, 0]
    return origin[j] + offset, max(sums[0, j, j] / sums[0, 0, 0] - offset * offset, 0.0)


@helper
def pooled_origin(
    sums: Floats, origin: Floats, other: Floats, other_origin: Floats, target: Floats
) -> None:
    """Set `target` near the mean of two sets of rows, the second of which is not empty."""
    share = other[0, 0, 0] / (sums[0, 0, 0] + other[0, 0, 0])
    target[0] = 0.0
    for j in range(1, len(origin)):
        if sums[0, 0, 0] == 0:
            target[j] = other_origin[j]
            continue
        mean, variance = mean_and_variance(sums, origin, j)
        other_mean, other_variance = mean_and_variance(other, other_origin, j)
        gap = other_mean - mean
        pooled = (1 - share) * (variance + share * gap * gap) + share * other_variance
        target[j] = choose_origin(mean + share * gap, np.sqrt(pooled), origin[j], NEAR)


@kernel
def merge_sums(
    sums: Floats,
    slots: Integers,
    origin: Floats,
    other: Floats,
    other_slots: Integers,
    other_origin: Floats,
    places: Integers,
    target: Floats,
) -> None:
    """sums[places[i], places[j]] += other[i, j], after moving both to a pooled origin."""
    pooled_origin(sums, origin, other, other_origin, target)
    move(sums, slots, origin, target)
    move(other, other_slots, other_origin, target)
    for i in range(len(places)):
        for j in range(i + 1):
            row, column = max(places[i], places[j]), min(places[i], places[j])
            dd.put(sums, row, column, dd.add(dd.get(sums, row, column), dd.get(other, i, j)))


@kernel
def scale_sums(sums: Floats, factor: float) -> None:
    """sums *= factor, in double-double"""
    for i in range(sums.shape[1]):
        for j in range(sums.shape[2]):
            high, low = dd.multiply(dd.get(sums, i, j), (factor, 0.0))
            dd.put(sums, i, j, dd.normalize(high, low))
