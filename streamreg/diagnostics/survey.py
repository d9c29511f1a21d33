"""The pass that gathers all that the tests and pictures need."""

from __future__ import annotations

from typing import Any

import numpy as np

from streamreg.diagnostics.auxiliary import AuxiliarySums
from streamreg.diagnostics.densities import MOST_POINTS, Densities
from streamreg.diagnostics.distribution import Distribution
from streamreg.diagnostics.influence import Influence
from streamreg.diagnostics.ordering import Ordering, Outline, Serial
from streamreg.diagnostics.plan import Ruler, Sample, SurveyPlan
from streamreg.diagnostics.profiles import Profile
from streamreg.engine import Pass
from streamreg.kernels.compile import Floats
from streamreg.solve import RowModel, Tally
from streamreg.sources import ArrowBatch, Request

_MOST_SHADED = 1_000_000  # rows in the plot against each predictor
_KNOTS = 128


class Survey(Pass):
    label = "Diagnostics"

    def __init__(self, plan: SurveyPlan, model: RowModel) -> None:
        self.plan, self.model, self.tally = plan, model, Tally()
        self.auxiliary, self.influence = AuxiliarySums(plan, model), Influence(plan)
        self.ordering = Ordering(plan)
        self.along = [Profile(each.name, each.ruler) for each in plan.predictors]
        self.along_response = Profile(plan.response.name, plan.response.ruler)
        self.along_fitted = Profile("the fitted values", Ruler(0.0, plan.index_spread or 1.0))
        self.shaded_step = plan.rows // _MOST_SHADED | 1  # odd, to be out of step with most cycles
        self.distribution = Distribution(plan.residual_mean)
        self.serial, self.outline = Serial(), Outline(plan.rows, MOST_POINTS)
        self.by_predictor = Densities([each.column for each in plan.predictors])
        self.by_fitted_and_leverage, self.scale_location = Densities([0, 1]), Densities([0])
        column = plan.abscissa.column if plan.abscissa else 0
        self.scatter, self.curve = Densities([column]), Curve(plan, column)

    @property
    def request(self) -> Request:
        return self.model.design.request

    def fresh(self) -> Survey:
        return Survey(self.plan, self.model.fork())

    def update(self, arrow: ArrowBatch) -> None:
        block = self.model.read(arrow)
        tally = Tally.of(block)
        self.tally += tally
        if tally.rows and self._may_be_fitted:
            with np.errstate(all="ignore"):  # Rows that are left out are NaN.
                self._add(Sample(self.plan, block))

    def _add(self, sample: Sample) -> None:
        z, copies, dense = sample.standardized, sample.copies, sample.used_dense
        if self.plan.has_residuals:
            self.auxiliary.update(sample)
            self.influence.update(sample)
            self.ordering.update(sample)
            self._add_to_profiles(sample)
        self.distribution.update(z, copies)
        self.serial.update(z)
        self.outline.update(z)
        across = np.stack([sample.fitted, np.log10(sample.used(sample.block.leverage))])
        self.by_fitted_and_leverage.update(across, z, copies)
        self.scale_location.update(across[:1], np.sqrt(np.abs(z)), copies)
        shaded, step = (dense, z, copies), self.shaded_step
        self.by_predictor.update(*(np.ascontiguousarray(each[..., ::step]) for each in shaded))
        if self.plan.abscissa:
            self.scatter.update(dense, dense[self.plan.response.column], copies)
            self.curve.update(sample)

    def _add_to_profiles(self, sample: Sample) -> None:
        plan, dense, rows = self.plan, sample.used_dense, (sample.standardized, sample.copies)
        self.along_fitted.update(sample.used(sample.index), *rows)
        for variable, profile in zip(plan.predictors, self.along, strict=True):
            profile.update(dense[variable.column], *rows)
        if plan.response.ruler.has_long_tail:
            self.along_response.update(dense[plan.response.column], *rows)

    def merge(self, later: Survey) -> None:
        self.tally += later.tally
        if self._may_be_fitted:
            for mine, theirs in zip(self._parts(), later._parts(), strict=True):
                mine.merge(theirs)

    @property
    def _may_be_fitted(self) -> bool:
        """Data with more rows will be refused, and until then must not fill the memory."""
        return self.tally.rows <= self.plan.rows

    def _parts(self) -> list[Any]:
        return [part for part in vars(self).values() if hasattr(part, "merge")] + self.along


class Curve:
    def __init__(self, plan: SurveyPlan, column: int) -> None:
        self._band, self._column = plan.band, column
        self.knots = np.empty((3, 0))
        """In order of x: x, the fitted value, and its variance in units of σ²."""

    def update(self, sample: Sample) -> None:
        x = sample.used_dense[self._column]
        rows = np.r_[0 : len(x) : len(x) // _KNOTS | 1, x.argmin(), x.argmax()]
        variance = np.zeros(len(rows))
        if self._band is not None:
            variance = sample.used(sample.block.quadratic(self._band.variance))[rows]
        self._add(np.stack([x[rows], sample.fitted[rows], variance]))

    def merge(self, later: Curve) -> None:
        self._add(later.knots)

    def _add(self, knots: Floats) -> None:
        knots = np.concatenate([self.knots, knots], axis=1)
        x, rows = np.unique(knots[0], return_index=True)
        if len(x) > 2 * _KNOTS:
            by_rank = np.linspace(0, len(x) - 1, _KNOTS).astype(np.int64)
            by_value = np.searchsorted(x, np.linspace(x[0], x[-1], _KNOTS, endpoint=False))
            rows = rows[np.union1d(by_rank, by_value)]
        self.knots = knots[:, rows]
