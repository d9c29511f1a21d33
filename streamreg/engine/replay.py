"""Rows that were read once, kept for further passes: all in a scratch file, or a few in memory."""

from __future__ import annotations

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamreg.engine.runner import Runner
from streamreg.errors import OutputError
from streamreg.sources import ArrowBatch, Partition, Position, Request, Source, Use
from streamreg.sources.list_columns import Packed
from streamreg.sources.memory import HeldBatches, MemorySource, packed
from streamreg.sources.sizes import PARTITION_ROWS, batch_rows, bundles
from streamreg.storage import ScratchFile

_PARTITION_BYTES = 32 << 20
_SAMPLED_PARTITIONS = 8
_TEXT_TYPES = pa.string(), pa.large_string()


class _Kept(NamedTuple):
    load: Callable[[], pa.RecordBatch]
    start: Position
    rows: int
    share: float
    """Of a partition."""


@dataclass
class _Run(Partition):
    kept: Sequence[_Kept]
    columns: list[str]

    def __post_init__(self) -> None:
        self.size = sum(each.rows for each in self.kept)

    def batches(self, spare_cores: bool = False) -> Iterator[ArrowBatch]:
        for each in self.kept:
            data, columns = each.load(), self.columns
            if Packed.is_in(data):  # It stands for the columns that are not there.
                *dense, matrix = data.schema.names
                columns = [*filter(set(dense).__contains__, columns), matrix]
            is_whole = data.schema.names == columns
            yield ArrowBatch(data if is_whole else data.select(columns), each.start)

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldBatches(list(self.batches())).__reduce__()


class _Replay(Source):
    """It serves any request for some of the columns that it kept, on no more of the rows."""

    is_costly = False

    def __init__(self, schema: pa.Schema, kept: Sequence[_Kept]) -> None:
        self._schema, self._kept, self.size = schema, kept, sum(each.rows for each in kept)

    def schema(self, named: Mapping[str, Use]) -> pa.Schema:
        return self._schema

    def partitions(self, request: Request) -> Iterator[Partition]:
        for kept in bundles(self._kept, lambda each: each.share):
            yield _Run(kept, list(request.columns))


def cheap_to_reread(source: Source, request: Request, runner: Runner) -> Source:
    """The source, or a copy of its columns where reading it again is slow or impossible.

    Rows that can be read again stay where they are if workers read them, or if space runs out.
    """
    if source.current().stays_in_place:
        return source.current().copy_in_place(request)
    has_workers = runner.executor is not None or source.own_executor() is not None
    if source.repeatable and (has_workers or not source.is_costly):
        return source if has_workers else _with_text_encoded(source, request, runner)
    schema, file = source.schema(request.columns), ScratchFile()
    spare = shutil.disk_usage(tempfile.gettempdir()).free // 2 if source.repeatable else np.inf
    local, work = replace(runner, executor=None), partial(_written, file, spare)
    try:
        result = _Replay(schema, list(local.stream(work, source, request, "Reading")))
    except BaseException as error:
        file.close()
        if source.repeatable and isinstance(error, OutputError):
            return source
        raise
    weakref.finalize(result, file.close)
    return result


def _with_text_encoded(source: Source, request: Request, runner: Runner) -> Source:
    """Of data in memory. Text is hashed once, and the other columns are seldom copied."""
    if not isinstance(source, MemorySource):
        return source
    schema = source.schema(request.columns)
    has_text = any(each.type in _TEXT_TYPES for each in schema if each.name in request.columns)
    if not has_text or source.is_mapped(request):
        return source
    return _Replay(schema, list(runner.stream(_held, source, request, "Reading")))


def _held(batches: Iterable[ArrowBatch]) -> Iterator[_Kept]:
    for data, start, *_ in batches:
        rows = data.num_rows
        yield _Kept(partial(_same, _encoded(data)), start, rows, rows / PARTITION_ROWS)


def _encoded(data: pa.RecordBatch) -> pa.RecordBatch:
    columns = [c.dictionary_encode() if c.type in _TEXT_TYPES else c for c in data.columns]
    return pa.RecordBatch.from_arrays(columns, data.schema.names)


def _written(file: ScratchFile, spare: float, batches: Iterable[ArrowBatch]) -> Iterator[_Kept]:
    for data, start, _ in batches:
        buffer, rows = packed(data), data.num_rows
        if (place := file.append(np.frombuffer(buffer, np.uint8))) > spare:
            raise OutputError("A scratch file would take most of the free space.")
        share = max(rows / PARTITION_ROWS, buffer.size / _PARTITION_BYTES)
        yield _Kept(partial(_read, file, place, buffer.size), start, rows, share)


def _read(file: ScratchFile, place: int, size: int) -> pa.RecordBatch:
    buffer = pa.allocate_buffer(size)
    file.read(place, np.frombuffer(buffer, np.uint8))
    return pa.ipc.open_stream(buffer).read_next_batch()


def sample_of(source: Source, request: Request, runner: Runner) -> Source | None:
    """The first rows of some partitions across the data, if it has several within easy reach."""
    if source.stays_in_place:
        return source.sample_in_place()
    if source.is_costly or source.is_sparse or source.own_executor() is not None:
        return None
    if len(partitions := list(source.partitions(replace(request, batches="short")))) < 2:
        return None
    places = np.linspace(0, len(partitions) - 1, min(len(partitions), _SAMPLED_PARTITIONS))
    chosen = _Chosen([partitions[round(place)] for place in places])
    batches = runner.stream(lambda batches: islice(batches, 1), chosen, request, "Sample")
    rows = batch_rows(len(request.columns), "short")
    firsts = (batch.slice(0, rows) for batch in batches)
    kept = [_Kept(partial(_same, each.data), each.start, len(each.data), 0.25) for each in firsts]
    return _Replay(pa.schema([]), kept)


def _same(data: pa.RecordBatch) -> pa.RecordBatch:
    return data


@dataclass
class _Whole(Partition):
    """With no shares, each of which would decode whole columns."""

    partition: Partition
    size = 0

    def batches(self, spare_cores: bool = False) -> Iterator[ArrowBatch]:
        return self.partition.batches()


@dataclass
class _Chosen(Source):
    chosen: Sequence[Partition]

    def schema(self, named: Mapping[str, Use]) -> pa.Schema:
        return pa.schema([])

    def partitions(self, request: Request) -> Iterator[Partition]:
        return map(_Whole, self.chosen)
