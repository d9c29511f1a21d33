"""Many columns that explain the response well: float64 sums, mended with exact residuals."""

import numpy as np
import pytest

import streamreg as sr
from streamreg.kernels import accumulate
from streamreg.kernels.conditioning import MODERATE
from streamreg.moments import products
from tests.support import exact

COLUMNS = 41


@pytest.fixture
def refinements(monkeypatch):
    outcomes, kernel = [], products.add_refined
    monkeypatch.setattr(
        products, "add_refined", lambda *a: outcomes.append(kernel(*a)) or outcomes[-1]
    )
    return outcomes


def sample(rows, noise, repeating=False):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(COLUMNS, rows)) + 0.5 * rng.normal(size=rows) + 100
    x = x.astype(np.float32).astype(float)
    y = (rng.normal(size=COLUMNS) * (np.arange(COLUMNS) > 2)) @ x + noise * rng.normal(size=rows)
    order = np.arange(rows) % (512 if repeating else rows)
    return x[:, order], y[order]


def fewest_digits(x, y, name="y", weights=None, kept=slice(None)):
    data = {f"x{j}": column for j, column in enumerate(x)} | {name: y}
    options = {} if weights is None else {"weights": "w"}
    fit = sr.ols(f"{name} ~ .", data | ({"w": weights} if options else {}), **options)
    columns = [np.ones(len(y))[kept], *x[:, kept]]
    return min(exact.solve(columns, y[kept], weights).digits(fit))


@pytest.mark.parametrize("name", ["a", "x2_", "y"])
def test_the_response_may_be_any_column(refinements, name):
    assert fewest_digits(*sample(5_003, 1e-3), name) > 12
    assert refinements == [True]


def test_rows_that_repeat_over_several_chunks(refinements):
    assert fewest_digits(*sample(2 * accumulate.CHUNK_ROWS, 0.1, repeating=True)) > 11
    assert refinements == [True, True]


def test_weights(refinements):
    weights = np.resize([0.25, 4.0, 9.0], 5_000)
    assert fewest_digits(*sample(5_000, 1e-2), weights=weights) > 12
    assert refinements == [True]


def test_missing_values(refinements):
    x, y = sample(6_000, 1e-2)
    x[3, ::7], y[::11] = np.nan, np.nan
    assert fewest_digits(x, y, kept=~np.isnan(x[3] + y)) > 12
    assert refinements == [True]


def test_collinear_predictors_are_summed_exactly(refinements):
    x, y = sample(5_000, 1e-2)
    x[1] = x[0] + 2.0**-20 * x[1]
    assert fewest_digits(x, y) > 12
    assert refinements == [False]


def test_a_perfect_fit():
    x = np.random.default_rng(0).integers(-99, 99, (5_000, COLUMNS)).astype(float)
    fit = sr.ols("y ~ .", (x, x @ np.arange(COLUMNS)))
    assert fit.sse == 0
    assert fit.coef[1:] == pytest.approx(np.arange(COLUMNS), abs=1e-20)


@pytest.mark.parametrize("columns", [3, 7, 34, 71])
@pytest.mark.parametrize("share", [0.97, 1.03])
def test_the_guard_draws_its_line_at_the_least_eigenvalue(columns, share, monkeypatch):
    rng = np.random.default_rng(columns)
    axes = np.linalg.qr(np.column_stack([np.ones(5_000), rng.normal(size=(5_000, columns))]))[0]
    # The correlation of the first and last predictor leaves 1 - r as the least eigenvalue.
    r, x = 1 - share * MODERATE, axes[:, 1:].copy()
    x[:, -2] = r * x[:, 0] + np.sqrt(1 - r * r) * x[:, -2]
    outcomes, kernel = [], accumulate.accumulate
    monkeypatch.setattr(
        accumulate, "accumulate", lambda *a: outcomes.append(kernel(*a)) or outcomes[-1]
    )
    sr.ols("y ~ .", (x[:, :-1], x[:, -1]))
    assert (outcomes[0][0] == accumulate.WELL_CONDITIONED) == (share > 1)
