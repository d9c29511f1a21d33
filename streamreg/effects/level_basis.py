"""An effect's constant and slope variables, made orthonormal within each of its levels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamreg.effects.sums import EffectMoments, level_table
from streamreg.kernels.compile import Floats
from streamreg.kernels.effect_sums import subtract_between
from streamreg.kernels.slopes import subtract_multiples
from streamreg.moments import ARITHMETIC_NOISE, Geometry
from streamreg.storage import checked

_COLLINEAR = 1e-20  # of a variable's squares in a level, that the earlier ones must leave
_ROUNDING = 2.0**-52

BySlot = Floats | Mapping[int, Floats]
"""The values of rows, in the slots of the slopes at least."""


class Slope(NamedTuple):
    """An effect's slopes on one variable. Arrays are by level."""

    effect: int
    slot: int
    centres: Floats
    """The value of the slot at which the slope adds nothing."""
    effects: Floats
    """By level and slot."""
    slack: Floats

    def variable(self, levels: Any, values: BySlot) -> Any:
        """What the slope multiplies, from codes by effect and values by slot."""
        return values[self.slot] - self.centres[levels[self.effect]]

    def snapshot(self) -> dict[str, Any]:
        return {"centres": self.centres, "effects": self.effects, "slack": self.slack}

    @classmethod
    def restored(cls, saved: Mapping[str, Any], effect: int, slot: int, *shape: int) -> Slope:
        centres, slack = (checked(saved[n], shape[:1], "its slopes") for n in ("centres", "slack"))
        return cls(effect, slot, centres, checked(saved["effects"], shape, "its slopes"), slack)


class LevelBasis:
    """Its *parts* are the constant, if the effect has one, and each variable less its centre."""

    def __init__(self, moments: EffectMoments, effect: int) -> None:
        design, own, self._size = moments.design, moments.effects[effect], len(moments.slots)
        self.effect, self.levels, self._moments = effect, own.levels, moments
        self.has_constant = design.has_constants[effect]
        self.variables = [i for i, (owner, _) in enumerate(design.slopes) if owner == effect]
        """Places among the design's slopes."""
        self._slots = [design.slopes[i][1] for i in self.variables]
        self._sums = [own, *(moments.slopes[i] for i in self.variables)][not self.has_constant :]
        self.parts = len(self._sums)
        self.centres, self.scales = np.zeros((self.parts, own.levels)), np.ones(self.parts)
        """Of each part's variable: its mean by level if there is a constant, and its spread."""
        floors, whole = np.zeros_like(self.centres), moments.matrix[0]
        for part, slot in enumerate(self._slots, self.has_constant):
            origin, spread = moments.origin[slot], np.sqrt(abs(whole[slot, slot] / whole[0, 0]))
            if self.has_constant:
                self.centres[part] = self._sums[part].sums[:, 0] / own.weights
            self.scales[part] = max(spread, 1e-8 * abs(origin)) or 1.0
            size = np.abs(self.centres[part]) + abs(origin) + spread
            floors[part] = np.square(2 * ARITHMETIC_NOISE * size) * own.weights
        self._orthogonalize(floors)

    def tables(self) -> list[Floats]:
        """By part: by level, its sums of products with each slot and then with each part."""
        size, constant, tables = self._size, self._sums[0].table[:, : self.levels], []
        for part, sums in enumerate(self._sums):
            table = level_table(self.levels, size + self.parts)[:, : self.levels]
            table[..., :size] = sums.table[:, : self.levels]
            if part and self.has_constant:
                subtract_multiples(table[..., :size], self.centres[part], constant)
            table[..., size:] = table[..., [0] * self.has_constant + self._slots]
            for other, slot in enumerate(self._slots, self.has_constant):
                column = table[..., size + other : size + other + 1]
                origins = np.full(self.levels, self._moments.origin[slot])
                for shift in (-origins, self.centres[other]):
                    subtract_multiples(column, shift, table[..., :1])
            tables.append(table)
        return tables

    def _orthogonalize(self, floors: Floats) -> None:
        self._tables = tables = self.tables()
        size = self._size
        self.squares = np.array([each[0, :, size + part] for part, each in enumerate(tables)])
        self._kept = np.zeros(floors.shape, bool)
        self.root = np.eye(self.parts)[:, :, None].repeat(self.levels, axis=2)
        """By axis, part and level. An axis is zero where its part adds nothing to the earlier."""
        self.slack = np.zeros(floors.shape)
        """By part and level, a change of coefficients that moves no row."""
        self._norms = np.empty(floors.shape)
        for part, table in enumerate(tables):
            left = table[0, :, size + part]
            kept = self._kept[part] = left > floors[part] + _COLLINEAR * self.squares[part]
            divisor = np.where(kept, left, np.inf)
            # The second round takes out what rounding the factor left.
            for later in [*range(part + 1, self.parts)] * 2:
                factors = tables[later][0, :, size + part] / divisor
                subtract_multiples(tables[later], factors, table)
                self.root[later] -= factors * self.root[part]
            self.slack += ~kept * self.root[part] * (np.sqrt(part + 1.5) / self.scales[part])
            self._norms[part] = np.sqrt(divisor)
        self.root /= self._norms[:, None]

    def within(self) -> Geometry:
        """Exactly, what this effect leaves of each slot."""
        total, size = self._moments.products.geometry(), self._size
        for part, (table, kept) in enumerate(zip(self._tables, self._kept, strict=True)):
            squares = table[..., size + part : size + part + 1]
            subtract_between(total.sums, table[..., :size], squares, kept, total.sums.copy())
        if self._moments.design.model.absorbs_constant:
            total.sums[:, 0] = total.sums[:, :, 0] = total.noise[0] = 0.0
        return total

    def alone(self) -> Floats:
        """By part, level and slot, the coefficients if there is no other effect."""
        sums = np.array([table[0, :, : self._size] for table in self._tables])
        return self.coefficients(sums / self._norms[..., None])

    def coordinates(self, sums: Floats) -> Floats:
        """From sums by part, level and column."""
        return np.einsum("apg,pgc->agc", self.root, sums)  # type: ignore[no-any-return]

    def coefficients(self, coordinates: Floats) -> Floats:
        return np.einsum("apg,agc->pgc", self.root, coordinates)  # type: ignore[no-any-return]

    def split(self, effects: Floats, slack: Floats) -> tuple[Floats, Floats, list[Slope]]:
        """From all parts: the effects and the slack of the constant, and the slopes."""
        origin = self._moments.origin
        slopes = [
            Slope(self.effect, slot, self.centres[part] - origin[slot], effects[part], slack[part])
            for part, slot in enumerate(self._slots, self.has_constant)
        ]
        return effects[0] * self.has_constant, slack[0] * self.has_constant, slopes

    def noise(self, effects: Floats) -> Floats:
        """By slot, the most that rounding the variables to float64 can leave unexplained."""
        weights = self._moments.effects[self.effect].weights
        squares = (self.squares + weights * np.square(self.centres))[self.has_constant :]
        sizes = np.einsum("pg,pgc->c", np.abs(squares), np.square(effects[self.has_constant :]))
        return _ROUNDING * np.sqrt(sizes)  # type: ignore[no-any-return]


def assembled(
    bases: Sequence[LevelBasis],
    effects: Sequence[Floats],
    slacks: Sequence[Floats],
    within: Geometry,
) -> dict[str, Any]:
    """Fields of `Absorbed`, from coefficients by effect, part, level and slot."""
    if (first := next((i for i, b in enumerate(bases) if b.has_constant), None)) is not None:
        for each in effects:
            each[..., 0] = 0.0
        effects[first][0, :, 0] = 1.0
    within.noise[: effects[0].shape[2]] += sum(map(LevelBasis.noise, bases, effects))
    constants, slack, by_effect = zip(*map(LevelBasis.split, bases, effects, slacks), strict=True)
    slopes = [slope for each in by_effect for slope in each]
    if first is None:  # See `Absorbed.for_rows`.
        for slope in slopes:
            slope.effects[:, slopes[0].slot] = slope.effects[:, 0]
    has_constants = tuple(basis.has_constant for basis in bases)
    fields = {"effects": constants, "slack": slack, "slopes": slopes}
    return {"within": within, "has_constants": has_constants, **fields}
