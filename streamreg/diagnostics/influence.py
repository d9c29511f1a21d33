"""The rows with the largest Cook's distance."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamreg.inference.row_results import cooks_distance
from streamreg.inference.rows import RowBlock
from streamreg.inference.tables import table_of
from streamreg.kernels.compile import Integers
from streamreg.sources import Position
from streamreg.statistics.extremes import Largest

_LISTED = 10
_NUMBERS = ("leverage", "standardized", "residual")


class _Row(NamedTuple):
    start: Position
    place: int
    numbers: list[float]


class Influence:
    def __init__(self) -> None:
        self._top = Largest[_Row](_LISTED)
        self.pinned = 0
        """Rows of leverage 1, which have no Cook's distance."""
        self.most_leverage = 0.0
        """Among the other rows."""

    def update(self, block: RowBlock) -> None:
        def describe(rows: Integers) -> list[_Row]:
            numbers = np.column_stack([getattr(block, name)[rows] for name in _NUMBERS])
            pairs = zip(rows.tolist(), numbers.tolist(), strict=True)
            return [_Row(block.batch.start, *pair) for pair in pairs]

        self._top.update(cooks_distance(block), describe)
        self.pinned += int(np.count_nonzero(block.leverage == 1))
        greatest = np.fmax.reduce(block.leverage, initial=0.0)
        if greatest == 1:
            greatest = block.leverage.max(initial=0.0, where=block.leverage < 1)
        self.most_leverage = max(self.most_leverage, float(greatest))

    def merge(self, later: Influence) -> None:
        self._top.merge(later._top)
        self.pinned += later.pinned
        self.most_leverage = max(self.most_leverage, later.most_leverage)

    def table(self) -> pa.Table:
        """Some sources must count the rows before a position, so only these are asked for."""
        rows = [row for _, row in self._top.entries]
        numbers = np.array([row.numbers for row in rows]).reshape(-1, len(_NUMBERS))
        files = [row.start.file_of(row.place) for row in rows]
        return table_of(
            file=files if all(files) else pa.nulls(len(rows), pa.string()),
            row=np.array([row.start.row(row.place) for row in rows], np.int64),
            cooks_distance=np.array([distance for distance, _ in self._top.entries]),
            **dict(zip(_NUMBERS, numbers.T, strict=True)),
        )
