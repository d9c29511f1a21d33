"""The scores of many models at once, from one load of each row's slots z less common effects.

    residual[m] = directions[:, m] · z − the model's own effects on it
    score[m] = factor · residual[m] · (z − the model's own effects on z)

Packed scores have a part for each model, with the first of the slots. Sorted by how many models use
them, those are all that one of several nested models has.
"""

from typing import NamedTuple

from streamreg.kernels.cell_sums import VALUE, Sparse, slot_of
from streamreg.kernels.compile import Codes, Floats, Integers, helper, inline, kernel
from streamreg.kernels.effect_sums import WIDTH
from streamreg.kernels.intrinsics import (
    LOOK_AHEAD,
    Pointer,
    Vector,
    advanced,
    load_block,
    multiply_add,
    prefetch,
    splat,
    start_of,
    store,
)
from streamreg.kernels.tiles import TILE_ROWS, BatchView, Tile, load_tile

RUN_ROWS = 32  # whose packed scores stay in the nearest cache
BLOCK = 2 * WIDTH
_ROWS_AHEAD = 8


class Packing(NamedTuple):
    places: Integers
    """Of each slot in z. With effects it has them all, and otherwise only the dense ones."""
    starts: Integers
    """Of each model's part, and the end: multiples of WIDTH."""
    cells: Integers
    """By model, how many slots it has beyond those of z: all, or none."""
    vectors: Integers
    """For each WIDTH of the packed scores, its model and its place in z."""
    directions: Floats
    """By place in z and then by further slot, and by model, padded to a multiple of BLOCK."""
    scales: Floats
    """By model, 1 / σ̂, or 0 for one that does not use these rows."""


class ByLevel(NamedTuple):
    """What to subtract from row r: table[levels[f, r]] for each f."""

    levels: Codes
    table: Floats


class Rows(NamedTuple):
    batch: BatchView
    """With no weights."""
    sparse: Sparse
    origin: Floats
    weights: Floats
    factors: Floats
    """Like the weights, by row, or empty for 1."""
    common: ByLevel
    on_residuals: ByLevel
    on_scores: ByLevel


class Buffers(NamedTuple):
    """Zeroed working memory. The first three are by row of a run."""

    slots: Floats
    shares: Floats
    """factor · scale · residual, by model."""
    scores: Floats
    """Packed, and BLOCK longer."""
    cells: Integers
    """By entry of a category and row of a run, its slot."""
    squares: Floats
    """Takes in Σ weight · (scale · residual)² by model."""
    tile: Tile


@inline
def _vector(row: Pointer, first: int) -> Vector:
    return load_block(row, 0, first, 1, WIDTH)


@inline
def _block(row: Pointer, first: int) -> Vector:
    return load_block(row, 0, first, 1, BLOCK)


@inline
def _line(matrix: Floats | Integers, row: int) -> Pointer:
    return advanced(start_of(matrix), row * matrix.shape[1])


@helper
def _subtract(effects: ByLevel, top: int, count: int, by_row: Floats) -> None:
    levels, table = effects
    for f in range(len(levels)):
        codes, last = advanced(start_of(levels[f]), top), levels.shape[1] - top - 1
        for j in range(0, table.shape[1], WIDTH):
            for r in range(count):
                prefetch(advanced(_line(table, codes[min(r + LOOK_AHEAD, last)]), j))
                row = _line(by_row, r)
                store(row, j, _vector(row, j) - _vector(_line(table, codes[r]), j))


@helper
def _load_slots(rows: Rows, top: int, count: int, places: Integers, buffers: Buffers) -> None:
    """The rows from `top` on, which lie in the tile."""
    view, entries, slots = rows.batch, rows.sparse.entries, buffers.slots
    values, first, dense = buffers.tile.values[0], top % TILE_ROWS, len(view.products)
    for j in range(0, slots.size if len(places) > dense else 0, WIDTH):
        store(start_of(slots), j, splat(0.0, WIDTH))
    for j in range(dense):
        column, target = advanced(_line(values, j), first), advanced(start_of(slots), places[j])
        for r in range(count):
            target[r * slots.shape[1]] = column[r]
    for e in range(len(entries)):
        cells, column = _line(buffers.cells, e), advanced(_line(values, entries[e, VALUE]), first)
        for r in range(count):
            cells[r] = slot_of(view, rows.sparse, e, top + r)
        for r in range(count if len(places) > dense else 0):
            _line(slots, r)[start_of(places)[cells[r]]] = column[r]
    _subtract(rows.common, top, count, slots)


@helper
def _load_run(rows: Rows, top: int, count: int, packing: Packing, buffers: Buffers) -> None:
    """Fill the buffers. A row that is left out has shares of 0."""
    if top % TILE_ROWS == 0:
        length = min(TILE_ROWS, len(rows.batch.keep) - top)
        load_tile(rows.batch, top, length, rows.origin, buffers.tile, False)
    _load_slots(rows, top, count, packing.places, buffers)
    slots, shares, directions = buffers.slots, buffers.shares, packing.directions
    values, first, entries = buffers.tile.values[0], top % TILE_ROWS, rows.sparse.entries
    for m in range(0, shares.shape[1], BLOCK):
        for r in range(0, count, 4):  # Four rows hide the latency of an addition.
            a = b = c = d = splat(0.0, BLOCK)
            z, width = _line(slots, r), slots.shape[1]
            for j in range(len(packing.places)):
                each = _block(_line(directions, j), m)
                a, b = multiply_add(each, z[j], a), multiply_add(each, z[width + j], b)
                c = multiply_add(each, z[2 * width + j], c)
                d = multiply_add(each, z[3 * width + j], d)
            store(_line(shares, r), m, a)
            store(_line(shares, r + 1), m, b)
            store(_line(shares, r + 2), m, c)
            store(_line(shares, r + 3), m, d)
        for e in range(len(entries) if len(directions) > len(packing.places) else 0):
            for r in range(count):
                each = _block(_line(directions, _line(buffers.cells, e)[r]), m)
                row, value = _line(shares, r), values[entries[e, VALUE], first + r]
                store(row, m, multiply_add(each, value, _block(row, m)))
    _subtract(rows.on_residuals, top, count, shares)
    kept, weights, factors = advanced(start_of(values), first), rows.weights, rows.factors
    for m in range(0, shares.shape[1], BLOCK):
        scales, squares = _block(start_of(packing.scales), m), splat(0.0, BLOCK)
        for r in range(count):
            row, scaled = _line(shares, r), splat(0.0, BLOCK)
            if kept[r]:
                scaled = _block(row, m) * scales
                weighted = scaled * start_of(weights)[top + r] if len(weights) else scaled
                squares = multiply_add(weighted, scaled, squares)
                scaled = scaled * start_of(factors)[top + r] if len(factors) else scaled
            store(row, m, scaled)
        store(buffers.squares, m, _block(start_of(buffers.squares), m) + squares)
    _pack(rows, top, count, packing, buffers)


@inline
def _pack(rows: Rows, top: int, count: int, packing: Packing, buffers: Buffers) -> None:
    slots, shares, scores = buffers.slots, buffers.shares, buffers.scores
    has_own = len(rows.on_scores.levels) > 0
    for v in range(len(packing.vectors) if has_own else 0):
        place = packing.vectors[v, 1]
        for r in range(count):
            store(_line(scores, r), WIDTH * v, _vector(_line(slots, r), place))
    _subtract(rows.on_scores, top, count, scores)
    for v in range(len(packing.vectors)):
        m, place = packing.vectors[v, 0], WIDTH * v if has_own else packing.vectors[v, 1]
        source = scores if has_own else slots
        for r in range(count):
            left = _vector(_line(source, r), place)
            store(_line(scores, r), WIDTH * v, left * _line(shares, r)[m])


@kernel
def add_scores_by_group(
    rows: Rows, packing: Packing, buffers: Buffers, groups: Codes, tally: int, out: Floats
) -> None:
    """out[groups[r]] += the packed scores of row r, and 1 at `tally`.

    The further slots of each model fill the end of a row of `out`.
    """
    entries, values, total = rows.sparse.entries, buffers.tile.values[0], len(rows.batch.keep)
    for top in range(0, total, RUN_ROWS):
        count, first, codes = min(RUN_ROWS, total - top), top % TILE_ROWS, start_of(groups[top:])
        _load_run(rows, top, count, packing, buffers)
        for r in range(count):
            ahead = _line(out, codes[min(r + _ROWS_AHEAD, total - top - 1)])
            sums, scores = _line(out, codes[r]), _line(buffers.scores, r)
            for j in range(0, packing.starts[-1], BLOCK):
                prefetch(advanced(ahead, j))
                store(sums, j, _block(sums, j) + _block(scores, j))
            prefetch(advanced(ahead, tally))
            sums[tally] += start_of(values)[first + r]
        at = out.shape[1] - packing.cells.sum() - len(packing.places)
        for m in range(len(packing.cells)):
            for e in range(len(entries) if packing.cells[m] else 0):
                slots, column = _line(buffers.cells, e), _line(values, entries[e, VALUE])
                for r in range(count):
                    score = _line(buffers.shares, r)[m] * column[first + r]
                    _line(out, codes[r])[at + slots[r]] += score
            at += packing.cells[m]


@kernel
def add_score_products(
    rows: Rows, packing: Packing, buffers: Buffers, corners: Integers, out: Floats
) -> None:
    """The lower triangle of model m's matrix += Σᵣ score · scoreᵀ, in float64.

    That matrix starts at out[corners[m]]. It has a row for each of the model's packed slots and
    further ones, and WIDTH more columns than rows.
    """
    starts, total = packing.starts, len(rows.batch.keep)
    for top in range(0, total, RUN_ROWS):
        count = min(RUN_ROWS, total - top)
        _load_run(rows, top, count, packing, buffers)
        for m in range(len(packing.cells)):
            size, matrix = starts[m + 1] - starts[m], advanced(start_of(out), corners[m])
            stride = size + packing.cells[m] + WIDTH
            if packing.scales[m]:
                _add_dense_products(buffers.scores, starts[m], size, count, matrix, stride)
            if packing.scales[m] and packing.cells[m]:
                _add_cell_products(rows, top, count, packing, m, buffers, matrix, stride)


@inline
def _add_dense_products(
    scores: Floats, first: int, size: int, count: int, matrix: Pointer, stride: int
) -> None:
    for i in range(0, size, WIDTH):
        for j in range(0, i + 1, BLOCK):
            a = b = c = d = splat(0.0, BLOCK)
            row = advanced(start_of(scores), first)
            for _ in range(count):
                right = _block(row, j)
                a, b = multiply_add(right, row[i], a), multiply_add(right, row[i + 1], b)
                c, d = multiply_add(right, row[i + 2], c), multiply_add(right, row[i + 3], d)
                row = advanced(row, scores.shape[1])
            at = i * stride + j
            store(matrix, at, _block(matrix, at) + a)
            store(matrix, at + stride, _block(matrix, at + stride) + b)
            store(matrix, at + 2 * stride, _block(matrix, at + 2 * stride) + c)
            store(matrix, at + 3 * stride, _block(matrix, at + 3 * stride) + d)


@inline
def _add_cell_products(
    rows: Rows,
    top: int,
    count: int,
    packing: Packing,
    m: int,
    buffers: Buffers,
    matrix: Pointer,
    stride: int,
) -> None:
    entries, values = rows.sparse.entries, buffers.tile.values[0]
    start, size = packing.starts[m], packing.starts[m + 1] - packing.starts[m]
    shift, first = size - len(packing.places), top % TILE_ROWS
    for e in range(len(entries)):
        slots, column = _line(buffers.cells, e), advanced(_line(values, entries[e, VALUE]), first)
        for j in range(0, size, WIDTH):
            for r in range(count):
                line = advanced(matrix, (slots[r] + shift) * stride)
                score = _line(buffers.shares, r)[m] * column[r]
                dense = _vector(_line(buffers.scores, r), start + j)
                store(line, j, multiply_add(dense, score, _vector(line, j)))
        for f in range(e + 1):
            others = _line(buffers.cells, f)
            factor = advanced(_line(values, entries[f, VALUE]), first)
            for r in range(count):
                share = _line(buffers.shares, r)[m]
                i, j = max(slots[r], others[r]) + shift, min(slots[r], others[r]) + shift
                matrix[i * stride + j] += share * column[r] * (share * factor[r])
