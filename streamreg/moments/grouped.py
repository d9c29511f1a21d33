"""The sufficient statistics of one regression a group."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.design import Batch, Design, Levels, drop_missing, grown
from streamreg.engine import Pass
from streamreg.kernels.compile import Codes
from streamreg.kernels.group_sums import accumulate_groups, merge_groups, new_run, record_width
from streamreg.kernels.workspace import workspace
from streamreg.moments.moments import Moments
from streamreg.sources import ArrowBatch, Request
from streamreg.sources.arrays import take

_MANY_COLUMNS, _CACHE_BYTES = 48, 8 << 20


class GroupMoments(Pass):
    """A record of sums for each combination of the ids of a model that has no categories."""

    label = Moments.label

    def __init__(self, design: Design) -> None:
        self.design, self.pooled = design, Moments(design)
        """Of all groups together. It checks and counts the rows, and names the columns."""
        self.levels, self.columns = Levels(design.rules.ids), len(design.products)
        self.records = np.zeros((0, record_width(self.columns)))

    @property
    def request(self) -> Request:
        return self.design.request

    @property
    def nbytes(self) -> int:
        return self.pooled.nbytes + self.records[: self.levels.count].nbytes

    def fresh(self) -> GroupMoments:
        return GroupMoments(self.design)

    def update(self, arrow: ArrowBatch) -> None:
        self.pooled.add(batch := self.design.read(arrow))
        codes = self._encode(batch)
        if (
            self.columns >= _MANY_COLUMNS
            and self.records[: self.levels.count].nbytes > _CACHE_BYTES
        ):
            # A group's rows then find its record in the cache, which repays copying them.
            order = np.argsort(codes, kind="stable")
            columns = [take(column, order) for column in arrow.data.columns]
            together = ArrowBatch(pa.record_batch(columns, arrow.data.schema.names), arrow.start)
            batch, codes = self.design.read(together), codes[order]
        if self.levels.count:
            rows = batch.view(weighted=False), batch.weights, self.design.rules.frequency
            memory = workspace.tile(self.columns), new_run(self.columns)
            accumulate_groups(*rows, codes, self.records, *memory)

    def merge(self, later: GroupMoments) -> None:
        self.pooled.merge(later.pooled)
        places = self.levels.merge(later.levels)
        self._grow()
        merge_groups(self.records, later.records, places, self.columns)

    def _encode(self, batch: Batch) -> Codes:
        """Every row that passes `where` names its group, so that one with no usable row shows."""
        labels = [batch.data.column(name) for name in self.levels.names]
        named = np.ones(len(batch), bool) if batch.matches is None else batch.matches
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
