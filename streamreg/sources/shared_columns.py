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

from streamreg.sources.base import Batch, Partition, Position

ColumnReader = Callable[[int], pa.ChunkedArray]


class SharedColumns:
    def __init__(
        self, count: int, opened: Callable[[], AbstractContextManager[ColumnReader]]
    ) -> None:
        """Each thread calls `opened` for a reader of its own."""
        self._opened = opened
        self._columns: list[pa.ChunkedArray | None] = [None] * count
        self._locks = [threading.Lock() for _ in range(count)]
        self._complete = False

    def columns(self) -> Sequence[pa.ChunkedArray]:
        """Decode what no other thread is decoding, then wait for the rest."""
        if not self._complete:
            with self._opened() as read:
                for wait in (False, True):
                    for index in range(len(self._columns)):
                        self._decode(index, read, wait)
            self._complete = True
        return self._columns

    def _decode(self, index: int, read: ColumnReader, wait: bool) -> None:
        if self._columns[index] is None and self._locks[index].acquire(wait):
            try:
                if self._columns[index] is None:
                    self._columns[index] = read(index)
            finally:
                self._locks[index].release()


@dataclass
class SharedRows(Partition):
    """Some rows of shared columns, which are freed with the last partition that needs them."""

    shared: SharedColumns
    names: Sequence[str]
    finish: Callable[[pa.RecordBatch], pa.RecordBatch]
    rows: range
    start: Position
    size: int

    def batches(self, spare_cores: bool = False) -> Iterator[Batch]:
        table = pa.Table.from_arrays(self.shared.columns(), self.names)
        row = self.start.rows_before + self.rows.start
        for data in table.slice(self.rows.start, len(self.rows)).to_batches():
            yield Batch(self.finish(data), Position(self.start.file, row))
            row += data.num_rows
