"""The pass over a fit's scores, and their sums by level."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamreg.covariance.base import Covariance, Sandwich
from streamreg.covariance.group_scores import group_scores
from streamreg.design import Levels, drop_missing, grown
from streamreg.engine import Pass, Runner
from streamreg.errors import DataError, ModelError
from streamreg.kernels.compile import Codes, Floats, Mask
from streamreg.kernels.effect_sums import add_rows
from streamreg.moments import GroupMoments
from streamreg.solve import RowBlock, RowModel, Solution, Tally
from streamreg.sources import ArrowBatch, Position, Request, Source, Use
from streamreg.storage import checked, is_count, require

_RUN = 1 << 14  # levels


class MissingIds(DataError):
    """Some of the fitted rows lack a column that the covariance needs."""


def estimate(
    covariance: Covariance, solutions: Sequence[Solution], source: Source, runner: Runner
) -> list[Sandwich]:
    return sandwiches(covariance, gather(covariance, solutions, source, runner), solutions)


def gather(
    covariance: Covariance, solutions: Sequence[Solution], source: Source, runner: Runner
) -> list[list[Any]]:
    """The sums of each solution, in one pass. The rows are checked against the first."""
    require_order(covariance, source)
    row_models = list(map(covariance.row_model, solutions))
    return runner.fold(Scores(covariance, row_models), source).checked(solutions[0])


def require_order(covariance: Covariance, source: Source) -> None:
    if covariance.needs_order and not source.current().has_order:
        raise ModelError("This data has no order of rows to count lags in. Name a column in time=.")


def sandwiches(
    covariance: Covariance, sums: Sequence[Sequence[Any]], solutions: Sequence[Solution]
) -> list[Sandwich]:
    return [replace(each, kind=covariance) for each in map(covariance.sandwich, sums, solutions)]


def coarser_codes(levels: Levels, groups: Levels, used: Mask) -> Codes:
    """The level of each used group, which has the same columns or more."""
    by_name, codes = (
        dict(zip(groups.names, groups.values, strict=True)),
        np.empty(len(used), np.int32),
    )
    levels.encode([by_name[name] for name in levels.names], used, Position(None, 0), codes)
    return codes


class Scores(Pass):
    label = "Standard errors"

    def __init__(self, covariance: Covariance, row_models: Sequence[RowModel]) -> None:
        self._covariance, self._row_models = covariance, row_models
        self._reading = row_models[0].fork()
        self.sums = list(map(covariance.empty_sums, row_models))
        self.tally, self.lacks_ids = Tally(), False
        self.parts: list[Any] = [part for sums in self.sums for part in sums]
        self.is_bulky = any(getattr(part, "is_bulky", False) for part in self.parts)
        self.identity = "scores" if all(hasattr(part, "snapshot") for part in self.parts) else None

    @property
    def request(self) -> Request:
        return self._reading.design.sparse_request(dict.fromkeys(self._covariance.ids, Use.LABEL))

    @property
    def nbytes(self) -> int:
        return sum(getattr(part, "nbytes", 0) for part in self.parts)

    def fresh(self) -> Scores:
        return Scores(self._covariance, [self._reading, *self._row_models[1:]])

    def update(self, arrow: ArrowBatch) -> None:
        for part in self._reading.slices(arrow):
            self._add(self._reading.read(part))

    def _add(self, first: RowBlock) -> None:
        self.tally += Tally.of(first)
        identified = first.keep.copy()
        for name in self._covariance.ids:
            drop_missing(identified, first.batch.data.column(name))
        self.lacks_ids |= not np.array_equal(identified, first.keep)
        if identified.any() and not self.lacks_ids:
            others = (RowBlock(each, first.rows) for each in self._row_models[1:])
            for sums, block in zip(self.sums, (first, *others), strict=True):
                self._covariance.add(sums, block)

    def merge(self, later: Scores) -> None:
        self.tally += later.tally
        self.lacks_ids |= later.lacks_ids
        for mine, theirs in zip(self.parts, later.parts, strict=True):
            mine.merge(theirs)

    def checked(self, first: Solution) -> list[list[Any]]:
        """The sums, if they are of the rows that the first solution was fitted on."""
        self.tally.require_fitted(first, self._row_models[0])
        if self.lacks_ids:
            ids = self._covariance.ids
            raise MissingIds(f"Some of the fitted rows have no {' or no '.join(ids)}.")
        return self.sums

    def snapshot(self) -> dict[str, Any]:
        parts = [part.snapshot() for part in self.parts]
        return {"tally": vars(self.tally), "lacks_ids": self.lacks_ids, "parts": parts}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.tally, self.lacks_ids = Tally(**saved["tally"]), saved["lacks_ids"] is True
        require(is_count(self.tally.rows) and isinstance(self.tally.sse, float), "its tally")
        for part, each in zip(self.parts, saved["parts"], strict=True):
            part.restore(each)


class LevelScores:
    """A level is a combination of values in the named columns. Memory follows their number."""

    def __init__(self, names: Sequence[str], row_model: RowModel) -> None:
        self.names, self.levels = names, Levels(names)
        self.table = np.zeros((0, len(row_model.slots)))
        """By level and slot, with spare rows of zeros at the end."""

    def __len__(self) -> int:
        return self.levels.count

    @property
    def nbytes(self) -> int:
        return self.table[: len(self)].nbytes

    def add(self, block: RowBlock) -> Codes:
        """Returns the level of each row."""
        codes = self.levels.codes_of(block.batch)
        self.table = grown(self.table, len(self))
        scores = (
            block.scaled_residual if block.copies is None else block.scaled_residual * block.copies
        )
        block.cross_by_group(scores, codes, self.table)
        return codes

    def add_groups(self, groups: GroupMoments, solution: Solution) -> tuple[Codes, Any, Any]:
        """With no pass. Returns each group's level, then the pairs of a `GroupScores`."""
        found = group_scores(groups, solution)
        codes = coarser_codes(self.levels, groups.levels, found.used)
        self.table = grown(self.table, len(self))
        add_rows(self.table, codes[found.used], found.table[found.used])
        return codes, found.groups, found.levels

    def merge(self, later: LevelScores) -> None:
        codes = self.levels.merge(later.levels)
        self.table = grown(self.table, len(self))
        add_rows(self.table, codes, later.table)

    def in_runs(self, solution: Solution) -> Iterator[Floats]:
        """By level and coordinate of the solution, some thousands of levels at a time."""
        axes = solution.row_axes[:, : self.table.shape[1]].T
        for start in range(0, len(self), _RUN):
            yield self.table[start : min(start + _RUN, len(self))] @ axes

    def snapshot(self) -> dict[str, Any]:
        return {"groups": self.levels.snapshot(), "rows": self.table[: len(self)]}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.levels.restore(saved["groups"])
        self.table = checked(saved["rows"], (len(self), self.table.shape[1]), "a table of levels")
