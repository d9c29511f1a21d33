"""Which files a state has counted, so that none counts twice and none is mistaken for another.

A file is one that was counted if it has that one's path. At a new path it is one that was counted
if it is a lookalike of it (`Record.likenesses`), and that one is no longer in its place.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from streamreg.errors import StateError
from streamreg.sources import DataFile, FileSource
from streamreg.statistics.records import Record, Stamp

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
            twins += [r for r in larger._lookalikes(record) if not _coexist(r, record)]
            if twins:
                also = "" if twins[0].path == record.path else f" (once as {twins[0].path})"
                raise StateError(
                    f"Both states have counted {record.path}{also}, so a merge would count its "
                    "rows twice. Build each state from files of its own."
                )
        return self._joined(other)

    def admit(
        self, source: FileSource, digests: Callable[[list[DataFile]], list[str]]
    ) -> tuple[Ledger, list[DataFile]]:
        """The ledger with the source's files in it, and those of them that it did not have."""
        doubtful = {
            file: stamp
            for file, stamp in zip(source.files, map(Stamp.of, source.files), strict=True)
            if stamp not in [record.stamp for record in self._find(file.path)]
        }
        records = map(Record.of, doubtful, doubtful.values(), digests(list(doubtful)))
        listed = {file.path for file in source.files}
        known: dict[Record, Record] = {}
        new: dict[DataFile, Record] = {}
        for file, record in zip(doubtful, records, strict=True):
            candidates = self._earlier_selves(record, listed, source.exists)
            if earlier := next((r for r in candidates if r not in known), None):
                # What is at the old path now may be this file with rows added, so keep watching it.
                replaced = earlier.path != record.path and source.exists(earlier.path)
                known[earlier] = earlier if replaced else record
            else:
                new[file] = record
        self._require_none_changed(new.values(), known, source.exists)
        updated = Ledger.of(known.get(record, record) for record in self) if known else self
        return updated._joined(Ledger.of(new.values())), list(new)

    def _earlier_selves(
        self, record: Record, listed: set[str], exists: Callable[[str], bool]
    ) -> Iterator[Record]:
        yield from (r for r in self._find(record.path) if r.digest == record.digest)
        for other in self._lookalikes(record):
            if other.path not in listed and not other.is_apart_from(record, exists):
                yield other

    def _require_none_changed(
        self, new: Iterable[Record], known: Mapping[Record, Record], exists: Callable[[str], bool]
    ) -> None:
        """No new file may be where a counted one is, or would be if it moved as others did."""
        moves = dict(_move(now.path, then.path) for then, now in known.items())
        for record in new:
            formers = (path for path in _former_paths(record.path, moves) if not exists(path))
            for path in (record.path, *formers):
                if any(earlier not in known for earlier in self._find(path)):
                    raise StateError(
                        f"{record.path} has changed since this state counted it, and its old rows "
                        "cannot be taken out. Restore the file and put new rows in a new one, or "
                        "build the state again."
                    )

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
        return cls.of(map(Record.restored, saved))


def _coexist(first: Record, second: Record) -> bool:
    """Whether lookalikes are two files now. A URI is not asked, and is taken to hold its own."""
    return first.is_apart_from(second, bool) and second.is_apart_from(first, bool)


def _move(now: str, then: str) -> tuple[str, str]:
    """The folder that moved, as it is and as it was: both paths less the names that end both."""
    while (name := os.path.basename(now)) and name == os.path.basename(then):
        now, then = os.path.dirname(now), os.path.dirname(then)
    return now, then


def _former_paths(path: str, moves: Mapping[str, str]) -> Iterator[str]:
    folder = path
    while folder != (folder := os.path.dirname(folder)):
        if moves.get(folder, folder) != folder:
            yield moves[folder] + path.removeprefix(folder)
