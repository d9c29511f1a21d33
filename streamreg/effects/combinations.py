"""The combinations of levels that occur, which stand for the rows if they are few."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import partial
from operator import iadd
from typing import NamedTuple

import numpy as np

from streamreg.effects.codes import CodeStore, RowCodes
from streamreg.engine import most_combinations
from streamreg.kernels.compile import Floats, Integers
from streamreg.kernels.double_double import two_sum
from streamreg.kernels.effect_sweeps import count_combinations

_SPLITTER = 2.0**27 + 1


class _Combinations(NamedTuple):
    keys: Integers
    rows: Floats
    high: Floats
    low: Floats
    """Of their weights, in double-double."""


def condense(codes: CodeStore, sizes: Sequence[int], rows: int) -> None:
    """Then sweeps are shorter, and on a cluster need no jobs. The rows must have no slopes."""
    possible = math.prod(sizes)
    if codes.is_held and possible < 2**63:
        most = most_combinations(sum(sizes), rows)
        given = partial(_found, sizes, most), partial(_merged, most)
        if found := codes.fold(*given, 32 * most, is_repeated=False):
            codes.replace(_as_runs(found, sizes))
    elif possible <= most_combinations(0, codes.rows) and not codes.is_weighted:
        counts = codes.fold(partial(_counted, sizes), iadd, 8 * possible)
        codes.replace([_occurring(counts, sizes)])


def condensed(runs: list[RowCodes], sizes: Sequence[int]) -> list[RowCodes]:
    """The same for the runs of one piece, which then take less memory until the last is read."""
    is_few = math.prod(sizes) <= most_combinations(0, sum(run.codes.shape[1] for run in runs))
    if is_few and not any(run.weights.size or run.variables.size for run in runs):
        return [_occurring(_counted(sizes, runs), sizes)]
    return runs


def _occurring(counts: Floats, sizes: Sequence[int]) -> RowCodes:
    occurs = counts > 0
    return RowCodes(np.array(occurs.reshape(sizes).nonzero(), np.int32), counts[occurs], True)


def _counted(sizes: Sequence[int], runs: Iterable[RowCodes]) -> Floats:
    counts = np.zeros(math.prod(sizes))
    for run in runs:
        count_combinations(run.codes, run.weights, np.array(sizes), counts)
    return counts


def _found(sizes: Sequence[int], most: int, runs: Iterable[RowCodes]) -> _Combinations | None:
    total: _Combinations | None = _Combinations(np.empty(0, np.int64), *np.empty((3, 0)))
    for run in runs:
        if (total := _merged(most, total, _of_rows(run, sizes))) is None:
            break
    return total


def _of_rows(run: RowCodes, sizes: Sequence[int]) -> _Combinations:
    """As in the sums, a weight is the square of its rounded root, unless it counts rows."""
    keys = np.ravel_multi_index(tuple(run.codes), sizes)
    if run.are_counts or not len(run.weights):
        counts = run.weights if run.are_counts else np.ones(len(keys))
        return _Combinations(keys, counts, counts, np.zeros(len(keys)))
    root = np.sqrt(run.weights)
    head = root * _SPLITTER - (root * _SPLITTER - root)
    tail, square = root - head, root * root
    error = head * head - square + 2 * head * tail + tail * tail
    return _Combinations(keys, np.ones(len(keys)), square, error)


def _merged(most: int, a: _Combinations | None, b: _Combinations | None) -> _Combinations | None:
    if a is None or b is None:
        return None
    keys, rows, high, low = map(np.concatenate, zip(a, b, strict=True))
    keys, places = np.unique(keys, return_inverse=True)
    if len(keys) > most:
        return None
    # Rounded to the last place of a power of two above their sum, the weights add up exactly.
    above = np.ldexp(2.0, np.frexp(np.bincount(places, high))[1])[places]
    coarse = (high + above) - above
    sums = two_sum(np.bincount(places, coarse), np.bincount(places, (high - coarse) + low))
    return _Combinations._make([keys, np.bincount(places, rows), *sums])


def _as_runs(found: _Combinations, sizes: Sequence[int]) -> list[RowCodes]:
    """Several rows become a count, or else the two parts of their weight, so no singleton."""
    codes = np.array(np.unravel_index(found.keys, sizes), np.int32)
    is_alone, is_count = found.rows == 1, (found.high == found.rows) & (found.low == 0)
    return [
        RowCodes(codes, found.high).rows(np.flatnonzero(is_alone)),
        RowCodes(codes, found.high, True).rows(np.flatnonzero(~is_alone)),
        RowCodes(codes, found.low, True).rows(np.flatnonzero(~is_alone & ~is_count)),
    ]
