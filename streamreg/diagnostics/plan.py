"""What the pass must know of a fit before it starts, and what it reads from each batch."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from streamreg.formula import Expression, Factor
from streamreg.kernels.compile import Floats, Integers
from streamreg.results import Estimates, interval_bounds
from streamreg.solve import RowBlock, Solution, least_squares
from streamreg.solve.solution import for_rows

_EXACT_ROWS = 500  # up to which Durbin-Watson's p is exact
_PROBES = 8
_ROUNDING = 1e-12
_DRAWN_ROWS = 1_000_000  # that are enough to show a shape
_GOLDEN = (5**0.5 - 1) / 2


class Ruler(NamedTuple):
    """A scale for a variable that does not depend on its units or origin."""

    anchor: float = 0.0
    unit: float = 1.0
    has_long_tail: bool = False
    """Whether its range leaves room for wild values."""

    @classmethod
    def of(cls, mean: float, spread: float, extent: Floats, rows: int) -> Ruler:
        if not spread > 0:
            return cls(mean)
        near, far = sorted(extent.tolist(), key=lambda end: abs(end - mean))
        # Values on one side that pull the mean out of the bulk leave the bulk at the other end.
        lopsided = abs(near - mean) < 0.7 * spread
        has_long_tail = lopsided or abs(far - mean) > math.sqrt(2 * math.log(rows)) * spread
        # The odd factor keeps round values off the edges of bins.
        return cls(near if lopsided else mean, spread * math.pi / 3, has_long_tail)


class Variable(NamedTuple):
    name: str
    column: int
    """Its dense column."""
    origin: float
    expression: Expression
    ruler: Ruler
    """About the origin."""


class SurveyPlan:
    """Small, and never changed, so that every worker can have it."""

    def __init__(self, fit: Estimates, has_order: bool = True) -> None:
        self.has_order = has_order
        model, moments = fit.solution.problem.model, fit.solution.problem.moments
        layout, sums = moments.design, moments.matrix[0]

        def variable(factor: Factor) -> Variable:
            column = layout.column_of_factor(factor)
            name = str(factor.expression) if factor.transform else factor.name
            origin, mean = float(moments.origin[column]), sums[column, 0] / sums[0, 0]
            spread = math.sqrt(max(sums[column, column] / sums[0, 0] - mean**2, 0))
            ruler = Ruler.of(mean, spread, moments.extent[:, column] - origin, fit.nobs)
            return Variable(name, column, origin, factor.expression, ruler)

        self.has_effects, self.is_plain = (
            bool(model.effects),
            not (model.effects or model.instruments),
        )
        # Residuals are meant to move with endogenous terms, but not with their instruments.
        terms = *model.terms, *model.instruments
        factors = list(dict.fromkeys(f for term in terms for f in term.factors))
        numeric = {f.expression: f for f in factors if f not in layout.categorical}
        self.predictors = [variable(factor) for factor in numeric.values()]
        self.response, self.offsets = variable(model.response), list(map(variable, model.offsets))
        self.rows, self.slots = fit.solution.problem.counts.rows, len(moments.slots)
        self.rank = fit.solution.rank
        self.has_residuals = fit.sigma > 0
        self.mean_square = fit.df_resid / fit.nobs
        """Of the standardized residuals."""
        self.has_precision = layout.rules.weights is not None and not layout.rules.frequency

        self.abscissa: Variable | None = None
        """The predictor of which the fitted value is a function, if there is one."""
        inputs = {name for expression in numeric for name in expression.columns}
        is_curve = self.is_plain and not model.offsets and layout.categorical.isdisjoint(factors)
        if len(inputs) == 1 and is_curve:
            plain = [
                f for expression, f in numeric.items() if expression.column or len(numeric) == 1
            ]
            self.abscissa = variable(plain[0]) if plain else None
        banded = self.abscissa is not None and self.has_residuals
        self.band: Any = interval_bounds(fit, "confidence", 0.95)["upper"] if banded else None
        self.step = max(self.rows // _DRAWN_ROWS, 1)
        """One row in this many is drawn."""
        wanted = self.response, self.abscissa or self.response, *self.offsets
        self.chief_columns = sorted({each.column for each in wanted})
        tailed = (each.column for each in self.predictors if each.ruler.has_long_tail)
        self.whole_columns = sorted({*self.chief_columns, *tailed})
        """The dense columns of which every row is needed."""
        self.is_small = self.rows <= _EXACT_ROWS
        self.probes = self._probes(fit.solution.row_axes)
        """Directions whose squared steps from row to row add up to those of the model's basis."""
        self.endogenous: Floats | None = None
        """The direction of (X − X̂)β, which the fitted values are taken without."""
        if model.instruments:
            self.endogenous = fit.solution.coordinates[None] @ (
                regressor_axes(fit.solution) - fit.solution.row_axes
            )
        self.residual_mean = self.index_shift = 0.0
        """The shift is the mean of Xβ over its spread, unless the model can absorb a constant."""
        if self.has_effects:
            self._measure_with_effects(fit)
        else:
            self._measure(fit)

    def _probes(self, basis: Floats) -> Floats:
        rank = len(basis)
        if self.rows > 1000 * rank**2:  # The columns move d by under 0.03 standard deviations.
            return basis[:0]
        if self.is_small or rank <= _PROBES:
            return basis
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, rank))
        return signs @ basis / math.sqrt(_PROBES)  # type: ignore[no-any-return]

    def _measure(self, fit: Estimates) -> None:
        """Find the mean and spread of Xβ, which is the outcome less the residual."""
        problem, solution = fit.solution.problem, fit.solution
        geometry, constant = problem.geometry(), problem.find.constant()
        index = -solution.residual
        index[0, 0, self.response.column] += 1
        for offset in self.offsets:
            index[0, 0, offset.column] -= 1
        if self.endogenous is not None:
            index[0] -= self.endogenous
        directions = np.concatenate([constant.directions, index, solution.residual], axis=1)
        centred = geometry.residuals(directions, None, 1)
        self.index_mean = -float(centred.coefficients[1, 0])
        """About the origins of the response and the offsets."""
        self.index_spread = math.sqrt(centred.squares[1]) / math.sqrt(centred.squares[0])
        if self.has_residuals and not self.has_precision:
            self.residual_mean = -float(centred.coefficients[2, 0]) / fit.sigma
        if not problem.model.intercept and least_squares(geometry, solution.columns, constant).sse:
            mean = self.index_mean + self.response.origin - sum(o.origin for o in self.offsets)
            self.index_shift = mean / (self.index_spread or math.inf)

    def _measure_with_effects(self, fit: Estimates) -> None:
        """Xβ then includes them. Its squares are those between their levels, and those of Q."""
        problem = fit.solution.problem
        sums, within = (
            problem.total_geometry().sums[0],
            problem.outcome_squares(problem.geometry(), False),
        )
        means = sums[0] / sums[0, 0]
        self.index_mean = float(
            means[self.response.column] - sum(means[o.column] for o in self.offsets)
        )
        between = fit.sst - within if fit.sst > within * (1 + _ROUNDING) else 0.0
        squares = between + float(np.square(fit.solution.coordinates).sum())
        self.index_spread = math.sqrt(squares) / math.sqrt(sums[0, 0])


def regressor_axes(solution: Solution) -> Floats:
    """As `row_axes`, but before any projection on instruments."""
    return for_rows(solution.problem, solution.basis[0] / solution.norms[:, None])


class Sample:
    """One batch. From anything by row, `used` picks the fitted rows, and `drawn` some of those."""

    def __init__(self, plan: SurveyPlan, block: RowBlock) -> None:
        self.block, rows, matrix = block, one_in(plan.step, len(block)), block.nonzeros
        self._used = None if block.complete else np.flatnonzero(block.keep)
        self._drawn = rows if block.complete else rows[block.keep[rows]]
        self.drawn_columns: Any
        """By dense column and drawn row. It is sparse if the batch is, as is `used_columns`."""
        if matrix is None:
            picked = block.dense(plan.whole_columns, rows) if plan.has_effects else block.picked
            self.drawn_columns = picked.by_row
            if not block.complete:
                self.drawn_columns = picked.by_row.compress(block.keep[rows], axis=1)
        else:
            picked, matrix = block.dense(plan.chief_columns), matrix[:, : len(block.model.origin)]
            self.used_columns = self.drawn_columns = matrix[block.keep].T.tocsr()
            if plan.step > 1:
                self.drawn_columns = matrix[self._drawn].T.tocsr()
        self.dense = dict(zip(picked.columns.tolist(), picked.by_column, strict=True))
        self.all_copies = _ones(len(block)) if block.copies is None else block.copies
        self.copies = self.used(self.all_copies)
        self.all_standardized = block.standardized if plan.has_residuals else np.zeros(len(block))
        self.standardized = self.used(self.all_standardized)
        fitted = self.dense[plan.response.column] - block.residual
        if plan.endogenous is not None:
            fitted -= block.project(plan.endogenous)[0]
        self.index: Floats = fitted - plan.index_mean if plan.index_spread else np.zeros(len(block))
        """Xβ less its mean."""
        offset = sum(self.dense[each.column] for each in plan.offsets)
        if not plan.index_spread:
            fitted = self.index + (offset + plan.index_mean)
        elif plan.offsets:
            self.index -= offset
        self.all_fitted, self.fitted = fitted, self.used(fitted)
        """About the origin of the response."""

    def used(self, values: Floats) -> Floats:
        return values if self._used is None else values.take(self._used, axis=-1)

    def drawn(self, values: Floats) -> Floats:
        return values.take(self._drawn)


@lru_cache(maxsize=4)
def one_in(step: int, count: int) -> Integers:
    """A row of each run of `step`, at a place that follows no cycle."""
    runs = np.arange(-(-count // step))
    rows = runs * step + (runs * _GOLDEN % 1 * step).astype(np.int64)
    return rows[rows < count]


_ones = lru_cache(maxsize=2)(np.ones)
