"""Passes on a Dask cluster. Workers read their own partitions, and only summaries travel.

Dask reruns a task whose worker died and keeps one result of it, so no row counts twice. For that
a task must leave its inputs as they were.
"""

from __future__ import annotations

import copy
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import call
from typing import Any

from streamreg.engine.base import AnyPass, Bulk, Engine, Finished, Held, Result, Summarize, Work
from streamreg.engine.executors import submitted_in_order, unusable, work_on
from streamreg.engine.progress import Progress
from streamreg.sources import Partition

_FAN_IN = 8
_TASKS_PER_THREAD = 32  # submitted ahead


class Dask(Engine):
    is_remote = True

    @staticmethod
    def accepts(executor: Any) -> bool:
        return isinstance(executor, getattr(sys.modules.get("distributed"), "Client", ()))

    def run(
        self, work: Work[Result], tasks: Iterator[Partition], progress: Progress
    ) -> Generator[Result | Finished, None, None]:
        threads, submit = self._worker_threads(), self._submitter(work)
        if getattr(work, "leaves_bulk", False):
            return submitted_in_order(lambda task: _Lightened(submit(task)), tasks, threads)
        return submitted_in_order(submit, tasks, threads)

    def summaries(
        self, template: AnyPass, tasks: Iterator[Partition], progress: Progress
    ) -> Generator[AnyPass | Finished, None, None]:
        """They merge in a tree on the workers, so only the last one comes back."""
        ahead = _TASKS_PER_THREAD * self._worker_threads()
        submit = self._submitter(Summarize(template))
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
                stack.append((0, submit(task)))
                running.append((task.size, stack[-1][1]))
                while len(stack) >= _FAN_IN and stack[-_FAN_IN][0] == stack[-1][0]:
                    stack[-_FAN_IN:] = [(stack[-1][0] + 1, merge(stack[-_FAN_IN:]))]
                if len(running) > ahead:
                    yield finish_one()
            stack[:] = [(0, merge(stack))]
            while running:
                yield finish_one()
            yield from (*stack[0][1].result(), Finished(0))
        finally:
            # Dask drops a task when its future goes, and a traceback would keep these.
            running.clear()
            stack.clear()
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


class _Lightened:
    """The future of a task's results, of which the bulk stays on the worker."""

    def __init__(self, whole: Any) -> None:
        self._whole, self._light = whole, _applied(_without_bulk, whole)
        self.cancel = whole.cancel

    def result(self) -> list[Any]:
        return [
            _OnWorker(_applied(partial(_bulk_at, index), self._whole), item.nbytes)
            if isinstance(item, Bulk)
            else item
            for index, item in enumerate(self._light.result())
        ]


def _without_bulk(results: list[Any]) -> list[Any]:
    return [item._replace(value=None) if isinstance(item, Bulk) else item for item in results]


def _bulk_at(index: int, results: list[Any]) -> Any:
    return results[index].value


@dataclass
class _OnWorker(Held):
    future: Any
    nbytes: int

    def fetch(self) -> Any:
        return self.future.result()

    def then(self, function: Callable[[Any], Any]) -> Held:
        return _OnWorker(_applied(function, self.future), self.nbytes)

    def fold(
        self,
        function: Callable[[Any], Result],
        merge: Callable[[Result, Result], Result],
        values: Sequence[Any],
    ) -> Result:
        submit = partial(self.future.client.submit, pure=False)
        shared = submit(_unwrapped, _Opaque(function))
        results = [submit(call, shared, each.future) for each in values]
        while len(results) > 1:
            runs = (results[first : first + _FAN_IN] for first in range(0, len(results), _FAN_IN))
            results = [submit(_reduced, merge, run) for run in runs]
        return copy.deepcopy(results[0].result())  # type: ignore[no-any-return]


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
