"""Exact order statistics in flat memory, by narrowing a range around each in a few passes."""

from __future__ import annotations

import copy
from collections.abc import Iterable

import numpy as np

from streamreg.design.encoder import Encoder, as_floats
from streamreg.design.expressions import evaluate
from streamreg.kernels.compile import Floats
from streamreg.sources import Batch

_BINS, _FEWEST_BINS = 1 << 18, 1 << 8
_SIGN = np.uint64(1 << 63)


class Selection:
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
        self._lows, self._highs = _sortable(np.array(ordered).reshape(-1, 2).T.copy())
        self._bins = int(max(min(_BINS // max(len(ranges), 1), 16 * rows), _FEWEST_BINS))
        self._widths = (self._highs - self._lows) // np.uint64(self._bins) + np.uint64(1)
        self._clear()

    def _clear(self) -> None:
        size = self._bins * len(self._lows)
        self._counts = np.zeros(size)
        self._least, self._greatest = np.full(size, np.inf), np.full(size, -np.inf)

    def fresh(self) -> Selection:
        result = copy.copy(self)
        result._clear()
        return result

    def update(self, batch: Batch) -> None:
        encoded = self._encoder.encode(batch)
        response = self._encoder.layout.spec.model.response
        values = as_floats(evaluate(response.expression, batch.data).values)
        rows = np.flatnonzero(encoded.keep & ~np.isnan(values))
        keys = _sortable(values[rows])
        within = np.searchsorted(self._lows, keys, side="right") - 1
        inside = (within >= 0) & (keys <= self._highs[within])
        rows, keys, within = rows[inside], keys[inside], within[inside]
        offsets = (keys - self._lows[within]) // self._widths[within]
        bins = within * self._bins + offsets.astype(np.int64)
        np.add.at(self._counts, bins, encoded.weights[rows] if len(encoded.weights) else 1.0)
        np.minimum.at(self._least, bins, values[rows])
        np.maximum.at(self._greatest, bins, values[rows])

    def merge(self, later: Selection) -> None:
        self._counts += later._counts
        np.minimum(self._least, later._least, out=self._least)
        np.maximum(self._greatest, later._greatest, out=self._greatest)

    def narrow(self) -> None:
        """After a pass, note the ranks that it settled and aim at the bins of the rest."""
        counts = self._counts.reshape(len(self._lows), -1)
        ends = (np.cumsum(counts, axis=1) + np.array(self._below)[:, None]).ravel()
        ranges, rows = {}, 0.0
        for rank in self._ranks:
            if rank in self.found:
                continue
            index = int(np.searchsorted(ends, rank, side="right"))
            least, greatest = float(self._least[index]), float(self._greatest[index])
            below = ends[index] - self._counts[index]
            if least == greatest or rank == below:
                self.found[rank] = least
            elif rank == ends[index] - 1:
                self.found[rank] = greatest
            else:
                ranges[least, greatest], rows = below, max(rows, self._counts[index])
        self._aim(ranges, rows)


def _sortable(values: Floats) -> np.ndarray[tuple[int, ...], np.dtype[np.uint64]]:
    """Integers in the same order as the floats."""
    bits = (values + 0.0).view(np.uint64)  # adding 0 turns -0 into 0
    return np.where(bits >= _SIGN, ~bits, bits | _SIGN)
