"""A fit applied to the rows of a batch. Every further pass is built on this."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamreg.design import UNSEEN, Batch, design_of
from streamreg.effects.level_basis import BySlot
from streamreg.errors import DataError
from streamreg.formula import Factor
from streamreg.kernels import row_values as kernels
from streamreg.kernels.batch_memory import reweighted, view_of_matrix
from streamreg.kernels.cell_sums import NO_CATEGORIES, Sparse
from streamreg.kernels.compile import Codes, Floats, Integers, Mask
from streamreg.kernels.row_values import Picks, QuadraticForm
from streamreg.kernels.series import sum_of_squares
from streamreg.kernels.tiles import BatchView, Tile
from streamreg.kernels.workspace import workspace
from streamreg.moments import ARITHMETIC_NOISE, Moments, Products, Slots, dense_slots, too_large
from streamreg.solve.refusals import require_leverage
from streamreg.solve.solution import Predictor, Problem, Solution, for_rows
from streamreg.solve.sparse_effects import ByLevel, LessEffects
from streamreg.solve.sparse_operands import NO_DIRECTIONS, NO_ROWS, SparseOperands, most_rows
from streamreg.sources import ArrowBatch
from streamreg.sources.list_columns import Packed

# Residuals this much smaller than the terms that cancel in them are computed in double-double.
_CANCELLATION = 1e3
NO_FORM = QuadraticForm(np.empty((0, 0)), np.empty((0, 0)))
_SQUARES_APART = 1e5  # along an axis, up to which rows and their effects may be multiplied apart
_LARGEST_TERM = 1e3  # of a quadratic form that is multiplied out, which squares what cancels


class Operands(NamedTuple):
    """The first arguments of the kernels in `kernels.row_values`."""

    view: BatchView
    sparse: Sparse
    origin: Floats
    tile: Tile

    def evaluate(
        self,
        directions: Floats = NO_DIRECTIONS,
        exact: bool = False,
        form: QuadraticForm | None = None,
        columns: Sequence[int] = (),
        rows: Integers = NO_ROWS,
    ) -> tuple[Floats, Floats, Picks]:
        """Directions need low parts only if it is `exact`."""
        count = len(self.view.keep)
        projected, squares = np.empty((directions.shape[1], count)), np.empty(count if form else 0)
        picked = np.empty((len(columns), count)), np.empty((len(self.origin), len(rows)))
        picks = Picks(np.array(columns, np.int64), rows, *picked)
        kernels.evaluate_rows(*self, directions, exact, projected, form or NO_FORM, squares, picks)
        return projected, squares, picks

    def cross(self, vectors: Floats, out: Floats) -> None:
        kernels.cross(*self, vectors, out)

    def cross_by_group(self, vector: Floats, groups: Codes, out: Floats) -> None:
        kernels.cross_by_group(*self, vector, groups, out)

    def project_by_group(self, directions: Floats, groups: Codes) -> Floats:
        """Each row's dense columns times the direction of its group."""
        dense = self.evaluate(columns=range(len(self.origin)))[2].by_column
        return np.einsum("jr,rj->r", dense, directions[groups])  # type: ignore[no-any-return]

    def add_products(self, weights: Floats, products: Products) -> None:
        products.add(reweighted(self.view, weights), self.sparse)


class ReadRows(NamedTuple):
    batch: Batch
    stored: Operands | SparseOperands
    regressed: Operands | SparseOperands
    """The same less the fixed effects. Slot 0 is then to be ignored."""


def quadratic_form(factor: Floats, moments: Moments) -> QuadraticForm:
    """z ↦ ‖F·z‖², arranged so that a row costs no more than its slots that are not zero."""
    triangle, size = np.asarray(np.linalg.qr(factor, mode="r")), len(moments.slots)
    dense = size if moments.design.effects else len(moments.origin)
    sizes = np.square(triangle[dense:, :size]).sum(axis=0) * moments.matrix[0].diagonal()[:size]
    if sizes.max(initial=0) > _LARGEST_TERM:
        dense = len(triangle)
    rest = triangle[dense:]
    return QuadraticForm(np.ascontiguousarray(triangle[:dense]), rest.T @ rest)


class RowModel:
    """What a worker needs of a fit. Each partition takes its own `fork`."""

    def __init__(
        self,
        predictor: Predictor,
        predicting: bool = True,
        lenient: bool = False,
        scoring: bool = False,
    ) -> None:
        """For new rows, which need a response only if `scoring`. `of` is for the fitted ones.

        If `lenient`, a row whose levels the fit knows nothing of is left out, and is no error.
        """
        problem, moments = predictor.problem, predictor.problem.moments
        self.design, self.absorbed = problem.design, problem.absorbed
        self._lenient, self._by_level = lenient, self.absorbed and ByLevel(self.absorbed)
        self.slots, self.origin = self._view_of(moments.slots), moments.origin
        self._reweigh = problem.screen if predicting else problem.reweigh
        if predicting:
            self.slots.idle = _idle_groupings(predictor)
            spec = self.design.spec
            if scoring:  # It needs no clusters or times, but a group's fit keeps to its group.
                ids = tuple(problem.group.key.names) if problem.group else ()
                spec = replace(spec, rules=replace(spec.rules, ids=ids))
                self._reweigh = problem.group or self._reweigh
            self.design = design_of(spec, _predictors(problem, self.slots.idle), scoring)
        self.residual = for_rows(problem, predictor.residual)
        self.response = problem.find.factors([problem.model.response]).directions
        self.eager_directions, self.in_double_double = self.residual, predicting
        """The directions that every block finds, and whether in double-double."""
        norms = np.sqrt(np.abs(moments.matrix[0].diagonal()[: len(self.slots)]))
        self.magnitude = float(np.abs(self.residual[0, 0, : len(norms)]) @ norms)
        """The norm of the terms that cancel in the residuals."""
        self.rows, self.sigma, self.df_resid, self.parameters = problem.counts.rows, math.nan, 0, 0
        self.hat: QuadraticForm | None = None
        self.axes = np.empty((0, 0))

    @classmethod
    def of(
        cls, solution: Solution, leverage: bool = False, fitted: bool = False, scores: bool = False
    ) -> RowModel:
        """`leverage` and `scores` enable those results of a block. `fitted` makes that faster."""
        model = cls(solution, predicting=False)
        model.sigma, model.df_resid = solution.sigma, solution.df_resid
        model.parameters = solution.nobs - solution.df_resid
        model.in_double_double = model.magnitude > _CANCELLATION * math.sqrt(solution.sse)
        if fitted and not (model.in_double_double or model.absorbed):
            model.eager_directions = np.concatenate([model.residual, model.response], axis=1)
        if model._by_level:
            squares = solution.problem.moments.matrix[0].diagonal()[: len(model.slots)]
            along = np.square(solution.row_axes[:, : len(squares)]) @ squares
            model._by_level.cancels = along.max(initial=0) > _SQUARES_APART
        if leverage:
            require_leverage(solution.problem.model)
            model.hat = quadratic_form(solution.row_axes, solution.problem.moments)
        if scores:
            model.axes = solution.row_axes
        return model

    @property
    def effect_sizes(self) -> list[int]:
        """The levels of each fixed effect, those of singletons included."""
        return [levels.count for levels in self.slots.of_effects(self.slots.levels)]

    def fork(self) -> RowModel:
        result = copy.copy(self)
        result.slots = self._view_of(self.slots)
        return result

    def _view_of(self, slots: Slots) -> Slots:
        return slots.lenient() if self._lenient else slots.frozen()

    def empty_products(self) -> Products:
        """For sums over the rows as they are regressed."""
        if self.absorbed is None:
            return self.slots.empty_products()
        response = self.design.column_of_factor(self.design.model.response)
        return Products(dense_slots(len(self.slots)), len(self.slots), response)

    def slices(self, arrow: ArrowBatch) -> Iterable[ArrowBatch]:
        """The batch in parts to `read`, so that a block's memory does not follow the categories.

        Scores make every slot of a row dense, and so do fixed effects unless the batch is sparse.
        """
        rows = most_rows(len(self.slots))
        if arrow.data.num_rows <= rows or not (self.absorbed or len(self.axes)):
            return [arrow]
        has_cells = len(self.slots) > len(self.origin)
        is_expanded = len(self.axes) if Packed.is_in(arrow.data) else has_cells
        return arrow.slices(rows) if is_expanded else [arrow]

    def read(
        self,
        arrow: ArrowBatch,
        columns: Sequence[int] = (),
        rows: Integers = NO_ROWS,
        among: Mask | None = None,
    ) -> RowBlock:
        """`columns` and `rows` are what the block has `picked`, at less cost than by `dense`.

        That is for a dense batch without fixed effects.
        """
        batch = self.design.read(arrow)
        if among is not None:
            batch.keep &= among
        if self._reweigh:
            self._reweigh(batch)
        return self.apply(batch, columns, rows)

    def apply(
        self, batch: Batch, columns: Sequence[int] = (), rows: Integers = NO_ROWS
    ) -> RowBlock:
        """To a batch of the same design, whose weights are left as they are."""
        self.slots.encode(batch)
        if self._lenient and len(batch.codes):
            batch.keep &= (batch.codes != UNSEEN).all(axis=0)
            batch.codes[:, ~batch.keep] = 0
        if self.absorbed:
            self.absorbed.drop_singletons(batch.keep, self.slots.of_effects(batch.codes))
        stored: Operands | SparseOperands
        if batch.sparse:
            stored = SparseOperands(batch, self.slots.sparse, self.origin, len(self.slots))
        else:
            tile = workspace.tile(len(self.origin))
            stored = Operands(batch.view(weighted=False), self.slots.sparse, self.origin, tile)
        regressed = self._less_effects(batch, stored) if self.absorbed else stored
        return RowBlock(self, ReadRows(batch, stored, regressed), columns, rows)

    def _less_effects(
        self, batch: Batch, stored: Operands | SparseOperands
    ) -> Operands | SparseOperands:
        assert self.absorbed and self._by_level
        levels, size = self.slots.of_effects(batch.codes), len(self.slots)
        if isinstance(stored, SparseOperands):
            slots = [slope.slot for slope in self.absorbed.slopes]
            variables = dict(zip(slots, stored.evaluate(columns=slots)[2].by_column, strict=True))
            self._keep_determined(batch, variables, stored.matrix.data)
            return LessEffects(stored, self._by_level, levels, variables)
        values = (np.zeros if size > len(self.origin) else np.empty)((size, len(batch)))
        kernels.expand(*stored, values)
        self._keep_determined(batch, values, values)
        self.absorbed.subtract(values, levels)
        view = view_of_matrix(values, batch.keep)
        return Operands(view, NO_CATEGORIES, np.zeros(size), workspace.tile(size))

    def _keep_determined(self, batch: Batch, values: BySlot, numbers: Floats) -> None:
        """Of new rows, those whose effects the fit gives. `numbers` are all that the rows hold."""
        assert self.absorbed
        if self.design.predicting and not np.isfinite(numbers).all():
            raise too_large(batch, self.slots)
        if self._lenient:
            batch.keep &= self.absorbed.determines(self.slots.of_effects(batch.codes), values)
        elif self.design.predicting:
            self.absorbed.require_identified(batch, self.slots, values)


def _predictors(problem: Problem, idle: frozenset[int]) -> frozenset[Factor]:
    """The model's own, and any by whose cells a sub-model's columns are held."""
    model = problem.model
    terms = (*model.terms, *model.effects, *model.endogenous)
    factors = {
        *model.offsets,
        *model.slopes,
        *(factor for term in terms for factor in term.factors),
    }
    held = (each.factors for i, each in enumerate(problem.design.groupings) if i not in idle)
    return frozenset(factors.union(*held))


def _idle_groupings(predictor: Predictor) -> frozenset[int]:
    slots, used = predictor.problem.moments.slots, predictor.columns.directions[0].any(axis=0)
    return frozenset(
        index
        for index, grouping in enumerate(slots.design.groupings)
        if not used[slots.first_slots[index][:, None] + np.arange(len(grouping.columns))].any()
    )


class RowBlock:
    """The rows of one batch. Results by row are NaN where `keep` is False, and made on demand."""

    def __init__(
        self,
        model: RowModel,
        rows: ReadRows,
        columns: Sequence[int] = (),
        drawn: Integers = NO_ROWS,
    ) -> None:
        """Any model of the same problem may have read the rows."""
        self.model, self.rows, self.batch = model, rows, rows.batch
        self._operands = self.rows.regressed
        wanted = model.eager_directions, model.in_double_double, model.hat, columns, drawn
        self.projected, self._squares, self.picked = self._operands.evaluate(*wanted)
        """`projected` has the values of the model's `eager_directions`."""
        self.residual: Floats = self.projected[0]
        self.keep: Mask = self.batch.keep
        self.complete = bool(self.keep.all())
        if np.isinf(self.residual).any():
            raise too_large(self.batch, model.slots)

    def __len__(self) -> int:
        return len(self.keep)

    @cached_property
    def response(self) -> Floats:
        if len(self.projected) > 1:
            return self.projected[1]  # type: ignore[no-any-return]
        return self.rows.stored.evaluate(self.model.response)[0][0]  # type: ignore[no-any-return]

    @cached_property
    def fitted(self) -> Floats:
        return self.response - self.residual

    @property
    def precision(self) -> Floats | None:
        """The precision weights or working weights of one copy, if the model has any."""
        if self._frequency:
            return None if self.batch.prior is None else self.batch.weights / self.batch.prior
        return self.weights

    @property
    def copies(self) -> Floats | None:
        """The frequency weights, if the model has any."""
        return self.batch.given_weights if self._frequency else None

    @cached_property
    def standardized(self) -> Floats:
        """√w·e/σ̂"""
        with np.errstate(all="ignore"):
            scaled = self.residual / self.model.sigma
            return scaled if self.precision is None else scaled * np.sqrt(self.precision)

    @cached_property
    def scaled_residual(self) -> Floats:
        """w·e/σ̂, for one copy of each row. Times the row's coordinates in Q, it is its scores."""
        scaled = self.residual / (self.model.sigma or 1.0)
        return scaled if self.precision is None else scaled * self.precision

    def scores(self) -> Floats:
        """By coordinate and kept row, for one copy of the row: `copies` are not applied."""
        coordinates = self.project(self.model.axes)
        coordinates *= self.scaled_residual
        return self.kept(coordinates)

    @property
    def effect_levels(self) -> Codes:
        """By fixed effect and row."""
        return self.model.slots.of_effects(self.batch.codes)

    def add_products(self, weights: Floats, products: Products) -> None:
        """products += Σ weights[row] · the row's slots times themselves"""
        self._operands.add_products(weights, products)

    @cached_property
    def leverage(self) -> Floats:
        """Of one observation: a row that counts several times has that of each copy."""
        assert self.model.hat is not None
        leverage = self._squares
        if (absorbed := self.model.absorbed) and absorbed.leverage is not None:
            slots = [slope.slot for slope in absorbed.slopes]
            variables = self.dense(slots).by_column if slots else np.empty((0, 0))
            leverage += absorbed.leverage_of(self.effect_levels, variables)
        if self.precision is not None:
            leverage *= self.precision
        leverage[leverage > 1 - 1e-12] = 1.0  # R rounds in the same way
        return leverage

    def kept(self, values: Floats) -> Floats:
        """The values of the rows that are used."""
        return values if self.complete else np.compress(self.keep, values, axis=-1)

    def quadratic(self, form: QuadraticForm) -> Floats:
        return self._operands.evaluate(form=form)[1]

    def project(self, directions: Floats) -> Floats:
        """By float64 direction and row, its value."""
        return self._operands.evaluate(np.require(directions, np.float64, ["C", "W"])[None])[0]

    def dense(self, columns: Sequence[int], rows: Integers = NO_ROWS) -> Picks:
        """Values less their origins, and 0 in rows that are left out."""
        return self.rows.stored.evaluate(columns=columns, rows=rows)[2]

    @property
    def nonzeros(self) -> Any:
        """If the batch is sparse: by row and slot, the values less their origins. Else None."""
        stored = self.rows.stored
        return stored.matrix if isinstance(stored, SparseOperands) else None

    def cross(self, vectors: Floats, out: Floats) -> None:
        """out[k] += Σ vectors[k, row] · slots of the row, over the rows that are used."""
        self._operands.cross(vectors, out)

    def cross_by_group(self, vector: Floats, groups: Codes, out: Floats) -> None:
        """out[groups[row]] += vector[row] · slots of the row, over the rows that are used."""
        self._operands.cross_by_group(vector, groups, out)

    @property
    def _frequency(self) -> bool:
        return self.model.design.rules.frequency

    @property
    def weights(self) -> Floats | None:
        return self.batch.weights if len(self.batch.weights) else None


@dataclass(frozen=True)
class Tally:
    """What tells whether a further pass saw the rows that were fitted."""

    rows: int = 0
    sse: float = 0.0

    @classmethod
    def of(cls, block: RowBlock) -> Tally:
        squares = sum_of_squares(block.residual, block.batch.weights, block.keep)
        return cls(int(np.count_nonzero(block.keep)), squares)

    def __add__(self, other: Tally) -> Tally:
        return Tally(self.rows + other.rows, self.sse + other.sse)

    def require_fitted(self, solution: Solution, model: RowModel) -> None:
        rows, rounding = solution.problem.counts.rows, 2 * ARITHMETIC_NOISE * model.magnitude
        # An SSE of zero stands for any that is below the noise, such as what the solve leaves of a
        # constant response.
        terms = np.abs(model.residual[0, 0]) + ARITHMETIC_NOISE * np.abs(model.response[0, 0])
        noise = 2 * terms @ solution.problem.geometry().noise
        slack = 1e-10 * solution.sse + rounding * math.sqrt(solution.sse) + noise**2
        if self.rows != rows:
            difference = f"it has {self.rows:,} usable rows, and the fit had {rows:,}"
        elif not abs(self.sse - solution.sse) <= slack:
            difference = f"its SSE is {self.sse:.12g}, and that of the fit is {solution.sse:.12g}"
        else:
            return
        raise DataError(
            "This is not the data that was fitted, or it has changed, or the fit's rows have been "
            f"discounted: {difference}."
        )
