"""The levels and weights of rows, in a scratch file, and how they connect the levels.

The first effect is the one with the most levels.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamreg.kernels import effect_sweeps
from streamreg.kernels.compile import Codes, Floats, Mask
from streamreg.kernels.effect_sums import SPARE_ROWS
from streamreg.kernels.effect_sweeps import transfer
from streamreg.storage import ScratchFile

_PARTS = 4  # of a sweep, whatever the number of threads, so that it cannot change a bit
_PART_BYTES = 32 << 20


class RowCodes(NamedTuple):
    codes: Codes
    """By effect and row."""
    weights: Floats
    """Empty for none."""


class CodeFile:
    def __init__(self, effects: int, threads: int) -> None:
        self.effects, self.threads, self.rows = effects, threads, 0
        self._file = ScratchFile()
        self._runs: list[tuple[int, int, int]] = []
        self._order, self._offsets = list(range(effects)), np.zeros((effects, 1), np.int32)

    def close(self) -> None:
        self._file.close()

    def append(self, run: RowCodes) -> None:
        if rows := run.codes.shape[1]:
            self._runs.append((self._file.append(*run), rows, len(run.weights)))
            self.rows += rows

    def arrange(self, order: Sequence[int], offsets: Sequence[int]) -> None:
        """From now on, read the effects in this order, with these added to their codes."""
        self._order, self._offsets = list(order), np.array(offsets, np.int32)[:, None]

    def __iter__(self) -> Iterator[RowCodes]:
        return map(self._read, self._runs)

    def sweep(self, sources: slice, targets: slice, source: Floats) -> Floats:
        """For each level of the target effects, the weighted sum over its rows of `source`'s."""

        def part(runs: Sequence[tuple[int, int, int]]) -> Floats:
            out = np.zeros(source.shape)
            for codes, weights in map(self._read, runs):
                transfer(codes[sources], codes[targets], weights, source, out)
            return out

        parts = min(_PARTS, len(self._runs)) if source.nbytes < _PART_BYTES else 1
        if parts < 2:
            return part(self._runs)
        with ThreadPoolExecutor(self.threads) as pool:
            total, *others = pool.map(part, [self._runs[i::parts] for i in range(parts)])
        for other in others:
            total += other
        return total

    def _read(self, place: tuple[int, int, int]) -> RowCodes:
        start, rows, weights = place
        run = RowCodes(np.empty((self.effects, rows), np.int32), np.empty(weights))
        stored = (run.codes[self._order.index(effect)] for effect in range(self.effects))
        self._file.read(start, *stored, run.weights)
        for codes, offset in zip(run.codes, self._offsets, strict=True):
            if offset:
                codes += offset
        return run


@dataclass(frozen=True)
class Links:
    moves: Mask
    """By later effect and level of the first: whether it occurs with several levels of that one."""
    anchors: Codes
    """In the same shape, one level that it occurs with."""
    components: Codes
    """By level of the later effects, the least level that movers connect it to."""


def find_links(codes: CodeFile, sizes: Sequence[int]) -> Links:
    shape = len(sizes) - 1, sizes[0]
    moves, anchors = np.zeros(shape, bool), np.full(shape, -1, np.int32)
    parents = np.arange(sum(sizes), dtype=np.int32)
    apart = sum(sizes[1:]) - len(sizes[1:])
    for run in codes:
        apart -= effect_sweeps.link(run.codes, anchors, moves, parents)
        if not apart and moves.all():
            break
    effect_sweeps.flatten(parents)
    return Links(moves, anchors, parents)


def peel_singletons(codes: CodeFile, table: Floats, frequency: bool) -> tuple[Mask, Mask]:
    """Remove rows that are alone in a level, again and again. `table` has the sums by level.

    Returns the levels that still have rows, and those left with the sums of one removed row.
    """
    levels = table.shape[1] - SPARE_ROWS
    degrees, sums = np.zeros(levels, np.int64), np.zeros((levels, codes.effects), np.int32)
    for run in codes:
        effect_sweeps.tally_neighbours(
            run.codes, run.weights if frequency else np.empty(0), degrees, sums
        )
    work = np.empty(levels + 1, np.int32), np.empty(codes.effects, np.int32)
    alone = np.zeros(levels, bool)
    effect_sweeps.peel(degrees, sums, *work, table, alone)
    return degrees > 0, alone


def copy_movers(codes: CodeFile, movers: Mask, target: CodeFile) -> None:
    """Copy the movers' rows, renumbering the levels as if the stayers had never been."""
    numbers = (np.cumsum(movers) - 1).astype(np.int32)
    stayers = len(movers) - int(np.count_nonzero(movers))
    for run in codes:
        rows = np.flatnonzero(movers[run.codes[0]])
        chosen = run.codes[:, rows]
        chosen[0] = numbers[chosen[0]]
        chosen[1:] -= stayers
        target.append(RowCodes(chosen, run.weights[rows] if len(run.weights) else run.weights))
