"""The rows with the largest scores."""

from __future__ import annotations

from collections.abc import Callable
from operator import itemgetter
from typing import Generic, TypeVar

import numpy as np

from streamreg.kernels.compile import Floats, Integers

Item = TypeVar("Item")


class Largest(Generic[Item]):
    """Largest first. Of equal scores the earlier row wins, and NaN is passed over."""

    def __init__(self, count: int) -> None:
        self._count = count
        self.entries: list[tuple[float, Item]] = []

    def update(self, scores: Floats, describe: Callable[[Integers], list[Item]]) -> None:
        """`describe` gives the items for the few rows that make the list."""
        bar = self.entries[-1][0] if len(self.entries) == self._count else -np.inf
        rows = np.flatnonzero(scores > bar)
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
