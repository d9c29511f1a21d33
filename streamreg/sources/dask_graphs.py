"""Computing a Dask frame a partition at a time, with no task run twice.

A shuffle gives its rows in another order each time. Partitions that were cut from different runs
of one would repeat some rows and lose others.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any


class PartitionGraph:
    """The tasks of a frame's partitions. A result that several need is kept until the last."""

    def __init__(self, partitions: Sequence[Any]) -> None:
        from dask.optimization import cull

        self._keys = [partition.key for partition in partitions]
        self._graph, self._needs = cull(dict(partitions[0].dask), self._keys)
        self._first = self._first_users(range(len(self._keys)))
        last = self._first_users(range(len(self._keys))[::-1])
        shared = {key for key, number in self._first.items() if number != last[key]}
        self._kept_until = {key: n for n, key in enumerate(self._keys) if key in shared}
        for key, number in self._first.items():
            for needed in shared.intersection(self._needs[key]):
                if key not in shared or number != self._first[needed]:
                    self._kept_until[needed] = max(number, self._kept_until.get(needed, 0))
        self._kept_from = defaultdict(list)
        for key in self._kept_until:
            self._kept_from[self._first[key]].append(key)
        self._kept: dict[Any, Any] = {}
        self._lock, self._upcoming = threading.Lock(), 0
        self._ready: dict[int, Any] = {}

    def __len__(self) -> int:
        return len(self._keys)

    def task(self, number: int) -> Any:
        """A partition's own tasks, with the results of shared ones. Each is given out once."""
        from dask.base import compute

        with self._lock:
            while self._upcoming <= number:
                if keys := self._kept_from.get(self._upcoming):
                    results = compute(*self._delayed(keys, self._kept), optimize_graph=False)
                    self._kept.update(zip(keys, results, strict=True))
                key = self._keys[self._upcoming]
                (self._ready[self._upcoming],) = self._delayed([key], self._kept)
                self._release(self._upcoming)
                self._upcoming += 1
            return self._ready.pop(number)

    def submit(self, number: int, client: Any) -> Any:
        """The future of the next partition. A cluster keeps a result while it has a future."""
        keys = self._kept_from.get(number, [])
        tasks = self._delayed([self._keys[number], *keys], {})
        frame, *shared = client.compute(tasks, optimize_graph=False)
        self._kept.update(zip(keys, shared, strict=True))
        self._release(number)
        return frame

    def _release(self, number: int) -> None:
        self._kept = {k: kept for k, kept in self._kept.items() if self._kept_until[k] > number}

    def _delayed(self, keys: list[Any], known: dict[Any, Any]) -> list[Any]:
        from dask.delayed import Delayed

        graph: dict[Any, Any] = {}
        for key in self._ancestry(keys, graph, known):
            # Dask would search a bare result for tasks and keys.
            graph[key] = (partial(_same, known[key]),) if key in known else self._graph[key]
        return [Delayed(key, graph) for key in keys]

    def _first_users(self, numbers: range) -> dict[Any, int]:
        users: dict[Any, int] = {}
        for number in numbers:
            for key in self._ancestry([self._keys[number]], users, {}):
                users[key] = number
        return users

    def _ancestry(
        self, keys: list[Any], seen: dict[Any, Any], known: dict[Any, Any]
    ) -> Iterator[Any]:
        """The keys and all they need, short of `known`. The caller adds each to `seen`."""
        stack = list(keys)
        while stack:
            if (key := stack.pop()) not in seen:
                yield key
                stack.extend(() if key in known else self._needs[key])


def _same(value: Any) -> Any:
    return value
