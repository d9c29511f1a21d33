"""Two-stage least squares: least squares in the geometry of projections on the instruments."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from streamreg.errors import ModelError
from streamreg.inference.columns import Columns
from streamreg.inference.geometry import Geometry, matmul, product, transposed
from streamreg.inference.least_squares import Solution, Stages, least_squares


def two_stage(
    geometry: Geometry,
    exogenous: Columns,
    endogenous: Columns,
    instruments: Columns,
    outcome: Columns,
) -> Solution:
    known, regressors = exogenous + instruments, exogenous + endogenous
    both = known + endogenous
    first = geometry.residuals(both.directions, both.rounding, len(known))
    rows = np.flatnonzero(first.squares[: len(known)])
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
    (sse,) = geometry.residuals(solution.residual, np.zeros(1), 0).squares

    shares = np.square(product(endogenous.directions, first.images[:, rows])[0, :, : len(rows)])
    explained = (shares / first.squares[rows])[:, excluded].sum(axis=1)
    fitted = replace(endogenous, directions=first.directions[:, len(known) :])
    augmented = least_squares(geometry, regressors + fitted, outcome)
    added = float(np.square(augmented.effects[ordinary.rank :]).sum())
    stages = Stages(
        first=dict(
            zip(
                endogenous.names,
                zip(explained, first.squares[len(known) :], strict=True),
                strict=True,
            )
        ),
        excluded=int(excluded.sum()),
        endogenous=count,
        projected=solution.sse,
        augmented=(added if augmented.rank == ordinary.rank + count else np.nan, augmented.sse),
    )
    return replace(solution, projections=projections, sse=float(sse), stages=stages)
