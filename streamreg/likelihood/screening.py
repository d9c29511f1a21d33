"""The rows that say nothing about the coefficients, because some parameter fits them exactly.

They are the singletons of a fixed effect, its levels whose responses are all 0 or all 1, and the
rows that a combination of columns separates from the rest.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamreg.design import Batch, Design, grown
from streamreg.engine import Pass, Runner
from streamreg.errors import DataError
from streamreg.kernels import families as kernels
from streamreg.kernels.compile import Floats, Integers
from streamreg.kernels.effect_sums import add_rows
from streamreg.likelihood.family import Family, as_input
from streamreg.likelihood.linear_predictor import LinearPredictor
from streamreg.likelihood.responses import checked_values, response_of
from streamreg.moments import Slots
from streamreg.sources import ArrowBatch, Request, Source

_MOVED = 1e-6
# Of a step's largest move. One wild value makes all other moves small too, so this is near
# rounding, or with several effects near the tolerance that they are solved to.
_STILL, _STILL_AMONG_EFFECTS = 1e-12, 1e-8
_NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True)
class Screen:
    """Leaves out the rows where any of its marks is not zero. A mark's largest value is about 1."""

    marks: Sequence[LinearPredictor] = ()

    def __call__(self, batch: Batch) -> Integers:
        """Returns those rows."""
        if not self.marks:
            return _NO_ROWS
        is_marked = np.logical_or.reduce([np.abs(mark(batch)) > _MOVED for mark in self.marks])
        rows = np.flatnonzero(is_marked & batch.keep)
        batch.keep[rows] = False
        return rows

    @property
    def is_by_level(self) -> bool:
        return not any(mark.direction.any() for mark in self.marks)

    def snapshot(self) -> list[dict[str, Any]]:
        return [mark.snapshot() for mark in self.marks]

    @classmethod
    def restored(cls, saved: Sequence[Mapping[str, Any]], design: Design) -> Screen:
        return cls([LinearPredictor.restored(each, design) for each in saved])


class ScreenedPass(Pass):
    def __init__(self, design: Design, family: Family, screen: Screen) -> None:
        self.design, self.family, self.screen = design, family, screen

    @property
    def request(self) -> Request:
        return self.design.sparse_request()

    def read(self, arrow: ArrowBatch) -> tuple[Batch, Floats]:
        batch = self.design.read(arrow)
        self.screen(batch)
        return batch, response_of(self.design.model, batch)


class Census(ScreenedPass):
    """The responses in each level of each fixed effect."""

    label = "Levels"

    def __init__(self, design: Design, family: Family, screen: Screen) -> None:
        super().__init__(design, family, screen)
        self.slots = Slots(design)
        self._tables = [np.zeros((0, 5)) for _ in design.effects]

    @property
    def tables(self) -> list[Floats]:
        """By effect and level, the record of `kernels.families.add_responses`."""
        known = self.slots.of_effects(self.slots.levels)
        self._tables = [grown(t, each.count) for t, each in zip(self._tables, known, strict=True)]
        return [table[: each.count] for table, each in zip(self._tables, known, strict=True)]

    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for table in self._tables)

    def fresh(self) -> Census:
        return Census(self.design, self.family, self.screen)

    def update(self, arrow: ArrowBatch) -> None:
        batch, y = self.read(arrow)
        checked_values(self.family, self.design.model, batch, y)
        self.slots.encode(batch)
        given = as_input(y), as_input(batch.weights), batch.keep, self.design.rules.frequency
        for codes, table in zip(self.slots.of_effects(batch.codes), self.tables, strict=True):
            kernels.add_responses(codes, *given, table)

    def merge(self, later: Census) -> None:
        codes = self.slots.of_effects(self.slots.merge(later.slots)[1])
        for own, places, theirs in zip(self.tables, codes, later.tables, strict=True):
            add_rows(own, places, theirs)

    def exact_levels(self) -> list[Floats]:
        """By effect and level, 1 if its effect fits all its rows exactly."""
        is_least, is_greatest = self.family.sides(np.array([0.0, 1.0])) != 0
        return [
            1.0
            * (
                (table[:, kernels.COPIES] == 1)
                | (is_least & (table[:, kernels.NOT_LEAST] == 0))
                | (is_greatest & (table[:, kernels.NOT_GREATEST] == 0))
            )
            for table in self.tables
        ]


def screen_levels(
    design: Design, family: Family, screen: Screen, source: Source, runner: Runner
) -> Census:
    """The census of the rows that are left, with its screen. One level's going may expose more."""
    earlier, marks = screen.marks, None
    while True:
        census = runner.fold(Census(design, family, screen), source)
        found = LinearPredictor.of_levels(census.slots, census.exact_levels())
        if not any(each.any() for each in found.effects):
            return census
        if any(each.all() for each in found.effects):
            raise DataError(
                "No usable rows: each is alone in a level of a fixed effect, or in a level whose "
                f"responses are all 0{' or all 1' * family.is_binomial}."
            )
        marks = marks.plus(found.restated(marks.slots, marks.origin), 1) if marks else found
        screen = Screen([*earlier, marks])
        if len(design.effects) == 1:
            census.screen = screen
            return census


class Edge(ScreenedPass):
    """Whether a row of 0 or 1 has a linear predictor within some distance of the domain's end."""

    label = "Domain"

    def __init__(
        self, design: Design, family: Family, screen: Screen, point: LinearPredictor, margin: float
    ) -> None:
        super().__init__(design, family, screen)
        self._point, self._margin, self.is_reached = point, margin, False

    def fresh(self) -> Edge:
        return Edge(self.design, self.family, self.screen, self._point, self._margin)

    def update(self, arrow: ArrowBatch) -> None:
        batch, y = self.read(arrow)
        eta = self._point(batch)
        at_end = batch.keep & ((y == 0) | ((y == 1) & self.family.is_binomial))
        gaps = np.abs(eta[at_end] - self.family.linear(y[at_end]))
        self.is_reached |= bool((gaps < self._margin).any())

    def merge(self, later: Edge) -> None:
        self.is_reached |= later.is_reached


class Probe(ScreenedPass):
    """How far a step moves the linear predictor, and how far it does so as no separation would.

    A direction separates if it moves only rows whose response is 0 or 1, each towards its own end.
    The likelihood then rises along it for ever.
    """

    label = "Separation"

    def __init__(
        self, design: Design, family: Family, screen: Screen, step: LinearPredictor
    ) -> None:
        super().__init__(design, family, screen)
        self._step, self.largest, self.against = step, 0.0, 0.0

    def fresh(self) -> Probe:
        return Probe(self.design, self.family, self.screen, self._step)

    def update(self, arrow: ArrowBatch) -> None:
        batch, y = self.read(arrow)
        moves = self._step(batch)[batch.keep]
        sides = self.family.sides(y[batch.keep])
        self.largest = np.abs(moves).max(initial=self.largest)
        self.against = np.where(sides, -sides * moves, np.abs(moves)).max(initial=self.against)

    def merge(self, later: Probe) -> None:
        self.largest = max(self.largest, later.largest)
        self.against = max(self.against, later.against)

    @property
    def separates(self) -> bool:
        still = _STILL_AMONG_EFFECTS if len(self.design.effects) > 1 else _STILL
        return math.isfinite(self.largest) and self.against < still * self.largest

    def wider_screen(self) -> Screen:
        """Without the rows that the step separates, too."""
        step, scale = self._step, 1 / self.largest
        effects = [scale * each for each in step.effects]
        mark = replace(step, direction=scale * step.direction, effects=effects)
        return Screen([*self.screen.marks, mark])
