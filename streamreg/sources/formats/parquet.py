"""Parquet files, a row group at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import accumulate, groupby, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.errors import DataError
from streamreg.sources.base import ArrowBatch, Partition, Position, Use
from streamreg.sources.files.datafile import DataFile, reading
from streamreg.sources.files.source import Format, Projection, Scan
from streamreg.sources.formats.row_group_bounds import matching_row_groups
from streamreg.sources.formats.shared_columns import ColumnReader, SharedColumns, SharedRows
from streamreg.sources.sizes import PARTITION_ROWS, batch_rows, bundles, partition_rows, share_rows

_BUFFER_BYTES, _HEADER_BYTES = 256 << 10, 16 << 10
_BULKY_BYTES = 4  # a value
_REMOTE_BYTES = 64 << 20
"""The most that a partition holds of a remote file's raw bytes."""
_MANY_COLUMNS = 16
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_DELTA_ENCODINGS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}
_SIGNATURE_BYTES = 28
# In nanoseconds, Spark's INT96 times would wrap around after 2262.
_open = partial(pq.ParquetFile, coerce_int96_timestamp_unit="us", page_checksum_verification=True)


class Parquet(Format):
    def __init__(self) -> None:
        self._described: dict[DataFile, pq.ParquetFile] = {}
        """The last file whose schema was asked for, so that the first pass need not parse it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Parquet, ()

    def schema(self, file: DataFile, named: Mapping[str, Use]) -> pa.Schema:
        opened = _open_footer(file)
        self._described = {file: opened}
        return opened.schema_arrow

    def partitions(self, file: DataFile, scan: Scan) -> Iterator[Partition]:
        return self._partitions(file, self._described.pop(file, None) or _open_footer(file), scan)

    def _partitions(
        self, file: DataFile, opened: pq.ParquetFile, scan: Scan
    ) -> Iterator[Partition]:
        footer, stored = opened.metadata, opened.schema_arrow
        rows = [footer.row_group(index).num_rows for index in range(footer.num_row_groups)]
        starts = [0, *accumulate(rows)]
        if not starts[-1]:
            return
        projection = scan.projection(file, stored)
        text = _text_columns(projection, stored)
        is_asked = text or file.store or scan.request.may_match
        encrypted = bool(is_asked) and _has_encryption(file, footer)
        request = replace(scan.request, may_match=None) if encrypted else scan.request
        matches = matching_row_groups(opened, request, projection.selection)
        most = partition_rows(len(projection.roots))
        for wanted, run in groupby(range(len(rows)), key=matches):
            for groups in bundles(run if wanted else (), lambda i: rows[i] / most):
                first, last = starts[groups[0]], starts[groups[-1] + 1]
                size = file.size * last // starts[-1] - file.size * first // starts[-1]
                if filled := [index for index in groups if rows[index]]:
                    yield _RowGroups(
                        file, projection, text, filled, range(first, last), size, footer, encrypted
                    )

    def batches(
        self, files: Sequence[DataFile], scan: Scan, spare_cores: bool
    ) -> Iterator[ArrowBatch]:
        """Calls cost more than decoding here, so they are few, and like ones are made together."""
        self._described = {}
        files = [file.fetched() for file in files]
        readers = [_open_footer(file) for file in files]
        schemas, known = [opened.schema_arrow for opened in readers], None
        for file, opened, stored in zip(files, readers, schemas, strict=True):
            footer = opened.metadata
            rows = footer.num_row_groups == 1 and footer.row_group(0).num_rows
            if rows and known != (stored, file.keys):
                known, projection = (stored, file.keys), scan.projection(file, stored)
                columns, arrange = projection.stored, None
                # Text must be asked for as a dictionary when the file is opened.
                most = 0 if _text_columns(projection, stored) else batch_rows(len(columns))
            with reading(file.path):
                if (
                    file.contents is None
                    or not rows
                    or rows > most
                    or (scan.request.may_match and _has_encryption(file, footer))
                ):
                    for partition in self._partitions(file, opened, scan):
                        yield from partition.batches(spare_cores)
                elif matching_row_groups(opened, scan.request, projection.selection)(0):
                    table = opened.read_row_group(0, columns, use_threads=False)
                    _require_rows(file, table.num_rows, rows)
                    row = 0
                    for data in table.to_batches():
                        arrange = arrange or projection.for_batches_like(data)
                        yield ArrowBatch(arrange(data), Position(file.path, row))
                        row += data.num_rows


@dataclass
class _RowGroups(Partition):
    file: DataFile
    projection: Projection
    text_columns: list[str]
    groups: list[int]
    rows: range
    size: int
    footer: pq.FileMetaData | None = field(repr=False)
    encrypted: bool

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "footer": None}

    def batches(self, spare_cores: bool = False) -> Iterator[ArrowBatch]:
        row, columns, arrange = self.rows.start, self.projection.stored, None
        with self._reader() as reader:
            for data in reader.iter_batches(
                batch_rows(len(columns)), self.groups, columns, use_threads=spare_cores
            ):
                arrange = arrange or self.projection.for_batches_like(data)
                yield ArrowBatch(arrange(data), Position(self.file.path, row))
                row += data.num_rows
        _require_rows(self.file, row - self.rows.start, len(self.rows))

    def shares(self) -> Iterable[Partition]:
        columns, rows, selection = self.projection.stored, len(self.rows), self.projection.selection
        is_flat, step = selection.roots == selection.stored, share_rows(len(columns))
        if len(columns) < _MANY_COLUMNS or rows > PARTITION_ROWS or self.file.store or not is_flat:
            return [self]
        shared = SharedColumns(columns, rows, self._column_reader)
        start, count = Position(self.file.path, self.rows.start), max(rows // step, 1)
        edges = [rows * index // count // 64 * 64 for index in range(count)]
        return [
            SharedRows(shared, self.projection.apply, range(a, b), start, self.size // count)
            for a, b in pairwise([*edges, rows])
        ]

    @contextmanager
    def _column_reader(self) -> Iterator[ColumnReader]:
        def read(names: Sequence[str]) -> list[pa.ChunkedArray]:
            table = reader.read_row_groups(self.groups, names, use_threads=False)
            _require_rows(self.file, table.num_rows, len(self.rows))
            return [table.column(name) for name in names]

        with self._reader() as reader:
            yield read

    @contextmanager
    def _reader(self) -> Iterator[pq.ParquetFile]:
        with reading(self.file.path), self.file.open() as stream:
            footer = self.footer or _shared_footer(self.file)
            # Arrow cannot decode the delta encodings into a dictionary.
            text = [
                name
                for name, stored in self._chunks(footer, self.text_columns).items()
                if all(_DELTA_ENCODINGS.isdisjoint(chunk.encodings) for chunk in stored)
            ]
            yield _open(stream, metadata=footer, read_dictionary=text, **self._buffering(footer))

    def _chunks(self, footer: pq.FileMetaData, columns: list[str]) -> dict[str, list[Any]]:
        """What the footer says of these columns in each row group, as far as it can be asked."""
        if not columns or self.encrypted:
            return {}
        wanted, groups = set(columns), list(map(footer.row_group, self.groups))
        paths = enumerate(column.path for column in footer.schema)
        return {path: [g.column(leaf) for g in groups] for leaf, path in paths if path in wanted}

    def _buffering(self, footer: pq.FileMetaData) -> dict[str, Any]:
        if self.file.store is None or self.file.contents is not None:
            # Large pages would only be copied once more, so their buffer is just for headers.
            bulky = self.file.size > _BULKY_BYTES * footer.num_rows * footer.num_columns
            return {"pre_buffer": False, "buffer_size": _HEADER_BYTES if bulky else _BUFFER_BYTES}
        # Latency rules: fetch all the column chunks at once where they fit, else in long reads.
        leaves = self._chunks(footer, self.projection.stored).values()
        needed = sum(chunk.total_compressed_size for leaf in leaves for chunk in leaf)
        if needed <= _REMOTE_BYTES:
            return {"pre_buffer": True}
        share = max(_REMOTE_BYTES // len(leaves), _BUFFER_BYTES)
        return {"pre_buffer": False, "buffer_size": share}


def _has_encryption(file: DataFile, footer: pq.FileMetaData) -> bool:
    """Whether a signature follows the footer, as it does if some columns are encrypted.

    Arrow does not say which those are, and aborts the process if it is asked about one.
    """
    with file.open() as stream:
        length = int.from_bytes(stream.read_at(4, stream.size() - 8), "little")
    return bool(length - footer.serialized_size >= _SIGNATURE_BYTES)


def _text_columns(projection: Projection, stored: pa.Schema) -> list[str]:
    return [name for name in projection.roots if stored.field(name).type in _TEXT_TYPES]


def _require_rows(file: DataFile, found: int, declared: int) -> None:
    if found != declared:
        raise DataError(
            f"Cannot read {file.path}: its pages do not hold the rows that it declares."
        )


def _open_footer(file: DataFile) -> pq.ParquetFile:
    """Still open for reading if the file's contents are in memory."""
    with reading(file.path):
        if file.contents is not None:
            return _open(file.open(), pre_buffer=False)
        with file.open() as stream:
            return _open(stream)


@lru_cache(maxsize=4)
def _shared_footer(file: DataFile) -> pq.FileMetaData:
    """The footer for partitions that were sent here without it, parsed once for all of them."""
    return _open_footer(file).metadata
