"""Values in row order: how they follow one another, and their outline."""

from __future__ import annotations

import numpy as np

from streamreg.kernels.compile import Floats
from streamreg.kernels.residuals import lagged_products
from streamreg.statistics.windows import WindowSums

LAGS = 10
_RUNS = 300


class Serial:
    """Exact sums of lagged products, and of squared steps."""

    def __init__(self) -> None:
        self._sums = WindowSums(_products_and_steps, LAGS)

    def update(self, values: Floats) -> None:
        self._sums.update(values)

    def merge(self, later: Serial) -> None:
        self._sums.merge(later._sums)

    def autocorrelations(self) -> Floats:
        """About zero, from lag 1."""
        sums = self._sums.padded_total()
        return sums[1:-1] / sums[0]  # type: ignore[no-any-return]

    def durbin_watson(self) -> float:
        sums = self._sums.padded_total()
        # The padding adds a step from zero and one back to it.
        return float((sums[-1] - self._sums.head[0] ** 2 - self._sums.tail[-1] ** 2) / sums[0])


def _products_and_steps(values: Floats, lags: int) -> Floats:
    sums, steps = np.empty(lags + 2), np.diff(values[: len(values) - lags + 1])
    lagged_products(values, sums[:-1])
    lagged_products(steps, sums[-1:])
    return sums


class Outline:
    """A few hundred runs of consecutive rows, or each row while there are few."""

    def __init__(self, rows: int, most_single: int) -> None:
        self._length = 1 if rows <= most_single else -(-rows // _RUNS)
        self._runs: list[Floats] = []

    def update(self, values: Floats) -> None:
        room = int(self._length - self._runs[-1][0]) if self._runs else 0
        edges = np.array([0, *range(room or self._length, len(values), self._length), len(values)])
        starts, counts = edges[:-1], edges[1:] - edges[:-1]
        sums = (np.add.reduceat(each, starts) for each in (values, values * values))
        ends = (end.reduceat(values, starts) for end in (np.minimum, np.maximum))
        self._extend(list(np.column_stack([counts, *sums, *ends])))

    def merge(self, later: Outline) -> None:
        self._extend(later._runs)

    def runs(self) -> Floats:
        """Rows of the count, sum, sum of squares, least and greatest of each run."""
        runs = np.array(self._runs).T
        # The stub at the end of a partition joins the run before it, or its mean would stand out.
        starts = np.r_[0, np.flatnonzero(2 * runs[0] >= self._length)[1:]]
        joins = np.add, np.add, np.add, np.minimum, np.maximum
        return np.array([join.reduceat(row, starts) for join, row in zip(joins, runs, strict=True)])

    def _extend(self, runs: list[Floats]) -> None:
        if self._runs and runs and self._runs[-1][0] + runs[0][0] <= self._length:
            last, first, runs = self._runs[-1], runs[0], runs[1:]
            last[:3] += first[:3]
            last[3:] = min(last[3], first[3]), max(last[4], first[4])
        self._runs += runs
