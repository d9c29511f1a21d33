"""A batch: columns as the kernels see them, and which rows count."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.design.expressions.vectors import FLOAT_ROUNDING, Rounding, bits
from streamreg.design.sparse_columns import Nonzeros, SparseColumns
from streamreg.errors import DataError
from streamreg.formula import Expression
from streamreg.kernels.batch_memory import NO_CELLS, UNWEIGHTED, Inputs
from streamreg.kernels.cell_sums import Sparse
from streamreg.kernels.compile import Codes, Floats, Integers, Mask
from streamreg.kernels.inputs import are_ordinary, drop_missing_rows
from streamreg.kernels.tiles import BatchView
from streamreg.sources import Position
from streamreg.sources.arrays import values_view


@dataclass
class Batch:
    data: pa.RecordBatch
    """The columns as they were read."""
    start: Position
    inputs: Inputs
    multiplied: Integers
    """By dense column, the inputs that it multiplies."""
    labels: Mapping[Expression, pa.Array]
    """The values of the categories and fixed effects."""
    rounding: Floats
    """By dense column: the relative error of its stored type, and a row of zeros."""
    keep: Mask
    """The rows that count. Kernels clear it where a number is missing."""
    weights: Floats = field(default_factory=lambda: UNWEIGHTED)
    codes: Codes = field(default_factory=lambda: NO_CELLS)
    """By grouping or fixed effect, and by row: its level's code, once slots have given it one."""
    inherited: Mapping[int, Rounding] = field(default_factory=dict)
    """By dense column, the error that its expression has carried over from stored values."""
    matches: Mask | None = None
    """The rows that pass `where`, if there is one."""
    filtered: int = 0
    """Rows that are ruled out, and so do not count as dropped."""
    outside_domain: int = 0
    weightless: int = 0
    prior: Floats | None = None
    """The weights that the data gave, once working weights have taken their place."""
    tally: Any = None
    """What a `Reweigh` has found in these rows. Moments add these up."""
    sparse: SparseColumns | None = None
    """Columns that `inputs` lacks. The batch then has `nonzeros`, and no `view`."""

    def __len__(self) -> int:
        return len(self.keep)

    def weigh(self, weights: Floats, name: str, are_counts: bool = False) -> None:
        """Set the weights, and leave out the rows where they are zero or NaN."""
        if weights.shape != self.keep.shape:
            raise ValueError(f"{name} must have one weight for each of the {len(self):,} rows.")
        self.weights = np.require(weights, np.float64, ["C", "A", "W"])
        if are_ordinary(self.weights, are_counts):
            return
        self.drop_missing_numbers()
        bad = self.keep & ((weights < 0) | (weights == np.inf))
        wanted = "finite and not negative"
        if are_counts and not bad.any():
            bad = self.keep & (np.floor(weights) < weights)
            wanted = "whole numbers when they are counts"
        if bad.any():
            row = int(bad.argmax())
            raise DataError(
                f"Weights must be {wanted}, but {name} is {weights[row]} "
                f"in {self.start.describe(row)}."
            )
        self.weightless += int(np.count_nonzero(self.keep & (weights == 0)))
        self.keep &= weights > 0

    def set_working(self, column: int, weights: Floats, response: Floats) -> None:
        """Replace the weights, with positive ones, and the dense column of the response."""
        self.prior, self.weights = self.weights, weights
        self.inputs.replace(self.multiplied[column, 0], response)
        self.inherited = {key: each for key, each in self.inherited.items() if key != column}
        self.rounding = self.rounding.copy()
        self.rounding[0, column] = FLOAT_ROUNDING[8]

    @property
    def given_weights(self) -> Floats:
        return self.weights if self.prior is None else self.prior

    def drop_missing_numbers(self) -> None:
        """For what must know of them before the kernels, which find them as they go."""
        drop_missing_rows(self.inputs.table, self.keep)

    def view(self, weighted: bool = True) -> BatchView:
        assert self.sparse is None, "A pass that takes sparse columns must read them as such."
        weights = self.weights if weighted else UNWEIGHTED
        return self.inputs.view(self.multiplied, self.keep, weights, self.codes)

    def nonzeros(self, cells: Sparse, origin: Floats) -> Nonzeros:
        assert self.sparse is not None
        view = self.inputs.view(self.multiplied, self.keep, UNWEIGHTED, self.codes)
        return self.sparse.gathered(view, cells, origin)

    def data_with(self, names: Iterable[str]) -> pa.RecordBatch:
        """`data`, with those of these columns that a sparse matrix holds."""
        return self.sparse.packed.spread(self.data, names) if self.sparse else self.data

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
