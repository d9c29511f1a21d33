"""Hard data against an exact solve."""

from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

import streamreg as sr
from streamreg.errors import DataError
from streamreg.kernels import accumulate
from tests.support import exact
from tests.support.feeding import assert_close, merged_at_random
from tests.support.hard_cases import CASES, VARIANTS, table_of, truth

ROWS = 4 * accumulate.CHUNK_ROWS + 5_000


def test_the_exact_solve_agrees_with_numpy():
    table = table_of("correlated, with means", 200)
    a, b, y, w, _ = (column.to_numpy() for column in table.columns)
    design = np.column_stack([np.ones(200), a, b]) * np.sqrt(w)[:, None]
    coef, (sse,), *_ = np.linalg.lstsq(design, y * np.sqrt(w), rcond=None)
    found = truth(table, "y ~ a + b", "w")
    assert_close([*found.coef, found.sse], [*coef, sse])
    assert_close(found.variances, np.linalg.inv(design.T @ design).diagonal() * sse / 197)


@pytest.mark.parametrize("case", CASES)
def test_ten_digits_whole_and_merged(case):
    table, rng = table_of(case, ROWS), np.random.default_rng(1)
    for variant, (formula, weights) in VARIANTS.items():
        expected = truth(table, formula, weights)
        state = merged_at_random(formula, table, rng, 4, weights=weights)
        for fit in (sr.ols(formula, table, weights=weights), state.finalize()):
            assert min(expected.digits(fit)) >= 10, variant
            assert 0 <= fit.r2 <= 1


@pytest.mark.parametrize("case", [case for case in CASES if "margin" in case])
def test_the_cases_at_the_margins_are_on_the_side_that_they_name(case, monkeypatch):
    outcomes, kernel = [], accumulate.accumulate

    def watched(*arguments):
        outcomes.append(kernel(*arguments))
        return outcomes[-1]

    monkeypatch.setattr(accumulate, "accumulate", watched)
    sr.ols("y ~ a + b", table_of(case, accumulate.CHUNK_ROWS))
    inside = case.startswith("inside")
    expected = accumulate.WELL_CONDITIONED if inside else accumulate.ILL_CONDITIONED
    assert outcomes == [(expected, accumulate.CHUNK_ROWS)]


@pytest.mark.parametrize("case", ["mean 1e12", "nanoseconds", "1 - R2 = 1e-20", "condition 1e10"])
def test_rows_of_the_second_pass_keep_their_digits(case):
    table = table_of(case, 6_000)
    coef, fit = truth(table, "y ~ a + b", None).coef, sr.ols("y ~ a + b", table)
    rows = table.slice(0, 50).to_pylist()
    fitted = [coef[0] + coef[1] * Fraction(r["a"]) + coef[2] * Fraction(r["b"]) for r in rows]
    residuals = [Fraction(row["y"]) - value for row, value in zip(rows, fitted, strict=True)]
    assert_close(fit.residuals()["residual"][:50], residuals, atol=1e-10 * fit.sigma)
    assert_close(fit.residuals()["fitted"][:50], fitted, 1e-11)
    assert_close(fit.predict(table)["fitted"][:50], fitted, 1e-11)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x*C(g)", "y ~ C(g)/x - 1"])
def test_leverage_and_robust_errors_ignore_an_offset(formula):
    rng = np.random.default_rng(2)
    x, g = rng.integers(0, 100, 300), rng.integers(0, 3, 300)
    data = {"x": x, "g": g, "y": x + rng.normal(size=300) * x, "id": rng.integers(0, 30, 300)}
    near, far = sr.ols(formula, data), sr.ols(formula, {**data, "x": x + 10**15})
    leverages = [fit.residuals(columns="leverage")["leverage"] for fit in (near, far)]
    assert_close(*leverages)
    slopes = ["x" in name for name in near.names]
    for vcov in ("HC3", sr.Cluster("id"), sr.NeweyWest(2)):
        assert_close(far.with_vcov(vcov).stderr[slopes], near.with_vcov(vcov).stderr[slopes])


def test_leverage_where_each_group_has_its_own_level():
    rng = np.random.default_rng(3)
    x, g = rng.integers(0, 10, 90), np.arange(90) % 3
    data = {"x": x, "g": g, "y": rng.normal(size=90)}
    fits = sr.ols("y ~ C(g)/x", data), sr.ols("y ~ C(g)/x", {**data, "x": x + 10**7 * g})
    assert_close(*(fit.residuals(columns="leverage")["leverage"] for fit in fits), rtol=1e-7)


@pytest.mark.parametrize("rows", [5, 20_000])
def test_a_perfect_fit(rows):
    x = np.random.default_rng(4).normal(size=rows)
    fit = sr.ols("y ~ x", {"x": x, "y": 0.1 + 0.3 * x})
    assert 0 <= fit.sse < 1e-30 * rows
    assert fit.r2 == 1
    assert_close(fit.coef, [0.1, 0.3], 1e-15)


@pytest.mark.parametrize("rows", [30, 10_000])
@pytest.mark.parametrize("formula", ["y ~ x", "x ~ y", "y ~ poly(x, 2)", "y ~ x:C(g)"])
def test_extreme_scales_are_right_or_refused(formula, rows):
    rng = np.random.default_rng(5)
    data = {"x": rng.normal(size=rows), "y": rng.normal(size=rows), "g": np.arange(rows) % 2}
    expected = sr.ols(formula, data).tvalue
    for power in (-320, -200, -160, -140, -130, -80, -60, 60, 80, 130, 139, 155, 200, 307):
        try:
            fit = sr.ols(formula, {**data, "x": data["x"] * 10.0**power})
        except DataError as error:
            assert abs(power) > 60 and "escale" in str(error), power
        else:
            assert_close(fit.tvalue, expected)


@pytest.mark.parametrize("power", [-320, -290, -250, -100, 100, 250, 290, 307])
def test_extreme_weights_are_right_or_refused(power):
    table = table_of("well conditioned", 50)
    expected = exact.solve([np.ones(50), table["a"].to_numpy()], table["y"].to_numpy())
    try:
        fit = sr.ols("y ~ a", table.append_column("v", pa.array([10.0**power] * 50)), weights="v")
    except DataError as error:
        assert abs(power) > 250 and "weights" in str(error)
    else:
        assert min(expected.digits(fit)[:2]) > 13


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ a + b + C(g)"])
def test_first_rows_that_are_far_away_and_weigh_nothing(formula):
    table, first = table_of("well conditioned", 20_000), np.arange(20_000) < 600
    a, b, y, _, g = (column.to_numpy() for column in table.columns)
    w = np.where(first, 1e-30, 1.0)
    table = pa.table({"a": a + 1e12 * first, "b": b, "y": y, "w": w, "g": g})
    assert min(truth(table, formula, "w").digits(sr.ols(formula, table, weights="w"))) >= 10


def test_a_near_perfect_fit_on_few_distinct_values():
    rng = np.random.default_rng(0)
    a, b = rng.choice([0.1, 0.7, 1 / 3], ROWS), np.arange(ROWS) % 2
    y, w = 1 + 2 * a + 0.3 * b + 5.4e-11 * rng.normal(size=ROWS), rng.choice([0.3, 7.1], ROWS)
    fit = sr.ols("y ~ a + b", {"a": a, "b": b, "y": y, "w": w}, weights="w")
    assert min(exact.solve([np.ones(ROWS), a, b], y, w).digits(fit)) >= 10


def test_an_outlier_that_is_a_batch_of_its_own():
    table, formula = table_of("outlier on the line", ROWS), "y ~ a + b + C(g)"
    fit = sr.ols(formula, pa.concat_tables([table[:1], table[1:]]))
    assert min(truth(table, formula, None).digits(fit)) >= 10
