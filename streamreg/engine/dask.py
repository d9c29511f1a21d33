"""Passes on a Dask cluster. Workers read their own partitions, and only summaries travel.

Dask reruns a task whose worker died and keeps one result of it, so no row counts twice. For that
a task must leave its inputs as they were.
"""

from __future__ import annotations

import copy
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain
from operator import add, call, itemgetter
from typing import Any

from streamreg.engine.base import AnyPass, Engine, Finished, Result, SetAside, Work
from streamreg.engine.bulk import Held, Piece, Step, bulk_in
from streamreg.engine.executors import submitted_in_order, unusable, work_on
from streamreg.engine.progress import Progress
from streamreg.sources import Partition

_FAN_IN = 8
_TASKS_PER_THREAD = 32  # submitted ahead
_PATIENCE = 1  # times the bytes of held values, that may travel before the values themselves do


class Dask(Engine):
    is_remote = True

    @staticmethod
    def accepts(executor: Any) -> bool:
        return isinstance(executor, getattr(sys.modules.get("distributed"), "Client", ()))

    def run(
        self, work: Work[Result], tasks: Iterator[Partition], progress: Progress
    ) -> Generator[Result | Finished, None, None]:
        threads = self._worker_threads()
        return submitted_in_order(self._submitter(work), tasks, threads)

    def summaries(
        self, template: AnyPass, tasks: Iterator[Partition], progress: Progress
    ) -> Generator[AnyPass | Held | Finished, None, None]:
        """They merge in a tree on the workers, so only the last one comes back."""
        ahead = _TASKS_PER_THREAD * self._worker_threads()
        submit = self._submitter(SetAside(template))
        bulks: list[list[Any]] = [[] for _ in bulk_in(template)]
        running: deque[tuple[int, Any]] = deque()
        # Unmerged summaries in row order, each with its height in the tree.
        stack: list[tuple[int, Any]] = []

        def finish_one() -> Finished:
            size, future = running.popleft()
            if future.exception() is not None:  # which waits, but fetches no summary
                future.result()
            return Finished(size)

        def merge(entries: list[tuple[int, Any]]) -> Any:
            return self.executor.submit(_merged, [future for _, future in entries], pure=False)

        try:
            for task in tasks:
                stack.append((0, _apart(submit(task), bulks)))
                running.append((task.size, stack[-1][1]))
                while len(stack) >= _FAN_IN and stack[-_FAN_IN][0] == stack[-1][0]:
                    stack[-_FAN_IN:] = [(stack[-1][0] + 1, merge(stack[-_FAN_IN:]))]
                if len(running) > ahead:
                    yield finish_one()
            stack[:] = [(0, merge(stack))]
            while running:
                yield finish_one()
            yield from (_OnWorkers(self.executor, futures) for futures in bulks)
            yield from (*stack[0][1].result(), Finished(0))
        finally:
            # Dask drops a task when its future goes, and a traceback would keep these.
            running.clear()
            stack.clear()
            bulks.clear()
            del submit

    def _worker_threads(self) -> int:
        if self.executor.status != "running":
            raise unusable(f"the Dask client is {self.executor.status}")
        return max(sum(self.executor.nthreads().values()), 1)

    def _submitter(self, work: Work[Any]) -> Callable[[Partition], Any]:
        """A function that submits `work` on a partition. The work is sent only once."""
        client = self.executor
        shared = client.submit(_unwrapped, _Opaque(work), pure=False)

        def submit(partition: Partition) -> Any:
            if computed := partition.on_cluster(client):
                read, frame = computed
                return client.submit(_work_on_frame, shared, _Opaque(read), frame, pure=False)
            return client.submit(_work_on_partition, shared, _Opaque(partition), pure=False)

        return submit


def _apart(results: Any, bulks: list[list[Any]]) -> Any:
    """The future of a task's summary. Each of `bulks` gains that of its own values."""
    for index, futures in enumerate(bulks):
        futures.append(_applied(partial(_values_of, index), results))
    return _applied(itemgetter(slice(-1, None)), results) if bulks else results


def _values_of(bulk: int, results: list[Any]) -> list[Any]:
    return [each.value for each in results if isinstance(each, Piece) and each.bulk == bulk]


@dataclass
class _OnWorkers(Held):
    client: Any
    futures: list[Any]
    """Of the list of each task's values."""
    _nbytes: int | None = None
    _sent: int = 0

    def map(self, step: Step) -> Held:
        return _OnWorkers(self.client, self._each(partial(_listed, step)))

    def grouped(self, split: Step, count: int) -> Held:
        futures = self._each(partial(_listed, split))
        return _OnWorkers(self.client, list(self._exchanged(futures, range(count))))

    def _exchanged(self, futures: list[Any], keys: range) -> Iterator[Any]:
        """In rounds, since a task for each future and key would be too many."""
        if len(keys) == 1:
            yield self.client.submit(_joined, futures, pure=False)
            return
        for own in _runs_of(keys, -(-len(keys) // _FAN_IN)):
            runs = _runs_of([_applied(partial(_with_keys, own), f) for f in futures], _FAN_IN)
            fewer = [self.client.submit(_joined, run, pure=False) for run in runs]
            yield from self._exchanged(fewer, own)

    def fold(
        self,
        task: Callable[[Iterable[Any]], Result],
        merge: Callable[[Result, Result], Result],
        nbytes: int,
    ) -> Result:
        results = self._each(task)
        while len(results) > 1:
            runs = _runs_of(results, _FAN_IN)
            results = [self.client.submit(_reduced, merge, run, pure=False) for run in runs]
        return copy.deepcopy(results[0].result())  # type: ignore[no-any-return]

    def fetched(self, nbytes: int) -> Iterable[Any] | None:
        if self._nbytes is None:
            self._nbytes = self.fold(_nbytes_of, add, 8)
        self._sent += 2 * nbytes
        if _PATIENCE * self._nbytes >= max(self._sent, nbytes * len(self.futures)):
            return None
        return (value for future in self.futures for value in future.result())

    def close(self) -> None:
        self.futures = []

    def _each(self, function: Callable[[Any], Any]) -> list[Any]:
        shared = self.client.submit(_unwrapped, _Opaque(function), pure=False)
        return [self.client.submit(call, shared, each, pure=False) for each in self.futures]


def _runs_of(items: Any, length: int) -> Iterator[Any]:
    return (items[first : first + length] for first in range(0, len(items), length))


def _listed(step: Step, values: list[Any]) -> list[Any]:
    return list(step(values))


def _with_keys(keys: range, pairs: list[Any]) -> list[Any]:
    return [pair for pair in pairs if pair[0] in keys]


def _joined(lists: Sequence[list[Any]]) -> list[Any]:
    return list(chain.from_iterable(lists))


def _nbytes_of(values: Iterable[Any]) -> int:
    return sum(value.nbytes for value in values)


def _reduced(merge: Callable[[Result, Result], Result], results: Sequence[Result]) -> Result:
    return reduce(merge, results[1:], copy.deepcopy(results[0]))


def _applied(function: Callable[[Any], Any], future: Any) -> Any:
    return future.client.submit(_call_opaque, _Opaque(function), future, pure=False)


def _call_opaque(function: _Opaque, value: Any) -> Any:
    return function.value(value)


class _Opaque:
    """An argument that Dask should pass on without searching it for its own objects."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _unwrapped(work: _Opaque) -> Any:
    return work.value


def _work_on_partition(work: Work[Any], partition: _Opaque) -> list[Any]:
    return work_on(work, partition.value)


def _work_on_frame(work: Work[Any], batches_of: _Opaque, frame: Any) -> list[Any]:
    return list(work(batches_of.value(frame)))


def _merged(results: Sequence[list[AnyPass]]) -> list[AnyPass]:
    parts = [copy.deepcopy(part) for result in results for part in result]
    for part in parts[1:]:
        parts[0].merge(part)
    return parts[:1]
