"""Double-double sums of products among slots, about an origin near their means."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamreg.design import Batch
from streamreg.errors import DataError
from streamreg.kernels import accumulate as dense
from streamreg.kernels import sparse_rows
from streamreg.kernels.cell_sums import NO_CATEGORIES, Sparse, accumulate_cells
from streamreg.kernels.compile import Floats, Integers
from streamreg.kernels.origins import NEAR, choose_origin, merge_sums, move_sums, scale_sums
from streamreg.kernels.refinement import REFINEMENT_VECTORS, add_refined
from streamreg.kernels.tiles import TILE_ROWS, BatchView, Tile
from streamreg.kernels.workspace import aligned_zeros, padded, workspace
from streamreg.moments.geometry import Geometry
from streamreg.storage import checked, require

_GROWTH = 8  # of the weight between looks at the origin; it costs at most that factor in error


class TooLarge(DataError):
    """A value is infinite, or its square could overflow."""


def dense_slots(columns: int) -> Integers:
    """The table of slots where there are no categories."""
    slots = np.zeros((columns, 2), np.int64)
    slots[:, 0] = np.arange(columns)
    return slots


class Products:
    def __init__(
        self, slots: Integers, columns: int, response: int, expect_ill: bool = False
    ) -> None:
        """Of the `slots`, the first `columns` are dense, and `response` is one of those."""
        self.slots = slots
        self.matrix = aligned_zeros(2, padded(len(slots)), padded(len(slots)))
        """Only the lower triangle of the first len(slots) rows has meaning."""
        self.origin = np.zeros(columns)
        self.extent = np.array([[np.inf], [-np.inf]]).repeat(columns, axis=1)
        self._response, self._expect_ill, self._centred_weight = response, expect_ill, 0.0

    def copy(self) -> Products:
        result = copy.copy(self)
        result.matrix, result.origin = self.matrix.copy(), self.origin.copy()
        result.extent = self.extent.copy()
        return result

    @property
    def weight(self) -> float:
        return float(self.matrix[0, 0, 0])

    @property
    def nbytes(self) -> int:
        """With the working memory that the dense columns need."""
        return 16 * len(self.slots) ** 2 + 24 * len(self.origin) ** 2

    @property
    def sums(self) -> dense.Sums:
        return dense.Sums(self.matrix, self.slots, self.origin, self.extent, self._response)

    def extend(self, slots: Integers) -> None:
        """Make space for slots that have been appended."""
        self.slots, capacity = slots, self.matrix.shape[1]
        if len(slots) > capacity:
            size = padded(len(slots) * 9 // 8)
            self.matrix, old = aligned_zeros(2, size, size), self.matrix
            self.matrix[:, :capacity, :capacity] = old

    def add(self, view: BatchView, sparse: Sparse) -> None:
        if len(view.cells):
            self._anticipate(view)
        columns, sums = len(self.origin), self.sums
        tile = workspace.tile(columns)
        self._add_dense(view, sums, tile, workspace.chunk(columns))
        if len(self.slots) > columns and view.keep.any():
            slots = np.empty((len(sparse.entries), TILE_ROWS), np.int64)
            accumulate_cells(view, sparse, sums, tile, workspace.by_row(columns), slots)

    def add_sparse(self, batch: Batch, weights: Floats, cells: Sparse) -> None:
        """Exactly, at a cost that follows the square of a row's entries."""
        found = batch.nonzeros(cells, self.origin)
        by_row = np.where(batch.keep, weights if len(weights) else 1.0, 0.0)
        if not (coming := by_row.sum()):
            return
        largest = max(-found.extent[0].min(), found.extent[1].max(), 1.0)
        if not (largest <= dense.LARGEST and largest * coming**0.5 < dense.LARGEST * 1e4):
            raise TooLarge("A value is so large that sums of squares would overflow.")
        np.minimum(self.extent[0], found.extent[0], out=self.extent[0])
        np.maximum(self.extent[1], found.extent[1], out=self.extent[1])
        if self.weight + coming > _GROWTH * self._centred_weight:
            self._centred_weight = self.weight + coming
            target = self._sparse_origin(found.matrix(len(self.slots)), by_row)
            if (target != self.origin).any():
                self.move(target)
                found = batch.nonzeros(cells, target)
        sparse_rows.add_products(found.rows, by_row, self.matrix)

    def _sparse_origin(self, coming: Any, weights: Floats) -> Floats:
        """For the rows so far and the coming ones. It is 0 wherever that is near the mean."""
        columns, sums = len(self.origin), self.matrix[0]
        totals = sums[:columns, 0] + (weights @ coming)[:columns]
        squares = sums.diagonal()[:columns] + (weights @ coming.multiply(coming))[:columns]
        offsets, target = totals / totals[0], np.zeros(columns)
        means = self.origin + offsets
        deviations = np.sqrt(np.maximum(squares / totals[0] - offsets**2, 0.0))
        for j in np.flatnonzero(np.abs(means[1:]) > NEAR * deviations[1:]) + 1:
            target[j] = choose_origin(means[j], deviations[j], self.origin[j], NEAR)
        # A constant's mean has rounding errors, and a later move would leave it a false spread.
        constant = np.flatnonzero(self.extent[0, 1:] == self.extent[1, 1:]) + 1
        target[constant] = self.extent[0, constant]
        return target

    def _add_dense(self, view: BatchView, sums: dense.Sums, tile: Tile, chunk: dense.Chunk) -> None:
        outcome, row = dense.accumulate(view, 0, sums, tile, chunk, self._expect_ill)
        while outcome == dense.REFINABLE:  # A kernel of its own, which few models need compiled.
            work = aligned_zeros(2, REFINEMENT_VECTORS, len(chunk.factor))
            refined = add_refined(view, row, sums, tile, chunk, work)
            row += dense.CHUNK_ROWS * refined
            outcome, row = dense.accumulate(view, row, sums, tile, chunk, not refined)
        if outcome == dense.TOO_LARGE:
            raise TooLarge("A value is so large that sums of squares would overflow.")
        self._expect_ill = outcome == dense.ILL_CONDITIONED

    def _anticipate(self, view: BatchView) -> None:
        """Move the origin ahead of a batch that will be summed about it, as the weight grows."""
        keep, weights, columns = view.keep, view.weights, len(self.origin)
        coming = weights.sum(where=keep) if len(weights) else np.count_nonzero(keep)
        if self.matrix[0, 0, 0] + coming <= _GROWTH * self._centred_weight:
            return
        # The exact path prefers an origin of zero, which is cheaper.
        ahead = Products(dense_slots(columns), columns, self._response, expect_ill=True)
        ahead.add(view._replace(cells=view.cells[:0]), NO_CATEGORIES)
        behind = Products(ahead.slots, columns, self._response)
        behind.matrix[:, :columns, :columns] = self.matrix[:, :columns, :columns]
        behind.origin[:] = self.origin
        behind.merge(ahead)
        self.move(behind.origin)
        self._centred_weight = behind.matrix[0, 0, 0]

    def merge(self, later: Products, places: Integers | None = None) -> None:
        """Add `later`, which this uses up. Its slot s is places[s] here, or by default s."""
        if later.matrix[0, 0, 0] > 0:
            places = np.arange(len(later.slots)) if places is None else places
            own, theirs = self.sums[:3], later.sums[:3]
            merge_sums(*own, *theirs, places, np.empty_like(self.origin))
        np.minimum(self.extent[0], later.extent[0], out=self.extent[0])
        np.maximum(self.extent[1], later.extent[1], out=self.extent[1])

    def move(self, origin: Floats) -> None:
        move_sums(self.matrix, self.slots, self.origin, origin)

    def scale(self, factor: float) -> None:
        scale_sums(self.matrix, factor)

    def symmetric(self) -> Floats:
        """The whole matrix, padded with zeros."""
        size = len(self.slots)
        result = np.zeros((2, padded(size), padded(size)))
        for part, stored in zip(result, self.matrix, strict=True):
            lower = stored[:size, :size]
            part[:size, :size] = np.where(np.tri(size, dtype=bool), lower, lower.T)
        return result

    def geometry(self) -> Geometry:
        return Geometry.of(self.symmetric())

    def snapshot(self) -> dict[str, Any]:
        size = len(self.slots)
        lower = self.matrix[:, :size, :size][:, np.tri(size, dtype=bool)]
        return {"sums": lower, "origin": self.origin, "extent": self.extent}

    def restore(self, saved: Mapping[str, Any]) -> None:
        size = len(self.slots)
        sums = checked(saved["sums"], (2, size * (size + 1) // 2), "sums")
        self.matrix[:, :size, :size][:, np.tri(size, dtype=bool)] = sums
        self.origin, self.extent = (
            checked(saved["origin"], self.origin.shape, "origin"),
            saved["extent"],
        )
        checked(np.nan_to_num(self.extent), (2, len(self.origin)), "extent")
        require(np.abs(self.origin).max() <= dense.LARGEST and self.weight >= 0, "its sums")
