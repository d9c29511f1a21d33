"""Cluster-robust covariance, in one or two ways, with fixest's small-sample rules."""

from __future__ import annotations

from itertools import combinations, product
from typing import Any

import numpy as np

from streamreg.design.masks import drop_missing
from streamreg.errors import DataError
from streamreg.inference.estimates import Covariance, Estimates
from streamreg.inference.rows import RowBlock, RowModel
from streamreg.inference.sandwich import Meat
from streamreg.inference.tally import Tally
from streamreg.inference.vcov import Cluster
from streamreg.kernels.compile import Floats
from streamreg.statistics.group_table import GroupTable
from streamreg.statistics.nesting import Nesting

_CLUSTERS_AT_ONCE = 1 << 14
_ROUNDING = 1e-10  # of the largest eigenvalue


class MissingIds(Exception):
    """Some of the fitted rows belong to no cluster."""

    def __init__(self, columns: tuple[str, ...]) -> None:
        self.columns = columns


class Clustered(Meat):
    """Its parts are the scores by cluster of each way, then the nestings that are in doubt."""

    def __init__(self, fit: Estimates, vcov: Cluster) -> None:
        super().__init__(RowModel(fit))
        self._columns = columns = vcov.columns
        self._ways = [way for count in (1, 2) for way in combinations(columns, count)]
        effects = [
            [factor.expression.column for factor in factors]
            for factors in self.model.slots.layout.effects
        ]
        self._smallest = vcov.adjust == "smallest" or (vcov.adjust is None and bool(effects))
        self._nested = {index for index, names in enumerate(effects) if {*names} & {*columns}}
        # Like fixest, ask the data only if some cluster is not itself a fixed effect.
        by_name = all([column] in effects for column in columns)
        others = () if by_name else sorted({*range(len(effects))} - self._nested)
        self._in_doubt = list(product(others, range(len(columns))))

    def _empty_parts(self) -> list[Any]:
        slots = self.model.slots
        levels = [groups.count for groups in slots.of_effects(slots.groups)]
        tables = [GroupTable(way, len(slots)) for way in self._ways]
        return [*tables, *(Nesting(levels[effect]) for effect, _ in self._in_doubt)]

    @property
    def _nestings(self) -> list[tuple[tuple[int, int], Nesting]]:
        return list(zip(self._in_doubt, self.parts[len(self._ways) :], strict=True))

    def _add(self, block: RowBlock, scores: Floats) -> None:
        scores = scores if block.copies is None else scores * block.copies
        data, identified = block.batch.data, block.keep.copy()
        for name in self._columns:
            drop_missing(identified, data.column(name))
        self.tally += Tally(unidentified=int(np.count_nonzero(block.keep ^ identified)))
        if not identified.any():
            return
        codes = []
        for way, table in zip(self._ways, self.parts, strict=False):
            codes.append(table.encode(list(map(data.column, way)), identified, block.batch.start))
            block.cross_by_group(scores, codes[-1], table.rows)
        levels = self.model.slots.of_effects(block.cells)
        for (effect, column), nesting in self._nestings:
            if nesting.holds:
                clusters = self.parts[column].groups.fingerprints(codes[column][identified])
                nesting.update(levels[effect][identified], clusters)

    def covariance(self, fit: Estimates) -> Covariance:
        columns, tables = self._columns, self.parts[: len(self._ways)]
        if self.tally.unidentified:
            raise MissingIds(columns)
        counts = [table.groups.count for table in tables]
        if (fewest := min(counts)) < 2:
            raise DataError(
                f"Clustering needs two clusters, but {columns[counts.index(1)]} has one."
            )
        axes = self.model.regressed(fit._solution.orthonormal)[:, : len(self.model.slots)].T
        meat = np.zeros((fit._solution.rank,) * 2)
        for table, count, sign in zip(tables, counts, (1, 1, -1), strict=False):
            clusters = fewest if self._smallest else count
            for start in range(0, count, _CLUSTERS_AT_ONCE):
                scores = table.rows[start : min(start + _CLUSTERS_AT_ONCE, count)] @ axes
                meat += sign * clusters / (clusters - 1) * (scores.T @ scores)
        meat *= (fit.nobs - 1) / (fit.df_resid + self._nested_parameters(fit))
        repaired = False
        if len(columns) > 1 and len(meat) and (variances := np.linalg.eigvalsh(meat))[0] < 0:
            meat = _without_negative_variances(meat, fit)
            repaired = bool(variances[0] < -_ROUNDING * variances[-1])
        ways = (f"{name} ({count:,})" for name, count in zip(columns, counts, strict=False))
        return Covariance(f"clustered by {' and '.join(ways)}", meat, fewest - 1, repaired)

    def _nested_parameters(self, fit: Estimates) -> int:
        """An effect within the clusters costs no degrees of freedom, as in fixest and reghdfe."""
        absorbed = fit._problem.absorbed
        nested = self._nested | {effect for (effect, _), each in self._nestings if each.holds}
        return sum(absorbed.levels[effect] - 1 for effect in nested) if absorbed else 0


def _without_negative_variances(meat: Floats, fit: Estimates) -> Floats:
    """Cameron, Gelbach and Miller's repair, made to the coefficients' covariance as in fixest."""
    transform = fit._solution.transform[:, fit._solution.kept]
    variances, axes = np.linalg.eigh(transform.T @ meat @ transform)
    repair = np.linalg.solve(transform.T, axes * np.sqrt(np.maximum(-variances, 0)))
    return meat + repair @ repair.T  # type: ignore[no-any-return]
