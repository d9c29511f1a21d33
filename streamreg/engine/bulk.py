"""What a pass keeps of every row, and how a cluster works on that without sending it back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

_Result = TypeVar("_Result")
Step = Callable[[Iterable[Any]], Iterable[Any]]
"""From the values of one task to others. It must pickle, and leave its values as they were."""


class Held(ABC):
    """Values on a cluster's workers. Each `Held` must be closed, in any order."""

    stays_in_place = False
    """Whether they must never come to the calling process."""

    @abstractmethod
    def map(self, step: Step) -> Held: ...

    @abstractmethod
    def grouped(self, split: Step, count: int) -> Held:
        """The pairs of a key below `count` and a value, that `split` gives.

        All those with one key are then next to each other, in one task.
        """

    @abstractmethod
    def fold(
        self,
        task: Callable[[Iterable[Any]], _Result],
        merge: Callable[[_Result, _Result], _Result],
        nbytes: int,
    ) -> _Result:
        """Merge the results, of about `nbytes`, for each task's values. Both must pickle.

        `merge` may change its first argument.
        """

    @abstractmethod
    def close(self) -> None: ...

    def keep(self) -> None:  # noqa: B027
        """Say that there will be many folds."""

    def fetched(self, nbytes: int) -> Iterable[Any] | None:
        """The values, if by now that costs less than one more fold with a result of `nbytes`."""
        return None


class Bulk(ABC):
    """A pass, or one of its `parts`, that grows with the rows.

    On a cluster its values are taken before each merge, and stay there. Elsewhere it only merges.
    """

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @abstractmethod
    def take(self) -> Iterable[Any]:
        """Give up its values. They must need nothing that a merge changes, such as codes."""

    @abstractmethod
    def settle(self, held: Held) -> None:
        """After the last merge, the values of all rows. The caller then closes `held`."""


class Piece(NamedTuple):
    bulk: int
    """The place of its owner in `bulk_in`."""
    value: Any


def bulk_in(summary: Any) -> list[Bulk]:
    within = [bulk for part in getattr(summary, "parts", ()) for bulk in bulk_in(part)]
    return [summary, *within] if isinstance(summary, Bulk) else within


def require_small(summary: Any) -> None:
    """Let each part refuse to be so large that it would take the rows from their cluster."""
    if hasattr(summary, "require_small"):
        summary.require_small()
    for part in getattr(summary, "parts", ()):
        require_small(part)


def most_combinations(levels: int, rows: int) -> int:
    """Up to which they are a summary: no more than the levels' own sums, or far fewer than rows."""
    return max(2 * levels, min(rows // 4, 1 << 21))


def rows_by_key(keys: NDArray[Any]) -> Iterator[tuple[int, NDArray[np.int64]]]:
    """For the `split` of `Held.grouped`: each key that occurs, with its places in order."""
    order, sizes = np.argsort(keys, kind="stable"), np.bincount(keys)
    ends = sizes.cumsum()
    for key in np.flatnonzero(sizes).tolist():
        yield key, order[ends[key] - sizes[key] : ends[key]]


def in_buckets(held: Held, field: str, count: int) -> Held:
    """Of arrays of records: one for each bucket, which has all that share a hash in `field`."""
    with closing(held.grouped(partial(_by_hash, field, count), count)) as pairs:
        return pairs.map(_whole_buckets)


def _by_hash(field: str, count: int, runs: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    for records in runs:
        yield from ((key, records[rows]) for key, rows in rows_by_key(records[field] % count))


def _whole_buckets(pairs: Iterable[tuple[int, Any]]) -> Iterator[Any]:
    for _, bucket in groupby(pairs, itemgetter(0)):
        yield np.concatenate([records for _, records in bucket])
