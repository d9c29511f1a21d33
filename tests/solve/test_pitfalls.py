"""Inputs on which other tools have given wrong answers."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamreg as sr
from streamreg.errors import DataError
from tests.support.feeding import assert_close, assert_same_fit, updated
from tests.support.r_results import load


def test_airquality():
    data = pa.table(load("airquality"))
    fit = sr.ols("Temp ~ Wind + Ozone", data)
    assert (round(fit["Wind"].estimate, 4), fit.nobs, fit.n_dropped) == (-0.3783, 116, 37)
    assert round(sr.ols("Temp ~ Wind", data, vcov="HC1")["Wind"].stderr, 6) == 0.187242


def test_a_null_a_nan_and_an_infinity(tmp_path):
    x, y = [1.0, None, 3.0, np.nan, 5.0, 7.0], [1.0, 2.0, 2.0, 4.0, 6.0, 6.5]
    fit = sr.ols("y ~ x", pa.table({"x": x, "y": y}))
    assert (fit.nobs, fit.n_dropped) == (4, 2)
    assert "2 rows with a missing value" in fit.summary()
    path = tmp_path / "data.parquet"
    pq.write_table(pa.table({"x": [*x, -np.inf], "y": [*y, 1.0]}), path, row_group_size=4)
    with pytest.raises(DataError, match=r"'x' is infinite in .*data\.parquet") as caught:
        sr.ols("y ~ x", path)
    assert "row 7" in str(caught.value)


def test_a_reference_level_that_comes_late():
    batches = [{"g": list("bcbc"), "y": [2.0, 5, 4, 7]}, {"g": list("aca"), "y": [0.0, 6, 2]}]
    fit = updated("y ~ g", batches).finalize()
    assert fit.names == ["Intercept", "g[T.b]", "g[T.c]"]
    assert_close(fit.coef, [1, 2, 5])


def test_dictionaries_are_matched_by_value(tmp_path):
    first, second = (
        pa.table({"g": pa.DictionaryArray.from_arrays([0, 1], list(levels)), "y": y})
        for levels, y in [("ab", [1.0, 10.0]), ("ba", [12.0, 3.0])]
    )
    with pq.ParquetWriter(tmp_path / "data.parquet", first.schema) as writer:
        writer.write_table(first)
        writer.write_table(second)
    for data in (tmp_path, pa.concat_tables([first, second])):
        assert_close(sr.ols("y ~ g", data).coef, [2, 9])


@pytest.mark.parametrize("start", [1.7e12, 1_700_000_000_000_000_000])
@pytest.mark.parametrize("rows", [10, 20_000])
@pytest.mark.parametrize("term", ["x", "center(x)"])
def test_a_large_offset(start, rows, term):
    steps = np.arange(rows)
    assert_close(sr.ols(f"y ~ {term}", {"x": start + steps, "y": 2 * steps}).coef[1], 2, 1e-15)


def test_small_integers_do_not_overflow():
    state = sr.Accumulator("y ~ x - 1").update({name: np.ones(200, np.int8) for name in "xy"})
    assert (state.xtx.item(), state.xty.item(), state.yty) == (200, 200, 200)
    x = np.arange(50_000, 50_010, dtype=np.int32)
    data = {"x": x, "z": x, "y": 3.0 * x * x}
    for term in ("I(x**2)", "I(x*x)", "x:z"):
        assert_close(sr.ols(f"y ~ {term} - 1", data).coef, [3], 1e-15)


def test_two_million_float32_rows():
    x = np.random.default_rng(0).random(2_000_000, np.float32)
    assert_close(sr.ols("y ~ x", {"x": x, "y": 3 * x + 7}).coef, [7, 3], 1e-8)


def test_a_column_whose_type_drifts(tmp_path):
    columns = [np.int32([1, 2]), np.int64([3, 2**40]), np.float64([0.5, 6]), pa.nulls(2)]
    for index, x in enumerate(columns):
        pq.write_table(pa.table({"x": x, "y": [index, 9.0]}), tmp_path / f"{index}.parquet")
    expected = sr.ols("y ~ x", {"x": [1, 2, 3, 2**40, 0.5, 6], "y": [0, 9, 1, 9, 2, 9]})
    files = sorted(tmp_path.iterdir())
    for fit in (sr.ols("y ~ x", tmp_path), updated("y ~ x", files[::-1]).finalize()):
        assert_same_fit(fit, expected)
        assert fit.n_dropped == 2


def test_empty_states_merged_and_then_updated():
    data = {"x": [1.0, 2, 4], "y": [1.0, 3, 4]}
    state = (sr.Accumulator("y ~ x") + sr.Accumulator("y ~ x")).update(data)
    assert state.finalize().to_dict() == sr.ols("y ~ x", data).to_dict()


@pytest.mark.parametrize("term", ["scale(x)", "bs(x, df=6)"])
def test_constants_do_not_depend_on_batches(term):
    x = np.sort(np.random.default_rng(1).normal(size=200))
    table = pa.table({"x": x, "y": np.sin(3 * x)})
    small, large = (
        sr.ols(f"y ~ {term}", pa.Table.from_batches(table.to_batches(size))) for size in (7, 200)
    )
    assert_same_fit(small, large)
    assert_close(small.predict(table.slice(5, 1))["fitted"], large.residuals()["fitted"][5:6])


def test_r2_is_centred_on_the_weighted_mean():
    x, noise, spread = np.random.default_rng(2).normal(size=(3, 100))
    y, w = 100 + x + noise, np.exp(4 * spread)
    moments = np.cov(x, y, aweights=w)
    fit = sr.ols("y ~ x", {"x": x, "y": y, "w": w}, weights="w")
    assert_close(fit.r2, moments[0, 1] ** 2 / moments.diagonal().prod())


def test_robust_errors_of_a_weighted_constant_response_are_zero():
    for rng in map(np.random.default_rng, range(16)):
        data = {"x": rng.normal(size=400), "w": rng.random(400), "h": rng.integers(0, 4, 400)}
        fit = sr.ols("y ~ x + C(h)", {**data, "y": np.full(400, 3.7)}, weights="w", vcov="HC1")
        assert (fit.coef.tolist(), fit.stderr.tolist()) == ([3.7, 0, 0, 0, 0], [0] * 5)
