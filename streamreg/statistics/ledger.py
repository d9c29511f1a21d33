"""Which files a state has counted, so that none counts twice and none is mistaken for another.

A file is one that was counted if it has that one's path. At a new path it is one that was counted
if its bytes and partition keys are the same, it has kept its name or its time, and no other file
remains at the old path.
"""

from __future__ import annotations

import os
import platform
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import xxhash

from streamreg.errors import StateError
from streamreg.sources import DataFile, FileSource
from streamreg.sources.datafile import is_uri, reading

_READ_BYTES = 1 << 20


class Record(NamedTuple):
    path: str
    machine: str
    """A hash of the name of the host whose path this is; empty for a URI."""
    stamp: tuple[int, ...]
    """Size, time of writing and time of any change: while they hold, the bytes need no check."""
    digest: str
    keys: tuple[tuple[str, str], ...]

    @property
    def likenesses(self) -> tuple[tuple[Any, ...], ...]:
        """What it shares, one or the other, with itself after a move."""
        content = self.digest, self.keys
        return (*content, os.path.basename(self.path)), (*content, self.stamp[1])


_Index = Mapping[Any, tuple[Record, ...]]


@dataclass(frozen=True)
class Ledger:
    # Indexes of halving sizes, so that adding ledgers one by one never copies all of them.
    _levels: tuple[_Index, ...] = ()

    @classmethod
    def of(cls, records: Iterable[Record]) -> Ledger:
        index: dict[Any, list[Record]] = {}
        for record in records:
            for key in (record.path, *record.likenesses):
                index.setdefault(key, []).append(record)
        return cls(({key: tuple(found) for key, found in index.items()},) if index else ())

    def __iter__(self) -> Iterator[Record]:
        for level in self._levels:
            for key, found in level.items():
                if isinstance(key, str):
                    yield from found

    def __add__(self, other: Ledger) -> Ledger:
        """Both ledgers, which must not share a file."""
        if not (self._levels and other._levels):
            return self if self._levels else other
        smaller, larger = sorted((self, other), key=lambda ledger: len(ledger._levels[0]))
        for record in smaller:
            twins = [r for r in larger._find(record.path) if r.machine == record.machine]
            twins += [r for r in larger._lookalikes(record) if not _coexist(r.path, record.path)]
            if twins:
                also = "" if twins[0].path == record.path else f" (once as {twins[0].path})"
                raise StateError(
                    f"Both states have counted {record.path}{also}, so a merge would count its "
                    "rows twice. Build each state from files of its own."
                )
        return self._joined(other)

    def admit(self, source: FileSource, threads: int) -> tuple[Ledger, list[DataFile]]:
        """The ledger with the source's files in it, and those of them that it did not have."""
        doubtful = [file for file in source.files if not self._is_untouched(file)]
        with ThreadPoolExecutor(threads) as pool:
            try:
                records = list(pool.map(_record, doubtful))
            finally:
                pool.shutdown(cancel_futures=True)
        listed = {file.path for file in source.files}
        known: dict[Record, Record] = {}
        new: list[tuple[DataFile, Record]] = []
        for file, record in zip(doubtful, records, strict=True):
            candidates = self._earlier_selves(record, listed, source.exists)
            if earlier := next((r for r in candidates if r not in known), None):
                known[earlier] = record
            else:
                new.append((file, record))
        moved = {
            os.path.dirname(now.path): os.path.dirname(then.path) for then, now in known.items()
        }
        for _, record in new:
            folder, name = os.path.split(record.path)
            former = os.path.join(moved.get(folder, folder), name)
            for earlier in (*self._find(record.path), *self._find(former)):
                if earlier not in known and (
                    earlier.path == record.path or not source.exists(former)
                ):
                    raise _changed(record.path)
        updated = Ledger.of(known.get(record, record) for record in self) if known else self
        return updated._joined(Ledger.of(r for _, r in new)), [file for file, _ in new]

    def _is_untouched(self, file: DataFile) -> bool:
        at_path = self._find(file.path)
        return bool(at_path) and _stamp(file) in [record.stamp for record in at_path]

    def _earlier_selves(
        self, record: Record, listed: set[str], exists: Callable[[str], bool]
    ) -> Iterator[Record]:
        yield from (r for r in self._find(record.path) if r.digest == record.digest)
        for other in self._lookalikes(record):
            if other.path not in listed and (
                not exists(other.path) or _linked(other.path, record.path)
            ):
                yield other

    def _find(self, key: Any) -> list[Record]:
        return [record for level in self._levels for record in level.get(key, ())]

    def _lookalikes(self, record: Record) -> list[Record]:
        return [other for key in record.likenesses for other in self._find(key)]

    def _joined(self, other: Ledger) -> Ledger:
        levels: list[_Index] = []
        for level in sorted((*self._levels, *other._levels), key=len, reverse=True):
            while levels and len(levels[-1]) < 2 * len(level):
                larger = levels.pop()
                level = {**larger, **{key: larger.get(key, ()) + level[key] for key in level}}
            levels.append(level)
        return Ledger(tuple(levels))

    def snapshot(self) -> list[dict[str, Any]]:
        return [record._asdict() for record in sorted(self)]

    @classmethod
    def restored(cls, saved: Sequence[Mapping[str, Any]]) -> Ledger:
        return cls.of(
            Record(
                r["path"],
                r["machine"],
                tuple(r["stamp"]),
                r["digest"],
                tuple(map(tuple, r["keys"])),
            )
            for r in saved
        )


def _record(file: DataFile) -> Record:
    stamp, digest = _stamp(file), xxhash.xxh3_128()
    with reading(file.path), file.open() as stream:
        while len(block := stream.read_buffer(min(file.size + 1, _READ_BYTES))):
            digest.update(block)
    machine = "" if is_uri(file.path) else xxhash.xxh32_hexdigest(platform.node().encode())
    return Record(file.path, machine, stamp, digest.hexdigest(), file.keys)


def _stamp(file: DataFile) -> tuple[int, ...]:
    with reading(file.path):
        return file.size, file.mtime_ns, 0 if is_uri(file.path) else os.stat(file.path).st_ctime_ns


def _linked(first: str, second: str) -> bool:
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)


def _coexist(first: str, second: str) -> bool:
    """Whether two paths hold two files now. A URI is not asked, and is taken to hold its own."""
    exist = all(is_uri(path) or os.path.exists(path) for path in (first, second))
    return first != second and exist and not _linked(first, second)


def _changed(path: str) -> StateError:
    return StateError(
        f"{path} has changed since this state counted it, and its old rows cannot be taken out. "
        "Restore the file and put new rows in a new one, or build the state again."
    )
