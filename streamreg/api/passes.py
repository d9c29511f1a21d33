"""The passes that a fit is made from."""

from dataclasses import dataclass, replace

from streamreg.api.panels import Survivors, panel_problem
from streamreg.design.encoder import Encoder
from streamreg.design.layout import layout_of
from streamreg.design.spec import Spec
from streamreg.execution.runner import Runner
from streamreg.inference.solution import Problem
from streamreg.sources import Batch, Source
from streamreg.statistics.moments import Moments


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

    def fresh(self) -> "_WithoutSingletons":
        return _WithoutSingletons(self.survivors, self.moments.fresh())

    def update(self, batch: Batch) -> None:
        self.moments.update(next(self.survivors([batch])))

    def merge(self, later: "_WithoutSingletons") -> None:
        self.moments.merge(later.moments)
