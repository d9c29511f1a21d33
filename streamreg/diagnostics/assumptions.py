"""The four tests, each with an effect size and a sentence on what to make of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from streamreg.diagnostics.findings import SIGNIFICANT, Check, Verdict, judge, percent
from streamreg.diagnostics.pictures import Bend
from streamreg.diagnostics.survey import Survey
from streamreg.inference.distributions import chi2_pvalue, f_pvalue, ratio, t_pvalue
from streamreg.inference.estimates import Estimates

# The effects from which a significant departure matters.
_CURVATURE, _VARIANCE, _SKEWNESS, _KURTOSIS, _AUTOCORRELATION = 0.01, 0.2, 0.5, 1.0, 0.1
_MANY_DF = 200  # from here on, coefficients are close to normal whatever the errors are


class _Kind(NamedTuple):
    topic: str
    name: str
    effect_name: str

    def found(
        self,
        test: tuple[float, float | tuple[float, float], float],
        effect: float,
        verdict: Verdict,
        sentence: str,
    ) -> Check:
        return Check(self.name, *test, self.topic, verdict, sentence, effect, self.effect_name)

    def untested(self, reason: str) -> Check:
        return self.found((math.nan, 0, math.nan), math.nan, Verdict.UNTESTED, reason)


_RESET = _Kind("Linearity", "RESET", "share of residual variance")
_BREUSCH_PAGAN = _Kind("Constant variance", "Breusch-Pagan", "relative spread of variance")
_JARQUE_BERA = _Kind("Normality", "Jarque-Bera", "√(skew² + excess kurtosis²/4)")
_DURBIN_WATSON = _Kind("Independence", "Durbin-Watson", "lag-1 autocorrelation")
_KINDS = {
    "reset": _RESET,
    "breusch_pagan": _BREUSCH_PAGAN,
    "jarque_bera": _JARQUE_BERA,
    "durbin_watson": _DURBIN_WATSON,
}


def check_assumptions(fit: Estimates, survey: Survey, bends: Sequence[Bend]) -> dict[str, Check]:
    if not survey.plan.has_residuals:
        reason = "The fit is perfect, so there are no residuals to test."
        return {key: kind.untested(reason) for key, kind in _KINDS.items()}
    checks = (
        _reset(fit, survey, bends),
        _breusch_pagan(fit, survey),
        _jarque_bera(fit, survey),
        _durbin_watson(fit, survey),
    )
    return dict(zip(_KINDS, checks, strict=True))


def _reset(fit: Estimates, survey: Survey, bends: Sequence[Bend]) -> Check:
    squares, total, df = survey.auxiliary.curvature(fit)
    if not df:
        return _RESET.untested("The model already fits any curve in its fitted values.")
    if (df_resid := fit.df_resid - df) <= 0:
        return _RESET.untested("There are too few rows to look for a curve.")
    statistic = float(ratio(squares / df, (total - squares) / df_resid))
    p, share = float(f_pvalue(statistic, df, df_resid)), squares / total
    verdict = judge(p, share >= _CURVATURE)
    size = f"A curve in the fitted values explains {percent(share)} of the residual variance"
    sentence = {
        Verdict.MINOR: f"{size}, which is too little to matter.",
        Verdict.MATTERS: f"{size}. Try a transformed response, a spline or an interaction.",
    }.get(verdict, "There is no sign of a curve that the model misses.")

    # RESET is blind to a curve in a predictor that adds little to the fitted values.
    clear = [b for b in bends if b.share >= _CURVATURE and b.p * len(bends) < SIGNIFICANT / 10]
    if clear:
        name, most, _ = max(clear, key=lambda bend: bend.share)
        along = f"mean residual bends along {name}, which explains {percent(most)}"
        lead = f"{size}. The" if verdict is Verdict.MATTERS else "RESET finds little, but the"
        sentence = f"{lead} {along} of the residual variance. Try poly() or bs() of it."
        verdict = Verdict.MATTERS
    return _RESET.found((statistic, (df, df_resid), p), share, verdict, sentence)


def _breusch_pagan(fit: Estimates, survey: Survey) -> Check:
    squares, total, df = survey.auxiliary.variance(fit)
    if not df:
        return _BREUSCH_PAGAN.untested("There is no predictor, or all residuals have one size.")
    statistic = fit.nobs * squares / total
    p = chi2_pvalue(statistic, df)
    spread = math.sqrt(squares / fit.nobs) / survey.plan.mean_square
    verdict = judge(p, spread >= _VARIANCE)
    size = f"The error variance moves with the predictors, typically by {percent(spread)}"
    advice = (
        "Classical standard errors may mislead: use vcov='HC3', weights or a log of the response."
        if fit.vcov_type == "classical"
        else "The robust standard errors allow for that, but prediction intervals do not."
    )
    sentence = {
        Verdict.MINOR: f"{size}, which is too little to matter.",
        Verdict.MATTERS: f"{size}. {advice}",
    }.get(verdict, "There is no sign that the error variance rises or falls with the predictors.")
    return _BREUSCH_PAGAN.found((statistic, df, p), spread, verdict, sentence)


def _jarque_bera(fit: Estimates, survey: Survey) -> Check:
    skewness, kurtosis = survey.distribution.shape()
    if math.isnan(skewness):
        return _JARQUE_BERA.untested("All residuals are equal.")
    distance = math.hypot(skewness, (kurtosis - 3) / 2)
    statistic = fit.nobs * distance**2 / 6
    p = chi2_pvalue(statistic, 2)
    faults = {
        f"are skewed to the {'right' if skewness > 0 else 'left'}": abs(skewness) >= _SKEWNESS,
        f"have {'heavy' if kurtosis > 3 else 'light'} tails": abs(kurtosis - 3) >= _KURTOSIS,
    }
    found = " and ".join(fault for fault, is_there in faults.items() if is_there)
    verdict = judge(p, bool(found))
    shape = f"(skewness {skewness:z.2f}, excess kurtosis {kurtosis - 3:z,.2f})"
    harm = (
        "With this many rows that spoils prediction intervals, and seldom tests of coefficients"
        if fit.df_resid >= _MANY_DF
        else "With so few rows, p-values and intervals are only rough"
    )
    sentence = {
        Verdict.MINOR: f"The residuals are not quite normal {shape}, but near enough.",
        Verdict.MATTERS: f"The residuals {found} {shape}. {harm}. "
        "Look for outliers, or transform the response.",
    }.get(verdict, f"There is no sign that the residuals are not normal {shape}.")
    return _JARQUE_BERA.found((statistic, 2, p), distance, verdict, sentence)


def _durbin_watson(fit: Estimates, survey: Survey) -> Check:
    if fit._problem.moments.layout.spec.rules.frequency:
        return _DURBIN_WATSON.untested("Frequency weights hide the order of the observations.")
    if fit.nobs < 2:
        return _DURBIN_WATSON.untested("There is only one row.")
    statistic, first = survey.serial.durbin_watson(), float(survey.serial.autocorrelations()[0])
    # The exact distribution depends on the design. This is that of a correlation of 1 − d/2.
    r = min(max(1 - statistic / 2, -1.0), 1.0)
    p = float(t_pvalue(ratio(r * math.sqrt(fit.df_resid), math.sqrt(1 - r * r)), fit.df_resid))
    verdict = judge(p, abs(first) >= _AUTOCORRELATION)
    size = f"Neighbouring residuals have a correlation of {first:.2g}"
    advice = (
        "Check that the standard errors allow for it, and look for a missing trend or group."
        if fit.vcov_type.startswith(("Newey", "clustered"))
        else "If rows are in order of time or group, use vcov=NeweyWest(...) or Cluster(...)."
    )
    sentence = {
        Verdict.MINOR: f"{size}, which is too little to matter.",
        Verdict.MATTERS: f"{size}. {advice}",
    }.get(verdict, "There is no sign that a residual depends on the one before it.")
    return _DURBIN_WATSON.found((statistic, fit.df_resid, p), first, verdict, sentence)
