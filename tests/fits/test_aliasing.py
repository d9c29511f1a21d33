"""Of collinear columns the later goes, as in R, and the rest fit as if it were not there."""

import numpy as np
import pytest

import streamreg as sr
from tests.fits.feeding import assert_close


def columns(rows, dtype=np.float64, mean=0.0):
    a, b, c, y = np.random.default_rng(0).normal(size=(4, rows))
    a, b, c = ((each + mean).astype(dtype) for each in (a, 3 * b, c))
    return {"a": a, "b": b, "c": c, "y": y, "g": np.arange(rows) % 3}


@pytest.mark.parametrize("rows", [8, 150_000])
@pytest.mark.parametrize("mean", [0.0, 1000.0])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("more", ["c", "C(g)"])
def test_dependence_up_to_rounding(rows, dtype, mean, more):
    data = columns(rows, dtype, mean)
    a, b = data["a"], data["b"]
    extras = {"zero": 0 * a, "same": 0 * a + 0.1, "sum": a + b, "gap": a - b, "f": a * 1.8 + 32}
    fit = sr.ols(f"y ~ zero + a + same + b + sum + gap + f + {more}", data | extras)
    expected = sr.ols(f"y ~ a + b + {more}", data)
    assert fit.aliased == list(extras)
    assert "zero, same, sum, gap, f" in fit.summary()
    assert (fit.df_model, fit.df_resid) == (expected.df_model, expected.df_resid)
    assert all(np.isnan(fit[name][1:]).all() for name in extras)
    for name in expected.names:
        assert_close(fit[name][1:], expected[name][1:])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("mean", [0.0, 1e4])
@pytest.mark.parametrize("form", ["scale({})", "center({})", "I({} / 10)", "I({} - 10000)", "{}:c"])
def test_dependence_up_to_rounding_survives_a_change_of_units(form, mean, dtype):
    data = columns(500, dtype, mean)
    data["s"] = data["a"] + data["b"]
    terms = [form.format(name) for name in "abs"]
    assert sr.ols(f"y ~ {' + '.join(terms)}", data).aliased == terms[2:]


@pytest.mark.parametrize("rows", [20, 50_000])
@pytest.mark.parametrize(("dtype", "gap"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_a_difference_that_the_type_can_hold_is_kept(rows, dtype, gap):
    data = columns(rows, dtype)
    assert not sr.ols("y ~ a + near", {**data, "near": data["a"] + gap * data["c"]}).aliased


def test_integers_have_no_rounding():
    steps = np.arange(40)
    data = {"t": 2**62 + steps, "u": 2**62 + steps + steps % 2, "v": steps % 2, "y": steps**2}
    assert sr.ols("y ~ t + u + v", data).aliased == ["v"]


def test_the_order_of_terms_decides():
    data = columns(30)
    data["s"] = data["a"] + data["b"]
    assert sr.ols("y ~ s + b + a", data).aliased == ["a"]
    assert sr.ols("y ~ I(0*a + 2) + I(0*a + 3) + a - 1", data).aliased == ["I(0 * a + 3)"]


@pytest.mark.parametrize("weights", [None, "w"])
def test_columns_that_a_category_explains(weights):
    data = columns(200_000)
    data |= {"level": np.array([0.1, 1e3 / 3, -7.7])[data["g"]], "w": np.exp(data["c"])}
    assert sr.ols("y ~ C(g) + level + a", data, weights=weights).aliased == ["level"]
    assert sr.ols("y ~ level + C(g) + a", data, weights=weights).aliased == ["C(g)[T.2]"]


def test_an_empty_cell_and_more_terms_than_rows():
    data = {"p": list("aabbaa"), "q": list("uvuuvu"), "y": [1.0, 2, 4, 8, 16, 32]}
    assert sr.ols("y ~ p*q", data).aliased == ["p[T.b]:q[T.v]"]
    fit = sr.ols("y ~ a + b + c", columns(2))
    assert (fit.aliased, fit.df_resid) == (["b", "c"], 0)
