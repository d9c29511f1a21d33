"""Tables, tests and predictions against R."""

import numpy as np
import pytest
import statsmodels.formula.api as smf

import streamreg as sr
from tests.support.feeding import assert_close
from tests.support.r_results import DATA, NEW, estimable, fit_of, load

LM, TESTS, COMPLETE = load("lm"), load("tests"), DATA.drop_null()
each_case = pytest.mark.parametrize("case", LM.values(), ids=LM)


@pytest.mark.parametrize(
    ("formula", "coef"),
    [
        ("y ~ x", [-0.7861478, 0.6850420]),
        ("y ~ x + I(x**2)", [-0.74507490, 0.61855864, 0.01259636]),
        ("y ~ x + rate", [-11.4527879, 0.4502753, 0.1725176]),
    ],
)
def test_the_textbook_example(formula, coef):
    data = {
        "x": [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 4.6, 1.6, 5.5, 3.4],
        "rate": [66, 62, 64, 61, 63, 70, 68, 62, 68, 66],
        "y": [0.7, -1.0, -0.2, -1.2, -0.1, 3.4, 0.0, 0.8, 3.7, 2.0],
    }
    assert_close(sr.ols(formula, data).coef, coef, 0, 5e-8)


@each_case
def test_the_summary(case):
    fit = fit_of(case)
    found = [estimable(fit, each) for each in (fit.coef, fit.stderr, fit.tvalue, fit.pvalue)]
    assert_close(found, case["table"])
    assert_close(estimable(fit, fit.conf_int(0.9)), case["conf_int"])
    assert {name: getattr(fit, name) for name in case["figures"]} == pytest.approx(
        case["figures"], rel=1e-9, abs=0
    )
    assert_close(fit.sigma2_mle, case["figures"]["sse"] / case["figures"]["nobs"])


@each_case
@pytest.mark.parametrize("kind", [1, 2])
def test_anova_by_term(case, kind):
    found, expected = fit_of(case).anova(type=kind), case[f"anova_{kind}"]
    present = np.array(expected["df"]) > 0  # car keeps a row for a term that adds nothing
    for column in ("df", "sum_sq", "f", "p"):
        assert_close(found[column], np.array(expected[column], float)[present])


def test_anova_between_fits():
    state = sr.Accumulator("y ~ x*g + z").update(DATA)
    found = state.finalize("y ~ x").anova(state.finalize("y ~ x + z"), state.finalize())
    for column, expected in TESTS["nested"].items():
        assert_close(found[column], expected)


@each_case
@pytest.mark.parametrize("interval", ["confidence", "prediction"])
def test_predictions(case, interval):
    rows = fit_of(case).predict(NEW, interval, level=0.9).to_arrow()
    assert rows.column_names == ["fitted", "lower", "upper"]
    assert_close(rows.columns, case[interval])


def test_predictions_from_splines_and_powers():
    found = sr.ols("y ~ bs(x, df=6) + z", COMPLETE).predict(NEW)["fitted"]
    assert_close(found[[0, 2]], TESTS["spline"])
    assert_close(sr.ols("y ~ poly(x, 3) + z", DATA).predict(NEW)["fitted"], TESTS["polynomial"])


@pytest.mark.parametrize("terms", ["x + z", "poly(x, 2):g + log(z)", "bs(x) + scale(z)"])
def test_the_extrapolation_flag(terms):
    fit = sr.ols(f"y ~ {terms}", DATA)
    assert not fit.predict(COMPLETE, flag_extrapolation=True)["extrapolated"].any()
    least, greatest = COMPLETE["x"].to_numpy().min(), COMPLETE["x"].to_numpy().max()
    new = {"x": [least - 1e-9, greatest + 1e-9, 5, 5, None], "z": [1, 1, 1, 99, 1], "g": ["a"] * 5}
    flags = fit.predict(new, flag_extrapolation=True).to_arrow()["extrapolated"]
    assert flags.to_pylist() == [True, True, False, True, None]


def test_t_tests_and_wald_tests():
    fit = sr.ols("y ~ x*g + z", DATA)
    joint = fit.wald("x + 2*z = -3, g[T.b] = g[T.c]")
    assert joint.df == (2, fit.df_resid)
    assert_close([joint.statistic, joint.p], TESTS["wald"])
    expected = smf.ols("y ~ x*g + z", COMPLETE.to_pandas()).fit().t_test("x = 2")
    t, p = expected.tvalue.item(), expected.pvalue.item()
    assert t < 0
    for alternative, tail in [("two-sided", p), ("less", p / 2), ("greater", 1 - p / 2)]:
        found = fit.t_test("x", 2, alternative)
        assert_close([found.statistic, found.df, found.p], [t, expected.df_denom, tail])


def test_variance_inflation_and_standardized_coefficients():
    assert_close(sr.ols("y ~ x*z", DATA, weights="w").vif()["vif"], TESTS["vif"])
    assert_close(sr.ols("y ~ x + z", DATA).standardized_coef[1:], TESTS["standardized"])


def test_correlation():
    found = sr.Accumulator("y ~ x + g + z").update(DATA).correlation()
    assert found.names == ["x", "z", "y"]
    assert_close(found.r, np.corrcoef([COMPLETE[name] for name in found.names]))
    test = found.test("x", "y", "greater")
    assert_close([found["x", "y"], test.statistic, test.p], TESTS["pearson"])


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"freq_weights": "firm"}])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ I(x + y/1e3)", "I(2*x + y/1e7) ~ x"])
def test_in_simple_regression_correlation_is_the_fit(formula, options):
    fit = sr.ols(formula, DATA, **options)
    found = fit.correlation()
    assert_close([found.r[0, 1] ** 2, found.t[0, 1]], [fit.r2, fit.tvalue[1]])


def test_a_response_that_is_also_in_a_term():
    fit = sr.ols("y ~ x + x:y", DATA)
    x, y = DATA["x"].to_numpy(), DATA["y"].to_numpy()
    assert_close(fit.predict(DATA)["fitted"], fit.coef @ [np.ones(len(x)), x, x * y])


def test_wald_does_not_depend_on_the_size_of_multipliers():
    expected = smf.ols("y ~ x", COMPLETE.to_pandas()).fit().f_test("Intercept = 0, x = 0")
    fit = sr.ols("y ~ x", COMPLETE)
    for text in ("Intercept + 1000000000000*x = 0, x = 0", "x = 0, Intercept + 1e12*x = 0"):
        assert_close(fit.wald(text).statistic, expected.fvalue)
    with pytest.raises(sr.StreamregError, match="follow from"):
        fit.wald("0.1*Intercept + 0.3*x = 0, Intercept + 3*x = 0")
