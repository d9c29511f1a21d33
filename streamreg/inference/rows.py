"""A fit applied to the rows of a batch. Every further pass is built on this."""

from __future__ import annotations

import copy
import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamreg.design.encoder import Encoder
from streamreg.design.layout import Layout
from streamreg.formula import Factor
from streamreg.inference.reading import Operands, Reader, ReadRows
from streamreg.inference.solution import Solution
from streamreg.inference.support import require_leverage
from streamreg.kernels import rows as kernels
from streamreg.kernels.compile import Codes, Floats, Mask
from streamreg.sources import Batch
from streamreg.statistics.groups import Groups
from streamreg.statistics.moments import Moments, too_large
from streamreg.statistics.products import Products
from streamreg.statistics.slots import Slots

# Residuals this much smaller than the terms that cancel in them are computed in double-double.
_CANCELLATION = 1e3


class QuadraticForm(NamedTuple):
    """z ↦ ‖F·z‖², arranged so that a row costs no more than its slots that are not zero."""

    triangle: Floats
    among_cells: Floats

    @classmethod
    def of(cls, factor: Floats, moments: Moments) -> QuadraticForm:
        triangle, size = np.asarray(np.linalg.qr(factor, mode="r")), len(moments.slots)
        dense = size if moments.effects else len(moments.origin)
        sizes = np.square(triangle[dense:, :size]).sum(axis=0) * moments.matrix[0].diagonal()[:size]
        if sizes.max(initial=0) > _CANCELLATION:  # multiplying out would square what cancels
            dense = len(triangle)
        return cls(np.ascontiguousarray(triangle[:dense]), triangle[dense:].T @ triangle[dense:])


class RowModel:
    """What a worker needs of a fit. Each partition takes its own `fork`."""

    def __init__(
        self,
        solution: Solution,
        leverage: bool = False,
        predicting: bool = False,
        fitted: bool = False,
        scores: bool = False,
    ) -> None:
        """`leverage` and `scores` must be asked for. Asking for `fitted` saves a second look."""
        solution = getattr(solution, "_solution", solution)
        problem = solution.problem
        self.reader = Reader(problem, _predictors(solution) if predicting else None)
        self.slots.idle = _idle_groupings(solution) if predicting else frozenset()
        self.sigma, self.df_resid = solution.sigma, solution.df_resid
        self.rank, self.rows = solution.nobs - solution.df_resid, problem.counts.rows
        self.residual = solution.for_rows(solution.residual)
        self.axes = solution.row_axes if scores else np.empty((0, 0))
        self.response = problem.catalogue().factors([problem.model.response]).directions
        size = len(self.slots)
        norms = np.sqrt(np.abs(problem.moments.matrix[0].diagonal()[:size]))
        self.magnitude = float(np.abs(self.residual[0, 0, :size]) @ norms)
        """The norm of the terms that cancel in the residuals."""
        self.exact = predicting or self.magnitude > _CANCELLATION * math.sqrt(solution.sse)
        self.at_once = self.residual
        """The directions that every block finds."""
        if fitted and not (self.exact or problem.absorbed):
            self.at_once = np.concatenate([self.residual, self.response], axis=1)
        self.hat = self.level_leverage = None
        if leverage:
            require_leverage(problem.model)
            self.hat = QuadraticForm.of(solution.row_axes, problem.moments)
            if problem.absorbed:
                self.level_leverage = 1 / problem.moments.effects[0].weights

    @property
    def encoder(self) -> Encoder:
        return self.reader.encoder

    @property
    def slots(self) -> Slots:
        return self.reader.slots

    @property
    def origin(self) -> Floats:
        return self.reader.origin

    @property
    def layout(self) -> Layout:
        return self.slots.layout

    @property
    def effect_sizes(self) -> list[int]:
        """The levels of each fixed effect, those of singletons included."""
        return [groups.count for groups in self.slots.of_effects(self.slots.groups)]

    def empty_products(self) -> Products:
        return self.reader.empty_products()

    def fork(self) -> RowModel:
        result = copy.copy(self)
        result.reader = self.reader.fork()
        return result

    def read(self, batch: Batch) -> RowBlock:
        return RowBlock(self, batch)


def _predictors(solution: Solution) -> frozenset[Factor]:
    """The model's own, and any by whose cells a sub-model's columns are held."""
    model, slots = solution.problem.model, solution.problem.moments.slots
    terms = (*model.terms, *model.effects, *model.endogenous)
    factors = {*model.offsets, *(factor for term in terms for factor in term.factors)}
    idle = _idle_groupings(solution)
    held = (each.factors for i, each in enumerate(slots.layout.groupings) if i not in idle)
    return frozenset(factors.union(*held))


def _idle_groupings(solution: Solution) -> frozenset[int]:
    slots, used = solution.problem.moments.slots, solution.columns.directions[0].any(axis=0)
    return frozenset(
        index
        for index, grouping in enumerate(slots.layout.groupings)
        if not used[slots.first_slots[index][:, None] + np.arange(len(grouping.columns))].any()
    )


class RowBlock:
    """The rows of one batch. Results by row are NaN where `keep` is False, and made on demand."""

    def __init__(self, model: RowModel, batch: Batch, rows: ReadRows | None = None) -> None:
        """`rows` has the batch as another model of the same problem has read it."""
        self.model, self.batch = model, batch
        self.rows = rows or model.reader.read(batch)
        self.encoded, self.cells = self.rows.encoded, self.rows.cells
        self._operands = self.rows.regressed
        self._projected = _project(self._operands, model.at_once, model.exact)
        self.residual: Floats = self._projected[0]
        self.keep: Mask = self.encoded.keep
        self.complete = bool(self.keep.all())
        if np.isinf(self.residual).any():
            raise too_large(self.encoded, self.cells, model.slots)

    def __len__(self) -> int:
        return len(self.keep)

    @cached_property
    def response(self) -> Floats:
        if len(self._projected) > 1:
            return self._projected[1]  # type: ignore[no-any-return]
        return _project(self.rows.stored, self.model.response, False)[0]  # type: ignore[no-any-return]

    @cached_property
    def fitted(self) -> Floats:
        return self.response - self.residual

    @property
    def precision(self) -> Floats | None:
        """The precision weights, if the model has any."""
        return None if self._frequency else self.weights

    @property
    def copies(self) -> Floats | None:
        """The frequency weights, if the model has any."""
        return self.weights if self._frequency else None

    @cached_property
    def standardized(self) -> Floats:
        """√w·e/σ̂"""
        with np.errstate(all="ignore"):
            scaled = self.residual / self.model.sigma
            return scaled if self.precision is None else scaled * np.sqrt(self.precision)

    @cached_property
    def score(self) -> Floats:
        """w·e/σ̂, for one copy of each row. Times the row's coordinates in Q, it is its scores."""
        scaled = self.residual / (self.model.sigma or 1.0)
        return scaled if self.precision is None else scaled * self.precision

    def scores(self) -> Floats:
        """By coordinate and row that is used."""
        coordinates = self.project(self.model.axes)
        coordinates *= self.score
        return self.kept(coordinates)

    @property
    def effect_levels(self) -> Codes:
        """By fixed effect and row."""
        return self.model.slots.of_effects(self.cells)

    def encode(self, groups: Groups) -> Codes:
        """The group of each row that is used."""
        codes, labels = np.empty(len(self), np.int32), map(self.batch.data.column, groups.names)
        groups.encode(list(labels), self.keep, self.batch.start, codes)
        return codes

    def add_products(self, weights: Floats, products: Products) -> None:
        """products += Σ weights[row] · the row's slots times themselves"""
        frame, sparse = self._operands[:2]
        # The kernel takes a row of weight zero out of `keep`.
        products.add(frame._replace(weights=weights, keep=frame.keep.copy()), sparse)

    @cached_property
    def leverage(self) -> Floats:
        """Of one observation: a row that counts several times has that of each copy."""
        assert self.model.hat is not None
        leverage = self.quadratic(self.model.hat)
        if self.model.level_leverage is not None:
            leverage += self.model.level_leverage[self.cells[-1]]
        if self.precision is not None:
            leverage *= self.precision
        leverage[leverage > 1 - 1e-12] = 1.0  # R rounds in the same way
        return leverage

    def kept(self, values: Floats) -> Floats:
        """The values of the rows that are used."""
        return values if self.complete else np.compress(self.keep, values, axis=-1)

    def quadratic(self, form: QuadraticForm) -> Floats:
        out = np.empty(len(self))
        kernels.quadratic_form(*self._operands, *form, out)
        return out if self.complete else np.where(self.keep, out, np.nan)

    def project(self, directions: Floats) -> Floats:
        """By float64 direction and row, its value."""
        return _project(self._operands, np.stack([directions, np.zeros_like(directions)]), False)

    def dense(self) -> Floats:
        """By dense column and row, its value less its origin; 0 in rows that are left out."""
        out = np.empty((len(self.model.origin), len(self)))
        kernels.expand(*self.rows.stored, out)
        return out

    def cross(self, vectors: Floats, out: Floats) -> None:
        """out[k] += Σ vectors[k, row] · slots of the row, over the rows that are used."""
        kernels.cross(*self._operands, vectors, out)

    def cross_by_group(self, vector: Floats, groups: Codes, out: Floats) -> None:
        """out[groups[row]] += vector[row] · slots of the row, over the rows that are used."""
        kernels.cross_by_group(*self._operands, vector, groups, out)

    @property
    def _frequency(self) -> bool:
        return self.model.reader.frequency

    @property
    def weights(self) -> Floats | None:
        return self.encoded.weights if len(self.encoded.weights) else None


def _project(operands: Operands, directions: Floats, exact: bool) -> Floats:
    out = np.empty((directions.shape[1], len(operands.frame.keep)))
    kernels.project(*operands, directions, exact, out)
    return out
