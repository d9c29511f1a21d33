"""The normal equations of the later effects, once the first has been eliminated.

They are solved by preconditioned conjugate gradients, for every column at once. Vectors have a
row for each level of the later effects.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from streamreg.effects.codes import CodeFile
from streamreg.errors import ModelError
from streamreg.kernels.compile import Floats, Mask
from streamreg.kernels.laplacian import LaplacianFactor, eliminate, substitute

TOLERANCE = 1e-10
"""The estimated error of a column's effects, as a share of that column's norm."""
MAX_ITERATIONS = 5_000
FIRST, LATER, ALL = slice(0, 1), slice(1, None), slice(None)

_GOOD_PROGRESS = 0.1  # of the squared error in one step, for weights alone to be enough
_FEW_LEVELS = 64  # an effect this small cannot slow the iteration much


class Equations:
    def __init__(self, codes: CodeFile, sizes: Sequence[int], weights: Floats, moves: Mask) -> None:
        """`weights` has the total of every level, and `moves` is as in `Links`."""
        self._codes, self._sizes, self._moves = codes, sizes, moves
        self._first_weights, self._later_weights = np.split(weights[:, None], sizes[:1])

    def solve(self, right: Floats) -> tuple[Floats, Floats]:
        """The solution and its residual, for columns whose norms are about 1."""
        solution, residual = np.zeros(right.shape), right.copy()
        if not self._iterate(solution, residual, self._by_weights, _GOOD_PROGRESS) and not (
            self._iterate(solution, residual, self._by_factors(), np.inf)
        ):
            raise ModelError(
                f"The fixed effects did not converge to {TOLERANCE:g} in {MAX_ITERATIONS:,} "
                "iterations. Drop an effect that the others nearly explain."
            )
        return solution, residual

    def _iterate(
        self,
        solution: Floats,
        residual: Floats,
        precondition: Callable[[Floats], Floats],
        progress: float,
    ) -> bool:
        """Improve the solution in place. Gives up if errors shrink by less than `progress`."""
        direction = precondition(residual)
        start = error = _dots(residual, direction)
        for step in range(MAX_ITERATIONS):
            active = error > TOLERANCE**2
            if not active.any():
                return True
            if step > 1 and progress < 1 and (error > start * progress ** (step - 1))[active].any():
                return False
            image = self._apply(direction)
            curvature = _dots(direction, image)
            if (curvature[active] <= 0).any():
                return False
            length = np.divide(error, curvature, np.zeros_like(error), where=active)
            solution += length * direction
            residual -= length * image
            improved, previous = precondition(residual), error
            error = _dots(residual, improved)
            direction = improved + direction * np.divide(error, previous, length, where=active)
        return False

    def _apply(self, later: Floats) -> Floats:
        first = self._sizes[0]
        values = np.concatenate([np.zeros((first, later.shape[1])), later])
        values[:first] = -self._codes.sweep(LATER, FIRST, values)[:first] / self._first_weights
        return self._codes.sweep(ALL, LATER, values)[first:]

    def _by_weights(self, residual: Floats) -> Floats:
        return residual / self._later_weights

    def _by_factors(self) -> Callable[[Floats], Floats]:
        """With only the first effect beside it, a later effect's equations are a Laplacian."""
        spans = list(pairwise(accumulate(self._sizes[1:], initial=0)))
        factors = {
            span: self._factor(effect, span)
            for effect, span in enumerate(spans, 1)
            if span[1] - span[0] > _FEW_LEVELS
        }

        def precondition(residual: Floats) -> Floats:
            result = self._by_weights(residual)
            for (start, stop), factor in factors.items():
                result[start:stop] = residual[start:stop]
                substitute(factor, result[start:stop])
            return result

        return precondition

    def _factor(self, effect: int, span: tuple[int, int]) -> LaplacianFactor:
        from scipy import sparse

        first, size = self._sizes[0], span[1] - span[0]
        edges = sparse.csr_array((first, size))
        for codes, weights in self._codes:
            rows = np.flatnonzero(self._moves[effect - 1, codes[0]])
            places = codes[0, rows], codes[effect, rows] - (first + span[0])
            values = weights[rows] if len(weights) else np.ones(len(rows))
            edges += sparse.csr_array((values, places), shape=edges.shape)
        listed = edges.tocoo()
        movers, numbers = np.unique(listed.row, return_inverse=True)
        ends = np.column_stack([listed.col, size + numbers]).astype(np.int32).ravel()
        return eliminate(ends, listed.data, size + len(movers), size)


def _dots(a: Floats, b: Floats) -> Floats:
    return np.einsum("ij,ij->j", a, b)  # type: ignore[no-any-return]
