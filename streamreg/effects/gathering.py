"""The passes that sum a design's rows and take its fixed effects out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from streamreg.design import Batch, Design, Levels
from streamreg.effects.absorbed import Absorbed, absorb
from streamreg.effects.codes import CodeStore, RowCodes, renumbered
from streamreg.effects.combinations import condensed
from streamreg.effects.several import absorb_several
from streamreg.effects.sloped import absorb_sloped
from streamreg.effects.sums import EffectMoments, empty_moments
from streamreg.engine import Bulk, Held, Pass, Runner
from streamreg.errors import DataError
from streamreg.formula import Model
from streamreg.kernels.effect_sweeps import compress
from streamreg.moments import Moments, Reweigh, Slots
from streamreg.sources import ArrowBatch, Request, Source

_Summing = TypeVar("_Summing", bound=EffectMoments)

_PIECE_ROWS = 1 << 20  # whose codes a worker holds at once


class Summed(NamedTuple):
    moments: Moments
    absorbed: Absorbed | None
    with_singletons: Moments | None = None
    """The sums of all rows, where `moments` had to be made again without the singletons."""


def sum_rows(
    design: Design, source: Source, runner: Runner, reweigh: Reweigh | None = None
) -> Summed:
    """One pass, as a rule. `reweigh` may give each batch new weights, as a GLM's iteration does."""
    first = _summed(empty_moments(design, reweigh), source, runner)
    if not (first.absorbed and source.repeatable and first.absorbed.is_swamped(first.moments)):
        return first
    without = _WithoutSingletons(first.moments.slots, first.absorbed, reweigh)
    moments, absorbed, _ = _summed(empty_moments(design, without), source, runner, first.moments)
    return Summed(moments, absorbed, first.moments)


def _summed(
    template: Moments, source: Source, runner: Runner, whole: Moments | None = None
) -> Summed:
    """The levels of `whole` stay known, so that a row with one of them is no error."""
    with closing(CodeStore(len(template.design.effects), runner.local_threads)) as codes:
        if codes.effects > 1:
            assert isinstance(template, EffectMoments)
            moments: Moments = with_codes(template, source, runner, codes)
        else:
            moments = runner.fold(template, source)
        moments.require_rows()
        if whole:
            moments.know_levels_of(whole)
        if codes.effects > 1:
            return Summed(moments, absorb_with(moments, codes, [moments.design.model]))
    return Summed(moments, absorb(moments))


def absorb_with(moments: Moments, codes: CodeStore, models: Sequence[Model]) -> Absorbed:
    """Several effects, for some models within the design. It uses up the codes."""
    assert isinstance(moments, EffectMoments)
    return (absorb_sloped if moments.slopes else absorb_several)(moments, codes, models)


def with_codes(template: _Summing, source: Source, runner: Runner, codes: CodeStore) -> _Summing:
    """One pass, which also fills `codes`."""
    if runner.engine(source).is_remote:
        total = runner.fold(_OnCluster(template), source)
        if total.held:
            codes.append(total.held)
        return total.moments
    moments, work = template.fresh(), _Pieces(template)
    with closing(runner.stream(work, source, template.request, template.label)) as pieces:
        for piece, runs in pieces:
            codes.append(runs, partial(renumbered, moments.merge_levels(piece)))
    return moments


@dataclass
class _Pieces:
    """The work on a partition: in turn, moments and the rows' levels as those number them."""

    template: EffectMoments
    nbytes: int = 0

    def __call__(self, batches: Iterator[ArrowBatch]) -> Iterator[Any]:
        moments, runs, rows = self.template.fresh(), [], 0
        for arrow in batches:
            batch = moments.take_in(arrow)
            runs.append(kept_codes(batch, moments))
            self.nbytes = max(self.nbytes, moments.nbytes + sum(run.nbytes for run in runs))
            if (rows := rows + len(batch)) >= _PIECE_ROWS:
                yield moments, _packed(moments, runs)
                moments, runs, rows = self.template.fresh(), [], 0
        if runs:
            yield moments, _packed(moments, runs)


class _OnCluster(Pass, Bulk, Generic[_Summing]):
    """The moments come back, and the codes stay there."""

    def __init__(self, template: _Summing) -> None:
        self.moments, self.label = template, template.label
        self.parts = [template]
        self._runs: list[RowCodes] = []
        self.held: Held | None = None

    @property
    def request(self) -> Request:
        return self.moments.request

    @property
    def nbytes(self) -> int:
        return sum(run.nbytes for run in self._runs)

    def fresh(self) -> Self:
        return type(self)(self.moments.fresh())

    def update(self, arrow: ArrowBatch) -> None:
        self._runs.append(kept_codes(self.moments.take_in(arrow), self.moments))

    def merge(self, later: Self) -> None:
        self.moments.merge(later.moments)

    def take(self) -> list[Any]:
        runs, self._runs = self._runs, []
        return with_own_levels(self.moments, runs)

    def settle(self, held: Held) -> None:
        self.held = in_codes_of(self.moments, held)


def with_own_levels(moments: EffectMoments, runs: list[RowCodes]) -> list[Any]:
    """What a `Bulk` gives up: the runs with the values that their codes stand for."""
    return [(_levels_of(moments), _packed(moments, runs))] if moments.counts.rows else []


def in_codes_of(moments: EffectMoments, held: Held) -> Held:
    """The runs of `with_own_levels`, numbered as in the moments of all rows."""
    return held.map(partial(_in_codes, _levels_of(moments)))


def _levels_of(moments: Moments) -> list[Levels]:
    return moments.slots.of_effects(moments.slots.levels)


def _in_codes(known: Sequence[Levels], pieces: Iterable[Any]) -> Iterator[RowCodes]:
    """By value, so a piece that a cluster has made again may number its levels in another way."""
    tables = [levels.copy() for levels in known]
    for own, runs in pieces:
        numbers = list(map(Levels.merge, tables, own))
        for table, levels in zip(tables, known, strict=True):
            if table.count > levels.count:
                raise DataError(
                    "The data gives other rows than on an earlier pass: "
                    f"{'^'.join(levels.names)} has new levels."
                )
        yield from (renumbered(numbers, run._replace(codes=run.codes.copy())) for run in runs)


def _packed(moments: EffectMoments, runs: list[RowCodes]) -> list[RowCodes]:
    sizes = [effect.levels for effect in moments.effects]
    return condensed(runs, sizes) if moments.counts.rows else []


def kept_codes(batch: Batch, moments: Moments) -> RowCodes:
    codes = moments.slots.of_effects(batch.codes)
    kept = np.empty((len(codes), np.count_nonzero(batch.keep)), np.int32)
    compress(codes, batch.keep, kept)
    weights = batch.weights[batch.keep] if len(batch.weights) else batch.weights
    return RowCodes(kept, weights, variables=moments.design.slope_variables(batch))


@dataclass(frozen=True)
class _WithoutSingletons:
    slots: Slots
    absorbed: Absorbed
    reweigh: Reweigh | None

    def __call__(self, batch: Batch) -> None:
        self.slots.frozen().encode(batch)
        before = np.count_nonzero(batch.keep)
        self.absorbed.drop_singletons(batch.keep, self.slots.of_effects(batch.codes))
        batch.filtered += int(before - np.count_nonzero(batch.keep))
        if self.reweigh:
            self.reweigh(batch)
