"""The covariances of many solutions, from one pass."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Any

from streamreg.covariance.base import Covariance, Sandwich
from streamreg.covariance.lineup import families
from streamreg.covariance.packed_scores import packed
from streamreg.covariance.scores import Scores, require_order, sandwiches
from streamreg.engine import Runner, Together, joint_request
from streamreg.solve import Solution
from streamreg.sources import Source

_AT_ONCE = 4  # solutions that are unpacked, each to the memory of a fit


def estimate_many(
    covariance: Covariance, groups: Sequence[Sequence[Solution]], source: Source, runner: Runner
) -> list[list[Sandwich]]:
    """The solutions of a group are of one problem, and no row of theirs lacks an id."""
    require_order(covariance, source)
    found: dict[int, Sandwich] = {}
    # Packed rows are dense, and packed scores of pairs would all come back from a cluster.
    current, has_pairs = source.current(), len(covariance.ids) > 1
    is_worth = not (current.is_sparse or (has_pairs and runner.engine(source).is_remote))
    for may_pack in (is_worth, False):  # The second is for the rare sums that float64 would spoil.
        if left := [group for group in groups if any(id(each) not in found for each in group)]:
            found |= _one_pass(covariance, left, source, runner, may_pack)
    return [[found[id(solution)] for solution in group] for group in groups]


def _one_pass(
    covariance: Covariance,
    groups: Sequence[Sequence[Solution]],
    source: Source,
    runner: Runner,
    may_pack: bool,
) -> dict[int, Sandwich]:
    """By the `id` of each solution."""
    packs, may_wait = [], not runner.engine(source).is_remote
    if may_pack and (kind := packed(covariance)):
        suited = [solution for group in groups for solution in group if kind.suits(solution)]
        packs = [kind.of(covariance, *family, may_wait) for family in families(suited)]
    taken = {id(member.solution) for _, members in packs for member in members}
    rest = [group for group in groups if any(id(each) not in taken for each in group)]
    parts: list[Any] = [scores for scores, _ in packs]
    parts += [Scores(covariance, [*map(covariance.row_model, group)]) for group in rest]
    request = joint_request(part.request for part in parts)
    parts = [*runner.fold(Together(parts, request, Scores.label), source).parts]
    found: dict[int, Sandwich] = {}
    with ThreadPoolExecutor(min(runner.local_threads, _AT_ONCE)) as pool:
        for (_, members), scores in zip(packs, parts, strict=False):
            scores.finish()
            results = zip(members, pool.map(scores.sandwich, count(), members), strict=True)
            found |= {id(member.solution): each for member, each in results if each}
    for group, scores in zip(rest, parts[len(packs) :], strict=True):
        alone = sandwiches(covariance, scores.checked(group[0]), group)
        found |= zip(map(id, group), alone, strict=True)
    return found
