"""From whatever a user passes as data to its source."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from streamreg.errors import DataError
from streamreg.sources.base import Source
from streamreg.sources.dask_frames import DaskSource
from streamreg.sources.frames import is_a, open_frame
from streamreg.sources.functions import FunctionSource
from streamreg.sources.queries import DatasetQuery, DuckDBQuery, PolarsQuery
from streamreg.sources.streams import (
    ListSource,
    StreamSource,
    batches_of_cursor,
    from_reader,
    is_cursor,
    reading_from,
)
from streamreg.sources.text.entry import csv, is_path, open_paths
from streamreg.sources.text.options import Options

_LAZY_TABLES = (
    ("polars", "LazyFrame", PolarsQuery),
    ("duckdb", "DuckDBPyRelation", DuckDBQuery),
    ("pyarrow.dataset", "Dataset", DatasetQuery),
    ("dask.dataframe", "DataFrame", DaskSource),
)


def open_source(data: Any) -> Source:
    """The source of rows for any `data` that a fit accepts."""
    if (frame := open_frame(data)) is not None:
        return frame
    if isinstance(data, Source):
        return data
    if is_path(data):
        data = [data]
    if isinstance(data, Sequence) and data and all(map(is_path, data)):
        return open_paths(data, Options(), text_only=False)
    if isinstance(data, io.IOBase):
        return csv(data)  # type: ignore[arg-type]
    for module, name, source in _LAZY_TABLES:
        if is_a(data, module, name):
            return source(data)
    if is_a(data, "pyarrow.dataset", "Scanner"):
        data = data.to_reader()
    if is_cursor(data):
        return StreamSource(batches_of_cursor(data))
    if isinstance(data, pa.RecordBatchReader):
        return from_reader(data)
    if isinstance(data, type):
        raise DataError(f"data is the class {data.__name__} itself, and not an object of it.")
    if hasattr(data, "__array__"):
        raise DataError(
            f"A bare {type(data).__name__} has no column names. "
            "Pass a tuple (X, y), a dict of arrays or a data frame."
        )
    if hasattr(data, "__arrow_c_stream__"):
        with reading_from(f"data, a {type(data).__name__}, as a table"):
            return from_reader(pa.RecordBatchReader.from_stream(data))
    if isinstance(data, Iterable) and not isinstance(data, bytes | bytearray):
        return ListSource(data) if isinstance(data, Sequence) else StreamSource(data)
    if callable(data):
        return FunctionSource(data, open_source)
    raise DataError(
        f"Cannot read data from a {type(data).__name__}. Pass a path, an Arrow table, "
        "a data frame, a dict of arrays, a tuple (X, y), an iterable of batches, a database "
        "cursor, or a function that returns one of those."
    )
