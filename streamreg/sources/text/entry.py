"""`sr.csv`, and the paths and pipes that may hold CSV."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterable, Sequence
from numbers import Number
from typing import Any, BinaryIO

from streamreg.errors import DataError
from streamreg.sources.base import Source
from streamreg.sources.files.datafile import reading
from streamreg.sources.files.paths import PathName, open_files
from streamreg.sources.text.options import Options, invalid


def csv(
    path: PathName | Iterable[PathName] | BinaryIO,
    *,
    names: Iterable[str] | None = None,
    footer: int = 0,
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    date_format: str | None = None,
    timezone: str | None = None,
    na: str | float | Iterable[str | float] | None = None,
    usual_na: bool = True,
    text: str | Iterable[str] | None = None,
    quote: str | None = None,
    encoding: str | None = None,
) -> Source:
    """CSV data, with options for what the files do not show themselves.

    `path` is a file, folder, glob or URI, a list of them, "-" for standard input, or a file opened
    in binary mode.

    names: the columns of a file with no header.
    footer: how many lines at the end of each file are not data.
    separator: the character between cells. Comma, semicolon, tab, bar and space need not be given.
    decimal, thousands: the marks in numbers, which settle a cell such as `1,234`.
    date_format: a `strptime` format such as "%d/%m/%Y", which settles `03/04/2024`.
    timezone: the zone of times that are written with offsets, such as "Europe/Paris".
    na: further spellings of a missing value. Numbers match by value.
    usual_na: False to keep `NA`, `null` and the like as text.
    text: columns to read as text whatever they hold.
    quote: the quote character, `"` by default; empty for none.
    encoding: a Python codec, UTF-8 by default.
    """
    options = Options(
        names=_names(names),
        footer=0 if footer is None else footer,
        separator="\t" if str(separator) in ("\\t", "tab") else separator,
        decimal=decimal,
        thousands=thousands,
        date_format=date_format,
        timezone=timezone,
        na=_texts("na", na),
        usual_na=usual_na,
        text=_texts("text", text),
        quote='"' if quote is None else quote,
        encoding="utf-8" if encoding is None else encoding,
    )
    if isinstance(path, io.TextIOBase):
        raise DataError("A file of CSV must be opened in binary mode: open(path, 'rb').")
    if isinstance(path, io.IOBase):
        if path.closed:
            raise DataError("The file that was given to sr.csv is closed.")
        return _open_stream(path, str(getattr(path, "name", "the stream")), options)
    paths = list(path) if isinstance(path, Iterable) and not is_path(path) else [path]
    if not all(map(is_path, paths)):
        raise DataError(
            f"The path of sr.csv must be paths or a binary file, not a {type(path).__name__}."
        )
    return open_paths(paths, options, text_only=True)


def open_paths(paths: Sequence[Any], options: Options, text_only: bool) -> Source:
    names = list(dict.fromkeys(map(os.fspath, paths)))
    pipes = [name for name in names if name == "-" or _is_pipe(name)]
    if not pipes:
        return open_files(names, options, text_only)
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


def _open_stream(raw: Any, name: str, options: Options) -> Source:
    # It imports pyarrow.compute and pyarrow.csv, which other data should not wait for.
    from streamreg.sources.text.readers import CsvStream

    return CsvStream(raw, name, options)


def _texts(name: str, values: Any) -> tuple[str, ...]:
    if values is None:
        return ()
    is_many = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    many = list(values) if is_many and getattr(values, "shape", None) != () else [values]
    if not all(isinstance(value, str | Number) for value in many):
        raise invalid(name, values, "a list of strings")
    # The command line gives bytes that are not UTF-8 as surrogates, which Arrow cannot take.
    return tuple(str(value).strip().encode(errors="backslashreplace").decode() for value in many)


def _names(names: object) -> tuple[str, ...]:
    # A set has no order, and one string may or may not be meant as several names.
    if isinstance(names, str | Number | set | frozenset) or (
        not (texts := _texts("names", names)) and names is not None
    ):
        raise invalid("names", names, "a list with a name for each column")
    return texts


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)
