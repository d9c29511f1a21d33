"""The distribution of values of about unit size: its moments, and its quantiles.

Values are counted by their sign, exponent and 7 leading bits. So a quantile is off by at most
0.4% of itself, or 1e-7 if that is more. The 100 rows at each end are exact.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from streamreg.kernels.bins import add_by_magnitude
from streamreg.kernels.compile import Floats, Integers
from streamreg.kernels.series import add_powers

TAIL_ROWS = 100
_SHIFT = 52 - 7
_FIRST, _LAST = (np.array([2.0**-24, 2.0**32]).view(np.int64) >> _SHIFT).tolist()
_NO_SPREAD = 1e-20
Item = TypeVar("Item")


class Shape(NamedTuple):
    skewness: float
    kurtosis: float
    """3 for a normal distribution."""


class Distribution:
    def __init__(self, centre: float) -> None:
        """A `centre` near the mean keeps the moments accurate."""
        self._centre, self._powers = centre, np.zeros(5)
        self._counts = np.zeros((2, _LAST - _FIRST))
        self._tails = Largest[Any](TAIL_ROWS), Largest[Any](TAIL_ROWS)

    def update(self, values: Floats, copies: Floats) -> None:
        add_powers(values, self._centre, copies, self._powers)
        add_by_magnitude(values.view(np.int64), copies, _SHIFT, _FIRST, self._counts)
        for tail, sign in zip(self._tails, (-1, 1), strict=True):
            beyond = np.flatnonzero(values > tail.bar if sign > 0 else values < -tail.bar)
            tail.update(sign * values[beyond], copies[beyond].take)

    def merge(self, later: Distribution) -> None:
        self._powers += later._powers
        self._counts += later._counts
        for mine, theirs in zip(self._tails, later._tails, strict=True):
            mine.merge(theirs)

    @property
    def count(self) -> float:
        return float(self._powers[0])

    def shape(self) -> Shape:
        _, mean, squares, cubes, fourths = (self._powers / self.count).tolist()
        variance = squares - mean**2
        if variance <= _NO_SPREAD:
            return Shape(np.nan, np.nan)
        third = cubes - 3 * mean * squares + 2 * mean**3
        fourth = fourths - 4 * mean * cubes + 6 * mean**2 * squares - 3 * mean**4
        return Shape(third / variance**1.5, fourth / variance**2)

    def ranked(self, ranks: Floats) -> Floats:
        """The values of these ranks, counted from 0."""
        middles = ((np.arange(_FIRST, _LAST) << _SHIFT) + (1 << _SHIFT - 1)).view(np.float64)
        middles[0] = 0.0
        ends = np.cumsum(np.concatenate([self._counts[1, ::-1], self._counts[0]]))
        values = np.concatenate([-middles[::-1], middles])[np.searchsorted(ends, ranks, "right")]
        for tail, sign, depths in zip(
            self._tails, (-1, 1), (ranks, self.count - 1 - ranks), strict=True
        ):
            scores, copies = np.array(tail.entries).T
            places = np.searchsorted(np.cumsum(copies), depths, "right")
            exact = places < len(scores)
            values[exact] = sign * scores[places[exact]]
        return values


class Largest(Generic[Item]):
    """Largest first. Of equal scores the earlier row wins, and NaN is passed over."""

    def __init__(self, count: int) -> None:
        self._count = count
        self.entries: list[tuple[float, Item]] = []

    @property
    def bar(self) -> float:
        """What a score must pass to make the list."""
        return self.entries[-1][0] if len(self.entries) == self._count else -np.inf

    def update(self, scores: Floats, describe: Callable[[Integers], Iterable[Item]]) -> None:
        """`describe` gives the items for the few rows that make the list."""
        rows = np.flatnonzero(scores > self.bar)
        if len(rows) > self._count:
            above = scores[rows]
            bar = np.partition(above, -self._count)[-self._count]
            rows = np.concatenate([rows[above > bar], rows[above == bar][: self._count]])
        if len(rows):
            self._add(list(zip(scores[rows].tolist(), describe(rows), strict=True)))

    def merge(self, later: Largest[Item]) -> None:
        self._add(later.entries)

    def _add(self, entries: list[tuple[float, Item]]) -> None:
        self.entries = sorted(self.entries + entries, key=itemgetter(0), reverse=True)[
            : self._count
        ]
