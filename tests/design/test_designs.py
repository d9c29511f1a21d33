"""Formulas, levels, constants and weights against formulaic with statsmodels."""

import formulaic
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm

import streamreg as sr
from tests.support.feeding import assert_close, assert_same_fit, updated

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {name: rng.random(400) + 0.1 for name in ["y", "x", "z", "w", "my x"]}
    | {name: rng.choice(list(levels), 400) for name, levels in [("a", "pqr"), ("b", "uv")]}
    | {"i": rng.integers(8, 11, 400), "flag": rng.random(400) > 0.5, "k": rng.integers(0, 4, 400)}
)
TABLE = pa.Table.from_batches(pa.Table.from_pandas(FRAME).to_batches(150))
TERMS = [
    *("a", "a + b + C(i)", "a*b", "a:b", "a*b*C(i)", "a:b + b:C(i)", "a:b:C(i) + a", "a/b", "a/x"),
    *("x:a", "x*a", "a*x*z", "a:b:x", "a*b*x", "a:x + b:z", "x:a + x:b", "a/b/x", "(a + b)/x"),
    *("(a + b + x + z)**2", "(x + z + w)**3 - x:z", "flag*x + C(flag):z", "I(x > 0.5)*a"),
    *("`my x`*z + np.log(x)", "I(x**2) + I(i // 2):a + np.exp(z)", "center(x)*scale(z)"),
    *("scale(np.log(x)):a + I(center(z)**2)", "bs(x, df=5) + z", "bs(scale(x), df=4)*b"),
    *("bs(x):bs(z)", "a:bs(x, knots=[0.5], lower_bound=0, upper_bound=2)", "C(i % 2)*x"),
]


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize(("intercept", "weights"), [("", None), (" - 1", "w")])
def test_formulas(terms, intercept, weights):
    formula = f"np.sqrt(y) ~ {terms}{intercept}"
    y, design = formulaic.model_matrix(formula, FRAME)
    fit = sr.ols(formula, TABLE, weights=weights)
    assert fit.names == list(design.columns)
    assert len(fit.names) - len(fit.aliased) == np.linalg.matrix_rank(design.astype(float))
    design = design.drop(columns=fit.aliased).astype(float)
    expected = sm.WLS(y, design, FRAME[weights] if weights else 1.0).fit()
    kept = ~np.isnan(fit.coef)
    assert_close(fit.coef[kept], expected.params, atol=1e-10)
    assert_close(fit.vcov[kept][:, kept], expected.cov_params(), 1e-7, 1e-11)
    assert_close([fit.sse, fit.loglik], [expected.ssr, expected.llf])
    assert_close(fit.with_vcov("HC3").stderr[kept], expected.HC3_se, 1e-7)
    bounds = expected.get_prediction(design).conf_int()
    assert_close(fit.predict(TABLE, "confidence")["upper"], bounds[:, 1], atol=1e-10)


@pytest.mark.parametrize(
    "formula", ["y ~ x*a", "y ~ x + z - 1", "y ~ scale(x) + bs(z, df=6) + offset(w)"]
)
@pytest.mark.parametrize("vcov", ["classical", "HC1", "HC3", sr.Cluster("i")])
def test_frequency_weights_are_repeated_rows(formula, vcov):
    counts = FRAME["k"].to_numpy()
    fit = sr.ols(formula, TABLE, freq_weights="k", vcov=vcov)
    expected = sr.ols(formula, TABLE.take(np.arange(400).repeat(counts)), vcov=vcov)
    assert_same_fit(fit, expected, 1e-9)
    for column in ("standardized", "leverage", "studentized_external", "cooks_distance"):
        found = fit.residuals(columns=column)[column]
        assert_close(found.repeat(counts), expected.residuals(columns=column)[column])


def test_a_row_of_weight_zero_is_left_out_with_its_level():
    frame = FRAME.assign(w=FRAME["w"] * (FRAME["a"] != "p"))
    fit = sr.ols("y ~ x + a", frame, weights="w")
    assert_same_fit(fit, sr.ols("y ~ x + a", frame[frame["w"] > 0], weights="w"))
    assert fit.names[2:] == ["a[T.r]"]
    assert fit.n_dropped == (FRAME["a"] == "p").sum()


def test_the_reference_level_is_among_the_rows_used():
    frame = FRAME.assign(x=FRAME["x"].where(FRAME["a"] != "p"))
    assert sr.ols("y ~ a + x", frame).names[1:] == ["a[T.r]", "x"]
    assert sr.ols("y ~ C(i)", FRAME, where="i > 8").names[1:] == ["C(i)[T.10]"]


def test_a_chosen_reference_level():
    fit, means = sr.ols("y ~ C(a, ref='q')", TABLE), FRAME.groupby("a")["y"].mean()
    assert_close(fit.coef, [means["q"], *(means[["p", "r"]] - means["q"])])


def test_ordered_dictionaries():
    def batch(levels):
        codes = pa.array(range(len(levels)))
        return pa.table(
            {"g": pa.DictionaryArray.from_arrays(codes, levels, ordered=True), "y": codes}
        )

    state = updated("y ~ g", [batch(["mid", "high"]), batch(["low", "mid"])])
    assert state.names == ["Intercept", "g[T.mid]", "g[T.high]"]
    with pytest.raises(sr.StreamregError, match="conflicting orders"):
        state.update(batch(["high", "low"])).finalize()
    unused_first = pd.Categorical(FRAME["a"], ["none", "r", "p", "q"], ordered=True)
    assert sr.ols("y ~ a", FRAME.assign(a=unused_first)).names[1:] == ["a[T.p]", "a[T.q]"]


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.normal(size=n),
        lambda rng, n: rng.standard_cauchy(n) ** 3,
        lambda rng, n: rng.integers(-20, 20, n),
        lambda rng, n: 1e12 + rng.random(n),
        lambda rng, n: np.where(rng.random(n) < 0.1, np.nan, rng.random(n)).astype(np.float32),
    ],
)
@pytest.mark.parametrize("rows", [23, 40_000])
def test_knots_are_the_quantiles_of_the_rows_that_pass_where(draw, rows):
    rng = np.random.default_rng(rows)
    x, y = draw(rng, rows), rng.normal(size=rows)
    edges = np.nanquantile(x[y > -1].astype(float), np.linspace(0, 1, 8)).tolist()
    explicit = f"knots={edges[1:-1]}, lower_bound={edges[0]}, upper_bound={edges[-1]}"
    found, expected = (
        sr.ols(f"y ~ bs(x, degree=1, {constants})", {"x": x, "y": y}, where="y > -1")
        for constants in ("df=7", explicit)
    )
    assert_close(found.coef, expected.coef, atol=1e-9)


def test_levels_that_are_numbers():
    fit = sr.ols("y ~ C(x) - 1", {"x": [-0.0, 0.0, 1.5], "y": [1, 3, 7]})
    assert fit.names == ["C(x)[0.0]", "C(x)[1.5]"]
    prices = pa.array(["0.10", "0.20"]).cast(pa.decimal128(5, 2))
    assert_close(sr.ols("y ~ C(x, ref=0.2)", pa.table({"x": prices, "y": [1, 5]})).coef, [5, -4])
