"""The records of `group_sums`, from sparse rows. Their origin is 0, about which rows stay sparse.

In double-double that loses less than float64 would about the mean.
"""

import numpy as np

from streamreg.kernels import double_double as dd
from streamreg.kernels.compile import Floats, Integers, kernel
from streamreg.kernels.group_sums import (
    OBSERVATIONS,
    ORIGIN_WEIGHT,
    add_entry,
    move_record,
    record_of,
    triangle,
    widen,
)
from streamreg.kernels.intrinsics import start_of
from streamreg.kernels.sparse_rows import Compressed, weight_of


@kernel
def accumulate_sparse_groups(
    rows: Compressed,
    weights: Floats,
    order: Integers,
    ends: Integers,
    frequency: bool,
    records: Floats,
    work: Floats,
) -> None:
    """records[g] += Σ w·z·zᵀ over the rows in `order` up to ends[g].

    `work` has four zeroed rows, with a place for each column.
    """
    slots, high, low, columns = rows.slots, rows.values[0], rows.values[1], work.shape[1]
    zeros, least, greatest, stored = work[0], work[1], work[2], work[3]
    for group in range(len(ends)):
        start = ends[group - 1] if group else 0
        if start == ends[group]:
            continue
        record = record_of(records, group)
        sums, is_first = triangle(record, columns), record[ORIGIN_WEIGHT] == 0
        move_record(record, columns, start_of(zeros), record[ORIGIN_WEIGHT])
        for j in range(columns):
            least[j], greatest[j], stored[j] = np.inf, -np.inf, 0.0
        for r in order[start : ends[group]]:
            weight, exact = weights[r] if len(weights) else 1.0, weight_of(weights, r)
            record[OBSERVATIONS] += weight if frequency else 1.0
            record[ORIGIN_WEIGHT] = max(record[ORIGIN_WEIGHT], weight)
            for a in range(rows.starts[r], rows.starts[r + 1]):
                i, left = slots[a], dd.multiply((high[a], low[a]), exact)
                least[i], greatest[i] = min(least[i], high[a]), max(greatest[i], high[a])
                stored[i] += 1
                for b in range(rows.starts[r], a + 1):
                    term = dd.multiply(left, (high[b], low[b]))
                    add_entry(sums, max(i, slots[b]), min(i, slots[b]), term)
        for j in range(columns):
            if stored[j] < ends[group] - start:
                least[j], greatest[j] = min(least[j], 0.0), max(greatest[j], 0.0)
        widen(record, columns, start_of(least), start_of(greatest), is_first)
