"""Functions and database cursors as data."""

import sqlite3
from functools import partial

import duckdb
import numpy as np
import pyarrow.dataset as ds
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.errors import DataError, OutputError
from tests.support.common import FORMULA, assert_agrees, expected, frame, pooled, write, write_all

X, Y = np.random.default_rng(1).normal(size=(2, 50))
EXPECTED = sm.OLS(Y, sm.add_constant(X)).fit(cov_type="HC1")
ROWS = frame()
QUERY = "select * from t"


@pytest.fixture(params=["sqlite", "duckdb"])
def connection(request, monkeypatch):
    monkeypatch.setattr("streamreg.sources.streams._FETCH_ROWS", 16)
    connection = sqlite3.connect(":memory:") if request.param == "sqlite" else duckdb.connect()
    connection.execute("create table t (id integer, x double, y double)")
    connection.executemany(
        "insert into t values (?, ?, ?)", list(zip(range(50), X, Y, strict=True))
    )
    yield connection
    connection.close()


def test_a_function_is_called_once_for_each_pass():
    calls = []

    def batches():
        calls.append(1)
        for start in range(0, 50, 20):
            yield {"x": X[start : start + 20], "y": Y[start : start + 20], "id": X[start:][:20]}

    fit = sr.ols("y ~ x", batches, vcov="HC1")
    rows = fit.residuals(keep="id")
    assert len(calls) == 2
    assert_allclose(fit.stderr, EXPECTED.bse)
    assert_allclose([rows["id"], rows["residual"]], [X, EXPECTED.resid])
    assert len(calls) == 3


def test_a_cursor_is_a_stream(connection):
    fit = sr.ols("y ~ x", connection.execute(QUERY))
    assert_allclose(fit.coef, EXPECTED.params)
    with pytest.raises(DataError, match="pass a function"):
        fit.residuals()


def test_a_cursor_that_the_caller_keeps_stays_open(connection):
    cursor = connection.cursor()
    for query in (lambda: cursor.execute(QUERY), lambda own=cursor: own.execute(QUERY)):
        assert_allclose(sr.ols("y ~ x", query, vcov="HC1").stderr, EXPECTED.bse)
    assert cursor.execute("select 1").fetchall() == [(1,)]


def test_a_cursor_of_dicts():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = lambda _, row: dict(zip("xy", row, strict=True))
    assert sr.ols(
        "y ~ x", connection.execute("values (0, 1), (1, 3), (2, 5)")
    ).coef == pytest.approx([1, 2])
    with pytest.raises(DataError, match="Execute a query on it first"):
        sr.ols("y ~ x", connection.cursor())


def test_a_file_that_a_function_opens_is_closed(save):
    path, opened = save(ROWS.to_csv(index=False)), []

    def file():
        opened.append(path.open("rb"))
        return opened[-1]

    assert_agrees(sr.ols(FORMULA, file, vcov="HC1"), expected(ROWS, cov_type="HC1"))
    assert [each.closed for each in opened] == [True, True]


@pytest.mark.parametrize("find", [str, lambda path: sorted(path.iterdir()), ds.dataset])
def test_the_files_that_a_function_returns_count_once(find, tmp_path):
    frames, data = write_all(tmp_path, 2), partial(find, tmp_path)
    state = sr.Accumulator(FORMULA).update(data).update(data)
    assert_agrees(state.finalize(), expected(pooled(frames)))
    write(tmp_path / "new.parquet", later := frame(9))
    assert_agrees(state.update(data).update(data).finalize(), expected(pooled([*frames, later])))


@pytest.mark.parametrize("wrap", [lambda path: lambda: path, ds.dataset])
def test_a_result_does_not_replace_the_files_behind_its_data(wrap, tmp_path):
    path = write(tmp_path / "rows.parquet", ROWS)
    for result in (sr.ols("y ~ x", wrap(path)).residuals(), sr.ols_by("y ~ x", wrap(path), by="g")):
        with pytest.raises(OutputError, match="would replace the data"):
            result.write(path)


def test_a_function_that_gives_other_rows_the_next_time_is_noticed():
    frames = iter([ROWS, frame(1)])
    with pytest.raises(DataError, match="not the data that was fitted"):
        sr.ols(FORMULA, lambda: next(frames), vcov="HC1")


def test_a_function_must_make_a_new_stream():
    stream = iter([{"x": X, "y": Y}])
    with pytest.raises(DataError, match="a new one each time"):
        sr.ols("y ~ x", lambda: stream, vcov="HC1")


@pytest.mark.parametrize(
    "data", [lambda: None, lambda rows: rows, lambda: 3, dict, b"x,y", 3.5, {1, 2}, (X, [[1], 2])]
)
def test_data_of_the_wrong_type(data):
    with pytest.raises(DataError, match=r"data|\(X, y\)"):
        sr.ols("y ~ x", data)
