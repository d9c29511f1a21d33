"""The numbers of diagnose(), against R and statsmodels."""

import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx
from statsmodels.stats.diagnostic import het_breuschpagan
from statsmodels.stats.stattools import durbin_watson, jarque_bera

import streamreg as sr
from streamreg.errors import DataError
from tests.sources.reading import partitions


def statistics(diagnostics):
    return {name: test.statistic for name, test in diagnostics.tests.items()}


def test_equals_lmtest_on_the_cars_data():
    speed = [4, 4, 7, 7, 8, 9, 10, 10, 10, 11, 11, 12, 12, 12, 12, 13, 13, 13, 13, 14]
    dist = [2, 10, 4, 22, 16, 10, 18, 26, 34, 17, 28, 14, 20, 24, 28, 26, 34, 34, 46, 26]
    tests = sr.ols("dist ~ speed", {"speed": speed, "dist": dist}).diagnose().tests
    # resettest(m), bptest(m) and dwtest(m), for m <- lm(dist ~ speed, head(cars, 20))
    assert (tests["reset"].statistic, tests["reset"].p) == approx((0.02658727086, 0.9738059859))
    assert (tests["breusch_pagan"].statistic, tests["breusch_pagan"].p) == approx(
        (0.4592686372, 0.497965975)
    )
    assert tests["durbin_watson"].statistic == approx(2.243201142)
    assert (tests["reset"].df, tests["breusch_pagan"].df) == ((2, 16), 1)


# The expected values of both are from dwtest(m, alternative = "two.sided").
@pytest.mark.parametrize(
    "number, p", [(0, 0.024098714711), (1, 0.74017034826), (2, 0.79685458138), (3, 0.57842819507)]
)
def test_durbin_watson_is_exact_on_few_rows(anscombe, cut, number, p):
    found = sr.ols("y ~ x", cut(anscombe[number], [1, 4])).diagnose()
    assert found.tests["durbin_watson"].p == approx(p)


@pytest.mark.parametrize(
    "formula, rows, p, tolerance",
    [
        ("I(sin(i**2) + sin(i) / 2) ~ i + C((i - 1) // 8)", 80, 0.12881729859, 1e-6),
        ("sin(i**2) ~ C((i - 1) // 5)", 1000, 0.011360417576, 0.03),
        ("I(sin(i**2) + sin(i / 9) / 4) ~ i", 1000, 0.23887821357, 0.001),
    ],
)
def test_durbin_watson_allows_for_the_design(formula, rows, p, tolerance):
    found = sr.ols(formula, {"i": np.arange(1, rows + 1)}).diagnose()
    assert found.tests["durbin_watson"].p == approx(p, abs=tolerance)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "formula", ["y ~ x + z", "y ~ x * g + z", "y ~ 0 + x + z", "y ~ 0 + g + x", "y ~ x + I(x**2)"]
)
def test_equals_statsmodels(make, cut, formula, weights):
    data = make(5000)
    data["y"] += 0.1 * data["x"] ** 3
    data["x"][::97] = np.nan
    found = sr.ols(formula, cut(data, [3, 4, 9, 2500]), weights=weights).diagnose()

    frame = pd.DataFrame(data).dropna()
    w = frame[weights].to_numpy() if weights else np.ones(len(frame))
    peer = smf.wls(formula, frame, weights=w).fit()
    x, e, fitted = peer.model.exog, np.asarray(peer.wresid), peer.fittedvalues
    wider = sm.WLS(frame.y, np.column_stack([x, fitted**2, fitted**3]), w).fit()
    variance = het_breuschpagan(e, sm.add_constant(x[:, peer.model.k_constant :]))
    expected = {
        "reset": wider.compare_f_test(peer)[:2],
        "breusch_pagan": variance[:2],
        "jarque_bera": jarque_bera(e)[:2],
    }
    for name, pair in expected.items():
        assert (found.tests[name].statistic, found.tests[name].p) == approx(pair, rel=1e-6), name
    assert (found.skewness, found.kurtosis) == approx(jarque_bera(e)[2:])
    assert found.tests["durbin_watson"].statistic == approx(durbin_watson(e), rel=1e-11)
    assert found.autocorrelations == approx([e[k:] @ e[:-k] / (e @ e) for k in range(1, 11)])

    cooks = sm.OLS(peer.model.wendog, peer.model.wexog).fit().get_influence().cooks_distance[0]
    top = np.argsort(-cooks)[:10]
    assert found.influential["row"].to_pylist() == list(frame.index[top] + 1)
    assert found.influential["cooks_distance"].to_pylist() == approx(cooks[top])


def test_condition_number_is_that_of_the_standardized_columns(make):
    data = make(500)
    data["z"] = 1e6 * (data["x"] + 0.1 * data["z"]) + 1e9
    x = np.column_stack([data[name] for name in "xzw"])
    expected = np.linalg.cond((x - x.mean(axis=0)) / x.std(axis=0))
    assert sr.ols("y ~ x + z + w", data).diagnose().condition_number == approx(expected)


def test_frequency_weights_are_repeated_rows(make):
    data = make(1500)
    repeated = {name: np.repeat(column, data["f"]) for name, column in data.items()}
    found = sr.ols("y ~ x + g", data, freq_weights="f").diagnose()
    expected = sr.ols("y ~ x + g", repeated).diagnose()
    for name in ("reset", "breusch_pagan", "jarque_bera"):
        assert found.tests[name].statistic == approx(expected.tests[name].statistic)
        assert found.tests[name].df == expected.tests[name].df
    assert found.pictures.quantiles == approx(expected.pictures.quantiles, rel=0.004)
    assert found.tests["durbin_watson"].verdict == "untested"


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + z + I(x + z)",
        "I(y + 3 * w) ~ x + z + offset(3 * w)",
        "I(y + 1e8) ~ I(x + 1e8) + z",
        "I(y * 1e100) ~ I(x * 1e-100) + z",
        "I(y * 1e-100) ~ I(x * 1e100) + z",
    ],
)
def test_the_same_model_in_disguise(make, formula):
    data = make(3000)
    expected = statistics(sr.ols("y ~ x + z", data).diagnose())
    assert statistics(sr.ols(formula, data).diagnose()) == approx(expected, rel=1e-5)


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_sub_model(make, weights):
    data = make(3000)
    fit = sr.Accumulator("y ~ x * g + z", weights=weights).update(data).finalize("y ~ x + g")
    expected = statistics(sr.ols("y ~ x + g", data, weights=weights).diagnose())
    assert statistics(fit.diagnose(data)) == approx(expected)


def test_reset_counts_only_the_powers_that_add_something(make):
    data = make(300)
    data["x"] = np.arange(300.0) % 3
    assert sr.ols("y ~ x", data).diagnose().tests["reset"].df == (1, 297)
    assert sr.ols("y ~ g", data).diagnose().tests["reset"].verdict == "untested"


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_names_the_file_and_row_under_a_filter(make, tmp_path, ending):
    write = pyarrow.csv.write_csv if ending == "csv" else pyarrow.parquet.write_table
    for part in range(2):
        data = make(60_000, part)
        if part:
            data["x"][54_320], data["z"][54_320], data["y"][54_320] = 5, 1, -200
        write(pa.table(data), tmp_path / f"{part}.{ending}")
    top = sr.ols("y ~ x + z", tmp_path, where="z > 0").diagnose().influential.to_pylist()[0]
    assert (top["file"], top["row"]) == (str(tmp_path / f"1.{ending}"), 54_321)


def test_workers_change_no_bit(make, tmp_path, monkeypatch):
    monkeypatch.setattr("streamreg.sources.files.source._BUNDLE_FILES", 1)
    data = make(24_000)
    for part, (start, end) in enumerate([(0, 9000), (9000, 9004), (9004, 24_000)]):
        pyarrow.csv.write_csv(pa.table(data)[start:end], tmp_path / f"{part}.csv")
    assert len(partitions(tmp_path, "x")) == 3

    def run(**options):
        found = sr.ols("y ~ x + g", tmp_path, weights="w", **options).diagnose()
        found = pickle.loads(pickle.dumps(found))
        cloud = found.pictures.fitted.cloud
        return statistics(found), found.influential, cloud.counts.tolist(), str(found.summary())

    expected = run(threads=1)
    assert run(threads=3) == expected
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        assert run(executor=executor) == expected
    whole = sr.ols("y ~ x + g", data, weights="w").diagnose()
    assert expected[0] == approx(statistics(whole), rel=1e-9)


@pytest.mark.parametrize("rows", [0, 99, 100, 5000])
def test_other_data_is_refused(make, rows):
    with pytest.raises(DataError, match="not the data that was fitted"):
        sr.ols("y ~ x", make(100)).diagnose(make(rows, seed=1))
