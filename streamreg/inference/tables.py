"""Results as Arrow tables."""

from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.sources.arrays import from_numpy, text_array


def table_of(**columns: Any) -> pa.Table:
    """From lists of text, NumPy arrays and Arrow arrays."""

    def to_arrow(column: Any) -> pa.Array:
        if isinstance(column, np.ndarray):
            return from_numpy(column.copy())
        return column if isinstance(column, pa.Array) else text_array(column)

    return pa.Table.from_arrays(list(map(to_arrow, columns.values())), names=list(columns))
