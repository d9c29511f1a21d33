"""`sr.csv`, and the paths and pipes that may hold CSV."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, BinaryIO

from streamreg.errors import DataError
from streamreg.sources.base import Source
from streamreg.sources.datafile import reading
from streamreg.sources.files import Format
from streamreg.sources.paths import PathName, open_files
from streamreg.sources.text.options import Options


def csv(
    path: PathName | Iterable[PathName] | BinaryIO,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    date_format: str | None = None,
    na: str | float | Iterable[str | float] | None = None,
    usual_na: bool = True,
    text: str | Iterable[str] | None = None,
    quote: str | None = None,
    encoding: str | None = None,
) -> Source:
    """CSV data, with options for what the files do not show themselves.

    `path` is a file, folder, glob or URI, a list of them, "-" for standard input, or a file opened
    in binary mode.

    separator: the character between cells. Comma, semicolon, tab and bar need not be given.
    decimal, thousands: the marks in numbers, which settle a cell such as `1,234`.
    date_format: a `strptime` format such as "%d/%m/%Y", which settles `03/04/2024`.
    na: further spellings of a missing value. Numbers match by value.
    usual_na: False to keep `NA`, `null` and the like as text.
    text: columns to read as text whatever they hold.
    quote: the quote character, `"` by default; empty for none.
    encoding: a Python codec, UTF-8 by default.
    """
    options = Options(
        separator="\t" if separator in ("\\t", "tab") else separator,
        decimal=decimal,
        thousands=thousands,
        date_format=date_format,
        na=_texts(na),
        usual_na=usual_na,
        text=_texts(text),
        quote='"' if quote is None else quote,
        encoding=encoding or "utf-8",
    )
    if isinstance(path, io.TextIOBase):
        raise DataError("A file of CSV must be opened in binary mode: open(path, 'rb').")
    if isinstance(path, io.IOBase):
        return _open_stream(path, str(getattr(path, "name", "the stream")), options)
    paths = list(path) if isinstance(path, Iterable) and not is_path(path) else [path]
    if not all(map(is_path, paths)):
        raise DataError(f"sr.csv takes paths or a binary file, not a {type(path).__name__}.")
    return open_paths(paths, options, text_only=True)


def open_paths(paths: Sequence[Any], options: Options, text_only: bool) -> Source:
    names = list(dict.fromkeys(map(os.fspath, paths)))
    pipes = [name for name in names if name == "-" or _is_pipe(name)]
    if not pipes:
        return open_files(names, partial(_csv_format, options), text_only)
    if len(names) > 1:
        raise DataError(
            f"{pipes[0]!r} is a stream, which cannot be read together with other files."
        )
    if names == ["-"]:
        return _open_stream(sys.stdin.buffer, "standard input", options)
    with reading(names[0]):
        return _open_stream(io.FileIO(names[0]), names[0], options)


def _is_pipe(name: str) -> bool:
    return os.path.exists(name) and not os.path.isfile(name) and not os.path.isdir(name)


# Reading text needs pyarrow.compute and pyarrow.csv, which other data should not wait for.
def _csv_format(options: Options) -> Format:
    from streamreg.sources.text.readers import Csv

    return Csv(options)


def _open_stream(raw: Any, name: str, options: Options) -> Source:
    from streamreg.sources.text.readers import CsvStream

    return CsvStream(raw, name, options)


def _texts(values: str | float | Iterable[str | float] | None) -> tuple[str, ...]:
    if values is None:
        return ()
    many = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    return tuple(str(value).strip() for value in many)


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)
