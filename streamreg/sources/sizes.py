"""How much is read at a time. None of it depends on the machine, so neither do the results."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

PARTITION_ROWS = 1 << 19
BATCH_ROWS = 1 << 16
BATCH_BYTES = 32 << 20

Item = TypeVar("Item")


def batch_rows(columns: int) -> int:
    """The rows in a batch: a power of two, smaller when there are very many columns."""
    affordable = BATCH_BYTES // (8 * max(columns, 1))
    return min(BATCH_ROWS, 1 << (max(affordable, 1).bit_length() - 1))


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
