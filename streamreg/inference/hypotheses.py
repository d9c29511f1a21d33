"""Tests of linear hypotheses about coefficients."""

from dataclasses import dataclass

import numpy as np

from streamreg.errors import ModelError
from streamreg.formula import parse_hypotheses
from streamreg.inference.distributions import f_pvalue, ratio, t_pvalue
from streamreg.inference.estimates import Estimates, wald_statistic
from streamreg.kernels.compile import Floats

_REDUNDANT = 1e-10


@dataclass(frozen=True)
class TestResult:
    __test__ = False  # not one of pytest's

    name: str
    statistic: float
    df: float | tuple[float, float]
    """For an F statistic, those of the numerator and of the denominator."""
    p: float


def f_test(name: str, statistic: float, df: float, df_resid: float) -> TestResult:
    return TestResult(name, statistic, (df, df_resid), float(f_pvalue(statistic, df, df_resid)))


def t_test(fit: Estimates, term: str, value: float, alternative: str) -> TestResult:
    if not isinstance(value, int | float | np.number):
        raise ModelError(f"The value to test against must be a number, not {value!r}.")
    coefficient = fit[term]
    t = float(ratio(coefficient.estimate - value, coefficient.stderr))
    p = float(t_pvalue(t, fit.df_tests, alternative))
    return TestResult(f"t-test of {term} = {value:g} ({alternative})", t, fit.df_tests, p)


def wald(fit: Estimates, hypotheses: str) -> TestResult:
    equations = parse_hypotheses(hypotheses, fit.names)
    solution, meat = fit._solution, fit._covariance.meat
    system = np.zeros((len(equations), len(fit.names) + 1))
    restrictions, values = system[:, :-1], system[:, -1]
    values[:] = [value for _, value in equations]
    for row, (multipliers, _) in zip(restrictions, equations, strict=True):
        for term, multiplier in multipliers.items():
            if term in fit.aliased:
                raise ModelError(f"Cannot test {term}: it is collinear with earlier terms.")
            row[fit._index(term)] = multiplier
    if not _eliminate(system, np.abs(solution.transform).max(axis=0, initial=0)):
        raise ModelError(f"Some of {hypotheses!r} follow from the others, or contradict them.")

    gaps = restrictions @ solution.coef - values
    # An orthonormal basis for the restrictions avoids squaring their condition number.
    axes, triangle = np.linalg.qr(solution.transform @ restrictions.T)
    effects = ratio(np.linalg.solve(triangle.T, gaps), fit.sigma)
    statistic = wald_statistic(effects, None if meat is None else axes.T @ meat @ axes)
    return f_test(f"Wald test of {hypotheses}", statistic, len(equations), fit.df_tests)


def _eliminate(system: Floats, spreads: Floats) -> bool:
    """Gaussian elimination in place. False if an equation is left with no term.

    The units of the terms cannot matter: a multiplier vanishes only by cancellation, and pivots
    are weighed by the spread of their coefficients.
    """
    for index, row in enumerate(system):
        if not row[:-1].any():
            return False
        pivot = np.argmax(np.abs(row[:-1]) * spreads)
        later = index + 1 + np.flatnonzero(system[index + 1 :, pivot])
        removed = np.outer(system[later, pivot] / row[pivot], row)
        left = system[later] - removed
        left[:, :-1] *= np.abs(left[:, :-1]) > _REDUNDANT * np.abs(removed[:, :-1])
        system[later] = left
    return True
