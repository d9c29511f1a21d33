"""What a solve leaves, which is all that other code may ask of a fit."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from streamreg.design.design import Design
from streamreg.kernels.compile import Floats
from streamreg.moments.directions import Columns
from streamreg.moments.products import Products
from streamreg.solve.least_squares import Regression, least_squares, two_stage
from streamreg.solve.problem import Problem


@dataclass(frozen=True)
class Predictor:
    """Coefficients on the columns of a problem, whatever found them."""

    problem: Problem
    columns: Columns
    coef: Floats
    residual: Floats
    """The direction of y − Xβ."""


@dataclass(frozen=True)
class Solution(Regression, Predictor):
    """A regression on the rows of a problem."""

    @classmethod
    def of(cls, problem: Problem) -> Solution:
        model, find = problem.model, problem.find
        if problem.absorbed:
            problem.absorbed.require_usable(problem.moments)
        if model.instruments:
            return cls(problem, **vars(two_stage(problem.geometry(), *find.parts(model))))
        return regress(problem, find.solvable(model), find.outcome(model))

    @property
    def design(self) -> Design:
        return self.problem.design

    @property
    def nobs(self) -> int:
        return self.problem.counts.nobs

    @property
    def effect_sizes(self) -> list[int]:
        """The levels of each fixed effect, without those of singletons."""
        return self.problem.absorbed.sizes if self.problem.absorbed else []

    @property
    def df_resid(self) -> int:
        return self.problem.df_within - self.rank

    @property
    def sigma(self) -> float:
        return math.sqrt(self.sse / self.df_resid) if self.df_resid > 0 else math.nan

    @property
    def row_axes(self) -> Floats:
        """Q, to apply to rows."""
        return for_rows(self.problem, self.orthonormal)

    def by_column(self, values: Floats) -> Floats:
        """Read-only, and NaN for the columns that are aliased."""
        result = np.where(self.kept, values, np.nan)
        result.flags.writeable = False
        return result

    def in_basis(self, products: Products) -> Floats:
        """Qᵀ·S·Q, for sums of products S of the rows as they are regressed."""
        absorbed = self.problem.absorbed
        products.move(np.zeros_like(products.origin) if absorbed else self.problem.moments.origin)
        basis = for_rows(self.problem, self.score_basis)
        return products.geometry().gram(basis, basis) / self.norms / self.norms[:, None]

    def coordinates_of(self, other: Regression) -> Floats:
        """By column of this Q and column of the other's, their inner product."""
        gram = self.problem.geometry().gram(self.score_basis, other.score_basis)
        return gram / self.norms[:, None] / other.norms


def regress(problem: Problem, columns: Columns, outcome: Columns) -> Solution:
    return Solution(problem, **vars(least_squares(problem.geometry(), columns, outcome)))


def for_rows(problem: Problem, directions: Floats) -> Floats:
    """Directions to apply to rows, of whose constant fixed effects leave nothing."""
    directions = directions.copy()
    if problem.absorbed:
        directions[..., 0] = 0.0
    return directions
