"""A row of sums for each group, in memory that follows the number of groups."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.kernels.compile import Codes, Mask
from streamreg.kernels.levels import add_rows
from streamreg.sources import Position
from streamreg.statistics.groups import Groups


class GroupTable:
    def __init__(self, names: Sequence[str], width: int) -> None:
        self.groups = Groups(names)
        self.rows = np.zeros((0, width))
        """By group, with spare rows of zeros at the end."""

    def encode(self, labels: Sequence[pa.Array], keep: Mask, start: Position) -> Codes:
        codes = np.empty(len(keep), np.int32)
        self.groups.encode(labels, keep, start, codes)
        self._make_room()
        return codes

    def merge(self, later: GroupTable) -> None:
        codes = self.groups.absorb(later.groups)
        self._make_room()
        add_rows(self.rows, codes, later.rows)

    def _make_room(self) -> None:
        if self.groups.count > len(self.rows):
            old, self.rows = self.rows, np.zeros((2 * self.groups.count, self.rows.shape[1]))
            self.rows[: len(old)] = old

    def snapshot(self) -> dict[str, Any]:
        return {"groups": self.groups.snapshot(), "rows": self.rows[: self.groups.count]}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.groups.restore(saved["groups"])
        self.rows = saved["rows"]
