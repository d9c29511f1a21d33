"""Sparse rows less their fixed effects, which would be dense, and so are kept as two parts.

A row is z − Σ v · effects[level], over each effect and slope. What is linear in that is found for
z from its entries, and for the effects once for each level.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from streamreg.effects import Absorbed
from streamreg.kernels import sparse_rows as kernels
from streamreg.kernels.batch_memory import reweighted, view_of_matrix
from streamreg.kernels.cell_sums import NO_CATEGORIES
from streamreg.kernels.compile import Codes, Floats, Integers
from streamreg.kernels.row_values import QuadraticForm
from streamreg.moments import Products
from streamreg.solve.sparse_operands import SparseOperands, multiplied_out, slice_rows

_REMEMBERED = 8


class ByLevel:
    """What the batches of a pass share: the values of each level's effects in some directions."""

    def __init__(self, absorbed: Absorbed) -> None:
        self.absorbed = absorbed
        self.tables = [*absorbed.effects, *(slope.effects for slope in absorbed.slopes)]
        self.cancels = False
        """Whether sums of products would lose too many digits if the parts were summed apart."""
        self._known: deque[tuple[Floats, list[Floats]]] = deque(maxlen=_REMEMBERED)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_known": deque(maxlen=_REMEMBERED)}

    def along(self, directions: Floats) -> list[Floats]:
        """By table, level and direction."""
        return self._found(directions, lambda a: a[:, 1:] @ directions[:, 1 : a.shape[1]].T)

    def squares(self, weights: Floats) -> list[Floats]:
        """By table and level, with a weight for each slot."""
        own = weights[1 : self.tables[0].shape[1]]
        return self._found(weights, lambda a: np.einsum("ls,ls,s->l", a[:, 1:], a[:, 1:], own))

    def _found(self, key: Floats, compute: Callable[[Floats], Floats]) -> list[Floats]:
        for known, found in list(self._known):
            if np.array_equal(known, key):
                return found
        self._known.append((key.copy(), found := list(map(compute, self.tables))))
        return found


class LessEffects(SparseOperands):
    def __init__(
        self,
        stored: SparseOperands,
        by_level: ByLevel,
        levels: Codes,
        variables: Mapping[int, Floats],
    ) -> None:
        """`variables` has the slot of each slope."""
        vars(self).update(vars(stored))
        self._by_level, absorbed, keep = by_level, by_level.absorbed, self._batch.keep
        self._codes = [*levels, *(levels[slope.effect] for slope in absorbed.slopes)]
        factors = [1.0] * len(levels) + [s.variable(levels, variables) for s in absorbed.slopes]
        self._factors = [np.where(keep, each, 0.0) for each in factors]
        if absorbed.carrier:
            rows = self._nonzeros.rows
            values = np.where(rows.slots == absorbed.carrier, [[1.0], [0.0]], rows.values)
            self._nonzeros = self._nonzeros._replace(rows=rows._replace(values=values))
            self.matrix = self._nonzeros.matrix(self._size)

    def _parts(self, tables: list[Floats]) -> Iterator[tuple[Codes, Floats, Floats]]:
        return zip(self._codes, self._factors, tables, strict=True)

    def _project(self, directions: Floats, exact: bool) -> Floats:
        projected = super()._project(directions, exact)
        if len(projected):
            for codes, factors, values in self._parts(self._by_level.along(directions[0])):
                with np.errstate(invalid="ignore"):
                    projected -= values[codes].T * factors
        return projected

    def _multiply_out(self, form: QuadraticForm) -> tuple[Floats, Floats]:
        result, terms = super()._multiply_out(form)
        matrix, by_level, found = multiplied_out(form), self._by_level, np.empty(len(result))
        images = by_level.along(matrix)
        for codes, factors, squares in self._parts(by_level.squares(matrix.diagonal())):
            terms += factors**2 * squares[codes]
        for codes, factors, image in self._parts(images):
            kernels.project_by_group(self._nonzeros.rows, codes, image, found)
            result -= 2 * factors * found
        for i, j in combinations_with_replacement(range(len(images)), 2):
            keys = self._codes[i].astype(np.int64) << 32 | self._codes[j]
            pairs, places = np.unique(keys, return_inverse=True)
            kernels.multiply_levels(by_level.tables[i], images[j], pairs, found)
            result += (1 + (i != j)) * self._factors[i] * self._factors[j] * found[places]
        return result, terms

    def _from_factor(self, form: QuadraticForm, rows: Integers) -> Floats:
        return np.square(self._dense(rows) @ form.triangle[:, : self._size].T).sum(axis=1)  # type: ignore[no-any-return]

    def cross(self, vectors: Floats, out: Floats) -> None:
        super().cross(vectors, out)
        for vector, own in zip(vectors, out, strict=True):
            self._subtract(vector, np.zeros(len(vector), np.int32), own[None])

    def cross_by_group(self, vector: Floats, groups: Codes, out: Floats) -> None:
        super().cross_by_group(vector, groups, out)
        self._subtract(vector, groups, out)

    def add_products(self, weights: Floats, products: Products) -> None:
        """For rows Z − D·A, that is ZᵀW·Z less the symmetric part of AᵀDᵀW·(2Z − D·A).

        The second costs a product of two dense rows for each level that the batch has.
        """
        keep, size = self._batch.keep, self._size
        weights = np.where(keep, weights if len(weights) else 1.0, 0.0)
        used = np.flatnonzero(weights)
        present = [np.unique(codes[used], return_inverse=True) for codes in self._codes]
        if self._by_level.cancels or 2 * sum(len(levels) for levels, _ in present) >= len(used):
            for rows in slice_rows(used, size):
                values = np.ascontiguousarray(self._dense(rows).T)
                view = view_of_matrix(values, np.ones(len(rows), bool))
                products.add(reweighted(view, weights[rows]), NO_CATEGORIES)
            return
        products.move(np.zeros(size))
        kernels.add_products(self._nonzeros.rows, weights, products.matrix)
        groups, change = np.zeros(len(keep), np.int32), np.zeros((size, size))
        parts = self._parts(self._by_level.tables)
        for (_, factors, effects), (levels, places) in zip(parts, present, strict=True):
            groups[used], sums = places, np.zeros((len(levels), size))
            super().cross_by_group(2 * weights * factors, groups, sums)
            self._subtract(weights * factors, groups, sums)
            change[1:] += effects[levels, 1:].T @ sums
        products.matrix[0, :size, :size] -= (change + change.T) / 2

    def _dense(self, rows: Integers) -> Floats:
        """By row and slot."""
        values: Floats = self.matrix[rows].toarray()
        self._subtract_rows(rows, 1.0, np.arange(len(rows)), values)
        return values

    def _subtract(self, vector: Floats, groups: Codes, out: Floats) -> None:
        kept = np.flatnonzero(self._batch.keep)
        self._subtract_rows(kept, vector[kept], groups[kept], out)

    def _subtract_rows(self, rows: Integers, shares: Any, groups: Any, out: Floats) -> None:
        """out[groups] −= shares · the effects of these rows, once for each group and level."""
        from scipy.sparse import csr_array

        for codes, factors, effects in self._parts(self._by_level.tables):
            entries = shares * factors[rows], (groups, codes[rows])
            pairs = csr_array(entries, (len(out), len(effects)))
            starts, levels = pairs.indptr.astype(np.int64), pairs.indices.astype(np.int32)
            summed = kernels.Compressed(starts, levels, pairs.data[None])
            kernels.subtract_levels(summed, effects, out)
