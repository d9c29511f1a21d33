"""The two ways to go over data: fold it into a summary, or stream a result for each batch."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice
from numbers import Integral
from typing import Any, ClassVar

from streamreg.engine.base import AnyPass, Engine, Finished, Result, Summarize, Work
from streamreg.engine.bulk import Held, bulk_in
from streamreg.engine.checkpoint import Checkpoint, Done
from streamreg.engine.cores import usable_cores
from streamreg.engine.progress import Progress
from streamreg.errors import ModelError
from streamreg.sources import Partition, Request, Source


@dataclass(frozen=True)
class Runner:
    """A user's choice of where passes run, and what they report."""

    threads: int | None = None
    executor: Any = None
    progress: bool | None = None
    checkpoint: Checkpoint | None = None

    engines: ClassVar[list[type[Engine]]]
    """The first that accepts the executor runs the pass."""

    def __post_init__(self) -> None:
        threads = self.threads
        if threads is not None and not (isinstance(threads, Integral) and threads > 0):
            raise ModelError(f"threads must be a positive whole number, not {threads!r}.")
        if not isinstance(self.progress, bool | None):
            raise ModelError(f"progress must be True, False or None, not {self.progress!r}.")
        self.engine()

    @property
    def local_threads(self) -> int:
        """For work that stays in this process, whatever the executor."""
        return int(self.threads or usable_cores())

    def engine(self, source: Source | None = None) -> Engine:
        executor = self.executor
        if source is not None and (executor is None or source.current().stays_in_place):
            executor = source.own_executor()
        for engine in self.engines:
            if engine.accepts(executor):
                return engine(executor, self.threads)
        raise ModelError(
            "executor must be a dask.distributed.Client or a concurrent.futures.Executor, "
            f"not {executor!r}."
        )

    def fold(self, template: AnyPass, source: Source) -> AnyPass:
        """Summarize each partition and merge them in row order, so threads cannot change a bit."""
        if template.is_bulky and source.current().stays_in_place:
            raise ModelError(
                f"The pass {type(template).__name__} would bring every row from the cluster."
            )
        engine, checkpoint = self.engine(source), self.checkpoint if template.identity else None
        tasks, total, done = _tasks(engine, source, template.request), None, Done()
        if checkpoint and (saved := checkpoint.done(template)).partitions:
            sizes = [task.size for task in islice(tasks, saved.partitions)]
            if Done(len(sizes), sum(sizes)) == saved:
                total, done = checkpoint.restored(template), saved
            else:  # The rows were cut otherwise then.
                checkpoint.forget_from(template)
                tasks.close()
                tasks = _tasks(engine, source, template.request)
        with (
            closing(tasks),
            closing(Progress(template.label, source.size, self.progress)) as progress,
            ExitStack() as stack,
        ):
            progress.advance(done.size)
            if checkpoint or template.is_bulky:
                items: Generator[Any, None, None] = engine.run(Summarize(template), tasks, progress)
            else:
                items = engine.summaries(template, tasks, progress)
            held: list[Held] = []
            stack.callback(lambda: [each.close() for each in held])
            with closing(items):
                total = _merged(total, done, _by_task(items, progress, held), checkpoint)
            for bulk, values in zip(bulk_in(total), held, strict=False):
                bulk.settle(values)
        return template.fresh() if total is None else total

    def stream(
        self, work: Work[Result], source: Source, request: Request, label: str
    ) -> Generator[Result, None, None]:
        engine = self.engine(source)
        with (
            closing(_tasks(engine, source, request)) as tasks,
            closing(Progress(label, source.size, self.progress)) as progress,
            closing(engine.run(work, tasks, progress)) as items,
        ):
            for item in items:
                if isinstance(item, Finished):
                    progress.advance(item.size)
                else:
                    yield item

    def __reduce__(self) -> tuple[Any, ...]:
        # An executor belongs to this process.
        return Runner, (self.threads, None, self.progress)


def _tasks(engine: Engine, source: Source, request: Request) -> Generator[Partition, None, None]:
    """Closing it lets go of what the source has open, such as a database's result."""
    for partition in source.partitions(request):
        yield from engine.tasks(partition)


def _by_task(
    items: Iterable[AnyPass | Held | Finished], progress: Progress, held: list[Held]
) -> Iterator[tuple[list[AnyPass], int]]:
    summaries: list[AnyPass] = []
    for item in items:
        if isinstance(item, Finished):
            progress.advance(item.size)
            yield summaries, item.size
            summaries = []
        elif isinstance(item, Held):
            held.append(item)
        else:
            summaries.append(item)
    assert not summaries, "An engine must follow the results of each task with Finished."


def _merged(
    total: AnyPass | None,
    done: Done,
    tasks: Iterator[tuple[list[AnyPass], int]],
    checkpoint: Checkpoint | None,
) -> AnyPass | None:
    while True:
        try:
            summaries, size = next(tasks)
        except BaseException as stop:
            # Between tasks the total is whole, so a failure or Ctrl-C loses nothing.
            if checkpoint and total is not None:
                checkpoint.note(total, done, final=True)
            if isinstance(stop, StopIteration):
                return total
            raise
        while summaries:
            if total is None:
                total = summaries.pop(0)
            else:
                total.merge(summaries.pop(0))
        done = Done(done.partitions + 1, done.size + size)
        if checkpoint and total is not None:
            checkpoint.note(total, done)
