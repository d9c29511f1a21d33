"""Wild values are found and ruled out, and honest tails are left alone."""

import ast

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx

import streamreg as sr


def straight(rows):
    random = np.random.default_rng(0)
    x = random.normal(10, 3, rows)
    return {"x": x, "y": x + random.normal(size=rows)}


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ scale(x)", "y ~ poly(x, 2)"])
@pytest.mark.parametrize(
    "rows, wild",
    [
        (20, [1000, 1000]),
        (5000, [999] * 250),
        (5000, [1e12] * 3),
        (5000, [-9999] * 20 + [9999] * 10),
        (50_000, np.geomspace(300, 2e5, 60)),
    ],
)
def test_the_where_rules_out_just_the_wild_rows(formula, rows, wild):
    data = straight(rows)
    data["x"][: len(wild)] = wild
    found = sr.ols(formula, data).diagnose()
    assert found.findings[-1].verdict == "matters"
    assert f"In {len(wild)} rows" in found.findings[-1].sentence
    assert "poly()" not in found.summary() and "spline" not in found.summary()
    clean = {name: column[len(wild) :] for name, column in data.items()}
    again = sr.ols("y ~ x", data, where=found.where)
    assert again.coef == approx(sr.ols("y ~ x", clean).coef)
    assert again.diagnose().where is None


def test_the_printed_where_is_quoted_and_keeps_the_fits_own():
    data, name = straight(3000), '<b>it\'s "far"'
    data["x"][:12] = 5000
    data |= {name: data["x"], "g": np.tile(["a'", "b", "c"], 1000)}
    found = sr.ols(f"y ~ `{name}`", data, where="g == \"a'\" or g == 'b'").diagnose()
    (line,) = (line for line in found.summary().splitlines() if line.startswith("    where="))
    assert ast.literal_eval(line.removeprefix("    where=")) == found.where
    assert sr.ols("y ~ x", data, where=found.where).nobs == 2000 - 8
    assert "<b>" not in found._repr_html_()


def test_wild_times():
    data = straight(3000)
    seconds = np.where(np.arange(3000) < 5, 0, 1.7e9 + 86_400 * data["x"]).astype(np.int64)
    data["t"] = pa.array(seconds, pa.timestamp("s", "Asia/Tokyo"))
    assert sr.ols("y ~ t", data, where=sr.ols("y ~ t", data).diagnose().where).nobs == 2995


def test_wild_responses():
    data = straight(5000)
    data["y"][:40] = -999
    assert sr.ols("y ~ x", data, where=sr.ols("y ~ x", data).diagnose().where).nobs == 4960


def test_order_batches_and_copies_change_nothing(cut):
    data = straight(9000) | {"f": np.full(9000, 2)}
    data["x"][:30] = np.geomspace(200, 1e4, 30)
    expected = sr.ols("y ~ x", data).diagnose().where
    ordered = {name: column[np.argsort(-data["x"])] for name, column in data.items()}
    assert sr.ols("y ~ x", cut(ordered, [7, 30, 4000])).diagnose().where == expected
    copied = sr.ols("y ~ x", data, freq_weights="f").diagnose()
    assert copied.where == expected and "In 60 rows" in copied.findings[-1].sentence


@pytest.mark.parametrize("rows", [200, 20_000])
@pytest.mark.parametrize("shape", ["straight", "curved", "fanned"])
def test_honest_tails_raise_no_alarm(rows, shape):
    random = np.random.default_rng(1)
    for x in (
        random.lognormal(0, 1, rows),
        random.lognormal(0, 2, rows),
        random.pareto(1, rows),
        random.standard_t(2, rows),
        random.lognormal(size=rows) * (random.random(rows) < 0.1),
        np.arange(rows) % 67 == 0,
    ):
        x, e = x.astype(float), random.normal(size=rows)
        y = {"straight": x + e, "curved": np.arcsinh(x) + e / 3, "fanned": x + e * (1 + abs(x))}
        found = sr.ols("y ~ x", {"x": x, "y": y[shape]}).diagnose()
        assert "far beyond" not in found.findings[-1].sentence


@pytest.mark.parametrize("terms", ["", "+ tip_amount + C(VendorID)"])
@pytest.mark.parametrize("files, wild", [("*2022*", 62), ("*2023*", 55), ("*", 117)])
def test_taxi_trips_of_hundreds_of_miles(reference, files, wild, terms):
    data = sorted((reference / "real/nyc_green").glob(files))
    fit = sr.ols(f"fare_amount ~ trip_distance {terms}", data)
    again = sr.ols(fit.formula, data, where=fit.diagnose().where)
    assert fit.nobs - again.nobs == wild
    assert fit["trip_distance"].estimate < 0.01 and again["trip_distance"].estimate > 2
