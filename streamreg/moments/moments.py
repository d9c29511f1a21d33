"""The sufficient statistics of least squares: the first pass over the data."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from streamreg.design import Batch, Design
from streamreg.engine import Pass
from streamreg.errors import DataError
from streamreg.kernels import accumulate as dense
from streamreg.kernels.compile import Floats, Integers
from streamreg.kernels.row_values import expand
from streamreg.kernels.series import sum_of_logs
from streamreg.kernels.workspace import workspace
from streamreg.moments.products import TooLarge
from streamreg.moments.slots import Slots
from streamreg.sources import ArrowBatch, Request
from streamreg.storage import are, checked, is_count, require

_FRAME_BYTES = 800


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

    @classmethod
    def of(cls, batch: Batch, frequency: bool) -> Counts:
        """Of a batch that kernels have been through."""
        rows = int(np.count_nonzero(batch.keep))
        dropped = len(batch.keep) - rows - batch.filtered
        counts = cls(rows, rows, dropped, batch.outside_domain, batch.weightless)
        if len(weights := batch.given_weights) and frequency:
            counts.observations = float(np.where(batch.keep, weights, 0.0).sum())
        elif len(weights):
            counts.log_weights = sum_of_logs(weights, batch.keep)
        return counts

    def __add__(self, other: Counts) -> Counts:
        return Counts(*map(operator.add, vars(self).values(), vars(other).values()))


Reweigh = Callable[[Batch], None]
"""Calls `Batch.weigh` or `Batch.set_working`, or clears `keep`, before a batch is summed.

It must pickle, and read no `Batch.view`, which a sparse batch lacks. It may have a `label` for
the progress bar, and set `keeps_singletons` or `is_rough`.
"""


class Moments(Pass):
    """The sums of products of a design's columns."""

    label, identity = "Fitting", "moments"

    def __init__(
        self, design: Design, reweigh: Reweigh | None = None, slots: Slots | None = None
    ) -> None:
        self.design, self._reweigh = design, reweigh
        self.label = getattr(reweigh, "label", self.label)
        self.keeps_singletons: bool = getattr(reweigh, "keeps_singletons", False)
        self.is_rough: bool = getattr(reweigh, "is_rough", False)
        """Whether several fixed effects need be solved for only to a few digits."""
        self.tally: Any = None
        """The sum of those of its batches, if they have any."""
        self.slots = slots or Slots(design)
        self.counts = Counts()
        self.products = self.slots.empty_products()
        self.rounding = np.zeros((2, len(design.products)))
        """By dense column: its largest relative error, and the RMS of its absolute error."""

    @property
    def request(self) -> Request:
        design = self.design
        request = design.sparse_request()
        if self._reweigh and not self.slots.levels:  # It has arrays of its own beside a batch.
            return replace(request, batches="half")
        return replace(request, takes_strides=design.is_plain)

    @property
    def nbytes(self) -> int:
        return self.products.nbytes

    @property
    def saved_bytes(self) -> int:
        """About how much of a state file it takes."""
        return 8 * len(self.slots) * (len(self.slots) + 9) + _FRAME_BYTES

    @property
    def pooled(self) -> Moments:
        """Itself, as `GroupMoments` has those of all its groups."""
        return self

    @property
    def matrix(self) -> Floats:
        return self.products.matrix

    @property
    def origin(self) -> Floats:
        return self.products.origin

    @property
    def extent(self) -> Floats:
        return self.products.extent

    def fresh(self) -> Self:
        return type(self)(self.design, self._reweigh)

    def copy(self) -> Self:
        result = self.disposable()
        result.slots, result.counts = self.slots.copy(), copy.copy(self.counts)
        return result

    def disposable(self) -> Self:
        """A copy to pass to `merge`, which uses up its products. Slots and counts are shared."""
        result = copy.copy(self)
        result.products = self.products.copy()
        return result

    def read(self, arrow: ArrowBatch) -> Batch:
        batch = self.design.read(arrow)
        if self._reweigh:
            self._reweigh(batch)
        return batch

    def update(self, arrow: ArrowBatch) -> None:
        self.take_in(arrow)

    def take_in(self, arrow: ArrowBatch) -> Batch:
        """`update`, which gives the batch as it was summed."""
        self.add(batch := self.read(arrow))
        return batch

    def add(self, batch: Batch) -> None:
        self._add_tally(batch.tally)
        self.slots.encode(batch)
        self._extend()
        weight = self.products.weight
        try:
            if batch.sparse:
                self.products.add_sparse(batch, batch.weights, self.slots.sparse)
            else:
                self.products.add(batch.view(), self.slots.sparse)
        except TooLarge:
            raise too_large(batch, self.slots) from None
        counts = Counts.of(batch, self.design.rules.frequency)
        self.counts += counts
        if counts.rows:
            self._pool_rounding(weight, batch.rounding_of_kept())

    def merge(self, later: Self) -> None:
        self._merge(later, self.slots.merge(later.slots)[0])

    def _merge(self, later: Self, places: Integers) -> None:
        self._extend()
        weight = self.products.weight
        self.products.merge(later.products, places)
        self._pool_rounding(weight, later.rounding)
        self.counts += later.counts
        self._add_tally(later.tally)

    def _add_tally(self, tally: Any) -> None:
        if tally is not None:
            self.tally = tally if self.tally is None else self.tally + tally

    def take_from(self, larger: Moments) -> Integers:
        """Become part of the moments of a design that holds this one, as in `Slots.take_from`."""
        places = self.slots.take_from(larger.slots)
        products, dense = self.products, places[: len(self.origin)]
        products.extend(self.slots.table)
        rows, columns = np.maximum(places[:, None], places), np.minimum(places[:, None], places)
        products.matrix[:, : len(places), : len(places)] = larger.matrix[:, rows, columns]
        products.origin[:], products.extent[:] = larger.origin[dense], larger.extent[:, dense]
        self.rounding, self.counts = larger.rounding.take(dense, axis=1), copy.copy(larger.counts)
        return places

    def know_levels_of(self, other: Moments) -> None:
        """Add the other's levels and cells, without its rows."""
        self.slots.merge(other.slots)
        self._extend()

    def discount(self, factor: float) -> None:
        """Multiply the weight of every row so far."""
        self.products.scale(factor)
        if self.design.rules.frequency:
            self.counts.observations *= factor
        else:
            self.counts.log_weights += self.counts.rows * math.log(factor)

    def require_rows(self) -> None:
        counts, where = self.counts, self.design.rules.where
        if counts.rows:
            return
        cause = f"none has {where}" if where else "the data is empty"
        if counts.dropped:
            lack = "a weight of zero or " * bool(counts.weightless) + "a missing value"
            columns = ", ".join(list(self.design.request.columns)[:20])
            cause = f"all {counts.dropped:,} have {lack} in one of {columns}"
        raise DataError(f"No usable rows: {cause}.")

    def _pool_rounding(self, weight: float, later: Floats) -> None:
        """Take in the rounding of the rows that were added to the first `weight`."""
        pooled = np.maximum(self.rounding, later)
        if pooled[1].any() and self.products.weight:
            share = min(weight / self.products.weight, 1.0)
            pooled[1] = np.hypot(self.rounding[1] * share**0.5, later[1] * (1 - share) ** 0.5)
        self.rounding = pooled

    def _extend(self) -> None:
        self.products.extend(self.slots.table)

    def snapshot(self) -> dict[str, Any]:
        parts = {"slots": self.slots.snapshot(), "counts": dict(vars(self.counts))}
        return {**parts, **self.products.snapshot(), "rounding": self.rounding, "effects": []}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.counts = counts = Counts(**{name: saved["counts"][name] for name in vars(self.counts)})
        figures = list(vars(counts).values())
        require(are(int | float, figures) and max(map(abs, figures)) < 2.0**1000, "its counts")
        require(is_count(counts.rows) and is_count(counts.dropped), "its counts")
        is_counted = self.design.rules.frequency and counts.observations >= 0
        require(is_counted or counts.observations == counts.rows, "its counts")
        self.slots.restore(saved["slots"])
        sizes = (levels.count for levels in self.slots.levels)
        require(not counts.rows or all(0 < size <= counts.rows for size in sizes), "its levels")
        self._extend()
        self.products.restore(saved)
        self.rounding = checked(saved["rounding"], self.rounding.shape, "rounding")


def too_large(batch: Batch, slots: Slots) -> DataError:
    """The error for a batch with an infinity, or with values whose squares could overflow."""
    design, columns, first = slots.design, len(batch.multiplied), 0
    if batch.sparse:
        matrix = batch.nonzeros(slots.sparse, np.zeros(columns)).matrix(len(slots))
        entry = np.argmin(np.append(np.abs(matrix.data) <= dense.LARGEST, False))
        first = min(int(np.searchsorted(matrix.indptr, entry, "right")), len(batch)) - 1
        values = matrix[first : first + 1, :columns].toarray().T
    else:
        values = np.empty((columns, len(batch.keep)))
        view, tile = batch.view(weighted=False), workspace.tile(columns)
        expand(view, slots.sparse, np.zeros(columns), tile, values)
    beyond = ~(np.abs(values) <= dense.LARGEST)
    if not beyond.any() and not len(batch.weights):
        return DataError(f"The fitted values of {batch.start.file or 'this data'} overflow.")
    if not beyond.any():
        file = batch.start.file_of(int(np.where(batch.keep, batch.weights, 0).argmax()))
        return DataError(
            f"The weights in {file or 'the data'} are so large that sums of "
            "squares would overflow. Rescale them."
        )
    row = int(beyond.any(axis=0).argmax())
    # Of the columns that are too large, the one with the fewest factors is the cause.
    column = min(np.flatnonzero(beyond[:, row]).tolist(), key=lambda j: len(design.products[j]))
    value, place = values[column, row], batch.start.describe(first + row)
    if np.isfinite(value):
        return DataError(
            f"Column {design.name(column)!r} is {value:.3g} in {place}. Beyond "
            f"{dense.LARGEST:g} sums of squares can overflow, so rescale it."
        )
    return DataError(
        f"Column {design.name(column)!r} is infinite in {place}. "
        "Correct the value, or leave such rows out with where=."
    )
