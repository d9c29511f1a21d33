"""The sufficient statistics of least squares: the first pass over the data."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, cast

import numpy as np

from streamreg.design.encoder import UNWEIGHTED, Encoded, Encoder
from streamreg.design.layout import Layout
from streamreg.errors import DataError
from streamreg.kernels import accumulate as dense
from streamreg.kernels.cells import accumulate_cells
from streamreg.kernels.compile import Codes, Floats
from streamreg.kernels.origins import merge_sums, scale_sums
from streamreg.kernels.rows import expand
from streamreg.kernels.workspace import padded, workspace
from streamreg.sources import Batch
from streamreg.statistics.slots import Slots

# The least share of a column's square that the others must leave unexplained for float64 sums to
# keep ten digits. An error is amplified by the root of a predictor's share times the response's.
_PREDICTOR_MARGIN, _RESPONSE_MARGIN = 1e-2, 1e-5


@dataclass
class Counts:
    rows: int = 0
    """Rows that were used."""
    observations: float = 0
    """The same, but with frequency weights their sum."""
    dropped: int = 0
    """Rows that passed `where` and were not used, those of the next two counts included."""
    outside_domain: int = 0
    weightless: int = 0
    log_weights: float = 0.0

    @property
    def nobs(self) -> int:
        # Only counts that have been discounted can be fractions.
        whole = int(self.observations)
        return whole if whole == self.observations else cast(int, self.observations)

    def __add__(self, other: Counts) -> Counts:
        return Counts(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


class Moments:
    """Double-double sums of products among the slots, about an origin near their means."""

    def __init__(self, encoder: Encoder, slots: Slots | None = None) -> None:
        self.encoder = encoder
        self.layout: Layout = encoder.layout
        self.slots = slots or Slots(self.layout)
        columns = len(self.layout.products)
        self.counts = Counts()
        self.matrix = np.zeros((2, padded(len(self.slots)), padded(len(self.slots))))
        """Only the lower triangle of the first len(slots) rows has meaning."""
        self.origin = np.zeros(columns)
        self.extent = np.array([[np.inf], [-np.inf]]).repeat(columns, axis=1)
        self.rounding = np.zeros((2, columns))
        self._margins = np.full(columns, _PREDICTOR_MARGIN)
        response = self.layout.column_of_factor(self.layout.spec.model.response)
        self._margins[[0, response]] = _RESPONSE_MARGIN
        self._expect_ill = False

    def fresh(self) -> Moments:
        return Moments(self.encoder)

    def copy(self) -> Moments:
        result = self.disposable()
        result.slots, result.counts = self.slots.copy(), copy.copy(self.counts)
        result.extent = self.extent.copy()
        return result

    def disposable(self) -> Moments:
        """A copy of as much as being merged into another would use up."""
        result = copy.copy(self)
        result.matrix, result.origin = self.matrix.copy(), self.origin.copy()
        return result

    def update(self, batch: Batch) -> None:
        encoded = self.encoder.encode(batch)
        self.add(encoded, self.slots.encode(encoded), encoded.weights)

    def add(self, encoded: Encoded, cells: Codes, weights: Floats) -> None:
        self._make_room()
        frame, columns = encoded.frame(cells, weights), len(self.origin)
        sums = dense.Sums(self.matrix, self.slots.table, self.origin, self.extent, self._margins)
        tile = workspace.tile(columns)
        outcome = dense.accumulate(frame, sums, tile, workspace.chunk(columns), self._expect_ill)
        if outcome == dense.TOO_LARGE:
            raise too_large(encoded, cells, self.slots)
        self._expect_ill = outcome == dense.ILL_CONDITIONED
        rows = int(np.count_nonzero(encoded.keep))
        if rows and self.layout.groupings:
            accumulate_cells(frame, self.slots.sparse, sums, tile, workspace.by_row(columns))
        if rows:
            self.rounding = np.maximum(self.rounding, encoded.rounding)
        self._count(encoded, rows)

    def _count(self, encoded: Encoded, rows: int) -> None:
        counts = self.counts
        counts.rows += rows
        counts.dropped += int(len(encoded.keep) - rows - encoded.filtered)
        counts.outside_domain += int(encoded.outside_domain)
        counts.weightless += int(encoded.weightless)
        if self.layout.spec.rules.frequency:
            counts.observations += float(encoded.weights[encoded.keep].sum())
        else:
            counts.observations += rows
            if len(encoded.weights):
                counts.log_weights += float(np.log(encoded.weights[encoded.keep]).sum())

    def merge(self, later: Moments) -> None:
        """Add `later`, which this uses up."""
        places, _ = self.slots.absorb(later.slots)
        self._make_room()
        if later.counts.rows:
            own = self.matrix, self.slots.table, self.origin
            theirs = later.matrix, later.slots.table, later.origin
            merge_sums(*own, *theirs, places, np.empty_like(self.origin))
        np.minimum(self.extent[0], later.extent[0], out=self.extent[0])
        np.maximum(self.extent[1], later.extent[1], out=self.extent[1])
        self.rounding = np.maximum(self.rounding, later.rounding)
        self.counts += later.counts

    def discount(self, factor: float) -> None:
        """Multiply the weight of every row so far."""
        scale_sums(self.matrix, factor)
        if self.layout.spec.rules.frequency:
            self.counts.observations *= factor
        else:
            self.counts.log_weights += self.counts.rows * math.log(factor)

    def symmetric(self) -> Floats:
        """The whole matrix, padded with zeros."""
        size = len(self.slots)
        result = np.zeros((2, padded(size), padded(size)))
        for part, stored in zip(result, self.matrix, strict=True):
            lower = stored[:size, :size]
            part[:size, :size] = np.where(np.tri(size, dtype=bool), lower, lower.T)
        return result

    def _make_room(self) -> None:
        room = self.matrix.shape[1]
        if len(self.slots) > room:
            size = padded(len(self.slots) * 9 // 8)
            self.matrix, old = np.zeros((2, size, size)), self.matrix
            self.matrix[:, :room, :room] = old

    def snapshot(self) -> dict[str, Any]:
        size = len(self.slots)
        return {
            "slots": self.slots.snapshot(),
            "counts": dict(vars(self.counts)),
            "sums": self.matrix[:, :size, :size][:, np.tri(size, dtype=bool)],
            "origin": self.origin,
            "extent": self.extent,
            "rounding": self.rounding,
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.slots.restore(saved["slots"])
        self._make_room()
        size = len(self.slots)
        self.matrix[:, :size, :size][:, np.tri(size, dtype=bool)] = saved["sums"]
        self.counts = Counts(**saved["counts"])
        self.origin, self.extent, self.rounding = (
            saved[k] for k in ("origin", "extent", "rounding")
        )


def too_large(encoded: Encoded, cells: Codes, slots: Slots) -> DataError:
    """The error for a batch with an infinity, or with values whose squares could overflow."""
    layout, columns = slots.layout, len(encoded.products)
    values = np.empty((columns, len(encoded.keep)))
    frame, tile = encoded.frame(cells, UNWEIGHTED), workspace.tile(columns)
    expand(frame, slots.sparse, np.zeros(columns), tile, values)
    beyond = ~(np.abs(values) <= dense.LARGEST)
    if not beyond.any():
        return DataError(
            f"The weights in {encoded.start.file or 'the data'} are so large that sums of "
            "squares would overflow. Rescale them."
        )
    row = int(beyond.any(axis=0).argmax())
    # Of the columns that are too large, the one with the fewest factors is the cause.
    column = min(np.flatnonzero(beyond[:, row]), key=lambda j: len(layout.products[j]))
    value, place = values[column, row], encoded.start.describe(row)
    if np.isfinite(value):
        return DataError(
            f"Column {layout.name(column)!r} is {value:.3g} in {place}. Beyond "
            f"{dense.LARGEST:g} sums of squares can overflow, so rescale it."
        )
    return DataError(
        f"Column {layout.name(column)!r} is infinite in {place}. "
        "Correct the value, or leave such rows out with where=."
    )
