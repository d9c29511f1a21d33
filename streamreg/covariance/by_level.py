"""The sum of the scores in each level of some columns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamreg.design.levels import Levels
from streamreg.kernels.compile import Codes, Floats, Integers
from streamreg.kernels.effect_sums import add_rows
from streamreg.solve.row_model import RowBlock, RowModel
from streamreg.solve.solution import Solution

_RUN = 1 << 14  # groups


class GroupScores:
    """A group is a combination of values in the named columns."""

    def __init__(self, names: Sequence[str], model: RowModel) -> None:
        self.names, self.groups = names, Levels(names)
        self.table = np.zeros((0, len(model.slots)))
        """By group and slot, with spare rows of zeros at the end."""

    def __len__(self) -> int:
        return self.groups.count

    def add(self, block: RowBlock) -> Codes:
        """Returns the group of each row."""
        codes = block.encode(self.groups)
        self._grow()
        scores = block.score if block.copies is None else block.score * block.copies
        block.cross_by_group(scores, codes, self.table)
        return codes

    def merge(self, later: GroupScores) -> None:
        codes = self.groups.absorb(later.groups)
        self._grow()
        add_rows(self.table, codes, later.table)

    def fingerprints(self, codes: Codes) -> Integers:
        return self.groups.fingerprints(codes)

    def in_runs(self, solution: Solution) -> Iterator[Floats]:
        """By group and coordinate of the solution, some thousands of groups at a time."""
        axes = solution.row_axes[:, : self.table.shape[1]].T
        for start in range(0, len(self), _RUN):
            yield self.table[start : min(start + _RUN, len(self))] @ axes

    def _grow(self) -> None:
        if len(self) > len(self.table):
            old, self.table = self.table, np.zeros((2 * len(self), self.table.shape[1]))
            self.table[: len(old)] = old

    def snapshot(self) -> dict[str, Any]:
        return {"groups": self.groups.snapshot(), "rows": self.table[: len(self)]}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.groups.restore(saved["groups"])
        self.table = saved["rows"]
