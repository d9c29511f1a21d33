"""The columns of NumPy, pandas and Polars that Arrow has no direct match for."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.errors import DataError
from tests.support.common import FORMULA, assert_agrees, expected, frame

ROWS = frame()
PLAIN = ROWS[["y", "x", "z"]]


@pytest.mark.parametrize("wrap", [pd.DataFrame, pa.record_batch, dict])
def test_a_small_batch_of_another_kind_is_refused(wrap):
    dated = PLAIN.assign(x=pd.date_range("2024", periods=len(ROWS)))
    for first, second in [(dated, PLAIN), (PLAIN, dated)]:
        state = sr.Accumulator("y ~ x").update(first).update(wrap(first))
        with pytest.raises(DataError, match=r"'x' is a .*, but a "):
            state.update(wrap(second))


@pytest.mark.parametrize("wrap", [pl.DataFrame, pl.DataFrame.lazy, pl.DataFrame.to_dict])
@pytest.mark.parametrize(("dtype", "ref"), [(pl.Categorical, "a"), (pl.Enum(list("cab")), "c")])
def test_only_an_enum_of_polars_sets_the_reference(wrap, dtype, ref):
    fit = sr.ols("y ~ g", wrap(pl.from_pandas(ROWS).reverse().cast({"g": dtype})))
    means = ROWS.groupby("g").y.mean()
    contrasts = {f"g[T.{g}]": mean - means[ref] for g, mean in means.drop(ref).items()}
    found = dict(zip(fit.names, fit.coef, strict=True))
    assert found == pytest.approx({"Intercept": means[ref], **contrasts})


@pytest.mark.parametrize("wrap", [pd.DataFrame, pa.table, lambda data: data.set_index("t")])
@pytest.mark.parametrize("freq", ["Y", "Q", "M", "W", "D", "h"])
def test_periods_as_effects_and_as_the_time_of_lags(freq, wrap):
    periods = pd.period_range("2020-01-01", periods=len(ROWS), freq=freq)
    fit = sr.ols("y ~ x | t", wrap(ROWS.assign(t=periods[ROWS.firm])))
    assert fit.coef[0] == pytest.approx(expected(ROWS, "y ~ x + C(firm)").params["x"])
    shuffled = wrap(ROWS.assign(t=periods).sample(frac=1, random_state=0))
    fit = sr.ols(FORMULA, shuffled, vcov=sr.NeweyWest(3, False, time="t"))
    assert_agrees(fit, expected(ROWS, cov_type="HAC", cov_kwds={"maxlags": 3}))


def test_read_only_arrays():
    x, y = np.array(ROWS[["x", "z"]], order="C"), np.array(ROWS.y)
    x.flags.writeable = y.flags.writeable = False
    coef = expected(ROWS, "y ~ x + z").params
    for data in ((x, y), {"x0": x[:, 0], "x1": x[:, 1], "y": y}):
        assert_allclose(sr.ols("y ~ x0 + x1", data).coef, coef)
        state = sr.Accumulator("y ~ x0 + x1").update(data).update(data)
        assert_allclose(state.finalize().coef, coef)
