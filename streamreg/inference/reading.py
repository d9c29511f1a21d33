"""A batch in the coordinates of a state: its slots, less its fixed effects if it has any."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from streamreg.design.encoder import UNWEIGHTED, Encoded, Encoder
from streamreg.design.matrices import NO_CATEGORIES, frame_of
from streamreg.errors import DataError
from streamreg.formula import Factor
from streamreg.inference.solution import Problem
from streamreg.kernels.cells import Sparse
from streamreg.kernels.compile import Codes, Floats
from streamreg.kernels.levels import subtract_effects
from streamreg.kernels.rows import expand
from streamreg.kernels.tiles import Frame, Tile
from streamreg.kernels.workspace import workspace
from streamreg.sources import Batch
from streamreg.statistics.moments import too_large
from streamreg.statistics.products import Products, dense_slots

_IDENTIFIED = 1e-3  # of slack near 1: a sum of effects that it moves less than this is known


class Operands(NamedTuple):
    """The first arguments of the kernels in `kernels.rows`."""

    frame: Frame
    sparse: Sparse
    origin: Floats
    tile: Tile


@dataclass(frozen=True)
class ReadRows:
    encoded: Encoded
    cells: Codes
    stored: Operands
    regressed: Operands
    """The same less the fixed effects. Every slot is then dense, and slot 0 is to be ignored."""
    memory: object = None


class Reader:
    """Each partition takes its own `fork`."""

    def __init__(self, problem: Problem, predictors: frozenset[Factor] | None = None) -> None:
        moments, self.absorbed = problem.moments, problem.absorbed
        self.encoder = Encoder(moments.layout, predictors)
        self.slots, self.origin = moments.slots.frozen(), moments.origin
        self.frequency = moments.layout.spec.rules.frequency
        self.dense = len(self.slots) if self.absorbed else len(self.origin)
        """How many of the regressed slots are dense."""
        self._response = moments.layout.column_of_factor(problem.model.response)
        alive = self.absorbed.alive if self.absorbed else ()
        self._has_singletons = not all(each.all() for each in alive)

    def fork(self) -> Self:
        result = copy.copy(self)
        result.slots = self.slots.frozen()
        return result

    def read(self, batch: Batch) -> ReadRows:
        encoded = self.encoder.encode(batch)
        cells, keep = self.slots.encode(encoded), encoded.keep
        tile = workspace.tile(len(self.origin))
        stored = Operands(encoded.frame(cells, UNWEIGHTED), self.slots.sparse, self.origin, tile)
        if self.absorbed is None:
            return ReadRows(encoded, cells, stored, stored)
        levels = self.slots.of_effects(cells)
        for alive, codes in (
            zip(self.absorbed.alive, levels, strict=True) if self._has_singletons else ()
        ):
            keep &= alive[codes]
        if self.encoder.predicting:
            self._require_comparable(levels, encoded)
        values = (np.zeros if self.dense > len(self.origin) else np.empty)((self.dense, len(keep)))
        expand(*stored, values)
        if self.encoder.predicting and not np.isfinite(values).all():
            raise too_large(encoded, cells, self.slots)
        for effects, codes in zip(self.absorbed.effects, levels, strict=True):
            subtract_effects(values, codes, effects)
        frame, tile = frame_of(values, keep), workspace.tile(self.dense)
        regressed = Operands(frame, NO_CATEGORIES, np.zeros(self.dense), tile)
        return ReadRows(encoded, cells, stored, regressed, values)

    def empty_products(self) -> Products:
        """For sums over regressed rows."""
        if self.absorbed is None:
            return self.slots.empty_products()
        return Products(dense_slots(self.dense), self.dense, self._response)

    def _require_comparable(self, levels: Codes, encoded: Encoded) -> None:
        assert self.absorbed is not None
        for first, second, own, other in self.absorbed.components:
            apart = encoded.keep & (own[levels[first]] != other[levels[second]])
            if apart.any():
                groups = self.slots.of_effects(self.slots.groups)
                names = " and ".join("^".join(groups[index].names) for index in (first, second))
                raise DataError(
                    f"No chain of fitted rows connects the {names} of "
                    f"{encoded.start.describe(int(apart.argmax()))}, so their sum is unknown."
                )
        if slack := self.absorbed.slack:
            change = sum(each[codes] for each, codes in zip(slack, levels, strict=True))
            if (unknown := encoded.keep & (np.abs(change) > _IDENTIFIED)).any():
                raise DataError(
                    "The fitted rows do not determine the sum of the fixed effects of "
                    f"{encoded.start.describe(int(unknown.argmax()))}: in them, some effects "
                    "follow from the others."
                )
