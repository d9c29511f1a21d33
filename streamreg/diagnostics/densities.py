"""Scatter plots of any number of rows: the points while they are few, and then counts on a grid.

A grid finds its own range, which outliers do not stretch. Its bins are a power of two wide and
start at multiples of that, so a grid that must grow joins whole bins, and any two grids merge.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamreg.kernels import bins as kernels
from streamreg.kernels.compile import Floats, Integers

MOST_POINTS = 2_000
_FINEST = -1000
_TREND_POINTS = 128


class Trend(NamedTuple):
    """The local mean of y."""

    x: Floats
    mean: Floats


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

    def update(self, x: Any, y: Floats, copies: Floats) -> None:
        """`x` is by column and row. It may be sparse, and compressed by column."""
        if not isinstance(x, np.ndarray):
            if len(y) > MOST_POINTS:
                self._count_sparse(x[self._columns], y, copies)
                return
            x = x.toarray()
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

    def _count_sparse(self, x: Any, y: Floats, copies: Floats) -> None:
        """Every row is first counted at zero, and then those that have an entry are moved."""
        ranges, scratch, first = self._ranges.copy(), np.empty(kernels.MOST_TRIM), np.zeros(1, int)
        own = [slice(*ends) for ends in pairwise(x.indptr)]
        for k, values in enumerate(x.data[entries] for entries in own):
            zeros = np.zeros(min(len(y) - len(values), len(values) + kernels.MOST_TRIM))
            kernels.cover_bulk(np.append(values, zeros)[None], first, scratch, ranges[k : k + 1])
        kernels.cover_bulk(y[None], first, scratch, ranges[-1:])
        grids, codes = self._widen(ranges), np.empty((2, len(y)), np.int32)
        scales = np.ldexp(1.0, -self._exponents)

        def counted(k: int, values: Floats, rows: Any) -> Floats:
            grid, axes = np.zeros_like(grids[:1]), [k, -1]
            given = values[None], first, y[rows], copies[rows], ranges[axes], scales[axes]
            kernels.add_to_grids(*given, codes, grid)
            return grid[0]  # type: ignore[no-any-return]

        everything = counted(-1, y, slice(None)).sum(axis=0)
        for k, entries in enumerate(own):
            grids[k] += (stored := counted(k, x.data[entries], x.indices[entries]))
            if entries.stop - entries.start < len(y):
                zero = 0 if ranges[k, 0] <= 0 <= ranges[k, 1] else self._bins
                grids[k, zero] += everything - stored.sum(axis=0)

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
    shown = np.isfinite(x)  # A leverage of 0 has no logarithm.
    x, y, copies = x[shown], y[shown], copies[shown]
    # Fitted values that should be equal differ by rounding.
    places = np.round(x / (np.abs(x).max(initial=0) or 1.0), 11)
    _, firsts, which = np.unique(places, return_index=True, return_inverse=True)
    counts, sums = (np.bincount(which, each).astype(float) for each in (copies, copies * y))
    return Points(x, y, _trend(x[firsts], counts, sums))


def _trend(x: Floats, counts: Floats, sums: Floats) -> Trend:
    """Loess of degree 1 on sorted x, over a share of the rows that shrinks as they grow."""
    x, counts, sums = (each[counts > 0] for each in (x, counts, sums))
    if len(x) < 4:
        return Trend(x, sums / counts)
    at = x[np.unique(np.linspace(0, len(x) - 1, _TREND_POINTS).round().astype(np.int64))]
    offsets, total = (x - at[:, None]) / np.ptp(x), counts.sum()
    order = np.argsort(np.abs(offsets), axis=1)
    # The furthest neighbour has no weight, so a line needs two that are nearer.
    reach = (np.cumsum(counts[order], axis=1) < min(2 * total**0.73, total)).sum(axis=1).clip(2)
    rows = np.arange(len(at))
    radii = np.abs(offsets[rows, order[rows, reach]])[:, None]
    offsets = np.clip(offsets / np.maximum(radii, 1e-300), -1, 1)
    weights = (1 - np.abs(offsets) ** 3) ** 3
    size = weights @ counts
    centre = (weights * offsets) @ counts / size
    offsets -= centre[:, None]
    slope = (weights * offsets) @ sums / ((weights * offsets**2) @ counts + 1e-9 * size)
    return Trend(at, weights @ sums / size - slope * centre)
