"""The pass that gathers all that the tests and pictures need."""

from __future__ import annotations

from typing import Any

import numpy as np

from streamreg.diagnostics.auxiliary import AuxiliarySums
from streamreg.diagnostics.densities import MOST_POINTS, Densities
from streamreg.diagnostics.distribution import Distribution
from streamreg.diagnostics.influence import Influence
from streamreg.diagnostics.ordering import Ordering, Outline, Serial
from streamreg.diagnostics.plan import Ruler, Sample, SurveyPlan, one_in
from streamreg.diagnostics.profiles import Profile, SparseValues
from streamreg.engine import Pass
from streamreg.kernels.compile import Floats
from streamreg.solve import RowModel, Tally
from streamreg.sources import ArrowBatch, Request
from streamreg.sources.list_columns import Packed

_KNOTS = 128
_BYTES = 16 << 20  # of its grids, and of a batch's values by row
_BYTES_A_LEVEL = 64


class Survey(Pass):
    label = "Diagnostics"

    def __init__(self, plan: SurveyPlan, model: RowModel) -> None:
        self.plan, self.model, self.tally = plan, model, Tally()
        self.auxiliary, self.influence = AuxiliarySums(plan, model), Influence(plan, model)
        self.ordering = Ordering(plan, model)
        self.along = [Profile(each.name, each.ruler) for each in plan.predictors]
        self.along_response = Profile(plan.response.name, plan.response.ruler)
        self.along_fitted = Profile("the fitted values", Ruler(0.0, plan.index_spread or 1.0))
        self.distribution = Distribution(plan.residual_mean)
        self.serial, self.outline = Serial(), Outline(plan.rows, MOST_POINTS)
        self.by_predictor = Densities([each.column for each in plan.predictors])
        self.by_fitted, self.by_leverage, self.scale_location = (Densities([0]) for _ in range(3))
        self.scatter, self.curve = Densities([0]), Curve(plan)

    @property
    def request(self) -> Request:
        return self.model.design.sparse_request()

    @property
    def nbytes(self) -> int:
        return _BYTES + _BYTES_A_LEVEL * sum(self.model.effect_sizes)

    def fresh(self) -> Survey:
        return Survey(self.plan, self.model.fork())

    def update(self, arrow: ArrowBatch) -> None:
        for part in self.model.slices(arrow):
            self._read(part)

    def _read(self, arrow: ArrowBatch) -> None:
        wanted = self.plan.whole_columns, one_in(self.plan.step, len(arrow.data))
        # A block picks values as they are regressed, which is less their fixed effects.
        picks_later = self.plan.has_effects or Packed.is_in(arrow.data)
        block = self.model.read(arrow) if picks_later else self.model.read(arrow, *wanted)
        tally = Tally.of(block)
        self.tally += tally
        if tally.rows and self._may_be_fitted:
            with np.errstate(all="ignore"):  # Rows that are left out are NaN.
                self._add(Sample(self.plan, block))

    def _add(self, sample: Sample) -> None:
        z, copies = sample.standardized, sample.copies
        drawn = sample.drawn(sample.all_standardized), sample.drawn(sample.all_copies)
        if self.plan.has_residuals:
            self.auxiliary.update(sample)
            self.influence.update(sample)
            self.ordering.update(sample)
            self._add_to_profiles(sample, drawn)
        self.distribution.update(z, copies)
        self.serial.update(z)
        self.outline.update(z)
        self.by_fitted.update(sample.fitted[None], z, copies)
        self.by_leverage.update(np.log10(sample.drawn(sample.block.leverage))[None], *drawn)
        self.by_predictor.update(sample.drawn_columns, *drawn)
        roots = np.sqrt(np.abs(drawn[0]))
        self.scale_location.update(sample.drawn(sample.all_fitted)[None], roots, drawn[1])
        if x := self.plan.abscissa:
            across, up = (sample.used(sample.dense[v.column]) for v in (x, self.plan.response))
            self.scatter.update(across[None], up, copies)
            self.curve.update(sample, across)

    def _add_to_profiles(self, sample: Sample, drawn: tuple[Floats, Floats]) -> None:
        """A long tail may hold a few wild values, so every row of it counts."""
        plan, rows = self.plan, (sample.standardized, sample.copies)
        self.along_fitted.update(sample.used(sample.index), *rows)
        if sample.block.nonzeros is None:
            for variable, profile in zip(plan.predictors, self.along, strict=True):
                if variable.ruler.has_long_tail:
                    profile.update(sample.used(sample.dense[variable.column]), *rows)
                else:
                    profile.update(sample.drawn_columns[variable.column], *drawn)
        else:
            used = SparseValues(sample.used_columns, *rows)
            few = SparseValues(sample.drawn_columns, *drawn) if plan.step > 1 else used
            for variable, profile in zip(plan.predictors, self.along, strict=True):
                profile.update(*(used if variable.ruler.has_long_tail else few).of(variable.column))
        if plan.response.ruler.has_long_tail:
            self.along_response.update(sample.used(sample.dense[plan.response.column]), *rows)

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
    def __init__(self, plan: SurveyPlan) -> None:
        self._band = plan.band
        self.knots = np.empty((3, 0))
        """In order of x: x, the fitted value, and its variance in units of σ²."""

    def update(self, sample: Sample, x: Floats) -> None:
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
