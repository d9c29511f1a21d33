"""The pass: a reducer that gathers all that the tests and pictures need."""

from __future__ import annotations

from typing import Any

import numpy as np

from streamreg.diagnostics.auxiliary import Auxiliary
from streamreg.diagnostics.curve import Curve
from streamreg.diagnostics.influence import Influence
from streamreg.diagnostics.ordering import Ordering
from streamreg.diagnostics.plan import Plan, Ruler, Sample
from streamreg.diagnostics.profiles import Profile
from streamreg.inference.rows import RowModel
from streamreg.inference.tally import Tally
from streamreg.sources import Batch
from streamreg.statistics.densities import MOST_POINTS, Densities
from streamreg.statistics.distribution import Distribution
from streamreg.statistics.series import Outline, Serial

_MOST_SHADED = 1_000_000  # rows in the plot against each predictor


class Survey:
    def __init__(self, plan: Plan, model: RowModel) -> None:
        self.plan, self.model, self.tally = plan, model, Tally()
        self.auxiliary, self.influence = Auxiliary(plan, model), Influence(plan)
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

    def fresh(self) -> Survey:
        return Survey(self.plan, self.model.fork())

    def update(self, batch: Batch) -> None:
        block = self.model.read(batch)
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
        plan, z, dense = self.plan, sample.standardized, sample.used_dense
        powers = sample.copies, (first := sample.copies * z), first * z
        self.along_fitted.update(sample.used(sample.index), powers)
        for variable, profile in zip(plan.predictors, self.along, strict=True):
            profile.update(dense[variable.column], powers)
        if plan.response.ruler.has_long_tail:
            self.along_response.update(dense[plan.response.column], powers)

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
