"""Robust covariances. In an orthonormal basis the bread is the identity, so only meat is left.

A row's score is w·e/σ̂ times its coordinates in that basis.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from streamreg.design.matrices import NO_CATEGORIES, frame_of
from streamreg.inference.estimates import Covariance, Estimates
from streamreg.inference.geometry import Geometry
from streamreg.inference.rows import RowBlock, RowModel
from streamreg.inference.tally import Tally
from streamreg.inference.vcov import NeweyWest
from streamreg.kernels.compile import Floats
from streamreg.kernels.residuals import moving_sums
from streamreg.sources import Batch
from streamreg.statistics.products import Products, dense_slots
from streamreg.statistics.windows import WindowSums


class Meat(ABC):
    """A reducer over the fitted rows."""

    def __init__(self, model: RowModel) -> None:
        self.model, self.tally = model, Tally()
        self.parts: list[Any] = []
        """Its mergeable states."""

    def fresh(self) -> Self:
        result = copy.copy(self)
        result.model, result.tally = self.model.fork(), Tally()
        result.parts = result._empty_parts()
        return result

    def update(self, batch: Batch) -> None:
        block = self.model.read(batch)
        self.tally += Tally.of(block)
        scores = block.residual / (self.model.sigma or 1.0)
        self._add(block, scores if block.precision is None else scores * block.precision)

    def merge(self, later: Self) -> None:
        self.tally += later.tally
        for mine, theirs in zip(self.parts, later.parts, strict=True):
            mine.merge(theirs)

    def snapshot(self) -> dict[str, Any]:
        return {"tally": vars(self.tally), "parts": [part.snapshot() for part in self.parts]}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.tally = Tally(**saved["tally"])
        for part, each in zip(self.parts, saved["parts"], strict=True):
            part.restore(each)

    @abstractmethod
    def _empty_parts(self) -> list[Any]: ...

    @abstractmethod
    def _add(self, block: RowBlock, scores: Floats) -> None:
        """`scores` are w·e/σ̂ for one copy of each row."""

    @abstractmethod
    def covariance(self, fit: Estimates) -> Covariance: ...


class Heteroscedastic(Meat):
    """The first pass again, with squared scores for weights."""

    def __init__(self, fit: Estimates, name: str) -> None:
        self._name, self._power = name, {"HC2": 1, "HC3": 2}.get(name, 0)
        super().__init__(RowModel(fit, leverage=self._power > 0))

    def _empty_parts(self) -> list[Any]:
        return [self.model.reader.empty_products()]

    def _add(self, block: RowBlock, scores: Floats) -> None:
        weights = np.square(scores, out=scores)
        if self._power:
            # A row of leverage 1 has no residual, and so says nothing about its variance.
            room = 1 - block.leverage
            weights /= np.where(room > 0, room, np.inf) ** self._power
        if block.copies is not None:
            weights *= block.copies
        frame, sparse = block.rows.regressed[:2]
        # The kernel takes a row of weight zero out of `keep`, which nothing reads after this.
        self.parts[0].add(frame._replace(weights=weights), sparse)

    def covariance(self, fit: Estimates) -> Covariance:
        solution, sums = fit._solution, self.model.reader.about_origin(self.parts[0])
        meat = Geometry.of(sums).gram(solution.score_basis, solution.score_basis)
        factor = fit.nobs / fit.df_resid if self._name == "HC1" else 1.0
        return Covariance(self._name, factor * meat / solution.norms / solution.norms[:, None])


class Serial(Meat):
    """Bartlett's weights count the windows of lags + 1 rows that two rows share."""

    def __init__(self, fit: Estimates, vcov: NeweyWest) -> None:
        super().__init__(RowModel(fit))
        self._vcov, self._axes = vcov, self.model.regressed(fit._solution.orthonormal)

    def _empty_parts(self) -> list[Any]:
        return [WindowSums(_squared_window_sums, self._vcov.lags, len(self._axes))]

    def _add(self, block: RowBlock, scores: Floats) -> None:
        coordinates = block.project(self._axes)
        coordinates *= scores
        self.parts[0].update(block.kept(coordinates))

    def covariance(self, fit: Estimates) -> Covariance:
        lags = self._vcov.lags
        factor = fit.nobs / fit.df_resid if self._vcov.small_sample else 1.0
        meat = factor * self.parts[0].padded_total() / (lags + 1)
        return Covariance(f"Newey-West, {lags} lag{'s' * (lags != 1)}", meat)


def _squared_window_sums(scores: Floats, lags: int) -> Floats:
    rows, columns = scores.shape[1] - lags, len(scores) + 1
    sums = np.empty((columns, rows))
    moving_sums(np.ascontiguousarray(scores), sums[1:])
    products = Products(dense_slots(columns), columns, 0)
    products.add(frame_of(sums, np.ones(rows, bool)), NO_CATEGORIES)
    products.move(np.zeros(columns))
    return products.symmetric()[0, 1:columns, 1:columns]
