"""A model posed on the sums of some rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from streamreg.design.design import Design
from streamreg.effects import Absorbed, absorb
from streamreg.formula import Model
from streamreg.moments.directions import ColumnFinder
from streamreg.moments.geometry import Geometry
from streamreg.moments.moments import Counts, Moments


@dataclass(frozen=True)
class Problem:
    model: Model
    """That of the design, or one within it."""
    moments: Moments
    absorbed: Absorbed | None = None
    with_singletons: Moments | None = None
    """The sums of all rows, where `moments` had to be made again without the singletons."""

    @classmethod
    def of(cls, moments: Moments, model: Model | None = None) -> Problem:
        moments.require_rows()
        return cls(model or moments.design.model, moments, absorb(moments))

    @property
    def design(self) -> Design:
        return self.moments.design

    @property
    def counts(self) -> Counts:
        """Of the rows that are fitted."""
        return self.absorbed.counts if self.absorbed else self.moments.counts

    @property
    def df_within(self) -> int:
        """The observations, less the parameters of the fixed effects."""
        return self.counts.nobs - (self.absorbed.parameters if self.absorbed else 0)

    @property
    def has_intercept(self) -> bool:
        """Whether the first column is the constant."""
        return self.model.intercept and not self.model.effects

    @property
    def is_centred(self) -> bool:
        return self.model.intercept or bool(self.model.effects)

    @cached_property
    def find(self) -> ColumnFinder:
        return ColumnFinder(self.moments, self.absorbed.total.sums[0] if self.absorbed else None)

    def geometry(self) -> Geometry:
        """Of the columns as they are regressed: less their fixed effects."""
        return self.absorbed.within if self.absorbed else self.total_geometry()

    def total_geometry(self) -> Geometry:
        return self.absorbed.total if self.absorbed else self.moments.products.geometry()

    def outcome_squares(self, geometry: Geometry, centred: bool) -> float:
        both = self.find.constant() + self.find.outcome(self.model)
        return float(geometry.residuals(both.directions, both.rounding, int(centred)).squares[1])
