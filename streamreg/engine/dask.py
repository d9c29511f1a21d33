"""Passes on a Dask cluster. Workers read their own partitions, and only summaries travel.

Dask reruns a task whose worker died and keeps one result of it, so no row counts twice. For that
a task must leave its inputs as they were.
"""

import copy
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from streamreg.engine.base import AnyReducer, Reduce
from streamreg.engine.executors import unusable, work_on
from streamreg.engine.progress import Progress
from streamreg.engine.threads import Work
from streamreg.sources import Partition

_FAN_IN = 8
_TASKS_PER_THREAD = 32  # submitted ahead


def is_client(executor: object) -> bool:
    return isinstance(executor, getattr(sys.modules.get("distributed"), "Client", ()))


def _require_running(client: Any) -> None:
    if client.status != "running":
        raise unusable(f"the Dask client is {client.status}")


def worker_threads(client: Any) -> int:
    _require_running(client)
    return max(sum(client.nthreads().values()), 1)


def submitter(client: Any, work: Work[Any]) -> Callable[[Partition], Any]:
    """A function that submits `work` on a partition. The work, which may be large, is sent once."""
    _require_running(client)
    shared = client.submit(_unwrapped, _Opaque(work), pure=False)

    def submit(partition: Partition) -> Any:
        if computed := partition.on_cluster(client):
            read, frame = computed
            return client.submit(_work_on_frame, shared, _Opaque(read), frame, pure=False)
        return client.submit(_work_on_partition, shared, _Opaque(partition), pure=False)

    return submit


def merge_in_tree(
    client: Any, template: AnyReducer, partitions: Iterator[Partition], progress: Progress
) -> list[AnyReducer]:
    """The summary of all the partitions, or nothing if there are none."""
    ahead, submit = _TASKS_PER_THREAD * worker_threads(client), submitter(client, Reduce(template))
    running: deque[tuple[int, Any]] = deque()
    # Unmerged summaries in row order, each with its height in the tree.
    stack: list[tuple[int, Any]] = []

    def finish_one() -> None:
        size, future = running.popleft()
        if future.exception() is not None:  # which waits, but fetches no summary
            future.result()
        progress.advance(size)

    try:
        for partition in partitions:
            stack.append((0, submit(partition)))
            running.append((partition.size, stack[-1][1]))
            while len(stack) >= _FAN_IN and stack[-_FAN_IN][0] == stack[-1][0]:
                stack[-_FAN_IN:] = [(stack[-1][0] + 1, _submit_merge(client, stack[-_FAN_IN:]))]
            if len(running) > ahead:
                finish_one()
        stack[:] = [(0, _submit_merge(client, stack))]
        while running:
            finish_one()
        return stack[0][1].result()  # type: ignore[no-any-return]
    finally:
        # Dask drops a task when its future goes, and a traceback would keep these.
        running.clear()
        stack.clear()
        del submit


def _submit_merge(client: Any, entries: list[tuple[int, Any]]) -> Any:
    return client.submit(_merged, [future for _, future in entries], pure=False)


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


def _merged(results: Sequence[list[AnyReducer]]) -> list[AnyReducer]:
    parts = [copy.deepcopy(part) for result in results for part in result]
    for part in parts[1:]:
        parts[0].merge(part)
    return parts[:1]
