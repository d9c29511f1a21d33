import pickle

import numpy as np
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, Lasso, Ridge, enet_path
from sklearn.preprocessing import StandardScaler

import streamreg as sr
from streamreg.solve import penalties

TERMS = "a + b + c + d + e + zone"
TIGHT = {"tol": 1e-14, "max_iter": 100_000}


def design(frame):
    return model_matrix(TERMS, frame).to_numpy()[:, 1:]


def state_of(frame, formula=f"y ~ {TERMS}", **options):
    return sr.Accumulator(formula, **options).update(frame[:150]).update(frame[150:])


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("weights", [{}, {"weights": "w"}, {"freq_weights": "n"}])
@pytest.mark.parametrize(
    ("method", "arguments", "peer"),
    [
        ("ridge", [30], Ridge(30)),
        ("lasso", [0.1], Lasso(0.1, **TIGHT)),
        ("elastic_net", [0.2, 0.3], ElasticNet(0.2, l1_ratio=0.3, **TIGHT)),
    ],
)
def test_equal_to_scikit_learn(frame, method, arguments, peer, weights, standardize):
    x, w = design(frame), next((frame[name] for name in weights.values()), None)
    scale = StandardScaler().fit(x, sample_weight=w).scale_ if standardize else 1
    peer.fit(x / scale, frame.y, sample_weight=w)
    state = state_of(frame, **weights)
    fit = getattr(state, method)(*arguments, standardize=standardize)
    assert fit.names == state.names
    assert_allclose(fit.coef, [peer.intercept_, *(peer.coef_ / scale)], rtol=1e-8)
    assert_allclose(fit.predict(frame.drop(columns="y"))["fitted"], peer.predict(x / scale), 1e-8)


def test_no_intercept_and_an_offset(frame):
    fit = state_of(frame, "y ~ 0 + a + b + d + offset(c)").lasso(0.2)
    peer = Lasso(0.2, fit_intercept=False, **TIGHT).fit(frame[list("abd")], frame.y - frame.c)
    assert_allclose(fit.coef, peer.coef_, rtol=1e-8)
    assert_allclose(fit.predict(frame)["fitted"], peer.predict(frame[list("abd")]) + frame.c)


@pytest.mark.parametrize("l1_ratio", [1, 0.4])
def test_a_path_has_the_grid_and_fits_of_scikit_learn(frame, l1_ratio):
    x, y = design(frame), frame.y
    alphas, coef, _ = enet_path(x - x.mean(axis=0), y - y.mean(), l1_ratio=l1_ratio, **TIGHT)
    path = state_of(frame).elastic_net_path(l1_ratio=l1_ratio)
    assert_allclose(path.alphas, alphas)
    assert_allclose(path.coef[:, 1:], coef.T, atol=1e-9)
    assert not path.coef[0, 1:].any()
    assert path.tidy()["estimate"].to_pylist() == [b for fit in path for b in fit.coef]


def test_a_ridge_path_keeps_the_order_given(frame):
    path = state_of(frame).ridge_path([1, 100, 0, 10])
    expected = [Ridge(alpha).fit(design(frame), frame.y).coef_ for alpha in (1, 100, 0, 10)]
    assert_allclose(path.coef[:, 1:], expected, rtol=1e-9)


def test_a_large_offset_changes_only_the_intercept(frame):
    near = frame.assign(a=np.rint(frame.a * 10).astype(int))
    far = near.assign(a=near.a + 17 * 10**17)
    expected, fit = state_of(near).lasso(0.05), state_of(far).lasso(0.05)
    assert_allclose(fit.coef[1:], expected.coef[1:], rtol=1e-12)
    assert_allclose(fit.predict(far)["fitted"], expected.predict(near)["fitted"], atol=1e-11)


def test_constant_and_repeated_columns(frame):
    state = state_of(frame.assign(k=0.1, twin=frame.a), "y ~ a + k + twin + b")
    peer = Ridge(1e-3).fit(frame[["a", "a", "b"]].to_numpy(), frame.y)
    assert_allclose(state.ridge(1e-3).coef[[1, 3, 4]], peer.coef_, rtol=1e-7)
    assert state.ridge(1, standardize=True)["k"] == 0
    assert_allclose(state.lasso(0).coef, np.nan_to_num(state.finalize().coef))
    assert_allclose(state_of(frame, "y ~ 1").lasso().coef, [frame.y.mean()])


@pytest.mark.parametrize("seed", range(30))
def test_hard_problems_meet_the_conditions_for_a_minimum(seed):
    """With more columns than rows, repeated columns, and correlations near 1."""
    rng = np.random.default_rng(seed)
    rows, width = rng.integers(2, 60), rng.integers(3, 40)
    x = rng.normal(size=(rows, 1)) + 10.0 ** -rng.integers(0, 7) * rng.normal(size=(rows, width))
    x *= 10.0 ** rng.integers(-2, 3, width)
    x[:, 1], x[:, 2] = x[:, 0], x[:, 0] + x[:, -1]
    y, ratio = x[:, -1] + rng.normal(size=rows), rng.choice([1, 1, 0.5])
    state = sr.Accumulator("y ~ .").update((x, y))
    x, y = x - x.mean(axis=0), y - y.mean()
    for fit in [*state.elastic_net_path(5, ratio), state.elastic_net(1e-7, ratio)]:
        b = fit.coef[1:]
        slopes = x.T @ (y - x @ b) / rows - fit.alpha * (1 - ratio) * b
        slack = 1e-12 * x.std(axis=0) * (y.std() + x.std(axis=0) @ np.abs(b))
        assert (np.abs(slopes) <= fit.alpha * ratio + slack).all()
        assert (np.abs(slopes - fit.alpha * ratio * np.sign(b)) <= slack)[b != 0].all()


def test_failure_to_converge_is_an_error(frame, monkeypatch):
    monkeypatch.setattr(penalties, "_ROUNDS", 1)
    with pytest.raises(sr.StreamregError, match="did not converge"):
        state_of(frame).lasso(0.01)


def test_a_fit_shows_its_terms_and_pickles(frame):
    fit = pickle.loads(pickle.dumps(state_of(frame).lasso(0.1)))
    assert "Lasso, alpha=0.1, on 400 observations" in repr(fit)
    assert f"{fit['zone[T.q]']:.6g}" in repr(fit)
    assert fit.tidy().column_names == ["term", "estimate"]


@pytest.mark.parametrize(
    ("formula", "method", "arguments", "message"),
    [
        ("y ~ x", "ridge", [-1], "alpha must"),
        ("y ~ x", "lasso", [np.nan], "alpha must"),
        ("y ~ x", "lasso", [[1, 2]], "alpha must"),
        ("y ~ x", "elastic_net", [1, 2], "l1_ratio must"),
        ("y ~ x", "lasso_path", [[]], "alphas must"),
        ("y ~ x", "ridge_path", [10], "no natural grid"),
        ("y ~ x", "ridge", [1], "no data yet"),
        ("y ~ x | g", "ridge", [1], "fixed effects"),
        ("y ~ 1 | x ~ z", "lasso", [1], "instruments"),
    ],
)
def test_bad_requests_are_named(formula, method, arguments, message):
    with pytest.raises(sr.StreamregError, match=message):
        getattr(sr.Accumulator(formula), method)(*arguments)


def test_a_penalty_that_overflows_leaves_only_the_mean():
    state = sr.Accumulator("y ~ x").update({"x": [0, 1e-10, 3e-10], "y": [1.0, 2.0, 6.0]})
    for fit in (state.ridge(1e300), state.elastic_net(1e305)):
        assert fit.coef == pytest.approx([3, 0], abs=1e-200)
