"""A function of no arguments as data. It is called once for each pass."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from streamreg.errors import DataError
from streamreg.sources.base import Partition, Request, Source, Use
from streamreg.sources.columns import model_schema
from streamreg.sources.files.file_set import FileSet
from streamreg.sources.streams import StreamSource, is_cursor


class FunctionSource(Source):
    """What is opened to learn the schema also serves the next pass."""

    keeps_order = False

    def __init__(self, function: Callable[[], Any], open_data: Callable[[Any], Source]) -> None:
        try:
            with suppress(ValueError):  # Some built-in functions have no signature.
                inspect.signature(function).bind()
        except TypeError as error:
            raise DataError(f"A function given as data must need no arguments: {error}.") from None
        self._function, self._open_data = function, open_data
        self._opened: _Result | None = None
        self._last_stream: Any = None
        self._paths: list[str] = []
        self._streamed = pa.schema([])
        """The columns of an earlier stream, which spare opening one only to ask for them."""

    def current(self) -> Source:
        return self._result().source

    def file_set(self) -> FileSet | None:
        return self.current().file_set()

    def paths(self) -> list[str]:
        """Those of the latest call, since another might run a query that nothing reads."""
        return self._paths

    def own_executor(self) -> Any:
        return self.current().own_executor()

    def schema(self, named: Mapping[str, Use]) -> pa.Schema:
        typed = {field.name for field in self._streamed if field.type != pa.null()}
        if named and typed.issuperset(named):
            return model_schema(self._streamed, named)
        result = self._result()
        try:
            schema = result.source.schema(named)
        except BaseException:
            self._opened = None
            result.close()
            raise
        if isinstance(result.source, StreamSource):
            self._streamed = schema
        return schema

    def partitions(self, request: Request) -> Iterator[Partition]:
        result, self._opened = self._result(), None
        try:
            yield from result.source.partitions(request)
        finally:
            result.close()

    def _result(self) -> _Result:
        if self._opened is None:
            data = self._function()
            if data is None or (callable(data) and not hasattr(data, "__iter__")):
                raise DataError(f"The function given as data must return data, not {data!r}.")
            if data is self._last_stream:
                raise DataError(
                    "The function given as data returned a stream that has been read already. "
                    "It must make a new one each time."
                )
            source = self._open_data(data)
            # A cursor stays its caller's, who may execute the next query on it.
            self._last_stream = None if source.repeatable or is_cursor(data) else data
            self._opened, self._paths = _Result(source, self._last_stream), source.paths()
        return self._opened


class _Result:
    """What one call returned. If no pass reads it, it is closed when it is dropped."""

    def __init__(self, source: Source, stream: Any) -> None:
        self.source = source
        self.close = weakref.finalize(self, getattr(stream, "close", lambda: None))
        self.close.atexit = False
