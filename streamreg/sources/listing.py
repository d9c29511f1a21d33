"""From paths, folders, globs and URIs to the files that they stand for."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote

from streamreg.errors import DataError
from streamreg.sources.datafile import DataFile, Store, is_uri, public, reading, stamp_of
from streamreg.sources.tables import TableGuard

_WILDCARD = re.compile(r"[*?[]")


class Found(NamedTuple):
    file: DataFile
    spelled: tuple[str, ...]
    """The parts of its path before links are resolved."""
    depth: int
    """How many of those parts a folder or a pattern supplied: 0 for a file named outright."""
    in_folder: bool
    inode: tuple[int, int] | None = None
    """With its device, for a file that has several hard links."""

    @property
    def identity(self) -> object:
        """The same for every way to reach one file."""
        return (self.inode, self.file.keys) if self.inode else self.file.path

    @property
    def name(self) -> str:
        return self.spelled[-1]

    @property
    def inner_keys(self) -> list[str]:
        """The keys of the folders that the user did not name."""
        return [key for key, _ in _hive_keys(self.spelled[len(self.spelled) - self.depth :])]


class Finder:
    """Lists the paths of one call, visiting each store and each enclosing folder once."""

    def __init__(self) -> None:
        self._tables = TableGuard()
        self._stores: dict[str, Store] = {}
        self._real_folder = cache(os.path.realpath)

    def find(self, path: str) -> list[Found]:
        """The files of one path, in natural order."""
        if path.startswith("file://"):
            path = Store.of(path)[1]
        with reading(public(path)):
            found = list(self._remote(path) if is_uri(path) else self._local(path))
        if not found:
            raise DataError(f"No file matches {public(path)!r}.")
        return sorted(found, key=lambda entry: [_natural(part) for part in entry.spelled])

    def _local(self, path: str) -> Iterator[Found]:
        path = os.path.expanduser(path)
        if os.path.exists(path):
            matches, named = [path], _parts(path)
        else:
            matches = glob.glob(path, recursive=True)
            named = _parts(os.path.dirname(_WILDCARD.split(path)[0]))
        for match in matches:
            if any(map(_is_hidden, _parts(match)[len(named) :])):
                continue
            is_folder = os.path.isdir(match)
            for name in _walk(match, set()) if is_folder else [match]:
                folder, base = os.path.split(name)
                self._tables.check_local(folder := self._real_folder(folder))
                real = os.path.join(folder, base)
                real = os.path.realpath(real) if os.path.islink(real) else real
                status, spelled = os.stat(real), _parts(name)
                file = DataFile(real, status.st_size, status.st_mtime_ns, _hive_keys(spelled))
                in_folder = is_folder or path.endswith("*")
                linked = status.st_nlink > 1 and status.st_ino  # Some file systems give 0.
                inode = (status.st_dev, status.st_ino) if linked else None
                yield Found(file, spelled, len(spelled) - len(named), in_folder, inode)

    def _remote(self, uri: str) -> Iterator[Found]:
        store, path = self._store(uri)
        pattern = path.rstrip("/").split("/")
        infos, root = [store.filesystem.get_file_info("/".join(pattern))], pattern
        if not infos[0].is_file:
            if _WILDCARD.search(path):
                root = _WILDCARD.split(path)[0].split("/")[:-1]
            infos = store.files_in("/".join(root), recursive=True)
        self._tables.check_remote(store, root, [info.path for info in infos])
        for info in infos:
            parts = tuple(info.path.split("/"))
            below = parts[len(root) :]
            if not any(map(_is_hidden, below)) and _matches(below, pattern[len(root) :]):
                file = DataFile(store.prefix + info.path, *stamp_of(info), _hive_keys(parts), store)
                in_folder = len(parts) > len(pattern) or path.endswith("*")
                yield Found(file, parts, len(below), in_folder)

    def _store(self, uri: str) -> tuple[Store, str]:
        without_path = re.sub(r"(://[^/]*)/[^?]*", r"\1", uri, count=1)
        store = self._stores.get(without_path)
        if store and public(uri).startswith(store.prefix):
            return store, unquote(public(uri).removeprefix(store.prefix))
        store, path = Store.of(uri)
        self._stores[without_path] = store
        return store, path


def _natural(name: str) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def _hive_keys(parts: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    pairs = (folder.split("=", 1) for folder in parts[:-1] if "=" in folder[1:])
    return tuple({unquote(key): unquote(value) for key, value in pairs}.items())


def _is_hidden(name: str) -> bool:
    """Markers, checksums and unfinished output; but `_day=1` is a key."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def _parts(path: str) -> tuple[str, ...]:
    return tuple(os.path.abspath(path).rstrip(os.sep).split(os.sep))


def _walk(folder: str, seen: set[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in seen:
        return  # A link back into the tree.
    seen.add(real)
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if _is_hidden(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, seen)
        elif entry.is_file() or entry.is_symlink():  # A broken link must not pass unnoticed.
            yield entry.path


def _matches(parts: tuple[str, ...], pattern: list[str]) -> bool:
    """Whether a path, or a folder that it lies in, matches a glob."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts) + 1))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
