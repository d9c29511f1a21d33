"""Which files a state has counted, so that none counts twice and none is mistaken for another."""

from __future__ import annotations

import os
import platform
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import xxhash

from streamreg.errors import StateError
from streamreg.sources import DataFile
from streamreg.sources.files.datafile import Keys, is_uri, reading
from streamreg.sources.files.digests import digest_of
from streamreg.storage import are, require

Fingerprint = tuple[Any, ...]


class Stamp(NamedTuple):
    """A file with the same stamp is taken to have the same bytes. A URI has no ctime or inode."""

    size: int
    mtime_ns: int
    ctime_ns: int = 0
    inode: int = 0

    @classmethod
    def of(cls, file: DataFile) -> Stamp:
        if is_uri(file.path):
            return cls(file.size, file.mtime_ns)
        with reading(file.path):
            status = os.stat(file.path)
        return cls(file.size, file.mtime_ns, status.st_ctime_ns, status.st_ino)


class Record(NamedTuple):
    path: str
    machine: str
    """A hash of the name of the host whose path this is; empty for a URI."""
    stamp: Stamp
    digest: str
    keys: Keys
    deleted: bool = False
    """Whether the user has said that it has gone for good."""

    @classmethod
    def of(cls, file: DataFile, stamp: Stamp, digest: str) -> Record:
        machine = "" if is_uri(file.path) else xxhash.xxh32_hexdigest(platform.node().encode())
        return cls(file.path, machine, stamp, digest, file.keys)

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Record:
        path, machine, digest = saved["path"], saved["machine"], saved["digest"]
        texts = [path, machine, digest, *chain(*saved["keys"])]
        require(are(str, texts) and "\0" not in path, "the record of a file")
        stamp, deleted = saved["stamp"], saved.get("deleted", False)
        require(are(int, stamp) and isinstance(deleted, bool), "a stamp")
        keys = tuple((key, value) for key, value in saved["keys"])
        return cls(path, machine, Stamp(*stamp), digest, keys, deleted)

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def fingerprints(self) -> tuple[Fingerprint, ...]:
        """A move leaves at least one of these as it was. Records that share one are lookalikes."""
        _, time, _, inode = self.stamp
        content = self.digest, self.keys
        marks = (*content, self.name), (*content, time)
        return (*marks, (self.digest, inode, time)) if inode else marks

    def is_apart_from(self, lookalike: Record, exists: Callable[[str], bool]) -> bool:
        """Whether this is still in its place, as another file than the lookalike."""
        if is_uri(self.path):
            return self.path != lookalike.path and exists(self.path)
        try:
            status = os.stat(self.path)
        except OSError:
            return False
        with suppress(OSError):
            if self.keys == lookalike.keys and os.path.samefile(self.path, lookalike.path):
                return False
        found = DataFile(self.path, status.st_size, status.st_mtime_ns)
        return found.size == self.stamp.size and (
            found.mtime_ns == self.stamp.mtime_ns or digest_of(found) == self.digest
        )


_Index = Mapping[Any, tuple[Record, ...]]


@dataclass(frozen=True)
class Ledger:
    indexes: tuple[_Index, ...] = ()
    """Records by path and by fingerprint. Each index is at most half as large as the one before,
    so that adding ledgers one by one does not copy every record each time."""

    @classmethod
    def of(cls, records: Iterable[Record]) -> Ledger:
        index: dict[Any, list[Record]] = {}
        for record in records:
            for key in (record.path, *record.fingerprints):
                index.setdefault(key, []).append(record)
        return cls(({key: tuple(found) for key, found in index.items()},) if index else ())

    def __iter__(self) -> Iterator[Record]:
        for index in self.indexes:
            for key, found in index.items():
                if isinstance(key, str):
                    yield from found

    def __add__(self, other: Ledger) -> Ledger:
        """Both ledgers, which must not share a file."""
        if not (self.indexes and other.indexes):
            return self if self.indexes else other
        smaller, larger = sorted((self, other), key=lambda ledger: len(ledger.indexes[0]))
        for record in smaller:
            twins = [r for r in larger.at(record.path) if r.machine == record.machine]
            twins += [r for r in larger.lookalikes(record) if not _coexist(r, record)]
            if twins:
                also = "" if twins[0].path == record.path else f" (once as {twins[0].path})"
                raise StateError(
                    f"Both states have counted {record.path}{also}, so a merge would count its "
                    "rows twice. Build each state from files of its own."
                )
        return _union(self, other)

    def revised(self, changes: Mapping[Record, Record], new: Iterable[Record]) -> Ledger:
        updated = Ledger.of(changes.get(record, record) for record in self) if changes else self
        return _union(updated, Ledger.of(new))

    def at(self, key: str | Fingerprint) -> list[Record]:
        """The records with this path, or with this fingerprint."""
        return [record for index in self.indexes for record in index.get(key, ())]

    def lookalikes(self, record: Record) -> list[Record]:
        return [other for key in record.fingerprints for other in self.at(key)]

    def snapshot(self) -> list[dict[str, Any]]:
        return [record._asdict() for record in sorted(self)]


def _union(first: Ledger, second: Ledger) -> Ledger:
    indexes: list[_Index] = []
    for index in sorted((*first.indexes, *second.indexes), key=len, reverse=True):
        while indexes and len(indexes[-1]) < 2 * len(index):
            larger = indexes.pop()
            index = {**larger, **{key: larger.get(key, ()) + index[key] for key in index}}
        indexes.append(index)
    return Ledger(tuple(indexes))


def _coexist(first: Record, second: Record) -> bool:
    """Whether lookalikes are two files now. A URI is not looked up, and is taken to exist."""
    return first.is_apart_from(second, bool) and second.is_apart_from(first, bool)
