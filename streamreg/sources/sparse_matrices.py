"""SciPy's sparse matrices, as `(X, y)` or as a column of vectors in a dict."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.errors import DataError
from streamreg.sources.arrays import field_of, from_numpy, record_batch
from streamreg.sources.base import Request
from streamreg.sources.list_columns import Packed, element_name
from streamreg.sources.memory import ColumnsSource, Cutter, MemorySource

_NUMBERS_AN_ENTRY = 4  # with its index, as it is stored and as it is gathered


def is_sparse(data: object) -> bool:
    return (sparse := sys.modules.get("scipy.sparse")) is not None and sparse.issparse(data)


class SparseColumn:
    """A matrix whose slices are dense."""

    def __init__(self, matrix: Any, name: str) -> None:
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise DataError(f"{name} must be a sparse matrix of real numbers, not {matrix!r}.")
        self.matrix = matrix.tocsr()

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def __getitem__(self, rows: slice) -> Any:
        return self.matrix[rows].toarray()

    def rows(self, start: int, stop: int) -> Any:
        part = self.matrix[start:stop]
        if not part.has_canonical_format:
            part = part.copy()
            part.sum_duplicates()
        return part


@dataclass(eq=False, repr=False)
class SparseSource(MemorySource):
    """A pass gets the matrix as it is if it can take that, and else a batch at a time as dense."""

    is_sparse = True

    column: SparseColumn
    others: Mapping[str, Any]
    vector: str = ""
    """The matrix's name among `others`. Without one, its columns are x0, x1, and so on."""

    def __post_init__(self) -> None:
        width = 0 if self.vector else self.column.matrix.shape[1]
        self._places = {f"x{index}": index for index in range(width)}
        self.size, self.names = len(self.column), [*self._places, *self.others]

    def stored_schema(self) -> pa.Schema:
        return self._stored

    @cached_property
    def _stored(self) -> pa.Schema:
        kind = from_numpy(self.column.matrix.data[:0]).type
        others = (
            field_of(column[:1] if isinstance(column, SparseColumn) else column, name)
            for name, column in self.others.items()
        )
        return pa.schema([*((name, kind) for name in self._places), *others])

    def _held(self, request: Request) -> frozenset[str]:
        names = [self.vector] if self.vector else self._places
        return request.sparse.intersection(names, request.columns)

    def width(self, request: Request) -> int:
        """Long batches spread what each costs for every column, level or pair of columns."""
        if not (held := self._held(request)):
            return super().width(request)
        matrix = self.column.matrix
        if self.vector:
            held = request.sparse & {element_name(self.vector, j) for j in range(matrix.shape[1])}
        entries = _NUMBERS_AN_ENTRY * int(matrix.nnz) // max(self.size, 1)
        return max(super().width(request) - len(held), 1) + entries

    def reader(self, request: Request) -> Cutter:
        if not (held := self._held(request)):
            return super().reader(request)
        dense = {name: use for name, use in request.columns.items() if name not in held}
        cut_dense = super().reader(replace(request, columns=dense))

        def cut(start: int, stop: int) -> Iterable[pa.RecordBatch]:
            (data,) = cut_dense(start, stop)
            return [Packed.added_to(data, self.column.rows(start, stop), self.vector)]

        return cut

    def cutter(self, columns: list[str]) -> Cutter:
        own = [name for name in columns if name in self._places]
        places = np.array([self._places[name] for name in own], np.int64)
        names = [name for name in columns if name not in self._places]
        others = [self.others[name] for name in names]
        cut_rest = ColumnsSource(names, others.__getitem__, self.size, len(names)).cutter(names)

        def cut(start: int, stop: int) -> Iterable[pa.RecordBatch]:
            (rest,) = cut_rest(start, stop)
            arrays = dict(zip(rest.schema.names, rest.columns, strict=True))
            if own:
                dense = self.column.matrix[start:stop][:, places].toarray(order="F")
                arrays.update(zip(own, map(from_numpy, dense.T), strict=True))
            return [record_batch([arrays[name] for name in columns], columns, stop - start)]

        return cut
