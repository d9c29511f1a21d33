"""Lazy tables, whose rows may come in another order on each run."""

import itertools
import pickle
from decimal import Decimal

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.errors import DataError
from tests.support.common import FORMULA, assert_agrees, expected, frame, write

ROWS = frame(rows=600)


def reshuffling():
    seeds = itertools.count()
    return lambda rows: rows.sample(frac=1, random_state=next(seeds))


def test_dask_partitions_are_cut_from_one_run_of_a_task_that_they_share():
    shuffled = dd.from_delayed([dask.delayed(reshuffling())(ROWS)], meta=ROWS[:0])
    fit = sr.ols(FORMULA, shuffled.repartition(npartitions=5), vcov="HC1")
    assert_agrees(fit, expected(ROWS, cov_type="HC1"))


def test_a_dask_join_without_a_client():
    firms = dd.from_pandas(pd.DataFrame({"firm": range(12), "size": 0.0}), npartitions=3)
    joined = dd.from_pandas(ROWS, npartitions=3).merge(firms, on="firm").repartition(npartitions=6)
    assert_agrees(sr.ols(FORMULA, joined), expected(ROWS))


@pytest.mark.parametrize("formula", ["y ~ w", "y ~ ."])
def test_dask_objects_need_not_be_text(formula):
    with dask.config.set({"dataframe.convert-string": False}):
        data = dd.from_pandas(ROWS[["y"]].assign(w=ROWS.w.map(Decimal)), npartitions=2)
        assert_agrees(sr.ols(formula, data), expected(ROWS, "y ~ w"))


def lazy_shuffle():
    seeds = itertools.count()
    lazy = pl.from_pandas(ROWS).lazy()
    return lazy.map_batches(lambda rows: rows.sample(fraction=1, shuffle=True, seed=next(seeds)))


@pytest.mark.parametrize(
    "make",
    [
        lazy_shuffle,
        lambda: duckdb.connect().from_arrow(pa.table(ROWS)).order("random()"),
        lambda: dd.from_delayed([dask.delayed(reshuffling())(ROWS)], meta=ROWS[:0]),
        lambda: lambda shuffle=reshuffling(): shuffle(ROWS),  # noqa: B008
        lambda: iter([ROWS]),
    ],
    ids=["polars", "duckdb", "dask", "function", "generator"],
)
def test_the_columns_of_one_result_belong_to_the_same_rows(make):
    slope, intercept = np.polyfit(ROWS.x, ROWS.y, 1)
    rows = sr.ols("y ~ x", ROWS).residuals(make(), keep=["x", "y"])
    assert_allclose(rows["residual"], rows["y"] - intercept - slope * rows["x"])
    assert_allclose(pa.table(rows)["x"], rows["x"])


def test_pickled_rows_take_along_no_query_or_function():
    secret = "password-1234"
    query = pl.from_pandas(ROWS).lazy().filter(pl.col("g") != secret)
    for data in (query, lambda key=secret: ROWS):
        packed = pickle.dumps(sr.ols("y ~ x", data).residuals())
        assert secret.encode() not in packed
        with pytest.raises(DataError, match="pickled without their data"):
            pickle.loads(packed).to_arrow()


def test_pickled_rows_of_a_file_or_a_frame_can_be_read(tmp_path):
    for data in (ROWS, write(tmp_path / "rows.parquet", ROWS)):
        rows = pickle.loads(pickle.dumps(sr.ols(FORMULA, data).residuals()))
        assert_allclose(rows["residual"], expected(ROWS).resid)


def test_a_failed_fit_frees_its_duckdb_connection(monkeypatch):
    monkeypatch.setattr("streamreg.sources.streams.PARTITION_ROWS", 1000)
    connection = duckdb.connect()
    query = connection.sql("select i::double x, 1 / (i - 5) y from range(2000000) r(i)")
    with pytest.raises(DataError, match="row 6") as failure:  # whose traceback holds the pass
        sr.ols("y ~ x", query, threads=1)
    assert connection.sql("select 42").fetchall() == [(42,)], failure


def test_duckdb_intervals_are_seconds_unless_they_count_months():
    query = duckdb.connect().sql(
        "select i y, to_days(i::int) + to_seconds(i) span, to_months(i::int) m from range(9) r(i)"
    )
    assert sr.ols("y ~ span", query).coef[1] == pytest.approx(1 / 86_401)
    with pytest.raises(DataError, match=r"'m'.*no fixed length"):
        sr.ols("y ~ m", query)
