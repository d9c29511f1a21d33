"""The sums of many designs from one pass, each on its own rows.

A row is summed by the largest design that it has all the values for. So a design's sums are its
own and those of the designs that hold it. Where nothing is missing, only the largest does any work.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from typing import Any, NamedTuple, Self, TypeVar

from streamreg.design import Batch, Design, Spec
from streamreg.design.containment import Tree, forest
from streamreg.effects.absorbed import absorb
from streamreg.effects.codes import CodeStore, RowCodes, narrowed, renumbered
from streamreg.effects.combinations import condense
from streamreg.effects.gathering import (
    Summed,
    absorb_with,
    in_codes_of,
    kept_codes,
    sum_rows,
    with_codes,
    with_own_levels,
)
from streamreg.effects.sums import EffectMoments, empty_moments
from streamreg.engine import Bulk, Held, Runner, joint_request
from streamreg.formula import Model
from streamreg.kernels.compile import Codes
from streamreg.moments import Counts, Moments
from streamreg.sources import ArrowBatch, Request, Source
from streamreg.sources.splicing import Leftovers

_SOLVES_AT_ONCE = 4  # Each takes the memory of a fit.
_Sums = TypeVar("_Sums", bound=Moments)


def sum_many(designs: Sequence[Design], source: Source, runner: Runner) -> dict[Design, Summed]:
    """The designs must agree."""
    iterated = frozenset(design.spec for design in designs if len(design.effects) > 1)
    first, *others = sorted(forest(designs), key=lambda tree: not _has_any(tree, iterated))
    is_local, threads = not runner.engine(source).is_remote, runner.local_threads
    template = _Cascade(first, iterated, is_local, others, is_top=True)
    with ExitStack() as stack:
        if iterated:
            codes = stack.enter_context(closing(CodeStore(len(first.design.effects), threads)))
            top = with_codes(template, source, runner, codes)
            top.codes = codes
            if is_local and not top.slopes:  # Once, for all the solves that follow.
                condense(codes, [effect.levels for effect in top.effects], top.counts.rows)
        else:
            top = runner.fold(template, source)
        stack.callback(top.close)
        top.hand_down(is_last=True)
        by_spec = {design.spec: design for design in designs}  # Workers send back copies.
        alike: dict[tuple[object, tuple[_Cascade, ...]], dict[Design, Counts]] = defaultdict(dict)
        for path in top.paths():
            if design := by_spec.pop(path[-1].design.spec, None):
                if not (used := tuple(each for each in path if each.counts.rows)):
                    path[-1].require_rows()
                effects = frozenset(effect.essence for effect in design.model.effects)
                alike[effects, used][design] = path[-1].counts
        known: dict[tuple[_Cascade, ...], _Pooled] = {}
        groups = [
            (used, tree.design, {each: members[each] for each in tree.designs() if each in members})
            for (_, used), members in alike.items()
            for tree in forest(members)
        ]
        solves = (
            partial(_absorbed, _pooled(used, known), design, [d.model for d in own], threads)
            for used, design, own in groups
        )
        with ThreadPoolExecutor(min(threads, _SOLVES_AT_ONCE) if is_local else 1) as pool:
            wholes = list(pool.map(call, solves))
    pairs = zip(wholes, groups, strict=True)
    shares = (_shares(whole, own, source, runner) for whole, (_, _, own) in pairs)
    return {design: summed for each in shares for design, summed in each.items()}


def _has_any(tree: Tree, specs: frozenset[Spec]) -> bool:
    return any(design.spec in specs for design in tree.designs())


class _Cascade(EffectMoments):
    """It hands the rows that it leaves out to its children, and all rows to those beside it."""

    def __init__(
        self,
        tree: Tree,
        iterated: frozenset[Spec],
        is_local: bool,
        beside: Sequence[Tree] = (),
        is_top: bool = False,
    ) -> None:
        """`iterated` are the designs with several effects, which need the codes of their rows."""
        super().__init__(tree.design)
        self._given = tree, iterated, is_local, beside, is_top
        self._children = [_Cascade(each, iterated, is_local) for each in tree.children]
        self._beside = [_Cascade(each, iterated, is_local) for each in beside]
        self._is_local, self._left_out = is_local, Leftovers(is_local)
        self.runs: list[RowCodes] | None = [] if not is_top and _has_any(tree, iterated) else None
        """The codes of a piece, for all but the topmost, whose own go the way of any fit's."""
        self.codes: CodeStore | None = None

    @property
    def _others(self) -> list[_Cascade]:
        return self._children + self._beside

    @property
    def parts(self) -> list[Any]:
        return [*([] if self.runs is None else [_CodesOf(self)]), *self._others]

    @property
    def request(self) -> Request:
        own = self.design.sparse_request()
        return joint_request([own, *(each.request for each in self._others)])

    @property
    def nbytes(self) -> int:
        held = sum(run.nbytes for run in self.runs or ()) + self._left_out.nbytes
        return super().nbytes + held + sum(each.nbytes for each in self._others)

    def fresh(self) -> Self:
        return type(self)(*self._given)

    def take_in(self, arrow: ArrowBatch) -> Batch:
        batch = super().take_in(arrow)
        if self.runs is not None:
            keep = self.runs.extend if self.codes is None else self.codes.append
            keep([kept_codes(batch, self)])
        for each in self._beside:
            each.update(arrow)
        if self._children and not batch.keep.all():
            unwanted = self._given[0].unread_below(self.design)
            self._left_out.add(arrow, batch.keep, batch.matches, unwanted)
            self.hand_down()
        return batch

    def hand_down(self, is_last: bool = False) -> None:
        for arrow in self._left_out.due(is_last):
            for child in self._children:
                child.update(arrow)
        for each in self._others if is_last else ():
            each.hand_down(is_last)

    def merge_levels(self, later: Self) -> list[Codes]:
        for mine, theirs in zip(self._others, later._others, strict=True):
            mine.merge(theirs)
        numbers = super().merge_levels(later)
        if later.runs is not None and self._is_local:  # On a cluster, they have been set aside.
            self.codes = self.codes or CodeStore(len(self.effects), 1)
            self.codes.append(later.runs, partial(renumbered, numbers))
        self._left_out.merge(later._left_out)
        self.hand_down()
        return numbers

    def close(self) -> None:
        for each in self._others:
            each.close()
        if self.codes:
            self.codes.close()

    def paths(self) -> Iterator[tuple[_Cascade, ...]]:
        """From a root to each design, those that are further down first."""
        for child in self._children:
            yield from ((self, *path) for path in child.paths())
        yield (self,)
        for each in self._beside:
            yield from each.paths()


@dataclass
class _CodesOf(Bulk):
    owner: _Cascade

    @property
    def nbytes(self) -> int:
        return sum(run.nbytes for run in self.owner.runs or ())

    def take(self) -> list[Any]:
        runs, self.owner.runs = self.owner.runs or [], []
        return with_own_levels(self.owner, runs)

    def settle(self, held: Held) -> None:
        self.owner.codes = CodeStore(len(self.owner.effects), 1)
        if self.owner.counts.rows:
            self.owner.codes.append(in_codes_of(self.owner, held))


class _Pooled(NamedTuple):
    moments: EffectMoments
    parts: list[tuple[_Cascade, Sequence[Codes] | None]]
    """Each with the code here of its levels, if that is not its own."""


def _pooled(parts: tuple[_Cascade, ...], known: dict[tuple[_Cascade, ...], _Pooled]) -> _Pooled:
    """The sums of a path, in the design of its last part. `known` keeps them for longer paths."""
    last = parts[-1]
    if len(parts) == 1:
        return _Pooled(last, [(last, None)])
    if parts not in known:
        before = _pooled(parts[:-1], known)
        total = _narrowed(before.moments, last.design, EffectMoments)
        total.slots = total.slots.copy()
        numbers = total.merge_levels(_narrowed(last, last.design, EffectMoments))
        known[parts] = _Pooled(total, [*before.parts, (last, numbers)])
    return known[parts]


def _absorbed(pooled: _Pooled, design: Design, models: Sequence[Model], threads: int) -> Summed:
    total: Moments = pooled.moments
    if not design.effects or design.spec != total.design.spec:
        total = _narrowed(pooled.moments, design, empty_moments)
    count = len(design.effects)
    if count < 2:
        return Summed(total, absorb(total))
    with closing(CodeStore(count, threads)) as codes:
        for part, numbers in pooled.parts:
            assert part.codes is not None
            places = _tables_of(design, part.design)
            slopes = [place - len(part.effects) for place in places[count:]]
            own = numbers and [numbers[place] for place in places[:count]]
            codes.extend(part.codes, partial(narrowed, places[:count], slopes, own))
        return Summed(total, absorb_with(total, codes, models))


def _narrowed(moments: EffectMoments, design: Design, empty: Callable[[Design], _Sums]) -> _Sums:
    result = empty(design)
    places = result.take_from(moments)
    if isinstance(result, EffectMoments):
        tables = [moments.tables[index] for index in _tables_of(design, moments.design)]
        own = [table.narrowed(places) for table in tables]
        result.effects, result.slopes = own[: len(design.effects)], own[len(design.effects) :]
    return result


def _tables_of(small: Design, large: Design) -> list[int]:
    """The place among the larger design's `EffectMoments.tables` of each of the smaller's."""
    effects = [large.effects.index(effect) for effect in small.effects]
    slopes = ((effects[e], large.column_of[small.products[c]]) for e, c in small.slopes)
    return [*effects, *(len(large.effects) + large.slopes.index(slope) for slope in slopes)]


def _shares(
    whole: Summed, counts: dict[Design, Counts], source: Source, runner: Runner
) -> dict[Design, Summed]:
    """`counts` have the rows that each design left out."""
    if whole.absorbed and source.repeatable and whole.absorbed.is_swamped(whole.moments):
        return {design: sum_rows(design, source, runner) for design in counts}
    each = {}
    for design, own in counts.items():
        left_out = {
            name: getattr(own, name) for name in ("dropped", "outside_domain", "weightless")
        }
        moments = Moments(design)
        places = moments.take_from(whole.moments)
        moments.counts = replace(moments.counts, **left_out)
        if absorbed := whole.absorbed and whole.absorbed.narrowed(places):
            absorbed = replace(absorbed, counts=replace(absorbed.counts, **left_out))
        each[design] = Summed(moments, absorbed)
    return each
