import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import streamreg as sr
from tests.support.panels import unbalanced

PANEL = unbalanced().dropna()
FORMULA = "y ~ x | d ~ z1 + z2"
X, Z = (sm.add_constant(PANEL[names]).to_numpy() for names in (["x", "d"], ["x", "z1", "z2"]))
PROJECTED = Z @ np.linalg.lstsq(Z, X, rcond=None)[0]
COEF = np.linalg.lstsq(PROJECTED, PANEL.y, rcond=None)[0]
RESIDUAL = PANEL.y.to_numpy() - X @ COEF


@pytest.mark.parametrize(
    ("vcov", "options"),
    [
        *((name, {"cov_type": name}) for name in ("HC0", "HC1", "HC2", "HC3")),
        (sr.NeweyWest(3), {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}),
    ],
)
def test_every_covariance(vcov, options):
    # This regression has the second stage's columns, and the model's own residuals.
    expected = sm.OLS(PROJECTED @ COEF + RESIDUAL, PROJECTED).fit(**options)
    assert_allclose(sr.ols(FORMULA, PANEL, vcov=vcov).vcov, expected.cov_params(), 1e-9)


def test_from_merged_states_with_large_offsets():
    far = PANEL.assign(z1=PANEL.z1.mul(2**10).round(), d=PANEL.d.mul(2**10).round())
    near = sr.ols(FORMULA, far)
    far = far.assign(z1=far.z1 + 2.0**45, d=far.d + 2.0**45)
    fit = sum(sr.Accumulator(FORMULA).update(part) for part in (far[:99], far[99:])).finalize()
    assert_allclose([*fit.coef[1:], *fit.stderr[1:]], [*near.coef[1:], *near.stderr[1:]], 1e-12)


def test_goodness_of_fit_and_intervals_use_the_actual_regressors():
    fit = sr.ols(FORMULA, PANEL)
    assert fit.r2 == pytest.approx(1 - RESIDUAL.var() / PANEL.y.var(ddof=0))
    errors = np.sqrt(np.einsum("ij,jk,ik->i", X, fit.vcov, X))
    upper = X @ COEF + stats.t.ppf(0.975, fit.df_resid) * errors
    assert_allclose(fit.predict(PANEL[["x", "d"]], "confidence")["upper"], upper, 1e-9)
    assert "Wu-Hausman" in fit.summary()
    assert len(fit.to_dict()["instrument_tests"]) == 3


@pytest.mark.parametrize("formula", ["y ~ x | d + e ~ z1", "y ~ x | d ~ I(2 * x)"])
def test_too_few_instruments(formula):
    with pytest.raises(sr.StreamregError, match="cannot identify"):
        sr.ols(formula, PANEL)


def test_influence_is_refused():
    with pytest.raises(sr.StreamregError, match="instruments"):
        sr.ols(FORMULA, PANEL).residuals()["cooks_distance"]
