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
from streamreg.results.distributions import chi2_pvalue, ratio
from streamreg.results.hypotheses import TestResult, f_test
from streamreg.solve.solution import Solution


class Auxiliary(NamedTuple):
    solution: Solution
    axes: Floats
    """The combinations of its coordinates that are zero under the hypothesis."""

    def f_test(self, name: str, sandwich: Sandwich) -> TestResult:
        return f_test(name, self._chi2(sandwich), self.axes.shape[1], sandwich)

    def j_test(self, sandwich: Sandwich) -> TestResult:
        """The minimum of the two-step GMM criterion, which has no small-sample factor."""
        statistic, df = self._chi2(sandwich) * sandwich.factor, self.axes.shape[1]
        name = "Sargan" if sandwich.meat is None else "Hansen's J"
        return TestResult(name, statistic, df, chi2_pvalue(statistic, df), vcov_type=sandwich.name)

    def _chi2(self, sandwich: Sandwich) -> float:
        values = ratio(self.solution.coordinates @ self.axes, self.solution.sigma)
        return sandwich.chi2(self.axes, values)


def auxiliary_regressions(solution: Solution) -> list[Auxiliary]:
    """Each first stage, then Wu-Hausman's, then Sargan's if there are instruments to spare."""
    problem = solution.problem
    if not problem.model.instruments:
        return []
    exogenous, endogenous, instruments, outcome = problem.parts()
    known = exogenous + instruments
    stages = [problem.regress(known, endogenous.take([j])) for j in range(len(endogenous))]
    found = [_last_of(stage, instruments) for stage in stages]

    # First-stage residuals that are collinear are aliased here, and cost the test their df.
    directions = np.concatenate([stage.residual for stage in stages], axis=1)
    left = replace(endogenous, directions=directions, references=(0,) * len(stages))
    found.append(_last_of(problem.regress(exogenous + endogenous + left, outcome), left))

    if stages[0].rank > solution.rank:
        moments = problem.regress(known, replace(outcome, directions=solution.residual))
        moments = replace(moments, residual=solution.residual, sse=solution.sse)
        axes, _ = np.linalg.qr(moments.coordinates_of(solution), mode="complete")
        found.append(Auxiliary(moments, axes[:, solution.rank :]))
    return found


def _last_of(solution: Solution, last: Columns) -> Auxiliary:
    """For the hypothesis that the last columns add nothing."""
    count = int(solution.kept[-len(last) :].sum())
    return Auxiliary(solution, np.eye(solution.rank, count, count - solution.rank))
