import importlib
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, LinearRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

from streamreg.errors import MissingExtraError
from streamreg.sklearn import StreamingRegressor


@parametrize_with_checks([StreamingRegressor(), StreamingRegressor(0.01, fit_intercept=False)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("alpha", [0, 0.1])
def test_batches_give_the_fit_of_all_rows(frame, alpha, fit_intercept):
    x, y, w = frame[list("abcde")], frame.y, np.where(frame.index < 100, 1, frame.w)
    peer = ElasticNet(alpha, tol=1e-14, max_iter=100_000) if alpha else LinearRegression()
    peer.set_params(fit_intercept=fit_intercept).fit(x, y, w)
    model = StreamingRegressor(alpha, fit_intercept=fit_intercept).partial_fit(x[:1], y[:1])
    model.partial_fit(x[1:100], y[1:100]).partial_fit(x[100:], y[100:], w[100:])
    assert_allclose([model.intercept_, *model.coef_], [peer.intercept_, *peer.coef_], rtol=1e-8)
    assert_allclose(model.predict(x), peer.predict(x), rtol=1e-8)
    assert model.fit(x[:50], y[:50]).state_.n == 50


def test_a_failed_batch_does_not_count(frame):
    x, y = frame[["a", "b"]], frame.y
    model = StreamingRegressor().fit(x, y)
    with pytest.raises(ValueError, match="alpha must"):
        model.set_params(alpha=-1).partial_fit(x, y)
    assert model.state_.n == len(frame)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "streamreg.sklearn")
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    with pytest.raises(MissingExtraError, match="'sklearn' extra"):
        importlib.import_module("streamreg.sklearn")


def test_a_batch_of_no_weight_adds_nothing(frame):
    x, y, zeros = frame[["a", "b"]], frame.y, np.zeros(len(frame))
    model = StreamingRegressor().partial_fit(x, -y, zeros).partial_fit(x, y)
    assert_allclose(model.partial_fit(x, -y, zeros).coef_, LinearRegression().fit(x, y).coef_)
