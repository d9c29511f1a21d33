"""η as a function of a row: a point that an iteration is at, or a step between two."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from streamreg.design import Batch, Design
from streamreg.kernels.cell_sums import Sparse
from streamreg.kernels.compile import Floats
from streamreg.kernels.double_double import add_to
from streamreg.kernels.row_values import add_effects, project
from streamreg.kernels.workspace import padded, workspace
from streamreg.moments import Moments, Slots
from streamreg.solve import Predictor
from streamreg.solve.row_model import Operands
from streamreg.solve.solution import for_rows
from streamreg.solve.sparse_operands import SparseOperands
from streamreg.storage import checked, require

_CANCELLATION = 1e3  # of the response's norm, from which terms are added in double-double


@dataclass(frozen=True)
class LinearPredictor:
    """direction · slots + Σ effects[level]. A level that it does not know adds nothing."""

    slots: Slots
    origin: Floats
    direction: Floats
    """By part and slot."""
    effects: Sequence[Floats]
    is_exact: bool = False

    @classmethod
    def of(cls, predictor: Predictor) -> LinearPredictor:
        """Offsets are part of it."""
        problem, moments = predictor.problem, predictor.problem.moments
        size, residual = len(moments.slots), for_rows(problem, predictor.residual)[:, 0]
        response = problem.find.factors([problem.model.response]).directions[:, 0]
        direction = add_to(response, -residual)[:, :size]
        by_level = problem.absorbed.effects if problem.absorbed else ()
        norms = np.sqrt(np.abs(moments.matrix[0].diagonal()[:size]))
        own = norms[moments.design.column_of_factor(problem.model.response)]
        is_exact = bool(np.abs(direction[0, 1:]) @ norms[1:] > _CANCELLATION * own)
        effects = [each @ residual[0, :size] for each in by_level]
        return cls(moments.slots, moments.origin, direction, effects, is_exact)

    @classmethod
    def of_levels(cls, slots: Slots, effects: Sequence[Floats]) -> LinearPredictor:
        return cls(slots, np.zeros(len(slots.design.products)), np.zeros((2, len(slots))), effects)

    @classmethod
    def constant(cls, design: Design, value: float) -> LinearPredictor:
        """Plus the offsets."""
        result = cls.of_levels(Slots(design), [np.empty(0) for _ in design.effects])
        result.direction[0, [*map(design.column_of_factor, design.model.offsets)]] = 1.0
        result.direction[0, 0] = value
        return result

    def __call__(self, batch: Batch) -> Floats:
        """It clears `keep` where a number is missing."""
        slots = self.slots.lenient()
        slots.encode(batch)
        if self.direction.any():
            operands, direction = self._operands(batch), self._with_spare_slots
            if self.is_exact or isinstance(operands, SparseOperands):
                values: Floats = operands.evaluate(direction, exact=True)[0][0]
            else:
                project(*operands, direction[0, 0], values := np.empty(len(batch)))
        else:
            batch.drop_missing_numbers()
            values = np.zeros(len(batch))
        for effects, codes in zip(self.effects, slots.of_effects(batch.codes), strict=True):
            add_effects(values, codes, effects)
        return values

    def _operands(self, batch: Batch) -> Operands | SparseOperands:
        if batch.sparse:
            return SparseOperands(batch, self._sparse, self.origin, self._with_spare_slots.shape[2])
        tile = workspace.tile(len(self.origin))
        return Operands(batch.view(weighted=False), self._sparse, self.origin, tile)

    @cached_property
    def _sparse(self) -> Sparse:
        """The code of an unseen cell is −1, and so finds the spare slots."""
        entries, firsts = self.slots.sparse
        return Sparse(entries, np.column_stack([firsts, np.full(len(firsts), len(self.slots))]))

    @cached_property
    def _with_spare_slots(self) -> Floats:
        result = np.zeros((2, 1, padded(len(self.slots) + len(self.origin))))
        result[:, 0, : len(self.slots)] = self.direction
        return result

    def restated(self, slots: Slots, origin: Floats) -> LinearPredictor:
        """The same for the levels of other slots, about another origin."""
        direction, effects = self.direction.copy(), []
        if (origin != self.origin).any():
            columns, parents = self.slots.table.T
            shifts = direction[0] * (origin - self.origin)[columns]
            add_to(direction, np.stack([np.bincount(parents, shifts, len(shifts)), 0 * shifts]))
        if slots.levels:
            places, codes = slots.copy().merge(self.slots)
            direction = _placed(direction, places, len(slots))
            by_effect = slots.of_effects(codes), slots.of_effects(slots.levels)
            known = zip(self.effects, *by_effect, strict=True)
            effects = [_placed(each, own, levels.count) for each, own, levels in known]
        return LinearPredictor(slots, origin, direction, effects, self.is_exact)

    def plus(self, other: LinearPredictor, share: float) -> LinearPredictor:
        """Both must have the same slots and origin."""
        direction = add_to(self.direction.copy(), share * other.direction)
        effects = [a + share * b for a, b in zip(self.effects, other.effects, strict=True)]
        return replace(self, direction=direction, effects=effects)

    def snapshot(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("origin", "direction", "is_exact")},
            "slots": self.slots.snapshot(),
            "effects": list(self.effects),
        }

    @classmethod
    def restored(cls, saved: Mapping[str, Any], design: Design) -> LinearPredictor:
        (slots := Slots(design)).restore(saved["slots"])
        origin = checked(saved["origin"], (len(design.products),), "an origin")
        direction = checked(saved["direction"], (2, len(slots)), "a linear predictor")
        require(isinstance(saved["is_exact"], bool), "a linear predictor")
        pairs = zip(saved["effects"], slots.of_effects(slots.levels), strict=True)
        effects = [checked(each, (levels.count,), "its effects") for each, levels in pairs]
        return cls(slots, origin, direction, effects, saved["is_exact"])


def _placed(values: Floats, places: Any, count: int) -> Floats:
    result, is_known = np.zeros((*values.shape[:-1], count)), places < count
    result[..., places[is_known]] = values[..., is_known]
    return result


def reach_of_slots(moments: Moments) -> Floats:
    """How far each slot is from its origin, at most."""
    reach = np.abs(moments.extent - moments.origin).max(axis=0)
    reach[0] = 1.0
    return reach[moments.slots.table[:, 0]]  # type: ignore[no-any-return]
