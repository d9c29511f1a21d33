"""ORC files, a stripe at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from pyarrow import orc

from streamreg.sources.base import ArrowBatch, Partition, Use
from streamreg.sources.files.datafile import DataFile, reading
from streamreg.sources.files.source import Format, LazyPosition, Projection, Scan
from streamreg.sources.formats.ipc import validated_slices


class Orc(Format):
    def schema(self, file: DataFile, named: Mapping[str, Use]) -> pa.Schema:
        with _opened(file) as reader:
            return reader.schema

    def partitions(self, file: DataFile, scan: Scan) -> Iterator[Partition]:
        with _opened(file) as reader:
            stored, count = reader.schema, reader.nstripes
        for index in range(count):
            projection = scan.projection(file, stored)
            # With no columns at all, a stripe would not tell its number of rows.
            columns = projection.roots or stored.names[:1]
            size = file.bytes_of(range(index, index + 1), count)
            yield _Stripe(file, projection, columns, index, size)


@dataclass
class _Stripe(Partition):
    file: DataFile
    projection: Projection
    columns: list[str]
    index: int
    size: int

    def batches(self, spare_cores: bool = False) -> Iterator[ArrowBatch]:
        earlier = partial(_rows_before, self.file.unfetched(), self.index, self.columns[:1])
        position = partial(LazyPosition, earlier=earlier)
        with _opened(self.file) as reader:
            stripe = list(validated_slices([reader.read_stripe(self.index, self.columns)]))
        yield from self.projection.batches(stripe, self.file.path, 0, position)


def _rows_before(file: DataFile, stripe: int, columns: list[str]) -> int:
    with _opened(file) as reader:
        return sum(reader.read_stripe(index, columns).num_rows for index in range(stripe))


@contextmanager
def _opened(file: DataFile) -> Iterator[orc.ORCFile]:
    with reading(file.path), file.open() as stream:
        yield orc.ORCFile(stream)
