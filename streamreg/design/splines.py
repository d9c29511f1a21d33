"""B-spline bases, by the Cox-de Boor recurrence."""

import numpy as np
from numpy.typing import NDArray

from streamreg.formula import Spline


def spline_basis(spline: Spline, x: NDArray[np.float64]) -> NDArray[np.float64]:
    """The columns of a frozen spline, one to a row. Past the bounds the end pieces go on.

    NaN gives NaN, and a value too large to evaluate gives infinity.
    """
    lower, upper, degree = spline.lower_bound, spline.upper_bound, spline.degree
    assert spline.knots is not None and lower is not None and upper is not None
    x = np.asarray(x, np.float64)
    knots = np.array([lower] * (degree + 1) + list(spline.knots) + [upper] * (degree + 1))
    # Each x belongs to the piece that starts at knots[piece], which is never an empty one.
    first, last = np.searchsorted(knots, lower, "right") - 1, np.searchsorted(knots, upper) - 1
    piece = np.clip(np.searchsorted(knots, x, "right") - 1, first, last)

    with np.errstate(all="ignore"):
        starts = [knots[piece - step] for step in range(degree)]
        ends = [knots[piece + 1 + step] for step in range(degree)]
        behind, ahead = [x - start for start in starts], [end - x for end in ends]
        # Only degree + 1 functions are not zero on a piece; each round raises their degree.
        local = [np.ones(len(x))]
        for order in range(degree):
            raised = [np.zeros(len(x))]
            for index, function in enumerate(local):
                share = function / (ends[index] - starts[order - index])
                raised[-1] += ahead[index] * share
                raised.append(behind[order - index] * share)
            local = raised
        unusable = ~(np.isfinite(sum(local)) & np.isfinite(x))

    basis = np.zeros((len(knots) - degree - 1, len(x)))
    places = (piece - degree) * len(x) + np.arange(len(x))
    for index, function in enumerate(local):
        basis[index:].reshape(-1)[places] = function
    basis[:, unusable] = np.where(np.isnan(x[unusable]), np.nan, np.inf)
    return basis if spline.include_intercept else basis[1:]
