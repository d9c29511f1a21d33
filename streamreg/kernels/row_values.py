"""Quantities of single rows, from their slots z about the origin of a fit, and sums over them."""

from typing import NamedTuple

import numpy as np

from streamreg.kernels import double_double as dd
from streamreg.kernels.cell_sums import GROUPING, PLACE, VALUE, Sparse, slot_of
from streamreg.kernels.compile import Codes, Floats, Integers, helper, inline, kernel
from streamreg.kernels.inputs import clear_missing
from streamreg.kernels.intrinsics import (
    HAS_AVX512,
    LANES,
    LOOK_AHEAD,
    address,
    advanced,
    clear,
    load,
    load_block,
    multiply_add,
    prefetch,
    prefetch_row,
    splat,
    start_of,
    store,
)
from streamreg.kernels.tile_products import inner
from streamreg.kernels.tiles import (
    TILE_ROWS,
    BatchView,
    Tile,
    buffers_of,
    column_of,
    combine_exactly,
    load_tile,
    zeros_of,
)

_WIDE = (4 if HAS_AVX512 else 2) * LANES
_AT_ONCE = 4  # directions, which share each load of the tile


@helper
def _combine(
    view: BatchView,
    sparse: Sparse,
    start: int,
    count: int,
    tile: Tile,
    directions: Floats,
    first: int,
) -> None:
    """tile.scratch[-1 - k] = directions[k] · z for k < _AT_ONCE, skipping slots before `first`."""
    values, results, last = tile.values[0], tile.scratch, len(directions) - 1
    a, b = start_of(directions[0]), start_of(directions[min(1, last)])
    c, d = start_of(directions[min(2, last)]), start_of(directions[min(3, last)])
    for r in range(0, count, _WIDE):
        by_a = by_b = by_c = by_d = splat(0.0, _WIDE)
        for j in range(first, len(view.products)):
            column = load_block(values, j, r, 1, _WIDE)
            by_a, by_b = multiply_add(column, a[j], by_a), multiply_add(column, b[j], by_b)
            by_c, by_d = multiply_add(column, c[j], by_c), multiply_add(column, d[j], by_d)
        store(results[-1], r, by_a)
        store(results[-2], r, by_b)
        store(results[-3], r, by_c)
        store(results[-4], r, by_d)
    for e in range(len(sparse.entries)):
        entry = values[sparse.entries[e, VALUE]]
        for r in range(count):
            slot = slot_of(view, sparse, e, start + r)
            for k in range(min(_AT_ONCE, last + 1)):
                results[-1 - k, r] += directions[k, slot] * entry[r]


@helper
def _combine_exactly(
    view: BatchView, sparse: Sparse, start: int, count: int, tile: Tile, directions: Floats, k: int
) -> None:
    combine_exactly(tile, len(view.products), count, dd.row(directions, k))
    high, low = tile.scratch[-1], tile.scratch[-2]
    for e in range(len(sparse.entries)):
        for r in range(count):
            weight = dd.get(directions, k, slot_of(view, sparse, e, start + r))
            term = dd.multiply(weight, dd.get(tile.values, sparse.entries[e, VALUE], r))
            high[r], low[r] = dd.add((high[r], low[r]), term)


class QuadraticForm(NamedTuple):
    """z ↦ ‖triangle · z‖² + zᵀ · among_cells · z, the last over the sparse slots alone."""

    triangle: Floats
    among_cells: Floats


class Picks(NamedTuple):
    """by_column = z[columns] and by_row = z[:, rows], for z by dense column, and sorted rows."""

    columns: Integers
    rows: Integers
    by_column: Floats
    by_row: Floats


@kernel
def evaluate_rows(
    view: BatchView,
    sparse: Sparse,
    origin: Floats,
    tile: Tile,
    directions: Floats,
    exact: bool,
    projected: Floats,
    form: QuadraticForm,
    squares: Floats,
    picks: Picks,
) -> None:
    """From one load of each row: projected[k] = directions[k] · z, squares = form(z), and picks.

    Any of the results may be empty. The first two are NaN where the row is left out.
    """
    rows, done = len(view.keep), 0
    for start in range(0, rows, TILE_ROWS):
        count, roots = min(TILE_ROWS, rows - start), tile.values[0, 0]
        load_tile(view, start, count, origin, tile, exact)
        for k in range(len(projected)):
            if exact:
                _combine_exactly(view, sparse, start, count, tile, directions, k)
            elif k % _AT_ONCE == 0:
                _combine(view, sparse, start, count, tile, directions[0, k:], 0)
            target, result = projected[k, start:], tile.scratch[-1 if exact else -1 - k % _AT_ONCE]
            for r in range(count):
                # An infinite row must not pass for a missing one.
                finite = result[r] if result[r] == result[r] else np.inf
                target[r] = finite if roots[r] else np.nan
        if len(squares):
            _add_squares(view, sparse, start, tile, form, squares[start : start + count])
        for k in range(len(picks.columns)):
            target, column = picks.by_column[k, start:], tile.values[0, picks.columns[k]]
            for r in range(count):
                target[r] = column[r]
        while done < len(picks.rows) and picks.rows[done] < start + count:
            for j in range(len(picks.by_row)):
                picks.by_row[j, done] = tile.values[0, j, picks.rows[done] - start]
            done += 1


@inline
def _add_squares(
    view: BatchView, sparse: Sparse, start: int, tile: Tile, form: QuadraticForm, out: Floats
) -> None:
    entries, values, count, roots = sparse.entries, tile.values[0], len(out), tile.values[0, 0]
    for r in range(count):
        out[r] = 0.0 if roots[r] else np.nan
    for k in range(len(form.triangle)):
        if k % _AT_ONCE == 0:
            _combine(view, sparse, start, count, tile, form.triangle[k:], k)
        result = tile.scratch[-1 - k % _AT_ONCE]
        for r in range(count):
            out[r] += result[r] * result[r]
    for e in range(len(entries)):
        for f in range(len(entries)):
            left, right = values[entries[e, VALUE]], values[entries[f, VALUE]]
            for r in range(count):
                i, j = slot_of(view, sparse, e, start + r), slot_of(view, sparse, f, start + r)
                out[r] += form.among_cells[i, j] * left[r] * right[r]


@kernel
def expand(view: BatchView, sparse: Sparse, origin: Floats, tile: Tile, out: Floats) -> None:
    """out[j, r] = slot j of row r. Rows of `out` past the dense slots must come zeroed."""
    rows, columns, values = len(view.keep), len(view.products), tile.values[0]
    for start in range(0, rows, TILE_ROWS):
        count = min(TILE_ROWS, rows - start)
        load_tile(view, start, count, origin, tile, False)
        for j in range(columns):
            target, column = out[j, start:], values[j]
            for r in range(count):
                target[r] = column[r]
        for e in range(len(sparse.entries) if len(out) > columns else 0):
            column = values[sparse.entries[e, VALUE]]
            for r in range(count):
                out[slot_of(view, sparse, e, start + r), start + r] = column[r]


@kernel
def cross(
    view: BatchView, sparse: Sparse, origin: Floats, tile: Tile, vectors: Floats, out: Floats
) -> None:
    """out[k] += Σᵣ vectors[k, r] · z of row r"""
    rows, values = len(view.keep), tile.values[0]
    for start in range(0, rows, TILE_ROWS):
        count = min(TILE_ROWS, rows - start)
        load_tile(view, start, count, origin, tile, False)
        for k in range(len(vectors)):
            vector, source, roots = tile.scratch[-1], vectors[k, start:], values[0]
            clear(vector, count)
            for r in range(count):
                vector[r] = source[r] if roots[r] else 0.0
            for j in range(len(view.products)):
                out[k, j] += inner(vector, values[j], count)
            for e in range(len(sparse.entries)):
                column = values[sparse.entries[e, VALUE]]
                for r in range(count):
                    out[k, slot_of(view, sparse, e, start + r)] += vector[r] * column[r]


@kernel
def cross_by_group(
    view: BatchView,
    sparse: Sparse,
    origin: Floats,
    tile: Tile,
    vector: Floats,
    groups: Codes,
    out: Floats,
) -> None:
    """out[groups[r]] += vector[r] · z of row r"""
    rows, values = len(view.keep), tile.values[0]
    for start in range(0, rows, TILE_ROWS):
        count = min(TILE_ROWS, rows - start)
        load_tile(view, start, count, origin, tile, False)
        for r in range(count):
            prefetch_row(out, groups[min(start + r + LOOK_AHEAD, rows - 1)])
            factor, sums = vector[start + r] if values[0, r] else 0.0, out[groups[start + r]]
            for j in range(len(view.products)):
                sums[j] += factor * values[j, r]
            for e in range(len(sparse.entries)):
                value = values[sparse.entries[e, VALUE], r]
                sums[slot_of(view, sparse, e, start + r)] += factor * value


@kernel
def project(
    view: BatchView, sparse: Sparse, origin: Floats, tile: Tile, direction: Floats, out: Floats
) -> None:
    """out = direction · z in float64, straight from the columns. Rows left out get any value."""
    rows, entries, scratch = len(view.keep), sparse.entries, tile.scratch
    buffers, shifted = buffers_of(scratch), start_of(scratch[-1])
    for start in range(0, rows, TILE_ROWS):
        count, sums = min(TILE_ROWS, rows - start), advanced(start_of(out), start)
        for j in range(len(view.products)):
            high, low = column_of(view, j, start, count, buffers, scratch)
            centre, share = origin[j] if j else -1.0, direction[j]
            is_bare = j and address(low) == address(zeros_of(scratch)) and not len(entries)
            done = count - count % LANES if is_bare else 0
            for r in range(0, done, LANES):
                prefetch(advanced(high, TILE_ROWS + r))
                store(sums, r, multiply_add(load(high, r) - centre, share, load(sums, r)))
            for r in range(done, count):
                shifted[r] = (high[r] - centre) + low[r]
                sums[r] = multiply_add(shifted[r], share, sums[r] if j else 0.0)
            for e in range(len(entries)):
                if entries[e, VALUE] == j:
                    cells = advanced(start_of(view.cells[entries[e, GROUPING]]), start)
                    firsts = sparse.first_slots[entries[e, GROUPING]]
                    own = direction[entries[e, PLACE] :]
                    for r in range(count):
                        sums[r] += own[np.uint64(firsts[cells[r]])] * shifted[r]
        nans = 0
        for r in range(count):
            nans += sums[r] != sums[r]
        clear_missing(view.inputs, start, count, view.keep, nans > 0)
        for r in range(count if nans else 0):  # An infinite row must not pass for a missing one.
            sums[r] = sums[r] if sums[r] == sums[r] else np.inf


@kernel
def add_effects(values: Floats, levels: Codes, effects: Floats) -> None:
    """values += effects[levels], but for the levels that are negative."""
    for r in range(len(values)):
        if levels[r] >= 0:
            values[r] += effects[np.uint32(levels[r])]
