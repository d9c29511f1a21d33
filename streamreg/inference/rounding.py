"""How much of a column may be rounding error, which decides when it is aliased."""

import numpy as np

from streamreg.design.layout import ARGUMENT
from streamreg.formula import Powers
from streamreg.kernels.compile import Floats
from streamreg.statistics.moments import Moments

# Of a column's norm about its mean. A stored difference of two amounts has the rounding errors of
# the amounts, of which its own type says nothing.
_HIDDEN = 1e-11


def rounding_of_dense(moments: Moments, mean_squares: Floats) -> Floats:
    """By dense column: its relative and its absolute error, then two shares of its spread.

    The shares give HIDDEN and MOST_HIDDEN, as `kernels.orthogonalize` describes them.
    """
    layout, (relative, absolute) = moments.layout, moments.rounding.copy()
    powers = {
        each.factor.name for each in layout.inputs if isinstance(each.factor.transform, Powers)
    }
    # Powers are formed in double-double, so nothing is hidden in how they differ.
    may_hide = np.array([powers.isdisjoint(dict(product)) for product in layout.products])
    hidden = _HIDDEN * (may_hide & (relative > 0))
    shares = absolute / np.sqrt(np.where(mean_squares > 0, mean_squares, np.inf))
    for column, product in enumerate(layout.products):
        if len(product) > 1:
            alone = [layout.column_of[key,] for key in product if key[1] == ARGUMENT]
            if len(set(product)) > 1:
                relative[column] = relative[[column, *alone]].max()
            relative[column] += shares[alone].sum()
    return np.stack([relative, absolute, hidden, _HIDDEN * may_hide])


def rounding_of_slots(
    moments: Moments, weights: Floats, totals: Floats, squares: Floats
) -> tuple[Floats, Floats]:
    """From each slot's sums about its origin: its sum of squares about zero, and its rounding."""
    dense, count = moments.slots.table[:, 0], len(moments.origin)
    origins = moments.origin[dense]
    raw = np.abs(squares + origins * (2 * totals + origins * weights))
    centred = squares - totals * (totals / np.where(weights > 0, weights, np.inf))
    relative, absolute, *shares = rounding_of_dense(moments, raw[:count] / (raw[0] or 1.0))[
        :, dense
    ]
    known = relative * np.sqrt(raw) + absolute * np.sqrt(np.abs(weights))
    return raw, np.column_stack([known, *(shares * np.sqrt(np.maximum(centred, 0)))])
