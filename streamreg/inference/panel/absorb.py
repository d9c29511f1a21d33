"""Taking several fixed effects out of a state: the largest exactly, and the rest by iteration."""

from contextlib import closing
from itertools import accumulate

import numpy as np

from streamreg.inference.absorbed import Absorbed, within_one
from streamreg.inference.geometry import Geometry
from streamreg.inference.panel import graph
from streamreg.inference.panel.codes import CodeFile
from streamreg.inference.panel.equations import ALL, FIRST, LATER, TOLERANCE, Equations
from streamreg.kernels.compile import Floats, Integers
from streamreg.kernels.panel import WIDTH
from streamreg.statistics.moments import Moments

_NOISE = 100 * TOLERANCE  # of a column's norm: what is left below this counts as absorbed
_MARGIN = 1e-4  # of a column's square: with this much left, cancellation costs four digits


def absorb_several(moments: Moments, codes: CodeFile) -> Absorbed:
    """The result still counts singletons, and its sums have lost digits to cancellation."""
    order = sorted(range(codes.effects), key=lambda index: -moments.effects[index].levels)
    effects = [moments.effects[index] for index in order]
    sizes = [effect.levels for effect in effects]
    offsets, first, slots = list(accumulate(sizes, initial=0)), sizes[0], len(moments.slots)
    codes.arrange(order, offsets[:-1])
    weights = np.concatenate([effect.sums[:, 0] for effect in effects])
    total, within = Geometry.of(moments.symmetric()), within_one(moments, effects[0])

    # The constant needs no solving for. The rest are scaled by what the first effect leaves of
    # them, but not so far that the tolerance would fall below rounding.
    whole, left = (np.abs(each.sums[0].diagonal()[1:slots]) for each in (total, within))
    norms = np.sqrt(np.maximum(left, _MARGIN * whole))
    scales = np.ldexp(1.0, np.frexp(norms)[1])
    probed = len(effects) > 2  # With two, the connected sets tell which sums are identified.
    values = np.zeros((len(weights), -(-(len(norms) + probed) // WIDTH) * WIDTH))
    if probed:
        probe, unit = _random_effects(first, len(weights)), np.sqrt(weights[:first].sum())
        values[:, len(norms)] = codes.sweep(LATER, ALL, probe)[:, 0] / unit
    np.concatenate([effect.sums[:, 1:] / scales for effect in effects], out=values[:, : len(norms)])
    values[:first] /= weights[:first, None]
    right = values[first:] - codes.sweep(FIRST, LATER, values)[first:]
    links = graph.find_links(codes, sizes)
    values[first:], residual = _solve(codes, sizes, weights, links, right, effects[0].rows)
    values[:first] -= codes.sweep(LATER, FIRST, values)[:first] / weights[:first, None]

    # In this form the error is of second order in that of the solution.
    explained = (values[first:].T @ right + residual.T @ values[first:])[: len(norms), : len(norms)]
    sums = within.sums
    sums[0, 1:slots, 1:slots] -= (explained + explained.T) / 2 * scales * scales[:, None]
    within.noise[1:slots] = _NOISE * norms

    solved = np.zeros((len(weights), slots))
    solved[:first, 0], solved[:, 1:] = 1.0, values[:, : len(norms)] * scales
    alive = np.ones(len(weights), bool)
    if any((effect.rows == 1).any() for effect in effects):
        alive = graph.surviving_levels(codes, len(weights), moments.layout.spec.rules.frequency)
    spans = [slice(offsets[place], offsets[place + 1]) for place in range(len(order))]
    components = [
        (order[0], order[place], links.components[anchors], links.components[spans[place]])
        for place, anchors in enumerate(links.anchors, 1)
    ]
    in_order = [spans[order.index(index)] for index in range(len(order))]
    by_effect = [solved[span] for span in in_order], [alive[span] for span in in_order]
    slack = [values[s, len(norms)] * unit - probe[s, 0] for s in in_order] if probed else []
    return Absorbed(within, total, moments.counts, *by_effect, components, slack)


def needs_another_pass(absorbed: Absorbed, columns: Floats) -> bool:
    """Whether singletons are still counted, or too little is left of these directions to trust."""
    if not all(alive.all() for alive in absorbed.alive):
        return True
    directions = columns[0, :, 1:]
    left = directions @ absorbed.within.sums[0, 1:, 1:] @ directions.T
    whole = np.square(directions) @ absorbed.total.sums[0].diagonal()[1:]
    try:
        np.linalg.cholesky(left - _MARGIN * np.diag(whole))
    except np.linalg.LinAlgError:
        return True
    return False


def _random_effects(first: int, levels: int) -> Floats:
    """In column 0, for the later effects. Solving for them misses what the rows leave open."""
    effects = np.zeros((levels, WIDTH))
    effects[first:, 0] = np.random.default_rng(0).standard_normal(levels - first)
    return effects


def _solve(
    codes: CodeFile,
    sizes: list[int],
    weights: Floats,
    links: graph.Links,
    right: Floats,
    rows: Integers,
) -> tuple[Floats, Floats]:
    """Stayers add nothing to the equations, so where they are most of the rows they are skipped."""
    movers = np.asarray(links.moves.any(axis=0))
    if 2 * rows[movers].sum() > codes.rows:
        return Equations(codes, sizes, weights, links.moves).solve(right)
    with closing(CodeFile(codes.effects, codes.threads)) as fewer:
        graph.copy_movers(codes, movers, fewer)
        weights = np.concatenate([weights[: sizes[0]][movers], weights[sizes[0] :]])
        sizes = [int(np.count_nonzero(movers)), *sizes[1:]]
        return Equations(fewer, sizes, weights, links.moves[:, movers]).solve(right)
