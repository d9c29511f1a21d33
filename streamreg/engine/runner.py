"""The two ways to go over data: fold it into a summary, or stream a result for each batch."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from numbers import Integral
from typing import Any, Generic

from streamreg.engine import dask
from streamreg.engine.base import AnyReducer, Reduce
from streamreg.engine.checkpoint import Checkpoint, Done
from streamreg.engine.executors import submit_to, submitted_in_order
from streamreg.engine.progress import Progress
from streamreg.engine.threads import Result, Work, in_order, usable_cores
from streamreg.errors import ModelError
from streamreg.sources import Partition, Request, Source


@dataclass(frozen=True)
class Runner:
    threads: int | None = None
    executor: Any = None
    progress: bool | None = None
    checkpoint: Checkpoint | None = None

    def __post_init__(self) -> None:
        threads = self.threads
        if threads is not None and not (isinstance(threads, Integral) and threads > 0):
            raise ModelError(f"threads must be a positive whole number, not {threads!r}.")
        if not isinstance(self.progress, bool | None):
            raise ModelError(f"progress must be True, False or None, not {self.progress!r}.")
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise ModelError(
                "executor must be a dask.distributed.Client or a concurrent.futures.Executor, "
                f"not {self.executor!r}."
            )

    @property
    def workers(self) -> int:
        if dask.is_client(self.executor):
            return dask.worker_threads(self.executor)
        return int(self.threads or getattr(self.executor, "_max_workers", 0) or usable_cores())

    def fold(
        self, template: AnyReducer, source: Source, request: Request, label: str
    ) -> AnyReducer:
        """Reduce each partition and merge them in row order, so threads cannot change a bit."""
        if self.executor is None and (client := source.own_executor()):
            return replace(self, executor=client).fold(template, source, request, label)
        partitions = self._partitions(source, request)
        checkpoint = self.checkpoint
        if not getattr(template, "resumes", hasattr(template, "snapshot")):
            checkpoint = None
        in_tree = checkpoint is None and not getattr(template, "is_bulky", False)
        with closing(Progress(label, source.size, self.progress)) as progress:
            if dask.is_client(self.executor) and in_tree:
                merged = dask.merge_in_tree(self.executor, template, partitions, progress)
                return merged[0] if merged else template.fresh()
            total = _Total(template, label, checkpoint)
            if not total.resume(partitions):
                partitions = self._partitions(source, request)
            progress.advance(total.done.size)
            partitions = total.expecting(partitions, in_shares=self.executor is not None)
            with closing(self._results(Reduce(template), partitions, progress)) as parts:
                return total.of(parts)

    def stream(
        self, work: Work[Result], source: Source, request: Request, label: str
    ) -> Generator[Result, None, None]:
        runner = replace(self, executor=self.executor or source.own_executor())
        partitions = runner._partitions(source, request)
        with closing(Progress(label, source.size, self.progress)) as progress:
            yield from runner._results(work, partitions, progress)

    def _partitions(self, source: Source, request: Request) -> Iterator[Partition]:
        partitions = iter(source.partitions(request))
        if self.executor is not None:
            return partitions
        return chain.from_iterable(partition.shares() for partition in partitions)

    def _results(
        self, work: Work[Result], partitions: Iterator[Partition], progress: Progress
    ) -> Generator[Result, None, None]:
        if self.executor is None:
            return in_order(work, partitions, self.workers, progress)
        if dask.is_client(self.executor):
            submit = dask.submitter(self.executor, work)
        else:
            submit = partial(submit_to, self.executor, work)
        return submitted_in_order(submit, partitions, self.workers, progress)

    def __reduce__(self) -> tuple[Any, ...]:
        # An executor belongs to this process.
        return Runner, (self.threads, None, self.progress)


class _Total(Generic[AnyReducer]):
    """The merged summary of the partitions that are `done`, kept in step with a checkpoint."""

    def __init__(self, template: AnyReducer, label: str, checkpoint: Checkpoint | None) -> None:
        self._label, self._checkpoint = label, checkpoint
        self._summary = template.fresh()
        self.done = Done()
        self._coming: deque[tuple[int, int]] = deque()
        """The size of each partition that has been started, and its number of summaries."""

    def resume(self, partitions: Iterator[Partition]) -> bool:
        """Skip those that the checkpoint covers. False if they were cut otherwise then."""
        if self._checkpoint and (saved := self._checkpoint.done(self._label)).partitions:
            sizes = [each.size for each in islice(partitions, saved.partitions)]
            if Done(len(sizes), sum(sizes)) != saved:
                self._checkpoint.forget_from(self._label)
                return False
            self._checkpoint.restore(self._label, self._summary)
            self.done = saved
        return True

    def expecting(self, partitions: Iterator[Partition], in_shares: bool) -> Iterator[Partition]:
        def noted(partition: Partition) -> Partition:
            self._coming.append((partition.size, len([*partition.shares()]) if in_shares else 1))
            return partition

        return map(noted, partitions)

    def of(self, parts: Iterator[AnyReducer]) -> AnyReducer:
        while True:
            try:
                part = next(parts)
            except BaseException as stop:
                # Between merges the summary is whole, so a failure or Ctrl-C loses nothing.
                self._note(final=True)
                if isinstance(stop, StopIteration):
                    return self._summary
                raise
            if self.done.partitions:
                self._summary.merge(part)
            else:
                self._summary = part
            size, count = self._coming.popleft()
            for other in islice(parts, count - 1):
                self._summary.merge(other)
            self.done = self.done.then(size)
            self._note(final=False)

    def _note(self, final: bool) -> None:
        if self._checkpoint and self.done.partitions:
            self._checkpoint.note(self._label, self.done, self._summary, final)
