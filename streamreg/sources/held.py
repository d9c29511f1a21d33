"""Batches that are in memory, as a partition that can be sent to a worker."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from streamreg.sources.base import ArrowBatch, Partition, Position


class HeldBatches(Partition):
    """Batches that have been read already."""

    def __init__(self, held: Sequence[ArrowBatch]) -> None:
        self._held = held
        self.size = sum(batch.data.num_rows for batch in held)

    def batches(self, spare_cores: bool = False) -> Iterator[ArrowBatch]:
        return iter(self._held)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling a slice would take along the whole array that it was cut from.
        return _unpack, ([(_pack(batch.data), batch.start) for batch in self._held],)


def _pack(data: pa.RecordBatch) -> pa.Buffer:
    if pa.string_view() in data.schema.types:  # Views keep all the text of the uncut array.
        kinds = [pa.large_string() if t == pa.string_view() else t for t in data.schema.types]
        data = data.cast(pa.schema(zip(data.schema.names, kinds, strict=True)))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, data.schema) as writer:
        writer.write_batch(data)
    return sink.getvalue()


def _unpack(packed: list[tuple[pa.Buffer, Position]]) -> HeldBatches:
    return HeldBatches(
        [ArrowBatch(pa.ipc.open_stream(data).read_next_batch(), start) for data, start in packed]
    )
