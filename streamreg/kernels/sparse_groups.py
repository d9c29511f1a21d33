"""The records of `group_sums`, from sparse rows.

Only the columns that every row has an entry in take a group's own origin. The others have 0, about
which they stay sparse.
"""

import numpy as np

from streamreg.kernels import double_double as dd
from streamreg.kernels.compile import Codes, Floats, Integers, inline, kernel
from streamreg.kernels.group_sums import (
    MUCH_HEAVIER,
    OBSERVATIONS,
    ORIGIN,
    ORIGIN_WEIGHT,
    add_entry,
    move_record,
    record_of,
    triangle,
    widen,
)
from streamreg.kernels.intrinsics import Pointer, start_of
from streamreg.kernels.sparse_rows import Compressed, weight_of


@kernel
def accumulate_sparse_groups(
    rows: Compressed,
    origin: Floats,
    filled: int,
    weights: Floats,
    order: Integers,
    ends: Integers,
    frequency: bool,
    records: Floats,
    work: Floats,
) -> None:
    """records[g] += Σ w·z·zᵀ over the rows in `order` up to ends[g]. It uses up the rows.

    They are about `origin`, and all start with the same `filled` slots. `work` has four zeroed
    rows, with a place for each column.
    """
    slots, high, low, columns = rows.slots, rows.values[0], rows.values[1], len(origin)
    own, least, greatest, stored = work[0], work[1], work[2], work[3]
    for group in range(len(ends)):
        members = order[ends[group - 1] if group else 0 : ends[group]]
        if not len(members):
            continue
        record = record_of(records, group)
        sums, is_first = triangle(record, columns), record[ORIGIN_WEIGHT] == 0
        _settle_origin(rows, origin, filled, weights, members, record, own)
        for j in range(columns):
            least[j], greatest[j], stored[j] = np.inf, -np.inf, 0.0
        for r in members:
            record[OBSERVATIONS] += weights[r] if frequency else 1.0
            weight = weight_of(weights, r)
            for a in range(rows.starts[r], rows.starts[r + 1]):
                i = slots[a]
                value = dd.add((high[a], low[a]), (origin[i], 0.0))
                least[i], greatest[i] = min(least[i], value[0]), max(greatest[i], value[0])
                stored[i] += 1
                high[a], low[a] = dd.add(value, (-own[i], 0.0))
                left = dd.multiply((high[a], low[a]), weight)
                for b in range(rows.starts[r], a + 1):
                    term = dd.multiply(left, (high[b], low[b]))
                    add_entry(sums, max(i, slots[b]), min(i, slots[b]), term)
        for j in range(columns):
            if stored[j] < len(members):
                least[j], greatest[j] = min(least[j], 0.0), max(greatest[j], 0.0)
        widen(record, columns, start_of(least), start_of(greatest), is_first)


@inline
def _settle_origin(
    rows: Compressed,
    origin: Floats,
    filled: int,
    weights: Floats,
    members: Integers,
    record: Pointer,
    own: Floats,
) -> None:
    heaviest = members[0]
    for r in members:
        heaviest = r if weights[r] > weights[heaviest] else heaviest
    moves = weights[heaviest] > MUCH_HEAVIER * record[ORIGIN_WEIGHT]
    for a in range(rows.starts[heaviest] + 1, rows.starts[heaviest] + filled):
        j = rows.slots[a]
        value = dd.add((rows.values[0, a], rows.values[1, a]), (origin[j], 0.0))
        own[j] = value[0] if moves else record[ORIGIN + j]
    weight = weights[heaviest] if moves else record[ORIGIN_WEIGHT]
    move_record(record, len(origin), start_of(own), weight)


@kernel
def shift_by_group(
    rows: Compressed, origin: Floats, groups: Codes, origins: Floats, columns: Integers
) -> None:
    """Restate rows that are about `origin` about their groups'. `columns` are the slots' own."""
    high, low = rows.values[0], rows.values[1]
    for r in range(len(groups)):
        for a in range(rows.starts[r], rows.starts[r + 1]):
            j = columns[rows.slots[a]]
            step = dd.two_sum(origin[j], -origins[groups[r], j])
            high[a], low[a] = dd.add((high[a], low[a]), step)
