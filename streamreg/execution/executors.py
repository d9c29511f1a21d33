"""Work on partitions through a `concurrent.futures.Executor`."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future

from streamreg.execution.progress import Progress
from streamreg.execution.threads import Result, Work
from streamreg.sources import Partition

Submit = Callable[[Work[Result], Partition], "Future[list[Result]]"]


def work_on(work: Work[Result], partition: Partition) -> list[Result]:
    return list(work(partition.batches()))


def submitted_in_order(
    submit: Submit[Result],
    work: Work[Result],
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
            started.append((partition.size, submit(work, partition)))
            if len(started) > 2 * workers:
                yield from collect()
        while started:
            yield from collect()
    finally:
        for _, future in started:
            future.cancel()
