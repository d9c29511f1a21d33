"""Exact order statistics in flat memory, by narrowing a range around each in a few passes."""

from __future__ import annotations

import copy
from collections.abc import Iterable

import numpy as np

from streamreg.design.design import Design
from streamreg.design.expressions import evaluate
from streamreg.design.expressions.conversion import as_floats
from streamreg.engine import Pass
from streamreg.kernels.bins import add_by_range
from streamreg.kernels.compile import Floats
from streamreg.sources import ArrowBatch, Request

_BINS, _FEWEST_BINS = 1 << 18, 1 << 8


class RankSearch(Pass):
    """Looks for the response's values of some ranks, counted from 0."""

    label = "Quantiles"

    def __init__(self, design: Design, request: Request, ranks: Iterable[int]) -> None:
        self._design, self._request = design, request
        self.found: dict[int, float] = {}
        self._ranks = sorted(set(ranks))
        self._aim({(-np.inf, np.inf): 0.0}, self._ranks[-1] + 1)

    @property
    def request(self) -> Request:
        return self._request

    @property
    def done(self) -> bool:
        return len(self.found) == len(self._ranks)

    def _aim(self, ranges: dict[tuple[float, float], float], rows: float) -> None:
        """Look next within these disjoint ranges, each given with the count of values below it."""
        ordered = sorted(ranges)
        self._below = [ranges[each] for each in ordered]
        self._ranges = np.array(ordered).reshape(-1, 2)
        self._bins = int(max(min(_BINS // max(len(ranges), 1), 16 * rows), _FEWEST_BINS))
        self.table = self._empty_table()
        """By range and bin: the count, the least value and the greatest."""

    def _empty_table(self) -> Floats:
        return np.tile([0.0, np.inf, -np.inf], (len(self._ranges), self._bins, 1))

    def fresh(self) -> RankSearch:
        result = copy.copy(self)
        result.table = self._empty_table()
        return result

    def update(self, arrow: ArrowBatch) -> None:
        batch = self._design.read(arrow)
        values = as_floats(evaluate(self._design.model.response.expression, batch.data).values)
        add_by_range(np.array(values), batch.weights, batch.keep, self._ranges, self.table)

    def merge(self, later: RankSearch) -> None:
        for index, join in enumerate((np.add, np.minimum, np.maximum)):
            join(self.table[..., index], later.table[..., index], out=self.table[..., index])

    def narrow(self) -> None:
        """After a pass, note the ranks that it settled and aim at the bins of the rest."""
        ends = (np.cumsum(self.table[..., 0], axis=1) + np.array(self._below)[:, None]).ravel()
        ranges, rows = {}, 0.0
        for rank in self._ranks:
            if rank in self.found:
                continue
            index = int(np.searchsorted(ends, rank, side="right"))
            count, least, greatest = self.table.reshape(-1, 3)[index].tolist()
            below = ends[index] - count
            if least == greatest or rank == below:
                self.found[rank] = least
            elif rank == ends[index] - 1:
                self.found[rank] = greatest
            else:
                ranges[least, greatest], rows = below, max(rows, count)
        self._aim(ranges, rows)
