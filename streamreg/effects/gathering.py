"""The passes that sum a design's rows and take its fixed effects out."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamreg.design import Batch, Design
from streamreg.effects.absorbed import Absorbed, absorb
from streamreg.effects.codes import CodeFile, RowCodes
from streamreg.effects.several import absorb_several
from streamreg.effects.sums import EffectMoments, empty_moments
from streamreg.engine import Runner
from streamreg.moments import Moments, Reweigh, Slots
from streamreg.sources import ArrowBatch, Source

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
    with closing(CodeFile(len(template.design.effects), runner.local_threads)) as codes:
        if codes.effects > 1:
            moments: Moments = _with_codes(template, source, runner, codes)
        else:
            moments = runner.fold(template, source)
        moments.require_rows()
        if whole:
            moments.know_levels_of(whole)
        if isinstance(moments, EffectMoments) and codes.effects > 1:
            return Summed(moments, absorb_several(moments, codes))
    return Summed(moments, absorb(moments))


def _with_codes(template: Moments, source: Source, runner: Runner, codes: CodeFile) -> Moments:
    assert isinstance(template, EffectMoments)
    moments = template.fresh()
    with closing(
        runner.stream(_Pieces(template), source, template.request, template.label)
    ) as pieces:
        for piece, runs in pieces:
            numbers = moments.merge_levels(piece)
            for run in runs:
                for levels, number_of in zip(run.codes, numbers, strict=True):
                    number_of.take(levels, out=levels, mode="clip")
                codes.append(run)
    return moments


@dataclass(frozen=True)
class _Pieces:
    """The work on a partition: its moments, with its rows' levels as those moments number them."""

    template: EffectMoments

    def __call__(
        self, batches: Iterator[ArrowBatch]
    ) -> Iterator[tuple[EffectMoments, list[RowCodes]]]:
        moments, runs, rows = self.template.fresh(), [], 0
        for arrow in batches:
            moments.add(batch := moments.read(arrow))
            codes = np.compress(batch.keep, moments.slots.of_effects(batch.codes), axis=1)
            runs.append(
                RowCodes(codes, batch.weights[batch.keep] if len(batch.weights) else batch.weights)
            )
            if (rows := rows + len(batch)) >= _PIECE_ROWS:
                yield moments, runs
                moments, runs, rows = self.template.fresh(), [], 0
        if runs:
            yield moments, runs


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
