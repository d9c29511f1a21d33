"""The passes that a fit is made from."""

from dataclasses import replace

from streamreg.design.encoder import Encoder
from streamreg.design.layout import layout_of
from streamreg.design.spec import RowRules, Spec
from streamreg.errors import ModelError
from streamreg.execution.runner import Runner
from streamreg.formula import Model
from streamreg.inference.estimates import Covariance, Estimates
from streamreg.inference.sandwich import meat_for
from streamreg.inference.vcov import Cluster, NeweyWest, Vcov
from streamreg.sources import Source, Use
from streamreg.statistics.moments import Moments


def first_pass(spec: Spec, source: Source, runner: Runner) -> Moments:
    return runner.fold(Moments(Encoder(layout_of(spec))), source, spec.request, "Fitting")


def robust_covariance(fit: Estimates, vcov: Vcov, source: Source, runner: Runner) -> Covariance:
    request = fit._problem.moments.layout.spec.request
    if isinstance(vcov, Cluster):
        ids = dict.fromkeys(vcov.columns, Use.LABEL)
        request = replace(request, columns={**ids, **request.columns})
    meat = runner.fold(meat_for(fit, vcov), source, request, "Standard errors")
    meat.tally.require_fitted(fit, meat.model)
    return meat.covariance(fit)


def require_supported(vcov: Vcov, model: Model, rules: RowRules) -> None:
    """Refuse, before any data is read, a combination that has no exact answer here."""
    if isinstance(vcov, NeweyWest) and rules.frequency:
        raise ModelError("Newey-West errors need rows in time order, which freq_weights hides.")
    if model.effects or model.instruments:
        raise ModelError("Fixed effects and instruments are not supported.")
