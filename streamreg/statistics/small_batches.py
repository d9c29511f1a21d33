"""Adding a small batch of plain numbers in a few microseconds, with no pass and no merge."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.design.encoder import NO_CELLS, UNWEIGHTED, locate
from streamreg.design.kinds import FLOAT64_ROUNDING
from streamreg.errors import StreamregError
from streamreg.kernels import columns
from streamreg.kernels.accumulate import FEW_ROWS, TOO_LARGE, accumulate
from streamreg.kernels.compile import Floats, Integers
from streamreg.kernels.tiles import Frame
from streamreg.kernels.workspace import workspace
from streamreg.sources.frames import open_frame
from streamreg.statistics.moments import Moments

_FLOAT64 = np.dtype(np.float64)
_FLOAT64_ERRORS = np.array([[FLOAT64_ROUNDING], [0.0]])


class SmallBatches:
    """Changes `moments` in place. One chunk is added whole or not at all, so that is safe.

    `add` declines whatever is unusual, errors included, and leaves it to an ordinary pass.
    """

    def __init__(self, moments: Moments) -> None:
        self.moments, self._sums = moments, moments.products.sums
        self._columns, layout = len(moments.origin), moments.layout
        self._inputs = np.zeros((len(layout.inputs), columns.FIELDS), np.int64)
        self._frame = Frame(self._inputs, layout.multiplied, UNWEIGHTED, np.ones(0, bool), NO_CELLS)
        self._plan: object = None
        self._places = _places_in_matrix([each.factor.name for each in layout.inputs])
        self._width = 0 if self._places is None else int(self._places.max()) + 1

    @staticmethod
    def suits(moments: Moments) -> bool:
        rules = moments.layout.spec.rules
        plain_rows = rules.weights is None and rules.where is None and not rules.ids
        return plain_rows and not moments.slots.groups and moments.encoder.reads_in_place

    def add(self, data: Any) -> bool:
        if type(data) is tuple and len(data) == 2 and self._add_matrix(*data):
            return True
        if type(data) is pa.RecordBatch and self._add_batch(data):
            return True
        try:
            frame = open_frame(data)
            if frame is None or not 0 < frame.size < FEW_ROWS:
                return False
            (partition,) = frame.partitions(self.moments.encoder.request)
            batches = list(partition.batches())
        except StreamregError:
            return False
        return len(batches) == 1 and self._add_batch(batches[0].data)

    def _add_matrix(self, x: Any, y: Any) -> bool:
        if not (
            type(x) is type(y) is np.ndarray
            and x.dtype is y.dtype is _FLOAT64
            and x.ndim == 2
            and y.ndim == 1
            and len(x) == len(y) < FEW_ROWS
            and self._places is not None
            and x.shape[1] >= self._width
            and columns.locate_matrix(x, y, self._places, self._inputs)
        ):
            return False
        return self._add(len(y), self._places, _FLOAT64_ERRORS)

    def _add_batch(self, data: pa.RecordBatch) -> bool:
        plan = self.moments.encoder.plan_in_place(data.schema)
        if plan is None or data.num_rows >= FEW_ROWS:
            return False
        self._inputs[:] = plan.inputs
        _exported = locate(data, self._inputs)
        return self._add(data.num_rows, plan, plan.rounding)

    def _add(self, rows: int, plan: object, rounding: Floats) -> bool:
        frame = self._frame
        if len(frame.keep) != rows:
            frame = self._frame = frame._replace(keep=np.ones(rows, bool))
        tile, chunk = workspace.tile(self._columns), workspace.chunk(self._columns)
        outcome = accumulate(frame, self._sums, tile, chunk, False)
        kept = int(chunk.sums.item(0)) if rows else 0
        if kept < rows or outcome == TOO_LARGE:
            frame.keep[:] = True
        if outcome == TOO_LARGE:
            return False
        counts = self.moments.counts
        counts.rows += kept
        counts.observations += kept
        counts.dropped += rows - kept
        if plan is not self._plan and kept:
            self._plan, self.moments.rounding = plan, np.maximum(self.moments.rounding, rounding)
            self.moments.rounding[:, 0] = 0.0  # The constant is exact.
        return True


def _places_in_matrix(names: list[str]) -> Integers | None:
    """The column of X for each name in (X, y), with -1 for y."""
    known = {"y": -1} | {f"x{name[1:]}": int(name[1:]) for name in names if name[1:].isdecimal()}
    return np.array([known[name] for name in names]) if known.keys() >= {*names} else None
