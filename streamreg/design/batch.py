"""A batch: columns as the kernels see them, and which rows count."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from streamreg.design.expressions import evaluate
from streamreg.design.expressions.conversion import bits
from streamreg.design.expressions.vectors import Rounding
from streamreg.formula import Expression
from streamreg.kernels import inputs as columns
from streamreg.kernels.cell_sums import Sparse
from streamreg.kernels.compile import Codes, Floats, Integers, Mask
from streamreg.kernels.tiles import BatchView
from streamreg.sources import Position
from streamreg.sources.arrays import values_view

UNWEIGHTED = np.empty(0)
NO_CELLS = np.empty((0, 0), np.int32)
NO_CATEGORIES = Sparse(np.empty((0, 3), np.int64), np.empty((0, 1), np.int64))


@dataclass
class Batch:
    inputs: Integers
    products: Integers
    weights: Floats
    keep: Mask
    labels: Mapping[Expression, pa.Array]
    rounding: Floats
    """The relative, then the absolute error of its stored type, by dense column."""
    start: Position
    memory: object
    """What `inputs` points into."""
    matches: Mask | None = None
    """The rows that pass `where`, if there is one."""
    filtered: int = 0
    """Rows that `where` rules out."""
    outside_domain: int = 0
    weightless: int = 0
    inherited: Mapping[int, Rounding] = field(default_factory=dict)
    """By dense column, the error that its expression has carried over from stored values."""

    def rounding_of_kept(self) -> Floats:
        """By dense column: the relative error, and the root mean square of the absolute one."""
        result = self.rounding.copy() if self.inherited else self.rounding
        for column, (relative, absolute) in self.inherited.items():
            if np.size(absolute) > 1:
                weights = self.weights[self.keep] if len(self.weights) else None
                kept = absolute if self.keep.all() else absolute[self.keep]
                with np.errstate(all="ignore"):
                    absolute = np.sqrt(np.average(np.square(kept), weights=weights))
            result[0, column] = max(result[0, column], relative)
            result[1, column] = np.nan_to_num(absolute, posinf=0.0).item()
        return result

    def view(self, cells: Codes = NO_CELLS, weights: Floats | None = None) -> BatchView:
        chosen = self.weights if weights is None else weights
        return BatchView(self.inputs, self.products, chosen, self.keep, cells)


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
        values = values_view(array, f"f{stored.byte_width}")
        keep &= values == values
    return True


def frame_of(values: Floats, keep: Mask) -> BatchView:
    """A frame whose column j > 0 is values[j], which the caller must keep alive."""
    inputs = np.zeros((len(values) - 1, columns.FIELDS), np.int64)
    inputs[:, columns.DIVISOR] = inputs[:, columns.STRIDE] = 1
    inputs[:, columns.ADDRESS] = values.ctypes.data + values.strides[0] * np.arange(1, len(values))
    return BatchView(inputs, np.arange(-1, len(inputs)).reshape(-1, 1), UNWEIGHTED, keep, NO_CELLS)
