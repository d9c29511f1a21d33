"""With hundreds of well-conditioned columns, the solve is in float64 with refinement."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.solve import regression

RNG = np.random.default_rng(5)
X = RNG.integers(-(2**20), 2**20, (1500, 300)) / 2**20
BETA = RNG.integers(-9, 10, 300).astype(float)
NOISE = RNG.integers(-(2**10), 2**10, 1500) / 2**10


@pytest.fixture
def shortcuts(monkeypatch):
    monkeypatch.setattr(regression, "_MANY_COLUMNS", 256)
    taken, solve = [], vars(regression)["_by_cholesky"]
    monkeypatch.setattr(regression, "_by_cholesky", lambda *a: taken.append(solve(*a)) or taken[-1])
    return taken


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("scale", [1.0, 2.0**-20])
def test_it_keeps_its_digits_far_from_zero_and_near_a_perfect_fit(shortcuts, intercept, scale):
    x = X + 64 * intercept
    fit = sr.ols("y ~ ." + " - 1" * (not intercept), (x, x @ BETA + scale * NOISE), vcov="HC3")
    # All of the above is exact, so the answer follows from regressing the noise alone.
    noise = sm.OLS(NOISE, sm.add_constant(x) if intercept else x).fit(cov_type="HC3", method="qr")
    expected = np.append([0.0] * intercept, BETA) + scale * noise.params
    assert shortcuts[0] is not None
    assert (np.abs(fit.coef - expected) < 1e-9 * np.maximum(np.abs(expected), fit.stderr)).all()
    assert_allclose(fit.stderr, scale * noise.bse, 1e-9)
    assert fit.sse == pytest.approx(scale**2 * noise.ssr, rel=1e-10)
    y = x @ BETA + scale * NOISE
    assert fit.sst == pytest.approx(np.square(y - y.mean() * intercept).sum(), rel=1e-11)


def test_a_collinear_column_is_still_aliased(shortcuts):
    fit = sr.ols("y ~ .", (np.column_stack([X, X[:, 0] + X[:, 1] / 3]), NOISE))
    assert (shortcuts, fit.aliased) == ([None], ["x300"])
