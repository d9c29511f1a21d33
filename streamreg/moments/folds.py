"""The sufficient statistics of each fold of a cross-validation, from one pass."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from streamreg.design.batch import Batch
from streamreg.design.design import Encoder
from streamreg.design.levels import Levels
from streamreg.errors import DataError
from streamreg.kernels.compile import Codes
from streamreg.moments.moments import Counts, Moments
from streamreg.moments.slots import Slots
from streamreg.sources import ArrowBatch

MAX_FOLDS = 100
_GOLDEN = (5**0.5 - 1) / 2


class Folds:
    """Deals rows into a number of folds, or has one for each value of a column."""

    def __init__(self, encoder: Encoder, rule: int | str) -> None:
        self.encoder, self.rule = encoder, rule
        self.groups = Levels([rule]) if isinstance(rule, str) else None
        self.parts = [Moments(encoder) for _ in range(rule if isinstance(rule, int) else 0)]
        self.left_out = Counts()
        """The rows that reached no fold."""
        self._seen = 0

    def fresh(self) -> Folds:
        return Folds(self.encoder, self.rule)

    def update(self, batch: ArrowBatch) -> None:
        encoded = self.encoder.encode(batch)
        rows, folds = len(encoded.keep), self._assign(batch, encoded)
        dropped = int(rows - np.count_nonzero(encoded.keep) - encoded.filtered)
        self.left_out += Counts(dropped=dropped, weightless=int(encoded.weightless))
        for fold, part in enumerate(self.parts):
            keep = encoded.keep & (folds == fold)
            if count := int(np.count_nonzero(keep)):
                own = replace(
                    encoded, keep=keep, filtered=rows - count, outside_domain=0, weightless=0
                )
                part.add(own, part.slots.encode(own))

    def merge(self, later: Folds) -> None:
        places: Iterable[int] = range(len(self.parts))
        if self.groups and later.groups:
            places = self.groups.absorb(later.groups).tolist()
            self._make_room(self.groups)
        for place, part in zip(places, later.parts, strict=True):
            self.parts[place].merge(part)
        self.left_out += later.left_out

    def pooled(self, folds: Iterable[int], slots: Slots | None = None) -> Moments:
        """Some folds together; with `slots`, laid out as those are."""
        total = Moments(self.encoder, None if slots is None else slots.copy())
        for fold in folds:
            total.merge(self.parts[fold].disposable())
        return total

    def _assign(self, batch: ArrowBatch, encoded: Batch) -> Codes:
        rows, count = len(encoded.keep), len(self.parts)
        if self.groups:
            codes = np.empty(rows, np.int32)
            self.groups.encode([batch.data.column(self.rule)], encoded.keep, batch.start, codes)
            self._make_room(self.groups)
            return codes
        # Each round of the deal starts at another fold, so that no period in the data lines up
        # with them. Rows count from the start of their partition, which threads do not move.
        rounds, turns = np.divmod(np.arange(self._seen, self._seen + rows), count)
        self._seen += rows
        return (turns + (rounds * (_GOLDEN * count)).astype(np.int64)) % count  # type: ignore[no-any-return]

    def _make_room(self, groups: Levels) -> None:
        if groups.count > MAX_FOLDS:
            raise DataError(
                f"Column {self.rule!r} has {groups.count:,} values or more, and there may be "
                f"{MAX_FOLDS} folds."
            )
        self.parts += [Moments(self.encoder) for _ in range(groups.count - len(self.parts))]
