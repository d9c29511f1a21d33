"""The fitted curve of a model in one variable, traced through a few of its rows.

Rows serve where a grid of new values would not: the variable may be any expression, of any type.
"""

from __future__ import annotations

import numpy as np

from streamreg.diagnostics.plan import Plan, Sample
from streamreg.kernels.compile import Floats

_KNOTS = 128


class Curve:
    def __init__(self, plan: Plan, column: int) -> None:
        self._band, self._column = plan.band, column
        self.knots = np.empty((3, 0))
        """In order of x: x, the fitted value, and its variance in units of σ²."""

    def update(self, sample: Sample) -> None:
        x = sample.used_dense[self._column]
        rows = np.r_[0 : len(x) : len(x) // _KNOTS | 1, x.argmin(), x.argmax()]
        variance = np.zeros(len(rows))
        if self._band is not None:
            variance = sample.used(sample.block.quadratic(self._band.variance))[rows]
        self._add(np.stack([x[rows], sample.fitted[rows], variance]))

    def merge(self, later: Curve) -> None:
        self._add(later.knots)

    def _add(self, knots: Floats) -> None:
        knots = np.concatenate([self.knots, knots], axis=1)
        x, rows = np.unique(knots[0], return_index=True)
        if len(x) > 2 * _KNOTS:
            by_rank = np.linspace(0, len(x) - 1, _KNOTS).astype(np.int64)
            by_value = np.searchsorted(x, np.linspace(x[0], x[-1], _KNOTS, endpoint=False))
            rows = rows[np.union1d(by_rank, by_value)]
        self.knots = knots[:, rows]
