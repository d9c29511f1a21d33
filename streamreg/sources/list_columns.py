"""Columns that hold a vector in each row, and the form in which a sparse matrix travels."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.errors import DataError
from streamreg.sources.arrays import from_numpy, transposed
from streamreg.sources.base import Position, Request, Source, Use

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_VIEWS = (pa.ListViewType, pa.LargeListViewType)
_LIKELY_LENGTH = 2048  # which keeps short the batches that are read to find the true one
_PACKED = "streamreg.sparse:"


def element_name(vector: str, index: int) -> str:
    return f"{vector}[{index}]"


def element_type(kind: pa.DataType) -> pa.DataType | None:
    """That of the numbers in a column of lists, or None for any other column."""
    kind, types = getattr(kind, "storage_type", kind), pa.types
    if not isinstance(kind, _LISTS + _VIEWS):
        return None
    tests = types.is_floating, types.is_integer, types.is_decimal, types.is_boolean, types.is_null
    return kind.value_type if any(test(kind.value_type) for test in tests) else None


def length_in(source: Source, field: pa.Field) -> int | None:
    """The length of a column's first vector, if it has any."""
    kind = getattr(field.type, "storage_type", field.type)
    if isinstance(kind, pa.FixedSizeListType):
        return int(kind.list_size)
    for data in source.preview(Request({field.name: Use.VALUE}, lengths={"": _LIKELY_LENGTH})):
        column = _storage(data.column(0))
        if column.null_count < len(column) and element_type(column.type) is not None:
            lengths = _lengths(column)
            return int(lengths[(lengths >= 0).argmax()])
    return None


def elements_of(
    column: pa.Array, name: str, length: int, wanted: Sequence[int], start: Position
) -> list[pa.Array]:
    """Some elements of each vector, as columns. A null vector has null elements."""
    column, rows = _storage(column), len(column)
    if column.null_count == rows:
        return [pa.nulls(rows)] * len(wanted)
    if element_type(column.type) is None:
        raise DataError(
            f"Column {name!r} has type {column.type} in {start.file or 'this data'}, but holds "
            "vectors of numbers in the model's first data."
        )
    lengths = _lengths(column)
    require_length(lengths, name, length, start)
    values, present = column.flatten(), lengths >= 0
    is_float = values.type in (pa.float32(), pa.float64())
    if is_float or (pa.types.is_integer(values.type) and not values.null_count and present.all()):
        matrix = _as_numpy(values).reshape(-1, length)
        by_element = transposed(matrix if len(wanted) == length else matrix[:, wanted])
        if not present.all():
            found, by_element = by_element, np.full((len(wanted), rows), np.nan, matrix.dtype)
            by_element[:, present] = found
        stacked = from_numpy(by_element.ravel())
    else:
        places = np.add.outer(wanted, (np.cumsum(present) - 1) * length).ravel()
        stacked = values.take(from_numpy(np.ma.array(places, mask=np.tile(~present, len(wanted)))))
    return [stacked.slice(first, rows) for first in range(0, len(stacked), rows)]


def require_length(lengths: NDArray[Any], name: str, length: int, start: Position) -> None:
    """A negative length is that of a null."""
    if (is_other := (lengths != length) & (lengths >= 0)).any():
        row = int(is_other.argmax())
        raise DataError(
            f"Column {name!r} has a vector of length {lengths[row]:,} in {start.describe(row)}, "
            f"but of {length:,} in the model's first row. All must have one length."
        )


def _storage(column: pa.Array) -> pa.Array:
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def _lengths(column: pa.Array) -> NDArray[Any]:
    """-1 for a null."""
    if isinstance(column.type, pa.FixedSizeListType):
        lengths = np.full(len(column), column.type.list_size)
    elif isinstance(column.type, _VIEWS):
        lengths = _as_numpy(column.sizes)
    else:
        lengths = np.diff(_as_numpy(column.offsets))
    if column.null_count:
        return np.where(column.is_valid().to_numpy(zero_copy_only=False), lengths, -1)
    return lengths


def _as_numpy(values: pa.Array) -> NDArray[Any]:
    """With NaN for a null float. `to_numpy` imports pandas."""
    if values.null_count:
        return values.to_numpy(zero_copy_only=False)  # type: ignore[no-any-return]
    return np.from_dlpack(values)


class Packed(NamedTuple):
    """The rows of a sparse matrix, which a batch has in its last column."""

    vector: str
    """The column that it stands for. If this is empty, it stands for x0, x1, and so on."""
    width: int
    starts: NDArray[Any]
    indices: NDArray[Any]
    values: pa.Array

    @staticmethod
    def added_to(data: pa.RecordBatch, matrix: Any, vector: str) -> pa.RecordBatch:
        """`matrix` is compressed by rows, and has no entry twice."""
        parts = from_numpy(matrix.indices), from_numpy(matrix.data)
        entries = pa.StructArray.from_arrays(parts, ["index", "value"])
        column = pa.LargeListArray.from_arrays(from_numpy(matrix.indptr.astype(np.int64)), entries)
        names = [*data.schema.names, f"{_PACKED}{matrix.shape[1]}:{vector}"]
        return pa.RecordBatch.from_arrays([*data.columns, column], names=names)

    @staticmethod
    def is_in(data: pa.RecordBatch) -> bool:
        return bool(data.num_columns and data.field(data.num_columns - 1).name.startswith(_PACKED))

    @classmethod
    def of(cls, data: pa.RecordBatch) -> Packed:
        _, width, vector = data.schema.names[-1].split(":", 2)
        column = data.column(data.num_columns - 1)
        column.validate(full=True)  # Kernels follow its offsets.
        offsets, (indices, values) = _as_numpy(column.offsets), column.flatten().flatten()
        return cls(vector, int(width), offsets - offsets[0], _as_numpy(indices), values)

    @property
    def names(self) -> list[str]:
        places = range(self.width)
        return [element_name(self.vector, j) if self.vector else f"x{j}" for j in places]

    def spread(self, data: pa.RecordBatch, names: Iterable[str]) -> pa.RecordBatch:
        """The batch, with a dense column for each of these names that only the matrix has."""
        if not (lacking := set(names).difference(data.schema.names)):
            return data
        if not (wanted := {j: name for j, name in enumerate(self.names) if name in lacking}):
            return data
        rows, places = len(self.starts) - 1, np.full(self.width, -1)
        places[list(wanted)] = np.arange(len(wanted))
        entries = np.flatnonzero(places[self.indices] >= 0)
        sources = np.full((len(wanted), rows), len(self.values))  # where the zero is
        own_rows = np.searchsorted(self.starts, entries, "right") - 1
        sources[places[self.indices[entries]], own_rows] = entries
        values = pa.concat_arrays([self.values, from_numpy(np.zeros(1)).cast(self.values.type)])
        arrays = [*data.columns, *(values.take(from_numpy(each)) for each in sources)]
        return pa.RecordBatch.from_arrays(arrays, names=[*data.schema.names, *wanted.values()])
