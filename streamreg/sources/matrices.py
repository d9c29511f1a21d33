"""The pair `(X, y)`, whose matrix usually lies by rows where kernels want columns."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.sources.arrays import from_numpy, record_batch, to_arrow
from streamreg.sources.memory import ColumnsSource, Cutter, StridedCutter

_TRANSPOSE_BYTES = 256 << 10


class MatrixSource(ColumnsSource):
    """`(X, y)`, as the columns x0, x1, ... and y."""

    def __init__(self, matrix: NDArray[Any], response: Any) -> None:
        rows, width = matrix.shape
        names = [*(f"x{index}" for index in range(width)), "y"]
        super().__init__(names, self._column, rows, len(names))
        self._matrix = matrix
        self._response = response
        self._by_rows = type(matrix) is np.ndarray and matrix.flags.c_contiguous

    def _column(self, index: int) -> Any:
        return self._matrix[:, index] if index < self._matrix.shape[1] else self._response

    def cutter(self, columns: list[str]) -> Cutter:
        matrix, most = self._matrix, 2 * len(columns) >= len(self.names)
        if not (self._by_rows and matrix.dtype.kind in "iuf" and most):
            return super().cutter(columns)

        def cut(start: int, stop: int) -> Iterable[pa.RecordBatch]:
            rows = stop - start
            stacked = from_numpy(_transposed(matrix[start:stop]).ravel())
            arrays = [
                to_arrow(self._response[start:stop], name)
                if name == "y"
                else stacked.slice(int(name[1:]) * rows, rows)
                for name in columns
            ]
            return [record_batch(arrays, columns, rows)]

        return cut

    def strided(self, columns: list[str]) -> StridedCutter | None:
        matrix, width = self._matrix, self._matrix.shape[1]
        response = self._response
        if not self._by_rows or not matrix.dtype == getattr(response, "dtype", None) == np.float64:
            return None
        schema, flat = pa.schema((name, pa.float64()) for name in columns), matrix.ravel()

        def cut(start: int, stop: int) -> Iterable[pa.RecordBatch]:
            arrays = [
                to_arrow(response[start:stop], name)
                if name == "y"
                else from_numpy(flat[start * width + int(name[1:]) :]).slice(0, stop - start)
                for name in columns
            ]
            return [pa.RecordBatch.from_arrays(arrays, schema=schema)]

        return StridedCutter(cut, [1 if name == "y" else width for name in columns])


def _transposed(matrix: NDArray[Any]) -> NDArray[Any]:
    """A copy made in tiles that fit the cache, so memory is read once and not once a column."""
    rows, width = matrix.shape
    step = max(_TRANSPOSE_BYTES // max(width * matrix.itemsize, 1), 64)
    result = np.empty((width, rows), matrix.dtype)
    for start in range(0, rows, step):
        result[:, start : start + step] = matrix[start : start + step].T
    return result
