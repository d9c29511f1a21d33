"""Which of the files that a path stands for are data, and in what format."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

from streamreg.errors import DataError
from streamreg.sources.files.datafile import public
from streamreg.sources.files.file_set import Listing
from streamreg.sources.files.hive import HiveKeys
from streamreg.sources.files.listing import Finder, FoundFile
from streamreg.sources.files.signatures import (
    FileType,
    file_type_of,
    is_clutter,
    refusal,
    suffix_of,
    unpacked,
)
from streamreg.sources.files.source import FileSource, Format
from streamreg.sources.formats.ipc import Ipc
from streamreg.sources.formats.parquet import Parquet

PathName = str | os.PathLike[str]

_READABLE = (FileType.PARQUET, FileType.IPC, FileType.ORC, FileType.JSON, FileType.CSV)
_TEXT_SUFFIXES = ("txt", "dat", "data")


def open_files(
    paths: Iterable[PathName], text_format: Callable[[], Format], text_only: bool
) -> FileSource:
    """The data files of `paths`, each once. Those that are text are read with `text_format`."""
    entries: dict[object, tuple[FoundFile, FileType]] = {}
    empty = []
    finder = Finder()
    for path in paths:
        for entry, kind in _data_files(finder, os.fsdecode(path), text_only):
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
    if text_only and kind is not FileType.CSV:
        raise DataError(f"{example} is {kind.value}, so options for CSV do not apply to it.")
    file_format = text_format() if kind is FileType.CSV else _format_of(kind)
    files = [entry.file for entry, _ in entries.values()]
    inner_keys = {key for entry, _ in entries.values() for key in entry.inner_keys}
    named = frozenset(entry.file.path for entry, _ in entries.values() if not entry.depth)
    listing = Listing(frozenset(finder.folders), named, frozenset(finder.withdrawn))
    return FileSource(files, file_format, HiveKeys.of(files, inner_keys), listing)


def _format_of(kind: FileType) -> Format:
    if kind is FileType.ORC:
        from streamreg.sources.formats.orc import Orc

        return Orc()
    if kind is FileType.JSON:
        from streamreg.sources.formats.json_lines import JsonLines

        return JsonLines()
    return Parquet() if kind is FileType.PARQUET else Ipc()


def _data_files(finder: Finder, path: str, text_only: bool) -> list[tuple[FoundFile, FileType]]:
    """Every file that was named, and those in folders that are data."""
    entries = (e for e in finder.find(path) if not (e.in_folder and is_clutter(e.name)))
    found = [(entry, file_type_of(entry.file, entry.name)) for entry in entries]
    if text_only and any(kind is FileType.CSV for _, kind in found):
        found = [
            (e, kind)
            for e, kind in found
            if kind in (FileType.CSV, FileType.TABLE) or not e.in_folder
        ]
    # Beside files that are surely data, a .txt or .json file is a note. Alone, they are the data.
    sure = {kind for _, kind in found if kind in _READABLE}
    texts = set() if sure else {e.name for e, _ in found if suffix_of(e.name) in _TEXT_SUFFIXES}
    takes_documents = FileType.JSON in sure or not (sure or texts)
    data = []
    for entry, kind in found:
        if kind is FileType.DOCUMENT and (takes_documents or not entry.in_folder):
            kind = FileType.JSON
        elif kind in (FileType.TABLE, FileType.OTHER) and (
            entry.name in texts or not entry.in_folder
        ):
            kind = FileType.CSV
        if kind in _READABLE:
            data.append((entry, kind))
        elif kind in (FileType.TABLE, FileType.FOREIGN):
            raise refusal(entry.file.path, entry.name, entry.in_folder)
    if not data:
        raise DataError(f"There is no Parquet, Arrow, ORC, JSON or CSV file in {public(path)}.")
    _refuse_packed_twins({entry.file.path for entry, _ in data if entry.in_folder})
    return data


def _refuse_packed_twins(paths: set[str]) -> None:
    for path in paths:
        if (plain := unpacked(path)) != path and plain in paths:
            raise DataError(
                f"{path} may be a compressed copy of {plain}, whose rows would then count twice. "
                "Remove one of them, or name the files in a list."
            )
