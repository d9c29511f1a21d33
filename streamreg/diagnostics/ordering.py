"""What Durbin-Watson's d would be by chance, which depends on the columns in row order."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from streamreg.diagnostics.plan import Plan, Sample
from streamreg.kernels.compile import Floats
from streamreg.statistics.windows import WindowSums


class Ordering:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._rows: list[Floats] = []
        self._steps = WindowSums(_squared_steps, 1, len(plan.probes))

    def update(self, sample: Sample) -> None:
        if not len(self._plan.probes):
            return
        block = sample.block
        rows = block.project(self._plan.probes)
        rows = sample.used(rows if block.precision is None else rows * np.sqrt(block.precision))
        self._steps.update(rows)
        if self._plan.is_small:
            self._rows.append(rows)

    def merge(self, later: Ordering) -> None:
        self._rows += later._rows
        self._steps.merge(later._steps)

    def test(self, statistic: float, df: int) -> tuple[float, float]:
        """The mean of d under independent normal errors, and the two-sided p of this one."""
        count = self._plan.rows
        mean = (2 * (count - 1) - float(self._steps.total)) / df
        if self._plan.is_small:
            columns = np.concatenate(self._rows or [np.empty((0, count))], axis=1).T
            residuals = np.linalg.qr(columns, mode="complete")[0][:, count - df :]
            steps = np.diff(residuals, axis=0)
            weights = np.linalg.eigvalsh(steps.T @ steps) - statistic
            return mean, _two_sided(weights) if np.ptp(weights) > 1e-9 else 1.0
        return mean, float(2 * special.ndtr(-abs(statistic - mean) * math.sqrt(df + 2) / 2))


def _squared_steps(rows: Floats, _: int) -> Floats:
    steps = np.diff(rows)
    return np.einsum("ij,ij", steps, steps)  # type: ignore[no-any-return]


def _two_sided(weights: Floats) -> float:
    """Twice the smaller of the chances that Σ weights·χ²₁ is above and below 0 (Imhof, 1961)."""
    logs, step = np.linspace(-42, 38, 4001, retstep=True)
    scaled = np.outer(np.exp(logs), weights)
    heights = np.sin(np.arctan(scaled).sum(axis=1) / 2) * np.exp(-np.log1p(scaled**2).sum(1) / 4)
    return max(1 - 2 * abs(float(heights.sum() * step)) / math.pi, 0.0)
