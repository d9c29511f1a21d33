"""Each cluster's sums of products among Q, the residual and the dummies of the fixed effects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from streamreg.covariance.group_scores import group_scores
from streamreg.covariance.scores import coarser_codes
from streamreg.design import Levels, grown
from streamreg.design.key_table import ALL, KeyTable
from streamreg.engine import most_combinations
from streamreg.errors import ModelError
from streamreg.kernels.batch_memory import view_of_matrix
from streamreg.kernels.compile import Codes, Floats, Integers, Mask
from streamreg.kernels.effect_sums import add_rows
from streamreg.moments import GroupMoments
from streamreg.moments.records import Records
from streamreg.solve import RowBlock, RowModel, Solution
from streamreg.storage import checked, require

_ALWAYS_FEW = 1 << 16  # combinations


class EffectCells:
    """Sums over the rows that share a cluster and their level in one fixed effect, or in two.

    A varying slope counts as an effect whose dummies hold its variable u; for a constant, u is 1.
    With one effect the sums are those of w·u·[u, Q, e/σ̂], and with two that of w·u₁·u₂.
    """

    def __init__(self, effects: tuple[int, ...], width: int) -> None:
        self.effects, self._keys, self._table = effects, KeyTable(), np.zeros((0, width))

    @property
    def clusters(self) -> Integers:
        return self._keys.keys[:, 0]

    @property
    def sums(self) -> Floats:
        return self._table[: self._keys.count]

    def levels(self, effect: int) -> Integers:
        return self._keys.keys[:, 1] >> 32 * self.effects.index(effect) & 0xFFFF_FFFF

    def add(self, clusters: Any, levels: Sequence[Any], sums: Floats) -> None:
        keys, codes = np.empty((len(sums), 2), np.int64), np.empty(len(sums), np.int32)
        keys[:, 0], keys[:, 1] = clusters, levels[-1]
        if len(levels) > 1:
            keys[:, 1] = keys[:, 1] << 32 | levels[0]
        self._keys.add(keys, ALL, codes)
        self._table = grown(self._table, self._keys.count)
        add_rows(self._table, codes, np.ascontiguousarray(sums[:, : self._table.shape[1]]))

    def merge(self, later: EffectCells, codes: Codes) -> None:
        self.add(codes[later.clusters], list(map(later.levels, self.effects)), later.sums)

    def snapshot(self) -> dict[str, Any]:
        codes = np.array([self.clusters, *map(self.levels, self.effects)])
        return {"codes": codes, "sums": self.sums}

    def restore(self, saved: Mapping[str, Any], clusters: int, sizes: Sequence[int]) -> None:
        count, limits = len(saved["sums"]), [clusters, *(sizes[each] for each in self.effects)]
        codes = checked(saved["codes"], (len(limits), count), "its cells", np.int64)
        require(((codes >= 0) & (codes < np.array(limits)[:, None])).all(), "its cells")
        self.add(codes[0], codes[1:], checked(saved["sums"], (count, self.sums.shape[1]), "sums"))


class ClusterProducts:
    """It gathers as `LevelScores` does. Memory follows the clusters times the terms squared."""

    def __init__(self, names: Sequence[str], row_model: RowModel, are_nested: bool) -> None:
        """Effects that are all known to lie within the clusters need no sums."""
        self.names, self.levels, self.rank = names, Levels(names), len(row_model.axes)
        design, self._rows = row_model.design, row_model.rows
        constants = [(effect, 0) for effect, has in enumerate(design.has_constants) if has]
        self._effects = [] if are_nested else [*constants, *design.slopes]
        """For each constant and slope: its fixed effect, and the dense column of its variable."""
        self._sizes = [row_model.effect_sizes[effect] for effect, _ in self._effects]
        self._records, effects = Records.zeros(self.rank + 2), range(len(self._effects))
        self.by_level = [EffectCells((each,), self.rank + 2) for each in effects]
        self.crossings = [EffectCells(pair, 1) for pair in combinations(effects, 2)]

    def __len__(self) -> int:
        return self.levels.count

    @property
    def _cells(self) -> list[EffectCells]:
        return [*self.by_level, *self.crossings]

    @property
    def nbytes(self) -> int:
        return self._records.nbytes + sum(e.sums.nbytes + 32 * len(e.sums) for e in self._cells)

    def require_small(self) -> None:
        levels = sum(self._sizes) + len(self) * (len(self.names) == 1)
        count = max([len(self), *(len(cells.sums) for cells in self._cells)])
        if count > max(most_combinations(levels, self._rows), _ALWAYS_FEW):
            raise ModelError(
                "CR3 and the wild bootstrap need sums for each combination of clusters and fixed "
                f"effects, and these are too many to bring from Spark: {count:,} or more in "
                f"{self._rows:,} rows. Use CR1, or pass frame.toArrow()."
            )

    def matrices(self, clusters: slice) -> Floats:
        """By cluster, Σ w·v·vᵀ for v = [Q, e/σ̂]. The last entry may be left out."""
        return self._records.about_zero(clusters)[:, 1:, 1:]

    def add(self, block: RowBlock) -> Codes:
        """Returns the cluster of each row."""
        codes, values = self.levels.codes_of(block.batch), np.empty((self.rank + 2, len(block)))
        values[0], values[1:-1] = 1.0, block.project(block.model.axes)
        values[-1] = block.residual / (block.model.sigma or 1.0)
        self._records.extend(len(self))
        self._records.add_view(view_of_matrix(values, block.keep), block.batch.weights, codes)
        if self._effects:
            self._add_cells(block, codes, values)
        return codes

    def _add_cells(self, block: RowBlock, codes: Codes, values: Floats) -> None:
        weighted = block.kept(values if block.weights is None else values * block.weights).T
        clusters, levels = codes[block.keep], block.effect_levels[:, block.keep]
        variables = {each: _variable(block, *each) for each in self._effects if each[1]}
        for cells in self._cells:
            own, sums, rows = [self._effects[each] for each in cells.effects], weighted, slice(None)
            if factors := [variables[each] for each in own if each in variables]:
                product = np.prod(factors, axis=0)
                sums, rows = weighted[:, : cells.sums.shape[1]] * product[:, None], product != 0
                if len(own) == 1:
                    sums[:, 0] *= product
            cells.add(clusters[rows], [levels[effect, rows] for effect, _ in own], sums[rows])

    def add_groups(self, groups: GroupMoments, solution: Solution) -> tuple[Codes, Any, Any]:
        """As `LevelScores.add_groups`."""
        found = group_scores(groups, solution)
        used: Mask = found.used
        codes = coarser_codes(self.levels, groups.levels, used)
        self._records.extend(len(self))
        basis, axes = solution.basis, solution.row_axes[:, : found.table.shape[1]].T
        by_pair = [found.weights]
        for index in range(self.rank + 1):
            own = found
            if index < self.rank:
                own = group_scores(groups, solution, basis[:, [index]], solution.norms[index])
            start, products = (index + 1) * (index + 2) // 2 + 1, own.table @ axes[:, : index + 1]
            row = self._records.sums[0, :, start : start + products.shape[1]]
            np.add.at(row, codes[used], products[used])
            by_pair.append(own.totals)
        for cells in self.by_level:
            cells.add(codes[found.groups], [found.levels], np.column_stack(by_pair))
        return codes, found.groups, found.levels

    def merge(self, later: ClusterProducts) -> None:
        codes = self.levels.merge(later.levels)
        self._records.extend(len(self))
        self._records.merge(later._records, codes)
        for mine, theirs in zip(self._cells, later._cells, strict=True):
            mine.merge(theirs, codes)

    def snapshot(self) -> dict[str, Any]:
        cells = [each.snapshot() for each in self._cells]
        return {"groups": self.levels.snapshot(), "cells": cells, **self._records.snapshot()}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.levels.restore(saved["groups"])
        self._records.extend(len(self))
        self._records.restore(saved)
        for cells, each in zip(self._cells, saved["cells"], strict=True):
            cells.restore(each, len(self), self._sizes)


def _variable(block: RowBlock, effect: int, column: int) -> Floats:
    """Of a slope. Only a constant beside it can take up its origin."""
    origin = 0.0 if block.model.design.has_constants[effect] else block.model.origin[column]
    return block.kept(block.dense([column]).by_column[0] + origin)
