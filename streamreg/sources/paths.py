"""Which of the files that a path stands for are data, and in what format."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from enum import StrEnum

from streamreg.errors import DataError
from streamreg.sources.datafile import public
from streamreg.sources.files import FileSource, Format
from streamreg.sources.hive import HiveKeys
from streamreg.sources.ipc import FILE_MAGIC, STREAM_MAGIC, Ipc
from streamreg.sources.listing import Finder, Found
from streamreg.sources.parquet import Parquet

PathName = str | os.PathLike[str]


class _Kind(StrEnum):
    PARQUET = "Parquet"
    IPC = "Arrow IPC"
    CSV = "CSV"
    OTHER = "text"


_BY_SUFFIX = {
    **dict.fromkeys(("parquet", "parq", "pq"), _Kind.PARQUET),
    **dict.fromkeys(("arrow", "arrows", "feather", "ipc"), _Kind.IPC),
    **dict.fromkeys(("csv", "tsv", "psv", "tab"), _Kind.CSV),
}
_BY_MAGIC = {b"PAR1": _Kind.PARQUET, FILE_MAGIC: _Kind.IPC, STREAM_MAGIC: _Kind.IPC}
_CODEC_SUFFIXES = {"gz", "gzip", "bz2", "xz", "zst", "zstd", "lz4", "snappy", "zip"}
_TEXT_SUFFIXES = {"txt", "dat", "data"}
_UNFINISHED = (".tmp", ".temp", ".part", ".partial", ".crdownload", ".inprogress", ".bak", "~")
_NOTES = ("readme", "license", "licence", "notice", "changelog", "makefile", "manifest")


def open_files(
    paths: Iterable[PathName], text_format: Callable[[], Format], text_only: bool
) -> FileSource:
    """The data files of `paths`, each once. Those that are text are read with `text_format`."""
    entries: dict[object, tuple[Found, _Kind]] = {}
    empty = []
    finder = Finder()
    for path in paths:
        for entry, kind in _data_files(finder, os.fspath(path), text_only):
            if entry.file.size:
                entries.setdefault(entry.identity, (entry, kind))
            else:
                empty.append(entry.file.path)
    if not entries:
        raise DataError(f"{empty[0]} is empty." if empty else "No files were given.")
    examples = {kind: entry.file.path for entry, kind in reversed(entries.values())}
    if len(examples) > 1:
        kinds = " and ".join(f"{path} is {kind.value}" for kind, path in examples.items())
        raise DataError(
            f"The files are of different formats: {kinds}. "
            "Choose one with a pattern such as 'folder/*.parquet'."
        )
    kind, example = examples.popitem()
    if text_only and kind is not _Kind.CSV:
        raise DataError(f"{example} is {kind.value}, so options for CSV do not apply to it.")
    file_format = {_Kind.PARQUET: Parquet, _Kind.IPC: Ipc, _Kind.CSV: text_format}[kind]()
    files = [entry.file for entry, _ in entries.values()]
    inner_keys = {key for entry, _ in entries.values() for key in entry.inner_keys}
    return FileSource(files, file_format, HiveKeys.of(files, inner_keys))


def _data_files(finder: Finder, path: str, text_only: bool) -> list[tuple[Found, _Kind]]:
    """Every file that was named, and those in folders that look like data."""
    found = [(entry, _kind(entry)) for entry in finder.find(path) if not _is_clutter(entry)]
    if text_only and any(kind is _Kind.CSV for _, kind in found):
        found = [(e, kind) for e, kind in found if kind is _Kind.CSV or not e.in_folder]
    # Beside files that are surely data, a .txt file is a note. Alone, such files are the data.
    data = [(e, kind) for e, kind in found if kind is not _Kind.OTHER or not e.in_folder]
    data = data or [(e, kind) for e, kind in found if _suffix(e.name) in _TEXT_SUFFIXES]
    if not data:
        raise DataError(f"There is no Parquet, Arrow or CSV file in {public(path)}.")
    return [(entry, _Kind.CSV if kind is _Kind.OTHER else kind) for entry, kind in data]


def _is_clutter(entry: Found) -> bool:
    name = entry.name.lower()
    is_note = name.partition(".")[0] in _NOTES and _suffix(name) not in _BY_SUFFIX
    return entry.in_folder and (is_note or name.endswith(_UNFINISHED))


def _suffix(name: str) -> str:
    """The last suffix that does not name a compression."""
    stem, dot, suffix = name.lower().rpartition(".")
    return "" if not dot else _suffix(stem) if suffix in _CODEC_SUFFIXES else suffix


def _kind(entry: Found) -> _Kind:
    suffix = _suffix(entry.name)
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    head = entry.file.head(len(FILE_MAGIC))
    for magic, kind in _BY_MAGIC.items():
        if head.startswith(magic):
            return kind
    # A part file with no suffix is data even if it is damaged: to skip it would lose its rows.
    return _Kind.CSV if head and not suffix else _Kind.OTHER
