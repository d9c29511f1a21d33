"""Least squares, solved in double-double."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamreg.errors import DataError, ModelError
from streamreg.formula import Model
from streamreg.inference.columns import Catalogue, Columns
from streamreg.inference.geometry import ARITHMETIC_NOISE, Geometry, product
from streamreg.kernels.compile import Floats, Mask
from streamreg.statistics.moments import Moments


@dataclass(frozen=True)
class Solution:
    """The regression of one column on others, with an orthonormal basis Q for their span.

    Covariances are kept in that basis, where they are well conditioned whatever the design is.
    """

    columns: Columns
    kept: Mask
    """False for a column that earlier ones explain, down to the rounding of its type."""
    coef: Floats
    """0 where not kept."""
    basis: Floats
    """The directions of Q, before division by `norms`."""
    norms: Floats
    effects: Floats
    """Qᵀy"""
    transform: Floats
    """coef = transformᵀ · effects"""
    residual: Floats
    """The direction of y − Xβ."""
    sse: float

    @property
    def rank(self) -> int:
        return len(self.norms)

    @property
    def orthonormal(self) -> Floats:
        """Q in float64, by column and slot."""
        return self.basis[0] / self.norms[:, None]  # type: ignore[no-any-return]


def least_squares(geometry: Geometry, columns: Columns, outcome: Columns) -> Solution:
    both, count = columns + outcome, len(columns)
    left = geometry.residuals(both.directions, both.rounding, count)
    kept = left.squares[:count] > 0
    rows = np.flatnonzero(kept)
    norms = np.sqrt(left.squares[rows])
    effects = product(outcome.directions, left.images)[0, 0, rows] / norms
    # A constant response must not seem to be explained by rounding errors.
    effects[np.abs(effects) < ARITHMETIC_NOISE**2 * np.abs(effects).max(initial=0)] = 0
    return Solution(
        columns=columns,
        kept=kept,
        coef=0.0 - left.coefficients[count, :count],
        basis=left.directions[:, rows],
        norms=norms,
        effects=effects,
        transform=left.coefficients[rows, :count] / norms[:, None],
        residual=left.directions[:, count:].copy(),
        sse=float(left.squares[count]),
    )


@dataclass(frozen=True)
class Problem:
    """A model, and a state that holds its columns."""

    model: Model
    moments: Moments

    def __post_init__(self) -> None:
        counts = self.moments.counts
        if not counts.rows:
            raise no_usable_rows(self.moments)

    def catalogue(self) -> Catalogue:
        return Catalogue(self.moments)

    def geometry(self) -> Geometry:
        return Geometry.of(self.moments.symmetric())

    def solve(self) -> Solution:
        catalogue = self.catalogue()
        columns = catalogue.regressors(self.model)
        if not len(columns):
            raise ModelError(f"The model {self.model} has no terms and no intercept.")
        return least_squares(self.geometry(), columns, catalogue.outcome(self.model))


def no_usable_rows(moments: Moments) -> DataError:
    counts, layout = moments.counts, moments.layout
    if counts.dropped:
        cause = "a weight of zero or " * bool(counts.weightless) + "a missing value"
        columns = ", ".join(list(layout.spec.request.columns)[:20])
        return DataError(
            f"No usable rows: all {counts.dropped:,} have {cause} in one of {columns}."
        )
    where = layout.spec.rules.where
    return DataError(f"No usable rows: {f'none has {where}' if where else 'the data is empty'}.")
