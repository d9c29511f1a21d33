"""Tests of linear hypotheses about coefficients."""

from dataclasses import dataclass

import numpy as np

from streamreg.errors import ModelError
from streamreg.formula import parse_hypotheses
from streamreg.inference.distributions import f_pvalue, ratio, t_pvalue
from streamreg.inference.estimates import Estimates, wald_statistic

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
    restrictions = np.zeros((len(equations), len(fit.names)))
    for row, (multipliers, _) in zip(restrictions, equations, strict=True):
        for term, multiplier in multipliers.items():
            if term in fit.aliased:
                raise ModelError(f"Cannot test {term}: it is collinear with earlier terms.")
            row[fit._index(term)] = multiplier
    lengths = np.linalg.norm(restrictions, axis=1, keepdims=True)
    if np.linalg.matrix_rank(ratio(restrictions, lengths), _REDUNDANT) < len(equations):
        raise ModelError(f"Some of {hypotheses!r} follow from the others, or contradict them.")

    solution, meat = fit._solution, fit._covariance.meat
    gaps = restrictions @ solution.coef - [value for _, value in equations]
    # An orthonormal basis for the restrictions avoids squaring their condition number.
    axes, triangle = np.linalg.qr(solution.transform @ restrictions.T)
    effects = ratio(np.linalg.solve(triangle.T, gaps), fit.sigma)
    statistic = wald_statistic(effects, None if meat is None else axes.T @ meat @ axes)
    return f_test(f"Wald test of {hypotheses}", statistic, len(equations), fit.df_tests)
