"""Sums of products for each of many groups.

A batch is sorted by group, so that a group's sums are gone through once for all its rows. All that
a group holds is one record: a header, then the high parts of its packed lower triangle, then the
low parts.

A group's origin is one of its own rows, and never one much lighter than its heaviest. That puts it
within a few √n standard deviations of the mean, a negligible loss in double-double. In a column
where 0 is about as near, it is 0, which makes shifting and merging exact and cheap.
"""

from typing import NamedTuple

import numpy as np

from streamreg.kernels import double_double as dd
from streamreg.kernels.compile import Codes, Floats, Integers, Mask, helper, inline, kernel
from streamreg.kernels.intrinsics import (
    LANES,
    Pointer,
    Vector,
    advanced,
    fma,
    load,
    multiply_add,
    prefetch,
    product_error,
    round_up,
    splat,
    sqrt,
    start_of,
    store,
    total,
    where_less,
)
from streamreg.kernels.tiles import TILE_ROWS, TILE_STRIDE, BatchView, Tile, load_tile, widened
from streamreg.kernels.workspace import aligned_zeros

# The header. Column j, but for the constant, has its origin at ORIGIN + j. The least values of the
# columns follow their origins, and then the greatest.
OBSERVATIONS, ORIGIN_WEIGHT, ORIGIN = 0, 1, 1
_LINE = 8  # numbers in a cache line
_MOST_FETCHED = 32 * _LINE
MUCH_HEAVIER = 16.0
_NEAR_ZERO = 4.0  # times the range of a group's first rows
_AHEAD = 16  # rows or groups between prefetching one and needing it
_FIRST_LANE = np.eye(1, 2 * LANES)[0]
_RUN = 32  # rows whose products are summed in registers
_HEIGHT = 4  # lines of the triangle that are summed together


class Work(NamedTuple):
    """Working memory."""

    zeros: Floats
    targets: Integers
    """By row of a tile, where it is sorted to."""
    rows: Floats
    """Shifted and weighted, by part, row and column."""
    bounds: Floats
    """By column, 1.5 times its norm."""
    extent: Floats
    triangle: Floats
    inside: Floats
    """1 for each column, then 0 for the padding after the last."""


@inline
def place(i: int, j: int) -> int:
    """Where entry (i, j ≤ i) is in a packed triangle."""
    return i * (i + 1) // 2 + j


@inline
def _lines(count: int) -> int:
    return round_up(count, _LINE)


@inline
def header_width(columns: int) -> int:
    return _lines(3 * columns - 1)


def record_width(columns: int) -> int:
    return header_width(columns) + 2 * _lines(place(columns, 0))


def new_work(columns: int) -> Work:
    width = _lines(columns)
    inside = np.where(np.arange(width) < columns, 1.0, 0.0)
    triangle = aligned_zeros(2, 1, place(width, 0) + 2 * _LINE)
    sorting = np.zeros(columns), np.empty(TILE_ROWS, np.int64)
    by_column = aligned_zeros(width), aligned_zeros(2, width)
    return Work(*sorting, aligned_zeros(2, _RUN, width), *by_column, triangle, inside)


@inline
def record_of(records: Floats, group: int) -> Pointer:
    return advanced(start_of(records), group * records.shape[1])


@inline
def triangle(record: Pointer, columns: int) -> dd.Pair:
    high = advanced(record, header_width(columns))
    return high, advanced(high, _lines(place(columns, 0)))


@inline
def entry(sums: dd.Pair, i: int, j: int) -> dd.Pair:
    return sums[0][place(i, j)], sums[1][place(i, j)]


@kernel
def find_starts(groups: Codes, keep: Mask, starts: Codes) -> None:
    """starts[g], which comes zeroed, = the number of kept rows in earlier groups"""
    for r in range(len(groups)):
        starts[np.uint32(groups[r])] += keep[r]
    before = 0
    for group in range(len(starts)):
        starts[group], before = before, before + starts[group]


@kernel
def sort_rows(
    view: BatchView,
    weights: Floats,
    groups: Codes,
    places: Codes,
    tile: Tile,
    work: Work,
    out: Floats,
) -> bool:
    """out[places[groups[r]]++] = kept row r by part and column, with its weight for the constant.

    Returns False if there are low parts, and `out` has no room for them.
    """
    rows, parts, columns = len(view.keep), out.shape[1], out.shape[2]
    for start in range(0, rows, TILE_ROWS):
        count, width = min(TILE_ROWS, rows - start), parts * columns
        if load_tile(view, start, count, work.zeros, tile, True) and parts == 1:
            return False
        for r in range(count):  # Rows that are left out go to a spare place.
            group, kept = np.uint32(groups[start + r]), view.keep[start + r]
            work.targets[r] = (places[group] if kept else rows) * width
            places[group] += kept
        for r in range(count):
            later = advanced(start_of(out), work.targets[min(r + _AHEAD, count - 1)])
            for line in range(0, width + _LINE - 1, _LINE):
                prefetch(advanced(later, min(line, width - 1)))
            target = advanced(start_of(out), work.targets[r])
            for part in range(parts):
                source = advanced(start_of(tile.values[part]), r)
                for j in range(columns):
                    target[part * columns + j] = source[j * TILE_STRIDE]
            target[0] = weights[start + r] if len(weights) else 1.0
    return True


@kernel
def accumulate_groups(
    rows: Floats, ends: Codes, frequency: bool, records: Floats, work: Work
) -> None:
    """records[g] += Σ w·z·zᵀ over its rows, z = row − the group's origin, in double-double."""
    columns, start = rows.shape[2], 0
    for group in range(len(ends)):
        record = record_of(records, group)
        if group + _AHEAD < len(ends) and ends[group + _AHEAD] > ends[group + _AHEAD - 1]:
            _prefetch_record(records, group + _AHEAD)
        while start < ends[group]:
            count, is_first = min(ends[group] - start, _RUN), record[ORIGIN_WEIGHT] == 0
            _settle_origin(rows, start, count, frequency, record)
            has_low = _shift(rows, start, count, record, work)
            widen(record, columns, start_of(work.extent[0]), start_of(work.extent[1]), is_first)
            _multiply(count, columns, has_low, work)
            dd.add_row(triangle(record, columns), dd.row(work.triangle, 0), place(columns, 0))
            start += count


@inline
def _row(rows: Floats, index: int) -> Pointer:
    return advanced(start_of(rows), index * rows.shape[1] * rows.shape[2])


@inline
def _settle_origin(rows: Floats, start: int, count: int, frequency: bool, record: Pointer) -> None:
    """Count a run of rows, and make the heaviest the origin if it is much heavier than that."""
    heaviest, lightest, weight, columns = _row(rows, start), np.inf, 0.0, rows.shape[2]
    for index in range(start, start + count):
        row = _row(rows, index)
        heaviest = row if row[0] > heaviest[0] else heaviest
        lightest, weight = min(lightest, row[0]), weight + row[0]
    record[OBSERVATIONS] += weight if frequency else count
    if heaviest[0] <= MUCH_HEAVIER * record[ORIGIN_WEIGHT]:
        return
    is_first = record[ORIGIN_WEIGHT] == 0
    move_record(record, columns, heaviest, heaviest[0])
    if is_first and heaviest[0] <= MUCH_HEAVIER * lightest:
        for j in range(1, columns):
            gap = 0.0
            for index in range(start, start + count):
                gap = max(gap, abs(_row(rows, index)[j] - heaviest[j]))
            record[ORIGIN + j] = 0.0 if abs(heaviest[j]) <= _NEAR_ZERO * gap else heaviest[j]


@inline
def _shift(rows: Floats, start: int, count: int, record: Pointer, work: Work) -> bool:
    """work.rows = √weight · (row − origin), their bounds and extent. True if low parts are set."""
    columns, zero = rows.shape[2], splat(0.0, LANES)
    lows = zero
    for j in range(0, columns, LANES):
        # Vectors run on into the next row, and the header has no origin for the constant.
        inside, is_constant = load(work.inside, j), load(_FIRST_LANE, min(j, LANES))
        origin, squares = where_less(zero, is_constant, zero, load(record, ORIGIN + j)), zero
        extent = splat(np.inf, LANES), splat(-np.inf, LANES)
        for r in range(count):
            row = _row(rows, start + r)
            extent = widened(extent, load(row, j), load(row, j))
            prefetch(advanced(_row(rows, start + r + _RUN), j))
            value = dd.two_sum(where_less(zero, is_constant, 1.0, load(row, j)), zero - origin)
            if rows.shape[1] > 1:
                value = dd.two_sum(value[0], value[1] + load(row, columns + j))
            if row[0] != 1:
                value = dd.multiply(value, (splat(np.sqrt(row[0]), LANES), zero))
            high, low = (
                where_less(zero, inside, value[0], zero),
                where_less(zero, inside, value[1], zero),
            )
            dd.store_pair(dd.row(work.rows, r), j, (high, low))
            squares, lows = (
                multiply_add(high, high, squares),
                lows + where_less(low, zero, zero - low, low),
            )
        store(work.bounds, j, sqrt(squares) * 1.5)
        store(work.extent[0], j, extent[0])
        store(work.extent[1], j, extent[1])
    return total(lows) != 0  # type: ignore[no-any-return]


@inline
def _extent(record: Pointer, columns: int) -> dd.Pair:
    return advanced(record, columns), advanced(record, 2 * columns - 1)


@inline
def widen(record: Pointer, columns: int, least: Pointer, most: Pointer, is_first: bool) -> None:
    lower, upper = _extent(record, columns)
    for j in range(1, columns):
        lower[j] = least[j] if is_first else min(lower[j], least[j])
        upper[j] = most[j] if is_first else max(upper[j], most[j])


@inline
def _multiply(count: int, columns: int, has_low: bool, work: Work) -> None:
    """work.triangle = Σ row · rowᵀ, from anchors as in `add_exact_products`.

    A vector that runs past the end of a line is overwritten by the next line's start.
    """
    out, zero = dd.row(work.triangle, 0), splat(0.0, LANES)
    for i in range(0, columns, _HEIGHT):
        for j in range(i // LANES * LANES, -1, -LANES):
            bound, own = load(work.bounds, j), advanced(start_of(work.bounds), i)
            anchors = bound * own[0], bound * own[1], bound * own[2], bound * own[3]
            a, b = (anchors[0], zero), (anchors[1], zero)
            c, d = (anchors[2], zero), (anchors[3], zero)
            for r in range(count):
                row = dd.row(work.rows, r)
                right = dd.load_pair(row, j)
                a, b = _step(a, row, i, right, has_low), _step(b, row, i + 1, right, has_low)
                c, d = _step(c, row, i + 2, right, has_low), _step(d, row, i + 3, right, has_low)
            dd.store_pair(out, place(i, j), (a[0] - anchors[0], a[1]))
            dd.store_pair(out, place(i + 1, j), (b[0] - anchors[1], b[1]))
            dd.store_pair(out, place(i + 2, j), (c[0] - anchors[2], c[1]))
            dd.store_pair(out, place(i + 3, j), (d[0] - anchors[3], d[1]))


@inline
def _step(sums: dd.Pair, row: dd.Pair, i: int, right: dd.Pair, has_low: bool) -> dd.Pair:
    high: Vector = fma(row[0][i], right[0], sums[0])
    low = product_error(row[0][i], right[0], high - sums[0])
    if has_low:
        low = multiply_add(row[0][i], right[1], multiply_add(row[1][i], right[0], low))
    return high, sums[1] + low


@helper
def move_record(record: Pointer, columns: int, target: Pointer, weight: float) -> None:
    """Restate a group's sums about `target`, a row of that weight."""
    sums, origin = triangle(record, columns), advanced(record, ORIGIN)
    moves = False
    for j in range(1, columns if record[ORIGIN_WEIGHT] else 0):
        moves |= origin[j] != target[j]
    for i in range(1, columns if moves else 0):
        step, before = dd.two_sum(origin[i], -target[i]), entry(sums, i, 0)
        add_entry(sums, i, 0, dd.multiply(step, entry(sums, 0, 0)))
        for j in range(1, i + 1):
            across = dd.multiply(dd.two_sum(origin[j], -target[j]), before)
            add_entry(sums, i, j, dd.add(across, dd.multiply(step, entry(sums, j, 0))))
    for j in range(1, columns):
        origin[j] = target[j]
    record[ORIGIN_WEIGHT] = weight


@inline
def add_entry(sums: dd.Pair, i: int, j: int, change: dd.Pair) -> None:
    sums[0][place(i, j)], sums[1][place(i, j)] = dd.add(entry(sums, i, j), change)


@kernel
def merge_groups(records: Floats, other: Floats, places: Codes, columns: int) -> None:
    """records[places[g]] += other[g], after restating one of the two about the other's origin."""
    for group in range(len(places)):
        _prefetch_record(records, places[min(group + _AHEAD, len(places) - 1)])
        mine, theirs = record_of(records, places[group]), record_of(other, group)
        if theirs[ORIGIN_WEIGHT]:
            least, most = _extent(theirs, columns)
            widen(mine, columns, least, most, mine[ORIGIN_WEIGHT] == 0)
        if theirs[ORIGIN_WEIGHT] > MUCH_HEAVIER * mine[ORIGIN_WEIGHT]:
            move_record(mine, columns, advanced(theirs, ORIGIN), theirs[ORIGIN_WEIGHT])
        else:
            move_record(theirs, columns, advanced(mine, ORIGIN), mine[ORIGIN_WEIGHT])
        mine[OBSERVATIONS] += theirs[OBSERVATIONS]
        dd.add_row(triangle(mine, columns), triangle(theirs, columns), place(columns, 0))


@inline
def _prefetch_record(records: Floats, group: int) -> None:
    for line in range(0, min(records.shape[1], _MOST_FETCHED), _LINE):
        prefetch(advanced(record_of(records, group), line))
