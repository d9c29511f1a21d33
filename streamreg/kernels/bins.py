"""Counting rows into bins, for pictures and quantiles."""

from typing import Any

import numpy as np

from streamreg.kernels.compile import Codes, Floats, Integers, Mask, helper, inline, kernel
from streamreg.kernels.intrinsics import (
    LANES,
    Vector,
    extremes,
    load,
    load_block,
    multiply_add,
    splat,
    store_block,
    where_less,
)

_SAMPLE = 1024
_UNIT = np.eye(4)
LEAST_TRIM, MOST_TRIM = 3, 8


@helper
def _ranked(values: Floats, step: int, sign: float, least: Floats) -> float:
    """The len(least)-th smallest of every step-th value; with a sign of -1, the largest."""
    least[:] = np.inf
    for r in range(0, len(values), step):
        value, place = sign * values[r], len(least) - 1
        if -np.inf < value < least[place]:
            while place and value < least[place - 1]:
                least[place] = least[place - 1]
                place -= 1
            least[place] = value
    return sign * least[-1]  # type: ignore[no-any-return]


@helper
def _extent_within(values: Floats, floor: float, ceiling: float) -> tuple[float, float]:
    lows, highs = splat(np.inf, LANES), splat(-np.inf, LANES)
    whole = len(values) // LANES * LANES
    for r in range(0, whole, LANES):
        value = load(values, r)
        value = where_less(floor, value, where_less(value, ceiling, value, np.nan), np.nan)
        lows, highs = where_less(value, lows, value, lows), where_less(highs, value, value, highs)
    low, high = extremes(lows, highs)
    for r in range(whole, len(values)):
        if floor < values[r] < ceiling:
            low, high = min(low, values[r]), max(high, values[r])
    return low, high


@kernel
def cover_bulk(values: Floats, columns: Integers, scratch: Floats, ranges: Floats) -> None:
    """Widen ranges[k] to hold values[columns[k]], apart from those that are far out.

    A value is far out if it is further from the central 98% than that is wide.
    """
    count = values.shape[1]
    step = (count // _SAMPLE) | 1  # odd, so as to be out of step with most periodic data
    least = scratch[: min(max(count // step // 128, LEAST_TRIM), MOST_TRIM)]
    for k in range(len(columns)):
        column = values[columns[k]]
        low, high = _ranked(column, step, 1.0, least), _ranked(column, step, -1.0, least)
        if not low < high:  # nearly constant, as a rare indicator is
            few = scratch[:LEAST_TRIM]
            low, high = _ranked(column, 1, 1.0, few), _ranked(column, 1, -1.0, few)
        if low > high:  # too few rows to judge by
            low, high = ranges[k, 0], ranges[k, 1]
        if low <= high:
            first, last = _extent_within(column, low - (high - low), high + (high - low))
            ranges[k, 0] = min(ranges[k, 0], low, first)
            ranges[k, 1] = max(ranges[k, 1], high, last)


@helper
def _find_bins(values: Floats, bounds: Floats, scale: float, bins: int, out: Codes) -> None:
    """out[r] = ⌊values[r] · scale⌋ mod bins, or `bins` for a value outside the bounds."""
    low, high = bounds[0], bounds[1]
    for r in range(len(values)):
        inside = (low <= values[r]) & (values[r] <= high)
        number = np.int64(np.floor(values[r] * scale if inside else 0.0))
        out[r] = number & (bins - 1) if inside else bins


@kernel
def add_to_grids(
    x: Floats,
    columns: Integers,
    y: Floats,
    copies: Floats,
    ranges: Floats,
    scales: Floats,
    scratch: Codes,
    grids: Floats,
) -> None:
    """grids[k, bin of x[columns[k], r], bin of y[r]] += copies[r], and Σy at grids[k, :, -1].

    A value's bin is ⌊value · scale⌋ modulo the number of bins, or that number if it is out of
    range. The last range and scale are those of y.
    """
    bins, across, up = grids.shape[1] - 1, scratch[0], scratch[1]
    _find_bins(y, ranges[-1], scales[-1], bins, up)
    for k in range(len(columns)):
        _find_bins(x[columns[k]], ranges[k], scales[k], bins, across)
        grid, last = grids[k], np.uint32(bins + 1)
        for r in range(len(y)):
            i, times = np.uint32(across[r]), copies[r]
            total = times * y[r]
            grid[i, np.uint32(up[r])] += times
            grid[i, last] += total


@inline
def _magnitude(bits: int, shift: int, first: int, bins: int) -> np.uint64:
    """(|bits| >> shift) − first, clipped to the bins: the leading bits of a float."""
    return np.uint64(min(max(((bits & 0x7FFF_FFFF_FFFF_FFFF) >> shift) - first, 0), bins - 1))


@kernel
def add_by_magnitude(bits: Integers, copies: Floats, shift: int, first: int, out: Floats) -> None:
    """out[sign, magnitude] += copies, for the floats that have these bits."""
    for r in range(len(bits)):
        out[np.uint64(bits[r] < 0), _magnitude(bits[r], shift, first, out.shape[1])] += copies[r]


@kernel
def add_to_profile(
    x: Floats,
    anchor: float,
    scale: float,
    z: Floats,
    copies: Floats,
    shift: int,
    first: int,
    places: Codes,
    out: Floats,
) -> None:
    """out[bin of t] += copies · (1, z, z², 0, t, t², t·z, 0), for t = (x − anchor) · scale.

    Bins go by magnitude, the positive ones first. An `out` of four columns gets the first four.
    """
    bins = len(out) // 2
    one, two = load_block(_UNIT, 0, 0, 1, 4), load_block(_UNIT, 1, 0, 1, 4)
    three = load_block(_UNIT, 2, 0, 1, 4)
    for r in range(len(x)):  # apart from the sums, so that it is vectorized
        bits: Any = np.float64((x[r] - anchor) * scale).view(np.int64)
        places[r] = (bins & bits >> 63) + np.int64(_magnitude(bits, shift, first, bins))
    for r in range(len(x)):
        powers = multiply_add(multiply_add(three, z[r], two), z[r], one)
        _add_four(out, places[r], 0, copies[r], powers)
    for r in range(len(x) if out.shape[1] > 4 else 0):
        t = (x[r] - anchor) * scale
        _add_four(out, places[r], 4, t * copies[r], one + two * t + three * z[r])


@inline
def _add_four(out: Floats, row: int, left: int, factor: float, values: Vector) -> None:
    before = load_block(out, row, left, 1, 4)
    store_block(out, row, left, 1, multiply_add(values, factor, before))


@inline
def last_at_most(ordered: Floats, first: int, last: int, value: float) -> int:
    """The last index up to `last` of an entry that is at most `value`, or else `first`."""
    choices = last - first + 1
    while choices > 1:  # with no branch to mispredict
        half = choices // 2
        first += half * (ordered[first + half] <= value)
        choices -= half
    return first


@inline
def _sortable(bits: int) -> np.uint64:
    """For the bits of floats, integers in the same order. Both zeros give the same."""
    magnitude = bits & 0x7FFF_FFFF_FFFF_FFFF
    return np.uint64(-magnitude if bits < 0 else magnitude) + np.uint64(1 << 63)


@kernel
def add_by_range(values: Floats, copies: Floats, keep: Mask, ranges: Floats, out: Floats) -> None:
    """out[k, bin] = (count, least, greatest), updated with the kept values within ranges[k].

    The ranges are sorted and disjoint, and each of their bins holds equally many floats.
    """
    bits, ends = values.view(np.int64), ranges.view(np.int64)
    for r in range(len(values)):
        value = values[r]
        k = last_at_most(ranges[:, 0], 0, len(ranges) - 1, value)
        if keep[r] and ranges[k, 0] <= value <= ranges[k, 1]:
            low = _sortable(ends[k, 0])
            width = (_sortable(ends[k, 1]) - low) // np.uint64(out.shape[1]) + np.uint64(1)
            found = out[k, (_sortable(bits[r]) - low) // width]
            found[0] += copies[r] if len(copies) else 1.0
            found[1], found[2] = min(found[1], value), max(found[2], value)
