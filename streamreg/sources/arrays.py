"""Columns of NumPy, pandas and Python as Arrow arrays.

Buffers are wrapped directly where they can be, because `pa.array` imports pandas.
"""

from __future__ import annotations

import mmap
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from streamreg.errors import DataError
from streamreg.kernels.compile import Integers
from streamreg.sources.base import CATEGORY_MARK

TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_CONVERSION_ERRORS = (pa.ArrowException, ValueError, TypeError, OverflowError)
_PROBE_ROWS = 1024
_TRANSPOSE_BYTES = 256 << 10
_WITHOUT_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
_INTERVAL = pa.month_day_nano_interval().id
_WITHIN_A_DAY = re.compile(r"\d*(h|min|s|ms|us|ns)")


def record_batch(arrays: Sequence[pa.Array], names: Sequence[str], rows: int) -> pa.RecordBatch:
    """A batch that has its `rows` even when it has no columns."""
    if arrays:
        return pa.RecordBatch.from_arrays(arrays, names=names)
    return pa.RecordBatch.from_arrays([pa.nulls(rows)], names=[""]).select([])


def text_array(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """A one-dimensional array, sharing its memory where it is contiguous."""
    if type(values) is np.ndarray and (kind := _number_type(values.dtype)) is not None:
        buffer = pa.py_buffer(np.ascontiguousarray(values))
        return pa.Array.from_buffers(kind, len(values), [None, buffer], 0)
    missing = np.ma.getmaskarray(values)
    values = np.asarray(values)
    values = values.astype(_arrow_dtype(values.dtype), copy=False)
    if values.dtype.kind == "b":
        data = np.packbits(values, bitorder="little")
    elif values.dtype.kind in "iuf":
        data = np.ascontiguousarray(values)
    else:
        return _inferred(values, missing if missing.any() else None)
    validity = pa.py_buffer(np.packbits(~missing, bitorder="little")) if missing.any() else None
    buffers = [validity, pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def to_arrow(column: Any, name: str) -> pa.Array:
    """A NumPy, pandas or Arrow array, or a list, as one Arrow array."""
    try:
        if isinstance(column, np.ndarray) and column.ndim == 2:
            return pa.FixedSizeListArray.from_arrays(from_numpy(column.ravel()), column.shape[1])
        if isinstance(column, np.ndarray):
            return from_numpy(column)
        if _is_categorical(column):
            return _from_categorical(column)
        if hasattr(column, "to_dense"):
            return from_numpy(column.to_dense())
        if not isinstance(column, pa.Array | pa.ChunkedArray):
            column = _inferred(column)
        if isinstance(column, pa.ChunkedArray):
            chunks = list(map(_plain, column.chunks)) or [_plain(pa.nulls(0, column.type))]
            return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
        return _plain(column)
    except _CONVERSION_ERRORS as error:
        raise DataError(
            f"Column {name!r} does not hold values of one usable type: {error}"
        ) from error


def _inferred(values: Any, missing: NDArray[np.bool_] | None = None) -> pa.Array:
    try:
        return pa.array(values, mask=missing, from_pandas=True)
    except OverflowError:  # Python's integers, such as hashed ids, need not fit in an int64.
        return pa.array(values, pa.decimal128(38), mask=missing, from_pandas=True)


def plain_batch(data: pa.RecordBatch) -> pa.RecordBatch:
    """With periods as their starts, intervals as durations, and no dictionary of views."""
    return _converted(data, _is_unusual)


def decodable(data: pa.RecordBatch) -> pa.RecordBatch:
    """With no dictionary of views, which Polars makes and Arrow cannot decode."""
    return _converted(data, _is_dictionary_of_views)


def _converted(data: pa.RecordBatch, picks: Callable[[pa.DataType], bool]) -> pa.RecordBatch:
    if not any(map(picks, data.schema.types)):
        return data
    named = zip(data.columns, data.schema.names, strict=True)
    columns = [to_arrow(column, name) if picks(column.type) else column for column, name in named]
    return pa.RecordBatch.from_arrays(columns, names=data.schema.names)


def plain_schema(schema: pa.Schema) -> pa.Schema:
    """The schema of what `plain_batch` gives."""
    for index, kind in enumerate(schema.types):
        if _is_unusual(kind):
            schema = schema.set(index, schema[index].with_type(_plain(pa.nulls(0, kind)).type))
    return schema


def _is_dictionary_of_views(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.DictionaryType) and is_view(kind.value_type)


def _is_unusual(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.ExtensionType):
        return bool(kind.extension_name == "pandas.period")
    return kind.id == _INTERVAL or _is_dictionary_of_views(kind)


def _plain(column: pa.Array) -> pa.Array:
    kind = column.type
    if not _is_unusual(kind):
        return column
    if isinstance(kind, pa.DictionaryType):
        levels = without_views(column.dictionary)
        return pa.DictionaryArray.from_arrays(column.indices, levels, ordered=kind.ordered)
    return _durations(column) if kind.id == _INTERVAL else _period_starts(column)


def _period_starts(column: pa.Array) -> pa.Array:
    periods = column.type.to_pandas_dtype().__from_arrow__(column)
    unit = "us" if _WITHIN_A_DAY.fullmatch(periods.freqstr) else "D"
    unit = "ns" if periods.freqstr.endswith("ns") else unit
    # The ordinal of a period of one unit counts those units from 1970, as NumPy does.
    return from_numpy(periods.asfreq(unit, "start").astype(np.int64).view(f"M8[{unit}]"))


def _durations(intervals: pa.Array) -> pa.Array:
    """An interval is what DuckDB gives for the difference of two times."""
    missing = intervals.is_null().to_numpy(zero_copy_only=False)
    parts = values_view(intervals, [("months", "i4"), ("days", "i4"), ("nanos", "i8")])
    if parts["months"][~missing].any():
        raise ValueError("an interval of months has no fixed length. Convert it to days.")
    spans = parts["days"].astype("m8[D]") + (parts["nanos"] // 1000).astype("m8[us]")
    return from_numpy(np.ma.masked_array(spans, missing))


def is_view(kind: pa.DataType) -> bool:
    return kind.id in _WITHOUT_VIEWS


def without_views(column: pa.Array) -> pa.Array:
    return column.cast(_WITHOUT_VIEWS[column.type.id]) if is_view(column.type) else column


def is_mapped(column: Any) -> bool:
    """Whether a NumPy or Arrow array lies in a file that is mapped into memory."""
    if isinstance(column, pa.ChunkedArray):
        return any(map(is_mapped, column.chunks[:1]))
    if isinstance(column, pa.Array):  # Arrow tells only that it is part of something read-only.
        return any(each and each.parent and not each.is_mutable for each in column.buffers())
    while isinstance(column, np.ndarray):
        column = column.base
    return isinstance(column, mmap.mmap)


def from_polars(frame: Any) -> pa.RecordBatchReader:
    import polars

    if wide := [kind for kind in frame.dtypes if str(kind) in ("Int128", "UInt128")]:
        frame = frame.cast(dict.fromkeys(wide, polars.Decimal(38, 0)))  # Arrow has no such integer.
    return pa.RecordBatchReader.from_stream(frame)


def field_of(column: Any, name: str) -> pa.Field:
    """The field for `column`, from as few of its values as will tell."""
    if isinstance(column, np.ndarray) and (kind := _number_type(column.dtype)) is not None:
        return pa.field(name, kind if column.ndim == 1 else pa.list_(kind, column.shape[1]))
    try:
        for start in range(0, max(len(column), 1), _PROBE_ROWS):
            kind = to_arrow(column[start : start + _PROBE_ROWS], name).type
            if not pa.types.is_null(kind):
                break
    except DataError:
        # The column may never be needed. If it is, reading it gives the error.
        kind = pa.string()
    return pa.field(name, kind, metadata={CATEGORY_MARK: b"1"} if _is_categorical(column) else None)


@cache
def _number_type(dtype: np.dtype[Any]) -> pa.DataType | None:
    """The Arrow type of numbers whose bytes Arrow can use as they are."""
    usable = dtype.kind in "iuf" and dtype == _arrow_dtype(dtype)
    return pa.from_numpy_dtype(dtype) if usable else None


def _arrow_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The nearest dtype that Arrow has."""
    if dtype.kind == "f" and dtype.itemsize > 8:
        return np.dtype(np.float64)
    if dtype.kind in "mM":
        unit, multiple = np.datetime_data(dtype)
        if dtype.kind == "M" and unit in ("Y", "M", "W", "D"):
            return np.dtype("M8[D]")
        if unit in ("W", "D", "h", "m"):
            return np.dtype(f"{dtype.kind}8[s]")
        if multiple != 1:  # Arrow would take ticks of 10 seconds for seconds.
            return np.dtype(f"{dtype.kind}8[{unit}]")
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _is_categorical(column: Any) -> bool:
    return hasattr(column, "categories") and hasattr(column, "codes")


def _from_categorical(column: Any) -> pa.DictionaryArray:
    categories = column.categories
    if categories.inferred_type in ("interval", "period", "mixed", "mixed-integer"):
        categories = categories.map(str)
    codes = from_numpy(np.ma.masked_less(column.codes, 0))
    levels = to_arrow(categories, "categories")
    return pa.DictionaryArray.from_arrays(codes, levels, ordered=bool(column.ordered))


def values_view(array: pa.Array, dtype: DTypeLike) -> NDArray[Any]:
    """The values in place, with anything at all where they are null."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def transposed(matrix: NDArray[Any]) -> NDArray[Any]:
    """A copy made in tiles that fit the cache, so memory is read once and not once a column."""
    rows, width = matrix.shape
    step = max(_TRANSPOSE_BYTES // max(width * matrix.itemsize, 1), 64)
    result = np.empty((width, rows), matrix.dtype)
    for start in range(0, rows, step):
        result[:, start : start + step] = matrix[start : start + step].T
    return result


def take(column: pa.Array, rows: NDArray[np.int64]) -> pa.Array:
    """Arrow cannot take from views."""
    return without_views(column).take(from_numpy(rows))


def table_of(**columns: Any) -> pa.Table:
    """From lists of text, NumPy arrays and Arrow arrays."""

    def owned(column: Any) -> pa.Array:
        if isinstance(column, np.ndarray):
            return from_numpy(column.copy())
        return column if isinstance(column, pa.Array) else text_array(column)

    return pa.Table.from_arrays(list(map(owned, columns.values())), names=list(columns))


def sorted_rows(table: pa.Table) -> Integers:
    """The order of the rows by each column in turn."""
    import pyarrow.compute as pc

    keys = [(pc.field(index), "ascending") for index in range(table.num_columns)]
    return np.from_dlpack(pc.sort_indices(table, keys)).astype(np.int64)
