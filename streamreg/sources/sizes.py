"""How much is read at a time. None of it depends on the machine, so neither do the results."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

PARTITION_ROWS = 1 << 19
BATCH_ROWS = 1 << 16
BATCH_BYTES = 32 << 20
_PAIR, _FEW, _WIDE = 2, 8, 32  # columns
_SHARED_BATCHES = 48  # of one column each, for a thread to take at once

Item = TypeVar("Item")


def batch_rows(columns: int) -> int:
    """The rows in a batch: a power of two, smaller when there are many columns.

    It keeps several rows for each column, to outweigh the cost of adding up their products.
    """
    affordable = BATCH_BYTES // (8 * max(columns, 1))
    # Python's cost for each batch weighs against the room that it takes in the cache.
    most = BATCH_ROWS * 2 if columns <= _PAIR else BATCH_ROWS // (1 if columns <= _FEW else 2)
    return min(most, 1 << (max(affordable, 6 * columns, 1).bit_length() - 1))


def partition_rows(columns: int) -> int:
    """The rows that small row groups are gathered into."""
    return min(PARTITION_ROWS, 4 * batch_rows(columns)) if columns > _WIDE else PARTITION_ROWS


def share_rows(columns: int) -> int:
    """The least rows that a thread takes of shared columns. Each share costs a merge."""
    return max(batch_rows(columns), BATCH_ROWS * _SHARED_BATCHES // columns)


def bundles(items: Iterable[Item], share: Callable[[Item], float]) -> Iterator[list[Item]]:
    """Runs of neighbours whose shares add up to at most 1; a larger item stands alone."""
    bundle: list[Item] = []
    filled = 0.0
    for item in items:
        added = share(item)
        if bundle and filled + added > 1:
            yield bundle
            bundle, filled = [], 0.0
        bundle.append(item)
        filled += added
        if filled >= 1:
            yield bundle
            bundle, filled = [], 0.0
    if bundle:
        yield bundle
