"""The sufficient statistics of one regression a group."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.design import Batch, Design, Levels, drop_missing, grown
from streamreg.engine import Pass
from streamreg.kernels.compile import Codes, Floats
from streamreg.kernels.group_sums import (
    Work,
    accumulate_groups,
    find_starts,
    merge_groups,
    new_work,
    record_width,
    sort_rows,
)
from streamreg.kernels.workspace import workspace
from streamreg.moments.moments import Moments
from streamreg.sources import ArrowBatch, Request


class GroupMoments(Pass):
    """A record of sums for each combination of the ids of a model that has no categories."""

    label = Moments.label

    def __init__(self, design: Design) -> None:
        self.design, self.pooled = design, Moments(design)
        """Of all groups together. It checks and counts the rows, and names the columns."""
        self.levels, self.columns = Levels(design.rules.ids), len(design.products)
        self.records = np.zeros((0, record_width(self.columns)))
        self._copied_bytes = 0

    @property
    def request(self) -> Request:
        return replace(self.design.request, batches="long")

    @property
    def nbytes(self) -> int:
        return self.pooled.nbytes + self.records[: self.levels.count].nbytes + self._copied_bytes

    def fresh(self) -> GroupMoments:
        return GroupMoments(self.design)

    def update(self, arrow: ArrowBatch) -> None:
        self.pooled.add(batch := self.design.read(arrow))
        codes = self._encode(batch)
        if batch.keep.any():
            work, frequency = new_work(self.columns), self.design.rules.frequency
            accumulate_groups(*self._sorted(batch, codes, work), frequency, self.records, work)

    def _sorted(self, batch: Batch, codes: Codes, work: Work) -> tuple[Floats, Codes]:
        """The kept rows in the order of their groups, and where each group's rows end."""
        given = batch.view(weighted=False), batch.weights, codes
        for parts in (1, 2):
            # Arrow's pool reuses so large a block. Vectors run past the last row.
            shape, places = (
                (len(batch) + 8, parts, self.columns),
                np.zeros(self.levels.count, np.int32),
            )
            rows = np.frombuffer(pa.allocate_buffer(8 * math.prod(shape))).reshape(shape)
            find_starts(codes, batch.keep, places)
            if sort_rows(*given, places, workspace.tile(self.columns), work, rows):
                break
        self._copied_bytes = rows.nbytes // 2
        return rows, places

    def merge(self, later: GroupMoments) -> None:
        self.pooled.merge(later.pooled)
        places = self.levels.merge(later.levels)
        self._grow()
        merge_groups(self.records, later.records, places, self.columns)

    def _encode(self, batch: Batch) -> Codes:
        """Every row that passes `where` names its group, so that one with no usable row shows."""
        labels = [batch.data.column(name) for name in self.levels.names]
        named = np.ones(len(batch), bool) if batch.matches is None else batch.matches.copy()
        for column in labels:
            drop_missing(named, column)
        codes = np.empty(len(named), np.int32)
        self.levels.encode(labels, named, batch.start, codes)
        self._grow()
        return codes

    def _grow(self) -> None:
        self.records = grown(self.records, self.levels.count + 1)  # Vectors run past the last.

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "records": self.records[: self.levels.count]}
