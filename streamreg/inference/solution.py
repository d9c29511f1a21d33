"""A model posed on a state."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from streamreg.errors import DataError
from streamreg.formula import Model
from streamreg.inference.absorbed import Absorbed, absorb_one
from streamreg.inference.columns import Catalogue, Columns
from streamreg.inference.geometry import Geometry
from streamreg.inference.instruments import two_stage
from streamreg.inference.least_squares import Solution, least_squares
from streamreg.statistics.moments import Counts, Moments


@dataclass(frozen=True)
class Problem:
    model: Model
    moments: Moments
    several_effects: Absorbed | None = None
    """Two or more fixed effects take more than the state to absorb."""

    def __post_init__(self) -> None:
        if not self.moments.counts.rows:
            raise no_usable_rows(self.moments)

    @cached_property
    def absorbed(self) -> Absorbed | None:
        return absorb_one(self.moments) if len(self.moments.effects) == 1 else self.several_effects

    @property
    def counts(self) -> Counts:
        return self.absorbed.counts if self.absorbed else self.moments.counts

    def catalogue(self) -> Catalogue:
        return Catalogue(self.moments)

    def geometry(self) -> Geometry:
        """Of the columns as they are regressed: less their fixed effects."""
        return self.absorbed.within if self.absorbed else self.total_geometry()

    def total_geometry(self) -> Geometry:
        return self.absorbed.total if self.absorbed else Geometry.of(self.moments.symmetric())

    def all_columns(self) -> Columns:
        exogenous, endogenous, instruments, outcome = self._columns()
        return exogenous + endogenous + instruments + outcome

    def outcome_squares(self, geometry: Geometry, centred: bool) -> float:
        catalogue = self.catalogue()
        both = catalogue.constant() + catalogue.outcome(self.model)
        return float(geometry.residuals(both.directions, both.rounding, int(centred)).squares[1])

    def solve(self) -> Solution:
        if not self.counts.rows:
            raise DataError("No usable rows: every row is alone in a level of a fixed effect.")
        if self.model.instruments:
            return two_stage(self.geometry(), *self._columns())
        catalogue = self.catalogue()
        columns, outcome = catalogue.design(self.model), catalogue.outcome(self.model)
        return least_squares(self.geometry(), columns, outcome)

    def _columns(self) -> tuple[Columns, Columns, Columns, Columns]:
        catalogue, model = self.catalogue(), self.model
        return (
            catalogue.regressors(model),
            catalogue.terms(model, model.endogenous, after=model.terms),
            catalogue.terms(model, model.instruments, after=model.terms),
            catalogue.outcome(model),
        )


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
