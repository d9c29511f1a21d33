"""Work on partitions through a `concurrent.futures.Executor`."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future

from streamreg.engine.progress import Progress
from streamreg.engine.threads import Result, Work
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


def submit_to(executor: Executor, work: Work[Result], partition: Partition) -> Future[list[Result]]:
    try:
        return executor.submit(work_on, work, partition)
    except BrokenExecutor:
        raise
    except RuntimeError as error:
        raise unusable(error) from error


def submitted_in_order(
    submit: Callable[[Partition], Future[list[Result]]],
    partitions: Iterator[Partition],
    workers: int,
    progress: Progress,
) -> Generator[Result, None, None]:
    """The results of each partition in turn, with enough submitted to keep `workers` busy."""
    started: deque[tuple[int, Future[list[Result]]]] = deque()

    def collect() -> list[Result]:
        size, future = started.popleft()
        results = future.result()
        progress.advance(size)
        return results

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
