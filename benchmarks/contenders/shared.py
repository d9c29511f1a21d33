"""Steps that several contenders take."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.job import Answer, Job, named

Floats = NDArray[np.float64]


def solve(job: Job, gram: Floats) -> Answer:
    """Coefficients from the cross-products of [1, predictors, response]."""
    coefficients = np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])
    return named(["Intercept", *job.predictors], coefficients)


def load(job: Job, form: str) -> Any:
    """The data as "arrow", "polars" or "numpy", made with no passing copy to raise the peak."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = pq.ParquetFile(job.path, pre_buffer=False)
    x = np.empty(
        (file.metadata.num_rows, len(job.predictors)), order="C" if form == "numpy" else "F"
    )
    y = np.empty(len(x))
    columns = dict(zip(job.columns, [*x.T, y], strict=True))
    start = 0
    for batch in file.iter_batches(columns=job.columns, use_threads=False):
        for name, column in columns.items():
            column[start : start + len(batch)] = batch[name].to_numpy(zero_copy_only=False)
        start += len(batch)
    if form == "polars":
        import polars as pl

        return pl.DataFrame(columns)
    if form == "numpy":
        return x, y
    return pa.table({n: pa.array(c, from_pandas=n in job.nullable) for n, c in columns.items()})


def load_batches(job: Job, form: str, size: int) -> list[Any]:
    """The data in batches of "arrow", "pandas" or "numpy", with the response last."""
    if form == "numpy":
        x, y = load(job, form)
        return [(x[i : i + size], y[i : i + size]) for i in range(0, len(y), size)]
    batches = load(job, "arrow").to_batches(size)
    return [batch.to_pandas() if "pandas" in form else batch for batch in batches]


def read_pandas(job: Job) -> Any:
    import pyarrow.parquet as pq

    table = pq.read_table(job.path, columns=job.columns, read_dictionary=job.categories)
    return table.to_pandas(self_destruct=True)


def written_residuals(path: Path) -> Answer:
    import pyarrow.parquet as pq

    table = pq.read_table(path, columns=["fitted", "residual", "standardized"])
    table = table.drop_null()
    return {f"norm of {name}": float(np.linalg.norm(table[name])) for name in table.column_names}
