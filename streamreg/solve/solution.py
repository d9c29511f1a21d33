"""A model posed on a state."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamreg.design.layout import Layout
from streamreg.effects.absorbed import Absorbed, absorb_one, swamping
from streamreg.errors import DataError
from streamreg.formula import Model
from streamreg.kernels.compile import Floats
from streamreg.moments.directions import ColumnFinder, Columns
from streamreg.moments.geometry import Geometry
from streamreg.moments.moments import Counts, Moments
from streamreg.moments.products import Products
from streamreg.solve.least_squares import Regression, least_squares, two_stage

_SWAMPED, _LOST = 1e8, 1e20  # times the fitted rows' squares
_HUGE = 1e8


@dataclass(frozen=True)
class Problem:
    model: Model
    moments: Moments
    several_effects: Absorbed | None = None
    """Two or more fixed effects take more than the state to absorb."""
    with_singletons: Moments | None = None
    """The sums of all rows, where `moments` had to be made without the singletons."""

    def __post_init__(self) -> None:
        if not self.moments.counts.rows:
            raise no_usable_rows(self.moments)

    @cached_property
    def absorbed(self) -> Absorbed | None:
        return absorb_one(self.moments) if len(self.moments.effects) == 1 else self.several_effects

    @property
    def counts(self) -> Counts:
        return self.absorbed.counts if self.absorbed else self.moments.counts

    @property
    def df_within(self) -> int:
        """The observations, less the parameters of the fixed effects."""
        return self.counts.nobs - (self.absorbed.parameters if self.absorbed else 0)

    @property
    def state(self) -> Moments:
        return self.with_singletons or self.moments

    @property
    def is_swamped(self) -> bool:
        """Whether singletons are so large that the sums are better made again without them."""
        return self.absorbed is not None and swamping(self.moments, self.absorbed).max() > _SWAMPED

    def catalogue(self) -> ColumnFinder:
        return self._catalogue

    @cached_property
    def _catalogue(self) -> ColumnFinder:
        return ColumnFinder(self.moments, self.absorbed.total.sums[0] if self.absorbed else None)

    def geometry(self) -> Geometry:
        """Of the columns as they are regressed: less their fixed effects."""
        return self.absorbed.within if self.absorbed else self.total_geometry()

    def total_geometry(self) -> Geometry:
        return self.absorbed.total if self.absorbed else Geometry.of(self.moments.symmetric())

    def all_columns(self) -> Columns:
        exogenous, endogenous, instruments, outcome = self.parts()
        return exogenous + endogenous + instruments + outcome

    def outcome_squares(self, geometry: Geometry, centred: bool) -> float:
        catalogue = self.catalogue()
        both = catalogue.constant() + catalogue.outcome(self.model)
        return float(geometry.residuals(both.directions, both.rounding, int(centred)).squares[1])

    def solve(self) -> Solution:
        if not self.counts.rows:
            raise DataError("No usable rows: every row is alone in a level of a fixed effect.")
        self._require_digits()
        if self.model.instruments:
            return Solution.of(self, two_stage(self.geometry(), *self.parts()))
        catalogue = self.catalogue()
        return self.regress(catalogue.design(self.model), catalogue.outcome(self.model))

    def regress(self, columns: Columns, outcome: Columns) -> Solution:
        return Solution.of(self, least_squares(self.geometry(), columns, outcome))

    def _require_digits(self) -> None:
        if self.absorbed is None:
            return
        # A column that varies only among singletons loses all its digits too, but rightly.
        is_huge = np.abs(self.moments.extent[:, 1:]).max(axis=0) > _HUGE
        if (lost := is_huge & (swamping(self.moments, self.absorbed) > _LOST)).any():
            name = self.moments.layout.name(1 + int(lost.argmax()))
            raise DataError(
                f"A singleton row has so large a value of {name} that the sums of the other rows "
                "are lost beside it. Rule it out with where=."
            )

    def parts(self) -> tuple[Columns, Columns, Columns, Columns]:
        """The exogenous columns, the endogenous ones, the instruments and the outcome."""
        catalogue, model = self.catalogue(), self.model
        return (
            catalogue.regressors(model),
            catalogue.terms(model, model.endogenous, after=model.terms),
            catalogue.terms(model, model.instruments, after=model.terms),
            catalogue.outcome(model),
        )


@dataclass(frozen=True, kw_only=True)
class Solution(Regression):
    """A regression on the rows of a problem."""

    problem: Problem

    @classmethod
    def of(cls, problem: Problem, regression: Regression) -> Solution:
        return cls(problem=problem, **vars(regression))

    @property
    def layout(self) -> Layout:
        return self.problem.moments.layout

    @property
    def nobs(self) -> int:
        return self.problem.counts.nobs

    @property
    def effect_sizes(self) -> list[int]:
        """The levels of each fixed effect, without those of singletons."""
        return self.problem.absorbed.levels if self.problem.absorbed else []

    @property
    def df_resid(self) -> int:
        return self.problem.df_within - self.rank

    @property
    def sigma(self) -> float:
        return math.sqrt(self.sse / self.df_resid) if self.df_resid > 0 else math.nan

    @property
    def row_axes(self) -> Floats:
        """Q, to apply to rows."""
        return self.for_rows(self.orthonormal)

    def for_rows(self, directions: Floats) -> Floats:
        """Directions to apply to rows, of whose constant fixed effects leave nothing."""
        directions = directions.copy()
        if self.problem.absorbed:
            directions[..., 0] = 0.0
        return directions

    def in_basis(self, products: Products) -> Floats:
        """Qᵀ·S·Q, for sums of products S of the rows as they are regressed."""
        absorbed = self.problem.absorbed
        products.move(np.zeros_like(products.origin) if absorbed else self.problem.moments.origin)
        basis = self.for_rows(self.score_basis)
        return (
            Geometry.of(products.symmetric()).gram(basis, basis) / self.norms / self.norms[:, None]
        )

    def coordinates_of(self, other: Regression) -> Floats:
        """By column of this Q and column of the other's, their inner product."""
        gram = self.problem.geometry().gram(self.score_basis, other.score_basis)
        return gram / self.norms[:, None] / other.norms


def no_usable_rows(moments: Moments) -> DataError:
    counts, layout = moments.counts, moments.layout
    if counts.dropped:
        cause = "a weight of zero or " * bool(counts.weightless) + "a missing value"
        columns = ", ".join(list(layout.spec.request.columns)[:20])
        return DataError(
            f"No usable rows: all {counts.dropped:,} have {cause} in one of {columns}."
        )
    where = layout.spec.rules.where
    return DataError(f"No usable rows: {f'none has {where}' if where else 'the data is empty'}.")
