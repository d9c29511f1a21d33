"""Work on partitions in parallel, with results in row order and in bounded memory."""

import atexit
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple
from weakref import WeakSet

from streamreg.engine.base import Engine, Finished, Result, Work
from streamreg.engine.cores import usable_cores
from streamreg.engine.progress import Progress
from streamreg.sources import ArrowBatch, Partition

_Results = queue.Queue[Any]

BACKLOG = 16  # results that a partition may have ready before its turn
_POLL_SECONDS = 0.1
BUDGET_BYTES = 900 << 20  # for all threads' reading, and the results that are not yet collected
_MOST_EXTRA_BYTES = 1300 << 20  # that a second thread may take, even past the budget
_FEW_TASKS = 4  # that start before a batch has shown how large a summary is


class _Stopped(Exception):
    """Nobody is waiting for this work any more."""


class _End(NamedTuple):
    error: BaseException | None


class Threads(Engine):
    @staticmethod
    def accepts(executor: Any) -> bool:
        return executor is None

    def tasks(self, partition: Partition) -> Iterable[Partition]:
        return partition.shares()

    def run(
        self, work: Work[Result], tasks: Iterator[Partition], progress: Progress
    ) -> Generator[Result | Finished, None, None]:
        threads = int(self.threads or usable_cores())
        first = list(islice(tasks, threads))
        spare_cores, tasks = len(first) < threads, chain(_draining(first), tasks)
        if len(first) > 1:
            yield from _Pool(work, threads, spare_cores, progress).run(tasks)
            return
        for task in tasks:
            yield from work(_counted(task.batches(spare_cores), progress, progress.advance))
            yield Finished(task.size)


def _draining(items: list[Partition]) -> Iterator[Partition]:
    while items:
        yield items.pop(0)


def _counted(
    batches: Iterator[ArrowBatch], progress: Progress, between: Callable[[], None]
) -> Iterator[ArrowBatch]:
    for batch in batches:
        yield batch
        progress.rows += batch.data.num_rows
        between()


class _Pool:
    """Of daemon threads: Python waits at exit for others, which an abandoned iterator blocks."""

    def __init__(
        self, work: Work[Any], threads: int, spare_cores: bool, progress: Progress
    ) -> None:
        self._work, self._threads, self._spare_cores = work, threads, spare_cores
        self._progress, self._reading = progress, 1
        self._stopped, self._measured = threading.Event(), threading.Event()
        self._tasks: queue.SimpleQueue[tuple[Partition, _Results] | None] = queue.SimpleQueue()
        self.workers: list[threading.Thread] = []
        _pools.add(self)

    def run(self, partitions: Iterator[Partition]) -> Iterator[Any]:
        started: deque[tuple[int, _Results]] = deque()
        try:
            for partition in partitions:
                self._reading = max(self._reading, partition.nbytes)
                started.append((partition.size, self._submit(partition, len(started))))
                while len(started) >= _FEW_TASKS and not self._measured.wait(_POLL_SECONDS):
                    self._progress.advance()
                while len(started) >= self._most_tasks():
                    yield from self._collect(*started.popleft())
            while started:
                yield from self._collect(*started.popleft())
        finally:
            self.stop()

    def _most_threads(self) -> int:
        """Each reads a partition, and has its results and often an earlier one's in memory."""
        each = self._reading + 2 * getattr(self._work, "nbytes", 0)
        return min(self._threads, max(BUDGET_BYTES // each, 2 if each <= _MOST_EXTRA_BYTES else 1))

    def _most_tasks(self) -> int:
        """That may be running, waiting or done but not collected."""
        threads = self._most_threads()
        spare = (BUDGET_BYTES - threads * self._reading) // (getattr(self._work, "nbytes", 0) + 1)
        return max(min(threads + threads // 2 + 1, spare), min(threads, 2))

    def stop(self) -> None:
        self._stopped.set()
        for _ in range(self._threads):
            self._tasks.put(None)

    def _submit(self, partition: Partition, under_way: int) -> _Results:
        # A thread keeps its working memory, so none starts while another is sure to be idle.
        if len(self.workers) < min(self._most_threads(), under_way + 1):
            worker = threading.Thread(target=self._serve, name="streamreg", daemon=True)
            worker.start()
            self.workers.append(worker)
        results = _Results(BACKLOG)
        self._tasks.put((partition, results))
        return results

    def _serve(self) -> None:
        with suppress(_Stopped):
            while task := self._tasks.get():
                self._check()
                self._produce(*task)
                del task  # which may hold rows

    def _collect(self, size: int, results: _Results) -> Iterator[Any]:
        while True:
            try:
                result = results.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                self._progress.advance()
                continue
            if isinstance(result, _End):
                break
            yield result
        if result.error is not None:
            raise result.error
        yield Finished(size)

    def _produce(self, partition: Partition, results: _Results) -> None:
        batches = partition.batches
        try:
            for result in self._work(
                _counted(batches(self._spare_cores), self._progress, self._after_batch)
            ):
                self._put(results, result)
        except BaseException as error:
            self._put(results, _End(error))
        else:
            self._put(results, _End(None))

    def _after_batch(self) -> None:
        if not self._measured.is_set():
            self._measured.set()
        self._check()

    def _put(self, results: _Results, result: Any) -> None:
        self._after_batch()  # A task may end or fail before its first batch.
        while True:
            self._check()
            with suppress(queue.Full):
                return results.put(result, timeout=_POLL_SECONDS)

    def _check(self) -> None:
        if self._stopped.is_set():
            raise _Stopped


_pools: WeakSet[_Pool] = WeakSet()


@atexit.register
def _stop_pools() -> None:
    """A thread that is inside Arrow when the interpreter ends can abort the process."""
    for pool in list(_pools):
        pool.stop()
        for worker in pool.workers:
            if worker.is_alive():
                worker.join()
