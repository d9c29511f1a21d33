"""Row groups that several threads decode together, a whole column at a time.

A reader of batches holds a dictionary and two pages of every column, some 4 MB each. Where whole
columns are no larger, this takes less memory, and is faster because one column's pages stay in
the cache.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import pyarrow as pa

from streamreg.sources.base import ArrowBatch, Partition, Position
from streamreg.sources.sizes import batch_rows

ColumnReader = Callable[[Sequence[str]], list[pa.ChunkedArray]]

_TURN_VALUES = 1 << 18  # so that Python's cost for each turn does not show


class SharedColumns:
    def __init__(
        self,
        names: Sequence[str],
        rows: int,
        opened: Callable[[], AbstractContextManager[ColumnReader]],
    ) -> None:
        """Each thread calls `opened` for a reader of its own."""
        self._names, self._opened, step = names, opened, max(_TURN_VALUES // rows, 1)
        self._turns = [_Turn(names[start : start + step]) for start in range(0, len(names), step)]

    def table(self) -> pa.Table:
        """Decode what no other thread is decoding, then wait for the rest."""
        if not all(turn.columns for turn in self._turns):
            with self._opened() as read:
                for wait in (False, True):
                    for turn in self._turns:
                        turn.decode(read, wait)
        columns = [column for turn in self._turns for column in turn.columns]
        return pa.Table.from_arrays(columns, self._names)


class _Turn:
    """A few columns, which one thread decodes."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._lock = names, threading.Lock()
        self.columns: list[pa.ChunkedArray] = []

    def decode(self, read: ColumnReader, wait: bool) -> None:
        if not self.columns and self._lock.acquire(wait):
            try:
                self.columns = self.columns or read(self._names)
            finally:
                self._lock.release()


@dataclass
class SharedRows(Partition):
    """Some rows of shared columns, which are freed with the last partition that needs them."""

    shared: SharedColumns
    finish: Callable[[pa.RecordBatch], pa.RecordBatch]
    rows: range
    start: Position
    size: int

    def batches(self, spare_cores: bool = False) -> Iterator[ArrowBatch]:
        row = self.start.rows_before + self.rows.start
        table = self.shared.table().slice(self.rows.start, len(self.rows))
        # Of equal lengths, since a short batch at the end would be summed exactly.
        count = max(len(self.rows) // batch_rows(table.num_columns), 1)
        for data in table.to_batches(-(-len(self.rows) // (64 * count)) * 64):
            yield ArrowBatch(self.finish(data), Position(self.start.file, row))
            row += data.num_rows
