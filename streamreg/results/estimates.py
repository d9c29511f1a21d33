"""The numbers of a fit: coefficients with their errors and tests, and goodness of fit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamreg.covariance import Classical, Sandwich
from streamreg.design.layout import sorted_factors
from streamreg.errors import DataError, ModelError, unknown_name
from streamreg.kernels.compile import Floats
from streamreg.results.distributions import f_pvalue, ratio, t_critical, t_pvalue
from streamreg.solve.solution import Problem, Solution


class Coefficient(NamedTuple):
    term: str
    estimate: float
    stderr: float
    t: float
    p: float
    ci_low: float
    ci_high: float


@dataclass(frozen=True, repr=False, eq=False)
class Estimates:
    _solution: Solution
    _robust: Sequence[Sandwich] | str
    """Of the solution and then of its auxiliary regressions; empty if errors are classical.

    Text says why robust errors were asked for but are not to be had.
    """

    @property
    def _problem(self) -> Problem:
        return self._solution.problem

    @cached_property
    def _sandwich(self) -> Sandwich:
        return self._sandwich_of(self._solution, 0)

    def _sandwich_of(self, solution: Solution, index: int) -> Sandwich:
        if isinstance(self._robust, str):
            raise ModelError(self._robust)
        return self._robust[index] if self._robust else Classical().sandwich([], solution)

    @property
    def formula(self) -> str:
        return str(self._problem.model)

    @property
    def names(self) -> list[str]:
        return list(self._solution.columns.names)

    @property
    def aliased(self) -> list[str]:
        """The terms that are collinear with earlier ones. Their entries are NaN."""
        return [
            name for name, kept in zip(self.names, self._solution.kept, strict=True) if not kept
        ]

    @property
    def nobs(self) -> int:
        return self._problem.counts.nobs

    @property
    def n_dropped(self) -> int:
        """Rows that passed `where` but had a missing value or a weight of zero."""
        return self._problem.moments.counts.dropped

    @property
    def n_singletons(self) -> int:
        """Rows that were left out for being alone in a level of a fixed effect."""
        return self._problem.state.counts.rows - self._problem.counts.rows

    @property
    def n_levels(self) -> dict[str, int]:
        """By fixed effect, its levels without those of singletons."""
        absorbed, layout = self._problem.absorbed, self._problem.moments.layout
        counts = dict(zip(layout.effects, absorbed.levels if absorbed else (), strict=True))
        return {
            "^".join(factor.name for factor in term.factors): counts[sorted_factors(term.factors)]
            for term in self._problem.model.effects
        }

    @property
    def df_model(self) -> int:
        return self._solution.rank - self._has_intercept

    @property
    def df_resid(self) -> int:
        return self._solution.df_resid

    @property
    def df_tests(self) -> int:
        """The degrees of freedom of t-tests and intervals: with clusters, their number less one."""
        return self._sandwich.df

    @property
    def vcov_type(self) -> str:
        return self._sandwich.name

    @property
    def sse(self) -> float:
        return self._solution.sse

    @cached_property
    def sst(self) -> float:
        """About the weighted mean, or about zero if the model has no intercept, as in R."""
        if self._is_projection:
            return self._explained + self.sse
        return self._problem.outcome_squares(self._problem.total_geometry(), self._is_centred)

    @property
    def sigma(self) -> float:
        return self._solution.sigma

    @property
    def sigma2_mle(self) -> float:
        return self.sse / self.nobs

    @property
    def r2(self) -> float:
        if not self._is_projection:
            return float(1 - ratio(self.sse, self.sst))
        return float(ratio(self._explained, self.sst)) if self.df_model else 0.0

    @cached_property
    def r2_within(self) -> float:
        """The share explained of what the fixed effects leave. Without any, it is `r2`."""
        problem = self._problem
        if not problem.absorbed:
            return self.r2
        return float(1 - ratio(self.sse, problem.outcome_squares(problem.geometry(), False)))

    @property
    def adj_r2(self) -> float:
        if self._is_projection and not self.df_model:
            return 0.0
        return float(1 - ratio(self.sigma**2 * (self.nobs - self._is_centred), self.sst))

    @cached_property
    def fvalue(self) -> float:
        """The statistic for all terms but the intercept, under the fit's covariance."""
        first, rank = int(self._has_intercept), self._solution.rank
        # Only a meat is multiplied by the axes, which could be large.
        axes = np.eye(0 if self._sandwich.meat is None else rank)[:, first:]
        effects = ratio(self._solution.coordinates[first:], self.sigma)
        return float(ratio(self._sandwich.chi2(axes, effects), self.df_model))

    @property
    def f_pvalue(self) -> float:
        return float(f_pvalue(self.fvalue, self.df_model, self.df_tests))

    @property
    def loglik(self) -> float:
        log_variance = math.log(self.sigma2_mle) if self.sse else -math.inf
        log_weights = self._problem.counts.log_weights
        return (log_weights - self.nobs * (math.log(2 * math.pi) + 1 + log_variance)) / 2

    @property
    def aic(self) -> float:
        """σ counts as a parameter, as in R. statsmodels leaves it out."""
        return 2 * self._parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.nobs) * self._parameters - 2 * self.loglik

    @cached_property
    def coef(self) -> Floats:
        return self._by_term(self._solution.coef)

    @cached_property
    def stderr(self) -> Floats:
        variances = self._sandwich.variances(self._solution.transform)
        return self._by_term(
            self.sigma * np.sqrt(variances if self.sse else np.zeros_like(variances))
        )

    @cached_property
    def tvalue(self) -> Floats:
        return self._by_term(ratio(self.coef, self.stderr))

    @cached_property
    def pvalue(self) -> Floats:
        return self._by_term(t_pvalue(self.tvalue, self.df_tests))

    @cached_property
    def vcov(self) -> Floats:
        errors = self.stderr[self.stderr > 0]
        if ((errors > 1e153) | (errors < 1e-153)).any():
            raise DataError(
                "The variances of these coefficients are beyond float64, though their standard "
                "errors are not. Rescale the columns."
            )
        matrix = self._sandwich.covariances(self.sigma * self._solution.transform)
        known = np.where(np.isnan(self.stderr), np.nan, 1.0)
        return self._by_term((matrix + matrix.T) / 2 * known * known[:, None])

    def conf_int(self, level: float = 0.95) -> Floats:
        """The lower and upper bound of each term, as two columns."""
        reach = t_critical(level, self.df_tests) * self.stderr
        return np.column_stack([self.coef - reach, self.coef + reach])

    def __getitem__(self, term: str) -> Coefficient:
        return Coefficient(term, *self._table[self._index(term)].tolist())

    def __contains__(self, term: object) -> bool:
        return term in self._positions

    @cached_property
    def _table(self) -> Floats:
        return np.column_stack([self.coef, self.stderr, self.tvalue, self.pvalue, self.conf_int()])

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def _index(self, term: str) -> int:
        if term not in self._positions:
            raise unknown_name("term", term, self.names)
        return self._positions[term]

    @property
    def _has_intercept(self) -> bool:
        return self._problem.model.intercept and not self._problem.model.effects

    @property
    def _is_centred(self) -> bool:
        return self._problem.model.intercept or bool(self._problem.model.effects)

    @property
    def _is_projection(self) -> bool:
        """Whether the terms' effects and the residuals add up to the response."""
        return not (self._problem.model.effects or self._problem.model.instruments)

    @property
    def _parameters(self) -> float:
        return self.nobs - self.df_resid + 1

    @property
    def _explained(self) -> float:
        return float(np.square(self._solution.coordinates[self._has_intercept :]).sum())

    def _by_term(self, values: Floats) -> Floats:
        result = np.where(self._solution.kept, values, np.nan)
        result.flags.writeable = False
        return result
