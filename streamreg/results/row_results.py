"""The columns that `residuals` and `predict` offer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamreg.covariance import square_root
from streamreg.errors import ModelError
from streamreg.kernels.compile import Floats, Mask
from streamreg.kernels.row_values import QuadraticForm
from streamreg.kernels.series import cooks_distances
from streamreg.results.distributions import t_critical
from streamreg.results.estimates import Estimates
from streamreg.solve import Problem, RowBlock, quadratic_form

RowResult = Callable[[RowBlock], Floats | Mask]

_INVOLVED = 1e-10  # of the variance


def fitted(block: RowBlock) -> Floats:
    return block.fitted


def residual(block: RowBlock) -> Floats:
    return block.residual


def standardized(block: RowBlock) -> Floats:
    return block.standardized


def leverage(block: RowBlock) -> Floats:
    return block.leverage


def studentized(block: RowBlock) -> Floats:
    return block.standardized / np.sqrt(remainder(block))


def studentized_external(block: RowBlock) -> Floats:
    internal, df = studentized(block), block.model.df_resid
    others = np.maximum(df - internal**2, 0)  # 0, but for rounding, if the other rows fit exactly
    return internal * np.sqrt((df - 1 if df > 1 else np.nan) / others)


def cooks_distance(block: RowBlock) -> Floats:
    distances = np.empty(len(block))
    cooks_distances(block.standardized, block.leverage, block.model.parameters, distances)
    return distances


def dffits(block: RowBlock) -> Floats:
    return studentized_external(block) * np.sqrt(block.leverage / remainder(block))


def remainder(block: RowBlock) -> Floats:
    """1 − h, or NaN for a row that the fit must pass through."""
    return np.where(block.leverage == 1, np.nan, 1 - block.leverage)


DEFAULT_RESIDUALS = ("fitted", "residual", "standardized")
INFLUENCE = (studentized, studentized_external, cooks_distance, dffits)
"""These have a meaning only for rows that were fitted."""
RESIDUALS: Mapping[str, RowResult] = {
    result.__name__: result for result in (fitted, residual, standardized, leverage, *INFLUENCE)
}


@dataclass(frozen=True)
class Bound:
    """One end of an interval around the fitted value."""

    variance: QuadraticForm
    """Of the fitted value, in units of σ²."""
    noise: float
    """1 if the interval is for a new observation of weight 1, and 0 if it is for the mean."""
    margin: float
    unknown: QuadraticForm | None = None
    """The part of the fitted value that rests on rows whose variance cannot be estimated."""

    def __call__(self, block: RowBlock) -> Floats:
        variance = block.quadratic(self.variance)
        if self.unknown is not None:
            variance[block.quadratic(self.unknown) > _INVOLVED * variance] = np.nan
        return block.fitted + self.margin * np.sqrt(variance + self.noise)


def interval_bounds(fit: Estimates, interval: str, level: float) -> dict[str, RowResult]:
    if interval not in ("confidence", "prediction"):
        raise ModelError(f"interval must be 'confidence' or 'prediction', not {interval!r}.")
    solution, sandwich = fit.solution, fit.sandwich
    basis = solution.basis[0] / solution.norms[:, None]

    def form(matrix: Floats | None) -> QuadraticForm:
        factor = basis if matrix is None else square_root(matrix) @ basis
        return quadratic_form(factor, solution.problem.moments)

    variance, unknown = (
        form(sandwich.meat),
        None if sandwich.unknown is None else form(sandwich.unknown),
    )
    noise, margin = float(interval == "prediction"), t_critical(level, fit.df_tests) * fit.sigma
    return {
        "lower": Bound(variance, noise, -margin, unknown),
        "upper": Bound(variance, noise, margin, unknown),
    }


class Extrapolation:
    """Whether any numeric predictor of a row is outside the range that was fitted."""

    def __init__(self, problem: Problem) -> None:
        moments, model = problem.moments, problem.model
        design = moments.design
        factors = {f for term in (*model.terms, *model.endogenous) for f in term.factors}
        self._columns = sorted(map(design.column_of_factor, factors - design.categorical))
        extent = moments.extent[:, self._columns]
        # The extent leaves out the low parts of wide integers and decimals.
        slack = np.spacing(np.abs(extent)) * [[-1], [1]] / 2
        self._least, self._greatest = ((extent - moments.origin[self._columns]) + slack)[:, :, None]

    def __call__(self, block: RowBlock) -> Mask:
        if block.nonzeros is None:
            return np.asarray(self._is_outside(block.dense(self._columns).by_column).any(axis=0))
        # Each entry takes the place of a zero, which may itself be outside.
        entries, of_zeros = block.nonzeros[:, self._columns].tocoo(), self._is_outside(0.0)[:, 0]
        changes = 1.0 * self._is_outside(entries.data[:, None], entries.col)[:, 0]
        changes -= of_zeros[entries.col]
        return np.bincount(entries.row, changes, len(block)) + of_zeros.sum() > 0  # type: ignore[no-any-return]

    def _is_outside(self, values: Floats | float, columns: Any = slice(None)) -> Mask:
        return (values < self._least[columns]) | (values > self._greatest[columns])  # type: ignore[no-any-return]
