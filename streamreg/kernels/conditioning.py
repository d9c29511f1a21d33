"""Whether float64 sums of products keep ten digits, even where their errors do not average out.

An error in the sums reaches a coefficient divided by √(λₓ·λ), where λ is the smallest eigenvalue
of the scaled matrix and λₓ that of its predictors. So λₓ·λ must be at least 10⁻⁴.
"""

from streamreg.kernels.compile import Floats, helper
from streamreg.kernels.vectors import LANES, load, multiply_add, round_up, store

LEAST, MODERATE, AMPLE = 1e-3, 1e-2, 1e-1


@helper
def is_well_conditioned(sums: Floats, columns: int, response: int, factor: Floats) -> bool:
    if _exceeds(sums, columns, MODERATE, -1, factor):
        return True
    return _exceeds(sums, columns, LEAST, -1, factor) and _exceeds(
        sums, columns, AMPLE, response, factor
    )


@helper
def _exceeds(sums: Floats, columns: int, margin: float, skipped: int, factor: Floats) -> bool:
    """Whether sums − margin · diag(sums), less one column, has a factorization UᵀDU with D > 0."""
    end = round_up(columns, LANES)
    for i in range(columns):
        row, first = factor[i], i - i % LANES
        for j in range(first, end):
            row[j] = sums[j, i] if i <= j < columns else 0.0
        if i == skipped or sums[i, i] == 0:  # A constant column was summed without error.
            row[i] = 0.0
            continue
        # The constant's share depends on the origin, and is no sign of collinearity.
        row[i] *= 1 - (margin if i else LEAST)
        for k in range(i):
            share = -factor[k, i] * factor[k, k]
            for j in range(first, end, LANES):
                store(row, j, multiply_add(load(factor[k], j), share, load(row, j)))
        if not row[i] > 0:
            return False
        row[i] = 1 / row[i]
    return True
