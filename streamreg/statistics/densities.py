"""Scatter plots of any number of rows: the points while they are few, and then counts on a grid.

A grid finds its own range, which outliers do not stretch. Its bins are a power of two wide and
start at multiples of that, so a grid that must grow joins whole bins, and any two grids merge.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamreg.kernels import bins as kernels
from streamreg.kernels.compile import Floats, Integers

MOST_POINTS = 2_000
_FINEST = -1000


class Trend(NamedTuple):
    """The mean of y in groups of rows with neighbouring x."""

    x: Floats
    mean: Floats
    sizes: Floats


@dataclass(frozen=True)
class Points:
    x: Floats
    y: Floats
    trend: Trend


@dataclass(frozen=True)
class Grid:
    x: Floats
    """The edges of the bins."""
    y: Floats
    counts: Floats
    outside: float
    """Observations too far out to be in any bin."""
    trend: Trend


Cloud = Points | Grid


class Densities:
    """Of one y against each of some columns of x."""

    def __init__(self, columns: Sequence[int]) -> None:
        self._columns = np.array(columns, np.int64)
        self._bins = 128 if len(columns) <= 24 else 64 if len(columns) <= 128 else 32
        self._ranges = np.tile([np.inf, -np.inf], (len(columns) + 1, 1))
        """By column, and last for y."""
        self._grids: Floats | None = None
        self._waiting: tuple[Floats, ...] = ()
        """Rows too few to tell outliers among: x, y and copies."""

    def update(self, x: Floats, y: Floats, copies: Floats) -> None:
        rows: tuple[Floats, ...] = x, y, copies
        if self._waiting:
            rows = tuple(np.concatenate(pair, -1) for pair in zip(self._waiting, rows, strict=True))
        self._waiting = rows if len(rows[1]) <= MOST_POINTS else ()
        if not self._waiting:
            self._count(*rows)

    def merge(self, later: Densities) -> None:
        if later._grids is not None:
            lows, highs = np.stack([self._ranges, later._ranges]).transpose(2, 0, 1)
            both = np.column_stack([lows.min(axis=0), highs.max(axis=0)])
            grids = self._widen(both)
            grids += later._widen(both)
        if later._waiting:
            self.update(*later._waiting)

    def clouds(self) -> list[Cloud]:
        """By column, once all rows are in."""
        if self._grids is None:
            x, y, copies = self._waiting
            return [_points(x[column], y, copies) for column in self._columns]
        if self._waiting:
            self._count(*self._waiting)
            self._waiting = ()
        return [self._grid(k, grid) for k, grid in enumerate(self._grids)]

    def _count(self, x: Floats, y: Floats, copies: Floats) -> None:
        x, ranges = np.ascontiguousarray(x), self._ranges.copy()
        scratch = np.empty(kernels.MOST_TRIM)
        kernels.cover_bulk(x, self._columns, scratch, ranges[:-1])
        kernels.cover_bulk(y[None], np.zeros(1, np.int64), scratch, ranges[-1:])
        grids, codes = self._widen(ranges), np.empty((2, len(y)), np.int32)
        scales = np.ldexp(1.0, -self._exponents)
        kernels.add_to_grids(x, self._columns, y, copies, ranges, scales, codes, grids)

    def _widen(self, ranges: Floats) -> Floats:
        bins = self._bins
        if self._grids is not None and np.array_equal(ranges, self._ranges):
            return self._grids
        exponents, starts = _fit_bins(ranges, bins)
        if self._grids is None:
            self._grids = np.zeros((len(self._columns), bins + 1, bins + 2))
        else:
            for axis in np.flatnonzero(exponents != self._exponents):
                is_y = axis == len(self._columns)
                by_bin = np.moveaxis(self._grids, 2, 0) if is_y else self._grids[axis]
                numbers = self._starts[axis] + np.arange(bins)
                joined = numbers >> min(exponents[axis] - self._exponents[axis], 62)
                firsts = np.flatnonzero(np.diff(joined, prepend=joined[0] - 1))
                sums = np.add.reduceat(by_bin[numbers % bins], firsts)
                by_bin[:bins] = 0
                by_bin[joined[firsts] % bins] = sums
        self._ranges = ranges
        self._exponents: Integers = exponents
        self._starts: Integers = starts
        return self._grids

    def _axis(self, axis: int) -> tuple[Integers, Floats]:
        """The places of the bins that are in range, in order, and their edges."""
        width = 2.0 ** self._exponents[axis]
        high = np.nan_to_num(self._ranges[axis, 1], neginf=0.0)
        numbers = np.arange(self._starts[axis], int(high // width) + 2)
        return numbers[:-1] % self._bins, numbers * width

    def _grid(self, column: int, grid: Floats) -> Grid:
        (across, x), (up, y) = self._axis(column), self._axis(-1)
        counts = grid[np.ix_(across, up)]
        trend = _trend((x[:-1] + x[1:]) / 2, grid[across, :-1].sum(axis=1), grid[across, -1])
        return Grid(x, y, counts, float(grid[:, :-1].sum() - counts.sum()), trend)


def _fit_bins(ranges: Floats, bins: int) -> tuple[Integers, Integers]:
    """By range: the exponent of the narrowest bins that cover it, and the number of the first."""
    low, high = np.where(np.isfinite(ranges), ranges, 0.0).T
    # Bins narrower than the spacing of floats would have numbers that overflow.
    least = np.maximum((high - low) / bins, np.maximum(-low, high) * 2.0**-50)
    exponents = np.frexp(np.maximum(least, 2.0**_FINEST))[1].astype(np.int64)
    exponents += high // 2.0**exponents - low // 2.0**exponents >= bins
    return exponents, (low // 2.0**exponents).astype(np.int64)


def _points(x: Floats, y: Floats, copies: Floats) -> Points:
    distinct, which = np.unique(x, return_inverse=True)
    counts, sums = (np.bincount(which, each).astype(float) for each in (copies, copies * y))
    return Points(x, y, _trend(distinct, counts, sums))


def _trend(x: Floats, counts: Floats, sums: Floats) -> Trend:
    """Join neighbours into groups of at least 2√n observations, so that the means are steady."""
    ends, total = np.cumsum(counts), counts.sum()
    if not total:
        return Trend(x[:0], x[:0], x[:0])
    size = min(2 * np.sqrt(total), total / 5)
    firsts: list[int] = []
    taken = 0.0
    while not firsts or total - taken >= size:
        firsts.append(int(np.searchsorted(ends, taken, side="right")))
        taken = ends[min(np.searchsorted(ends, taken + size), len(ends) - 1)]
    moments, counts, sums = np.add.reduceat([x * counts, counts, sums], firsts, axis=1)
    return Trend(moments / counts, sums / counts, counts)
