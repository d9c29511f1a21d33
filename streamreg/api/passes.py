"""The passes that a fit is made from."""

from dataclasses import replace

from streamreg.api.panels import panel_problem
from streamreg.design.encoder import Encoder
from streamreg.design.layout import layout_of
from streamreg.design.spec import Spec
from streamreg.execution.runner import Runner
from streamreg.inference.clusters import Clustered
from streamreg.inference.estimates import Covariance, Estimates
from streamreg.inference.sandwich import Heteroscedastic, Meat, Serial
from streamreg.inference.solution import Problem
from streamreg.inference.vcov import Cluster, NeweyWest, Vcov
from streamreg.sources import Source, Use
from streamreg.statistics.moments import Moments


def first_pass(spec: Spec, source: Source, runner: Runner) -> Moments:
    encoder = Encoder(layout_of(spec))
    request = replace(spec.request, takes_strides=encoder.is_plain)
    return runner.fold(Moments(encoder), source, request, "Fitting")


def pose(spec: Spec, source: Source, runner: Runner) -> Problem:
    """The passes that come before the solve."""
    if len(spec.model.effects) > 1:
        return panel_problem(spec, source, runner)
    return Problem(spec.model, first_pass(spec, source, runner))


def _meat_for(fit: Estimates, vcov: Vcov) -> Meat:
    if isinstance(vcov, Cluster):
        return Clustered(fit, vcov)
    return Serial(fit, vcov) if isinstance(vcov, NeweyWest) else Heteroscedastic(fit, vcov)


def robust_covariance(fit: Estimates, vcov: Vcov, source: Source, runner: Runner) -> Covariance:
    request = fit._problem.moments.layout.spec.request
    if isinstance(vcov, Cluster):
        ids = dict.fromkeys(vcov.columns, Use.LABEL)
        request = replace(request, columns={**ids, **request.columns})
    meat = runner.fold(_meat_for(fit, vcov), source, request, "Standard errors")
    meat.tally.require_fitted(fit, meat.model)
    return meat.covariance(fit)
