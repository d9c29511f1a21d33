"""Arrow IPC files and streams, which include Feather."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from streamreg.sources.base import ArrowBatch, Partition, Use
from streamreg.sources.files.datafile import DataFile, reading
from streamreg.sources.files.source import Format, LazyPosition, Projection, Scan
from streamreg.sources.sizes import batch_rows

FILE_MAGIC = b"ARROW1"
STREAM_MAGIC = b"\xff\xff\xff\xff"
_PARTITION_BYTES = 32 << 20


class Ipc(Format):
    def schema(self, file: DataFile, named: Mapping[str, Use]) -> pa.Schema:
        with file.open() as stream:
            return _open(stream).schema

    def partitions(self, file: DataFile, scan: Scan) -> Iterator[Partition]:
        with file.open() as stream:
            reader = _open(stream)
            stored = reader.schema
            count = getattr(reader, "num_record_batches", None)
        if count == 0:
            return
        projection = scan.projection(file, stored)
        # An empty list would mean every field.
        fields = sorted(map(stored.get_field_index, projection.roots)) or [0]
        if count is None:  # A stream has no index, so it can only be read from its start.
            yield _Batches(file, projection, fields, None, file.size)
            return
        step = max(1, count * _PARTITION_BYTES // file.size)
        for first in range(0, count, step):
            numbers = range(first, min(first + step, count))
            yield _Batches(file, projection, fields, numbers, file.bytes_of(numbers, count))


def _rows_before(file: DataFile, batch: int) -> int:
    with reading(file.path), file.open() as stream:
        reader = _open(stream, included_fields=[0])
        return sum(reader.get_batch(number).num_rows for number in range(batch))


@dataclass
class _Batches(Partition):
    file: DataFile
    projection: Projection
    fields: list[int]
    numbers: range | None
    size: int

    def batches(self, spare_cores: bool = False) -> Iterator[ArrowBatch]:
        first = self.numbers.start if self.numbers else 0
        position = partial(
            LazyPosition, earlier=partial(_rows_before, self.file.unfetched(), first)
        )
        with reading(self.file.path), self.file.open() as stream:
            reader = _open(stream, included_fields=self.fields, use_threads=spare_cores)
            stored = map(reader.get_batch, self.numbers) if self.numbers else reader
            yield from self.projection.batches(
                validated_slices(stored), self.file.path, 0, position
            )


def validated_slices(stored: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Batches as a writer left them, checked and cut to the usual size."""
    for data in stored:
        data.validate(full=True)  # Nothing else checks offsets and dictionary codes.
        step = batch_rows(data.num_columns)
        yield from (data.slice(start, step) for start in range(0, data.num_rows, step))


def _open(stream: pa.NativeFile, **options: Any) -> Any:
    is_stream = stream.read(len(STREAM_MAGIC)) == STREAM_MAGIC
    stream.seek(0)
    opener = pa.ipc.open_stream if is_stream else pa.ipc.open_file
    return opener(stream, options=pa.ipc.IpcReadOptions(**options))
