"""Regression in query engines: Polars, polars-ds and DuckDB."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from benchmarks.contenders.shared import Floats, load, solve, written_residuals
from benchmarks.job import CORES, Answer, Job, Timed, named


def polars_sums(
    job: Job, pushdown: bool, weights: str | None = None, where: str | None = None
) -> Timed:
    import polars as pl

    flags = pl.QueryOptFlags(predicate_pushdown=pushdown)
    yield lambda: solve(job, _polars_gram(job, flags, weights, where))


def duckdb_sums(job: Job) -> Timed:
    import duckdb

    columns = [f"{name}::DOUBLE" for name in job.columns]
    products = [f"{a} * {b}" for a, b in combinations_with_replacement(columns, 2)]
    sums = ", ".join(f"sum({value})" for value in columns + products)
    reader = "read_csv" if job.path.suffix == ".csv" else "read_parquet"
    complete = " AND ".join(f"{name} IS NOT NULL" for name in job.nullable) or "true"
    query = f"SELECT count(*), {sums} FROM {reader}(?) WHERE {complete}"
    files = [str(path) for path in job.files]
    with duckdb.connect(config={"threads": CORES}) as connection:
        yield lambda: solve(job, _symmetric(job, connection.execute(query, [files]).fetchall()[0]))


def polars_ds(job: Job, in_memory: bool = False) -> Timed:
    frame = load(job, "polars").lazy() if in_memory else None

    def work() -> Answer:
        rows = _scan(job) if frame is None else frame
        coefficients = rows.select(_lin_reg(job)).collect().item()
        return named([*job.predictors, "Intercept"], coefficients)

    yield work


def polars_ds_robust(job: Job, vcov: str) -> Timed:
    import polars_ds as pds

    def work() -> Answer:
        report = pds.lin_reg_report(
            *job.predictors, target=job.response, add_bias=True, std_err=vcov.lower()
        )
        errors = _scan(job).select(report).collect().to_series().struct[2]
        return named([*job.predictors, "Intercept"], errors, f"{vcov} error of ")

    yield work


def polars_ds_by(job: Job, by: str, engine: str) -> Timed:
    def work() -> Any:
        fits = _scan(job, by).group_by(by).agg(fit=_lin_reg(job)).collect(engine=engine)
        names = [*job.predictors, "Intercept"]
        return lambda: named(names, np.median(fits["fit"].to_list(), axis=0), "median ")

    yield work


def polars_residuals(job: Job, compression: Any) -> Timed:
    import polars as pl

    gram = _polars_gram(job, pl.QueryOptFlags())
    intercept, *slopes = solve(job, gram).values()
    sse = gram[-1, -1] - gram[-1, :-1] @ [intercept, *slopes]
    sigma = float(np.sqrt(sse / (gram[0, 0] - 1 - len(slopes))))
    fitted = sum((pl.col(x) * b for x, b in zip(job.predictors, slopes, strict=True)), intercept)
    path = job.scratch / "residuals.parquet"

    def work() -> Any:
        (
            pl.scan_parquet(job.files)
            .select(job.response, fitted=fitted)
            .select("fitted", residual=pl.col(job.response) - pl.col("fitted"))
            .with_columns(standardized=pl.col("residual") / sigma)
            .sink_parquet(path, compression=compression)
        )
        return lambda: written_residuals(path)

    yield work


def _scan(job: Job, *keys: str) -> Any:
    """The complete rows as float64."""
    import polars as pl

    rows = pl.scan_csv(job.files) if job.path.suffix == ".csv" else pl.scan_parquet(job.files)
    rows = rows.select(*keys, pl.col(job.columns).cast(pl.Float64))
    return rows.drop_nulls(job.nullable) if job.nullable else rows


def _lin_reg(job: Job) -> Any:
    """Its fastest solver, with its checks for nulls and for rank turned off."""
    import polars_ds as pds

    return pds.lin_reg(
        *job.predictors,
        target=job.response,
        add_bias=True,
        solver="cholesky",
        null_policy="ignore",
        singular_x_tol=0.0,
    )


def _polars_gram(
    job: Job, flags: Any, weights: str | None = None, where: str | None = None
) -> Floats:
    import polars as pl

    rows = _scan(job, weights) if weights else _scan(job)
    rows = rows.filter(pl.sql_expr(where)) if where else rows
    columns = [pl.col(name) for name in job.columns]
    left = [column * pl.col(weights) for column in columns] if weights else columns
    products = [a * b for i, a in enumerate(left) for b in columns[i:]]
    sums = [value.sum().alias(str(i)) for i, value in enumerate(left + products)]
    count = pl.col(weights).sum() if weights else pl.len()
    totals = rows.select(count, *sums).collect(engine="streaming", optimizations=flags)
    return _symmetric(job, totals.row(0))


def _symmetric(job: Job, upper_triangle: Sequence[float]) -> Floats:
    gram = np.empty((1 + len(job.columns),) * 2)
    rows, columns = np.triu_indices(len(gram))
    gram[rows, columns] = gram[columns, rows] = upper_triangle
    return gram
