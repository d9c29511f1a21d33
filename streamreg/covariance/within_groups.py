"""Robust errors for many fits at once: the meat of each, in its own orthonormal basis."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.covariance.base import Covariance, Sandwich
from streamreg.covariance.cluster import Cluster
from streamreg.covariance.heteroscedastic import Heteroscedastic
from streamreg.design import Batch, Levels, grown
from streamreg.engine import Pass, Runner
from streamreg.errors import DataError, ModelError
from streamreg.kernels.cell_sums import GROUPING, PLACE, VALUE
from streamreg.kernels.compile import Codes, Floats, Integers
from streamreg.kernels.effect_sums import add_rows
from streamreg.kernels.group_coordinates import CellSlots, add_outer_products, project_rows
from streamreg.kernels.group_solutions import GroupBases, GroupSolutions
from streamreg.kernels.sparse_groups import shift_by_group
from streamreg.kernels.sparse_rows import Compressed, add_by_group, project_by_group_exactly
from streamreg.kernels.workspace import padded
from streamreg.moments import Slots
from streamreg.moments.records import Records, kept_rows
from streamreg.solve.groups import GroupSolver
from streamreg.solve.sparse_operands import most_rows
from streamreg.sources import ArrowBatch, Position, Request, Source
from streamreg.sources.arrays import from_numpy, take, values_view
from streamreg.storage import checked

_PINNED = 1 - 1e-12  # the leverage that counts as 1, as in `RowBlock`
_RESOLVED = 1e-18  # of the explained squares: a smaller SSE is not known to six digits
_WITH_LEVERAGE = Heteroscedastic(2), Heteroscedastic(3)
_FEW_TERMS = 32  # up to which a sparse row's products are taken among its coordinates


def require_by_group(covariance: Covariance, what: str, clusters: bool = True) -> None:
    is_plain_cluster = isinstance(covariance, Cluster) and covariance == Cluster(
        *covariance.columns, adjust=covariance.adjust
    )
    is_simple = covariance.is_classical or isinstance(covariance, Heteroscedastic)
    if not (is_simple or (clusters and is_plain_cluster)):
        kinds = "classical errors, HC0 to HC3 and ordinary clusters"
        kinds = kinds if clusters else "classical errors and HC0 to HC3"
        raise ModelError(f"{what} have {kinds}, but not {covariance!r}.")


class _Stacked(Sandwich):
    def variances(self, transforms: Floats) -> Floats:
        return self._variances(transforms)


@dataclass(frozen=True)
class GroupErrors:
    """The fields of `Sandwich`, each by group."""

    meat: Floats
    df: Floats
    factor: Floats
    unknown: Floats
    """Empty if no group has such rows."""
    clusters: Floats
    """By group and column, how many there are."""
    variances: Floats
    """By group and regressor, in units of σ̂². NaN where `Sandwich` would have it."""

    @classmethod
    def of(
        cls,
        meat: Floats,
        df: Any,
        factor: Any,
        unknown: Floats,
        clusters: Floats,
        bases: GroupBases,
    ) -> GroupErrors:
        stacked = _Stacked("", meat, 0, unknown=unknown if len(unknown) else None)
        return cls(meat, df, factor, unknown, clusters, stacked.variances(bases.transforms))

    def sandwich(self, covariance: Covariance, group: int, kept: Any) -> Sandwich:
        """That of one group, whose solution has the regressors that are `kept`."""
        own, name = np.ix_(kept, kept), str(covariance)
        unknown = self.unknown[group][own] if len(self.unknown) else None
        if covariance.ids:
            counts = zip(covariance.ids, self.clusters[group].tolist(), strict=True)
            name = f"clustered by {' and '.join(f'{way} ({n:,.0f})' for way, n in counts)}"
        figures = int(self.df[group]), float(self.factor[group]), unknown
        return Sandwich(name, self.meat[group][own], *figures, "", bool(covariance.ids), covariance)

    def snapshot(self) -> dict[str, Any]:
        return {name: np.nan_to_num(each, nan=-1.0) for name, each in vars(self).items()}

    @classmethod
    def restored(cls, saved: Mapping[str, Any], groups: int, terms: int, ways: int) -> GroupErrors:
        square = terms, terms
        unknown = groups if len(saved["unknown"]) else 0
        shapes = square, (), (), square, (ways,), (terms,)
        arrays = {
            field.name: checked(
                saved[field.name],
                (unknown if field.name == "unknown" else groups, *shape),
                "the errors of its groups",
            )
            for field, shape in zip(fields(cls), shapes, strict=True)
        }
        variances = np.where(arrays["variances"] < 0, np.nan, arrays["variances"])
        return replace(cls(**arrays), variances=variances)


class GroupMeats:
    """The sums that a covariance needs of each group's rows. They merge."""

    def __init__(
        self,
        covariance: Covariance,
        solved: GroupSolutions,
        bases: GroupBases,
        observations: Floats,
        frequency: bool,
    ) -> None:
        self._covariance, self._solved, self._bases = covariance, solved, bases
        self._observations, self._frequency = observations, frequency
        self._df = observations - (solved.variances > 0).sum(axis=1)
        with np.errstate(all="ignore"):
            self._scales = np.where(
                (self._df > 0) & (solved.sse > 0), np.sqrt(self._df / solved.sse), 0
            )
        ids, terms = covariance.ids, solved.coef.shape[1]
        ways = (way for count in (1, 2) for way in combinations(ids, count))
        self._levels = [Levels(["a group", *way]) for way in ways]
        self._scores = [np.zeros((0, terms)) for _ in self._levels]
        self._meat = np.zeros((0 if ids else len(observations), terms, terms))
        self._unknown = np.zeros((0, terms, terms))
        self._slot_meat = Records.zeros(bases.axes.shape[2])
        self._slot_scores = [np.zeros((0, bases.axes.shape[2])) for _ in self._levels]
        """What wide sparse rows add to those two, which is turned to the bases at the end."""
        self._tallies = np.zeros((len(observations), 2))
        """The observations that were seen, and their squared residuals over σ̂²."""

    @property
    def nbytes(self) -> int:
        tables = self._meat, self._tallies, *self._scores, *self._slot_scores
        return sum(each.nbytes for each in tables) + self._slot_meat.nbytes

    def fresh(self) -> GroupMeats:
        given = self._solved, self._bases, self._observations, self._frequency
        return GroupMeats(self._covariance, *given)

    def add(
        self,
        rows: Floats,
        groups: Codes,
        cells: CellSlots | None = None,
        ids: Mapping[str, pa.Array] | None = None,
    ) -> None:
        """`rows` are as `kept_rows` gives them, and `ids` has the clusters of each."""
        cells = cells or CellSlots(np.empty((0, 0), np.int64), np.empty(0, np.int64))
        projected = np.empty((len(groups), self._meat.shape[1] + 1))
        slots = np.zeros((2, 1, self._bases.axes.shape[2]))
        project_rows(rows, cells, groups, self._bases, slots, projected)
        self._add_projected(projected, rows[:, 0, 0].copy(), groups, ids or {})

    def add_sparse(
        self, batch: Batch, slots: Slots, groups: Codes, ids: Mapping[str, pa.Array]
    ) -> None:
        """`groups` and `ids` are those of the kept rows."""
        origins, kept = self._bases.origins, np.flatnonzero(batch.keep)
        # A column that any group shifts needs an entry in every row.
        origin = np.abs(origins[np.unique(groups)]).max(axis=0)
        rows = batch.nonzeros(slots.sparse, origin).rows
        rows = rows._replace(starts=rows.starts[np.append(kept, len(batch))])
        shift_by_group(rows, origin, groups, origins, slots.table[:, 0].copy())
        weights = batch.weights[kept] if len(batch.weights) else np.ones(len(kept))
        count = self._meat.shape[1] + 1
        is_wide = count > _FEW_TERMS
        width = 1 if is_wide and self._covariance not in _WITH_LEVERAGE else count
        for start in range(0, len(groups), step := most_rows(width)):
            own, part = groups[start : start + step], slice(start, start + step)
            some = rows._replace(starts=rows.starts[start : start + step + 1])
            firsts = (own.astype(np.int64) + 1) * count - width
            projected, clusters = np.empty((len(own), width)), {n: ids[n][part] for n in ids}
            project_by_group_exactly(some, firsts, self._bases.axes, projected)
            self._add_projected(projected, weights[part], own, clusters, some if is_wide else None)

    def _add_projected(
        self,
        projected: Floats,
        weights: Floats,
        groups: Codes,
        ids: Mapping[str, pa.Array],
        by_slot: Compressed | None = None,
    ) -> None:
        """With rows `by_slot`, only leverages need the coordinates before each residual."""
        residual = projected[:, -1] * self._scales[groups]
        precision, scores = 1.0 if self._frequency else weights, weights * residual
        copies = weights if self._frequency else np.ones(len(groups))
        add_rows(self._tallies, groups, np.column_stack([copies, scores * residual]))
        coordinates = projected[:, :-1]
        if isinstance(self._covariance, Heteroscedastic):
            squares = scores * residual * precision
            if (power := self._covariance.number - 1) > 0:
                leverage = precision * np.einsum("rj,rj->r", coordinates, coordinates)
                squares /= np.where(pinned := leverage > _PINNED, np.inf, 1 - leverage) ** power
                if pinned.any():
                    given = projected[pinned], weights[pinned], groups[pinned]
                    add_outer_products(*given, self._all_unknown())
            if by_slot is None:
                add_outer_products(projected, squares, groups, self._meat)
            else:
                (records := self._slot_meat).extend(len(self._meat))
                records.add_sparse(by_slot, np.zeros(records.columns), 1, squares, groups)
        for index, levels in enumerate(self._levels):
            labels = [from_numpy(groups), *(ids[name] for name in levels.names[1:])]
            codes = np.empty(len(groups), np.int32)
            levels.encode(labels, np.ones(len(groups), bool), Position(None, 0), codes)
            if by_slot is None:
                add_rows(self._grown(self._scores, index), codes, coordinates * scores[:, None])
            else:
                add_by_group(by_slot, scores, codes, self._grown(self._slot_scores, index))

    def merge(self, later: GroupMeats) -> None:
        self._meat += later._meat
        self._tallies += later._tallies
        if count := later._slot_meat.count:
            self._slot_meat.extend(count)
            self._slot_meat.merge(later._slot_meat, np.arange(count, dtype=np.int32))
        if len(later._unknown):
            self._all_unknown()[:] += later._unknown
        for index, levels in enumerate(self._levels):
            codes = levels.merge(later._levels[index])
            pairs = (self._scores, later._scores), (self._slot_scores, later._slot_scores)
            for mine, theirs in pairs:
                if len(table := theirs[index]):
                    add_rows(self._grown(mine, index), codes[: len(table)], table)

    def _grown(self, tables: list[Floats], index: int) -> Floats:
        tables[index] = grown(tables[index], self._levels[index].count)
        return tables[index]

    def _all_unknown(self) -> Floats:
        if not len(self._unknown):
            self._unknown = np.zeros_like(self._meat)
        return self._unknown

    def require_fitted(self) -> None:
        solved, (seen, squares) = self._solved, self._tallies.T
        is_known = (self._scales > 0) & (solved.sse > _RESOLVED * solved.explained.sum(axis=1))
        differs = is_known & ~solved.underflow & ~np.isclose(squares, self._df, 1e-6, 0)
        if changed := np.count_nonzero(differs | (seen != self._observations)):
            raise DataError(
                f"This is not the data that was fitted, or it has changed: {changed:,} of the "
                "groups have other rows."
            )

    def errors(self) -> GroupErrors:
        nobs, df, covariance = self._observations, self._df, self._covariance
        if isinstance(covariance, Cluster):
            return self._clustered(covariance, (nobs - 1) / np.maximum(df, 1))
        factor = nobs / np.maximum(df, 1) if covariance == Heteroscedastic(1) else np.ones(len(df))
        meat, none = self._meat * factor[:, None, None], np.empty((len(df), 0))
        for group in np.flatnonzero(self._slot_meat.observations).tolist():
            geometry = self._slot_meat.geometry(group)
            meat[group] += factor[group] * geometry.gram_among(self._axes(group))
        return GroupErrors.of(meat, df, factor, self._unknown, none, self._bases)

    def _axes(self, group: int) -> Floats:
        terms, slots = self._meat.shape[1], self._slot_meat.columns
        axes, first = np.zeros((2, terms, padded(slots))), group * (terms + 1)
        axes[..., :slots] = self._bases.axes[:, first : first + terms]
        return axes

    def _all_scores(self, index: int, owners: Integers) -> Floats:
        """By cluster and coordinate. `owners` has the group of each cluster."""
        scores = self._grown(self._scores, index)
        if not len(self._slot_scores[index]):
            return scores
        by_slot, scores = self._grown(self._slot_scores, index), scores.copy()
        order = np.argsort(owners, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            axes = self._axes(int(owners[own[0]]))[0, :, : by_slot.shape[1]]
            scores[own] += by_slot[own] @ axes.T
        return scores

    def _clustered(self, covariance: Cluster, factor: Floats) -> GroupErrors:
        """With the factors and the repair of `Cluster`."""
        owners: list[Integers] = [values_view(each.values[0], np.int64) for each in self._levels]
        counts = np.array([np.bincount(each, minlength=len(factor)) for each in owners], float)
        fewest, meat = counts.min(axis=0), np.zeros((len(factor), *self._meat.shape[1:]))
        for index, (groups, own, sign) in enumerate(zip(owners, counts, (1, 1, -1), strict=False)):
            scores = self._all_scores(index, groups)
            count = fewest if covariance.adjust == "smallest" else own
            weights = sign * factor * count / np.maximum(count - 1, 1) * (fewest > 1)
            add_outer_products(scores, weights[groups], groups.astype(np.int32), meat)
        if len(owners) > 1:
            variances, axes = np.linalg.eigh(np.nan_to_num(meat))
            meat -= (axes * np.minimum(variances, 0)[:, None]) @ axes.transpose(0, 2, 1)
        factor = factor * fewest / np.maximum(fewest - 1, 1)
        clusters = counts[: len(covariance.columns)].T.copy()
        return GroupErrors.of(meat, fewest - 1, factor, self._unknown, clusters, self._bases)


def estimate_by_group(
    covariance: Covariance, solver: GroupSolver, source: Source, runner: Runner
) -> GroupErrors:
    frequency = solver.sums.design.rules.frequency
    meats = GroupMeats(covariance, *solver.bases(), solver.observations, frequency)
    template = _GroupScores(meats, solver.sums.pooled.slots, solver.sums.levels, covariance.ids)
    meats = runner.fold(template, source).meats
    meats.require_fitted()
    return meats.errors()


class _GroupScores(Pass):
    label = "Standard errors"

    def __init__(
        self, meats: GroupMeats, slots: Slots, groups: Levels, ids: tuple[str, ...]
    ) -> None:
        self.meats, self._slots, self._groups, self._ids = (
            meats,
            slots.frozen(),
            groups.frozen(),
            ids,
        )

    @property
    def request(self) -> Request:
        return self._slots.design.sparse_request()

    @property
    def nbytes(self) -> int:
        return self.meats.nbytes

    def fresh(self) -> _GroupScores:
        return _GroupScores(self.meats.fresh(), self._slots, self._groups, self._ids)

    def update(self, arrow: ArrowBatch) -> None:
        batch = self._slots.design.read(arrow)
        if len(kept := np.flatnonzero(batch.keep)):
            self._slots.encode(batch)
            ids = {name: take(batch.data.column(name), kept) for name in self._ids}
            groups = self._groups.codes_of_kept(batch)
            if batch.sparse:
                self.meats.add_sparse(batch, self._slots, groups, ids)
            else:
                self.meats.add(kept_rows(batch), groups, self._cells(batch, kept), ids)

    def _cells(self, batch: Batch, kept: Integers) -> CellSlots:
        entries, firsts = self._slots.sparse.entries, self._slots.first_slots
        places = np.empty((len(kept), len(entries)), np.int64)
        for index, entry in enumerate(entries):
            grouping = entry[GROUPING]
            places[:, index] = firsts[grouping][batch.codes[grouping, kept]] + entry[PLACE]
        return CellSlots(places, entries[:, VALUE].copy())

    def merge(self, later: _GroupScores) -> None:
        self.meats.merge(later.meats)
