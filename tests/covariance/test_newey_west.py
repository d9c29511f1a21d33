"""Lags that are counted in a column of times."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.cli import main
from streamreg.storage import scratch

RNG = np.random.default_rng(3)
STEPS = np.r_[0:9, 11:20, 24:30]  # No unit has the periods in between.
DATA = pd.DataFrame({"unit": np.repeat(list("abcde"), len(STEPS)), "step": np.tile(STEPS, 5)})
DATA[["x", "y"]] = RNG.normal(size=(len(DATA), 2)).cumsum(axis=0)
DATA = DATA.sample(frac=0.9, random_state=RNG)


def by_definition(data, lags, adjusted=True):
    x = np.column_stack([np.ones(len(data)), data.x])
    bread = np.linalg.inv(x.T @ x)
    scores = x * (data.y - x @ bread @ x.T @ data.y).to_numpy()[:, None]
    step, unit = data.step.to_numpy(), data.unit.to_numpy()
    weights = np.maximum(1 - abs(step - step[:, None]) / (lags + 1), 0) * (unit == unit[:, None])
    n, periods = len(data), data.step.nunique()
    factor = periods / (periods - 1) * (n - 1) / (n - 2) if adjusted else 1
    return factor * bread @ scores.T @ weights @ scores @ bread


def calendar(start, frequency, **options):
    return pd.date_range(start, periods=30, freq=frequency, **options)


TIMES = {
    "years": np.arange(1990, 2020),
    "even years": np.arange(1960, 2020, 2),
    "rounded fractions": np.round(2000 + np.arange(30) / 12, 2),
    "months": calendar("2020-01-01", "ME"),
    "quarters": calendar("2020-01-01", "QS").date,
    "yyyymm": calendar("2020-01-01", "MS").strftime("%Y%m").astype(int),
    "yyyymmdd": calendar("2020-02-20", "D").strftime("%Y%m%d").astype(int),
    "text": calendar("2020-02-20", "D").strftime("%Y-%m-%d"),
    "four weeks": calendar("2020-01-01", "28D"),
    "weekdays": calendar("2020-01-01", "B"),
    "days across a change of clocks": calendar("2020-03-20", "D", tz="Europe/Berlin"),
    "hours across a change of clocks": calendar("2020-10-24 12:00", "h", tz="Europe/Berlin"),
    "milliseconds": calendar("2020-01-01", "10ms"),
}


@pytest.mark.parametrize("times", TIMES)
def test_a_gap_in_time_is_a_gap(times):
    data = DATA.assign(t=TIMES[times][DATA.step.to_numpy()])
    fit = sr.ols("y ~ x", data, vcov=sr.NeweyWest(3, time="t", unit="unit"))
    assert_allclose(fit.vcov, by_definition(DATA, 3), 1e-9)
    assert fit.df_tests == len(STEPS) - 1


@pytest.mark.parametrize("times", TIMES)
def test_driscoll_kraay_joins_all_units(times):
    data = DATA.assign(t=TIMES[times][DATA.step.to_numpy()])
    fit = sr.ols("y ~ x", data, vcov=sr.DriscollKraay(3, time="t"))
    assert_allclose(fit.vcov, by_definition(DATA.assign(unit="all"), 3), 1e-9)
    assert fit.df_tests == len(STEPS) - 1


def test_driscoll_kraay_counts_repeated_rows():
    data = DATA.assign(n=np.arange(len(DATA)) % 3)
    fit = sr.ols("y ~ x", data, freq_weights="n", vcov=sr.DriscollKraay(2, time="step"))
    repeated = data.loc[data.index.repeat(data.n)].assign(unit="all")
    assert_allclose(fit.vcov, by_definition(repeated, 2), 1e-9)


def test_driscoll_kraay_in_a_terminal(tmp_path, capsys):
    DATA.to_csv(path := str(tmp_path / "panel.csv"), index=False)
    assert main(["fit", "y ~ x", path, "--driscoll-kraay", "2", "--time", "step"]) == 0
    fit = sr.ols("y ~ x", DATA, vcov=sr.DriscollKraay(2, time="step"))
    assert fit.summary() in capsys.readouterr().out
    assert main(["fit", "y ~ x", path, "--driscoll-kraay", "2"]) != 0
    assert "needs --time" in capsys.readouterr().err


def test_one_series_without_the_factors():
    data = DATA[DATA.unit == "a"]
    fit = sr.ols("y ~ x", data, vcov=sr.NeweyWest(40, small_sample=False, time="step"))
    assert_allclose(fit.vcov, by_definition(data, 40, adjusted=False), 1e-9)


@pytest.mark.parametrize(("unit", "lags"), [("unit", 2), (None, 3), (None, 12)])
def test_scores_go_through_a_scratch_file(monkeypatch, tmp_path, unit, lags):
    monkeypatch.setattr(scratch, "_BUCKET_BYTES", 700 if unit else 150)
    monkeypatch.setattr(scratch, "_IN_MEMORY_BYTES", 100)
    data = DATA if unit else DATA[DATA.unit == "a"]
    for number in range(min(80, len(data))):
        data[number::80].to_csv(tmp_path / f"{number}.csv", index=False)
    vcov = sr.NeweyWest(lags, time="step", unit=unit)
    fit = sr.ols("y ~ x", tmp_path, vcov=vcov, checkpoint=tmp_path / "_progress")
    assert_allclose(fit.vcov, by_definition(data, lags), 1e-9)


def test_buckets_in_a_file_can_go_to_another_process(monkeypatch):
    monkeypatch.setattr(scratch, "_BUCKET_BYTES", 80)
    records = np.arange(50).view([("key", "i8")])
    buckets = scratch.Buckets(records.dtype, "key", 50)
    for part in np.split(records, 10):
        buckets.append(part)
    found = [each["key"].tolist() for each in pickle.loads(pickle.dumps(buckets)).drained()]
    assert found == [list(range(bucket, 50, 5)) for bucket in range(5)]


def test_a_row_with_no_time_is_left_out():
    data, vcov = DATA.assign(t=DATA.step.where(DATA.x > 0)), sr.NeweyWest(2, time="t", unit="unit")
    for fit in (sr.ols("y ~ x", data, vcov=vcov), sr.ols("y ~ x", data).with_vcov(vcov)):
        assert_allclose(fit.vcov, by_definition(data.dropna(), 2), 1e-9)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ x | unit", {}, "time='year'"),
        ("y ~ x", {"unit": "unit"}, "need time="),
        ("y ~ x", {"time": "step"}, "Several rows have step = "),
        ("y ~ x", {"time": "half", "unit": "unit"}, "Several rows of one unit"),
        ("y ~ x", {"time": "unit"}, "unit is text"),
        ("y ~ x", {"time": "x"}, "not evenly spaced"),
        ("y ~ x", {"small_sample": "step"}, "with time="),
    ],
)
def test_what_has_no_lags_is_refused(formula, options, words):
    with pytest.raises(sr.StreamregError, match=words):
        sr.ols(formula, DATA.assign(half=DATA.step // 2), vcov=sr.NeweyWest(2, **options))
