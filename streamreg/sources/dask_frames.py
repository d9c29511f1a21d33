"""Dask DataFrames, whose partitions are computed where they are read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from streamreg.sources.base import Batch, Partition, Position, Request, Source, Use
from streamreg.sources.columns import select_from
from streamreg.sources.frames import from_pandas


@dataclass(frozen=True)
class FrameReader:
    """Turns one computed partition into batches. It holds no task graph, so it is cheap to send."""

    columns: Mapping[str, Use]
    label: str

    def __call__(self, frame: Any) -> Iterator[Batch]:
        for partition in from_pandas(frame).partitions(Request(self.columns)):
            for batch in partition.batches():
                yield Batch(batch.data, Position(self.label, batch.start.rows_before))


@dataclass
class DaskPartition(Partition):
    delayed: Any
    """The task that gives the pandas frame."""
    batches_of: FrameReader
    size: int = 1

    def batches(self, spare_cores: bool = False) -> Iterator[Batch]:
        return self.batches_of(self.delayed.compute())


class DaskSource(Source):
    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.size = frame.npartitions

    def schema(self, named: Mapping[str, Use]) -> pa.Schema:
        return from_pandas(self._frame._meta_nonempty).schema(named)

    def partitions(self, request: Request) -> Iterator[Partition]:
        from dask.delayed import Delayed
        from dask.optimization import cull

        stored = from_pandas(self._frame._meta_nonempty).stored_schema()
        needed = set(select_from(request.columns, stored).roots)
        chosen = self._frame[[name for name in self._frame.columns if str(name) in needed]]
        tasks = chosen.to_delayed()
        graph = dict(tasks[0].dask)
        for number, task in enumerate(tasks):
            # Each task comes with the graph of the whole frame, which would be pickled with it.
            own = Delayed(task.key, cull(graph, [task.key])[0])
            yield DaskPartition(own, FrameReader(request.columns, f"Dask partition {number}"))
