"""One iteration's view of a batch: working weights and a working response."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from streamreg.design import Batch, Design
from streamreg.errors import ModelError
from streamreg.kernels.compile import Floats
from streamreg.kernels.families import MEAN, RESPONSE, WEIGHT
from streamreg.likelihood.family import Family, dot
from streamreg.likelihood.linear_predictor import LinearPredictor
from streamreg.likelihood.responses import Responses, checked_values, kept_weights, response_of
from streamreg.likelihood.screening import Screen


class Overshot(ModelError):
    """A point is worse than the last one, or outside the link's domain. It ends a pass early."""


@dataclass(frozen=True)
class Totals:
    """What a pass finds besides the moments."""

    limit: float
    loss: float
    """What the iteration lowers: the deviance, or where θ changes, −2 · the log-likelihood."""
    sums: Floats
    responses: Responses | None

    DEVIANCE, PEARSON, SEPARATED, SINGLETONS, THETA_SCORE, THETA_INFORMATION = range(6)

    def __post_init__(self) -> None:
        if not (math.isfinite(self.loss) and self.loss <= self.limit):
            raise Overshot(
                "A mean is outside the range of the family."
                if not math.isfinite(self.loss)
                else "The deviance has risen."
            )

    def __add__(self, other: Totals) -> Totals:
        responses = self.responses and other.responses and self.responses + other.responses
        return Totals(self.limit, self.loss + other.loss, self.sums + other.sums, responses)


@dataclass(frozen=True)
class Working:
    """A `Reweigh`. With no point, each mean starts between the response and that of its batch."""

    design: Design
    family: Family
    point: LinearPredictor | None
    screen: Screen
    is_newton: bool = False
    describes: bool = False
    """Whether its totals have `responses`."""
    limit: float = math.inf
    label: str = "Fitting"
    is_rough: bool = False

    linearizes = True
    keeps_singletons = True  # The screen has dealt with them.

    def __call__(self, batch: Batch) -> None:
        design, family, sums = self.design, self.family, np.zeros(6)
        y, responses = response_of(design.model, batch), None
        if len(gone := self.screen(batch)):
            batch.filtered += len(gone)
            separated = np.count_nonzero(family.sides(y[gone]))
            sums[[Totals.SEPARATED, Totals.SINGLETONS]] = separated, len(gone) - separated
        if self.point is None:
            batch.drop_missing_numbers()
        eta = self.point(batch) if self.point else None
        if self.describes:
            responses = Responses.of(family, design.model, batch, y, design.rules.frequency)
        if eta is None:
            eta = self._cold_start(y, batch)
        finds_theta = self.describes and family.theta is not None
        wanted = (WEIGHT, RESPONSE, MEAN) if finds_theta else (WEIGHT, RESPONSE)
        found = family.evaluate(eta, y, wanted, batch.weights, batch.keep, self.is_newton)
        sums[[Totals.DEVIANCE, Totals.PEARSON]] = found.deviance, found.pearson
        loss = found.deviance
        if finds_theta and responses and math.isfinite(loss):
            loss -= 2 * responses.constant
            sums[Totals.THETA_SCORE :] = self._theta_derivatives(y, found.by_row[2], batch)
        batch.tally = Totals(self.limit, loss, sums, responses)
        batch.set_working(design.column_of_factor(design.model.response), *found.by_row[:2])

    def _cold_start(self, y: Floats, batch: Batch) -> Floats:
        family, kept = self.family, y[batch.keep]
        if family.is_binomial:
            return family.linear((y + 0.5) / 2)  # type: ignore[no-any-return]
        if family.power == 0 and family.link != "identity":
            y, kept = np.abs(y), np.abs(kept)
        return family.linear((y + (kept.mean() if kept.any() else 0.1)) / 2)  # type: ignore[no-any-return]

    def _theta_derivatives(self, y: Floats, means: Floats, batch: Batch) -> tuple[float, float]:
        """The slope of the log-likelihood in θ, and minus its curvature."""
        theta = self.family.theta or math.nan
        values, by_value = checked_values(self.family, self.design.model, batch, y)
        slope = dot(by_value, special.digamma(values + theta) - special.digamma(theta))
        curvature = dot(by_value, special.zeta(2, values + theta) - special.zeta(2, theta))
        weights, y, means = kept_weights(batch), y[batch.keep], means[batch.keep]
        inverse = 1 / (means + theta)
        excess = (y - means) * inverse
        slope -= dot(weights, np.log1p(means / theta) + excess)
        curvature += dot(weights, (means / theta + excess) * inverse)
        return slope, -curvature
