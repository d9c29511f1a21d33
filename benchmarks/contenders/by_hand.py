"""What pyarrow and NumPy can do alone: the floors, and loops that a skilled user would write."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from benchmarks.contenders.shared import Floats, load, load_batches, solve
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


def decode_parquet(job: Job, mapped: bool, weights: str | None = None) -> Timed:
    def work() -> Answer:
        _map_row_groups(job, mapped, lambda batches: sum(map(len, batches)), weights)
        return {}

    yield work


def multiply_adds(job: Job) -> Timed:
    """As many fused multiply-adds as the sums of products need, in registers, on every core."""
    import numba
    import pyarrow.parquet as pq

    from streamreg.kernels.intrinsics import LANES, load_block, multiply_add, store_block

    most, rest, width = 8 * LANES, 4 * LANES, 1 + len(job.columns)
    count = sum(pq.read_metadata(path).num_rows for path in job.files) * width * (width + 1) // 2

    @numba.njit(nogil=True)
    def spin(start: Floats) -> Any:
        a, b = load_block(start, 0, 0, 1, most), load_block(start, 1, 0, 1, rest)
        for _ in range(count // (most + rest) // CORES):
            a, b = multiply_add(a, 0.5, 1.0), multiply_add(b, 0.5, 1.0)
        store_block(start, 0, 0, 1, a)
        store_block(start, 1, 0, 1, b)

    def work() -> Answer:
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(spin, np.random.default_rng(0).random((CORES, 2, most))))
        return {}

    yield work


def fused_loop(job: Job) -> Timed:
    """On one thread, from arrays with NaN for null: a loop that masks and sums in registers."""
    import numba

    arrays = [column.to_numpy() for column in load(job, "arrow").columns]
    names = ["1.0", *job.columns]
    pairs = list(combinations_with_replacement(range(len(names)), 2))
    complete = " and ".join(f"{name} == {name}" for name in job.nullable) or "True"
    lines = [
        "def loop(arrays, gram):",
        *(f"    s{i}_{j} = 0.0" for i, j in pairs),
        "    for r in range(len(arrays[0])):",
        *(f"        {name} = arrays[{j}][r]" for j, name in enumerate(job.columns)),
        f"        if {complete}:",
        *(f"            s{i}_{j} += {names[i]} * {names[j]}" for i, j in pairs),
        *(f"    gram[{i}, {j}] = gram[{j}, {i}] = s{i}_{j}" for i, j in pairs),
        "    return gram",
    ]
    exec("\n".join(lines), scope := {})
    loop = numba.njit(fastmath={"contract"})(scope["loop"])
    yield lambda: solve(job, loop(tuple(map(np.asarray, arrays)), np.zeros((len(names),) * 2)))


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


def _map_row_groups(
    job: Job, mapped: bool, consume: Callable[[Iterator[Any]], T], weights: str | None = None
) -> list[T]:
    """Decode on every core, one row group a thread. Tiny groups and files go several at once."""
    import pyarrow.parquet as pq

    files, columns = job.files, job.with_weights(weights)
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
