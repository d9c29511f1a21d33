"""Tables, frames and arrays that are already in memory. Only one batch is converted at a time."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.sources.arrays import (
    field_of,
    from_numpy,
    from_polars,
    is_mapped,
    plain_batch,
    plain_schema,
    record_batch,
    to_arrow,
    transposed,
    without_views,
)
from streamreg.sources.base import ArrowBatch, Partition, Position, Request, Source, Use
from streamreg.sources.columns import EXTRA_MARK, marked, model_schema, select
from streamreg.sources.sizes import batch_rows, partition_rows

Cutter = Callable[[int, int], Iterable[pa.RecordBatch]]
"""Gives the rows from a start to a stop."""


class HeldBatches(Partition):
    """Batches that have been read already, in a form that can be sent to a worker."""

    def __init__(self, held: Sequence[ArrowBatch]) -> None:
        self._held = held
        self.size = sum(batch.data.num_rows for batch in held)

    def batches(self, spare_cores: bool = False) -> Iterator[ArrowBatch]:
        return iter(self._held)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling a slice would take along the whole array that it was cut from.
        return _unpack, ([(packed(batch.data), batch.start) for batch in self._held],)


def packed(data: pa.RecordBatch) -> pa.Buffer:
    if pa.string_view() in data.schema.types:  # Views keep all the text of the uncut array.
        data = pa.RecordBatch.from_arrays(list(map(without_views, data.columns)), data.schema.names)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, data.schema) as writer:
        writer.write_batch(data)
    return sink.getvalue()


def _unpack(parts: list[tuple[pa.Buffer, Position]]) -> HeldBatches:
    return HeldBatches(
        [ArrowBatch(pa.ipc.open_stream(data).read_next_batch(), start) for data, start in parts]
    )


@dataclass
class _Slice(Partition):
    """Rows of a source in memory. Only threads can read `in_place`, since strides do not pickle."""

    starts: range
    cut: Cutter
    strides: Sequence[int] | None = None
    in_place: _Slice | None = None

    def __post_init__(self) -> None:
        self.size = self.starts.stop - self.starts.start

    def batches(self, spare_cores: bool = False) -> Iterator[ArrowBatch]:
        for start in self.starts:
            for data in self.cut(start, min(start + self.starts.step, self.starts.stop)):
                if data.num_rows:
                    yield ArrowBatch(data, Position(None, start), self.strides)
                    start += data.num_rows

    def shares(self) -> Iterable[Partition]:
        return [self.in_place or self]

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldBatches(list(self.batches())).__reduce__()


class MemorySource(Source):
    pickles, is_costly = "rows", False
    size: int
    names: Sequence[str]

    @abstractmethod
    def stored_schema(self) -> pa.Schema: ...

    @abstractmethod
    def cutter(self, columns: list[str]) -> Cutter:
        """A reader of these top-level columns, of which there is at least one."""

    def schema(self, named: Mapping[str, Use]) -> pa.Schema:
        return model_schema(self.stored_schema(), named)

    def partitions(self, request: Request) -> Iterator[Partition]:
        cut, columns = self.reader(request), list(request.columns)
        strided = self.strided(columns) if request.takes_strides else None
        width = self.width(request)
        step, most = batch_rows(width, request.batches), partition_rows(width)
        for start in range(0, self.size, most):
            starts = range(start, min(start + most, self.size), step)
            yield _Slice(starts, cut, in_place=_Slice(starts, *strided) if strided else None)

    def width(self, request: Request) -> int:
        """How many numbers a row of a batch takes."""
        return len(request.columns) + request.elements

    def reader(self, request: Request) -> Cutter:
        selection = select(request.columns, self.names, self.stored_schema)
        cut = self.cutter(selection.roots) if selection.roots else _no_columns
        if selection.roots == selection.names:
            return cut
        return lambda start, stop: map(selection.apply, cut(start, stop))

    def detached(self, request: Callable[[], Request]) -> Source:
        from streamreg.sources.streams import ListSource

        return ListSource([self]).detached(request)

    def strided(self, columns: list[str]) -> tuple[Cutter, Sequence[int]] | None:
        """A reader that leaves the columns' values apart, and its strides, if that saves a copy."""
        return None

    def is_mapped(self, request: Request) -> bool:
        """Whether any of the requested columns lies in a mapped file."""
        roots = select(request.columns, self.names, self.stored_schema).roots
        return any(map(is_mapped, self._arrays(roots)))

    def _arrays(self, columns: list[str]) -> Iterable[Any]:
        """These top-level columns as they are stored, if that is in NumPy or Arrow."""
        return ()


def _no_columns(start: int, stop: int) -> Iterable[pa.RecordBatch]:
    return [record_batch([], [], stop - start)]


class ArrowSource(MemorySource):
    def __init__(self, data: pa.Table | pa.RecordBatch) -> None:
        self._data = data
        self.size = data.num_rows
        self.names = data.schema.names

    def stored_schema(self) -> pa.Schema:
        return plain_schema(self._data.schema)

    def _arrays(self, columns: list[str]) -> Iterable[Any]:
        return map(self._data.column, columns)

    def cutter(self, columns: list[str]) -> Cutter:
        data = self._data if columns == self.names else self._data.select(columns)

        def cut(start: int, stop: int) -> Iterable[pa.RecordBatch]:
            rows = data if stop - start == self.size else data.slice(start, stop - start)
            batches = [rows] if isinstance(rows, pa.RecordBatch) else rows.to_batches()
            return map(plain_batch, batches)

        return cut


class PolarsSource(MemorySource):
    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.size = frame.height
        self.names = frame.columns

    def stored_schema(self) -> pa.Schema:
        return plain_schema(from_polars(self._frame.clear()).schema)

    def cutter(self, columns: list[str]) -> Cutter:
        frame = self._frame[columns]
        return lambda start, stop: map(plain_batch, from_polars(frame.slice(start, stop - start)))


class ColumnsSource(MemorySource):
    """Columns that can be sliced. `y ~ .` stands for the first `regular` of them."""

    def __init__(
        self, names: Sequence[str], column_at: Callable[[int], Any], rows: int, regular: int
    ) -> None:
        self.names = names
        self.size = rows
        self._column_at = column_at
        self._regular = regular

    def stored_schema(self) -> pa.Schema:
        fields = [field_of(self._column_at(index), name) for index, name in enumerate(self.names)]
        extras = [marked(field, EXTRA_MARK) for field in fields[self._regular :]]
        return pa.schema(fields[: self._regular] + extras)

    def _arrays(self, columns: list[str]) -> Iterable[Any]:
        index_of = {name: index for index, name in enumerate(self.names)}
        return [self._column_at(index_of[name]) for name in columns]

    def cutter(self, columns: list[str]) -> Cutter:
        chosen = list(zip(self._arrays(columns), columns, strict=True))

        def cut(start: int, stop: int) -> Iterable[pa.RecordBatch]:
            arrays = [to_arrow(column[start:stop], name) for column, name in chosen]
            return [record_batch(arrays, columns, stop - start)]

        return cut


class MatrixSource(ColumnsSource):
    """`(X, y)` as the columns x0, x1, ... and y. X usually lies by rows, unlike kernels' input."""

    def __init__(self, matrix: NDArray[Any], response: Any) -> None:
        rows, width = matrix.shape
        names = [*(f"x{index}" for index in range(width)), "y"]
        super().__init__(names, self._column, rows, len(names))
        self._matrix = matrix
        self._response = response
        self._by_rows = type(matrix) is np.ndarray and matrix.flags.c_contiguous

    def _column(self, index: int) -> Any:
        return self._matrix[:, index] if index < self._matrix.shape[1] else self._response

    def cutter(self, columns: list[str]) -> Cutter:
        matrix, most = self._matrix, 2 * len(columns) >= len(self.names)
        if not (self._by_rows and matrix.dtype.kind in "iuf" and most):
            return super().cutter(columns)

        def cut(start: int, stop: int) -> Iterable[pa.RecordBatch]:
            rows = stop - start
            stacked = from_numpy(transposed(matrix[start:stop]).ravel())
            arrays = [
                to_arrow(self._response[start:stop], name)
                if name == "y"
                else stacked.slice(int(name[1:]) * rows, rows)
                for name in columns
            ]
            return [record_batch(arrays, columns, rows)]

        return cut

    def strided(self, columns: list[str]) -> tuple[Cutter, Sequence[int]] | None:
        matrix, width = self._matrix, self._matrix.shape[1]
        response = self._response
        if not self._by_rows or not matrix.dtype == getattr(response, "dtype", None) == np.float64:
            return None
        if not set(self.names).issuperset(columns):  # They are spelled otherwise.
            return None
        schema, flat = pa.schema((name, pa.float64()) for name in columns), matrix.ravel()

        def cut(start: int, stop: int) -> Iterable[pa.RecordBatch]:
            arrays = [
                to_arrow(response[start:stop], name)
                if name == "y"
                else from_numpy(flat[start * width + int(name[1:]) :]).slice(0, stop - start)
                for name in columns
            ]
            return [pa.RecordBatch.from_arrays(arrays, schema=schema)]

        return cut, [1 if name == "y" else width for name in columns]
