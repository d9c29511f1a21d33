"""The levels and weights of all rows, which several effects must go over many times."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial, reduce
from itertools import groupby
from operator import attrgetter, iadd
from typing import NamedTuple, TypeVar

import numpy as np

from streamreg.engine import Held, rows_by_key
from streamreg.kernels.compile import Codes, Floats, Integers
from streamreg.kernels.effect_sweeps import renumber, transfer
from streamreg.kernels.workspace import aligned_zeros
from streamreg.sources.sizes import bundles
from streamreg.storage import ScratchFile, bucket_count

Result = TypeVar("Result")

_MEMORY_BYTES = 128 << 20  # for codes, and as much again for the results of a sweep's parts
_MOST_PARTS = 32
_RUN_BYTES = 32 << 20
_PART_COST = 8  # A part has at least this many times as many bytes of codes as of result.


class RowCodes(NamedTuple):
    codes: Codes
    """By effect and row."""
    weights: Floats
    """Empty for none."""
    are_counts: bool = False
    """Whether each row stands for as many unweighted ones as its weight says."""
    variables: Floats = np.empty((0, 0))
    """By varying slope and row."""

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + self.weights.nbytes + self.variables.nbytes

    def rows(self, chosen: Integers) -> RowCodes:
        """A copy of some rows, which have no slopes."""
        weights = self.weights[chosen] if len(self.weights) else self.weights
        return self._replace(codes=self.codes.take(chosen, axis=1), weights=weights)


Change = Callable[[RowCodes], RowCodes]
"""It may reuse its argument's memory. It must pickle."""


def renumbered(numbers: Sequence[Codes], run: RowCodes) -> RowCodes:
    for codes, own in zip(run.codes, numbers, strict=True):
        renumber(codes, own)
    return run


def narrowed(
    effects: list[int], slopes: list[int], numbers: Sequence[Codes] | None, run: RowCodes
) -> RowCodes:
    """A copy with some of the effects and slopes, and perhaps other numbers for their levels."""
    run = run._replace(codes=run.codes[effects], variables=run.variables[slopes])
    return run if numbers is None else renumbered(numbers, run)


class CodeStore:
    """Runs of rows: in memory up to a limit, then in a scratch file, or on a cluster's workers."""

    def __init__(self, effects: int, threads: int) -> None:
        self.effects, self.threads = effects, threads
        self._runs: list[Callable[[], RowCodes] | RowCodes] = []
        self._file, self._nbytes = ScratchFile(), 0
        self._held: list[Held] = []
        self.rows, self.is_weighted = 0, False
        """Of the runs that are here. Counts are no weights."""
        self.is_grouped = False
        """Whether each task of a fold has all the rows of its levels of the first effect."""

    @property
    def is_held(self) -> bool:
        return bool(self._held)

    @property
    def stays_in_place(self) -> bool:
        return any(each.stays_in_place for each in self._held)

    def close(self) -> None:
        self._file.close()
        self._runs, self._nbytes, self.rows = [], 0, 0
        self._hold([])

    def _hold(self, held: list[Held]) -> None:
        before, self._held = self._held, held
        for each in before:
            each.close()

    def replace(self, runs: Iterable[RowCodes]) -> None:
        self.close()
        self._file = ScratchFile()
        self.append(runs)

    def append(self, runs: Iterable[RowCodes] | Held, change: Change | None = None) -> None:
        """It closes a `Held` that comes with no change."""
        if isinstance(runs, Held):
            self._held.append(runs.map(partial(_changed_copies, change)) if change else runs)
            return
        for run in map(change, runs) if change else runs:
            self._nbytes, self.rows = self._nbytes + run.nbytes, self.rows + run.codes.shape[1]
            self.is_weighted |= len(run.weights) > 0 and not run.are_counts
            if self._nbytes <= _MEMORY_BYTES:
                self._runs.append(run)
            else:
                arrays = run.codes, run.weights, run.variables
                place = self._file.append(*arrays), [each.shape for each in arrays]
                self._runs.append(partial(self._read, *place, run.are_counts))

    def change_in_place(self, change: Change) -> None:
        self._hold([each.map(partial(_changed_copies, change)) for each in self._held])
        self._runs = [partial(_after, r, change) if callable(r) else change(r) for r in self._runs]

    def group_by_first(self, rows: int) -> None:
        """Where a fold is a job on a cluster. The rows must have no slopes."""
        if self.stays_in_place and len(self._held) == 1 and not self._runs:
            count = bucket_count(rows * (4 * self.effects + 8))
            with closing(self._held[0].grouped(partial(_by_first, count), count)) as pairs:
                self._hold([pairs.map(_joined)])
            self.is_grouped = True

    def changed_copy(self, change: Change) -> CodeStore:
        """A new store, for a change that leaves its argument as it was."""
        result = CodeStore(self.effects, self.threads)
        result.extend(self, change)
        result.is_grouped = self.is_grouped
        return result

    def extend(self, other: CodeStore, change: Change) -> None:
        """With a change that leaves its argument as it was."""
        self.append(_loaded(other._runs), change)
        for each in other._held:
            self.append(each, change)

    def fold(
        self,
        task: Callable[[Iterable[RowCodes]], Result],
        merge: Callable[[Result, Result], Result],
        nbytes: int,
        is_repeated: bool = True,
    ) -> Result:
        """Merge the task's results, of about `nbytes`, for parts of the rows. Both must pickle.

        The parts do not depend on the number of threads or workers, so that cannot change a bit.
        `merge` may change its first argument.
        """
        for each in [*self._held] if is_repeated else ():
            if (runs := each.fetched(nbytes)) is None:
                each.keep()
            else:
                self.append(runs)
                self._held = [other for other in self._held if other is not each]
                each.close()
        results = [each.fold(task, merge, nbytes) for each in self._held]
        worth = min(self._nbytes // _PART_COST, _MEMORY_BYTES) // max(nbytes, 1)
        if parts := min(worth, len(self._runs), _MOST_PARTS) // 2 * 2:
            with ThreadPoolExecutor(self.threads) as pool:
                results += pool.map(task, (_loaded(self._runs[i::parts]) for i in range(parts)))
        elif self._runs or not results:
            results.append(task(_loaded(self._runs)))
        return reduce(merge, results)

    def sweep(self, sources: slice, targets: slice, source: Floats) -> Floats:
        """For each level of the target effects, the weighted sum over its rows of `source`'s."""
        return self.fold(partial(swept, sources, targets, source), iadd, source.nbytes)

    def _read(self, start: int, shapes: Sequence[tuple[int, ...]], counts: bool) -> RowCodes:
        codes, weights, variables = shapes
        run = RowCodes(np.empty(codes, np.int32), np.empty(weights), counts, np.empty(variables))
        self._file.read(start, run.codes, run.weights, run.variables)
        return run


def _loaded(runs: Iterable[Callable[[], RowCodes] | RowCodes]) -> Iterator[RowCodes]:
    return (run() if callable(run) else run for run in runs)


def _after(read: Callable[[], RowCodes], change: Change) -> RowCodes:
    return change(read())


def _changed_copies(change: Change, runs: Iterable[RowCodes]) -> Iterator[RowCodes]:
    return (change(run._replace(codes=run.codes.copy())) for run in runs)


def _by_first(count: int, runs: Iterable[RowCodes]) -> Iterator[tuple[int, RowCodes]]:
    for run in _longer(runs):
        for key, rows in rows_by_key(run.codes[0] % count):
            yield key, run.rows(rows)


def _joined(pairs: Iterable[tuple[int, RowCodes]]) -> Iterator[RowCodes]:
    return _longer(run for _, run in pairs)


def _longer(runs: Iterable[RowCodes]) -> Iterator[RowCodes]:
    for _, alike in groupby((run for run in runs if run.codes.size), attrgetter("are_counts")):
        for bundle in bundles(alike, lambda run: run.nbytes / _RUN_BYTES):
            codes, weights, *_ = zip(*bundle, strict=True)
            yield RowCodes(np.hstack(codes), np.hstack(weights), bundle[0].are_counts)


def swept(sources: slice, targets: slice, source: Floats, runs: Iterable[RowCodes]) -> Floats:
    out = aligned_zeros(*source.shape)
    for codes, weights, *_ in runs:
        transfer(codes[sources], codes[targets], weights, source, out)
    return out
