"""Taking several fixed effects out of the moments: the largest exactly, the rest by iteration."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate, pairwise
from operator import iadd
from typing import Protocol

import numpy as np

from streamreg.effects.absorbed import Absorbed, within_one, without_singletons
from streamreg.effects.codes import CodeStore, RowCodes, swept
from streamreg.effects.combinations import condense
from streamreg.effects.graph import Links, arranged, edges, find_links, only_movers, peel_singletons
from streamreg.effects.sums import EffectMoments, EffectSums, level_table, whole_vectors
from streamreg.errors import ModelError
from streamreg.formula import Model
from streamreg.kernels.compile import Floats, Integers, Mask
from streamreg.kernels.double_double import add_to
from streamreg.kernels.effect_sums import SPARE_ROWS, WIDTH
from streamreg.kernels.effect_sweeps import subtract_exactly
from streamreg.kernels.laplacian import LaplacianFactor, eliminate, substitute
from streamreg.moments import ColumnFinder, Counts, Geometry, product, transposed

TOLERANCE = 1e-10
"""The estimated error of a column's effects, as a share of that column's norm."""
MAX_ITERATIONS = 5_000
FIRST, LATER, ALL = slice(0, 1), slice(1, None), slice(None)

_GOOD_PROGRESS = 0.1  # of the squared error in one step, for weights alone to be enough
_FEW_LEVELS = 64  # an effect this small cannot slow the iteration much


_NOISE = 100 * TOLERANCE  # of a column's norm: what one solve may leave of an absorbed column
_ROUGH = 1e6  # times the tolerance, for a fit that is only a step towards another
_MARGIN = 1e-4  # of a column's square: with this much left, cancellation costs four digits
_LEVELS_AT_ONCE = 1 << 14


def absorb_several(moments: EffectMoments, codes: CodeStore, models: Sequence[Model]) -> Absorbed:
    """Accurate in every combination of each model's columns, however little is left of it."""
    order = sorted(range(codes.effects), key=lambda index: -moments.effects[index].levels)
    effects = [moments.effects[index] for index in order]
    offsets = list(accumulate((effect.levels for effect in effects), initial=0))
    condense(codes, [effect.levels for effect in moments.effects], moments.counts.rows)
    codes.change_in_place(partial(arranged, order, offsets))
    codes.group_by_first(moments.counts.rows)
    system, within = _System(codes, effects), within_one(moments, effects[0])
    solved, within, slack = taken_out(system, moments, within, models, len(effects) > 2)
    solved[:, 0] = np.arange(len(solved)) < offsets[1]
    total, counts, alive = peeled(moments, effects, codes)
    spans = [slice(*ends) for ends in pairwise(offsets)]
    labels = system.links.components
    components = [
        (order[0], order[place], labels[anchors], labels[spans[place]])
        for place, anchors in enumerate(system.links.anchors, 1)
    ]
    in_order = [spans[order.index(index)] for index in range(len(order))]
    by_effect = [solved[span] for span in in_order], [alive[s] for s in in_order]
    slacks = [] if slack is None else [slack[span] for span in in_order]
    return Absorbed(within, total, counts, *by_effect, components, slacks)


class System(Protocol):
    """The normal equations of all the effects, the one with the most coefficients first."""

    def table(self) -> Floats:
        """By part, coefficient and slot, their right sides."""

    def sums(self) -> list[Floats]:
        """The same in float64, for some coefficients at a time."""

    def norms(self, sums: Floats) -> Floats:
        """About how much the effects explain of columns that have these right sides."""

    def taken(self, effects: Floats) -> Floats:
        """In double-double, what subtracting these effects adds to the right sides."""

    def solve(
        self, sums: Sequence[Floats], norms: Floats, probed: bool = False
    ) -> tuple[Floats, Floats, Floats | None]:
        """For columns with these right sides, to a tolerance that is relative to their `norms`.

        Returns the effects by level and column; the products that the later effects explain of
        what the first leaves; and if `probed`, a random change to the effects that fits the same.
        """


def taken_out(
    system: System, moments: EffectMoments, within: Geometry, models: Sequence[Model], probed: bool
) -> tuple[Floats, Geometry, Floats | None]:
    """From what the first effect leaves: the effects by slot, what all leave, and their slack."""
    # An absorbed constant needs no solving for. The rest are scaled by what the first effect
    # leaves of them, but not so far that the tolerance would fall below rounding.
    whole, find = moments.products.geometry(), ColumnFinder(moments)
    slots = slice(int(moments.design.model.absorbs_constant), len(moments.slots))
    squares, left = (np.abs(each.sums[0].diagonal()[slots]) for each in (whole, within))
    norms = np.sqrt(np.maximum(left, _MARGIN * squares))
    columns = [np.concatenate([c.directions[0] for c in find.parts(model)]) for model in models]
    within.noise[slots], before = _NOISE * norms, within.sums[0, slots, slots].copy()
    for looseness in (_ROUGH, 1.0) if moments.is_rough else (1.0,):
        sums = [each[:, slots] for each in system.sums()]
        solved, explained, slack = system.solve(sums, looseness * norms, probed)
        within.sums[0, slots, slots] = before - explained
        if all(_has_margin(within, whole, each[:, slots], slots) for each in columns):
            break
    else:
        solved, within = _refined(system, solved, whole, slots)
    return np.pad(solved, ((0, 0), (slots.start, 0))), within, slack


def peeled(
    moments: EffectMoments, effects: Sequence[EffectSums], codes: CodeStore
) -> tuple[Geometry, Counts, Mask]:
    """The sums and counts without the singletons of these effects, and the levels that are left."""
    if moments.keeps_singletons or not any((effect.rows == 1).any() for effect in effects):
        alive = np.concatenate([effect.rows > 0 for effect in effects])
        return moments.products.geometry(), moments.counts, alive
    table = _stacked(effects)
    alive, alone = peel_singletons(codes, table, moments.design.rules.frequency)
    return *without_singletons(moments, table, alone), alive


class _System:
    """The `System` of effects that have no slopes."""

    def __init__(self, codes: CodeStore, effects: Sequence[EffectSums]) -> None:
        self.codes, self._effects, self._rows = codes, effects, effects[0].rows
        self._sizes = [effect.levels for effect in effects]
        self.weights = np.concatenate([effect.weights for effect in effects])
        self.links = find_links(codes, self._sizes)

    def table(self) -> Floats:
        return _stacked(self._effects)[:, :-SPARE_ROWS]

    def sums(self) -> list[Floats]:
        return [effect.sums for effect in self._effects]

    def norms(self, sums: Floats) -> Floats:
        return np.sqrt(np.square(sums).T @ (1 / self.weights))  # type: ignore[no-any-return]

    def taken(self, effects: Floats) -> Floats:
        return self.codes.fold(partial(_taken, effects), add_to, 2 * effects.nbytes)

    def solve(
        self, sums: Sequence[Floats], norms: Floats, probed: bool = False
    ) -> tuple[Floats, Floats, Floats | None]:
        codes, weights, first, count = self.codes, self.weights, self._sizes[0], len(norms)
        scales = np.ldexp(1.0, np.frexp(norms)[1])
        values = np.zeros((len(weights), whole_vectors(count + probed)))
        if probed:
            probe, unit = _random_effects(first, len(weights)), np.sqrt(weights[:first].sum())
            values[:, count] = codes.sweep(LATER, ALL, probe)[:, 0] / unit
        np.concatenate([each / scales for each in sums], out=values[:, :count])
        values[:first] /= weights[:first, None]
        right = values[first:] - codes.sweep(FIRST, LATER, values)[first:]
        values[first:], residual = _solve(
            codes, self._sizes, weights, self.links, right, self._rows
        )
        values[:first] -= codes.sweep(LATER, FIRST, values)[:first] / weights[:first, None]

        # In this form the error is of second order in that of the solution.
        explained = (values[first:].T @ right + residual.T @ values[first:])[:count, :count]
        explained = (explained + explained.T) / 2 * scales * scales[:, None]
        slack = values[:, count] * unit - probe[:, 0] if probed else None
        return values[:, :count] * scales, explained, slack


def _has_margin(within: Geometry, whole: Geometry, directions: Floats, slots: slice) -> bool:
    """Whether the effects leave enough of these directions for float64."""
    left = directions @ within.sums[0, slots, slots] @ directions.T
    squares = np.square(directions) @ whole.sums[0].diagonal()[slots]
    try:
        np.linalg.cholesky(left - _MARGIN * np.diag(squares))
    except np.linalg.LinAlgError:
        return False
    return True


def _refined(
    system: System, effects: Floats, whole: Geometry, slots: slice
) -> tuple[Floats, Geometry]:
    """Take the effects out in double-double, then solve for what they missed and take that out.

    Each solve leaves about 10⁻¹⁰ of what it is given, and the sums of products err by its square.
    """
    levels, count = effects.shape
    by_level = np.zeros((2, levels, whole_vectors(count)))
    by_level[..., :count] = system.table()[..., slots]
    within = Geometry(whole.sums.copy(), whole.noise.copy())
    within.sums[:, : slots.start] = within.sums[:, :, : slots.start] = 0.0
    within.noise[: slots.start] = 0.0
    products = within.sums[:, slots, slots]
    _take_out(system, effects, by_level, products)
    missed = by_level[0, :, :count]
    correction, _, _ = system.solve([missed], np.maximum(system.norms(missed), whole.noise[slots]))
    _take_out(system, correction, by_level, products)
    return effects + correction, within


def _take_out(system: System, effects: Floats, by_level: Floats, products: Floats) -> None:
    """Subtract effects a from the columns, whose sums by level go from b to c.

    Their products lose aᵀb + cᵀa.
    """
    count = effects.shape[1]
    step = np.zeros(by_level.shape)
    step[0, :, :count] = effects
    add_to(products, -_summed_products(step, by_level)[:, :count, :count])
    add_to(by_level, system.taken(step[0]))
    add_to(products, -_summed_products(by_level, step)[:, :count, :count])


def _taken(effects: Floats, runs: Iterable[RowCodes]) -> Floats:
    sums = np.zeros((2, *effects.shape))
    for run in runs:
        subtract_exactly(*run[:3], effects, sums)
    return sums


def _summed_products(a: Floats, b: Floats) -> Floats:
    """aᵀ·b, in runs of levels so that rounding does not build up over millions."""
    runs = (
        slice(start, start + _LEVELS_AT_ONCE) for start in range(0, a.shape[1], _LEVELS_AT_ONCE)
    )
    total, *others = (product(transposed(a[:, run]), transposed(b[:, run])) for run in runs)
    for other in others:
        add_to(total, other)
    return total


def _stacked(effects: Sequence[EffectSums]) -> Floats:
    """The sums of all the effects' levels in one table, with the spare rows that kernels need."""
    parts = [effect.table[:, : effect.levels] for effect in effects]
    table = level_table(sum(effect.levels for effect in effects), parts[0].shape[2])
    np.concatenate(parts, axis=1, out=table[:, :-SPARE_ROWS])
    return table


def _random_effects(first: int, levels: int) -> Floats:
    """In column 0, for the later effects. Solving for them misses what the rows leave open."""
    effects = np.zeros((levels, WIDTH))
    effects[first:, 0] = np.random.default_rng(0).standard_normal(levels - first)
    return effects


def _solve(
    codes: CodeStore,
    sizes: list[int],
    weights: Floats,
    links: Links,
    right: Floats,
    rows: Integers,
) -> tuple[Floats, Floats]:
    """Stayers add nothing to the equations, so where they are most of the rows they are skipped."""
    movers = np.asarray(links.moves.any(axis=0))
    if 2 * rows[movers].sum() > rows.sum():
        return Equations(codes, sizes, weights, links.moves).solve(right)
    with closing(only_movers(codes, movers)) as fewer:
        weights = np.concatenate([weights[: sizes[0]][movers], weights[sizes[0] :]])
        sizes = [int(np.count_nonzero(movers)), *sizes[1:]]
        return Equations(fewer, sizes, weights, links.moves[:, movers]).solve(right)


class Equations:
    """The normal equations of the later effects, once the first has been eliminated.

    Preconditioned conjugate gradients solve them for every column at once. Vectors have a row for
    each level of the later effects.
    """

    def __init__(
        self, codes: CodeStore, sizes: Sequence[int], weights: Floats, moves: Mask
    ) -> None:
        """`weights` has the total of every level, and `moves` is as in `Links`."""
        self._codes, self._sizes, self._moves = codes, sizes, moves
        self._first_weights, self._later_weights = np.split(weights[:, None], sizes[:1])

    def solve(self, right: Floats) -> tuple[Floats, Floats]:
        """The solution and its residual, for columns whose norms are about 1."""
        solution, residual = np.zeros(right.shape), right.copy()
        if not iterate(self._apply, solution, residual, self._by_weights, _GOOD_PROGRESS) and not (
            iterate(self._apply, solution, residual, self._by_factors(), np.inf)
        ):
            raise not_converged()
        return solution, residual

    def _apply(self, later: Floats) -> Floats:
        if self._codes.is_grouped:  # One job, and nothing by level of the first effect travels.
            task = partial(_image_in_task, self._sizes[0], later)
            return self._codes.fold(task, iadd, later.nbytes)
        return _image(self._codes.sweep, self._first_weights, later)

    def _by_weights(self, residual: Floats) -> Floats:
        return residual / self._later_weights

    def _by_factors(self) -> Callable[[Floats], Floats]:
        """With only the first effect beside it, a later effect's equations are a Laplacian."""
        spans = list(pairwise(accumulate(self._sizes[1:], initial=0)))
        factors = {
            span: factor
            for effect, span in enumerate(spans, 1)
            if span[1] - span[0] > _FEW_LEVELS and (factor := self._factor(effect, span))
        }

        def precondition(residual: Floats) -> Floats:
            result = self._by_weights(residual)
            for (start, stop), factor in factors.items():
                result[start:stop] = residual[start:stop]
                substitute(factor, result[start:stop])
            return result

        return precondition

    def _factor(self, effect: int, span: tuple[int, int]) -> LaplacianFactor | None:
        first, size = self._sizes[0], span[1] - span[0]
        levels = range(first + span[0], first + span[1])
        if (matrix := edges(self._codes, self._moves[effect - 1], effect, levels)) is None:
            return None
        listed = matrix.tocoo()
        movers, numbers = np.unique(listed.row, return_inverse=True)
        ends = np.column_stack([listed.col, size + numbers]).astype(np.int32).ravel()
        return eliminate(ends, listed.data, size + len(movers), size)


def _image(
    sweep: Callable[[slice, slice, Floats], Floats], weights: Floats, later: Floats
) -> Floats:
    """The left sides of the `Equations`. `weights` is a column, by level of the first effect."""
    first = len(weights)
    values = np.concatenate([np.zeros((first, later.shape[1])), later])
    values[:first] = -sweep(LATER, FIRST, values)[:first] / weights
    return sweep(ALL, LATER, values)[first:]


def _image_in_task(first: int, later: Floats, runs: Iterable[RowCodes]) -> Floats:
    runs, weights = list(runs), np.zeros(first)
    for run in runs:
        weights += np.bincount(run.codes[0], run.weights if len(run.weights) else None, first)
    return _image(partial(swept, runs=runs), np.where(weights, weights, 1.0)[:, None], later)


def iterate(
    apply: Callable[[Floats], Floats],
    solution: Floats,
    residual: Floats,
    precondition: Callable[[Floats], Floats],
    progress: float,
) -> bool:
    """Conjugate gradients, in place. Gives up if errors shrink by less than `progress`."""
    direction = precondition(residual)
    start = error = _dots(residual, direction)
    for step in range(MAX_ITERATIONS):
        active = error > TOLERANCE**2
        if not active.any():
            return True
        if step > 1 and progress < 1 and (error > start * progress ** (step - 1))[active].any():
            return False
        image = apply(direction)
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


def not_converged(advice: str = "") -> ModelError:
    return ModelError(
        f"The fixed effects did not converge to {TOLERANCE:g} in {MAX_ITERATIONS:,} "
        f"iterations. Drop an effect that the others nearly explain{advice}."
    )


def _dots(a: Floats, b: Floats) -> Floats:
    return np.einsum("ij,ij->j", a, b)  # type: ignore[no-any-return]
