"""One call from data to the fit of a generalized linear model."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from streamreg.covariance import Clusters, Vcov, covariance_of
from streamreg.design import RowRules, Spec, design_of
from streamreg.engine import Checkpoint, Runner, cheap_to_reread
from streamreg.errors import ModelError
from streamreg.formula import Formula, parse
from streamreg.likelihood import Family, Task, Tweedie, family_of, maximize
from streamreg.likelihood.events import has_levels, indicator, two_levels
from streamreg.likelihood.iteration import Penalty
from streamreg.likelihood.starts import Start
from streamreg.models.finding_constants import with_constants
from streamreg.models.glm_fit import GlmFit
from streamreg.models.glm_penalized import PenalizedGlmFit
from streamreg.models.habits import showing_our_spelling
from streamreg.solve import checked_alpha, checked_ratio, require_no_slopes, require_plain
from streamreg.sources import Source, open_source
from streamreg.storage import PathLike


@showing_our_spelling
def glm(
    formula: str,
    data: Any,
    family: str | Tweedie = "gaussian",
    link: str | None = None,
    *,
    weights: str | None = None,
    freq_weights: str | None = None,
    vcov: Vcov | None = None,
    cluster: Clusters | None = None,
    where: str | None = None,
    start: Any = None,
    alpha: float = 0.0,
    l1_ratio: float = 0.0,
    threads: int | None = None,
    executor: Any = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
) -> GlmFit | Any:
    """Fit a generalized linear model by maximum likelihood, with one pass for each iteration.

    Args:
        family: "binomial", "poisson", "gamma", "gaussian", "inverse_gaussian", "quasibinomial",
            "quasipoisson", "negative_binomial" or `Tweedie(power)`.
        link: "logit", "probit", "cloglog", "log", "identity", "inverse" or "sqrt"; by default R's.
        weights: Prior weights, as in R's `glm`. For a binomial share, the number of trials.
        start: An earlier fit, or coefficients: in the order of the terms, or a dict by name.
        alpha, l1_ratio: An elastic-net penalty, with glum's objective. The result is then a
            `PenalizedGlmFit`, which has no standard errors.

    The other arguments are those of `ols`.
    """
    parsed, covariance, kind = parse(formula), covariance_of(vcov, cluster), family_of(family, link)
    rules = replace(RowRules.parse(weights, freq_weights, where), ids=covariance.ids)
    penalty = Penalty(checked_alpha(alpha), checked_ratio(l1_ratio))
    require_plain(parsed.outline, "A generalized linear model", effects=True)
    require_no_slopes(parsed.outline, "A generalized linear model")
    covariance.require_supported(parsed.outline, rules)
    if penalty.alpha and not covariance.is_classical:
        raise ModelError("A penalized fit has no standard errors, so it takes no vcov.")
    runner, source = Runner(threads, executor, progress), open_source(data)
    if checkpoint is not None:
        Checkpoint.require_files(source)
    with ExitStack() as stack:
        spec, rows, kind, event = _bound(parsed, rules, kind, source, runner, stack)
        job = [spec.to_dict(), kind.snapshot(), penalty] if checkpoint is not None else None
        saved = None if checkpoint is None else Checkpoint(checkpoint, job, source)
        task = Task(design_of(spec), spec.model, kind, rows, runner)
        task = replace(task, penalty=penalty) if penalty.alpha else task
        found = maximize(task, _start_of(start), saved)
        if penalty.alpha:
            result: Any = PenalizedGlmFit.of(task, found, event)
        else:
            result = replace(GlmFit.of(task, found, event).with_vcov(covariance), source=source)
    if saved:
        saved.remove()
    return result


def _bound(
    formula: Formula,
    rules: RowRules,
    family: Family,
    source: Source,
    runner: Runner,
    stack: ExitStack,
) -> tuple[Spec, Source, Family, str]:
    """The spec, the rows to iterate over, the family, and the level that is the event."""
    response, event = formula.outline.response, ""
    is_labelled = family.is_binomial and has_levels(formula, source)
    bound = formula.with_response(indicator(response)) if is_labelled else formula
    spec = Spec.bind(bound, rules, source)
    model = spec.model
    if response in (*model.offsets, *(factor for term in model.terms for factor in term.factors)):
        raise ModelError(f"The response {response} cannot be among the predictors too.")
    rows = cheap_to_reread(source, design_of(spec).sparse_request(), runner)
    stack.callback(rows.release)
    if is_labelled:
        other, level = two_levels(response, spec, rows, runner)
        spec = spec.with_response(indicator(response, level))
        family, event = replace(family, non_event=other), f"{response} = {level!r}"
    return with_constants(spec, rows, runner), rows, family, event


def _start_of(start: Any) -> Start | None:
    if isinstance(start, GlmFit | PenalizedGlmFit):
        return start.as_start()
    if hasattr(start, "names") and hasattr(start, "coef"):
        return Start(coef=dict(zip(start.names, start.coef, strict=True)), is_inherited=True)
    if start is None:
        return None
    return Start(coef=start.to_dict() if hasattr(start, "to_dict") else start)
