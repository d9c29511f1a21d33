"""The results of ridge, lasso and elastic net. They have no standard errors or tests."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.kernels.compile import Floats
from streamreg.models.fit import Fit
from streamreg.results.formatting import aligned, cell
from streamreg.results.rows import Rows
from streamreg.solve.penalties import (
    Alphas,
    PenalizedProblem,
    checked_alphas,
    checked_ratio,
    require_penalizable,
)
from streamreg.sources.arrays import table_of
from streamreg.state.state import State, finalized


@dataclass(frozen=True, repr=False, eq=False)
class PenalizedFit:
    """Coefficients in the order of `names`, in the units of the data. `fit["x"]` is one of them."""

    penalty: str
    alpha: float
    coef: Floats
    _unpenalized: Fit
    _problem: PenalizedProblem

    @property
    def names(self) -> list[str]:
        return self._unpenalized.names

    @property
    def nobs(self) -> int:
        return self._unpenalized.nobs

    def __getitem__(self, term: str) -> float:
        return float(self.coef[self._unpenalized._index(term)])

    def tidy(self) -> pa.Table:
        return table_of(term=self.names, estimate=self.coef)

    def predict(self, data: Any, keep: Iterable[str] = ()) -> Rows:
        """`fitted`, after the input columns named in `keep`."""
        fit, residual = self._unpenalized, self._problem.residuals(self.coef[None])
        solution = replace(fit._solution, coef=self.coef, residual=residual)
        return replace(fit, _solution=solution).predict(data, keep=keep)

    def __repr__(self) -> str:
        rows = [("", "coef"), *zip(self.names, map(cell, self.coef), strict=True)]
        return (
            f"{self._unpenalized.formula}\n"
            f"{self.penalty}, alpha={self.alpha:g}, on {self.nobs:,} observations\n{aligned(rows)}"
        )


@dataclass(frozen=True, repr=False, eq=False)
class PenaltyPath:
    """The fits for several strengths of one penalty. `path[i]` is the fit for `alphas[i]`."""

    penalty: str
    alphas: Floats
    coef: Floats
    """By alpha and term."""
    _unpenalized: Fit
    _problem: PenalizedProblem

    def __post_init__(self) -> None:
        self.alphas.flags.writeable = self.coef.flags.writeable = False

    @property
    def names(self) -> list[str]:
        return self._unpenalized.names

    def __len__(self) -> int:
        return len(self.alphas)

    def __getitem__(self, index: int) -> PenalizedFit:
        alpha, coef = float(self.alphas[index]), self.coef[index]
        return PenalizedFit(self.penalty, alpha, coef, self._unpenalized, self._problem)

    def __iter__(self) -> Iterator[PenalizedFit]:
        return map(self.__getitem__, range(len(self)))

    def tidy(self) -> pa.Table:
        """A row for each alpha and term."""
        alphas, terms = np.repeat(self.alphas, len(self.names)), self.names * len(self)
        return table_of(alpha=alphas, term=terms, estimate=self.coef.ravel())

    def __repr__(self) -> str:
        return (
            f"<Path of {self._unpenalized.formula}: {self.penalty}, {len(self):,} alphas "
            f"from {self.alphas[0]:g} to {self.alphas[-1]:g}>"
        )


def ridge_path(state: State, alphas: Iterable[float], standardize: bool) -> PenaltyPath:
    wanted = checked_alphas(alphas, 0.0)
    fit, problem = _prepared(state, None, standardize)
    grid = problem.grid(wanted, 0.0)
    return PenaltyPath(_describe("Ridge", standardize), grid, problem.ridge(grid), fit, problem)


def elastic_net_path(
    state: State, alphas: Alphas, l1_ratio: float, standardize: bool, formula: str | None = None
) -> PenaltyPath:
    l1_ratio = checked_ratio(l1_ratio)
    wanted = checked_alphas(alphas, l1_ratio)
    fit, problem = _prepared(state, formula, standardize)
    name = "Lasso" if l1_ratio == 1 else f"Elastic net with l1_ratio={l1_ratio:g}"
    grid = problem.grid(wanted, l1_ratio)
    coef = problem.elastic_net(grid, l1_ratio)
    return PenaltyPath(_describe(name, standardize), grid, coef, fit, problem)


def _prepared(state: State, formula: str | None, standardize: bool) -> tuple[Fit, PenalizedProblem]:
    require_penalizable(state.formula.outline)
    fit = finalized(state, formula)
    return fit, PenalizedProblem(fit._problem, fit._solution, standardize)


def _describe(name: str, standardize: bool) -> str:
    return f"{name}, standardized" if standardize else name
