"""Arrow IPC files and streams, which include Feather."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from streamreg.sources.base import ArrowBatch, Partition, Use
from streamreg.sources.files.datafile import DataFile, reading
from streamreg.sources.files.source import Format, LaterPosition, Projection, Scan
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
            last = min(first + step, count)
            size = file.size * last // count - file.size * first // count
            yield _Batches(file, projection, fields, range(first, last), size)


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
        file, step = self.file, batch_rows(len(self.fields))
        first = self.numbers.start if self.numbers else 0
        # Positions outlive their batches, so they must not keep a fetched file alive.
        earlier = partial(_rows_before, replace(file, contents=None), first)
        with reading(file.path), file.open() as stream:
            reader = _open(stream, included_fields=self.fields, use_threads=spare_cores)
            row = 0
            for stored in map(reader.get_batch, self.numbers) if self.numbers else reader:
                stored.validate(full=True)  # Nothing else checks offsets and dictionary codes.
                for start in range(0, stored.num_rows, step):
                    data = self.projection.apply(stored.slice(start, step))
                    yield ArrowBatch(data, LaterPosition(file.path, row + start, earlier))
                row += stored.num_rows


def _open(stream: pa.NativeFile, **options: Any) -> Any:
    is_stream = stream.read(len(STREAM_MAGIC)) == STREAM_MAGIC
    stream.seek(0)
    opener = pa.ipc.open_stream if is_stream else pa.ipc.open_file
    return opener(stream, options=pa.ipc.IpcReadOptions(**options))
