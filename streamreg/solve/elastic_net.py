"""The exact minimum of ½‖y − X·b‖² + Σ l1ⱼ·|bⱼ| + ½ Σ l2ⱼ·bⱼ², for a small X with unit columns.

Once the signs of b are known this is least squares. So each round finds the minimum among vectors
with the present signs, by QR, and then lets in the coefficients that should not be zero, by one
step of coordinate descent each. The objective falls in every round, so no set of signs returns.
Unlike coordinate descent alone, this is not slowed by correlated columns.
"""

import numpy as np

from streamreg.errors import ModelError
from streamreg.kernels.compile import Floats, Integers

_ROUNDS = 1000
_SLOPE_ROUNDING = 2.0**-47  # relative to the terms that cancel in a slope
_LEAST_RIDGE = 2.0**-100  # below rounding, but keeps the triangle of collinear columns invertible


class ElasticNet:
    def __init__(self, x: Floats, y: Floats) -> None:
        self._x, self._y = x, y
        self._last: tuple[object, Floats] = None, np.empty(0)
        """The latest triangle, since along a path the same columns stay for many alphas."""

    def minimize(self, l1: Floats, l2: Floats, start: Floats) -> Floats:
        x, y, b = self._x, self._y, start.copy()
        if not l1.any():
            return _unconstrained(self._triangle(np.arange(len(b)), l2), l1)
        for _ in range(_ROUNDS):
            self._settle(l1, l2, b)
            residual = y - x @ b
            slack = _SLOPE_ROUNDING * (np.linalg.norm(y) + np.abs(b).sum())
            excess = np.where(b == 0, np.abs(residual @ x) - l1, 0.0)
            if not (wanted := np.count_nonzero(excess > slack)):
                return b
            for j in np.argsort(-excess, kind="stable")[:wanted]:
                slope = residual @ x[:, j]
                b[j] = np.sign(slope) * max(abs(slope) - l1[j], 0.0) / (1 + l2[j])
                residual -= b[j] * x[:, j]
        raise ModelError(
            f"The penalized fit did not converge in {_ROUNDS:,} rounds. "
            "Raise alpha, or remove terms that are nearly collinear."
        )

    def _settle(self, l1: Floats, l2: Floats, b: Floats) -> None:
        """Move b to the minimum for its signs. A coefficient that reaches zero on the way stays."""
        from scipy.linalg import qr_delete

        active: Integers = np.flatnonzero(b)
        triangle = self._triangle(active, l2[active])
        while len(active):
            now = b[active]
            target = _unconstrained(triangle, l1[active] * np.sign(now))
            crossing = np.flatnonzero(np.sign(now) * target <= 0)
            if not len(crossing):
                b[active] = target
                return
            shares = np.abs(now[crossing]) / np.abs(now - target)[crossing]
            b[active] += shares.min() * (target - now)
            b[active[crossing[shares.argmin()]]] = 0.0
            for gone in np.flatnonzero(np.sign(now) * b[active] <= 0)[::-1]:
                b[active[gone]], active = 0.0, np.delete(active, gone)
                triangle = qr_delete(np.eye(len(triangle)), triangle, gone, which="col")[1][:-1]

    def _triangle(self, active: Integers, l2: Floats) -> Floats:
        """The R factor of [X, y], with the squared penalty as further rows."""
        if (key := (active.tobytes(), l2.tobytes())) != self._last[0]:
            penalty = np.diag(np.sqrt(np.append(np.maximum(l2, _LEAST_RIDGE), 0.0)))
            rows = np.vstack([np.column_stack([self._x[:, active], self._y]), penalty])
            self._last = key, np.asarray(np.linalg.qr(rows, mode="r"))
        return self._last[1]


def _unconstrained(triangle: Floats, pull: Floats) -> Floats:
    """The minimum of the squares plus pull · b."""
    from scipy.linalg.blas import dtrsv  # without the checks, which take ten times as long

    factor, coordinates = np.asfortranarray(triangle[:-1, :-1]), triangle[:-1, -1]
    return dtrsv(factor, coordinates - dtrsv(factor, pull, trans=True))  # type: ignore[no-any-return]
