"""Clustered errors: meat = Σ over clusters of d·dᵀ, with fixest's factors.

For CR1, d is the sum of the cluster's scores. For CR3 it is how far the coordinates move when the
cluster is left out.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, Literal

import numpy as np

from streamreg.covariance.base import Covariance, Sandwich
from streamreg.covariance.cluster_blocks import ClusterBlocks
from streamreg.covariance.cluster_products import ClusterProducts
from streamreg.covariance.pair_scores import PairScores
from streamreg.covariance.scores import LevelScores
from streamreg.design import Layout, Levels, RowRules
from streamreg.errors import DataError, ModelError
from streamreg.formula import Model
from streamreg.kernels.compile import Codes, Integers, Mask
from streamreg.moments import GroupMoments
from streamreg.solve import RowBlock, RowModel, Solution, require_plain
from streamreg.storage import checked

_ONE_STEP = "The jackknife takes one step of reweighted least squares without each cluster."


@dataclass(frozen=True, init=False)
class Cluster(Covariance):
    """Errors that may be correlated among rows with the same value in either of the columns.

    With two columns, `adjust` says whether the factor G / (G − 1) counts the clusters of "each"
    part of the covariance, or always takes the "smallest" count. The default is "each", as in
    Petersen's results and R's sandwich, and with fixed effects "smallest", as in fixest.

    `kind="CR3"` is the jackknife, which leaves out one cluster at a time. It is the safer choice
    where clusters are few or unequal. Its default `adjust` is "smallest", as in pyfixest.
    """

    columns: tuple[str, ...]
    adjust: Literal["each", "smallest"] | None
    kind: str

    def __init__(
        self, *columns: str, adjust: Literal["each", "smallest"] | None = None, kind: str = "CR1"
    ) -> None:
        if not all(isinstance(c, str) for c in columns) or len(set(columns)) not in (1, 2):
            raise ModelError(f"Cluster takes the names of one or two columns, not {columns!r}.")
        if adjust not in (None, "each", "smallest"):
            raise ModelError(f"adjust must be 'each' or 'smallest', not {adjust!r}.")
        if (spelled := str(kind).upper().replace("CRV", "CR")) not in ("CR1", "CR3"):
            raise ModelError(f"The kind of clustered errors is 'CR1' or 'CR3', not {kind!r}.")
        object.__setattr__(self, "kind", spelled)
        object.__setattr__(self, "columns", tuple(dict.fromkeys(columns)))
        object.__setattr__(self, "adjust", adjust)

    @property
    def ids(self) -> tuple[str, ...]:
        return self.columns

    @property
    def options(self) -> dict[str, Any]:
        return {"adjust": self.adjust, "kind": self.kind}

    def require_supported(self, model: Model, rules: RowRules) -> None:
        if self.kind == "CR3":
            require_plain(model, "CR3", effects=True)

    def row_model(self, solution: Solution) -> RowModel:
        return RowModel.of(solution, scores=self.kind == "CR3")

    def empty_sums(self, row_model: RowModel) -> list[Any]:
        """The sums by each column and by both, then the nestings that the data must settle."""
        ways = (way for count in (1, 2) for way in combinations(self.columns, count))
        _, in_doubt = self._nested_by_name(row_model.design)
        nestings = (
            Nesting(effect, column, row_model.effect_sizes[effect])
            for effect, column in product(in_doubt, range(len(self.columns)))
        )
        if self.kind == "CR1":
            scores = ((PairScores if way[1:] else LevelScores)(way, row_model) for way in ways)
            return [*scores, *nestings]
        effects = columns_of_effects(row_model.design)
        tables = (
            ClusterProducts(w, row_model, all({*w} <= each for each in effects)) for w in ways
        )
        return [*tables, *nestings]

    def add(self, sums: Sequence[Any], block: RowBlock) -> None:
        tables, nestings = self._split(sums)
        codes = [table.add(block) for table in tables]
        for nesting in nestings:
            column = nesting.column
            nesting.add(block.effect_levels, tables[column].levels, codes[column], block.keep)

    def sandwich(self, sums: Sequence[Any], solution: Solution) -> Sandwich:
        tables, nestings = self._split(sums)
        if (fewest := min(map(len, tables))) < 2:
            lone = next(table.names[0] for table in tables if len(table) < 2)
            raise DataError(f"Clustering needs two clusters, but {lone} has one.")
        sizes = solution.effect_sizes
        is_jackknife = self.kind == "CR3"
        smallest = self.adjust == "smallest" if self.adjust else bool(sizes) or is_jackknife
        meat, unknown = np.zeros((2, solution.rank, solution.rank))
        for table, sign in zip(tables, (1, 1, -1), strict=False):
            count = fewest if smallest else len(table)
            if isinstance(table, LevelScores):
                part = sum(scores.T @ scores for scores in table.in_runs(solution))
            else:
                part, lost = ClusterBlocks(table).jackknife()
                unknown += lost
            meat += sign * count / (count - 1) * part

        # An effect within the clusters costs no degrees of freedom, as in fixest and reghdfe.
        nested, _ = self._nested_by_name(solution.design)
        nested |= {nesting.effect for nesting in nestings if nesting.holds}
        factor = (solution.nobs - 1) / solution.df_sparing(nested)
        ways = (f"{each.names[0]} ({len(each):,})" for each in tables[: len(self.columns)])
        result = Sandwich(
            f"{'CR3, ' * is_jackknife}clustered by {' and '.join(ways)}",
            factor * meat,
            fewest - 1,
            factor * fewest / (fewest - 1),
            unknown if unknown.any() else None,
            note=_ONE_STEP if is_jackknife and solution.problem.is_linearized else "",
            allows_dependence=True,
        )
        return result.repaired() if len(tables) > 1 else result

    def sums_of_groups(self, groups: GroupMoments, solution: Solution) -> list[Any]:
        """With no pass, from the moments of each combination of this kind's columns."""
        sums = self.empty_sums(self.row_model(solution))
        tables, nestings = self._split(sums)
        found = [table.add_groups(groups, solution) for table in tables]
        for nesting in nestings:
            codes, paired, levels = found[nesting.column]
            nesting.update(levels, codes[paired].astype(np.int64) + 1)
        return sums

    def _split(
        self, sums: Sequence[Any]
    ) -> tuple[Sequence[LevelScores | ClusterProducts], Sequence[Nesting]]:
        ways = 2 ** len(self.columns) - 1
        return sums[:ways], sums[ways:]

    def _nested_by_name(self, layout: Layout) -> tuple[set[int], list[int]]:
        """The effects that lie within a cluster by their names alone, and those that may."""
        effects = columns_of_effects(layout)
        nested = {index for index, names in enumerate(effects) if names & {*self.columns}}
        # Like fixest, ask the data only if some cluster is not itself a fixed effect.
        settled = all({column} in effects for column in self.columns)
        return nested, [] if settled else sorted({*range(len(effects))} - nested)


def columns_of_effects(layout: Layout) -> list[set[str | None]]:
    return [{factor.expression.column for factor in each} for each in layout.effects]


class Nesting:
    """Whether each level of a fixed effect lies within one cluster of a column."""

    def __init__(self, effect: int, column: int, levels: int) -> None:
        self.effect, self.column, self.holds = effect, column, True
        self.clusters = np.zeros(levels, np.int64)
        """By level, the fingerprint of its cluster, or 0 before it has a row."""

    def add(self, levels: Codes, clusters: Levels, codes: Codes, keep: Mask) -> None:
        """`levels` are by effect and row, and `codes` has each row's cluster."""
        if self.holds:
            self.update(levels[self.effect][keep], clusters.fingerprints(codes[keep]))

    def update(self, levels: Codes | Integers, clusters: Integers) -> None:
        before = self.clusters[levels]
        self.clusters[levels] = np.where(before == 0, clusters, before)
        self.holds = bool((self.clusters[levels] == clusters).all())

    def merge(self, later: Nesting) -> None:
        self.holds &= later.holds
        if self.holds:
            seen = np.flatnonzero(later.clusters)
            self.update(seen, later.clusters[seen])

    def snapshot(self) -> dict[str, Any]:
        return {"holds": self.holds, "clusters": self.clusters}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.holds = saved["holds"] is True
        self.clusters = checked(saved["clusters"], self.clusters.shape, "clusters", np.int64)
