"""The sum of the scores in each level of some columns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamreg.design.levels import Levels, grown
from streamreg.kernels.compile import Codes, Floats
from streamreg.kernels.effect_sums import add_rows
from streamreg.solve.row_model import RowBlock, RowModel
from streamreg.solve.solution import Solution
from streamreg.storage.archive import checked

_RUN = 1 << 14  # levels


class LevelScores:
    """A level is a combination of values in the named columns. Memory follows their number."""

    def __init__(self, names: Sequence[str], model: RowModel) -> None:
        self.names, self.levels = names, Levels(names)
        self.table = np.zeros((0, len(model.slots)))
        """By level and slot, with spare rows of zeros at the end."""

    def __len__(self) -> int:
        return self.levels.count

    def add(self, block: RowBlock) -> Codes:
        """Returns the level of each row."""
        codes = block.encode(self.levels)
        self.table = grown(self.table, len(self))
        scores = block.score if block.copies is None else block.score * block.copies
        block.cross_by_group(scores, codes, self.table)
        return codes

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
