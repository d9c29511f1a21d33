"""What pyarrow and NumPy can do alone: the floors, and loops that a skilled user would write."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from benchmarks.contenders.shared import Floats, load_batches, solve
from benchmarks.job import CORES, Answer, Job, Timed
from benchmarks.measure import read_through

T = TypeVar("T")

BATCH_ROWS = 65_536
BUFFER_BYTES = 256 * 1024


def read_bytes(job: Job) -> Timed:
    def work() -> Answer:
        read_through(job.files)
        return {}

    yield work


def decode_parquet(job: Job, mapped: bool) -> Timed:
    def work() -> Answer:
        _map_row_groups(job, mapped, lambda batches: sum(map(len, batches)))
        return {}

    yield work


def parse_csv(job: Job, streamed: bool, block_mb: int) -> Timed:
    import pyarrow as pa
    from pyarrow import csv

    pa.set_cpu_count(CORES)
    types = dict.fromkeys(job.columns, pa.float64())
    options = {
        "read_options": csv.ReadOptions(block_size=block_mb << 20),
        "convert_options": csv.ConvertOptions(include_columns=job.columns, column_types=types),
    }
    if streamed:
        yield lambda: {"rows": sum(map(len, csv.open_csv(job.path, **options)))}
    else:
        yield lambda: {"rows": len(csv.read_csv(job.path, **options))}


def tuned_loop(job: Job, mapped: bool, tile: int) -> Timed:
    """The floor's reading, then Z Zᵀ over a reused buffer, with one BLAS thread a worker."""
    from threadpoolctl import threadpool_limits

    width = 1 + len(job.columns)

    def cross_products(batches: Iterator[Any]) -> Floats:
        gram, buffer = np.zeros((width, width)), np.empty((width, tile))
        for batch in batches:
            columns = [column.to_numpy(zero_copy_only=False) for column in batch.columns]
            gapped = [1 + j for j, column in enumerate(batch.columns) if column.null_count]
            for start in range(0, len(batch), tile):
                z = buffer[:, : min(tile, len(batch) - start)]
                z[0] = 1
                for j, column in enumerate(columns, 1):
                    z[j] = column[start : start + tile]
                if gapped:
                    z[:, np.flatnonzero(np.isnan(z[gapped]).any(axis=0))] = 0
                gram += z @ z.T
        return gram

    with threadpool_limits(1):
        yield lambda: solve(job, reduce(np.add, _map_row_groups(job, mapped, cross_products)))


def plain_loop(job: Job) -> Timed:
    import pyarrow.parquet as pq

    def work() -> Answer:
        gram = np.zeros((1 + len(job.columns),) * 2)
        for path in job.files:
            for batch in pq.ParquetFile(path).iter_batches(columns=job.columns):
                z = _stack(batch.drop_null() if job.nullable else batch, "arrow")
                gram += z.T @ z
        return solve(job, gram)

    yield work


def update(job: Job, form: str, size: int) -> Timed:
    batches = load_batches(job, form, size)

    def work() -> Answer:
        gram = np.zeros((1 + len(job.columns),) * 2)
        for batch in batches:
            z = _stack(batch, form)
            gram += z.T @ z
        return solve(job, gram)

    yield work


def _stack(batch: Any, form: str) -> Floats:
    """The matrix [1, predictors, response]."""
    if form == "arrow":
        batch = [column.to_numpy() for column in batch.columns]
    elif form == "pandas":
        batch = [batch.to_numpy()]
    elif form == "pandas columns":
        batch = [batch[name].to_numpy() for name in batch.columns]
    return np.column_stack([np.ones(len(batch[0])), *batch])


def _map_row_groups(job: Job, mapped: bool, consume: Callable[[Iterator[Any]], T]) -> list[T]:
    """Decode on every core, one row group a thread. Tiny groups and files go several at once."""
    import pyarrow.parquet as pq

    files, columns = job.files, job.columns
    options = {
        "memory_map": mapped,
        "buffer_size": 0 if mapped else BUFFER_BYTES,
        "pre_buffer": False,
        "read_dictionary": job.categories,
    }
    tasks: list[list[tuple[Path, Any, range | None]]]
    if len(files) > 1:
        tasks = [[(path, None, None) for path in files[i::CORES]] for i in range(CORES)]
    else:
        footer = pq.read_metadata(files[0])
        groups = range(footer.num_row_groups)
        step = max(1, min(BATCH_ROWS // footer.row_group(0).num_rows, len(groups) // CORES))
        tasks = [[(files[0], footer, groups[start : start + step])] for start in groups[::step]]
    by_column = len(tasks) < CORES

    def decode(task: list[tuple[Path, Any, range | None]]) -> Iterator[Any]:
        for path, footer, groups in task:
            file = pq.ParquetFile(path, metadata=footer, **options)
            yield from file.iter_batches(BATCH_ROWS, groups, columns, use_threads=by_column)

    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(consume, map(decode, tasks)))
