"""The columns of a batch that came as a sparse matrix, and are never made dense."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from streamreg.design.expressions.vectors import as_floats
from streamreg.design.layout import Layout
from streamreg.design.vector_columns import elements_among
from streamreg.kernels.cell_sums import Sparse
from streamreg.kernels.compile import Codes, Floats, Integers, Mask
from streamreg.kernels.sparse_rows import Compressed, Filled, gather
from streamreg.kernels.tiles import BatchView
from streamreg.kernels.workspace import workspace
from streamreg.sources.list_columns import Packed

# A product among a sparse row's entries costs about as much as the square of this in a dense tile.
_FEW = 8


def may_be_sparse(layout: Layout) -> frozenset[str]:
    """The columns and elements that are terms as they are, and have no other part in the model.

    With them come the vectors of which few elements have another part.
    """
    model, rules = layout.model, layout.rules
    uses = Counter(column for factor in model.factors for column in factor.expression.columns)
    products = Counter(name for product in layout.products for name, _ in product)
    products.update(n for g in layout.groupings for c in g.columns for n, _ in layout.products[c])
    taken = {rules.weights, *rules.ids, *(rules.where.columns if rules.where else ())}
    taken.update(factor.name for factor in (model.response, *model.offsets, *model.slopes))
    taken.update(c for effect in layout.effects for f in effect for c in f.expression.columns)
    plain = {
        name
        for factor, _ in layout.inputs
        if (name := factor.name) == factor.expression.column and uses[name] == products[name] == 1
    }
    plain -= taken
    lengths = dict(layout.spec.lengths)
    others = elements_among({*uses, *filter(None, taken)} - plain, lengths).values()
    dense = Counter(vector for vector, _ in others)
    return frozenset(plain.union(v for v, n in lengths.items() if dense[v] <= max(_FEW, n // _FEW)))


class Nonzeros(NamedTuple):
    """The slots of a batch's rows about an origin. A row that is left out has none."""

    rows: Compressed
    extent: Floats
    """The least and greatest value of each dense column."""
    filled: int
    """Every row that has entries starts with so many slots, which are the same in all."""

    def matrix(self, slots: int) -> Any:
        """By row and slot, rounded to float64."""
        from scipy.sparse import csr_array

        starts, places, values = self.rows
        parts = values[0, : starts[-1]], places[: starts[-1]], starts
        return csr_array(parts, (len(starts) - 1, slots))


class SparseColumns:
    def __init__(self, packed: Packed, columns: Codes, keep: Mask) -> None:
        """`columns` has the dense column of each of the matrix's, or -1. NaN clears `keep`."""
        self.packed, self._held = packed, np.sort(columns[columns >= 0])
        values = np.array(as_floats(packed.values), ndmin=2)
        self._stored = stored = Compressed(packed.starts, columns[packed.indices], values)
        if (missing := np.isnan(values[0])).any():
            entries = np.flatnonzero(missing & (stored.slots >= 0))
            keep[np.searchsorted(stored.starts, entries, "right") - 1] = False

    def gathered(self, view: BatchView, cells: Sparse, origin: Floats) -> Nonzeros:
        """With the other columns, which are those of the view."""
        held, places = self._held, np.full(len(origin), -1)
        viewed: Integers = np.delete(np.arange(len(origin)), held)
        columns = np.concatenate([viewed, held[origin[held] != 0]])
        places[columns] = np.arange(len(columns))
        rows = len(view.keep)
        size = rows * (len(columns) + len(cells.entries)) + len(self._stored.slots)
        out = Compressed(
            np.empty(rows + 1, np.int64), np.empty(size, np.int32), np.empty((2, size))
        )
        extent = np.array([[np.inf], [-np.inf], [0.0]]).repeat(len(origin), axis=1)
        narrow, filled = view.products[viewed], Filled(columns, origin[columns], places)
        tile = workspace.tile(len(viewed))
        gather(view._replace(products=narrow), cells, self._stored, filled, tile, out, extent)
        gapped = held[extent[2, held] < np.count_nonzero(view.keep)]
        extent[0, gapped] = np.minimum(extent[0, gapped], 0.0)
        extent[1, gapped] = np.maximum(extent[1, gapped], 0.0)
        return Nonzeros(out, extent[:2], len(columns))
