"""Functions and database cursors as data."""

import sqlite3

import duckdb
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.errors import DataError

X, Y = np.random.default_rng(1).normal(size=(2, 50))
EXPECTED = sm.OLS(Y, sm.add_constant(X)).fit(cov_type="HC1")
QUERY = "select * from t"


@pytest.fixture(params=["sqlite", "duckdb"])
def connection(request, monkeypatch):
    monkeypatch.setattr("streamreg.sources.cursors._FETCH_ROWS", 16)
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
    assert_allclose(sr.ols("y ~ x", lambda: cursor.execute(QUERY), vcov="HC1").stderr, EXPECTED.bse)
    assert cursor.execute("select 1").fetchall() == [(1,)]


@pytest.mark.parametrize("connection", ["sqlite"], indirect=True)
def test_new_cursors_are_closed(connection):
    cursors = []

    def query():
        cursors.append(connection.execute(QUERY))
        return cursors[-1]

    assert_allclose(sr.ols("y ~ x", query, vcov="HC1").stderr, EXPECTED.bse)
    with pytest.raises(sr.StreamregError, match="'z'"):
        sr.ols("y ~ z", query)
    assert len(cursors) == 3
    for cursor in cursors:
        with pytest.raises(sqlite3.ProgrammingError, match="closed"):
            cursor.fetchone()


def test_files_that_a_function_names_count_once(save):
    path = save("x,y\n1,2\n2,1\n3,5\n")
    assert sr.Accumulator("y ~ x").update(lambda: path).update(lambda: path).n == 3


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
