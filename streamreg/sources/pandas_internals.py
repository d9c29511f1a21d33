"""The only uses of pandas' private API. A version that lacks it is slower, and no less right.

The public accessors build a Series, which costs more than fitting a small batch.
"""

# ruff: noqa: SLF001, RUF100

from typing import Any

import numpy as np


def values_of(series: Any) -> Any:
    """The NumPy or extension array of a Series or an Index."""
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array


def column_values(frame: Any, index: int) -> Any:
    try:
        return frame._get_column_array(index)
    except (AttributeError, TypeError):
        return values_of(frame.iloc[:, index])


def single_block(frame: Any) -> tuple[Any, Any] | None:
    """The values and headers of a frame that is known to be one matrix. Headers have `equals`."""
    try:
        if not frame._mgr.is_single_block:
            return None
        headers = frame.columns
        # Arrow compares them much faster.
        in_arrow = getattr(headers._values, "__arrow_array__", None)
    except AttributeError:
        return None
    return frame.to_numpy(), in_arrow() if in_arrow else headers
