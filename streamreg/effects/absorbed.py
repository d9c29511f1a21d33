"""Fixed effects, taken out of every column of a state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamreg.design.layout import sorted_factors
from streamreg.effects.sums import EffectSums
from streamreg.kernels.compile import Codes, Floats, Mask
from streamreg.kernels.effect_sums import subtract_between
from streamreg.moments.geometry import Geometry
from streamreg.moments.moments import Counts, Moments
from streamreg.sources.arrays import from_numpy, sorted_rows, table_of


@dataclass(frozen=True)
class Absorbed:
    """Lists follow the order of the layout's effects."""

    within: Geometry
    """Of what the effects leave of each slot. Nothing is left of the constant."""
    total: Geometry
    """Of the slots themselves, without the singletons."""
    counts: Counts
    """Without the singletons."""
    effects: Sequence[Floats]
    """By level and slot, what to subtract."""
    alive: Sequence[Mask]
    """False for a level that has only singletons: rows alone in a level, which fit exactly."""
    components: Sequence[tuple[int, int, Codes, Codes]] = ()
    """For pairs of effects, a label for each level of both. Only levels with one label compare."""
    slack: Sequence[Floats] = ()
    """With three or more, a random change to the effects that changes no fitted value."""

    @property
    def levels(self) -> list[int]:
        return [int(np.count_nonzero(alive)) for alive in self.alive]

    @property
    def parameters(self) -> int:
        """As in fixest: each effect after the first loses one level, connected panel or not."""
        return sum(self.levels) - (len(self.alive) - 1)


def without_levels(sums: Floats, table: Floats, chosen: Mask) -> Floats:
    """Sums of products, less what the means of the chosen levels explain."""
    left = sums.copy()
    subtract_between(left, table, chosen, np.empty_like(sums))
    return left


def within_one(moments: Moments, effect: EffectSums) -> Geometry:
    """Exactly, about the means of one effect's levels."""
    total = Geometry.of(moments.symmetric())
    sums = without_levels(total.sums, effect.table, effect.rows > 0)
    sums[:, 0] = sums[:, :, 0] = total.noise[0] = 0.0
    return Geometry(sums, total.noise)


def without_singletons(moments: Moments, table: Floats, alone: Mask) -> tuple[Geometry, Counts]:
    """Each level that is `alone` has the sums of one singleton in the table."""
    weights, count = table[0, : len(alone), 0][alone], int(np.count_nonzero(alone))
    if moments.layout.spec.rules.frequency:
        gone = Counts(-count, -float(np.round(weights, 12).sum()))
    else:
        gone = Counts(-count, -count, log_weights=-float(np.log(weights).sum()))
    return Geometry.of(without_levels(moments.symmetric(), table, alone)), moments.counts + gone


def absorb_one(moments: Moments) -> Absorbed:
    (effect,) = moments.effects
    alone = effect.rows == 1
    if moments.layout.spec.rules.frequency:
        alone &= effect.weights < 1.5
    return Absorbed(
        within_one(moments, effect),
        *without_singletons(moments, effect.table, alone),
        effects=[effect.sums / effect.weights[:, None]],
        alive=[~alone & (effect.rows > 0)],
    )


def swamping(moments: Moments, absorbed: Absorbed) -> Floats:
    """By dense column, its squares about the origin over those of the fitted rows' spread.

    Where singletons make this large, taking them out of the sums costs as many digits.
    """
    columns = np.arange(1, len(moments.origin))
    if absorbed.counts.rows in (0, moments.counts.rows):
        return np.zeros(len(columns))
    directions = np.zeros((2, len(moments.origin), absorbed.total.sums.shape[1]))
    np.fill_diagonal(directions[0], 1.0)
    spread = absorbed.total.residuals(directions, None, 1).squares[1:]
    whole = moments.matrix[0, columns, columns]
    return whole / np.maximum(spread, np.maximum(whole * 1e-30, np.finfo(float).tiny))  # type: ignore[no-any-return]


def estimated_effects(
    moments: Moments, absorbed: Absorbed, residual: Floats
) -> dict[str, pa.Table]:
    """By effect, its levels in sorted order with their `effect`.

    Only sums of several effects are identified. So in each connected set, the first level of every
    effect is zero, but for the effect with the most levels.
    """
    slots, residual = moments.slots, residual[0, 0, : len(moments.slots)]
    values = [effects @ residual for effects in absorbed.effects]
    levels = [
        dict(zip(groups.names, groups.values, strict=True))
        for groups in slots.of_effects(slots.groups)
    ]
    places = [
        slots.layout.effects.index(sorted_factors(t.factors))
        for t in slots.layout.spec.model.effects
    ]
    names = {
        p: [f.name for f in t.factors]
        for p, t in zip(places, slots.layout.spec.model.effects, strict=True)
    }
    tables = {p: table_of(**{name: levels[p][name] for name in names[p]}) for p in places}
    orders = {place: sorted_rows(table) for place, table in tables.items()}
    orders = {place: order[absorbed.alive[place][order]] for place, order in orders.items()}
    for first, second, own, other in absorbed.components:
        sets, references = np.unique(other[orders[second]], return_index=True)
        shifts = np.zeros(other.max() + 1)
        shifts[sets] = values[second][orders[second][references]]
        values[first] += shifts[own]
        values[second] -= shifts[other]
    return {
        "^".join(names[place]): tables[place]
        .take(from_numpy(order))
        .append_column(_unused("effect", names[place]), from_numpy(values[place][order]))
        for place, order in orders.items()
    }


def _unused(name: str, taken: list[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name
