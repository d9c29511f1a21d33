"""Further passes with a category of many levels: the right values, in memory that stays small."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.errors import DataError


def data(rows):
    rng = np.random.default_rng(5)
    g, x = rng.integers(300, size=rows), rng.normal(1000, size=rows)
    y = x + g / 50 + rng.normal(size=rows) * (1 + g % 7)
    return pd.DataFrame({"y": y, "x": x, "g": g, "firm": rng.integers(9, size=rows)})


SMALL = data(9000)  # more than one slice


@pytest.mark.parametrize(
    ("vcov", "options"),
    [
        ("HC1", {"cov_type": "HC1"}),
        (sr.NeweyWest(2), {"cov_type": "HAC", "cov_kwds": {"maxlags": 2}}),
    ],
    ids=["HC1", "Newey-West"],
)
def test_errors(vcov, options):
    fit = sr.ols("y ~ x + C(g)", SMALL, vcov=vcov)
    expected = smf.ols("y ~ x + C(g)", SMALL).fit(method="qr", **options)
    assert_allclose(fit.stderr, expected.bse[fit.names], 1e-7)


def test_residuals_with_an_effect():
    fit = sr.ols("y ~ x + C(g) | firm", SMALL)
    expected = smf.ols("y ~ x + C(g) + C(firm)", SMALL).fit(method="qr")
    assert_allclose(fit.residuals()["residual"], expected.resid, atol=1e-8)
    with pytest.raises(DataError, match=r"C\(g\) = 777, as row 8,001 has"):
        fit.predict(SMALL.assign(g=SMALL.g.mask(SMALL.index == 8000, 777))).to_arrow()


@pytest.mark.parametrize(
    ("formula", "vcov"), [("y ~ x + C(g)", sr.NeweyWest(2)), ("y ~ x + C(g) | firm", "HC1")]
)
def test_memory_does_not_follow_rows_times_levels(formula, vcov):
    fit = sr.ols(formula, data(65_536), threads=1)
    tracemalloc.start()
    try:
        fit.with_vcov(vcov)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 * 65_536 * 300 / 2
