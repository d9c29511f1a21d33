"""Passes on a Dask cluster. Workers read their own partitions, and only summaries travel.

Dask reruns a task whose worker died and keeps one result of it, so no row counts twice. For that
a task must leave its inputs as they were.
"""

import copy
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

from streamreg.engine.base import AnyPass, Engine, Finished, Result, Summarize, Work
from streamreg.engine.executors import submitted_in_order, unusable, work_on
from streamreg.engine.progress import Progress
from streamreg.sources import Partition

_FAN_IN = 8
_TASKS_PER_THREAD = 32  # submitted ahead


class Dask(Engine):
    writes_on_workers = True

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
