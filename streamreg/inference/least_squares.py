"""Least squares, solved in double-double."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamreg.inference.columns import Columns
from streamreg.inference.geometry import ARITHMETIC_NOISE, Geometry, product
from streamreg.kernels.compile import Floats, Mask


@dataclass(frozen=True)
class Stages:
    """The sums of squares behind the tests of an instrumented fit."""

    first: dict[str, tuple[float, float]]
    """By endogenous column: what the excluded instruments explain, and what is left."""
    excluded: int
    """The rank that the excluded instruments add."""
    endogenous: int
    projected: float
    """What the instruments explain of the residuals."""
    augmented: tuple[float, float]
    """What the first stage's fitted values add to least squares, and what is then left."""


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
    projections: Floats | None = None
    """With instruments, the projection of `basis` on them, which is what is orthogonal."""
    stages: Stages | None = None

    @property
    def rank(self) -> int:
        return len(self.norms)

    @property
    def score_basis(self) -> Floats:
        return self.basis if self.projections is None else self.projections

    @property
    def orthonormal(self) -> Floats:
        """Q in float64, by column and slot."""
        return self.score_basis[0] / self.norms[:, None]  # type: ignore[no-any-return]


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
