"""A table of small sums of products, one record for each code."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.design import Batch, grown
from streamreg.kernels.accumulate import LARGEST
from streamreg.kernels.cell_sums import NO_CATEGORIES
from streamreg.kernels.compile import Codes, Floats
from streamreg.kernels.group_sums import (
    OBSERVATIONS,
    ORIGIN,
    ORIGIN_WEIGHT,
    Work,
    accumulate_groups,
    find_starts,
    header_width,
    merge_groups,
    new_work,
    place,
    record_width,
    sort_rows,
)
from streamreg.kernels.origins import scale_sums
from streamreg.kernels.sparse_groups import accumulate_sparse_groups
from streamreg.kernels.sparse_rows import Compressed
from streamreg.kernels.tiles import BatchView
from streamreg.kernels.workspace import padded, workspace
from streamreg.moments.geometry import Geometry
from streamreg.storage import checked, require

SPARE_ROWS = 8


@dataclass
class Records:
    """`kernels.group_sums` has the layout. Properties are views by record, without the constant."""

    columns: int
    table: Floats
    count: int = 0
    copied_bytes: int = 0
    """Of the last batch, which was copied to be sorted."""
    _parts: int = 1

    @classmethod
    def zeros(cls, columns: int, count: int = 0) -> Records:
        result = cls(columns, np.zeros((0, record_width(columns))))
        result.extend(count)
        return result

    def extend(self, count: int) -> None:
        self.table, self.count = grown(self.table, count + 1), count  # Vectors run past the last.

    def copy(self) -> Records:
        return Records(self.columns, self.table[: self.count + 1].copy(), self.count)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "table": self.table[: self.count + 1]}

    @property
    def nbytes(self) -> int:
        return self.table[: self.count].nbytes

    @property
    def observations(self) -> Floats:
        return self.table[: self.count, OBSERVATIONS]

    @property
    def origins(self) -> Floats:
        return self.table[: self.count, ORIGIN + 1 : ORIGIN + self.columns]

    @property
    def extents(self) -> Floats:
        """The least values, then the greatest."""
        ends = self.table[: self.count, self.columns + 1 : 3 * self.columns - 1]
        return ends.reshape(self.count, 2, self.columns - 1).transpose(1, 0, 2)

    @property
    def sums(self) -> Floats:
        """By part, record and entry of the lower triangle, which does have the constant."""
        start, width = header_width(self.columns), self.table.shape[1]
        parts = self.table[: self.count, start:].reshape(self.count, 2, (width - start) // 2)
        return parts.transpose(1, 0, 2)[:, :, : place(self.columns, 0)]

    def about_zero(self, records: slice) -> Floats:
        """By record, the whole matrix in float64, as if its origins were zero."""
        index = np.arange(self.columns)
        later, earlier = np.maximum.outer(index, index), np.minimum.outer(index, index)
        matrices, origins = (
            self.sums[0, records][:, later * (later + 1) // 2 + earlier],
            self.origins[records],
        )
        matrices[:, 1:] += origins[:, :, None] * matrices[:, :1]
        matrices[:, :, 1:] += origins[:, None] * matrices[:, :, :1]
        return matrices

    def geometry(self, record: int) -> Geometry:
        """About the record's origins."""
        size = padded(self.columns)
        lower, sums = np.tril_indices(self.columns), np.zeros((2, size, size))
        sums[:, lower[0], lower[1]] = sums[:, lower[1], lower[0]] = self.sums[:, record]
        return Geometry.of(sums)

    def add(self, batch: Batch, codes: Codes, frequency: bool, pooled_origin: Floats) -> None:
        """A sparse column that is not far from zero among all rows keeps the origin 0."""
        if not batch.sparse:
            self.add_view(batch.view(weighted=False), batch.weights, codes, frequency)
            return
        rows, _, filled = batch.nonzeros(NO_CATEGORIES, pooled_origin)
        weights = np.where(batch.keep, batch.weights if len(batch.weights) else 1.0, 0.0)
        self.add_sparse(rows, pooled_origin, filled, weights, codes, frequency)

    def add_sparse(
        self,
        rows: Compressed,
        origin: Floats,
        filled: int,
        weights: Floats,
        codes: Codes,
        frequency: bool = False,
    ) -> None:
        """As `accumulate_sparse_groups`, without the rows of weight 0."""
        kept, work = np.flatnonzero(weights), np.zeros((4, self.columns))
        order = kept[np.argsort(codes[kept], kind="stable")]
        given = rows, origin, filled, weights, order, np.bincount(codes[kept]).cumsum()
        accumulate_sparse_groups(*given, frequency, self.table, work)

    def add_view(
        self, view: BatchView, weights: Floats, codes: Codes, frequency: bool = False
    ) -> None:
        work = new_work(self.columns)
        accumulate_groups(*self.sorted(view, weights, codes, work), frequency, self.table, work)

    def sorted(
        self, view: BatchView, weights: Floats, codes: Codes, work: Work
    ) -> tuple[Floats, Codes]:
        """The kept rows in the order of their codes, and where each code's rows end."""
        # Arrow's pool reuses so large a block. Vectors run past the last row.
        shape = len(codes) + SPARE_ROWS, self._parts, self.columns
        places = np.zeros(self.count, np.int32)
        rows = np.frombuffer(pa.allocate_buffer(8 * math.prod(shape))).reshape(shape)
        find_starts(codes, view.keep, places)
        given = view, weights, codes, places
        if not sort_rows(*given, workspace.tile(self.columns), work, rows):
            self._parts = 2
            return self.sorted(view, weights, codes, work)
        self.copied_bytes = rows.nbytes // 2
        return rows, places

    def merge(self, later: Records, places: Codes) -> None:
        merge_groups(self.table, later.table, places, self.columns)

    def discount(self, factor: float, frequency: bool) -> None:
        scale_sums(self.sums, factor)
        # A weight of zero would say that the record has no rows.
        weights = self.table[:, ORIGIN_WEIGHT]
        weights[:] = np.where(weights > 0, np.maximum(weights * factor, np.finfo(float).tiny), 0)
        self.observations[:] *= factor if frequency else 1.0

    def snapshot(self) -> dict[str, Any]:
        return {
            "observations": self.observations,
            "origin_weights": self.table[: self.count, ORIGIN_WEIGHT],
            "origins": self.origins,
            "extents": self.extents,
            "sums": self.sums,
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Into a table of as many records."""
        for name, view in self.snapshot().items():
            view[:] = checked(saved[name], view.shape, f"the {name} of its groups")
        is_sane = np.abs(self.origins).max(initial=0) <= LARGEST
        require(is_sane and self.observations.min(initial=0) >= 0, "the sums of its groups")


def kept_rows(batch: Batch) -> Floats:
    """By row, part and dense column, with the weight in place of the constant."""
    columns, codes = len(batch.multiplied), np.zeros(len(batch), np.int32)
    given = batch.view(weighted=False), batch.weights, codes, new_work(columns)
    rows, ends = Records.zeros(columns, 1).sorted(*given)
    return rows[: ends[0]]
