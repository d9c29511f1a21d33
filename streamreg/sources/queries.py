"""Lazy tables of other libraries, which are asked for the needed columns again on each pass."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import pyarrow as pa

from streamreg.errors import DataError
from streamreg.sources.arrays import from_polars
from streamreg.sources.base import Partition, Request, Source, Use
from streamreg.sources.columns import Selection, model_schema, select_from
from streamreg.sources.sizes import batch_rows
from streamreg.sources.streams import held_partitions


class _Query(Source):
    label: str

    def __init__(self, query: Any) -> None:
        self._query = query

    @abstractmethod
    def _describe(self) -> pa.Schema: ...

    @abstractmethod
    def _run(self, columns: list[str], rows: int) -> Iterable[pa.RecordBatch]:
        """These columns, in batches of about `rows`."""

    def schema(self, named: Mapping[str, Use]) -> pa.Schema:
        return model_schema(self._stored, named)

    def partitions(self, request: Request) -> Iterator[Partition]:
        return held_partitions(self._batches(select_from(request.columns, self._stored)))

    @cached_property
    def _stored(self) -> pa.Schema:
        with self._running():
            return self._describe()

    def _batches(self, selection: Selection) -> Iterator[pa.RecordBatch]:
        # With no columns at all, a query would not tell its number of rows.
        columns = selection.roots or self._stored.names[:1]
        with self._running():
            yield from map(selection.apply, self._run(columns, batch_rows(len(columns))))

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each library has a family of errors of its own.
            raise DataError(f"Cannot read the {self.label}: {error}") from error


class PolarsQuery(_Query):
    label = "Polars lazy frame"

    def _describe(self) -> pa.Schema:
        return from_polars(self._query.collect_schema().to_frame()).schema

    def _run(self, columns: list[str], rows: int) -> Iterable[pa.RecordBatch]:
        import polars

        # By position, because Polars reads some names as patterns.
        chosen = polars.nth([self._stored.get_field_index(name) for name in columns])
        for frame in self._query.select(chosen).collect_batches(chunk_size=rows):
            yield from from_polars(frame.rechunk())


class DuckDBQuery(_Query):
    label = "DuckDB relation"

    def _describe(self) -> pa.Schema:
        return self._query.limit(0).to_arrow_table().schema

    def _run(self, columns: list[str], rows: int) -> Iterable[pa.RecordBatch]:
        quoted = ", ".join('"' + name.replace('"', '""') + '"' for name in columns)
        yield from self._query.project(quoted).to_arrow_reader(rows)


class DatasetQuery(_Query):
    label = "Arrow dataset"

    def file_paths(self) -> list[str] | None:
        """The dataset's files as its file system names them, or None if it is not one of files."""
        import pyarrow.dataset as ds

        return list(self._query.files) if isinstance(self._query, ds.FileSystemDataset) else None

    def _describe(self) -> pa.Schema:
        return self._query.schema

    def _run(self, columns: list[str], rows: int) -> Iterable[pa.RecordBatch]:
        # On several threads, Arrow's scanner runs ahead of its reader without bound.
        yield from self._query.to_batches(
            columns=columns,
            batch_size=rows,
            batch_readahead=1,
            fragment_readahead=1,
            fragment_scan_options=self._unbuffered(),
            use_threads=False,
        )

    def _unbuffered(self) -> Any:
        """Options that keep Arrow from fetching a whole Parquet file's columns at once."""
        import pyarrow.dataset as ds

        file_format = getattr(self._query, "format", None)
        if not isinstance(file_format, ds.ParquetFileFormat):
            return None
        options = file_format.default_fragment_scan_options
        if getattr(options, "parquet_decryption_config", None) is None:  # A copy would lose it.
            options = copy.copy(options)
            options.pre_buffer = False
        return options
