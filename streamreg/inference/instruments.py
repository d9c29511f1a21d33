"""Two-stage least squares: least squares in the geometry of projections on the instruments."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from streamreg.errors import ModelError
from streamreg.inference.columns import Columns
from streamreg.inference.geometry import Geometry, matmul, product, transposed
from streamreg.inference.least_squares import Regression, least_squares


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
