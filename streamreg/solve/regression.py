"""Least squares and two-stage least squares, solved in double-double."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streamreg.errors import ModelError
from streamreg.kernels.compile import Floats, Mask
from streamreg.kernels.orthogonalize import NORM
from streamreg.kernels.workspace import padded
from streamreg.moments import ARITHMETIC_NOISE, Columns, Geometry, matmul, product, transposed

_MANY_COLUMNS = 512  # from which Gram-Schmidt in double-double takes long enough to notice
_MARGIN = 1e-4  # of each column's square, that the others must leave for float64 to factorize


@dataclass(frozen=True)
class Regression:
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
    coordinates: Floats
    """Qᵀy"""
    transform: Floats
    """coef = transformᵀ · coordinates"""
    residual: Floats
    """The direction of y − Xβ."""
    sse: float
    projections: Floats | None = None
    """With instruments, the projection of `basis` on them, which is what is orthogonal."""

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


def least_squares(geometry: Geometry, columns: Columns, outcome: Columns) -> Regression:
    if len(columns) >= _MANY_COLUMNS and (found := _by_cholesky(geometry, columns, outcome)):
        return found
    order = columns.order_of_keeping()
    if order == sorted(order):
        return _by_gram_schmidt(geometry, columns, outcome)
    found, back = _by_gram_schmidt(geometry, columns.take(order), outcome), np.argsort(order)
    by_column = {name: getattr(found, name)[..., back] for name in ("kept", "coef", "transform")}
    return replace(found, columns=columns, **by_column)


def _by_gram_schmidt(geometry: Geometry, columns: Columns, outcome: Columns) -> Regression:
    both, count = columns + outcome, len(columns)
    left = geometry.residuals(both.directions, both.rounding, count)
    kept = left.squares[:count] > 0
    rows = np.flatnonzero(kept)
    norms = np.sqrt(left.squares[rows])
    coordinates = product(outcome.directions, left.images)[0, 0, rows] / norms
    # A constant response must not seem to be explained by rounding errors.
    coordinates[np.abs(coordinates) < ARITHMETIC_NOISE**2 * np.abs(coordinates).max(initial=0)] = 0
    coef = 0.0 - left.coefficients[count, :count]
    transform = left.coefficients[rows, :count] / norms[:, None]
    if left.squares[count] == 0:  # With standard errors of 0, noise would be significant.
        noise = ARITHMETIC_NOISE * np.abs(outcome.directions[0, 0]) @ geometry.noise
        coef[np.abs(coef) < noise * np.hypot.reduce(transform, axis=0, initial=0.0)] = 0
        coordinates[rows > np.flatnonzero(coef).max(initial=-1)] = 0
    return Regression(
        columns=columns,
        kept=kept,
        coef=coef,
        basis=left.directions[:, rows],
        norms=norms,
        coordinates=coordinates,
        transform=transform,
        residual=left.directions[:, count:].copy(),
        sse=float(left.squares[count]),
    )


def _by_cholesky(geometry: Geometry, columns: Columns, outcome: Columns) -> Regression | None:
    """In float64 with one step of refinement in double-double, if that keeps twelve digits."""
    from scipy import sparse
    from scipy.linalg import lapack

    directions = (columns + outcome).directions
    shifts = np.zeros(directions.shape[1])
    if columns.terms[0] is None:  # The intercept takes up the origins.
        shifts[1:], directions[0, 1:, 0] = directions[0, 1:, 0], 0.0
    x, sums = sparse.csr_array(directions[0, :-1]), geometry.sums[0]
    sizes = abs(x) @ np.sqrt(np.abs(sums.diagonal()))
    if not (columns.rounding[:, NORM] + abs(x) @ geometry.noise < _MARGIN**1.5 * sizes).all():
        return None
    gram = (x @ (x @ sums).T).T
    _, failed = lapack.dpotrf(gram - np.diag(_MARGIN * sizes**2).T, lower=True, overwrite_a=True)
    if failed:
        return None
    factor, _ = lapack.dpotrf(gram, lower=True, overwrite_a=True)
    norm_of_first, count = factor[0, 0], len(columns)
    transform, _ = lapack.dtrtri(factor, lower=True, overwrite_c=True)

    def coordinates_of(direction: Floats) -> Floats:
        shared = product(product(direction, geometry.sums), directions)[0, 0, :count]
        return transform @ shared  # type: ignore[no-any-return]

    # The rough coefficients and their correction are the two parts of a double-double.
    by_slot = transposed(directions)
    coordinates, shares = coordinates_of(directions[:, -1:]), np.zeros((2, 1, padded(len(shifts))))
    shares[0, 0, : len(shifts)] = np.append(-coordinates @ transform, 1.0)
    shares[1, 0, :count] = -coordinates_of(product(shares, by_slot)) @ transform
    coef = -shares[:, 0, :count].sum(axis=0)
    shares[1, 0, :count] += shares[0, 0, :count] + coef
    shares[0, 0, :count] = -coef
    residual = product(shares, by_slot)
    basis = np.zeros((2, *x.shape))
    basis[0] = transform @ x
    constants = np.zeros_like(shares)
    constants[0, 0, : len(shifts)] = [-1.0, *shifts[1:]]
    coef[0] = product(shares, constants)[0, 0, 0]
    coordinates[0] += shifts[-1] * norm_of_first
    transform[:, 0] -= transform @ shifts[:-1]
    (sse,) = geometry.residuals(residual, outcome.rounding, 0).squares
    kept, norms = np.ones(count, bool), np.ones(count)
    return Regression(
        columns, kept, coef, basis, norms, coordinates, transform, residual, float(sse)
    )


def two_stage(
    geometry: Geometry,
    exogenous: Columns,
    endogenous: Columns,
    instruments: Columns,
    outcome: Columns,
) -> Regression:
    known, regressors = exogenous + instruments, exogenous + endogenous
    first = geometry.residuals(known.directions, known.rounding, len(known))
    rows = np.flatnonzero(first.squares)
    axes, images = first.directions[:, rows], transposed(first.images[:, rows])
    inverse = np.zeros((2, len(rows), images.shape[2]))
    inverse[0, :, : len(rows)] = np.diag(1 / first.squares[rows])
    # Row s of this has slot s's coefficients on the axes that span the instruments.
    loadings = product(images, inverse)
    solution = least_squares(
        Geometry(product(loadings, images), geometry.noise), regressors, outcome
    )

    ordinary = least_squares(geometry, regressors, outcome)
    excluded = rows >= len(exogenous)
    count = int(ordinary.kept[len(exogenous) :].sum())
    if solution.rank < ordinary.rank:
        raise ModelError(
            f"The instruments cannot identify {', '.join(endogenous.names)}: that takes {count} "
            f"that move them independently, and {excluded.sum()} add to the other terms."
        )
    projections = matmul(matmul(solution.basis, loadings), axes)
    (sse,) = geometry.residuals(solution.residual, None, 0).squares
    return replace(solution, projections=projections, sse=float(sse))
