"""The rows and the weighted sum of each slot, in each level of one fixed effect."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from streamreg.design import Batch, Design
from streamreg.kernels import sparse_rows
from streamreg.kernels.compile import Codes, Floats, Integers
from streamreg.kernels.double_double import two_sum
from streamreg.kernels.effect_sums import (
    SPARE_ROWS,
    WIDTH,
    ByLevel,
    add_by_level,
    copy_columns,
    merge_levels,
)
from streamreg.kernels.origins import COLUMN, scale_sums
from streamreg.kernels.slopes import add_slope_sums
from streamreg.kernels.workspace import aligned_zeros, workspace
from streamreg.moments import Moments, Reweigh
from streamreg.storage import checked, require


class EffectSums:
    def __init__(self) -> None:
        self.levels = 0
        self.table = level_table(0, 0)
        """By part, level and slot, about the origin of the products. Later rows are zero."""
        self._rows = np.zeros(1, np.int64)

    @property
    def rows(self) -> Integers:
        return self._rows[: self.levels]

    @property
    def sums(self) -> Floats:
        """By level and slot, rounded to float64. Slot 0 has the level's weight."""
        return self.table[0, : self.levels]

    @property
    def weights(self) -> Floats:
        """Of each level, to divide by: 1 for a level with no rows."""
        return np.where(self.rows > 0, self.sums[:, 0], 1.0)

    def copy(self) -> EffectSums:
        return _effect_sums(self.table[:, : self.levels], self.rows)

    def narrowed(self, slots: Integers) -> EffectSums:
        result = EffectSums()
        result.extend(self.levels, len(slots))
        result.rows[:] = self.rows
        copy_columns(_lines(self.table), slots, _lines(result.table)[: 2 * self.levels])
        return result

    def extend(self, levels: int, slots: int) -> None:
        _, capacity, width = self.table.shape
        if levels + SPARE_ROWS > capacity or slots > width:
            room = max(levels + levels // 8, 2 * self.levels)
            old, self.table = self.table, level_table(room, max(slots, width))
            self.table[:, : self.levels, :width] = old[:, : self.levels]
            self._rows = np.pad(self.rows, (0, self.table.shape[1] - self.levels))
        self.levels = levels

    def at(self, codes: Codes) -> ByLevel:
        return ByLevel(codes, self.table, self._rows)

    def move(self, slots: Integers, origin: Floats, target: Floats) -> None:
        if (origin != target).any() and self.rows.any():
            old = self.table, self.rows
            self.table = level_table(self.table.shape[1] - SPARE_ROWS, self.table.shape[2])
            self._rows = np.zeros_like(self._rows)
            same, steps = np.arange(self.levels, dtype=np.int32), _steps(slots, origin, target)
            merge_levels(self.at(same), *old, slots, steps, np.arange(len(slots)))

    def merge(
        self,
        later: EffectSums,
        slots: Integers,
        origins: tuple[Floats, Floats],
        codes: Codes,
        places: Integers,
    ) -> None:
        """`origins` are this one's and that of `later`, whose `slots` go to `places`."""
        steps = _steps(slots, origins[1], origins[0])
        merge_levels(self.at(codes), later.table, later.rows, slots, steps, places)

    def __reduce__(self) -> tuple[Any, ...]:
        return _effect_sums, (self.table[:, : self.levels], self.rows)

    def snapshot(self) -> dict[str, Any]:
        return {"rows": self.rows, "sums": self.table[:, : self.levels]}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.rows[:] = checked(saved["rows"], (self.levels,), "the rows of an effect", np.int64)
        require((self.rows > 0).all(), "the rows of an effect")
        if self.levels:
            used = self.table[:, : self.levels]
            used[:] = checked(saved["sums"], used.shape, "the sums of an effect")


def _effect_sums(table: Floats, rows: Integers) -> EffectSums:
    result = EffectSums()
    result.extend(*table.shape[1:])
    result.table[:, : len(rows)], result.rows[:] = table, rows
    return result


def _steps(slots: Integers, origin: Floats, target: Floats) -> Floats:
    """By slot, origin − target in double-double, padded with zeros."""
    steps, columns = np.zeros((2, 1, len(slots) + WIDTH)), slots[:, COLUMN]
    steps[:, 0, : len(slots)] = two_sum(origin[columns], -target[columns])
    return steps


def whole_vectors(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


def level_table(levels: int, slots: int) -> Floats:
    """Zeros by part, level and slot, laid out as `kernels.effect_sums` needs them."""
    table = aligned_zeros(levels + SPARE_ROWS, 2, whole_vectors(slots))
    return table.transpose(1, 0, 2)[:, :, :slots]


def _lines(table: Floats) -> Floats:
    """The memory of a `level_table`: a row for each part of each level."""
    shape, (stride, _, _) = (2 * table.shape[1], table.strides[0] // 8), table.strides
    return np.lib.stride_tricks.as_strided(table, shape, (stride, 8))


class EffectMoments(Moments):
    """The sums of products, and the sums in each level of each fixed effect."""

    def __init__(self, design: Design, reweigh: Reweigh | None = None) -> None:
        super().__init__(design, reweigh)
        self.effects = [EffectSums() for _ in design.effects]
        self.slopes = [EffectSums() for _ in design.slopes]
        """The same sums, with each row times the slope's variable."""

    @property
    def tables(self) -> list[EffectSums]:
        return [*self.effects, *self.slopes]

    def _by_table(self, by_effect: Any) -> list[Any]:
        return [*by_effect, *(by_effect[effect] for effect, _ in self.design.slopes)]

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(
            effect.levels * effect.table.strides[1] for effect in self.tables
        )

    @property
    def saved_bytes(self) -> int:
        levels = sum(effect.levels for effect in self.tables)
        return super().saved_bytes + 16 * levels * (len(self.slots) + 1)

    def copy(self) -> Self:
        result = super().copy()
        result.effects = [effect.copy() for effect in self.effects]
        result.slopes = [slope.copy() for slope in self.slopes]
        return result

    def add(self, batch: Batch) -> None:
        origin, rows = self.origin.copy(), self.counts.rows
        super().add(batch)
        if self.counts.rows > rows:
            for effect in self.tables:
                effect.move(self.slots.table, origin, self.origin)
            self._add_by_level(batch)

    def _add_by_level(self, batch: Batch) -> None:
        codes, origin = self._by_table(self.slots.of_effects(batch.codes)), self.origin
        sums, effects = list(map(EffectSums.at, self.tables, codes)), len(self.effects)
        columns = [0] * effects + [column for _, column in self.design.slopes]
        if batch.sparse:
            rows = batch.nonzeros(self.slots.sparse, origin).rows
            for each, column in zip(sums, columns, strict=True):
                sparse_rows.add_by_level(rows, batch.weights, origin, each, column)
            return
        given = batch.view(), self.slots.sparse, origin
        buffers = workspace.tile(len(origin)), workspace.by_row(len(origin))
        for pair in (sums[first : min(first + 2, effects)] for first in range(0, effects, 2)):
            add_by_level(*given, *buffers, (pair[0], pair[-1]), len(pair))
        for each, column in zip(sums[effects:], columns[effects:], strict=True):
            add_slope_sums(*given, *buffers, each, column)

    def merge(self, later: Self) -> None:
        self.merge_levels(later)

    def merge_levels(self, later: Self) -> list[Codes]:
        """Merge, and return for each effect the code here of each of `later`'s levels."""
        own_origin, later_origin = self.origin.copy(), later.origin.copy()
        places, codes = self.slots.merge(later.slots)
        self._merge(later, places)
        codes = self.slots.of_effects(codes)
        for own, theirs, levels in zip(
            self.tables, later.tables, self._by_table(codes), strict=True
        ):
            own.move(self.slots.table, own_origin, self.origin)
            own.merge(theirs, later.slots.table, (self.origin, later_origin), levels, places)
        return codes

    def discount(self, factor: float) -> None:
        super().discount(factor)
        for effect in self.tables:
            scale_sums(effect.table, factor)

    def _extend(self) -> None:
        super()._extend()
        for effect, levels in zip(
            self.tables, self._by_table(self.slots.of_effects(self.slots.levels)), strict=True
        ):
            effect.extend(levels.count, len(self.slots))

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"effects": [effect.snapshot() for effect in self.tables]}

    def restore(self, saved: Mapping[str, Any]) -> None:
        super().restore(saved)
        for effect, each in zip(self.tables, saved["effects"], strict=True):
            effect.restore(each)
            require(sum(effect.rows.tolist()) == self.counts.rows, "the rows of an effect")


def empty_moments(design: Design, reweigh: Reweigh | None = None) -> Moments:
    return (EffectMoments if design.effects else Moments)(design, reweigh)
