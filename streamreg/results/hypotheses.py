"""Tests of linear hypotheses about coefficients."""

from dataclasses import dataclass, field

import numpy as np

from streamreg.covariance import Sandwich
from streamreg.errors import ModelError
from streamreg.formula import parse_hypotheses
from streamreg.kernels.compile import Floats
from streamreg.results.distributions import f_pvalue, ratio, t_pvalue
from streamreg.solve.solution import Solution

_REDUNDANT = 1e-10


@dataclass(frozen=True)
class TestResult:
    __test__ = False  # not one of pytest's

    name: str
    statistic: float
    df: float | tuple[float, float]
    """For an F statistic, those of the numerator and of the denominator."""
    p: float
    vcov_type: str = field(default="classical", kw_only=True)
    """The covariance that it used."""


def f_test(name: str, chi2: float, df: int, sandwich: Sandwich) -> TestResult:
    """The F form of a Wald statistic."""
    f = float(ratio(chi2, df))
    p = float(f_pvalue(f, df, sandwich.df))
    return TestResult(name, f, (df, sandwich.df), p, vcov_type=sandwich.name)


def t_test(
    solution: Solution, sandwich: Sandwich, term: str, value: float, alternative: str
) -> TestResult:
    if not isinstance(value, int | float | np.number):
        raise ModelError(f"The value to test against must be a number, not {value!r}.")
    errors = solution.by_column(sandwich.standard_errors(solution))
    t = float(ratio(solution.coef - value, errors)[solution.columns.index(term)])
    p = float(t_pvalue(t, sandwich.df, alternative))
    name = f"t-test of {term} = {value:g} ({alternative})"
    return TestResult(name, t, sandwich.df, p, vcov_type=sandwich.name)


def wald(solution: Solution, sandwich: Sandwich, hypotheses: str) -> TestResult:
    columns = solution.columns
    equations = parse_hypotheses(hypotheses, columns.names)
    system = np.zeros((len(equations), len(columns) + 1))
    restrictions, values = system[:, :-1], system[:, -1]
    values[:] = [value for _, value in equations]
    for row, (multipliers, _) in zip(restrictions, equations, strict=True):
        for term, multiplier in multipliers.items():
            if not solution.kept[columns.index(term)]:
                raise ModelError(f"Cannot test {term}: it is collinear with earlier terms.")
            row[columns.index(term)] = multiplier
    if not _eliminate(system, np.abs(solution.transform).max(axis=0, initial=0)):
        raise ModelError(f"Some of {hypotheses!r} follow from the others, or contradict them.")

    gaps = restrictions @ solution.coef - values
    # An orthonormal basis for the restrictions avoids squaring their condition number.
    axes, triangle = np.linalg.qr(solution.transform @ restrictions.T)
    chi2 = sandwich.chi2(solution, axes, np.linalg.solve(triangle.T, gaps))
    return f_test(f"Wald test of {hypotheses}", chi2, len(equations), sandwich)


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
