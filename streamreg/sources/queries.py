"""Lazy tables of other libraries, which are asked for the needed columns again on each pass."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import pyarrow as pa

from streamreg.errors import DataError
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
        return pa.table(self._query.collect_schema().to_frame()).schema

    def _run(self, columns: list[str], rows: int) -> Iterable[pa.RecordBatch]:
        import polars

        # By position, because Polars reads some names as patterns.
        chosen = polars.nth([self._stored.get_field_index(name) for name in columns])
        for frame in self._query.select(chosen).collect_batches(chunk_size=rows):
            yield from pa.RecordBatchReader.from_stream(frame.rechunk())


class DuckDBQuery(_Query):
    label = "DuckDB relation"

    def _describe(self) -> pa.Schema:
        return self._query.limit(0).to_arrow_table().schema

    def _run(self, columns: list[str], rows: int) -> Iterable[pa.RecordBatch]:
        quoted = ", ".join('"' + name.replace('"', '""') + '"' for name in columns)
        yield from self._query.project(quoted).to_arrow_reader(rows)


class DatasetQuery(_Query):
    label = "Arrow dataset"

    def _describe(self) -> pa.Schema:
        return self._query.schema

    def _run(self, columns: list[str], rows: int) -> Iterable[pa.RecordBatch]:
        import pyarrow.dataset as ds

        options = None
        if isinstance(getattr(self._query, "format", None), ds.ParquetFileFormat):
            options = self._query.format.default_fragment_scan_options
        yield from self._query.to_batches(
            columns=columns,
            batch_size=rows,
            batch_readahead=2,
            fragment_readahead=1,
            fragment_scan_options=options,
        )
