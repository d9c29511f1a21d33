"""Passes over a Spark DataFrame, on its executors.

A task gives its results as rows of pickles, and last its checksums or its error. Spark keeps the
rows of one attempt of each task, so one that is retried or speculative counts once.

Bulk stays in Spark's cache with its task's checksums. Spark makes a lost block again from the
source, so each fold adds up the checksums of the blocks that it read, and they must be the same.
"""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from streamreg.engine.base import AnyPass, Engine, Finished, Result, SetAside, Work
from streamreg.engine.bulk import Held, Piece, Step, bulk_in, require_small
from streamreg.engine.progress import Progress
from streamreg.errors import StreamregError
from streamreg.sources import Partition
from streamreg.sources.spark_frames import LABEL, Checksums, SparkRows, SparkSource, release
from streamreg.sources.streams import reading_from

_COLUMNS = "task long, kind long, value binary"
_RESULT, _LAST = -1, -2  # The other kinds are held values.
_FAN_IN = 16
_SMALL_BYTES, _MERGED_BYTES = 4 << 10, 256 << 20


class Spark(Engine):
    is_remote = True

    @staticmethod
    def accepts(executor: Any) -> bool:
        return isinstance(executor, SparkSource)

    def run(
        self, work: Work[Result], tasks: Iterator[Partition], progress: Progress
    ) -> Generator[Result | Finished, None, None]:
        for rows in tasks:
            with _computed(work, rows, f"length(value) < {_SMALL_BYTES}") as (cache, results, _):
                if any(each.value is None for each in results):
                    results = cache.of_kinds(_RESULT).toLocalIterator(prefetchPartitions=True)
                yield from (pickle.loads(each.value) for each in results)
            yield Finished(rows.size)

    def summaries(
        self, template: AnyPass, tasks: Iterator[Partition], progress: Progress
    ) -> Generator[AnyPass | Held | Finished, None, None]:
        """A few small ones come back at once. Others merge in a tree on the executors."""
        few = f"task < {_FAN_IN} AND length(value) < {_MERGED_BYTES // _FAN_IN}"
        for rows in tasks:
            with _computed(SetAside(template), rows, few) as (cache, results, seen):
                count = len(results)
                if any(each.value is None for each in results):
                    nbytes = max(each.size for each in results)
                    results = _tree(cache.of_kinds(_RESULT), _merge_passes, count, nbytes).collect()
                for bulk in range(len(bulk_in(template))):
                    yield _OnExecutors(cache.of_kinds(bulk, _LAST), count, seen, [cache])
            if results:
                yield reduce(_merge_passes, (_loaded(each.value) for each in results))
            yield Finished(rows.size)


class _Cache:
    """A persisted frame, until the last of its users has closed it."""

    def __init__(self, frame: Any) -> None:
        self.frame, self.users = frame.persist(), 1

    def of_kinds(self, *kinds: int) -> Any:
        return self.frame.where(f"kind IN ({', '.join(map(str, kinds))})")

    def close(self) -> None:
        self.users -= 1
        if not self.users:
            release(self.frame)


@dataclass
class _OnExecutors(Held):
    frame: Any
    tasks: int
    seen: Checksums
    caches: list[_Cache]
    """Those that the frame is made from."""
    steps: tuple[Step, ...] = ()
    """What is still to be done to its values. They share one Python worker."""

    stays_in_place = True

    def __post_init__(self) -> None:
        for cache in self.caches:
            cache.users += 1

    def map(self, step: Step) -> _OnExecutors:
        return replace(self, steps=(*self.steps, step))

    def grouped(self, split: Step, count: int) -> Held:
        with reading_from(LABEL):
            keyed = _through(self.frame, partial(_rows_of_values, (*self.steps, split), True))
            frame = keyed.repartition(count, "task").sortWithinPartitions("task", "kind")
        return replace(self, frame=frame, tasks=count, steps=())

    def keep(self) -> None:
        if self.steps or self.frame is not self.caches[-1].frame:
            with reading_from(LABEL):
                cache = _Cache(_through(self.frame, partial(_rows_of_values, self.steps, False)))
            self.frame, self.caches, self.steps = cache.frame, [*self.caches, cache], ()

    def fold(
        self,
        task: Callable[[Iterable[Any]], Result],
        merge: Callable[[Result, Result], Result],
        nbytes: int,
    ) -> Result:
        merge_checked = partial(_merge_checked, merge)
        with reading_from(LABEL):
            frame = _through(self.frame, partial(_row_of_fold, self.steps, task))
            if self.tasks > _fan_in(nbytes):
                frame = _tree(frame, merge_checked, self.tasks, nbytes)
            rows = frame.collect()
        parts = (_loaded(each.value) for each in rows)
        results: list[Result] = []
        results, checksums = reduce(merge_checked, parts, (results, Checksums()))
        self.seen.require_same(checksums)
        return results[0] if results else task(())

    def close(self) -> None:
        caches, self.caches = self.caches, []
        for cache in reversed(caches):
            cache.close()


def mapped(work: Work[Any], rows: SparkRows, schema: Any) -> Any:
    """A lazy frame of the record batches among the results. `schema` is Spark's."""
    with reading_from(LABEL):
        return rows.frame.mapInArrow(partial(_batches_of_task, work, rows.read), schema)


@contextmanager
def _computed(
    work: Work[Any], rows: Partition, at_once: str
) -> Iterator[tuple[_Cache, list[Any], Checksums]]:
    """All that the tasks gave, and a row for each result, with its value if it meets `at_once`."""
    assert isinstance(rows, SparkRows)
    task = partial(_task, work, replace(rows, frame=None, seen=Checksums()))
    with reading_from(LABEL), closing(_Cache(_through(rows.frame, task))) as cache:
        value = f"CASE WHEN kind = {_LAST} OR {at_once} THEN value END AS value"
        listed = cache.of_kinds(_RESULT, _LAST)
        results = listed.selectExpr("task", "kind", "length(value) AS size", value).collect()
        total = Checksums()
        for own in (_loaded(each.value) for each in results if each.kind == _LAST):
            total.merge(own)
        rows.seen.require_same(total)
        yield cache, [each for each in results if each.kind == _RESULT], total


def _fan_in(nbytes: int) -> int:
    return min(max(_MERGED_BYTES // max(nbytes, 1), 2), _FAN_IN)


def _tree(results: Any, merge: Callable[[Any, Any], Any], tasks: int, nbytes: int) -> Any:
    fan_in, last = _fan_in(nbytes), tasks - 1

    def merged(run: pa.Table) -> pa.Table:
        try:
            total = reduce(merge, (_loaded(each.as_py()) for each in run.sort_by("task")["value"]))
        except StreamregError as error:
            total = error
        return pa.Table.from_batches([_row(run["run"][0].as_py(), _RESULT, total)])

    while last:
        runs = results.selectExpr(f"task DIV {fan_in} AS run", "task", "value").groupBy("run")
        results, last = runs.applyInArrow(merged, _COLUMNS), last // fan_in
    return results


def _merge_passes(total: AnyPass, later: AnyPass) -> AnyPass:
    total.merge(later)
    require_small(total)
    return total


def _merge_checked(merge: Callable[[Any, Any], Any], total: Any, later: Any) -> Any:
    """Each is a list of one result, or of none, with its checksums."""
    total[1].merge(later[1])
    results = total[0] + later[0]
    return [reduce(merge, results)] if results else [], total[1]


def _through(frame: Any, rows_of: Callable[..., Iterator[pa.RecordBatch]]) -> Any:
    """Pickled once: Connect would do so for each request, and finds a cache by those bytes."""
    from pyspark import cloudpickle

    return frame.mapInArrow(partial(_reporting, cloudpickle.dumps(rows_of)), _COLUMNS)


def _reporting(rows_of: bytes, given: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    try:
        yield from pickle.loads(rows_of)(_task_number(), given)
    except StreamregError as error:  # Spark would try again, and then bury it in a trace.
        yield _row(_task_number(), _LAST, error)


def _task(
    work: Work[Any], rows: SparkRows, number: int, given: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    checksums = Checksums()
    watched = checksums.watching(rows.decode(given), rows.columns)
    for result in work(rows.read(watched, _name_of(number))):
        require_small(result)
        yield _row(number, *(result if isinstance(result, Piece) else (_RESULT, result)))
    yield _row(number, _LAST, checksums)


def _rows_of_values(
    steps: Iterable[Step], have_keys: bool, number: int, given: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """A shuffle goes by `task`. `kind` then keeps the order of the tasks that they came from."""
    for value in _values(steps, given, checksums := Checksums()):
        yield _row(value[0] if have_keys else number, number, value)
    yield _row(number, _LAST, checksums)


def _row_of_fold(
    steps: Iterable[Step], task: Callable[..., Any], number: int, given: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    values = _values(steps, given, checksums := Checksums())
    results = [task(chain([first], values)) for first in islice(values, 1)]
    deque(values, 0)  # A task may stop before the checksums.
    yield _row(number, _RESULT, (results, checksums))


def _values(
    steps: Iterable[Step], given: Iterable[pa.RecordBatch], checksums: Checksums
) -> Iterator[Any]:
    def stored() -> Iterator[Any]:
        for data in given:
            for kind, value in zip(data["kind"].to_pylist(), data["value"], strict=True):
                if kind == _LAST:
                    checksums.merge(_loaded(value.as_buffer()))
                else:
                    yield _loaded(value.as_buffer())

    values: Iterable[Any] = stored()
    for step in steps:
        values = step(values)
    return iter(values)


def _batches_of_task(
    work: Work[Any], read: Callable[..., Any], given: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    results = work(read(given, _name_of(_task_number())))
    return (each for each in results if isinstance(each, pa.RecordBatch))


def _task_number() -> int:
    from pyspark import TaskContext

    context = TaskContext.get()
    assert context is not None
    return int(context.partitionId())


def _name_of(task: int) -> str:
    return f"Spark partition {task}"


def _row(task: int, kind: int, value: object) -> pa.RecordBatch:
    columns = {"task": [task], "kind": [kind], "value": [pickle.dumps(value)]}
    return pa.RecordBatch.from_pydict(columns)


def _loaded(pickled: bytes) -> Any:
    if isinstance(value := pickle.loads(pickled), StreamregError):
        raise value
    return value
