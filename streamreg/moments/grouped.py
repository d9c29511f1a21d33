"""The sufficient statistics of one regression a group."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.design.batch import NO_CELLS, UNWEIGHTED, Batch, drop_missing
from streamreg.design.design import Encoder
from streamreg.design.levels import Levels
from streamreg.kernels.compile import Codes
from streamreg.kernels.group_sums import accumulate_groups, merge_groups, new_run, record_width
from streamreg.kernels.workspace import aligned_zeros, workspace
from streamreg.moments.moments import Moments
from streamreg.sources import ArrowBatch
from streamreg.sources.arrays import take

_MANY_COLUMNS, _CACHE_BYTES = 48, 8 << 20
_GROWTH = 4  # Spare records are never touched, so they take no memory.


class GroupMoments:
    """A record of sums for each combination of the ids of a model that has no categories."""

    def __init__(self, encoder: Encoder) -> None:
        self.pooled = Moments(encoder)
        """Of all groups together. It checks and counts the rows, and names the columns."""
        self.groups = Levels(encoder.layout.spec.rules.ids)
        self.columns = len(encoder.layout.products)
        self.records = np.zeros((0, record_width(self.columns)))

    def fresh(self) -> GroupMoments:
        return GroupMoments(self.pooled.encoder)

    def update(self, batch: ArrowBatch) -> None:
        encoded = self.pooled.encoder.encode(batch)
        self.pooled.add(encoded, NO_CELLS)
        codes = self._encode(batch, encoded)
        if (
            self.columns >= _MANY_COLUMNS
            and self.records[: self.groups.count].nbytes > _CACHE_BYTES
        ):
            # A group's rows then find its record in the cache, which repays copying them.
            order = np.argsort(codes, kind="stable")
            columns = [take(column, order) for column in batch.data.columns]
            together = ArrowBatch(pa.record_batch(columns, batch.data.schema.names), batch.start)
            encoded, codes = self.pooled.encoder.encode(together), codes[order]
        if self.groups.count:
            rows = encoded.view(weights=UNWEIGHTED), encoded.weights
            memory = workspace.tile(self.columns), new_run(self.columns)
            frequency = self.pooled.layout.spec.rules.frequency
            accumulate_groups(*rows, frequency, codes, self.records, *memory)

    def merge(self, later: GroupMoments) -> None:
        self.pooled.merge(later.pooled)
        places = self.groups.absorb(later.groups)
        self._make_room()
        merge_groups(self.records, later.records, places, self.columns)

    def _encode(self, batch: ArrowBatch, encoded: Batch) -> Codes:
        """Every row that passes `where` names its group, so that one with no usable row shows."""
        labels = [batch.data.column(name) for name in self.groups.names]
        named = np.ones(len(encoded.keep), bool) if encoded.matches is None else encoded.matches
        for column in labels:
            drop_missing(named, column)
        codes = np.empty(len(named), np.int32)
        self.groups.encode(labels, named, batch.start, codes)
        self._make_room()
        return codes

    def _make_room(self) -> None:
        # Vectors run past the last record in use.
        if self.groups.count >= len(old := self.records):
            self.records = aligned_zeros(_GROWTH * self.groups.count, old.shape[1])
            self.records[: len(old)] = old

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "records": self.records[: self.groups.count]}
