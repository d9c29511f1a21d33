"""Dask DataFrames, whose partitions are computed where they are read."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.sources.base import ArrowBatch, Partition, Position, Request, Source, Use
from streamreg.sources.columns import model_schema, select_from
from streamreg.sources.dask_graphs import PartitionGraph
from streamreg.sources.frames import from_pandas


@dataclass(frozen=True)
class FrameReader:
    """Turns one computed partition into batches. It holds no task graph, so it is cheap to send."""

    columns: Mapping[str, Use]
    label: str

    def __call__(self, frame: Any) -> Iterator[ArrowBatch]:
        for partition in from_pandas(frame).partitions(Request(self.columns)):
            for batch in partition.batches():
                yield ArrowBatch(batch.data, Position(self.label, batch.start.rows_before))


class DaskPartition(Partition):
    size = 1

    def __init__(self, graph: PartitionGraph, number: int, batches_of: FrameReader) -> None:
        self._graph, self._number = graph, number
        self.batches_of = batches_of

    @cached_property
    def delayed(self) -> Any:
        """The task that gives the pandas frame with no cluster."""
        return self._graph.task(self._number)

    def on_cluster(self, client: Any) -> tuple[FrameReader, Any]:
        """Partitions must be submitted in order."""
        return self.batches_of, self._graph.submit(self._number, client)

    def batches(self, spare_cores: bool = False) -> Iterator[ArrowBatch]:
        return self.batches_of(self.delayed.compute())

    def __getstate__(self) -> dict[str, Any]:
        return {"delayed": self.delayed, "batches_of": self.batches_of}


class DaskSource(Source):
    keeps_order = False

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.size = frame.npartitions

    def own_executor(self) -> Any:
        if distributed := sys.modules.get("distributed"):
            with suppress(ValueError):
                return distributed.Client.current()
        return None

    def schema(self, named: Mapping[str, Use]) -> pa.Schema:
        return model_schema(self._stored, named)

    @cached_property
    def _stored(self) -> pa.Schema:
        """Dask takes any column of objects for text, so their first partition is looked at."""
        example = self._frame._meta_nonempty
        stored = from_pandas(example).stored_schema()
        objects = [name for name, dtype in example.dtypes.items() if dtype == np.dtype(object)]
        if objects and example.columns.is_unique:
            first = self._frame[objects].partitions[0].compute().reset_index(drop=True)
            for field in from_pandas(first).stored_schema():
                if field.type != pa.null():
                    stored = stored.set(stored.names.index(field.name), field)
        return stored

    def partitions(self, request: Request) -> Iterator[Partition]:
        needed = set(select_from(request.columns, self._stored).roots)
        chosen = self._frame[[name for name in self._frame.columns if str(name) in needed]]
        graph = PartitionGraph(chosen.to_delayed())
        for number in range(len(graph)):
            reader = FrameReader(request.columns, f"Dask partition {number}")
            yield DaskPartition(graph, number, reader)
