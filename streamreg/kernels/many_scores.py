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
_ROWS_AHEAD, _PREFETCHED, _CACHE_LINE = 6, 128, 8  # The last two count values.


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
    """Packed, and BLOCK longer. A last row is for the sum of effects."""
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
def _line(matrix: Floats, row: int) -> Pointer:
    return advanced(start_of(matrix), row * matrix.shape[1])


@inline
def _prefetch_values(row: Pointer, count: int) -> None:
    for j in range(0, min(count, _PREFETCHED), _CACHE_LINE):
        prefetch(advanced(row, j))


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
    for e in range(len(entries) if len(places) > dense else 0):
        for r in range(count):
            place = places[slot_of(view, rows.sparse, e, top + r)]
            slots[r, place] = values[entries[e, VALUE], first + r]
    _subtract(rows.common, top, count, slots)


@helper
def _load_run(rows: Rows, top: int, count: int, packing: Packing, buffers: Buffers) -> None:
    """Fill `slots` and `shares`. A row that is left out has shares of 0."""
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
                each = _block(_line(directions, slot_of(rows.batch, rows.sparse, e, top + r)), m)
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


@inline
def _own_effects(effects: ByLevel, row: int, spare: Pointer) -> Pointer:
    """The packed sum of a row's effects. `spare` stays zero if there are none."""
    levels, table = effects
    result, ahead = spare, min(row + _ROWS_AHEAD, levels.shape[1] - 1)
    for f in range(len(levels)):
        _prefetch_values(_line(table, levels[f, ahead]), table.shape[1])
        own = _line(table, levels[f, row])
        for j in range(0, table.shape[1] if f else 0, WIDTH):
            store(spare, j, _vector(result, j) + _vector(own, j))
        result = spare if f else own
    return result


@kernel
def add_scores_by_group(
    rows: Rows, packing: Packing, buffers: Buffers, groups: Codes, tally: int, out: Floats
) -> None:
    """out[groups[r]] += the packed scores of row r, and 1 at `tally`.

    The further slots of each model fill the end of a row of `out`.
    """
    view, entries, values = rows.batch, rows.sparse.entries, buffers.tile.values[0]
    cells, vectors, last = packing.cells, start_of(packing.vectors), len(view.keep) - 1
    first_cell, spare = out.shape[1] - cells.sum(), _line(buffers.scores, RUN_ROWS)
    for top in range(0, last + 1, RUN_ROWS):
        count, first = min(RUN_ROWS, last + 1 - top), top % TILE_ROWS
        _load_run(rows, top, count, packing, buffers)
        for r in range(count):
            _prefetch_values(_line(out, groups[min(top + r + _ROWS_AHEAD, last)]), tally + 1)
            z, shares = _line(buffers.slots, r), _line(buffers.shares, r)
            sums, own = _line(out, groups[top + r]), _own_effects(rows.on_scores, top + r, spare)
            sums[tally] += start_of(values)[first + r]
            for v in range(len(packing.vectors)):
                left = _vector(z, vectors[2 * v + 1]) - _vector(own, WIDTH * v)
                before = _vector(sums, WIDTH * v)
                store(sums, WIDTH * v, multiply_add(left, shares[vectors[2 * v]], before))
        for e in range(len(entries) if first_cell < out.shape[1] else 0):
            for r in range(count):
                slot = slot_of(view, rows.sparse, e, top + r) - len(packing.places)
                sums = advanced(_line(out, groups[top + r]), first_cell + slot)
                shares, value = _line(buffers.shares, r), values[entries[e, VALUE], first + r]
                for m in range(len(cells)):
                    if cells[m]:
                        sums[0] += shares[m] * value
                        sums = advanced(sums, cells[m])


@kernel
def add_score_products(
    rows: Rows, packing: Packing, buffers: Buffers, corners: Integers, out: Floats
) -> None:
    """The lower triangle of model m's matrix += Σᵣ score · scoreᵀ, in float64.

    That matrix starts at out[corners[m]]. It has a row for each of the model's packed slots and
    further ones, and WIDTH more columns than rows.
    """
    scores, vectors, starts = buffers.scores, start_of(packing.vectors), packing.starts
    spare = _line(scores, RUN_ROWS)
    for top in range(0, len(rows.batch.keep), RUN_ROWS):
        count = min(RUN_ROWS, len(rows.batch.keep) - top)
        _load_run(rows, top, count, packing, buffers)
        for r in range(count):
            z, shares = _line(buffers.slots, r), _line(buffers.shares, r)
            packed, own = _line(scores, r), _own_effects(rows.on_scores, top + r, spare)
            for v in range(len(packing.vectors)):
                left = _vector(z, vectors[2 * v + 1]) - _vector(own, WIDTH * v)
                store(packed, WIDTH * v, left * shares[vectors[2 * v]])
        for m in range(len(packing.cells)):
            size, matrix = starts[m + 1] - starts[m], advanced(start_of(out), corners[m])
            stride = size + packing.cells[m] + WIDTH
            if packing.scales[m]:
                _add_dense_products(scores, starts[m], size, count, matrix, stride)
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
    entries, values, first = rows.sparse.entries, buffers.tile.values[0], top % TILE_ROWS
    size = packing.starts[m + 1] - packing.starts[m]
    shift = size - len(packing.places)
    for e in range(len(entries)):
        for r in range(count):
            share = _line(buffers.shares, r)[m]
            score = share * values[entries[e, VALUE], first + r]
            line = advanced(matrix, (slot_of(rows.batch, rows.sparse, e, top + r) + shift) * stride)
            packed = advanced(_line(buffers.scores, r), packing.starts[m])
            for j in range(0, size, WIDTH):
                store(line, j, multiply_add(_vector(packed, j), score, _vector(line, j)))
            for f in range(len(entries)):
                other = slot_of(rows.batch, rows.sparse, f, top + r) + shift
                line[other] += score * share * values[entries[f, VALUE], first + r]
