"""Fixed effects, taken out of every column of the moments."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.design import Batch, columns_of, sorted_factors
from streamreg.effects.level_basis import BySlot, LevelBasis, Slope, assembled
from streamreg.effects.sums import EffectMoments, EffectSums
from streamreg.errors import DataError
from streamreg.kernels.compile import Codes, Floats, Integers, Mask
from streamreg.kernels.effect_sums import subtract_between, subtract_effects
from streamreg.kernels.slopes import subtract_slopes
from streamreg.kernels.workspace import padded
from streamreg.moments import Counts, Geometry, Moments, Slots
from streamreg.sources.arrays import from_numpy, sorted_rows, table_of
from streamreg.storage import are, checked, is_count, require

_SWAMPED, _LOST = 1e8, 1e20  # times the fitted rows' squares
_HUGE = 1e8
# A sum of effects is identified if `slack`, whose entries are about 1, moves it by less than this.
_IDENTIFIED = 1e-3


@dataclass(frozen=True)
class Absorbed:
    """Lists follow the order of the design's effects. `levels` are by effect and row.

    `values` are by slot and row, before the effects are taken out.
    """

    within: Geometry
    """Of what the effects leave of each slot. As a rule, nothing of the constant."""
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
    """With three or more, or slopes, a random change to the effects that moves no fitted value."""
    leverage: Floats | None = None
    """With one effect, what each level adds to the leverage of a row of weight 1.

    With slopes it is the `root` of a `LevelBasis`.
    """
    slopes: Sequence[Slope] = ()
    has_constants: Sequence[bool] = ()
    """Empty if there are no slopes, since every effect then has a constant for each level."""

    @property
    def sizes(self) -> list[int]:
        return [int(np.count_nonzero(alive)) for alive in self.alive]

    @property
    def parameters(self) -> int:
        """As in fixest: each effect after the first loses one level, connected panel or not."""
        sizes = self.sizes
        constants = self.contrasts(range(len(sizes))) + (not self.carrier)
        return constants + sum(sizes[slope.effect] for slope in self.slopes)

    def contrasts(self, effects: Iterable[int]) -> int:
        """The constants of these effects, less one for each."""
        sizes = self.sizes
        return sum(sizes[each] - 1 for each in effects if self._has_constant(each))

    def _has_constant(self, effect: int) -> bool:
        return not self.has_constants or self.has_constants[effect]

    @property
    def carrier(self) -> int:
        """If there are only slopes, the slot that has in rows what they leave of the constant."""
        return self.slopes[0].slot if self.slopes and not any(self.has_constants) else 0

    def for_rows(self, directions: Floats) -> None:
        """To kernels slot 0 is always 1, so directions must do without it.

        Where the constant is not absorbed it moves to a slope's slot, which no column uses.
        """
        directions[..., self.carrier] = directions[..., 0]
        directions[..., 0] = 0.0

    @cached_property
    def has_singletons(self) -> bool:
        return not all(alive.all() for alive in self.alive)

    def drop_singletons(self, keep: Mask, levels: Codes) -> None:
        for alive, codes in zip(self.alive, levels, strict=True) if self.has_singletons else ():
            keep &= alive[codes]

    def subtract(self, values: Floats, levels: Codes) -> None:
        """Take the effects out of values that are by slot and row."""
        variables = [slope.variable(levels, values) for slope in self.slopes]
        if self.carrier:
            values[self.carrier] = 1.0
        for effects, codes in zip(self.effects, levels, strict=True):
            subtract_effects(values, codes, effects)
        for slope, variable in zip(self.slopes, variables, strict=True):
            subtract_slopes(values, levels[slope.effect], variable, slope.effects)

    def leverage_of(self, levels: Codes, variables: Floats) -> Floats:
        """What one effect adds for rows of weight 1. `variables` has the slot of each slope."""
        assert self.leverage is not None
        if not self.slopes:
            return self.leverage[levels[0]]  # type: ignore[no-any-return]
        parts = [v - s.centres[levels[0]] for v, s in zip(variables, self.slopes, strict=True)]
        parts[:0] = [np.ones(levels.shape[1])] * self._has_constant(0)
        axes = ((axis[:, levels[0]] * parts).sum(axis=0) for axis in self.leverage)
        return sum(map(np.square, axes))  # type: ignore[no-any-return]

    def determines(self, levels: Any, values: BySlot) -> Any:
        """Whether the fitted rows give the sum of the effects: by row, or for one row's codes."""
        known = ~self._is_loose(levels, values)
        for alive, codes in zip(self.alive, levels, strict=True) if self.has_singletons else ():
            known &= alive[codes]
        for first, second, own, other in self.components:
            known &= own[levels[first]] == other[levels[second]]
        return known

    def _is_loose(self, levels: Any, values: BySlot) -> Any:
        change = sum(each[codes] for each, codes in zip(self.slack, levels, strict=False))
        for slope in self.slopes:
            change = change + slope.slack[levels[slope.effect]] * slope.variable(levels, values)
        return np.abs(change) > _IDENTIFIED if self.slack else np.False_

    def require_identified(self, batch: Batch, slots: Slots, values: BySlot) -> None:
        """Refuse to predict a row whose sum of effects the fitted rows leave open."""
        levels, known = slots.of_effects(batch.codes), slots.of_effects(slots.levels)
        for first, second, own, other in self.components:
            if (apart := batch.keep & (own[levels[first]] != other[levels[second]])).any():
                names = " and ".join("^".join(known[index].names) for index in (first, second))
                raise DataError(
                    f"No chain of fitted rows connects the {names} of "
                    f"{batch.start.describe(int(apart.argmax()))}, so their sum is unknown."
                )
        if (unknown := batch.keep & self._is_loose(levels, values)).any():
            or_slope = ", or a level has too few values for its slope" * bool(self.slopes)
            raise DataError(
                "The fitted rows do not determine the sum of the fixed effects of "
                f"{batch.start.describe(int(unknown.argmax()))}: in them, some effects "
                f"follow from the others{or_slope}."
            )

    def narrowed(self, slots: Integers) -> Absorbed:
        """For a design with the same effects and only these of the slots."""
        slopes = [
            each._replace(
                slot=slots.tolist().index(each.slot), effects=each.effects.take(slots, axis=1)
            )
            for each in self.slopes
        ]
        within, total = self.within.narrowed(slots), self.total.narrowed(slots)
        effects = [columns_of(each, slots) for each in self.effects]
        return replace(self, within=within, total=total, effects=effects, slopes=slopes)

    def is_swamped(self, moments: Moments) -> bool:
        """Whether singletons are so large that the sums are better made again without them."""
        return bool(self._swamping(moments).max() > _SWAMPED)

    def require_usable(self, moments: Moments) -> None:
        if not self.counts.rows:
            raise DataError("No usable rows: every row is alone in a level of a fixed effect.")
        # A column that varies only among singletons loses all its digits too, but rightly.
        is_huge = np.abs(moments.extent[:, 1:]).max(axis=0) > _HUGE
        if (lost := is_huge & (self._swamping(moments) > _LOST)).any():
            name = moments.design.name(1 + int(lost.argmax()))
            raise DataError(
                f"A singleton row has so large a value of {name} that the sums of the other rows "
                "are lost beside it. Rule it out with where=."
            )

    def tables(self, moments: Moments, residual: Floats) -> dict[str, pa.Table]:
        """By effect, its levels in sorted order with their `effect`.

        Only sums of several effects are identified. So in each connected set, the first level of
        every effect is zero, but for the effect with the most levels. Slopes have tables too.
        """
        slots, origin = moments.slots, moments.origin
        residual = residual[0, 0, : len(slots)]
        values = [effects @ residual for effects in self.effects]
        slopes = [slope.effects @ residual for slope in self.slopes]
        for slope, trend in zip(self.slopes, slopes, strict=True):
            values[slope.effect] -= trend * (slope.centres + origin[slope.slot])
        levels = [
            dict(zip(each.names, each.values, strict=True))
            for each in slots.of_effects(slots.levels)
        ]
        places = [
            slots.design.effects.index(sorted_factors(t.factors))
            for t in slots.design.model.effects
        ]
        names = {
            p: [f.name for f in t.factors]
            for p, t in zip(places, slots.design.model.effects, strict=True)
        }
        tables = {p: table_of(**{name: levels[p][name] for name in names[p]}) for p in places}
        orders = {place: sorted_rows(table) for place, table in tables.items()}
        orders = {place: order[self.alive[place][order]] for place, order in orders.items()}
        for first, second, own, other in self.components:
            sets, references = np.unique(other[orders[second]], return_index=True)
            shifts = np.zeros(other.max() + 1)
            shifts[sets] = values[second][orders[second][references]]
            values[first] += shifts[own]
            values[second] -= shifts[other]
        result = {}
        for place, order in orders.items():
            name, table = "^".join(names[place]), tables[place].take(from_numpy(order))
            columns = {name: values[place]} if self._has_constant(place) else {}
            for slope, trend in zip(self.slopes, slopes, strict=True):
                if slope.effect == place:
                    columns[f"{name}[{slots.design.name(slope.slot)}]"] = trend
            for key, column in columns.items():
                label = _unused("effect", names[place])
                result[key] = table.append_column(label, from_numpy(column[order]))
        return result

    def snapshot(self, slots: int) -> dict[str, Any]:
        def unpadded(geometry: Geometry) -> dict[str, Floats]:
            return {"sums": geometry.sums[:, :slots, :slots], "noise": geometry.noise[:slots]}

        return {
            "within": unpadded(self.within),
            "total": unpadded(self.total),
            "counts": vars(self.counts),
            "effects": self.effects,
            "alive": [alive.astype(np.int64) for alive in self.alive],
            "components": self.components,
            "slack": self.slack,
            "leverage": self.leverage,
            "slopes": [slope.snapshot() for slope in self.slopes],
        }

    @classmethod
    def restored(cls, saved: Mapping[str, Any], slots: Slots) -> Absorbed:
        size, sizes = len(slots), [levels.count for levels in slots.of_effects(slots.levels)]

        def geometry(name: str) -> Geometry:
            result = Geometry(np.zeros((2, padded(size), padded(size))), np.zeros(padded(size)))
            result.sums[:, :size, :size] = checked(saved[name]["sums"], (2, size, size), name)
            result.noise[:size] = checked(saved[name]["noise"], (size,), name)
            return result

        def by_effect(name: str, *shape: int, dtype: Any = np.float64) -> list[Any]:
            require(len(saved[name]) == len(sizes), "its fixed effects")
            pairs = zip(saved[name], sizes, strict=True)
            return [checked(each, (levels, *shape), name, dtype) for each, levels in pairs]

        def labels(effect: int, values: Any) -> Codes:
            require(is_count(effect), "its connected sets")
            checked(values, (sizes[effect],), "its connected sets", np.int64)
            require(values.min() >= 0 and values.max() < sum(sizes), "its connected sets")
            return np.asarray(values, np.int32)

        counts, leverage = Counts(**saved["counts"]), saved["leverage"]
        figures = list(vars(counts).values())
        require(
            are(int | float, figures) and all(abs(n) < 2.0**1000 for n in figures), "its counts"
        )
        require(is_count(counts.rows) and counts.observations > 0, "its counts")
        design = slots.design
        pairs = zip(saved["slopes"] if design.slopes else (), design.slopes, strict=True)
        slopes = [Slope.restored(each, e, slot, sizes[e], size) for each, (e, slot) in pairs]
        parts = (len(slopes) + design.has_constants[0],) * 2 if slopes else ()
        return cls(
            geometry("within"),
            geometry("total"),
            counts,
            by_effect("effects", size),
            [alive != 0 for alive in by_effect("alive", dtype=np.int64)],
            [(a, b, labels(a, own), labels(b, other)) for a, b, own, other in saved["components"]],
            by_effect("slack") if len(sizes) > 2 or slopes else (),
            checked(leverage, (*parts, sizes[0]), "leverage") if len(sizes) == 1 else None,
            slopes,
            design.has_constants if slopes else (),
        )

    def _swamping(self, moments: Moments) -> Floats:
        """By dense column, its squares about the origin over those of the fitted rows' spread.

        Where singletons make this large, taking them out of the sums costs as many digits.
        """
        columns = np.arange(1, len(moments.origin))
        if self.counts.rows in (0, moments.counts.rows):
            return np.zeros(len(columns))
        directions = np.zeros((2, len(moments.origin), self.total.sums.shape[1]))
        np.fill_diagonal(directions[0], 1.0)
        spread = self.total.residuals(directions, None, 1).squares[1:]
        whole = moments.matrix[0, columns, columns]
        return whole / np.maximum(spread, np.maximum(whole * 1e-30, np.finfo(float).tiny))  # type: ignore[no-any-return]


def without_levels(sums: Floats, table: Floats, chosen: Mask) -> Floats:
    """Sums of products, less what the means of the chosen levels explain."""
    left = sums.copy()
    subtract_between(left, table, table[..., :1], chosen, np.empty_like(sums))
    return left


def within_one(moments: Moments, effect: EffectSums) -> Geometry:
    """Exactly, about the means of one effect's levels."""
    total = moments.products.geometry()
    sums = without_levels(total.sums, effect.table, effect.rows > 0)
    sums[:, 0] = sums[:, :, 0] = total.noise[0] = 0.0
    return Geometry(sums, total.noise)


def without_singletons(moments: Moments, table: Floats, alone: Mask) -> tuple[Geometry, Counts]:
    """Each level that is `alone` has the sums of one singleton in the table."""
    weights, count = table[0, : len(alone), 0][alone], int(np.count_nonzero(alone))
    if moments.design.rules.frequency:
        gone = Counts(-count, -float(np.round(weights, 12).sum()))
    else:
        gone = Counts(-count, -count, log_weights=-float(np.log(weights).sum()))
    return Geometry.of(
        without_levels(moments.products.symmetric(), table, alone)
    ), moments.counts + gone


def absorb(moments: Moments) -> Absorbed | None:
    """For no effect or one, which need nothing but the sums."""
    if not isinstance(moments, EffectMoments):
        return None
    (effect,) = moments.effects
    alone = (effect.rows == 1) & (not moments.keeps_singletons)
    if moments.design.rules.frequency:
        alone &= effect.weights < 1.5
    if moments.slopes:
        basis = LevelBasis(moments, 0)
        alone &= basis.has_constant
        total, counts = without_singletons(moments, effect.table, alone)
        fields = assembled([basis], [basis.alone()], [basis.slack], basis.within())
        alive = [~alone & (effect.rows > 0)]
        return Absorbed(total=total, counts=counts, alive=alive, leverage=basis.root, **fields)
    return Absorbed(
        within_one(moments, effect),
        *without_singletons(moments, effect.table, alone),
        effects=[effect.sums / effect.weights[:, None]],
        alive=[~alone & (effect.rows > 0)],
        leverage=1 / effect.weights,
    )


def _unused(name: str, taken: list[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name
