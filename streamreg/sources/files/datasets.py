"""The files of an Arrow dataset, so that a state counts each of them once."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Any

from streamreg.errors import DataError
from streamreg.sources.base import Source
from streamreg.sources.files.datafile import DataFile, Store, reading, stamp_of
from streamreg.sources.files.file_set import FileSet, Listing, common_folder
from streamreg.sources.files.hive import hive_keys
from streamreg.sources.frames import is_a
from streamreg.sources.opening import open_source


def files_of_dataset(data: Any) -> FileSet | None:
    """None unless `data` is an Arrow dataset with files in it."""
    if not is_a(data, "pyarrow.dataset", "Dataset"):
        return None
    parts = list(_parts(data))
    on_disk = [part for part in parts if getattr(part, "filesystem", None) and part.files]
    if not on_disk:
        return None
    try:
        for each in (data, *parts):
            each.get_fragments()
    except ValueError:
        raise _uncountable("has a filter. Give the condition to the state as where=") from None
    if any(part.count_rows() for part in parts if part not in on_disk):
        raise _uncountable("also has rows in memory. Add those on their own")
    with reading("the Arrow dataset"):
        return _DatasetFiles(data.schema, on_disk)


def _uncountable(cause: str) -> DataError:
    return DataError(
        f"A state counts whole files, and this Arrow dataset {cause}, or pass dataset.scanner(), "
        "whose rows count every time."
    )


def _parts(dataset: Any) -> Iterator[Any]:
    if is_a(dataset, "pyarrow.dataset", "UnionDataset"):
        for child in dataset.children:
            yield from _parts(child)
    else:
        yield dataset


class _DatasetFiles(FileSet):
    def __init__(self, schema: Any, parts: list[Any]) -> None:
        self._schema = schema
        self._parts = [(part, _files(part.filesystem, part.files)) for part in parts]
        files = dict.fromkeys(file for _, own in self._parts for file in own.values())
        folders = frozenset(common_folder(own.values()) for _, own in self._parts)
        super().__init__(files, Listing(folders))

    def only(self, files: Iterable[DataFile]) -> Source:
        import pyarrow.dataset as ds

        wanted, subsets = set(files), []
        for part, own in self._parts:
            fragments = [each for each in part.get_fragments() if own[each.path] in wanted]
            subsets.append(
                ds.FileSystemDataset(fragments, self._schema, part.format, part.filesystem)
            )
        return open_source(ds.UnionDataset(self._schema, subsets) if subsets[1:] else subsets[0])

    def has_lost(self, path: str) -> bool:
        return True  # The files that a Delta table has replaced stay on disk.


def _files(filesystem: Any, paths: list[str]) -> dict[str, DataFile]:
    """By the path that the dataset knows it by."""
    base = ""
    while filesystem.type_name == "subtree":
        base, filesystem = filesystem.base_path + base, filesystem.base_fs
    scheme = filesystem.type_name if filesystem.type_name.isalnum() else "dataset"
    store, files = Store(filesystem, f"{scheme.replace('gcs', 'gs')}://"), {}
    for path, info in zip(paths, filesystem.get_file_info([base + p for p in paths]), strict=True):
        keys = hive_keys((base + path).split("/")[:-1])
        if not info.is_file:
            raise FileNotFoundError(f"{base + path} no longer exists.")
        if scheme == "local":
            files[path] = DataFile(os.path.realpath(info.path), info.size, info.mtime_ns, keys)
        else:
            files[path] = DataFile(store.prefix + base + path, *stamp_of(info), keys, store)
    return files
