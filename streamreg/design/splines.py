"""The columns of `bs`."""

import numpy as np

from streamreg.formula import Spline
from streamreg.kernels.compile import Floats
from streamreg.kernels.splines import fill_basis


def spline_basis(spline: Spline, x: Floats) -> Floats:
    """The columns of a frozen spline, one to a row. Past the bounds the end pieces go on.

    NaN gives NaN, and a value too large to evaluate gives infinity.
    """
    lower, upper, degree = spline.lower_bound, spline.upper_bound, spline.degree
    assert spline.knots is not None and lower is not None and upper is not None
    knots = np.array([lower] * (degree + 1) + list(spline.knots) + [upper] * (degree + 1), float)
    # The outer pieces are never empty ones, even where knots lie on the bounds.
    first, last = np.searchsorted(knots, lower, "right") - 1, np.searchsorted(knots, upper) - 1
    basis = np.zeros((len(knots) - degree - 1, len(x)))
    fill_basis(knots, int(first), int(last), np.array(x, float), np.empty(degree + 1), basis)
    return basis if spline.include_intercept else basis[1:]
