"""Analysis of variance. As in R, it takes the errors to be classical whatever the covariance."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from streamreg.errors import ModelError
from streamreg.formula import Term
from streamreg.inference.distributions import f_pvalue, ratio
from streamreg.inference.estimates import Estimates
from streamreg.inference.least_squares import Solution, least_squares
from streamreg.inference.support import require_plain
from streamreg.inference.tables import table_of

_Share = tuple[int, float]
"""Degrees of freedom and a sum of squares."""


def by_term(fit: Estimates, kind: int | str) -> pa.Table:
    require_plain(fit._problem.model, "anova", effects=True)
    terms = fit._problem.model.terms
    if str(kind).upper() in ("1", "I"):
        shares = [_sequential(fit._solution, term) for term in terms]
    elif str(kind).upper() in ("2", "II"):
        shares = [_marginal(fit, term) for term in terms]
    else:
        raise ModelError(f"type must be 1 (sequential) or 2 (marginal), not {kind!r}.")
    rows = [(term.name, *share) for term, share in zip(terms, shares, strict=True) if share[0]]
    names, df, squares = map(
        np.array, zip(*rows, ("Residuals", fit.df_resid, fit.sse), strict=True)
    )
    means = ratio(squares, df)
    f = np.append(ratio(means[:-1], fit.sigma**2), math.nan)
    p = f_pvalue(f, df, fit.df_resid)
    return table_of(term=names.tolist(), df=df, sum_sq=squares, mean_sq=means, f=f, p=p)


def between(fits: Sequence[Estimates]) -> pa.Table:
    """Each fit against the one before, from the smallest to the largest."""
    if not all(isinstance(fit, Estimates) for fit in fits):
        raise ModelError("anova takes other fits to compare with, or type=1 or type=2.")
    fits = sorted(fits, key=lambda fit: -fit.df_resid)
    for smaller, larger in pairwise(fits):
        _require_nested(smaller, larger)
    df_resid, sse = np.array([fit.df_resid for fit in fits]), np.array([fit.sse for fit in fits])
    df = -np.diff(df_resid, prepend=math.nan)
    squares = np.maximum(-np.diff(sse, prepend=math.nan), 0)
    f = ratio(squares, np.where(df > 0, df, math.nan) * fits[-1].sigma ** 2)
    p = f_pvalue(f, df, fits[-1].df_resid)
    models = [fit.formula for fit in fits]
    return table_of(model=models, df_resid=df_resid, sse=sse, df=df, sum_sq=squares, f=f, p=p)


def _sequential(solution: Solution, term: Term) -> _Share:
    own = np.array([each == term for each in solution.columns.terms])[solution.kept]
    return int(own.sum()), float(np.square(solution.effects[own]).sum())


def _marginal(fit: Estimates, term: Term) -> _Share:
    """What a term adds to all the others that do not contain it."""
    solution, problem, factors = fit._solution, fit._problem, set(term.factors)
    terms = solution.columns.terms
    own = [i for i, each in enumerate(terms) if each == term]
    containing = [i for i, each in enumerate(terms) if each and factors < set(each.factors)]
    if not solution.kept.all():
        # Without the terms that contain this one, other columns may cease to be aliased.
        others = sorted(set(range(len(terms))) - {*own, *containing})
        outcome = problem.catalogue().outcome(problem.model)
        columns = solution.columns.take([*others, *own])
        return _sequential(least_squares(problem.geometry(), columns, outcome), term)
    axes, _ = np.linalg.qr(solution.transform[:, [*containing, *own]])
    return len(own), float(np.square(solution.effects @ axes[:, len(containing) :]).sum())


def _require_nested(smaller: Estimates, larger: Estimates) -> None:
    small, large = smaller._problem, larger._problem
    for problem in (small, large):
        require_plain(problem.model, "anova", effects=True)
    if small.model.response != large.model.response:
        raise ModelError(f"{smaller.formula} and {larger.formula} have different responses.")
    squares = [
        each.total_geometry().gram(
            *[each.catalogue().factors([each.model.response]).directions] * 2
        )
        for each in (small, large)
    ]
    if smaller.nobs != larger.nobs or not math.isclose(*(s.item() for s in squares), rel_tol=1e-11):
        raise ModelError(
            f"The fits have different rows or weights ({smaller.nobs:,} and {larger.nobs:,} rows). "
            "finalize('sub-model') on one Accumulator fits both on the same rows."
        )
    if larger.sse > smaller.sse * (1 + 1e-9):
        raise ModelError(f"{smaller.formula} is not nested in {larger.formula}: it fits better.")
