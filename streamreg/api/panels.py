"""The passes of a fit with two or more fixed effects."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from streamreg.design.encoder import Encoder
from streamreg.design.layout import layout_of
from streamreg.design.spec import Spec
from streamreg.errors import DataError
from streamreg.execution.runner import Runner
from streamreg.inference.geometry import Geometry
from streamreg.inference.panel.absorb import absorb_several, needs_another_pass
from streamreg.inference.panel.codes import Chunk, CodeFile
from streamreg.inference.panel.within import WithinSums
from streamreg.inference.solution import Problem, no_usable_rows
from streamreg.sources import Batch, Source
from streamreg.statistics.moments import Moments

_PIECE_ROWS = 1 << 20  # whose codes a worker holds at once


def panel_problem(spec: Spec, source: Source, runner: Runner) -> Problem:
    template = Moments(Encoder(layout_of(spec)))
    with closing(CodeFile(len(template.effects), runner.workers)) as codes:
        moments = template.fresh()
        with closing(runner.stream(_Pieces(template), source, spec.request, "Fitting")) as pieces:
            for piece, chunks in pieces:
                numbers = moments.absorb(piece)
                for chunk in chunks:
                    for levels, number_of in zip(chunk.codes, numbers, strict=True):
                        number_of.take(levels, out=levels, mode="clip")
                    codes.append(chunk)
        if not moments.counts.rows:
            raise no_usable_rows(moments)
        absorbed = absorb_several(moments, codes)
    problem = Problem(spec.model, moments, absorbed)
    if not needs_another_pass(absorbed, problem.all_columns().directions):
        return problem
    sums = runner.fold(WithinSums(problem), source, spec.request, "Absorbing")
    if sums.rows_seen != moments.counts.rows:
        raise DataError("The data changed between two passes over it.")
    within = Geometry(sums.within(), absorbed.within.noise)
    counts = replace(sums.counts, **{name: getattr(moments.counts, name) for name in _LEFT_OUT})
    absorbed = replace(absorbed, within=within, total=Geometry.of(sums.total()), counts=counts)
    return Problem(spec.model, moments, absorbed)


_LEFT_OUT = ("dropped", "outside_domain", "weightless")


@dataclass(frozen=True)
class _Pieces:
    """The work on a partition: its moments, with its rows' levels as those moments number them."""

    template: Moments

    def __call__(self, batches: Iterator[Batch]) -> Iterator[tuple[Moments, list[Chunk]]]:
        moments, chunks, rows = self.template.fresh(), [], 0
        for batch in batches:
            encoded = moments.encoder.encode(batch)
            cells = moments.slots.encode(encoded)
            moments.add(encoded, cells)
            codes, keep, weights = moments.slots.of_effects(cells), encoded.keep, encoded.weights
            chunks.append(
                Chunk(np.compress(keep, codes, axis=1), weights[keep] if len(weights) else weights)
            )
            if (rows := rows + len(keep)) >= _PIECE_ROWS:
                yield moments, chunks
                moments, chunks, rows = self.template.fresh(), [], 0
        if chunks:
            yield moments, chunks
