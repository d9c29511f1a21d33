"""The passes that sum a model's rows and take its fixed effects out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from streamreg.design.design import Encoder
from streamreg.design.layout import layout_of
from streamreg.design.spec import Spec
from streamreg.effects.codes import CodeFile, RowCodes
from streamreg.effects.several import absorb_several
from streamreg.engine.runner import Runner
from streamreg.moments.moments import Moments
from streamreg.solve.solution import Problem
from streamreg.sources import ArrowBatch, Source
from streamreg.sources.arrays import record_batch, take

_PIECE_ROWS = 1 << 20  # whose codes a worker holds at once


def panel_problem(spec: Spec, source: Source, runner: Runner, without: Problem | None) -> Problem:
    """The singletons of `without` are left out from the start."""
    template = Moments(Encoder(layout_of(spec)))
    with closing(CodeFile(len(template.effects), runner.workers)) as codes:
        moments = template.fresh()
        work = _Pieces(template, Survivors(without) if without else None)
        with closing(runner.stream(work, source, spec.request, "Fitting")) as pieces:
            for piece, chunks in pieces:
                numbers = moments.absorb(piece)
                for chunk in chunks:
                    for levels, number_of in zip(chunk.codes, numbers, strict=True):
                        number_of.take(levels, out=levels, mode="clip")
                    codes.append(chunk)
        if without:
            moments.know_levels_of(without.moments)
        directions = Problem(spec.model, moments).all_columns().directions
        return Problem(spec.model, moments, absorb_several(moments, codes, directions))


class Survivors:
    """Takes the singletons of a problem out of batches."""

    def __init__(self, problem: Problem) -> None:
        assert problem.absorbed is not None
        self._encoder, self._slots = problem.moments.encoder, problem.moments.slots
        self._alive = problem.absorbed.alive

    def __call__(self, batches: Iterable[ArrowBatch]) -> Iterator[ArrowBatch]:
        slots = self._slots.frozen()
        for batch in batches:
            encoded = self._encoder.encode(batch)
            levels = slots.of_effects(slots.encode(encoded))
            alive = np.all(
                [each[codes] for each, codes in zip(self._alive, levels, strict=True)], 0
            )
            rows = np.flatnonzero(alive | ~encoded.keep)
            columns = [take(column, rows) for column in batch.data.columns]
            yield ArrowBatch(record_batch(columns, batch.data.schema.names, len(rows)), batch.start)


@dataclass(frozen=True)
class _Pieces:
    """The work on a partition: its moments, with its rows' levels as those moments number them."""

    template: Moments
    survivors: Survivors | None

    def __call__(self, batches: Iterator[ArrowBatch]) -> Iterator[tuple[Moments, list[RowCodes]]]:
        moments, chunks, rows = self.template.fresh(), [], 0
        for batch in self.survivors(batches) if self.survivors else batches:
            encoded = moments.encoder.encode(batch)
            cells = moments.slots.encode(encoded)
            moments.add(encoded, cells)
            codes, keep, weights = moments.slots.of_effects(cells), encoded.keep, encoded.weights
            chunks.append(
                RowCodes(
                    np.compress(keep, codes, axis=1), weights[keep] if len(weights) else weights
                )
            )
            if (rows := rows + len(keep)) >= _PIECE_ROWS:
                yield moments, chunks
                moments, chunks, rows = self.template.fresh(), [], 0
        if chunks:
            yield moments, chunks


def first_pass(spec: Spec, source: Source, runner: Runner) -> Moments:
    encoder = Encoder(layout_of(spec))
    request = replace(spec.request, takes_strides=encoder.is_plain)
    return runner.fold(Moments(encoder), source, request, "Fitting")


def pose(spec: Spec, source: Source, runner: Runner) -> Problem:
    """The passes that come before the solve."""
    several = len(spec.model.effects) > 1
    if several:
        problem = panel_problem(spec, source, runner, None)
    else:
        problem = Problem(spec.model, first_pass(spec, source, runner))
    if not (source.repeatable and problem.is_swamped):
        return problem
    if several:
        return replace(
            panel_problem(spec, source, runner, problem), with_singletons=problem.moments
        )
    template = _WithoutSingletons(Survivors(problem), problem.moments.fresh())
    moments = runner.fold(template, source, spec.request, "Without singletons").moments
    moments.know_levels_of(problem.moments)
    return Problem(spec.model, moments, with_singletons=problem.moments)


@dataclass
class _WithoutSingletons:
    survivors: Survivors
    moments: Moments

    def fresh(self) -> _WithoutSingletons:
        return _WithoutSingletons(self.survivors, self.moments.fresh())

    def update(self, batch: ArrowBatch) -> None:
        self.moments.update(next(self.survivors([batch])))

    def merge(self, later: _WithoutSingletons) -> None:
        self.moments.merge(later.moments)
