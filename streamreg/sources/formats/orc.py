"""ORC files, a stripe at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
from pyarrow import orc

from streamreg.sources.base import ArrowBatch, Partition, Use
from streamreg.sources.files.datafile import DataFile, reading
from streamreg.sources.files.source import Format, LaterPosition, Projection, Scan
from streamreg.sources.sizes import batch_rows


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
            size = file.size * (index + 1) // count - file.size * index // count
            yield _Stripe(file, projection, columns, index, size)


@dataclass
class _Stripe(Partition):
    file: DataFile
    projection: Projection
    columns: list[str]
    index: int
    size: int

    def batches(self, spare_cores: bool = False) -> Iterator[ArrowBatch]:
        with _opened(self.file) as reader:
            stripe = reader.read_stripe(self.index, self.columns)
            stripe.validate(full=True)
        unfetched, step = replace(self.file, contents=None), batch_rows(len(self.columns))
        earlier = partial(_rows_before, unfetched, self.index, self.columns[:1])
        for start in range(0, stripe.num_rows, step):
            data = self.projection.apply(stripe.slice(start, step))
            yield ArrowBatch(data, LaterPosition(self.file.path, start, earlier))


def _rows_before(file: DataFile, stripe: int, columns: list[str]) -> int:
    with _opened(file) as reader:
        return sum(reader.read_stripe(index, columns).num_rows for index in range(stripe))


@contextmanager
def _opened(file: DataFile) -> Iterator[orc.ORCFile]:
    with reading(file.path), file.open() as stream:
        yield orc.ORCFile(stream)
