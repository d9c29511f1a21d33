"""Parquet files, a row group at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, groupby, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.errors import DataError
from streamreg.sources.base import Batch, Partition, Position, Use
from streamreg.sources.datafile import DataFile, reading
from streamreg.sources.files import Format, Projection, Scan
from streamreg.sources.pruning import matching_row_groups
from streamreg.sources.shared_columns import ColumnReader, SharedColumns, SharedRows
from streamreg.sources.sizes import PARTITION_ROWS, batch_rows, bundles, partition_rows

_LOCAL_BUFFER_BYTES = 256 << 10
_REMOTE_BYTES = 64 << 20
"""The most that a partition holds of a remote file's raw bytes."""
_MANY_COLUMNS = 16
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())


class Parquet(Format):
    def schema(self, file: DataFile, named: Mapping[str, Use]) -> pa.Schema:
        return _open_footer(file).schema_arrow

    def partitions(self, file: DataFile, scan: Scan) -> Iterator[Partition]:
        opened = _open_footer(file)
        footer, stored = opened.metadata, opened.schema_arrow
        rows = [footer.row_group(index).num_rows for index in range(footer.num_row_groups)]
        starts = [0, *accumulate(rows)]
        if not starts[-1]:
            return
        projection = scan.projection(file, stored)
        text = [name for name in projection.roots if stored.field(name).type in _TEXT_TYPES]
        matches = matching_row_groups(opened, scan.request, projection.selection)
        reusable = opened if file.contents is not None and not text else None
        most = partition_rows(len(projection.roots))
        for wanted, run in groupby(range(len(rows)), key=matches):
            for groups in bundles(run if wanted else (), lambda i: rows[i] / most):
                first, last = starts[groups[0]], starts[groups[-1] + 1]
                size = file.size * last // starts[-1] - file.size * first // starts[-1]
                if filled := [index for index in groups if rows[index]]:
                    span = range(first, last)
                    yield _RowGroups(file, projection, text, filled, span, size, footer, reusable)


@dataclass
class _RowGroups(Partition):
    file: DataFile
    projection: Projection
    text_columns: list[str]
    groups: list[int]
    rows: range
    size: int
    footer: pq.FileMetaData | None = field(repr=False)
    opened: pq.ParquetFile | None = field(repr=False)
    """A reader to use again: for a small file, opening one costs as much as reading it."""

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "footer": None, "opened": None}

    @property
    def _columns(self) -> list[str]:
        return [n for n in self.projection.selection.stored if n not in self.projection.keys]

    def batches(self, spare_cores: bool = False) -> Iterator[Batch]:
        row, columns = self.rows.start, self._columns
        with self._reader() as reader:
            for data in reader.iter_batches(
                batch_rows(len(columns)), self.groups, columns, use_threads=spare_cores
            ):
                yield Batch(self.projection.apply(data), Position(self.file.path, row))
                row += data.num_rows
        self._require_rows(row - self.rows.start)

    def shares(self) -> Iterable[Partition]:
        columns, rows, selection = self._columns, len(self.rows), self.projection.selection
        is_flat, step = selection.roots == selection.stored, batch_rows(len(columns))
        if len(columns) < _MANY_COLUMNS or rows > PARTITION_ROWS or self.file.store or not is_flat:
            return [self]
        shared = SharedColumns(len(columns), self._column_reader)
        start, count = Position(self.file.path, self.rows.start), max(rows // step, 1)
        edges = [rows * index // count // 64 * 64 for index in range(count)]
        return [
            SharedRows(
                shared, columns, self.projection.apply, range(a, b), start, self.size // count
            )
            for a, b in pairwise([*edges, rows])
        ]

    @contextmanager
    def _column_reader(self) -> Iterator[ColumnReader]:
        columns = self._columns

        def read(index: int) -> pa.ChunkedArray:
            table = reader.read_row_groups(self.groups, [columns[index]], use_threads=False)
            self._require_rows(table.num_rows)
            return table.column(columns[index])

        with self._reader(pre_buffer=False, buffer_size=0) as reader:
            yield read

    @contextmanager
    def _reader(self, **buffering: Any) -> Iterator[pq.ParquetFile]:
        with reading(self.file.path), self.file.open() as stream:
            footer = self.footer or _shared_footer(self.file)
            yield self.opened or pq.ParquetFile(
                stream,
                metadata=footer,
                read_dictionary=self.text_columns,
                page_checksum_verification=True,
                **(buffering or self._buffering(footer, self._columns)),
            )

    def _require_rows(self, rows: int) -> None:
        if rows != len(self.rows):
            raise DataError(
                f"Cannot read {self.file.path}: its pages do not hold the rows that it declares."
            )

    def _buffering(self, footer: pq.FileMetaData, columns: list[str]) -> dict[str, Any]:
        if self.file.store is None or self.file.contents is not None:
            return {"pre_buffer": False, "buffer_size": _LOCAL_BUFFER_BYTES}
        # Latency rules: fetch all the column chunks at once where they fit, else in long reads.
        wanted = set(columns)
        leaves = [i for i in range(footer.num_columns) if footer.schema.column(i).path in wanted]
        groups = map(footer.row_group, self.groups)
        needed = sum(group.column(i).total_compressed_size for group in groups for i in leaves)
        if needed <= _REMOTE_BYTES:
            return {"pre_buffer": True}
        share = max(_REMOTE_BYTES // len(leaves), _LOCAL_BUFFER_BYTES)
        return {"pre_buffer": False, "buffer_size": share}


def _open_footer(file: DataFile) -> pq.ParquetFile:
    """Still open for reading if the file's contents are in memory."""
    if file.contents is not None:
        return pq.ParquetFile(file.open(), pre_buffer=False, page_checksum_verification=True)
    with file.open() as stream:
        return pq.ParquetFile(stream)


@lru_cache(maxsize=4)
def _shared_footer(file: DataFile) -> pq.FileMetaData:
    """The footer for partitions that were sent here without it, parsed once for all of them."""
    return _open_footer(file).metadata
