"""From paths, folders, globs and URIs to the files that they stand for."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from streamreg.errors import DataError
from streamreg.sources.datafile import DataFile, Store, is_uri, public, reading, stamp_of

_WILDCARD = re.compile(r"[*?[]")
_DELTA_LOG = "_delta_log"
_HOW_TO_READ = {
    "Delta": "deltalake.DeltaTable(path).to_pyarrow_dataset()",
    "Iceberg": "table.scan().to_arrow_batch_reader() from pyiceberg",
}


class Found(NamedTuple):
    file: DataFile
    spelled: tuple[str, ...]
    """The parts of its path before links are resolved."""
    depth: int
    """How many of those parts a folder or a pattern supplied: 0 for a file named outright."""
    in_folder: bool

    @property
    def name(self) -> str:
        return self.spelled[-1]

    @property
    def inner_keys(self) -> list[str]:
        """The keys of the folders that the user did not name."""
        return [key for key, _ in _hive_keys(self.spelled[len(self.spelled) - self.depth :])]


def find(path: str) -> list[Found]:
    """The files of one path, in natural order."""
    if path.startswith("file://"):
        path = Store.of(path)[1]
    shown = public(path)
    with reading(shown):
        found = list(_find_remote(path) if is_uri(path) else _find_local(path))
    if not found:
        raise DataError(f"No file matches {shown}.")
    return sorted(found, key=lambda entry: [_natural(part) for part in entry.spelled])


def _natural(name: str) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def _hive_keys(parts: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    pairs = (folder.split("=", 1) for folder in parts[:-1] if "=" in folder[1:])
    return tuple({unquote(key): unquote(value) for key, value in pairs}.items())


def _is_hidden(name: str) -> bool:
    """Markers, checksums and unfinished output; but `_day=1` is a key."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def _refuse_table(kind: str, folder: object) -> DataError:
    return DataError(
        f"{folder} is a table in the {kind} format, whose files also hold rows that were deleted. "
        f"Pass the table's own Arrow data instead: {_HOW_TO_READ[kind]}."
    )


def _find_local(path: str) -> Iterator[Found]:
    path = os.path.expanduser(path)
    if os.path.exists(path):
        matches, named = [path], _parts(path)
    else:
        matches = glob.glob(path, recursive=True)
        named = _parts(os.path.dirname(_WILDCARD.split(path)[0]))
    checked: set[Path] = set()
    real_folders: dict[str, str] = {}
    for match in matches:
        if any(map(_is_hidden, _parts(match)[len(named) :])):
            continue
        is_folder = os.path.isdir(match)
        for name in _walk(match, set()) if is_folder else [match]:
            folder, base = os.path.split(name)
            if folder not in real_folders:
                real_folders[folder] = os.path.realpath(folder)
            real = os.path.join(real_folders[folder], base)
            real = os.path.realpath(real) if os.path.islink(real) else real
            spelled = _parts(name)
            depth = len(spelled) - len(named)
            if depth:
                _require_plain_folders(Path(real_folders[folder]), checked)
            status = os.stat(real)
            file = DataFile(real, status.st_size, status.st_mtime_ns, _hive_keys(spelled))
            yield Found(file, spelled, depth, is_folder or path.endswith("*"))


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


def _require_plain_folders(folder: Path, checked: set[Path]) -> None:
    while folder not in checked:
        checked.add(folder)
        if os.path.isdir(folder / _DELTA_LOG):
            raise _refuse_table("Delta", folder)
        if any((folder / "metadata").glob("*.metadata.json")):
            raise _refuse_table("Iceberg", folder)
        folder = folder.parent


def _find_remote(uri: str) -> Iterator[Found]:
    from pyarrow import fs

    store, path = Store.of(uri)
    pattern = path.rstrip("/").split("/")
    info = store.filesystem.get_file_info("/".join(pattern))
    if info.is_file:
        infos, root = [info], pattern
    else:
        is_glob = info.type == fs.FileType.NotFound and _WILDCARD.search(path)
        root = _WILDCARD.split(path)[0].split("/")[:-1] if is_glob else pattern
        selector = fs.FileSelector("/".join(root), allow_not_found=True, recursive=True)
        infos = [info for info in store.filesystem.get_file_info(selector) if info.is_file]
        _require_plain_objects(store, root, (info.path for info in infos))
    for info in infos:
        parts = tuple(info.path.split("/"))
        below = parts[len(root) :]
        if not any(map(_is_hidden, below)) and _matches(below, pattern[len(root) :]):
            file = DataFile(store.prefix + info.path, *stamp_of(info), _hive_keys(parts), store)
            in_folder = len(parts) > len(pattern) or path.endswith("*")
            yield Found(file, parts, len(below), in_folder)


def _matches(parts: tuple[str, ...], pattern: list[str]) -> bool:
    """Whether a path, or a folder that it lies in, matches a glob."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts) + 1))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _require_plain_objects(store: Store, root: list[str], paths: Iterable[str]) -> None:
    from pyarrow import fs

    above = [
        info.path
        for end in range(1, len(root))
        for marker in (_DELTA_LOG, "metadata")
        if root[end - 1]
        for info in _list_if_allowed(store, fs.FileSelector("/".join([*root[:end], marker]), True))
    ]
    for path in (*above, *paths):
        if f"/{_DELTA_LOG}/" in path:
            raise _refuse_table("Delta", store.prefix + path.partition(f"/{_DELTA_LOG}/")[0])
        if "/metadata/" in path and path.endswith(".metadata.json"):
            raise _refuse_table("Iceberg", store.prefix + path.rpartition("/metadata/")[0])


def _list_if_allowed(store: Store, selector: object) -> list[Any]:
    """A reader often has no right to list the folders above its own."""
    try:
        return list(store.filesystem.get_file_info(selector))
    except OSError:
        return []
