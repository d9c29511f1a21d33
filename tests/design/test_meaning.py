"""A formula means what its author meant, or is refused."""

import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import streamreg as sr

FIRM, YEAR = np.divmod(np.arange(240), 6)
DATA = pd.DataFrame({"firm": FIRM, "year": YEAR, "treated": FIRM < 17, "post": YEAR > 2})
DATA[["x", "z", "y"]] = np.random.default_rng(1).normal(size=(240, 3))
DATA["g"] = np.array(["a", "b", "c"])[FIRM % 3]


@pytest.mark.parametrize(
    ("terms", "advice"),
    [
        *((each, "I(x^2)") for each in ("x + x^2", "x**3", "(x)^2 + z", "x*x", "x + x:x")),
        ("abs(x)^2", "I(abs(x)^2)"),
        ("I(x + 1)^2", "I((x + 1)^2)"),
        ("z | x ~ year^2", "I(year^2)"),
    ],
)
def test_a_power_of_one_term_is_refused(terms, advice):
    with pytest.raises(sr.StreamregError) as error:
        sr.ols(f"y ~ {terms}", DATA)
    assert advice in str(error.value)


def test_powers_that_lose_nothing_are_allowed():
    assert sr.ols("y ~ g^2 + x^1", DATA).names == ["Intercept", "g[T.b]", "g[T.c]", "x"]
    assert sr.ols("y ~ .^2", DATA[["x", "y"]]).names == ["Intercept", "x"]


@pytest.mark.parametrize("treated", ["treated", "C(treated)"])
@pytest.mark.parametrize("rest", ["| firm + year", "+ C(firm) + C(year)", "+ C(year) | firm"])
def test_the_named_reference_is_the_base_of_an_event_study(treated, rest):
    fit = sr.ols(f"y ~ C(year, ref=2):{treated} {rest}", DATA)
    leads = {f"d{year}": ((DATA.year == year) & DATA.treated) * 1.0 for year in (0, 1, 3, 4, 5)}
    expected = smf.ols(f"y ~ {'+'.join(leads)} + C(firm) + C(year)", DATA.assign(**leads)).fit()
    found = [fit[name] for name in fit.names if ":" in name and name not in fit.aliased]
    assert_allclose([each.estimate for each in found], expected.params[list(leads)])
    assert_allclose([each.stderr for each in found], expected.bse[list(leads)])


@pytest.mark.parametrize("terms", ["post / x", "x %in% post", "post / (x + g)"])
def test_nesting_in_a_boolean_gives_both_slopes(terms, tmp_path):
    sr.Accumulator(f"y ~ {terms}").update(DATA).save(tmp_path / "state")
    fit = sr.Accumulator.load(tmp_path / "state").finalize()
    expected = smf.ols(f"y ~ {terms.replace('x %in% post', 'post / x')}", DATA).fit()
    assert sorted(fit.names) == sorted(expected.params.index)
    assert_allclose(fit.coef, expected.params[fit.names])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("where", "share"),
    [
        *((each, 1) for each in ("rate == 0.1", "rate <= 0.1", "0.3 <= rate", "-rate == -0.3")),
        *((each, 2) for each in ("rate != 0.1", "rate in [0.1, 0.2]", "rate > 0.1")),
    ],
)
def test_a_narrow_float_equals_the_constant_that_was_typed(where, share, dtype, tmp_path):
    data = DATA.assign(rate=np.array([0.1, 0.2, 0.3], dtype).repeat(80))
    data.to_parquet(tmp_path / "rates.parquet", row_group_size=80)
    for source in (data, tmp_path):
        assert sr.ols("y ~ x", source, where=where).nobs == 80 * share


def test_a_model_keeps_its_time_zone(tmp_path):
    times = pd.date_range("2024-03-09", periods=72, freq="h", tz="America/New_York")
    data = pd.DataFrame({"t": times, "y": times.hour * 1.0})
    in_utc = data.assign(t=data.t.dt.tz_convert("UTC"))
    sr.Accumulator("y ~ hour(t)", where="t >= '2024-03-10'").update(data).save(tmp_path / "state")
    state = sr.Accumulator.load(tmp_path / "state").update(in_utc)
    assert state.n == 96
    assert_allclose(state.finalize().predict(in_utc)["fitted"], data.y, atol=1e-9)
    with pytest.raises(sr.StreamregError, match="no time zone in this data"):
        state.update(data.assign(t=data.t.dt.tz_localize(None)))
    with pytest.raises(sr.StreamregError, match="different"):
        state.merge(sr.Accumulator("y ~ hour(t)", where="t >= '2024-03-10'").update(in_utc))


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Sydney", "Europe/London"])
def test_daylight_saving_goes_on_after_2037(zone):
    seconds = np.random.default_rng(0).integers(2 * 10**9, 2 * 10**10, 3000)
    local = [dt.datetime.fromtimestamp(each, ZoneInfo(zone)) for each in seconds]
    data = {"t": pa.array(seconds, pa.timestamp("s", zone)), "y": [t.hour + t.day for t in local]}
    assert_allclose(sr.ols("y ~ hour(t) + day(t)", data).coef, [0, 1, 1], atol=1e-9)


@pytest.mark.parametrize("term", ["arm", "C(arm)"])
def test_a_declared_order_sets_the_reference(term, tmp_path):
    data = DATA.assign(arm=pd.Categorical.from_codes(FIRM % 3, ["placebo", "low", "high"]))
    for number in range(4):
        data[number::4].sort_values("x").to_parquet(tmp_path / f"{number}.parquet")
    expected = smf.ols(f"y ~ {term}", data).fit().params
    sr.Accumulator(f"y ~ {term}").update(data[:50]).save(tmp_path / "_state")
    state = sr.Accumulator.load(tmp_path / "_state").update(data[50:].astype({"arm": str}))
    sources = data, pa.Table.from_pandas(data), tmp_path
    for fit in (state.finalize(), *(sr.ols(f"y ~ {term}", each) for each in sources)):
        assert fit.names == list(expected.index)
        assert_allclose(fit.coef, expected)


@pytest.mark.parametrize("name", ["g", "G"])
def test_categoricals_that_declare_nothing_are_sorted(name, tmp_path):
    for number, levels in enumerate(["bc", "ac"]):
        rows = DATA[DATA.g.isin([*levels])].astype({"g": "category"})
        rows.to_parquet(tmp_path / f"{number}.parquet")
    assert sr.ols(f"y ~ {name}", tmp_path).names[1:] == [f"{name}[T.b]", f"{name}[T.c]"]
