"""Telling whether a further pass saw the rows that were fitted."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from streamreg.errors import DataError
from streamreg.inference.geometry import ARITHMETIC_NOISE
from streamreg.inference.rows import RowBlock, RowModel
from streamreg.inference.solution import Solution
from streamreg.kernels.residuals import sum_of_squares


@dataclass(frozen=True)
class Tally:
    rows: int = 0
    sse: float = 0.0

    @classmethod
    def of(cls, block: RowBlock) -> Tally:
        squares = sum_of_squares(block.residual, block.encoded.weights, block.keep)
        return cls(int(np.count_nonzero(block.keep)), squares)

    def __add__(self, other: Tally) -> Tally:
        return Tally(self.rows + other.rows, self.sse + other.sse)

    def require_fitted(self, fit: Solution, model: RowModel) -> None:
        fit = getattr(fit, "_solution", fit)
        rows, rounding = fit.problem.counts.rows, 2 * ARITHMETIC_NOISE * model.magnitude
        # An SSE of zero stands for any that is below the noise.
        noise = 2 * np.abs(model.residual[0, 0]) @ fit.problem.geometry().noise
        slack = 1e-10 * fit.sse + rounding * math.sqrt(fit.sse) + noise**2
        if self.rows != rows:
            difference = f"it has {self.rows:,} usable rows, and the fit had {rows:,}"
        elif not abs(self.sse - fit.sse) <= slack:
            difference = f"its SSE is {self.sse:.12g}, and that of the fit is {fit.sse:.12g}"
        else:
            return
        raise DataError(
            "This is not the data that was fitted, or it has changed, or the fit's rows have been "
            f"discounted: {difference}."
        )
