"""The sufficient statistics of each fold of a cross-validation, from one pass."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from streamreg.design.batch import Batch
from streamreg.design.design import Design
from streamreg.design.levels import Levels
from streamreg.engine import Pass
from streamreg.errors import DataError
from streamreg.kernels.compile import Codes
from streamreg.moments.moments import Counts, Moments
from streamreg.moments.slots import Slots
from streamreg.sources import ArrowBatch, Request

MAX_FOLDS = 100
_GOLDEN = (5**0.5 - 1) / 2


class Folds(Pass):
    """Deals rows into a number of folds, or has one for each value of a column."""

    label = Moments.label

    def __init__(self, design: Design, rule: int | str) -> None:
        self.design, self.rule = design, rule
        self.levels = Levels([rule]) if isinstance(rule, str) else None
        self.parts = [Moments(design) for _ in range(rule if isinstance(rule, int) else 0)]
        self.left_out = Counts()
        """The rows that reached no fold."""
        self._seen = 0

    @property
    def request(self) -> Request:
        return self.design.request

    def fresh(self) -> Folds:
        return Folds(self.design, self.rule)

    def update(self, arrow: ArrowBatch) -> None:
        batch = self.design.read(arrow)
        rows, folds = len(batch.keep), self._assign(batch)
        dropped = int(rows - np.count_nonzero(batch.keep) - batch.filtered)
        self.left_out += Counts(dropped=dropped, weightless=int(batch.weightless))
        for fold, part in enumerate(self.parts):
            keep = batch.keep & (folds == fold)
            if count := int(np.count_nonzero(keep)):
                own = replace(
                    batch, keep=keep, filtered=rows - count, outside_domain=0, weightless=0
                )
                part.add(own)

    def merge(self, later: Folds) -> None:
        places: Iterable[int] = range(len(self.parts))
        if self.levels and later.levels:
            places = self.levels.merge(later.levels).tolist()
            self._add_folds(self.levels)
        for place, part in zip(places, later.parts, strict=True):
            self.parts[place].merge(part)
        self.left_out += later.left_out

    def pooled(self, folds: Iterable[int], slots: Slots | None = None) -> Moments:
        """Some folds together; with `slots`, laid out as those are."""
        total = Moments(self.design, slots=None if slots is None else slots.copy())
        for fold in folds:
            total.merge(self.parts[fold].disposable())
        return total

    def _assign(self, batch: Batch) -> Codes:
        rows, count = len(batch.keep), len(self.parts)
        if self.levels:
            codes = np.empty(rows, np.int32)
            self.levels.encode([batch.data.column(self.rule)], batch.keep, batch.start, codes)
            self._add_folds(self.levels)
            return codes
        # Each round of the deal starts at another fold, so that no period in the data lines up
        # with them. Rows count from the start of their partition, which threads do not move.
        rounds, turns = np.divmod(np.arange(self._seen, self._seen + rows), count)
        self._seen += rows
        return (turns + (rounds * (_GOLDEN * count)).astype(np.int64)) % count  # type: ignore[no-any-return]

    def _add_folds(self, levels: Levels) -> None:
        if levels.count > MAX_FOLDS:
            raise DataError(
                f"Column {self.rule!r} has {levels.count:,} values or more, and there may be "
                f"{MAX_FOLDS} folds."
            )
        self.parts += [Moments(self.design) for _ in range(levels.count - len(self.parts))]
