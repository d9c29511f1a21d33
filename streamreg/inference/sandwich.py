"""Robust covariances. In an orthonormal basis the bread is the identity, so only meat is left.

A row's score is w·e/σ̂ times its coordinates in that basis.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from itertools import combinations
from typing import Any, Self

import numpy as np

from streamreg.design.encoder import drop_missing
from streamreg.errors import DataError
from streamreg.inference.estimates import Covariance, Estimates
from streamreg.inference.geometry import Geometry
from streamreg.inference.rows import RowBlock, RowModel, Tally
from streamreg.inference.vcov import Cluster, NeweyWest, Vcov
from streamreg.kernels.compile import Floats
from streamreg.kernels.origins import move_sums
from streamreg.sources import Batch
from streamreg.statistics.group_table import GroupTable
from streamreg.statistics.moments import Moments
from streamreg.statistics.windows import WindowSums

_CLUSTERS_AT_ONCE = 1 << 14


class MissingIds(Exception):
    """Some of the fitted rows belong to no cluster."""

    def __init__(self, columns: tuple[str, ...]) -> None:
        self.columns = columns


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
        self.tally += block.tally()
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


class _Heteroscedastic(Meat):
    """The first pass again, with squared scores for weights."""

    def __init__(self, fit: Estimates, name: str) -> None:
        self._name, self._power = name, {"HC2": 1, "HC3": 2}.get(name, 0)
        super().__init__(RowModel(fit, leverage=self._power > 0))

    def _empty_parts(self) -> list[Any]:
        return [Moments(self.model.encoder, self.model.slots)]

    def _add(self, block: RowBlock, scores: Floats) -> None:
        weights = np.square(scores, out=scores)
        if self._power:
            # A row of leverage 1 has no residual, and so says nothing about its variance.
            room = 1 - block.leverage
            weights /= np.where(room > 0, room, np.inf) ** self._power
        if block.copies is not None:
            weights *= block.copies
        self.parts[0].add(block.encoded, block.cells, weights)

    def covariance(self, fit: Estimates) -> Covariance:
        moments, solution = self.parts[0], fit._solution
        move_sums(moments.matrix, moments.slots.table, moments.origin, self.model.origin)
        meat = Geometry.of(moments.symmetric()).gram(solution.basis, solution.basis)
        factor = fit.nobs / fit.df_resid if self._name == "HC1" else 1.0
        return Covariance(self._name, factor * meat / solution.norms / solution.norms[:, None])


class _Clustered(Meat):
    def __init__(self, fit: Estimates, vcov: Cluster) -> None:
        super().__init__(RowModel(fit))
        self._vcov = vcov

    def _empty_parts(self) -> list[Any]:
        ways = (way for count in (1, 2) for way in combinations(self._vcov.columns, count))
        return [GroupTable(way, len(self.model.slots)) for way in ways]

    def _add(self, block: RowBlock, scores: Floats) -> None:
        scores = scores if block.copies is None else scores * block.copies
        data, identified = block.batch.data, block.keep.copy()
        for name in self._vcov.columns:
            drop_missing(identified, data.column(name))
        self.tally += Tally(unidentified=int(np.count_nonzero(block.keep ^ identified)))
        for table in self.parts if identified.any() else ():
            labels = [data.column(name) for name in table.groups.names]
            codes = table.encode(labels, identified, block.batch.start)
            block.cross_by_group(scores, codes, table.rows)

    def covariance(self, fit: Estimates) -> Covariance:
        columns = self._vcov.columns
        if self.tally.unidentified:
            raise MissingIds(columns)
        counts = [table.groups.count for table in self.parts]
        if (fewest := min(counts)) < 2:
            raise DataError(
                f"Clustering needs two clusters, and {columns[counts.index(1)]} has one."
            )
        axes = fit._solution.orthonormal[:, : len(self.model.slots)].T
        meat = np.zeros((fit._solution.rank,) * 2)
        for table, count, sign in zip(self.parts, counts, (1, 1, -1), strict=False):
            clusters = fewest if self._vcov.adjust == "smallest" else count
            for start in range(0, count, _CLUSTERS_AT_ONCE):
                scores = table.rows[start : min(start + _CLUSTERS_AT_ONCE, count)] @ axes
                meat += sign * clusters / (clusters - 1) * (scores.T @ scores)
        meat *= (fit.nobs - 1) / fit.df_resid
        ways = (f"{name} ({count:,})" for name, count in zip(columns, counts, strict=False))
        meat = _without_negative_variances(meat, fit) if len(columns) > 1 else meat
        return Covariance(f"clustered by {' and '.join(ways)}", meat, fewest - 1)


def _without_negative_variances(meat: Floats, fit: Estimates) -> Floats:
    """Cameron, Gelbach and Miller's repair, made to the coefficients' covariance as in fixest."""
    if not len(meat) or np.linalg.eigvalsh(meat)[0] >= 0:
        return meat
    transform = fit._solution.transform[:, fit._solution.kept]
    variances, axes = np.linalg.eigh(transform.T @ meat @ transform)
    repair = np.linalg.solve(transform.T, axes * np.sqrt(np.maximum(-variances, 0)))
    return meat + repair @ repair.T  # type: ignore[no-any-return]


class _Serial(Meat):
    """Bartlett's weights count the windows of lags + 1 rows that two rows share."""

    def __init__(self, fit: Estimates, vcov: NeweyWest) -> None:
        super().__init__(RowModel(fit))
        self._vcov, self._axes = vcov, fit._solution.orthonormal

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
    running = np.cumsum(scores, axis=1)
    sums = running[:, lags:].copy()
    sums[:, 1:] -= running[:, : -lags - 1]
    return sums @ sums.T


def meat_for(fit: Estimates, vcov: Vcov) -> Meat:
    if isinstance(vcov, Cluster):
        return _Clustered(fit, vcov)
    if isinstance(vcov, NeweyWest):
        return _Serial(fit, vcov)
    return _Heteroscedastic(fit, vcov)
