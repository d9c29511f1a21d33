"""How rows connect the levels of several effects. The first effect is the one with most levels."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamreg.effects.codes import CodeStore, RowCodes
from streamreg.kernels import effect_sweeps
from streamreg.kernels.compile import Codes, Floats, Integers, Mask
from streamreg.kernels.effect_sums import SPARE_ROWS

_EDGES_A_LEVEL = 16


def arranged(order: Sequence[int], offsets: Sequence[int], run: RowCodes) -> RowCodes:
    """With the effects in this order, and these added to their codes."""
    if order != sorted(order):
        run.codes[:] = run.codes[order]
    for own, offset in zip(run.codes[1:], offsets[1:], strict=False):
        own += offset
    return run


class Links(NamedTuple):
    anchors: Codes
    """By later effect and level of the first, one level that it occurs with."""
    moves: Mask
    """In the same shape, whether it occurs with others too."""
    components: Codes
    """By level of the later effects, the least level that movers connect it to."""


def find_links(codes: CodeStore, sizes: Sequence[int]) -> Links:
    links = codes.fold(partial(_links, sizes), _merged_links, 32 * sum(sizes))
    effect_sweeps.flatten(links.components)
    return links


def _links(sizes: Sequence[int], runs: Iterable[RowCodes]) -> Links:
    shape, parents = (len(sizes) - 1, sizes[0]), np.arange(sum(sizes), dtype=np.int32)
    links = Links(np.full(shape, -1, np.int32), np.zeros(shape, bool), parents)
    apart = sum(sizes[1:]) - len(sizes[1:])
    for run in runs:
        apart -= effect_sweeps.link(run.codes, *links)
        if not apart and links.moves.all():
            break
    return links


def _merged_links(links: Links, more: Links) -> Links:
    effect_sweeps.merge_links(*links, *more)
    return links


def peel_singletons(codes: CodeStore, table: Floats, frequency: bool) -> tuple[Mask, Mask]:
    """Remove rows that are alone in a level, again and again. `table` has the sums by level.

    Returns the levels that still have rows, and those left with the sums of one removed row.
    """
    levels = table.shape[1] - SPARE_ROWS
    task = partial(_neighbours, levels, codes.effects, frequency)
    degrees, sums = codes.fold(task, _merged_neighbours, levels * (8 + 4 * codes.effects))
    work = np.empty(levels + 1, np.int32), np.empty(codes.effects, np.int32)
    alone = np.zeros(levels, bool)
    effect_sweeps.peel(degrees, sums, *work, table, alone)
    return degrees > 0, alone


def _neighbours(
    levels: int, effects: int, frequency: bool, runs: Iterable[RowCodes]
) -> tuple[Integers, Codes]:
    degrees, sums = np.zeros(levels, np.int64), np.zeros((levels, effects), np.int32)
    for codes, weights, are_counts, _ in runs:
        copies = weights if frequency or are_counts else weights[:0]
        effect_sweeps.tally_neighbours(codes, copies, degrees, sums)
    return degrees, sums


def _merged_neighbours(
    a: tuple[Integers, Codes], b: tuple[Integers, Codes]
) -> tuple[Integers, Codes]:
    return a[0] + b[0], a[1] ^ b[1]


def only_movers(codes: CodeStore, movers: Mask) -> CodeStore:
    """The movers' rows, with the levels numbered as if the stayers had never been."""
    numbers = np.where(movers, np.cumsum(movers) - 1, -1).astype(np.int32)
    return codes.changed_copy(
        partial(_of_movers, numbers, len(movers) - int(np.count_nonzero(movers)))
    )


def _of_movers(numbers: Codes, stayers: int, run: RowCodes) -> RowCodes:
    run = run.rows(np.flatnonzero(numbers[run.codes[0]] >= 0))
    run.codes[0] = numbers[run.codes[0]]
    run.codes[1:] -= stayers
    return run


def edges(codes: CodeStore, movers: Mask, effect: int, levels: range) -> Any:
    """A sparse matrix: by mover and level of a later effect, the weight of their rows.

    None if the rows must stay on a cluster, and its size would follow them and not the levels.
    """
    most = _EDGES_A_LEVEL * (len(movers) + len(levels)) if codes.stays_in_place else math.inf
    task = partial(_edges, movers, effect, levels, most)
    return codes.fold(task, partial(_merged_edges, most), 32 * len(movers))


def _merged_edges(most: float, a: Any, b: Any) -> Any:
    return None if a is None or b is None or (total := a + b).nnz > most else total


def _edges(movers: Mask, effect: int, levels: range, most: float, runs: Iterable[RowCodes]) -> Any:
    from scipy import sparse

    total = sparse.csr_array((len(movers), len(levels)))
    for codes, weights, *_ in runs:
        rows = np.flatnonzero(movers[codes[0]])
        places = codes[0, rows], codes[effect, rows] - levels.start
        values = weights[rows] if len(weights) else np.ones(len(rows))
        total = _merged_edges(most, total, sparse.csr_array((values, places), shape=total.shape))
        if total is None:
            break
    return total
