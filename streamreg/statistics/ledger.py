"""Which files a state has counted, so that none counts twice and none is mistaken for another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from streamreg.errors import StateError
from streamreg.statistics.records import Record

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
            twins = [r for r in larger.at(record.path) if r.machine == record.machine]
            twins += [r for r in larger.lookalikes(record) if not _coexist(r, record)]
            if twins:
                also = "" if twins[0].path == record.path else f" (once as {twins[0].path})"
                raise StateError(
                    f"Both states have counted {record.path}{also}, so a merge would count its "
                    "rows twice. Build each state from files of its own."
                )
        return self._joined(other)

    def revised(self, changes: Mapping[Record, Record], new: Iterable[Record]) -> Ledger:
        updated = Ledger.of(changes.get(record, record) for record in self) if changes else self
        return updated._joined(Ledger.of(new))

    def at(self, path: str) -> list[Record]:
        return self._find(path)

    def _find(self, key: Any) -> list[Record]:
        return [record for level in self._levels for record in level.get(key, ())]

    def lookalikes(self, record: Record) -> list[Record]:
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
