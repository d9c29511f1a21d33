"""Exact order statistics in flat memory, by narrowing a range around each in a few passes."""

from __future__ import annotations

import copy
from collections.abc import Iterable

import numpy as np

from streamreg.design.design import Encoder
from streamreg.design.expressions import evaluate
from streamreg.design.expressions.conversion import as_floats
from streamreg.design.zones import in_zones
from streamreg.kernels.bins import add_by_range
from streamreg.sources import ArrowBatch

_BINS, _FEWEST_BINS = 1 << 18, 1 << 8


class RankSearch:
    """A reducer that looks for the response's values of some ranks, counted from 0."""

    def __init__(self, encoder: Encoder, ranks: Iterable[int]) -> None:
        self._encoder = encoder
        self.found: dict[int, float] = {}
        self._ranks = sorted(set(ranks))
        self._aim({(-np.inf, np.inf): 0.0}, self._ranks[-1] + 1)

    @property
    def done(self) -> bool:
        return len(self.found) == len(self._ranks)

    def _aim(self, ranges: dict[tuple[float, float], float], rows: float) -> None:
        """Look next within these disjoint ranges, each given with the count of values below it."""
        ordered = sorted(ranges)
        self._below = [ranges[each] for each in ordered]
        self._ranges = np.array(ordered).reshape(-1, 2)
        self._bins = int(max(min(_BINS // max(len(ranges), 1), 16 * rows), _FEWEST_BINS))
        self._clear()

    def _clear(self) -> None:
        self._table = np.tile([0.0, np.inf, -np.inf], (len(self._ranges), self._bins, 1))
        """By range and bin: the count, the least value and the greatest."""

    def fresh(self) -> RankSearch:
        result = copy.copy(self)
        result._clear()
        return result

    def update(self, batch: ArrowBatch) -> None:
        encoded = self._encoder.encode(batch)
        spec = self._encoder.layout.spec
        data = in_zones(batch, spec.zones)
        values = as_floats(evaluate(spec.model.response.expression, data).values)
        add_by_range(np.array(values), encoded.weights, encoded.keep, self._ranges, self._table)

    def merge(self, later: RankSearch) -> None:
        for index, join in enumerate((np.add, np.minimum, np.maximum)):
            join(self._table[..., index], later._table[..., index], out=self._table[..., index])

    def narrow(self) -> None:
        """After a pass, note the ranks that it settled and aim at the bins of the rest."""
        ends = (np.cumsum(self._table[..., 0], axis=1) + np.array(self._below)[:, None]).ravel()
        ranges, rows = {}, 0.0
        for rank in self._ranks:
            if rank in self.found:
                continue
            index = int(np.searchsorted(ends, rank, side="right"))
            count, least, greatest = self._table.reshape(-1, 3)[index].tolist()
            below = ends[index] - count
            if least == greatest or rank == below:
                self.found[rank] = least
            elif rank == ends[index] - 1:
                self.found[rank] = greatest
            else:
                ranges[least, greatest], rows = below, max(rows, count)
        self._aim(ranges, rows)
