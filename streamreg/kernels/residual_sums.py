"""Sums over residuals and scores."""

from streamreg.kernels.compile import Floats, Mask, kernel
from streamreg.kernels.simd import LANES, load, multiply_add, splat, total


@kernel
def add_powers(values: Floats, centre: float, copies: Floats, out: Floats) -> None:
    """out[k] += Σᵣ copies[r] · (values[r] − centre)ᵏ, for k from 0 to 4"""
    count = first = second = third = fourth = 0.0
    for r in range(len(values)):
        value = values[r] - centre
        squares = copies[r] * value * value
        count += copies[r]
        first += copies[r] * value
        second += squares
        third += squares * value
        fourth += squares * value * value
    for k, each in enumerate((count, first, second, third, fourth)):
        out[k] += each


@kernel
def lagged_products(values: Floats, out: Floats) -> None:
    """out[k] = Σᵣ values[r] · values[r + k], over the rows that have every lag."""
    count = len(values) - len(out) + 1
    whole = count // LANES * LANES
    for k in range(len(out)):
        sums = splat(0.0, LANES)
        for r in range(0, whole, LANES):
            sums = multiply_add(load(values, r), load(values, r + k), sums)
        out[k] = total(sums)
        for r in range(whole, count):
            out[k] += values[r] * values[r + k]


@kernel
def add_curvature(
    index: Floats, shift: float, residual: Floats, weights: Floats, columns: Floats, out: Floats
) -> None:
    """For a = (t + shift) · t and b = a · t, where t is the index: the columns w·a and w·b.

    out[0] += Σ w·a · (a, b, residual), and out[1] the same for b. Rows with NaN count as zero.
    """
    aa = ab = bb = ae = be = 0.0
    for r in range(len(index)):
        used = residual[r] == residual[r]
        t, w, e = (index[r], weights[r], residual[r]) if used else (0.0, 0.0, 0.0)
        a = (t + shift) * t
        b = a * t
        columns[0, r], columns[1, r] = w * a, w * b
        aa += w * a * a
        ab += w * a * b
        bb += w * b * b
        ae += w * a * e
        be += w * b * e
    for k, each in enumerate((aa, ab, ae, ab, bb, be)):
        out[k // 3, k % 3] += each


@kernel
def moving_sums(rows: Floats, out: Floats) -> None:
    """out[k, t] = Σ rows[k, t : t + length], for the length that makes `out` end with `rows`."""
    lags = rows.shape[1] - out.shape[1]
    for k in range(len(rows)):
        leaving, entering, sums = rows[k], rows[k, lags:], out[k]
        running = 0.0
        for t in range(lags):
            running += leaving[t]
        for t in range(len(sums)):
            sums[t] = running + entering[t]
            running += entering[t] - leaving[t]


@kernel
def sum_of_squares(values: Floats, weights: Floats, keep: Mask) -> float:
    """Σ weights · values² over the rows that are kept. Empty weights count as 1."""
    even = odd = 0.0
    for r in range(len(values)):
        square = values[r] * values[r] * (weights[r] if len(weights) else 1.0)
        even, odd = odd, even + (square if keep[r] else 0.0)
    return even + odd
