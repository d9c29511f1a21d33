"""Every test follows the fit's covariance, and an error that the rows cannot give is NaN."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import streamreg as sr
from tests.support.panels import unbalanced

PANEL = unbalanced().dropna()
PANEL["group"] = PANEL.worker // 7
ROBUST = {
    "HC1": ("HC1", {"cov_type": "HC1"}),
    "clustered": (
        sr.Cluster("group"),
        {"cov_type": "cluster", "cov_kwds": {"groups": PANEL.group}},
    ),
}
each_covariance = pytest.mark.parametrize(("vcov", "options"), ROBUST.values(), ids=ROBUST)
ANSCOMBE = {
    "x": [8.0] * 7 + [19.0] + [8.0] * 3,
    "y": [6.58, 5.76, 7.71, 8.84, 8.47, 7.04, 5.25, 12.5, 5.56, 7.91, 6.89],
}


def assert_same_test(ours, theirs):
    assert_allclose([ours.statistic, ours.p], [theirs.fvalue, theirs.pvalue], 1e-8)


@each_covariance
def test_first_stage_and_wu_hausman(vcov, options):
    fit = sr.ols("y ~ x | d ~ z1 + z2", PANEL, vcov=vcov)
    first = smf.ols("d ~ x + z1 + z2", PANEL).fit(**options)
    assert_same_test(fit.first_stage["d"], first.f_test("z1, z2"))
    augmented = smf.ols("y ~ x + d + v", PANEL.assign(v=first.resid)).fit(**options)
    assert_same_test(fit.wu_hausman, augmented.f_test("v"))
    tests = fit.to_dict()["instrument_tests"]
    assert {test["vcov_type"] for test in tests} == {fit.vcov_type}
    assert fit.summary().count(fit.vcov_type) == 4


@pytest.mark.parametrize("name", ROBUST)
def test_hansens_j_is_the_minimum_of_two_step_gmm(name):
    fit = sr.ols("y ~ x | d ~ z1 + z2 + z3", PANEL, vcov=ROBUST[name][0])
    data = PANEL.assign(one=1.0)
    x, z = data[["one", "x", "d"]].to_numpy(), data[["one", "x", "z1", "z2", "z3"]].to_numpy()
    scores = pd.DataFrame(z * (data.y - x @ fit.coef).to_numpy()[:, None])
    scores = (scores if name == "HC1" else scores.groupby(data.group.to_numpy()).sum()).to_numpy()
    whiten = np.linalg.inv(np.linalg.cholesky(scores.T @ scores))
    (expected,) = np.linalg.lstsq(whiten @ z.T @ x, whiten @ z.T @ data.y, rcond=None)[1]
    assert (fit.sargan.name, fit.sargan.df) == ("Hansen's J", 2)
    assert_allclose([fit.sargan.statistic, fit.sargan.p], [expected, stats.chi2.sf(expected, 2)])


def test_wu_hausman_with_collinear_first_stages():
    """Experience is age less schooling, and age is an instrument."""
    data = PANEL.assign(school=(4 * PANEL.d).round(), age=(9 * PANEL.z3).round())
    data["experience"] = data.age - data.school
    test = sr.ols("y ~ x | school + experience ~ z1 + age", data).wu_hausman
    data["v"] = smf.ols("school ~ x + z1 + age", data).fit().resid
    assert_same_test(test, smf.ols("y ~ x + school + experience + v", data).fit().f_test("v"))
    assert test.df == (1, len(data) - 5)


@each_covariance
def test_anova(vcov, options):
    formula, hypothesis = "y ~ x + d + kind", "kind[T.b], kind[T.c]"
    fit, expected = sr.ols(formula, PANEL, vcov=vcov), smf.ols(formula, PANEL).fit(**options)
    # The sequential test of d is that of its coefficient once kind is made orthogonal to it.
    left = {
        k: smf.ols("k ~ x + d", PANEL.assign(k=PANEL.kind.eq(k) * 1.0)).fit().resid for k in "bc"
    }
    sequential = smf.ols("y ~ x + d + b + c", PANEL.assign(**left)).fit(**options)
    smaller = sr.Accumulator(formula).update(PANEL).finalize("y ~ x + d")
    for table, row, wanted in (
        (fit.anova(), 1, sequential.f_test("d")),
        (fit.anova(), 2, expected.f_test(hypothesis)),
        (fit.anova(type=2), 0, expected.f_test("x")),
        (smaller.anova(fit), 1, expected.f_test(hypothesis)),
    ):
        found = table.to_pylist()[row]
        assert_allclose([found["f"], found["p"]], [wanted.fvalue, wanted.pvalue], 1e-8)
        assert found["vcov_type"] == fit.vcov_type


def test_nested_fits_that_cannot_be_compared_robustly():
    robust = sr.ols("y ~ x", PANEL, vcov="HC1")
    with pytest.raises(sr.StreamregError, match="same vcov"):
        robust.anova(sr.ols("y ~ x + d", PANEL))
    with pytest.raises(sr.StreamregError, match="under the same names"):
        robust.anova(sr.ols("y ~ poly(x, 2)", PANEL, vcov="HC1"))


@pytest.mark.parametrize("effects", ["worker", "worker + firm"])
def test_a_correlation_within_effects_pays_for_them(effects):
    fit = sr.ols(f"y ~ z3 | {effects}", PANEL)
    test = fit.correlation().test("z3", "y")
    assert (test.df, test.p) == (fit.df_resid, pytest.approx(fit["z3"].p))
    assert fit.standardized_coef[0] == pytest.approx(fit.correlation()["z3", "y"])


@pytest.mark.parametrize("vcov", ["HC2", "HC3"])
def test_a_slope_that_one_row_sets_has_no_error(vcov):
    fit = sr.ols("y ~ x", ANSCOMBE, vcov=vcov)
    assert np.isnan([*fit.stderr, *fit.vcov.flat, fit.fvalue, fit.wald("x").p]).all()
    assert "leverage 1" in fit.summary()
    # The mean at x = 8 rests on the other rows alone.
    others = smf.ols("y ~ 1", pd.DataFrame(ANSCOMBE).drop(7)).fit(cov_type=vcov)
    assert fit.wald("Intercept + 8 * x").statistic == pytest.approx(others.tvalues.item() ** 2)
    upper = fit.predict({"x": [8.0, 9.0]}, "confidence")["upper"]
    assert list(np.isnan(upper)) == [False, True]


@pytest.mark.parametrize("effects", ["", "| kind"])
def test_the_other_terms_keep_their_errors(effects):
    data = PANEL.assign(own=np.arange(len(PANEL)) == 5)
    fit = sr.ols(f"y ~ own + x {effects}", data, vcov="HC3", weights="w")
    others = data[~data.own]
    expected = smf.wls(f"y ~ x {effects.replace('|', '+')}", others, weights=others.w)
    assert np.isnan(fit["own"].stderr)
    assert fit["x"].stderr == pytest.approx(expected.fit(cov_type="HC3").bse["x"])


def test_a_variance_that_is_only_rounding_gets_no_stars():
    """The mean of one cluster has residuals that add up to zero."""
    data = PANEL.assign(arm=np.minimum(PANEL.group, 2))
    fit = sr.ols("y ~ 0 + C(arm)", data, vcov=sr.Cluster("group"))
    expected = smf.ols("y ~ 0 + C(arm)", data).fit(**ROBUST["clustered"][1])
    assert_allclose(fit.stderr, [np.nan, np.nan, expected.bse.iloc[2]])
    assert np.isnan(fit.wald("C(arm)[0]").p)
    assert "No standard error for C(arm)[0], C(arm)[1]" in fit.summary()
