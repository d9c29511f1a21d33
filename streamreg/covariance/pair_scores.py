"""The scores by pairs of clusters, of which a panel has one for each row."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from streamreg.covariance.scores import LevelScores
from streamreg.design import Levels
from streamreg.engine import Bulk, Held, in_buckets
from streamreg.kernels.compile import Floats
from streamreg.kernels.effect_sums import add_rows
from streamreg.solve import RowModel, Solution
from streamreg.storage import bucket_count


class PairScores(LevelScores, Bulk):
    """A cluster's workers sum them, and give back their count and the R of their table's QR."""

    def __init__(self, names: Sequence[str], row_model: RowModel) -> None:
        super().__init__(names, row_model)
        self._taken, self._pairs = 0, 0
        """The bytes that it has given up, and at last the pairs among them."""

    def __len__(self) -> int:
        return self._pairs or super().__len__()

    def merge(self, later: PairScores) -> None:  # type: ignore[override]
        super().merge(later)
        self._taken += later._taken

    def take(self) -> list[Any]:
        count, slots = len(self), self.table.shape[1]
        if not count:
            return []
        records = np.empty(count, [("pair", "i8"), ("scores", "f8", (slots,))])
        records["pair"] = self.levels.fingerprints(np.arange(count, dtype=np.int32))
        records["scores"] = self.table[:count]
        self.levels, self.table = Levels(self.names), np.zeros((0, slots))
        self._taken += records.nbytes
        return [records]

    def settle(self, held: Held) -> None:
        slots = self.table.shape[1]
        with closing(in_buckets(held, "pair", bucket_count(self._taken))) as buckets:
            self._pairs, self.table = buckets.fold(partial(_summed, slots), _merged, 8 * slots**2)

    def in_runs(self, solution: Solution) -> Iterator[Floats]:
        if not self._pairs:
            return super().in_runs(solution)
        return iter([self.table @ solution.row_axes[:, : self.table.shape[1]].T])


def _summed(slots: int, buckets: Iterable[Any]) -> tuple[int, Floats]:
    total = 0, np.zeros((0, slots))
    for records in buckets:
        pairs, codes = np.unique(records["pair"], return_inverse=True)
        table = np.zeros((len(pairs), slots))
        add_rows(table, codes.astype(np.int32), records["scores"].copy())
        total = _merged(total, (len(pairs), table))
    return total


def _merged(a: tuple[int, Floats], b: tuple[int, Floats]) -> tuple[int, Floats]:
    """R keeps the digits that products by slot would lose to collinear columns."""
    return a[0] + b[0], np.asarray(np.linalg.qr(np.concatenate([a[1], b[1]]), mode="r"))
