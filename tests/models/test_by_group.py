"""Each group against statsmodels, exact arithmetic, and `ols` on its rows."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.sources import sizes
from streamreg.sources.formats import parquet
from tests.sources.reading import partitions

FIGURES = ["estimate", "stderr", "t", "p", "ci_low", "ci_high"]


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    for module in (sizes, parquet):
        monkeypatch.setattr(module, "PARTITION_ROWS", 701)


@pytest.fixture
def frame():
    rng, rows = np.random.default_rng(1), 2000
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["x", "z", "y"])
    frame["g"] = rng.integers(-3, 4, rows) * 10**12
    frame["town"] = rng.choice(["b", "a", "é"], rows)
    frame["w"], frame["n"] = rng.lognormal(0, 3, rows), rng.integers(0, 4, rows)
    frame["y"] += frame.x * frame.g / 1e12 + frame.z
    frame.loc[::17, "z"] = np.nan
    return frame


def table_of(*arguments, **options):
    return sr.ols_by(*arguments, **options).tidy().to_pandas()


def assert_as_ols(formula, frame, rtol=1e-11, **options):
    table = table_of(formula, frame, "g", **options)
    assert list(table.g.unique()) == sorted(frame.g.unique())
    for g, rows in table.groupby("g"):
        fit = sr.ols(formula, frame[frame.g == g], **options)
        assert list(rows.term) == fit.names
        assert_allclose(rows[FIGURES], fit.tidy().to_pandas()[FIGURES], rtol=rtol, atol=1e-25)
        assert_allclose(rows[["nobs", "r2", "sigma"]].iloc[0], [fit.nobs, fit.r2, fit.sigma], rtol)
    return table


@pytest.mark.parametrize("formula", ["y ~ x * z", "y ~ 0 + x + z"])
def test_weighted_groups_equal_statsmodels(frame, formula):
    table = table_of(formula, frame, ["town", "g"], weights="w")
    assert list(table) == ["town", "g", "term", *FIGURES, "nobs", "r2", "sigma", "status"]
    groups = table.groupby(["town", "g"], sort=False), frame.dropna().groupby(["town", "g"])
    for (key, ours), (expected_key, rows) in zip(*groups, strict=True):
        fit = smf.wls(formula, rows, weights=rows.w).fit()
        expected = np.column_stack([fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int()])
        assert key == expected_key
        assert_allclose(ours[FIGURES], expected, rtol=1e-8)
        assert_allclose(ours[["nobs", "r2"]].iloc[0], [fit.nobs, fit.rsquared])
        assert_allclose(ours.sigma, np.sqrt(fit.scale))
    assert set(table.status) == {"ok"}


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ 1", {}),
        ("y ~ z + x + offset(n)", {"weights": "w"}),
        ("y ~ x + log(w)", {"freq_weights": "n", "where": "z > -1"}),
        ("y ~ x + I(town == 'a')", {}),
        ("y ~ (x + z + n + log(w) + I(x**2) + I(z**3))**2", {}),
    ],
)
def test_each_group_equals_ols(frame, formula, options):
    assert_as_ols(formula, frame, rtol=1e-9, **options)


@pytest.mark.parametrize("predictors", [7, 14, 50])
def test_many_predictors_equal_statsmodels(frame, monkeypatch, predictors):
    monkeypatch.setattr("streamreg.solve.groups._PART_WORK", 1)
    more = pd.DataFrame(np.random.default_rng(2).normal(5, size=(len(frame), predictors - 1)))
    frame = frame.join(more.add_prefix("v"))
    formula = "y ~ z + " + " + ".join(f"v{j}" for j in more)
    table = table_of(formula, pl.from_pandas(frame), "town", weights="w", where="x < 1")
    for town, rows in table.groupby("town"):
        own = frame[(frame.town == town) & (frame.x < 1)].dropna()
        expected = smf.wls(formula, own, weights=own.w).fit()
        assert_allclose(rows.estimate, expected.params, rtol=1e-8)
        assert_allclose(rows.stderr, expected.bse, rtol=1e-9)


@pytest.mark.parametrize("kind", ["float64", "int64", "datetime64[ns]"])
def test_each_group_may_have_its_own_offset(kind):
    g, i = np.arange(3000) % 3, np.arange(3000) // 3
    x = np.array([0, 1.7e12, -4e15] if kind == "float64" else [0, 17 * 10**17, -(10**18)])[g] + i
    data = {"g": g, "x": x.astype(kind), "y": 2.0 * i + np.array([1, -1, -1, 1])[i % 4]}
    slopes = table_of("y ~ x", data, "g").query("term == 'x'")
    assert_allclose(slopes.estimate, 2e9 if "ns" in kind else 2, rtol=1e-12)
    assert_allclose(slopes.sigma, np.sqrt(1000 / 998), rtol=1e-8)


@pytest.mark.parametrize("light", [1, 701])
def test_a_light_first_row_far_away_costs_no_digits(light):
    rng = np.random.default_rng(2)
    x, w = rng.normal(size=900), np.ones(900)
    y = 3 * x + 1e-3 * rng.normal(size=900)
    x[:light], w[:light] = 1e15, 1e-40
    xs, ys, ws = (np.array([Fraction(v) for v in column]) for column in (x, y, w))
    centred = xs - (ws @ xs) / ws.sum()
    table = table_of("y ~ x", {"x": x, "y": y, "w": w, "g": np.ones(900)}, "g", weights="w")
    assert_allclose(table.estimate[1], float((ws * centred) @ ys / (ws @ centred**2)), rtol=1e-14)


def test_an_ill_conditioned_polynomial_is_recovered():
    x = np.tile(np.arange(21.0), 50)
    g = np.repeat(np.arange(1, 51), 21)
    data = {"g": g, "x": x, "y": g * sum(x**power for power in range(6))}
    table = table_of("y ~ x + I(x**2) + I(x**3) + I(x**4) + I(x**5)", data, "g")
    assert_allclose(table.estimate, table.g, rtol=1e-14)


@pytest.mark.parametrize("kind", ["float64", "float32"])
def test_terms_are_aliased_group_by_group(frame, kind):
    frame = frame.assign(g=frame.g // 10**12).astype({"x": kind, "z": kind})
    cases = [frame.g == 0, frame.g == 1, frame.g == 2]
    frame["s"] = np.select(cases, [frame.x + frame.z, 0.1, 0], frame.w).astype(kind)
    table = assert_as_ols("y ~ x + z + s + n", frame)
    marked = table[table.status != "ok"]
    assert marked[["g", "term", "status"]].values.tolist() == [
        [g, "s", "aliased"] for g in range(3)
    ]


def test_groups_that_cannot_be_fitted_are_marked():
    rows = [
        *[("fine", x, y) for x, y in [(0, 1), (1, 2), (2, 6)]],
        ("single", 1, 5),
        *[("pair", x, 2 * x) for x in (1, 2)],
        ("missing", 1, None),
        *[("tiny", x * 1e-150, x) for x in (1, 2, 4)],
        ("filtered", -1, 1),
        (None, 1, 1),
    ]
    fits = sr.ols_by("y ~ x", pd.DataFrame(rows, columns=["g", "x", "y"]), "g", where="x >= 0")
    slopes = fits.tidy().to_pandas().query("term == 'x'")
    assert slopes[["g", "nobs", "status"]].values.tolist() == [
        ["fine", 3, "ok"],
        ["missing", 0, "no usable rows"],
        ["pair", 2, "too few rows"],
        ["single", 1, "too few rows"],
        ["tiny", 3, "underflow"],
    ]
    assert_allclose(slopes.estimate, [2.5, np.nan, 2, np.nan, np.nan])
    assert slopes.stderr.isna().tolist() == [False, True, True, True, True]
    assert (fits.n_groups, fits.nobs, fits.n_dropped) == (5, 9, 2)


class Pickling(ThreadPoolExecutor):
    def submit(self, function, *arguments):
        sent = pickle.loads(pickle.dumps(arguments))
        return super().submit(lambda: pickle.loads(pickle.dumps(function(*sent))))


def test_workers_do_not_change_a_bit(frame, tmp_path, monkeypatch):
    monkeypatch.setattr("streamreg.sources.files.source.SMALL_FILE_BYTES", 0)
    monkeypatch.setattr("streamreg.sources.sizes.PARTITION_ROWS", 701)
    frame["g"] = np.arange(len(frame)) % 300 + np.arange(len(frame)) // 10
    path = tmp_path / "rows.parquet"
    pq.write_table(pa.Table.from_pandas(frame), path, row_group_size=300)
    assert len(partitions(path, "x")) == 4
    alone = table_of("y ~ x", path, "g", threads=1)
    assert alone.equals(table_of("y ~ x", path, "g", threads=3))
    with Pickling(2) as executor:
        assert alone.equals(table_of("y ~ x", path, "g", executor=executor))
    assert alone.nobs[::2].tolist() == frame.groupby("g").size().tolist()


def test_a_stream_of_batches_with_other_dictionaries(frame):
    parts = (frame[i : i + 7].astype({"town": "category"}) for i in range(0, 210, 7))
    streamed, whole = table_of("y ~ x", parts, "town"), table_of("y ~ x", frame[:210], "town")
    pd.testing.assert_frame_equal(streamed, whole, rtol=1e-12)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("mean", [100, 1e6])
def test_a_constant_response_has_no_slopes_and_no_r2(weights, mean):
    rng, groups = np.random.default_rng(0), np.arange(240) % 6
    data = {"x": rng.normal(size=240), "z": mean + rng.normal(size=240), "w": rng.random(240)}
    data |= {"g": groups, "y": 0.1 + groups}
    table = sr.ols_by("y ~ x + z", data, by="g", weights=weights).tidy().to_pandas()
    slopes = table[table.term.isin(["x", "z"])]
    assert slopes.estimate.tolist() == [0] * 12
    assert slopes[["t", "p", "r2"]].isna().all(axis=None)
    for group in range(6):
        fit = sr.ols("y ~ x + z", data, where=f"g == {group}", weights=weights)
        assert fit.coef.tolist() == [0.1 + group, 0, 0]
        assert np.isnan([fit["x"].p, fit["z"].p, fit.r2]).all()
