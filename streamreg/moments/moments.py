"""The sufficient statistics of least squares: the first pass over the data."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from streamreg.design.batch import UNWEIGHTED, Batch
from streamreg.design.design import Encoder
from streamreg.design.layout import Layout
from streamreg.effects.sums import EffectSums
from streamreg.errors import DataError
from streamreg.kernels import accumulate as dense
from streamreg.kernels.compile import Codes, Floats
from streamreg.kernels.row_values import expand
from streamreg.kernels.workspace import workspace
from streamreg.moments.products import TooLarge
from streamreg.moments.slots import Slots
from streamreg.sources import ArrowBatch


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
    def of(cls, encoded: Batch, frequency: bool) -> Counts:
        """Of a batch that kernels have been through."""
        rows = int(np.count_nonzero(encoded.keep))
        dropped = len(encoded.keep) - rows - encoded.filtered
        counts = cls(rows, rows, dropped, encoded.outside_domain, encoded.weightless)
        if len(encoded.weights):
            weights = (
                encoded.weights if rows == len(encoded.keep) else encoded.weights[encoded.keep]
            )
            if frequency:
                counts.observations = float(weights.sum())
            else:
                counts.log_weights = float(np.log(weights).sum())
        return counts

    def __add__(self, other: Counts) -> Counts:
        return Counts(*map(operator.add, vars(self).values(), vars(other).values()))


class Moments:
    """The sums of products of a model's columns, and the sums in each level of its effects."""

    def __init__(self, encoder: Encoder, slots: Slots | None = None) -> None:
        self.encoder = encoder
        self.layout: Layout = encoder.layout
        self.slots = slots or Slots(self.layout)
        self.counts = Counts()
        self.products = self.slots.empty_products()
        self.effects = [EffectSums() for _ in self.layout.effects]
        self.rounding = np.zeros((2, len(self.layout.products)))
        """By dense column: its largest relative error, and the RMS of its absolute error."""

    @property
    def matrix(self) -> Floats:
        return self.products.matrix

    @property
    def origin(self) -> Floats:
        return self.products.origin

    @property
    def extent(self) -> Floats:
        return self.products.extent

    def symmetric(self) -> Floats:
        return self.products.symmetric()

    def fresh(self) -> Moments:
        return Moments(self.encoder)

    def copy(self) -> Moments:
        result = self.disposable()
        result.slots, result.counts = self.slots.copy(), copy.copy(self.counts)
        result.effects = [effect.copy() for effect in self.effects]
        return result

    def disposable(self) -> Moments:
        """A copy of as much as being merged into another would use up."""
        result = copy.copy(self)
        result.products = self.products.copy()
        return result

    def update(self, batch: ArrowBatch) -> None:
        encoded = self.encoder.encode(batch)
        self.add(encoded, self.slots.encode(encoded))

    def add(self, encoded: Batch, cells: Codes) -> None:
        self._extend()
        view, sparse, origin = encoded.view(cells), self.slots.sparse, self.origin.copy()
        weight = self.products.weight
        try:
            self.products.add(view, sparse)
        except TooLarge:
            raise too_large(encoded, cells, self.slots) from None
        counts = Counts.of(encoded, self.layout.spec.rules.frequency)
        self.counts += counts
        if counts.rows:
            self._pool_rounding(weight, encoded.rounding_of_kept())
            for effect, codes in zip(self.effects, self.slots.of_effects(cells), strict=True):
                effect.move(self.slots.table, origin, self.origin)
                effect.add(view, sparse, self.origin, codes)

    def merge(self, later: Moments) -> None:
        """Add `later`, which this uses up."""
        self.absorb(later)

    def absorb(self, later: Moments) -> list[Codes]:
        """Merge, and return for each fixed effect the code here of each of `later`'s levels."""
        places, codes = self.slots.absorb(later.slots)
        self._extend()
        own_origin, later_origin = self.origin.copy(), later.origin.copy()
        weight = self.products.weight
        self.products.merge(later.products, places)
        for own, theirs, levels in zip(
            self.effects, later.effects, self.slots.of_effects(codes), strict=True
        ):
            own.move(self.slots.table, own_origin, self.origin)
            own.merge(theirs, later.slots.table, (self.origin, later_origin), levels, places)
        self._pool_rounding(weight, later.rounding)
        self.counts += later.counts
        return self.slots.of_effects(codes)

    def know_levels_of(self, other: Moments) -> None:
        """Add the other's levels and cells, without its rows."""
        self.slots.absorb(other.slots)
        self._extend()

    def discount(self, factor: float) -> None:
        """Multiply the weight of every row so far."""
        for sums in (self.products, *self.effects):
            sums.scale(factor)  # type: ignore[attr-defined]
        if self.layout.spec.rules.frequency:
            self.counts.observations *= factor
        else:
            self.counts.log_weights += self.counts.rows * math.log(factor)

    def _pool_rounding(self, weight: float, later: Floats) -> None:
        """Take in the rounding of the rows that were added to the first `weight`."""
        pooled = np.maximum(self.rounding, later)
        if pooled[1].any() and self.products.weight:
            share = min(weight / self.products.weight, 1.0)
            pooled[1] = np.hypot(self.rounding[1] * share**0.5, later[1] * (1 - share) ** 0.5)
        self.rounding = pooled

    def _extend(self) -> None:
        self.products.extend(self.slots.table)
        for effect, groups in zip(
            self.effects, self.slots.of_effects(self.slots.groups), strict=True
        ):
            effect.extend(groups.count, len(self.slots))

    def snapshot(self) -> dict[str, Any]:
        return {
            "slots": self.slots.snapshot(),
            "counts": dict(vars(self.counts)),
            **self.products.snapshot(),
            "rounding": self.rounding,
            "effects": [effect.snapshot() for effect in self.effects],
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.slots.restore(saved["slots"])
        self._extend()
        self.products.restore(saved)
        for effect, each in zip(self.effects, saved["effects"], strict=True):
            effect.restore(each)
        self.counts, self.rounding = Counts(**saved["counts"]), saved["rounding"]


def too_large(encoded: Batch, cells: Codes, slots: Slots) -> DataError:
    """The error for a batch with an infinity, or with values whose squares could overflow."""
    layout, columns = slots.layout, len(encoded.products)
    values = np.empty((columns, len(encoded.keep)))
    view, tile = encoded.view(cells, UNWEIGHTED), workspace.tile(columns)
    expand(view, slots.sparse, np.zeros(columns), tile, values)
    beyond = ~(np.abs(values) <= dense.LARGEST)
    if not beyond.any():
        file = encoded.start.file_of(int(np.where(encoded.keep, encoded.weights, 0).argmax()))
        return DataError(
            f"The weights in {file or 'the data'} are so large that sums of "
            "squares would overflow. Rescale them."
        )
    row = int(beyond.any(axis=0).argmax())
    # Of the columns that are too large, the one with the fewest factors is the cause.
    column = min(np.flatnonzero(beyond[:, row]).tolist(), key=lambda j: len(layout.products[j]))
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
