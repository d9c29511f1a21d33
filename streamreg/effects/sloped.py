"""Several fixed effects, some of them with varying slopes.

As without slopes, the largest is eliminated exactly and conjugate gradients solve for the rest.
They work in each level's orthonormal basis, which is their only preconditioner.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate, pairwise
from operator import iadd, ior

import numpy as np

from streamreg.effects.absorbed import Absorbed
from streamreg.effects.codes import CodeStore, RowCodes, narrowed
from streamreg.effects.graph import arranged
from streamreg.effects.level_basis import LevelBasis, assembled
from streamreg.effects.several import iterate, not_converged, peeled, taken_out
from streamreg.effects.sums import EffectMoments, whole_vectors
from streamreg.formula import Model
from streamreg.kernels.compile import Floats, Integers, Mask
from streamreg.kernels.double_double import add_to
from streamreg.kernels.slopes import SlopedRows, subtract_parts_exactly, transfer_parts
from streamreg.kernels.workspace import aligned_zeros


def absorb_sloped(moments: EffectMoments, codes: CodeStore, models: Sequence[Model]) -> Absorbed:
    bases = [LevelBasis(moments, effect) for effect in range(codes.effects)]
    system = _System(codes, sorted(bases, key=lambda basis: -basis.parts * basis.levels))
    solved, within, slack = taken_out(system, moments, system.bases[0].within(), models, True)
    assert slack is not None
    effects = [system.of(basis, solved) for basis in bases]
    slacks = [system.of(basis, slack[:, None])[..., 0] for basis in bases]

    constants = [basis.effect for basis in bases if basis.has_constant]
    sums, alive = [moments.effects[i] for i in constants], [e.rows > 0 for e in moments.effects]
    total, counts = moments.products.geometry(), moments.counts
    if any((each.rows == 1).any() for each in sums):
        offsets = list(accumulate((each.levels for each in sums), initial=0))
        with closing(CodeStore(len(sums), codes.threads)) as fewer:
            fewer.extend(codes, partial(narrowed, constants, [], None))
            fewer.change_in_place(partial(arranged, list(range(len(sums))), offsets))
            total, counts, left = peeled(moments, sums, fewer)
        for effect, ends in zip(constants, pairwise(offsets), strict=True):
            alive[effect] = left[slice(*ends)]
        sizes = list(map(len, alive))
        used = codes.fold(partial(_used_levels, alive), ior, sum(sizes))
        alive = np.split(used, np.cumsum(sizes)[:-1])
    # One set for all levels: `slack` says which sums are identified.
    order = sorted(constants, key=lambda effect: -len(alive[effect]))
    labels = [np.zeros(len(each), np.int32) for each in alive]
    components = [(order[0], other, labels[order[0]], labels[other]) for other in order[1:]]
    fields = assembled(bases, effects, slacks, within)
    return Absorbed(total=total, counts=counts, alive=alive, components=components, **fields)


def _used_levels(alive: Sequence[Mask], runs: Iterable[RowCodes]) -> Mask:
    """Those of the rows that are not singletons, for all effects in one sequence."""
    used = [np.zeros_like(each) for each in alive]
    for run in runs:
        kept = np.logical_and.reduce([a[c] for a, c in zip(alive, run.codes, strict=True)])
        for own, codes in zip(used, run.codes, strict=True):
            own[codes[kept]] = True
    return np.concatenate(used)


class _System:
    """The normal equations. Tables have a row for each effect, part and level, in that order."""

    def __init__(self, codes: CodeStore, bases: Sequence[LevelBasis]) -> None:
        self._codes, self.bases = codes, bases
        starts = list(accumulate((basis.parts * basis.levels for basis in bases), initial=0))
        self._spans = {b: slice(*ends) for b, ends in zip(bases, pairwise(starts), strict=True)}
        self._centres = np.concatenate([basis.centres.ravel() for basis in bases])
        parts = [
            (basis.effect, variable, start + part * basis.levels)
            for basis, start in zip(bases, starts, strict=False)
            for part, variable in enumerate([-1] * basis.has_constant + basis.variables)
        ]
        self._all = np.array(parts, np.int64)
        self._first, self._later = np.split(self._all, [bases[0].parts])

    def of(self, basis: LevelBasis, table: Floats) -> Floats:
        """A view of an effect's rows, by part, level and column."""
        return table[self._spans[basis]].reshape(basis.parts, basis.levels, -1)

    def table(self) -> Floats:
        tables = [each[..., : -basis.parts] for basis in self.bases for each in basis.tables()]
        return np.concatenate(tables, axis=1)

    def sums(self) -> list[Floats]:
        return [self.table()[0]]

    def norms(self, sums: Floats) -> Floats:
        return np.linalg.norm(self._in_each(LevelBasis.coordinates, sums), axis=0)  # type: ignore[no-any-return]

    def taken(self, effects: Floats) -> Floats:
        task = partial(_taken, self._centres, self._all, effects)
        return self._codes.fold(task, add_to, 2 * effects.nbytes)

    def solve(
        self, sums: Sequence[Floats], norms: Floats, probed: bool = False
    ) -> tuple[Floats, Floats, Floats | None]:
        first, count = self._spans[self.bases[0]].stop, len(norms)
        scales = np.ldexp(1.0, np.frexp(norms)[1])
        values = np.zeros((len(self._centres), whole_vectors(count + probed)))
        if probed:
            probe = self._random_effects()
            values[:, count] = self._sweep(self._all, self._all, probe)[:, 0]
            values[:, count] /= (unit := self.norms(values[:, count:])[0])
        np.concatenate([each / scales for each in sums], out=values[:, :count])
        values = self._in_each(LevelBasis.coordinates, values)
        right = values[first:] - self._product(self._first, self._later, values)[first:]
        later, residual = np.zeros(right.shape), right.copy()
        if not iterate(self._apply, later, residual, np.copy, np.inf):
            raise not_converged(
                ", or centre a variable before its powers, as in I((year - 2000)^3)"
            )
        values[first:] = later
        values[:first] -= self._product(self._later, self._first, values)[:first]
        values = self._in_each(LevelBasis.coefficients, values)
        explained = (later.T @ right + residual.T @ later)[:count, :count]
        explained = (explained + explained.T) / 2 * scales * scales[:, None]
        slack = values[:, count] * unit - probe[:, 0] if probed else None
        return values[:, :count] * scales, explained, slack

    def _apply(self, later: Floats) -> Floats:
        first = self._spans[self.bases[0]].stop
        values = np.concatenate([np.zeros((first, later.shape[1])), later])
        values[:first] = -self._product(self._later, self._first, values)[:first]
        return self._product(self._all, self._later, values)[first:]

    def _product(self, sources: Integers, targets: Integers, coordinates: Floats) -> Floats:
        effects = self._in_each(LevelBasis.coefficients, coordinates, sources)
        return self._in_each(
            LevelBasis.coordinates, self._sweep(sources, targets, effects), targets
        )

    def _sweep(self, sources: Integers, targets: Integers, effects: Floats) -> Floats:
        task = partial(_swept, self._centres, sources, targets, effects)
        return self._codes.fold(task, iadd, effects.nbytes)

    def _in_each(
        self,
        change: Callable[[LevelBasis, Floats], Floats],
        table: Floats,
        parts: Integers | None = None,
    ) -> Floats:
        """The rows of effects that have none of the `parts` are zero."""
        result = aligned_zeros(*table.shape)
        for basis in self.bases:
            if parts is None or basis.effect in parts[:, 0]:
                self.of(basis, result)[:] = change(basis, self.of(basis, table))
        return result

    def _random_effects(self) -> Floats:
        """In column 0. Solving for them misses what the rows leave open."""
        effects = np.zeros((len(self._centres), whole_vectors(1)))
        effects[:, 0] = np.random.default_rng(0).standard_normal(len(effects))
        for basis in self.bases:
            self.of(basis, effects)[:] /= basis.scales[:, None, None]
        return effects


def _swept(
    centres: Floats, sources: Integers, targets: Integers, source: Floats, runs: Iterable[RowCodes]
) -> Floats:
    out = aligned_zeros(*source.shape)
    for run in runs:
        rows = SlopedRows(run.codes, run.weights, run.variables, centres)
        transfer_parts(rows, sources, targets, source, out)
    return out


def _taken(centres: Floats, parts: Integers, effects: Floats, runs: Iterable[RowCodes]) -> Floats:
    sums = np.zeros((2, *effects.shape))
    for run in runs:
        rows = SlopedRows(run.codes, run.weights, run.variables, centres)
        subtract_parts_exactly(rows, parts, effects, sums)
    return sums
