"""Whether instruments are strong, valid and needed.

Each test is a Wald test in a regression of its own, under the fit's kind of covariance.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamreg.covariance import Sandwich
from streamreg.kernels.compile import Floats
from streamreg.moments.directions import Columns
from streamreg.results.distributions import chi2_pvalue
from streamreg.results.hypotheses import TestResult, f_test
from streamreg.solve.solution import Solution, regress


class Auxiliary(NamedTuple):
    name: str | None
    """Of its F-test. None stands for the test that the instruments agree."""
    solution: Solution
    axes: Floats
    """The combinations of its coordinates that are zero under the hypothesis."""

    def test(self, sandwich: Sandwich) -> TestResult:
        chi2, df = sandwich.chi2(self.solution, self.axes), self.axes.shape[1]
        if self.name:
            return f_test(self.name, chi2, df, sandwich)
        # J is the minimum of the two-step GMM criterion, which has no small-sample factor.
        name, chi2 = "Sargan" if sandwich.meat is None else "Hansen's J", chi2 * sandwich.factor
        return TestResult(name, chi2, df, chi2_pvalue(chi2, df), vcov_type=sandwich.name)


def auxiliary_regressions(solution: Solution) -> list[Auxiliary]:
    """Each first stage, then Wu-Hausman's, then Sargan's if there are instruments to spare."""
    problem = solution.problem
    if not problem.model.instruments:
        return []
    exogenous, endogenous, instruments, outcome = problem.find.parts(problem.model)
    known = exogenous + instruments
    stages = [regress(problem, known, endogenous.take([j])) for j in range(len(endogenous))]
    found = [
        _last_of(f"First-stage F of {name}", stage, instruments)
        for name, stage in zip(endogenous.names, stages, strict=True)
    ]

    # First-stage residuals that are collinear are aliased here, and cost the test their df.
    directions = np.concatenate([stage.residual for stage in stages], axis=1)
    left = replace(endogenous, directions=directions, references=(0,) * len(stages))
    found.append(
        _last_of("Wu-Hausman", regress(problem, exogenous + endogenous + left, outcome), left)
    )

    if stages[0].rank > solution.rank:
        moments = regress(problem, known, replace(outcome, directions=solution.residual))
        moments = replace(moments, residual=solution.residual, sse=solution.sse)
        axes, _ = np.linalg.qr(moments.coordinates_of(solution), mode="complete")
        found.append(Auxiliary(None, moments, axes[:, solution.rank :]))
    return found


def _last_of(name: str, solution: Solution, last: Columns) -> Auxiliary:
    """For the hypothesis that the last columns add nothing."""
    count = int(solution.kept[-len(last) :].sum())
    return Auxiliary(name, solution, np.eye(solution.rank, count, count - solution.rank))
