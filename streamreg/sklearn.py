"""A scikit-learn regressor whose `partial_fit` is exact."""

from functools import partial
from typing import Any, Self

import numpy as np

from streamreg.errors import DataError, MissingExtraError, ModelError
from streamreg.kernels.compile import Floats
from streamreg.models.penalized import elastic_net_path
from streamreg.state.accumulator import Accumulator

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data
except ImportError as error:
    raise MissingExtraError("sklearn") from error

_FLOATS = (np.float64, np.float32)


class StreamingRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Least squares or an elastic net. Any split of the rows into batches gives the fit of all.

    Args:
        alpha: The strength of the penalty, as in `ElasticNet`. At 0 this is least squares, and a
            feature that is collinear with earlier ones gets a coefficient of 0.
        l1_ratio: 1 for the lasso, 0 for ridge, or a mixture.
        fit_intercept: Whether there is an intercept. It is never penalized.

    Attributes:
        coef_, intercept_: The fit of all rows so far.
        state_: Their `Accumulator`, with the features named x0, x1, ...
    """

    def __init__(
        self, alpha: float = 0.0, l1_ratio: float = 0.5, fit_intercept: bool = True
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit these rows alone."""
        if _weighs_nothing(sample_weight):
            raise DataError("There is nothing to fit: every sample weight is zero.")
        if self.__sklearn_is_fitted__():
            del self.state_
        return self.partial_fit(X, y, sample_weight)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit these rows together with all earlier ones. After an error, none of them counts."""
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise ModelError(f"fit_intercept must be True or False, not {self.fit_intercept!r}.")
        first = not self.__sklearn_is_fitted__()
        X, y = validate_data(self, X, y, reset=first, dtype=_FLOATS, y_numeric=True)
        if _weighs_nothing(sample_weight):
            _check_sample_weight(np.add(sample_weight, 1), X)  # for its shape
            return self
        columns = {f"x{index}": column for index, column in enumerate(X.T)}
        weights = _check_sample_weight(sample_weight, X, dtype=np.float64)
        state = Accumulator("y ~ .", weights="w") if first else self.state_.merge()
        state.update({**columns, "y": y, "w": weights}, progress=False)
        formula = None if self.fit_intercept else "y ~ 0 + ."
        coef = elastic_net_path(
            partial(state.state.problem, formula), [self.alpha], self.l1_ratio, False
        ).coef[0]
        self.state_: Accumulator = state
        self.coef_: Floats = coef[-X.shape[1] :].copy()
        self.intercept_ = float(coef[0]) if self.fit_intercept else 0.0
        return self

    def predict(self, X: Any) -> Floats:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=_FLOATS)
        return X @ self.coef_ + self.intercept_  # type: ignore[no-any-return]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "state_")


def _weighs_nothing(sample_weight: Any) -> bool:
    return sample_weight is not None and bool(np.all(np.asarray(sample_weight) == 0))
