"""A data set of files in one format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import pyarrow as pa

from streamreg.errors import UnknownNameError
from streamreg.sources.arrays import decodable
from streamreg.sources.base import ArrowBatch, Partition, Position, Request, Source, Use
from streamreg.sources.columns import Selection, first_typed, loose, model_schema, select_from
from streamreg.sources.files.datafile import DataFile, Keys, reading
from streamreg.sources.files.file_set import FileSet, Listing, require_unchanged
from streamreg.sources.files.hive import HiveKeys
from streamreg.sources.sizes import bundles
from streamreg.sources.splicing import joined

SMALL_FILE_BYTES = 2 << 20
_TINY_FILE_BYTES = 256 << 10
_BUNDLE_BYTES = 8 << 20
_BUNDLE_FILES = 32


@dataclass
class Projection:
    """How one file supplies the requested columns."""

    selection: Selection
    keys: Mapping[str, pa.Array]
    """The value of each column that comes from the file's folders."""
    _changes_nothing: bool | None = None

    @property
    def roots(self) -> list[str]:
        """The top-level columns to read from the file."""
        return [name for name in self.selection.roots if name not in self.keys]

    @property
    def stored(self) -> list[str]:
        """The same, with only the needed fields of structs."""
        return [name for name in self.selection.stored if name not in self.keys]

    def apply(self, data: pa.RecordBatch) -> pa.RecordBatch:
        for name, value in self.keys.items():
            value = value.dictionary_encode() if value.type == pa.string() else value
            data = data.append_column(name, pa.repeat(value[0], data.num_rows))
        return self.selection.apply(data)

    def batches(
        self,
        read: Iterable[pa.RecordBatch],
        file: str,
        row: int = 0,
        position: Callable[[str, int], Position] = Position,
    ) -> Generator[ArrowBatch, None, int]:
        """Consecutive batches, projected and numbered from `row`. Returns the row after them."""
        for data in read:
            yield from self.undeleted(ArrowBatch(self.projected(data), position(file, row)), row)
            row += data.num_rows
        return row

    def projected(self, data: pa.RecordBatch) -> pa.RecordBatch:
        """A format gives its columns in one order, so only the first batch is looked at."""
        if self._changes_nothing is None:
            selection = self.selection
            is_chosen = data.schema.names == selection.names == selection.roots
            self._changes_nothing = is_chosen and decodable(data) is data
        return data if self._changes_nothing else self.apply(data)

    def undeleted(self, arrow: ArrowBatch, first: int) -> Iterable[ArrowBatch]:
        """What a table has kept of the file's rows from `first` on."""
        return (arrow,)


@dataclass(frozen=True)
class Scan:
    """A request for columns, some of which may be the keys of `key=value` folders."""

    request: Request
    keys: HiveKeys

    def projection(self, file: DataFile, stored: pa.Schema) -> Projection:
        schema = self.keys.added_to(stored, file)
        selection = select_from(self.request.columns, schema, file.path)
        return Projection(selection, self.keys.values(file, {*selection.roots} - {*stored.names}))


@dataclass(frozen=True)
class LazyPosition(Position):
    """A position after `earlier` rows, which are slow to count and so wait for a message."""

    earlier: Callable[[], int]

    def row(self, index: int) -> int:
        return self.earlier() + super().row(index)


class Format(ABC):
    """A way to read files. It pickles."""

    is_text = False

    def settled(self, files: Sequence[DataFile], named: Mapping[str, Use]) -> Format:
        """This format, with whatever it must decide once for all of `files`."""
        return self

    def settings(self) -> str:
        """The options that change what is read."""
        return ""

    def end_of_rows(self, file: DataFile, start: int) -> int | None:
        """As in a `FileSet`."""
        return None

    @abstractmethod
    def schema(self, file: DataFile, named: Mapping[str, Use]) -> pa.Schema:
        """All the columns of the file, under its own names."""

    @abstractmethod
    def partitions(self, file: DataFile, scan: Scan) -> Iterator[Partition]: ...

    def batches(
        self, files: Sequence[DataFile], scan: Scan, spare_cores: bool
    ) -> Iterator[ArrowBatch]:
        """The rows of small files, which one worker reads whole."""
        for file in files:
            with reading(file.path):
                for partition in self.partitions(file.fetched(), scan):
                    yield from partition.batches(spare_cores)


class FileSource(FileSet, Source):
    """Files as they were when listed: a pass fails if one of them has changed."""

    def __init__(
        self, files: Iterable[DataFile], file_format: Format, keys: HiveKeys, listing: Listing
    ) -> None:
        super().__init__(files, listing)
        self.size = sum(file.size for file in self.files)
        self.pickles = None if any(file.store for file in self.files) else "paths"
        is_small = self.size < _TINY_FILE_BYTES * len(self.files)  # Opening them is the cost.
        self.is_costly = file_format.is_text or is_small or any(file.store for file in self.files)
        self._format = file_format
        self._keys = keys

    def only(self, files: Iterable[DataFile]) -> FileSource:
        subset = FileSource(files, self._format, self._keys, Listing())
        subset._stores = self._stores
        return subset

    def reading(self, columns: Collection[str]) -> str:
        used = set(map(loose, columns))
        keys = zip(self._keys.fields, self._keys.missing, strict=True)
        types = sorted((f.name, str(f.type), na) for f, na in keys if loose(f.name) in used)
        return f"{self._format.settings()}{types}"

    def end_of_rows(self, file: DataFile, start: int) -> int | None:
        return self._format.end_of_rows(file, start)

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickled result holds its source, and must not hold credentials. Partitions keep them.
        files = [replace(f, store=f.store.without_secrets()) if f.store else f for f in self.files]
        return FileSource, (files, self._format, self._keys, self.listing)

    def file_set(self) -> FileSet:
        return self

    def paths(self) -> list[str]:
        return [file.path for file in self.files]

    def identity(self) -> list[object]:
        """JSON that is the same only for the same files, unchanged and read in the same way."""
        return [self._format.settings(), [(f.path, f.size, f.mtime_ns) for f in self.files]]

    def schema(self, named: Mapping[str, Use]) -> pa.Schema:
        return first_typed(self.schemas(named), named)

    def schemas(self, named: Mapping[str, Use]) -> Iterator[pa.Schema]:
        """What `schema` would be for each file alone.

        A filter may rule out a `key=value` folder, so one that lacks a column is left to the pass.
        """
        lacking: dict[Keys, UnknownNameError] = {}
        files, found = (file for file in self.files if file.keys not in lacking), False
        file_format = self._format.settled(self.files, named)
        for file, stored in _stored_schemas(files, file_format, named):
            try:
                yield model_schema(self._keys.added_to(stored, file), named, file.path)
                found = True
            except UnknownNameError as error:
                if not file.keys:
                    raise
                lacking[file.keys] = error
        if lacking and not found:
            raise next(iter(lacking.values()))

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
                    yield _Watched(_SmallFiles(bundle, file_format, scan), bundle)
            else:
                for file in run:
                    with _watching([file]), reading(file.path):
                        for partition in file_format.partitions(file, scan):
                            yield _Watched(partition, [file])

    def _matching_files(self, file_format: Format, scan: Scan) -> Iterable[DataFile]:
        """The files that the filter does not rule out by their folders alone."""
        request, may_match = scan.request, scan.request.may_match
        if may_match is None or not self._keys.fields:
            return self.files
        first = next(_stored_schemas(self.files, file_format, request.columns), None)
        if first is None:
            return ()
        # The first file may be one that is ruled out, and lack the other columns.
        known = set(map(loose, self._keys.added_to(first[1], first[0]).names))
        columns = {n: request.columns[n] for n in request.filter_columns if loose(n) in known}
        projection = Scan(Request(columns), self._keys).projection(*first)
        names = {
            stored: name
            for name, stored in zip(columns, projection.selection.stored, strict=True)
            if stored in projection.keys
        }

        def matches(file: DataFile) -> bool:
            values = self._keys.values(file, names).items()
            bounds = {names[key]: (v[0].as_py(),) * 2 for key, v in values if not v.null_count}
            return not bounds or may_match(bounds)

        return filter(matches, self.files)


def _stored_schemas(
    files: Iterable[DataFile], file_format: Format, named: Mapping[str, Use]
) -> Iterator[tuple[DataFile, pa.Schema]]:
    for file in files:
        with reading(file.path):
            stored = file_format.schema(file, named)
        if stored.names:  # Some writers give an empty file no columns either.
            yield file, stored


@contextmanager
def _watching(files: Sequence[DataFile]) -> Iterator[None]:
    """Fail if the files changed while they were read, which also explains any other failure."""
    try:
        yield
    except Exception:
        require_unchanged(files)
        raise
    require_unchanged(files)


class _Watched(Partition):
    """A partition that fails if its files change."""

    def __init__(self, partition: Partition, files: Sequence[DataFile]) -> None:
        self._partition, self._files = partition, files
        self.size, self.nbytes = partition.size, partition.nbytes

    def batches(self, spare_cores: bool = False) -> Iterator[ArrowBatch]:
        with _watching(self._files):
            yield from self._partition.batches(spare_cores)

    def shares(self) -> Iterable[Partition]:
        return [_Watched(share, self._files) for share in self._partition.shares()]


class _SmallFiles(Partition):
    """Whole files, which only the worker opens."""

    def __init__(self, files: list[DataFile], file_format: Format, scan: Scan) -> None:
        self._files = files
        self._format = file_format
        self._scan = scan
        self.size = sum(file.size for file in files)

    def batches(self, spare_cores: bool = False) -> Iterator[ArrowBatch]:
        batches = self._format.batches(self._files, self._scan, spare_cores)
        return joined(batches, self._scan.request.elements)


def share_of_bundle(file: DataFile) -> float:
    return max(file.size / _BUNDLE_BYTES, 1 / _BUNDLE_FILES)
