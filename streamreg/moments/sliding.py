"""Sums over sliding windows of rows, exact across the boundaries of batches and partitions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streamreg.kernels.compile import Floats
from streamreg.storage import checked


class SlidingSums:
    """Sums a function of every lags + 1 consecutive rows. Rows lie along the last axis.

    `summarize(rows, lags)` gives the sum over the windows that lie wholly within `rows`. The first
    and last `lags` rows are held for the windows that reach into a neighbour.
    """

    def __init__(self, summarize: Callable[[Floats, int], Floats], lags: int, *shape: int) -> None:
        self._summarize, self._lags = summarize, lags
        self.total: Any = 0.0
        self.head = self.tail = np.empty((*shape, 0))

    def update(self, rows: Floats) -> None:
        self._add(rows)
        self._join(rows[..., : self._lags], self._last(rows))

    def merge(self, later: SlidingSums) -> None:
        self.total = self.total + later.total
        self._join(later.head, later.tail)

    def padded_total(self) -> Floats:
        """The sum over all windows that hold a row, with zeros beyond both ends."""
        zeros = np.zeros((*self.head.shape[:-1], self._lags))
        whole = SlidingSums(self._summarize, self._lags, *self.head.shape[:-1])
        whole.update(zeros)
        whole.merge(self)
        whole.update(zeros)
        return np.asarray(whole.total)

    def _join(self, head: Floats, tail: Floats) -> None:
        self._add(np.concatenate([self.tail, head], axis=-1))
        self.head = np.concatenate([self.head, head], axis=-1)[..., : self._lags]
        self.tail = self._last(np.concatenate([self.tail, tail], axis=-1))

    def _add(self, rows: Floats) -> None:
        if rows.shape[-1] > self._lags:
            self.total = self.total + self._summarize(rows, self._lags)

    def _last(self, rows: Floats) -> Floats:
        return rows[..., max(rows.shape[-1] - self._lags, 0) :]

    def snapshot(self) -> dict[str, Any]:
        return {"total": np.asarray(self.total), "head": self.head, "tail": self.tail}

    def restore(self, saved: Mapping[str, Any]) -> None:
        width, held = len(self.head), saved["head"].shape[-1]
        self.head, self.tail = (checked(saved[end], (width, held), end) for end in ("head", "tail"))
        self.total = checked(saved["total"], (width, width) if saved["total"].ndim else (), "total")
