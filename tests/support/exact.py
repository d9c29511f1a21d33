"""Least squares in rational arithmetic, fast enough for millions of rows."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

LIMB_BITS = 15
MOST_ROWS = 2 ** (53 - 2 * LIMB_BITS)


class Exact(NamedTuple):
    coef: list
    variances: list
    sse: Fraction

    def digits(self, fit):
        """The fewest correct digits in the coefficients, in the errors, and in the SSE.

        A coefficient's error is relative to the larger of its value and its standard error.
        """
        rows = list(zip(self.coef, self.variances, fit.coef, fit.stderr, strict=True))
        if fit.aliased:
            return 0.0, 0.0, 0.0
        coef = max((Fraction(found) - b) ** 2 / max(b * b, v) for b, v, found, _ in rows)
        stderr = max(abs(Fraction(found) ** 2 / v - 1) / 2 for _, v, _, found in rows)
        errors = math.sqrt(coef), stderr, abs(Fraction(fit.sse) / self.sse - 1)
        return tuple(-math.log10(max(error, 1e-16)) for error in errors)


def solve(columns, y, weights=None):
    """Weights should take few distinct values: the rows of each are summed apart."""
    both, size = [*columns, y], len(columns)
    if weights is None:
        sums = products(both)
    else:
        sums = sum(
            Fraction(w) * products([column[weights == w] for column in both])
            for w in np.unique(weights).tolist()
        )
    rows = np.hstack([sums, np.eye(size + 1, dtype=int).astype(object)])
    for k in range(size):
        rows[k] = rows[k] / rows[k, k]
        for i in set(range(size + 1)) - {k}:
            rows[i] = rows[i] - rows[i, k] * rows[k]
    sse = rows[size, size]
    variances = [rows[k, size + 1 + k] * sse / (len(y) - size) for k in range(size)]
    return Exact(list(rows[:size, size]), variances, sse)


def products(columns):
    """All sums of products. Limbs are so short that float64 sums theirs without rounding."""
    assert len(columns[0]) <= MOST_ROWS
    parts = [(j, *part) for j, column in enumerate(columns) for part in _limbs(column)]
    limbs = np.array([limb for _, _, limb in parts])
    scales = np.full((len(columns), len(parts)), Fraction(0))
    for index, (j, exponent, _) in enumerate(parts):
        scales[j, index] = Fraction(2) ** exponent
    return scales @ (limbs @ limbs.T).astype(np.int64).astype(object) @ scales.T


def _limbs(column):
    """Exponents and small integers for which Σ 2^exponent · integers is the column."""
    if column.dtype == np.int64:
        yield from _limbs((column >> 32 << 32).astype(float))
        column = column & 0xFFFFFFFF
    rest = column.astype(float)
    while rest.any():
        exponent = math.frexp(np.abs(rest).max())[1] - LIMB_BITS
        limb = np.trunc(np.ldexp(rest, -exponent))
        rest -= np.ldexp(limb, exponent)
        yield exponent, limb
