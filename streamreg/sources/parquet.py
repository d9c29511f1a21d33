"""Parquet files, a row group at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, groupby
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.errors import DataError
from streamreg.sources.base import Batch, Partition, Position, Use
from streamreg.sources.datafile import DataFile, reading
from streamreg.sources.files import Format, Projection, Scan
from streamreg.sources.pruning import matching_row_groups
from streamreg.sources.sizes import PARTITION_ROWS, batch_rows, bundles

_LOCAL_BUFFER_BYTES = 256 << 10
_REMOTE_BYTES = 64 << 20
"""The most that a partition holds of a remote file's raw bytes."""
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
        for wanted, run in groupby(range(len(rows)), key=matches):
            for groups in bundles(run if wanted else (), lambda i: rows[i] / PARTITION_ROWS):
                first, last = starts[groups[0]], starts[groups[-1] + 1]
                size = file.size * last // starts[-1] - file.size * first // starts[-1]
                if filled := [index for index in groups if rows[index]]:
                    yield _RowGroups(
                        file, projection, text, filled, range(first, last), size, footer
                    )


@dataclass
class _RowGroups(Partition):
    file: DataFile
    projection: Projection
    text_columns: list[str]
    groups: list[int]
    rows: range
    size: int
    footer: pq.FileMetaData | None = field(repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "footer": None}

    def batches(self, spare_cores: bool = False) -> Iterator[Batch]:
        path, projection = self.file.path, self.projection
        columns = [name for name in projection.selection.stored if name not in projection.keys]
        with reading(path), self.file.open() as stream:
            footer = self.footer or _shared_footer(self.file)
            reader = pq.ParquetFile(
                stream,
                metadata=footer,
                read_dictionary=self.text_columns,
                page_checksum_verification=True,
                **self._buffering(footer, columns),
            )
            row = self.rows.start
            for data in reader.iter_batches(
                batch_rows(len(columns)), self.groups, columns, use_threads=spare_cores
            ):
                yield Batch(projection.apply(data), Position(path, row))
                row += data.num_rows
        if row != self.rows.stop:
            raise DataError(f"Cannot read {path}: its pages do not hold the rows that it declares.")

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
    with file.open() as stream:
        return pq.ParquetFile(stream)


@lru_cache(maxsize=4)
def _shared_footer(file: DataFile) -> pq.FileMetaData:
    """The footer for partitions that were sent here without it, parsed once for all of them."""
    return _open_footer(file).metadata
