"""Rows of which few slots are not zero, held as those slots alone.

A column of a sparse matrix has the origin 0 unless most of its rows are stored, so it stays sparse
about the origin. The few that have another are filled in.
"""

from typing import NamedTuple

import numpy as np

from streamreg.kernels import double_double as dd
from streamreg.kernels.cell_sums import VALUE, Sparse, slot_of
from streamreg.kernels.compile import Codes, Floats, Integers, inline, kernel
from streamreg.kernels.effect_sums import ByLevel
from streamreg.kernels.intrinsics import LANES, extremes, load, multiply_add, prefetch, splat, total
from streamreg.kernels.tiles import GREATEST, LEAST, TILE_ROWS, BatchView, Tile, load_tile


class Compressed(NamedTuple):
    """Row r has the entries from starts[r] to starts[r + 1]."""

    starts: Integers
    slots: Codes
    values: Floats
    """Double-double. In a matrix as it is stored, there are only the high parts."""


class Filled(NamedTuple):
    """The dense columns that have an entry in every row: first the view's, then the matrix's."""

    columns: Integers
    origins: Floats
    places: Integers
    """By dense column, its place among those, or -1."""


@inline
def _put(out: Compressed, entry: int, slot: int, value: dd.Pair) -> None:
    out.slots[entry] = slot
    out.values[0, entry], out.values[1, entry] = value


@kernel
def gather(
    view: BatchView,
    cells: Sparse,
    stored: Compressed,
    filled: Filled,
    tile: Tile,
    out: Compressed,
    extent: Floats,
) -> None:
    """out = the slots of each kept row, less their origins. A stored slot of -1 is passed over.

    `extent` takes in, by dense column, the least and greatest value, and the count of stored ones.
    """
    rows, viewed, end = len(view.keep), len(view.products), 0
    for start in range(0, rows, TILE_ROWS):
        count = min(TILE_ROWS, rows - start)
        load_tile(view, start, count, filled.origins, tile, True)
        for j in range(1, viewed):
            least, greatest = extremes(load(tile.lanes[j], LEAST), load(tile.lanes[j], GREATEST))
            column = filled.columns[j]
            extent[0, column] = min(extent[0, column], least)
            extent[1, column] = max(extent[1, column], greatest)
        for r in range(count):
            first = out.starts[start + r] = end
            if not view.keep[start + r]:
                continue
            for j in range(len(filled.columns)):
                value = dd.get(tile.values, j, r) if j < viewed else (-filled.origins[j], 0.0)
                _put(out, first + j, filled.columns[j], value)
            end += len(filled.columns)
            for e in range(len(cells.entries)):
                value = dd.get(tile.values, filled.places[cells.entries[e, VALUE]], r)
                _put(out, end, slot_of(view, cells, e, start + r), value)
                end += 1
            for entry in range(stored.starts[start + r], stored.starts[start + r + 1]):
                column, number = stored.slots[entry], stored.values[0, entry]
                if column < 0:
                    continue
                extent[0, column] = min(extent[0, column], number)
                extent[1, column] = max(extent[1, column], number)
                extent[2, column] += 1
                place = filled.places[column]
                if place >= 0:
                    _put(out, first + place, column, dd.two_sum(number, -filled.origins[place]))
                else:
                    _put(out, end, column, (number, 0.0))
                    end += 1
    out.starts[rows] = end


@inline
def weight_of(weights: Floats, r: int) -> dd.Pair:
    """The square of its rounded root, as in a tile, so that all sums agree to the last digit."""
    root = np.sqrt(weights[r]) if len(weights) else 1.0, 0.0
    return dd.multiply(root, root)


@kernel
def add_products(rows: Compressed, weights: Floats, sums: Floats) -> None:
    """The lower triangle of sums += Σᵣ weights[r] · z·zᵀ, in double-double."""
    slots, high, low = rows.slots, rows.values[0], rows.values[1]
    for r in range(len(weights)):
        _prefetch_products(rows, min(r + 1, len(weights) - 1), sums)
        weight = weight_of(weights, r)
        for a in range(rows.starts[r], rows.starts[r + 1] if weights[r] else 0):
            left = dd.multiply((high[a], low[a]), weight)
            for b in range(rows.starts[r], a + 1):
                i, j = max(slots[a], slots[b]), min(slots[a], slots[b])
                dd.put(sums, i, j, dd.add(dd.get(sums, i, j), dd.multiply(left, (high[b], low[b]))))


@inline
def _prefetch_products(rows: Compressed, r: int, sums: Floats) -> None:
    slots, start = rows.slots, np.int64(sums.ctypes.data)
    for a in range(rows.starts[r], rows.starts[r + 1]):
        for b in range(rows.starts[r], a + 1):
            high = start + max(slots[a], slots[b]) * sums.strides[1] + min(slots[a], slots[b]) * 8
            prefetch(high)
            prefetch(high + sums.strides[0])


@kernel
def project_exactly(rows: Compressed, directions: Floats, out: Floats) -> None:
    """out[k, r] = directions[k] · z of row r"""
    for k in range(len(out)):
        for r in range(out.shape[1]):
            out[k, r] = _times_row(rows, r, directions, k)


@kernel
def project_by_group_exactly(
    rows: Compressed, firsts: Integers, directions: Floats, out: Floats
) -> None:
    """out[r, k] = directions[firsts[r] + k] · z of row r"""
    for k in range(out.shape[1]):
        for r in range(len(out)):
            out[r, k] = _times_row(rows, r, directions, firsts[r] + k)


@inline
def _times_row(rows: Compressed, r: int, directions: Floats, k: int) -> float:
    found = 0.0, 0.0
    for a in range(rows.starts[r], rows.starts[r + 1]):
        value = rows.values[0, a], rows.values[1, a]
        found = dd.add(found, dd.multiply(dd.get(directions, k, rows.slots[a]), value))
    return found[0]


@kernel
def quadratic(rows: Compressed, matrix: Floats, out: Floats) -> None:
    """out[0, r] = zᵀ · matrix · z, for a symmetric matrix, and out[1, r] is its diagonal's part."""
    slots, values = rows.slots, rows.values[0]
    for r in range(out.shape[1]):
        squares = products = 0.0
        for a in range(rows.starts[r], rows.starts[r + 1]):
            line, inner = matrix[slots[a]], 0.0
            for b in range(rows.starts[r], a):
                inner += line[slots[b]] * values[b]
            squares += line[slots[a]] * values[a] * values[a]
            products += inner * values[a]
        out[0, r], out[1, r] = squares + 2 * products, squares


@kernel
def add_by_group(rows: Compressed, vector: Floats, groups: Codes, out: Floats) -> None:
    """out[groups[r]] += vector[r] · z of row r"""
    for r in range(len(vector)):
        for a in range(rows.starts[r], rows.starts[r + 1]):
            out[np.int64(groups[r]), rows.slots[a]] += vector[r] * rows.values[0, a]


@kernel
def project_by_group(rows: Compressed, groups: Codes, directions: Floats, out: Floats) -> None:
    """out[r] = directions[groups[r]] · z of row r, over as many slots as the directions have."""
    for r in range(len(out)):
        out[r] = 0.0
        for a in range(rows.starts[r], rows.starts[r + 1]):
            if rows.slots[a] < directions.shape[1]:
                out[r] += directions[np.int64(groups[r]), rows.slots[a]] * rows.values[0, a]


@kernel
def add_by_level(
    rows: Compressed, weights: Floats, origin: Floats, sums: ByLevel, column: int
) -> None:
    """As in `effect_sums`, with each row times a dense column about zero: 0 for the constant."""
    (codes, table, counts), slots = sums, rows.slots
    for r in range(len(codes)):
        first, end, level = rows.starts[r], rows.starts[r + 1], codes[r]
        factor = weight_of(weights, r)
        counts[level] += end > first
        for a in range(first, end if column else 0):
            if slots[a] == column:
                value = dd.add((rows.values[0, a], rows.values[1, a]), (origin[column], 0.0))
                factor = dd.multiply(factor, value)
        for a in range(first, end):
            term = dd.multiply(factor, (rows.values[0, a], rows.values[1, a]))
            dd.put(table, level, slots[a], dd.add(dd.get(table, level, slots[a]), term))


@kernel
def subtract_levels(shares: Compressed, effects: Floats, out: Floats) -> None:
    """out −= shares · effects, but for the constant. The slots of `shares` are levels."""
    for g in range(len(out)):
        target = out[g, 1:]
        for a in range(shares.starts[g], shares.starts[g + 1]):
            share, source = shares.values[0, a], effects[shares.slots[a], 1:]
            for s in range(len(source)):
                target[s] -= share * source[s]


@kernel
def multiply_levels(left: Floats, right: Floats, pairs: Integers, out: Floats) -> None:
    """out[p] = left[i] · right[j] for the pair i << 32 | j, but for the constant."""
    for p in range(len(pairs)):
        a, b = left[pairs[p] >> 32, 1:], right[pairs[p] & 0xFFFF_FFFF, 1:]
        whole, sums = len(a) // LANES * LANES, splat(0.0, LANES)
        for s in range(0, whole, LANES):
            sums = multiply_add(load(a, s), load(b, s), sums)
        out[p] = total(sums)
        for s in range(whole, len(a)):
            out[p] += a[s] * b[s]
