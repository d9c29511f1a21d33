"""How the levels of a panel are connected. The first effect is the one with the most levels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamreg.inference.panel.codes import Chunk, CodeFile
from streamreg.kernels import panel
from streamreg.kernels.compile import Codes, Floats, Mask
from streamreg.kernels.levels import SPARE_ROWS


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
    for chunk in codes:
        apart -= panel.link(chunk.codes, anchors, moves, parents)
        if not apart and moves.all():
            break
    panel.flatten(parents)
    return Links(moves, anchors, parents)


def peel_singletons(codes: CodeFile, table: Floats, frequency: bool) -> tuple[Mask, Mask]:
    """Remove rows that are alone in a level, again and again. `table` has the sums by level.

    Returns the levels that still have rows, and those left with the sums of one removed row.
    """
    levels = table.shape[1] - SPARE_ROWS
    degrees, sums = np.zeros(levels, np.int64), np.zeros((levels, codes.effects), np.int32)
    for chunk in codes:
        panel.tally_neighbours(
            chunk.codes, chunk.weights if frequency else np.empty(0), degrees, sums
        )
    work = np.empty(levels + 1, np.int32), np.empty(codes.effects, np.int32)
    alone = np.zeros(levels, bool)
    panel.peel(degrees, sums, *work, table, alone)
    return degrees > 0, alone


def copy_movers(codes: CodeFile, movers: Mask, target: CodeFile) -> None:
    """Copy the movers' rows, renumbering the levels as if the stayers had never been."""
    numbers = (np.cumsum(movers) - 1).astype(np.int32)
    stayers = len(movers) - int(np.count_nonzero(movers))
    for chunk in codes:
        rows = np.flatnonzero(movers[chunk.codes[0]])
        chosen = chunk.codes[:, rows]
        chosen[0] = numbers[chosen[0]]
        chosen[1:] -= stayers
        target.append(Chunk(chosen, chunk.weights[rows] if len(chunk.weights) else chunk.weights))
