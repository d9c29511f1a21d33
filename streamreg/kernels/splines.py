"""B-spline bases, by the Cox-de Boor recurrence."""

import numpy as np

from streamreg.kernels.bins import last_at_most
from streamreg.kernels.compile import Floats, kernel


@kernel
def fill_basis(
    knots: Floats, first: int, last: int, x: Floats, local: Floats, basis: Floats
) -> None:
    """basis[k, r] = B-spline k at x[r]. `basis` comes zeroed; `local` holds degree + 1 values.

    Pieces start at knots[first] to knots[last], and the outer two are extrapolated.
    """
    degree = len(local) - 1
    for r in range(len(x)):
        value = x[r]
        piece = last_at_most(knots, first, last, value)

        # Only degree + 1 functions are not zero on a piece; each round raises their degree.
        local[0] = 1.0
        for order in range(degree):
            carried = 0.0
            for k in range(order + 1):
                start, end = knots[piece - order + k], knots[piece + 1 + k]
                share = local[k] / (end - start)
                local[k], carried = carried + (end - value) * share, (value - start) * share
            local[order + 1] = carried

        total = value * 0.0
        for k in range(degree + 1):
            basis[piece - degree + k, r] = local[k]
            total += local[k]
        if not np.isfinite(total):
            for k in range(len(basis)):
                basis[k, r] = np.nan if np.isnan(value) else np.inf
