"""Database cursors (DB-API) as streams of batches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from streamreg.errors import DataError
from streamreg.sources.memory import ColumnsSource
from streamreg.sources.streams import StreamSource, reading_from

_FETCH_ROWS = 1 << 13


def is_cursor(data: object) -> bool:
    return hasattr(data, "fetchmany") and hasattr(data, "description")


def from_cursor(cursor: Any) -> StreamSource:
    return StreamSource(_fetched(cursor))


def _fetched(cursor: Any) -> Iterator[ColumnsSource]:
    while True:
        with reading_from("database cursor"):
            rows = cursor.fetchmany(_FETCH_ROWS)
            described = cursor.description  # A server's cursor may have none before it fetches.
        if not rows:
            if described is None:
                raise DataError("The database cursor has no result. Execute a query on it first.")
            return
        names = [str(column[0]) for column in described]
        if isinstance(rows[0], Mapping):
            names, rows = list(map(str, rows[0])), [row.values() for row in rows]
        columns = list(zip(*rows, strict=True))
        yield ColumnsSource(names, columns.__getitem__, len(rows), len(names))
