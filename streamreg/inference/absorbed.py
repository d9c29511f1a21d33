"""Fixed effects, taken out of every column of a state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamreg.inference.geometry import Geometry
from streamreg.kernels.compile import Codes, Floats, Mask
from streamreg.kernels.levels import subtract_between
from streamreg.statistics.level_sums import LevelSums
from streamreg.statistics.moments import Counts, Moments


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


def without_levels(sums: Floats, effect: LevelSums, chosen: Mask) -> Floats:
    """Sums of products, less what the means of the chosen levels explain."""
    left = sums.copy()
    subtract_between(left, effect.table, chosen, np.empty_like(sums))
    return left


def within_one(moments: Moments, effect: LevelSums) -> Geometry:
    """Exactly, about the means of one effect's levels."""
    total = Geometry.of(moments.symmetric())
    sums = without_levels(total.sums, effect, np.ones(effect.levels, bool))
    sums[:, 0] = sums[:, :, 0] = total.noise[0] = 0.0
    return Geometry(sums, total.noise)


def absorb_one(moments: Moments) -> Absorbed:
    (effect,), counts = moments.effects, moments.counts
    weights = effect.sums[:, 0]
    alone = effect.rows == 1
    if moments.layout.spec.rules.frequency:
        alone &= weights < 1.5
        gone = Counts(observations=-float(np.round(weights[alone], 12).sum()))
    else:
        log_weights = float(np.log(weights[alone]).sum())
        gone = Counts(observations=-int(alone.sum()), log_weights=-log_weights)
    return Absorbed(
        within=within_one(moments, effect),
        total=Geometry.of(without_levels(moments.symmetric(), effect, alone)),
        counts=counts + replace(gone, rows=-int(alone.sum())),
        effects=[effect.sums / weights[:, None]],
        alive=[~alone],
    )
