"""A fit applied to the rows of a batch. Every further pass is built on this."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from streamreg.design.batch import NO_CATEGORIES, UNWEIGHTED, Batch, frame_of
from streamreg.design.design import Encoder
from streamreg.design.layout import Layout
from streamreg.design.levels import Levels
from streamreg.errors import DataError
from streamreg.formula import Factor
from streamreg.kernels import row_values as kernels
from streamreg.kernels.cell_sums import Sparse
from streamreg.kernels.compile import Codes, Floats, Mask
from streamreg.kernels.effect_sums import subtract_effects
from streamreg.kernels.residual_sums import sum_of_squares
from streamreg.kernels.row_values import expand
from streamreg.kernels.tiles import BatchView, Tile
from streamreg.kernels.workspace import workspace
from streamreg.moments.geometry import ARITHMETIC_NOISE
from streamreg.moments.moments import Moments, too_large
from streamreg.moments.products import Products, dense_slots
from streamreg.moments.slots import Slots
from streamreg.solve.refusals import require_leverage
from streamreg.solve.solution import Problem, Solution
from streamreg.sources import ArrowBatch

# Residuals this much smaller than the terms that cancel in them are computed in double-double.
_CANCELLATION = 1e3
_IDENTIFIED = 1e-3  # of slack near 1: a sum of effects that it moves less than this is known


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

    def read(self, batch: ArrowBatch) -> RowBlock:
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

    def __init__(self, model: RowModel, batch: ArrowBatch, rows: ReadRows | None = None) -> None:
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

    def encode(self, groups: Levels) -> Codes:
        """The group of each row that is used."""
        codes, labels = np.empty(len(self), np.int32), map(self.batch.data.column, groups.names)
        groups.encode(list(labels), self.keep, self.batch.start, codes)
        return codes

    def add_products(self, weights: Floats, products: Products) -> None:
        """products += Σ weights[row] · the row's slots times themselves"""
        view, sparse = self._operands[:2]
        # The kernel takes a row of weight zero out of `keep`.
        products.add(view._replace(weights=weights, keep=view.keep.copy()), sparse)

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
    out = np.empty((directions.shape[1], len(operands.view.keep)))
    kernels.project(*operands, directions, exact, out)
    return out


class Operands(NamedTuple):
    """The first arguments of the kernels in `kernels.rows`."""

    view: BatchView
    sparse: Sparse
    origin: Floats
    tile: Tile


@dataclass(frozen=True)
class ReadRows:
    encoded: Batch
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

    def read(self, batch: ArrowBatch) -> ReadRows:
        encoded = self.encoder.encode(batch)
        cells, keep = self.slots.encode(encoded), encoded.keep
        tile = workspace.tile(len(self.origin))
        stored = Operands(encoded.view(cells, UNWEIGHTED), self.slots.sparse, self.origin, tile)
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
        view, tile = frame_of(values, keep), workspace.tile(self.dense)
        regressed = Operands(view, NO_CATEGORIES, np.zeros(self.dense), tile)
        return ReadRows(encoded, cells, stored, regressed, values)

    def empty_products(self) -> Products:
        """For sums over regressed rows."""
        if self.absorbed is None:
            return self.slots.empty_products()
        return Products(dense_slots(self.dense), self.dense, self._response)

    def _require_comparable(self, levels: Codes, encoded: Batch) -> None:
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


@dataclass(frozen=True)
class Tally:
    rows: int = 0
    sse: float = 0.0

    @classmethod
    def of(cls, block: RowBlock) -> Tally:
        squares = sum_of_squares(block.residual, block.encoded.weights, block.keep)
        return cls(int(np.count_nonzero(block.keep)), squares)

    def __add__(self, other: Tally) -> Tally:
        return Tally(self.rows + other.rows, self.sse + other.sse)

    def require_fitted(self, fit: Solution, model: RowModel) -> None:
        fit = getattr(fit, "_solution", fit)
        rows, rounding = fit.problem.counts.rows, 2 * ARITHMETIC_NOISE * model.magnitude
        # An SSE of zero stands for any that is below the noise.
        noise = 2 * np.abs(model.residual[0, 0]) @ fit.problem.geometry().noise
        slack = 1e-10 * fit.sse + rounding * math.sqrt(fit.sse) + noise**2
        if self.rows != rows:
            difference = f"it has {self.rows:,} usable rows, and the fit had {rows:,}"
        elif not abs(self.sse - fit.sse) <= slack:
            difference = f"its SSE is {self.sse:.12g}, and that of the fit is {fit.sse:.12g}"
        else:
            return
        raise DataError(
            "This is not the data that was fitted, or it has changed, or the fit's rows have been "
            f"discounted: {difference}."
        )
