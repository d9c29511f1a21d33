"""The rows and the weighted sum of each slot, in each level of one fixed effect."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamreg.kernels.cell_sums import Sparse
from streamreg.kernels.compile import Codes, Floats, Integers
from streamreg.kernels.effect_sums import SPARE_ROWS, add_by_level, merge_levels
from streamreg.kernels.origins import scale_sums
from streamreg.kernels.tiles import BatchView
from streamreg.kernels.workspace import workspace


class EffectSums:
    def __init__(self) -> None:
        self.levels = 0
        self.table = np.zeros((2, 0, 0))
        """By part, level and slot, about the origin of the products. Later rows are zero."""
        self._rows = np.zeros(0, np.int64)

    @property
    def rows(self) -> Integers:
        return self._rows[: self.levels]

    @property
    def sums(self) -> Floats:
        """By level and slot, rounded to float64. Slot 0 has the level's weight."""
        return self.table[0, : self.levels]

    @property
    def weights(self) -> Floats:
        """Of each level, to divide by: 1 for a level with no rows."""
        return np.where(self.rows > 0, self.sums[:, 0], 1.0)

    def copy(self) -> EffectSums:
        result = copy.copy(self)
        used = self.levels + SPARE_ROWS
        result.table, result._rows = self.table[:, :used].copy(), self._rows[:used].copy()
        return result

    def extend(self, levels: int, slots: int) -> None:
        _, room, width = self.table.shape
        if levels + SPARE_ROWS > room or slots > width:
            room = max(room, levels + SPARE_ROWS, 3 * self.levels // 2)
            table, rows = np.zeros((2, room, slots)), np.zeros(room, np.int64)
            table[:, : self.levels, :width] = self.table[:, : self.levels]
            rows[: self.levels] = self.rows
            self.table, self._rows = table, rows
        self.levels = levels

    def add(self, view: BatchView, sparse: Sparse, origin: Floats, codes: Codes) -> None:
        buffers = workspace.tile(len(origin)), workspace.by_row(len(origin))
        add_by_level(view, sparse, origin, *buffers, codes, self.table, self._rows)

    def move(self, slots: Integers, origin: Floats, target: Floats) -> None:
        if (origin != target).any():
            old, self.table = self.table, np.zeros(self.table.shape)
            same = np.arange(self.levels, dtype=np.int32), np.arange(len(slots))
            merge_levels(self.table, target, old, slots, origin, *same)

    def merge(
        self,
        later: EffectSums,
        slots: Integers,
        origins: tuple[Floats, Floats],
        codes: Codes,
        places: Integers,
    ) -> None:
        """`origins` are this one's and that of `later`, whose `slots` go to `places`."""
        merge_levels(self.table, origins[0], later.table, slots, origins[1], codes, places)
        self._rows[codes] += later.rows

    def scale(self, factor: float) -> None:
        scale_sums(self.table, factor)

    def snapshot(self) -> dict[str, Any]:
        return {"rows": self.rows, "sums": self.table[:, : self.levels]}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self._rows[: self.levels] = saved["rows"]
        if self.levels:
            self.table[:, : self.levels] = saved["sums"]
