"""What a Newton step misses, estimated on a sample. It often spares a pass over all the rows.

A step assumes that each row's score changes linearly. The regression of what is left over on the
columns is the next step, nearly, and a sample gives that to a few percent.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streamreg.design import Batch
from streamreg.engine import Runner
from streamreg.errors import StreamregError
from streamreg.formula import Model
from streamreg.kernels.families import RESPONSE, WEIGHT
from streamreg.likelihood.linear_predictor import LinearPredictor
from streamreg.likelihood.responses import offset_of, response_of
from streamreg.likelihood.working import Working
from streamreg.solve import Problem, Solution
from streamreg.sources import Source


def corrected(
    working: Working,
    base: LinearPredictor,
    change: LinearPredictor,
    model: Model,
    sample: Source,
    threads: int | None,
) -> LinearPredictor:
    """The change from the base, which `working` has found, with the correction."""
    design, remainder = working.design, _Remainder(working, base.plus(change, 1.0))
    try:
        problem = Problem.read(design, sample, Runner(threads, progress=False), remainder)
        found = LinearPredictor.of(Solution.of(replace(problem, model=model)))
    except StreamregError:
        return change
    offsets = LinearPredictor.constant(design, 0.0)
    found, offsets = (each.restated(base.slots, base.origin) for each in (found, offsets))
    return change.plus(found.plus(offsets, -1.0), 1.0)


@dataclass(frozen=True)
class _Remainder:
    before: Working
    point: LinearPredictor

    def __call__(self, batch: Batch) -> None:
        before, design = self.before, self.before.design
        assert before.point
        before.screen(batch)
        y, start, end = response_of(design.model, batch), before.point(batch), self.point(batch)
        (weights, response), (later_weights, later_response) = (
            before.family.evaluate(
                eta, y, (WEIGHT, RESPONSE), batch.weights, batch.keep, before.is_newton
            ).by_row
            for eta in (start, end)
        )
        with np.errstate(all="ignore"):
            left = later_response - end - (response - end) * (weights / later_weights)
        column = design.column_of_factor(design.model.response)
        batch.keep &= (later_weights > 0) & (later_weights < np.inf)
        batch.set_working(column, later_weights, left + offset_of(design.model, batch))
