"""What `kernels.row_values` finds for dense rows, at a cost that follows a sparse one's entries."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence

import numpy as np

from streamreg.design import Batch
from streamreg.kernels import sparse_rows as kernels
from streamreg.kernels.accumulate import FEW_ROWS
from streamreg.kernels.cell_sums import Sparse
from streamreg.kernels.compile import Codes, Floats, Integers
from streamreg.kernels.row_values import Picks, QuadraticForm
from streamreg.moments import Products

NO_ROWS, NO_DIRECTIONS = np.empty(0, np.int64), np.empty((2, 0, 1))
_CANCELLATION = 1e3  # beyond which a row's quadratic form is found from its factor
_DENSE_VALUES = 1 << 21
_MULTIPLIED: dict[int, Floats] = {}


def most_rows(slots: int) -> int:
    """To work on at once, where each has a value for every slot."""
    return max(_DENSE_VALUES // slots, FEW_ROWS)


def slice_rows(rows: Integers, slots: int) -> Iterator[Integers]:
    step = most_rows(slots)
    return (rows[start : start + step] for start in range(0, len(rows), step))


class SparseOperands:
    """It has the methods of `Operands`."""

    def __init__(self, batch: Batch, cells: Sparse, origin: Floats, slots: int) -> None:
        self._batch, self._cells, self._columns, self._size = batch, cells, len(origin), slots
        self._nonzeros = batch.nonzeros(cells, origin)
        self.matrix = self._nonzeros.matrix(slots)
        """By row and slot."""

    def evaluate(
        self,
        directions: Floats = NO_DIRECTIONS,
        exact: bool = False,
        form: QuadraticForm | None = None,
        columns: Sequence[int] = (),
        rows: Integers = NO_ROWS,
    ) -> tuple[Floats, Floats, Picks]:
        keep, projected = self._batch.keep, self._project(directions, exact)
        projected[np.isnan(projected)] = np.inf  # An infinite row must not pass for a missing one.
        projected[:, ~keep] = np.nan
        squares = np.where(keep, self._quadratic(form), np.nan) if form else np.empty(0)
        chosen = np.array(columns, np.int64)
        by_column, by_row = np.empty((0, len(keep))), np.empty((self._columns, 0))
        if len(chosen):
            by_column = self.matrix[:, chosen].toarray(order="F").T
        if len(rows):
            by_row = self.matrix[rows][:, : self._columns].toarray(order="F").T
        return projected, squares, Picks(chosen, rows, by_column, by_row)

    def _project(self, directions: Floats, exact: bool) -> Floats:
        projected = np.empty((directions.shape[1], len(self._batch)))
        if exact:
            kernels.project_exactly(self._nonzeros.rows, directions, projected)
        elif len(projected):
            projected[:] = (self.matrix @ directions[0, :, : self._size].T).T
        return projected

    def _quadratic(self, form: QuadraticForm) -> Floats:
        with np.errstate(all="ignore"):
            result, terms = self._multiply_out(form)
            for rows in slice_rows(np.flatnonzero(terms > _CANCELLATION * result), self._size):
                result[rows] = self._from_factor(form, rows)
        return result

    def _multiply_out(self, form: QuadraticForm) -> tuple[Floats, Floats]:
        """By row, the form and the size of the terms that cancel in it."""
        found = np.empty((2, len(self._batch)))
        kernels.quadratic(self._nonzeros.rows, multiplied_out(form), found)
        return found[0], found[1]

    def _from_factor(self, form: QuadraticForm, rows: Integers) -> Floats:
        own, size = self.matrix[rows], self._size
        among_cells = own.multiply(own @ form.among_cells[:size, :size]).sum(axis=1)
        return np.square(own @ form.triangle[:, :size].T).sum(axis=1) + among_cells  # type: ignore[no-any-return]

    def cross(self, vectors: Floats, out: Floats) -> None:
        out[:, : self._size] += np.where(self._batch.keep, vectors, 0.0) @ self.matrix

    def cross_by_group(self, vector: Floats, groups: Codes, out: Floats) -> None:
        vector = np.where(self._batch.keep, vector, 0.0)
        kernels.add_by_group(self._nonzeros.rows, vector, groups, out)

    def project_by_group(self, directions: Floats, groups: Codes) -> Floats:
        found = np.empty(len(groups))
        kernels.project_by_group(self._nonzeros.rows, groups, directions, found)
        return found

    def add_products(self, weights: Floats, products: Products) -> None:
        products.add_sparse(self._batch, weights, self._cells)


def multiplied_out(form: QuadraticForm) -> Floats:
    """It is kept while the form lives."""
    if (key := id(form.triangle)) not in _MULTIPLIED:
        _MULTIPLIED[key] = form.triangle.T @ form.triangle + form.among_cells
        weakref.finalize(form.triangle, _MULTIPLIED.pop, key, None)
    return _MULTIPLIED[key]
