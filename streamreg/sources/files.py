"""A data set of files in one format."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby

import pyarrow as pa

from streamreg.sources.base import Batch, Partition, Request, Source, Use
from streamreg.sources.columns import Selection, first_typed, model_schema, select_from
from streamreg.sources.datafile import DataFile, is_uri, reading
from streamreg.sources.hive import HiveKeys
from streamreg.sources.joining import joined
from streamreg.sources.sizes import bundles

SMALL_FILE_BYTES = 2 << 20
_BUNDLE_BYTES = 8 << 20
_BUNDLE_FILES = 32
_REMOTE_LOOKUPS = 16


@dataclass(frozen=True)
class Projection:
    """How one file supplies the requested columns."""

    selection: Selection
    keys: Mapping[str, pa.Array]
    """The value of each column that comes from the file's folders."""

    @property
    def roots(self) -> list[str]:
        """The top-level columns to read from the file."""
        return [name for name in self.selection.roots if name not in self.keys]

    @property
    def stored(self) -> list[str]:
        """The same, with only the needed fields of structs."""
        return [name for name in self.selection.stored if name not in self.keys]

    def for_batches_like(self, data: pa.RecordBatch) -> Callable[[pa.RecordBatch], pa.RecordBatch]:
        """`apply`, unless that would change nothing."""
        is_ready = data.schema.names == self.selection.names == self.selection.roots
        return (lambda data: data) if is_ready else self.apply

    def apply(self, data: pa.RecordBatch) -> pa.RecordBatch:
        for name, value in self.keys.items():
            value = value.dictionary_encode() if value.type == pa.string() else value
            data = data.append_column(name, pa.repeat(value[0], data.num_rows))
        return self.selection.apply(data)


@dataclass(frozen=True)
class Scan:
    """A request, put to files that lie in folders with these keys."""

    request: Request
    keys: HiveKeys

    def projection(self, file: DataFile, stored: pa.Schema) -> Projection:
        schema = self.keys.added_to(stored, file)
        selection = select_from(self.request.columns, schema, file.path)
        return Projection(selection, self.keys.values(file, {*selection.roots} - {*stored.names}))


class Format(ABC):
    """A way to read files. It pickles."""

    def settled(self, files: Sequence[DataFile], named: Mapping[str, Use]) -> Format:
        """This format, with whatever it must decide once for all of `files`."""
        return self

    def settings(self) -> str:
        """The options that change what is read."""
        return ""

    @abstractmethod
    def schema(self, file: DataFile, named: Mapping[str, Use]) -> pa.Schema:
        """All the columns of the file, under its own names."""

    @abstractmethod
    def partitions(self, file: DataFile, scan: Scan) -> Iterator[Partition]: ...

    def batches(self, files: Sequence[DataFile], scan: Scan, spare_cores: bool) -> Iterator[Batch]:
        """The rows of small files, which one worker reads whole."""
        for file in files:
            with reading(file.path):
                for partition in self.partitions(file.fetched(), scan):
                    yield from partition.batches(spare_cores)


class FileSource(Source):
    """Files as they were when listed: a later pass fails if one of them has changed."""

    def __init__(self, files: Iterable[DataFile], file_format: Format, keys: HiveKeys) -> None:
        self.files: Sequence[DataFile] = tuple(files)
        self.size = sum(file.size for file in self.files)
        self._format = file_format
        self._keys = keys
        self._stores = {
            "/".join(file.path.split("/")[:3]) + "/": file.store
            for file in self.files
            if file.store
        }

    def only(self, files: Iterable[DataFile]) -> FileSource:
        """Some of the files, read in the same way."""
        subset = FileSource(files, self._format, self._keys)
        subset._stores = self._stores
        return subset

    def exists(self, path: str) -> bool:
        """Whether a `DataFile.path` still exists.

        A URI is only ever put to a store that this source was opened on, since its endpoint and
        keys are not part of the path. One that belongs elsewhere is taken to exist.
        """
        if not is_uri(path):
            return os.path.exists(path)
        store = next((store for root, store in self._stores.items() if path.startswith(root)), None)
        return store is None or store.stamp(path) is not None

    def identity(self) -> list[object]:
        """JSON that is the same only for the same files, unchanged and read in the same way."""
        return [self._format.settings(), [(f.path, f.size, f.mtime_ns) for f in self.files]]

    def schema(self, named: Mapping[str, Use]) -> pa.Schema:
        return first_typed(self.schemas(named), named)

    def schemas(self, named: Mapping[str, Use]) -> Iterator[pa.Schema]:
        """What `schema` would be for each file alone."""
        for file, stored in self._stored_schemas(self._format.settled(self.files, named), named):
            yield model_schema(self._keys.added_to(stored, file), named, file.path)

    def partitions(self, request: Request) -> Iterator[Partition]:
        self.require_unchanged()
        return self._partitions(request)

    def _partitions(self, request: Request) -> Iterator[Partition]:
        file_format = self._format.settled(self.files, request.columns)
        scan = Scan(request, self._keys)
        files = self._matching_files(file_format, scan)
        for small, run in groupby(files, key=lambda file: file.size < SMALL_FILE_BYTES):
            if small:
                for bundle in bundles(run, share_of_bundle):
                    yield _SmallFiles(bundle, file_format, scan)
            else:
                for file in run:
                    with reading(file.path):
                        yield from file_format.partitions(file, scan)

    def _stored_schemas(
        self, file_format: Format, named: Mapping[str, Use]
    ) -> Iterator[tuple[DataFile, pa.Schema]]:
        for file in self.files:
            with reading(file.path):
                stored = file_format.schema(file, named)
            if stored.names:  # Some writers give an empty file no columns either.
                yield file, stored

    def _matching_files(self, file_format: Format, scan: Scan) -> Iterable[DataFile]:
        """The files that the filter does not rule out by their folders alone."""
        request, may_match = scan.request, scan.request.may_match
        if may_match is None or not self._keys.fields:
            return self.files
        if (first := next(self._stored_schemas(file_format, request.columns), None)) is None:
            return ()
        projection = scan.projection(*first)
        names = {
            stored: name
            for name, stored in zip(request.columns, projection.selection.stored, strict=True)
            if name in request.filter_columns and stored in projection.keys
        }

        def matches(file: DataFile) -> bool:
            values = self._keys.values(file, names).items()
            bounds = {names[key]: (v[0].as_py(),) * 2 for key, v in values if not v.null_count}
            return not bounds or may_match(bounds)

        return filter(matches, self.files)

    def require_unchanged(self) -> None:
        if self._stores:
            with ThreadPoolExecutor(_REMOTE_LOOKUPS) as pool:
                list(pool.map(DataFile.require_unchanged, self.files))
        else:
            for file in self.files:
                file.require_unchanged()


class _SmallFiles(Partition):
    """Whole files, which only the worker opens."""

    def __init__(self, files: list[DataFile], file_format: Format, scan: Scan) -> None:
        self._files = files
        self._format = file_format
        self._scan = scan
        self.size = sum(file.size for file in files)

    def batches(self, spare_cores: bool = False) -> Iterator[Batch]:
        return joined(self._format.batches(self._files, self._scan, spare_cores))


def share_of_bundle(file: DataFile) -> float:
    return max(file.size / _BUNDLE_BYTES, 1 / _BUNDLE_FILES)
