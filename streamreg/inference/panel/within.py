"""The sums of products of rows from which their effects have been subtracted.

Errors in the effects enter these sums only to second order, and nothing cancels in them.
"""

from __future__ import annotations

import copy

from streamreg.inference.reading import Reader
from streamreg.inference.solution import Problem
from streamreg.kernels.compile import Floats
from streamreg.sources import Batch
from streamreg.statistics.moments import Counts


class WithinSums:
    """A reducer. It leaves out singletons."""

    def __init__(self, problem: Problem) -> None:
        self._reader = Reader(problem)
        self._clear()

    def _clear(self) -> None:
        self.counts, self.rows_seen = Counts(), 0
        self._within, self._total = (
            self._reader.empty_products(),
            self._reader.slots.empty_products(),
        )

    def fresh(self) -> WithinSums:
        result = copy.copy(self)
        result._reader = self._reader.fork()
        result._clear()
        return result

    def update(self, batch: Batch) -> None:
        rows = self._reader.read(batch)
        weights = rows.encoded.weights
        for products, operands in ((self._within, rows.regressed), (self._total, rows.stored)):
            products.add(operands.frame._replace(weights=weights), operands.sparse)
        counts = Counts.of(rows.encoded, self._reader.frequency)
        self.counts += counts
        self.rows_seen += counts.rows + rows.singletons

    def merge(self, later: WithinSums) -> None:
        self._within.merge(later._within)
        self._total.merge(later._total)
        self.counts += later.counts
        self.rows_seen += later.rows_seen

    def within(self) -> Floats:
        return self._reader.about_origin(self._within)

    def total(self) -> Floats:
        self._total.move(self._reader.origin)
        return self._total.symmetric()
