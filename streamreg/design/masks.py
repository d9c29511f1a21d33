"""Which rows of a batch can be used."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from streamreg.design.expressions import evaluate
from streamreg.design.expressions.arrow import bits
from streamreg.formula import Expression
from streamreg.kernels.compile import Mask
from streamreg.sources.arrays import view


def matching_rows(where: Expression, data: pa.RecordBatch) -> Mask:
    """Where the condition is neither false nor missing."""
    condition, matches = evaluate(where, data).values, np.ones(data.num_rows, bool)
    if drop_missing(matches, condition):
        matches &= bits(condition, 1)
    return matches


def drop_missing(keep: Mask, array: pa.Array) -> bool:
    """Clear `keep` where the array is null or NaN. Returns whether it has any values."""
    stored, types = array.type, pa.types
    if array.null_count == len(array):
        keep[:] = False
        return False
    if types.is_dictionary(stored) and (
        array.dictionary.null_count or types.is_floating(stored.value_type)
    ):
        return drop_missing(keep, array.dictionary_decode())
    if array.null_count:
        keep &= bits(array, 0)
    if types.is_floating(stored):
        values = view(array, f"f{stored.byte_width}")
        keep &= values == values
    return True
