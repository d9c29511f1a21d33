"""The rows of the second pass against R."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamreg as sr
from tests.support.feeding import assert_close
from tests.support.r_results import DATA, fit_of, load

CASES = load("residuals")


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_residual_columns(case, parts):
    for data in (DATA, parts):
        found = fit_of(case, data).residuals(columns=case["columns"], keep="g").to_arrow()
        assert found["g"].to_pylist() == DATA["g"].to_pylist()
        for name, expected in case["columns"].items():
            assert found[name].null_count == len(DATA) - len(expected)
            assert_close(found[name].take(case["rows"]), expected, atol=1e-11)


def test_a_row_that_the_fit_must_pass_through():
    data = DATA.append_column("own", pa.array(["rest"] * 39 + ["last"]))
    columns = ["leverage", "studentized", "studentized_external", "cooks_distance"]
    last = sr.ols("y ~ x + own", data).residuals(columns=columns).to_arrow().to_pylist()[-1]
    assert_close(list(last.values()), [1, np.nan, np.nan, np.nan])


def test_the_only_row_off_the_line_is_infinitely_far_out():
    x = np.arange(10.0)
    for row in range(10):
        fit = sr.ols("y ~ x", {"x": x, "y": 0.3 * x + (x == row)})
        assert fit.residuals(columns="studentized_external")["studentized_external"][row] > 1e6


def test_rows_that_where_rules_out_are_null(parts):
    residuals = sr.ols("y ~ x", parts, where="x > 6").residuals()["residual"]
    assert (np.isnan(residuals) == (DATA["x"].to_numpy() <= 6)).all()


def test_other_data_has_residuals_but_no_influence():
    fit, other = sr.ols("y ~ x", DATA), {"x": [1.0, 2.0], "y": [5.0, 5.0]}
    assert_close(fit.residuals(other)["residual"], 5 - fit.coef[0] - fit.coef[1] * np.array([1, 2]))
    with pytest.raises(sr.StreamregError, match="not the data that was fitted"):
        fit.residuals(other, columns="cooks_distance").to_arrow()


@pytest.mark.parametrize("column", ["x", "y", "w"])
def test_data_that_changed_after_the_fit(tmp_path, column):
    path, values = tmp_path / "data.parquet", DATA[column].to_numpy().copy()
    pq.write_table(DATA, path)
    fit = sr.ols("y ~ x", path, weights="w")
    values[3] += 0.01
    other = DATA.drop_columns(column).append_column(column, pa.array(values))
    pq.write_table(other, path)
    for use in (
        lambda: fit.residuals().to_arrow(),
        lambda: fit.with_vcov("HC1"),
        lambda: fit.with_vcov(sr.Cluster("firm"), other),
        lambda: fit.with_vcov(sr.NeweyWest(1), DATA.slice(1)),
    ):
        with pytest.raises(sr.StreamregError, match="changed"):
            use()
