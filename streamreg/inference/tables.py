"""Results as Arrow tables."""

from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.kernels.compile import Integers
from streamreg.sources.arrays import from_numpy, text_array


def table_of(**columns: Any) -> pa.Table:
    """From lists of text, NumPy arrays and Arrow arrays."""

    def to_arrow(column: Any) -> pa.Array:
        if isinstance(column, np.ndarray):
            return from_numpy(column.copy())
        return column if isinstance(column, pa.Array) else text_array(column)

    return pa.Table.from_arrays(list(map(to_arrow, columns.values())), names=list(columns))


def sorted_rows(table: pa.Table) -> Integers:
    """The order of the rows by each column in turn."""
    import pyarrow.compute as pc

    keys = [(pc.field(index), "ascending") for index in range(table.num_columns)]
    return np.from_dlpack(pc.sort_indices(table, keys)).astype(np.int64)
