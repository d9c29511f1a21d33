"""Work on partitions through a `concurrent.futures.Executor`."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor, Future
from typing import Any

from streamreg.engine.base import Engine, Finished, Result, Work
from streamreg.engine.cores import usable_cores
from streamreg.engine.progress import Progress
from streamreg.errors import ModelError
from streamreg.sources import Partition


def work_on(work: Work[Result], partition: Partition) -> list[Result]:
    """In the same shares as threads take, so that the results are the same."""
    return [result for share in partition.shares() for result in work(share.batches())]


def unusable(cause: object) -> ModelError:
    return ModelError(
        f"The executor cannot do this pass: {cause}. A fit makes further passes on the executor "
        "that made it, so keep that open."
    )


class Futures(Engine):
    @staticmethod
    def accepts(executor: Any) -> bool:
        return hasattr(executor, "submit")

    def run(
        self, work: Work[Result], tasks: Iterator[Partition], progress: Progress
    ) -> Generator[Result | Finished, None, None]:
        def submit(partition: Partition) -> Future[list[Result]]:
            try:
                return self.executor.submit(work_on, work, partition)  # type: ignore[no-any-return]
            except BrokenExecutor:
                raise
            except RuntimeError as error:
                raise unusable(error) from error

        workers = self.threads or getattr(self.executor, "_max_workers", 0) or usable_cores()
        return submitted_in_order(submit, tasks, workers)


def submitted_in_order(
    submit: Callable[[Partition], Any],
    partitions: Iterator[Partition],
    workers: int,
) -> Generator[Result | Finished, None, None]:
    """The results of each partition in turn, with enough submitted to keep `workers` busy.

    `submit` gives a future: something with `result` and `cancel`.
    """
    started: deque[tuple[int, Any]] = deque()

    def collect() -> list[Result | Finished]:
        size, future = started.popleft()
        return [*future.result(), Finished(size)]

    try:
        for partition in partitions:
            started.append((partition.size, submit(partition)))
            if len(started) > 2 * workers:
                yield from collect()
        while started:
            yield from collect()
    finally:
        for _, future in started:
            future.cancel()
