"""All that the pass found."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamreg.diagnostics.assumptions import check_assumptions
from streamreg.diagnostics.findings import Check, Finding, Verdict
from streamreg.diagnostics.influence import Influence
from streamreg.diagnostics.pictures import Pictures, pictures_of
from streamreg.diagnostics.survey import Survey
from streamreg.inference.association import variance_inflation
from streamreg.inference.estimates import Estimates
from streamreg.kernels.compile import Floats
from streamreg.sources import Position
from streamreg.statistics.series import LAGS

# From where each is worth a word, and from where it matters.
_INFLATION, _DISTANCE = (5, 10), (0.5, 1)
_GROSS = 6  # a standardized residual that normal errors do not give

_HIGH_LEVERAGE, _TIMES_AVERAGE = 0.01, 200


@dataclass(frozen=True, repr=False, eq=False)
class Results:
    tests: Mapping[str, Check]
    """Under "reset", "breusch_pagan", "jarque_bera" and "durbin_watson"."""
    findings: tuple[Finding, ...]
    """The tests, then collinearity and influence."""
    influential: pa.Table
    """The rows with the largest Cook's distance, largest first."""
    vif: pa.Table
    condition_number: float
    """Of the columns scaled to one length, and centred if there is an intercept."""
    skewness: float
    kurtosis: float
    """3 for a normal distribution."""
    autocorrelations: Floats
    """Of the standardized residuals in row order, from lag 1."""
    _fit: Estimates
    _pictures: Pictures


def results_of(fit: Estimates, survey: Survey) -> Results:
    pictures, influential = pictures_of(fit, survey), survey.influence.table()
    tests, vif = check_assumptions(fit, survey, pictures.bends), variance_inflation(fit)
    inflation = np.array(vif["vif"].to_pylist())
    condition = _condition_number(fit, inflation)
    findings = (
        *tests.values(),
        _collinearity(fit, inflation, condition, is_curve=pictures.scatter is not None),
        _influence(fit, influential, survey.influence),
    )
    ordered = tests["durbin_watson"].verdict is not Verdict.UNTESTED
    lagged = survey.serial.autocorrelations()[: min(LAGS, fit.nobs - 1)] if ordered else np.empty(0)
    shape = survey.distribution.shape()
    return Results(tests, findings, influential, vif, condition, *shape, lagged, fit, pictures)


def _condition_number(fit: Estimates, inflation: Floats) -> float:
    """From a root of the inverse of the correlation matrix, whose diagonal is the VIFs."""
    first = int(fit._has_intercept)
    kept = fit._solution.kept[first:]
    if not kept.any():
        return math.nan
    root = fit._solution.transform[first:, first:][:, kept]
    root = root / np.abs(root).max(axis=0)
    root *= np.sqrt(inflation[kept]) / np.linalg.norm(root, axis=0)
    return float(np.linalg.cond(root)) if np.isfinite(root).all() else math.inf


def _graded(value: float, limits: tuple[float, float]) -> Verdict:
    return (Verdict.FINE, Verdict.MINOR, Verdict.MATTERS)[sum(value >= each for each in limits)]


def _collinearity(fit: Estimates, inflation: Floats, condition: float, is_curve: bool) -> Finding:
    if math.isnan(condition):
        return Finding("Collinearity", Verdict.UNTESTED, "The model has no predictors.")
    worst = int(np.nanargmax(inflation))
    name, largest = fit.names[worst + fit._has_intercept], float(inflation[worst])
    verdict = _graded(largest, _INFLATION)
    sentence = f"The largest VIF is {largest:.3g} and the condition number is {condition:.3g}"
    if verdict is Verdict.FINE:
        sentence += ", so the terms can be told apart."
    elif is_curve:
        verdict = Verdict.MINOR
        sentence += ". Terms of one variable always overlap: read the curve, not its coefficients."
    else:
        sentence += (
            f": overlap with other terms makes the standard error of {name} "
            f"{math.sqrt(largest):.3g} times as large. Predictions are not harmed."
        )
    if verdict is Verdict.MATTERS:
        sentence += " If that coefficient is of interest, centre, combine or drop terms."
    if aliased := len(fit.aliased):
        sentence += f" Aliased terms ({aliased:,}) are not counted."
        verdict = Verdict.MINOR if verdict is Verdict.FINE else verdict
    return Finding("Collinearity", verdict, sentence)


def _influence(fit: Estimates, influential: pa.Table, influence: Influence) -> Finding:
    if not influential.num_rows:
        return Finding("Influence", Verdict.UNTESTED, "A perfect fit has no Cook's distances.")
    top = influential.slice(0, 1).to_pylist()[0]
    distance, place = top["cooks_distance"], Position(top["file"], top["row"] - 1).describe(0)
    verdict, shift = _graded(distance, _DISTANCE), math.sqrt(distance * fit._solution.rank)
    if shift >= 1 and abs(top["standardized"]) >= _GROSS:
        # A gross outlier inflates σ̂, which holds its own distance down.
        verdict = Verdict.MATTERS
    if verdict is Verdict.FINE:
        sentence = f"No single row drives the fit: the largest Cook's distance is {distance:.2g}."
    else:
        sentence = (
            f"Leaving out {place} would move a coefficient by up to {shift:.3g} classical standard "
            f"errors (Cook's distance {distance:.3g}). Check that row, and fit again without it."
        )
    leverage, average = influence.most_leverage, fit._solution.rank / fit.nobs
    if leverage >= max(_HIGH_LEVERAGE, _TIMES_AVERAGE * average):
        sentence += (
            f" But leverage reaches {leverage:.2g}, {leverage / average:,.0f} times the average, "
            "and wild values of a predictor can hide each other. Check its range, and rule out "
            "errors with where=."
        )
        verdict = Verdict.MINOR if verdict is Verdict.FINE else verdict
    if pinned := influence.pinned:
        rows = "1 row" if pinned == 1 else f"{pinned:,} rows"
        sentence += (
            f" The fit is forced through {rows} of leverage 1, as with a level of one row or an "
            "extreme predictor, and these have no distance."
        )
        verdict = Verdict.MINOR if verdict is Verdict.FINE else verdict
    return Finding("Influence", verdict, sentence)
