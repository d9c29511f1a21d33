"""Whether float64 sums of products keep ten digits, even where their errors do not average out.

An error in the sums reaches a coefficient divided by √(λₓ·λ), where λ is the smallest eigenvalue
of the scaled matrix and λₓ that of its predictors. So λₓ·λ must be at least 10⁻⁴.
"""

import numpy as np

from streamreg.kernels.compile import Floats, helper, inline
from streamreg.kernels.intrinsics import clear, lane
from streamreg.kernels.tile_products import HEIGHT, WIDTH, block_products, inner

LEAST, MODERATE, AMPLE = 1e-3, 1e-2, 1e-1
_PANEL = 32  # rows of the factor that stay in the second-level cache together


@helper
def is_well_conditioned(sums: Floats, columns: int, response: int, factor: Floats) -> bool:
    """Whether λ > MODERATE, or else λ > LEAST and λₓ > AMPLE."""
    if factorize(sums, columns, MODERATE, -1, factor):
        return True
    return factorize(sums, columns, LEAST, -1, factor) and factorize(
        sums, columns, AMPLE, response, factor
    )


@helper
def factorize(sums: Floats, columns: int, margin: float, skipped: int, factor: Floats) -> bool:
    """Whether sums − margin · diag(sums), less one column, has a Cholesky factor.

    The factor's diagonal is stored inverted, with 0 for a column that is left out.
    """
    for panel in range(0, columns, _PANEL):
        end = min(panel + _PANEL, columns)
        for i in range(panel, end):
            clear(factor[i], end)
        for j in range(0, end, WIDTH):
            for i in range(max(panel, j), end, HEIGHT):
                known = block_products(factor, i, factor, j, j, (0, 0))
                for row in range(i, min(i + HEIGHT, end)):
                    # A constant column was summed without error.
                    if row == skipped or sums[row, row] == 0:
                        continue
                    for column in range(j, min(j + WIDTH, row + 1)):
                        left = sums[row, column] - lane(known, (row - i) * WIDTH + column - j)
                        if not _complete(factor, row, column, left, sums[row, row], margin):
                            return False
    return True


@inline
def _complete(factor: Floats, i: int, j: int, left: float, square: float, margin: float) -> bool:
    """Set an entry of the factor, given what the earlier blocks leave of it."""
    for k in range(j - j % WIDTH, j):
        left -= factor[i, k] * factor[j, k]
    if j < i:
        factor[i, j] = left * factor[j, j]
        return True
    # The constant's share depends on the origin, and is no sign of collinearity.
    left -= square * (margin if i else LEAST)
    factor[i, i] = 1 / np.sqrt(left)
    return left > 0


@inline
def solve(factor: Floats, columns: int, right: Floats, out: Floats) -> float:
    """out = (L·Lᵀ)⁻¹ · right, for the factor L. Returns rightᵀ · out, the explained square."""
    clear(out, columns)
    explained = 0.0
    for i in range(columns):
        out[i] = (right[i] - inner(factor[i], out, i)) * factor[i, i]
        explained += out[i] * out[i]
    for i in range(columns - 1, -1, -1):
        out[i] = coefficient = out[i] * factor[i, i]
        for j in range(i):
            out[j] -= coefficient * factor[i, j]
    return explained
