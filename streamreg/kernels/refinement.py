"""Correcting float64 sums that are ill conditioned only because the fit is nearly perfect.

The residuals e of a rough fit are computed exactly. The predictors explain little of them, so
float64 sums of Xᵀe and eᵀe are good, and the response's sums are set to agree with those.
"""

from streamreg.kernels import double_double as dd
from streamreg.kernels.accumulate import CHUNK_ROWS, ORIGIN, Chunk, Sums, add_chunk
from streamreg.kernels.compile import Floats, inline, kernel
from streamreg.kernels.conditioning import MODERATE, factorize, solve
from streamreg.kernels.intrinsics import LANES, round_up
from streamreg.kernels.tile_products import inner
from streamreg.kernels.tiles import TILE_ROWS, BatchView, Tile, combine_exactly, load_tile

# Rows of `work`, which is double-double and comes zeroed.
_RESIDUAL, _STEP, _IMPLIED, _MEASURED = range(4)
REFINEMENT_VECTORS = 4

_STEPS = 8
_ROUGH = 0.1  # the share of the residuals that the predictors may still explain


@kernel
def add_refined(
    view: BatchView, start: int, target: Sums, tile: Tile, chunk: Chunk, work: Floats
) -> bool:
    """target += the chunk at `start`, with its response's sums corrected. False if it cannot be."""
    columns, stop = len(view.products), min(start + CHUNK_ROWS, len(view.keep))
    sums, factor, response = chunk.sums, chunk.factor, target.response
    if not factorize(sums[0], columns, MODERATE, response, factor):
        return False
    if not _fit_roughly(sums, columns, response, factor, work):
        return False
    for first in range(start, stop, TILE_ROWS):
        count = min(TILE_ROWS, stop - first)
        load_tile(view, first, count, chunk.vectors[ORIGIN], tile, True)
        combine_exactly(tile, columns, count, dd.row(work, _RESIDUAL))
        residuals = tile.scratch[-1]
        for j in range(columns):
            product = inner(residuals if j == response else tile.values[0, j], residuals, count)
            dd.put(work, _MEASURED, j, dd.add(dd.get(work, _MEASURED, j), (product, 0.0)))
    explained = solve(factor, columns, work[0, _MEASURED], work[0, _STEP])
    if not explained < (1 - MODERATE) * work[0, _MEASURED, response]:
        return False
    _agree(sums, columns, response, work)
    add_chunk(chunk, target, False)
    return True


@inline
def _fit_roughly(sums: Floats, columns: int, response: int, factor: Floats, work: Floats) -> bool:
    """Solve for the residual's direction by iteration, as the factor is of a shifted matrix."""
    residual, step, implied = work[0, _RESIDUAL], work[0, _STEP], work[0, _IMPLIED]
    residual[response] = 1.0
    for _ in range(_STEPS):
        _imply(sums, columns, work)
        square = dd.dot(dd.row(work, _RESIDUAL), dd.row(work, _IMPLIED), columns)[0]
        if solve(factor, columns, implied, step) < _ROUGH * square:
            return True
        for j in range(columns):
            residual[j] -= step[j]
    return False


@inline
def _imply(sums: Floats, columns: int, work: Floats) -> None:
    """work[_IMPLIED] = sums · work[_RESIDUAL], from the lower triangle of the symmetric `sums`."""
    residual, implied = dd.row(work, _RESIDUAL), dd.row(work, _IMPLIED)
    for i in range(columns):
        for j in range(i + 1, round_up(i + 1, LANES)):
            dd.put(sums, i, j, (0.0, 0.0))
        dd.add_multiple(implied, dd.get(work, _RESIDUAL, i), dd.row(sums, i), i)
        dd.put(work, _IMPLIED, i, dd.dot(dd.row(sums, i), residual, i + 1))


@inline
def _agree(sums: Floats, columns: int, response: int, work: Floats) -> None:
    """Set the response's sums so that Xᵀe and eᵀe, derived from them, equal work[_MEASURED]."""
    square = dd.get(work, _MEASURED, response)
    for j in range(columns):
        if j != response:
            place, measured = (max(j, response), min(j, response)), dd.get(work, _MEASURED, j)
            error = dd.add(measured, dd.negative(dd.get(work, _IMPLIED, j)))
            product = dd.add(dd.get(sums, place[0], place[1]), error)
            dd.put(sums, place[0], place[1], product)
            share = dd.multiply(dd.get(work, _RESIDUAL, j), dd.add(product, measured))
            square = dd.add(square, dd.negative(share))
    dd.put(sums, response, response, square)
