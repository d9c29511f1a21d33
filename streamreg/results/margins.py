"""Average marginal effects, with their derivatives by the coefficients, in one pass.

For a mean μ(η) and slots z, a slope is μ′·∂η/∂x, whose gradient is μ″·∂η/∂x·z + μ′·∂z/∂x.
A contrast is a difference of μ, whose gradient is that of μ′·z.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from streamreg.design import indicated_levels, python_levels, with_elements
from streamreg.design.derivatives import dense_derivatives, moves_smoothly
from streamreg.engine import Pass, Runner
from streamreg.errors import DataError, ModelError, unknown_name
from streamreg.formula import Factor
from streamreg.kernels.batch_memory import view_of_matrix
from streamreg.kernels.cell_sums import VALUE, Sparse
from streamreg.kernels.compile import Floats, Integers
from streamreg.kernels.workspace import padded, workspace
from streamreg.results.delta_method import Contrasts, with_errors
from streamreg.results.distributions import require_level
from streamreg.results.estimates import Coefficient, Estimates
from streamreg.solve import RowBlock, RowModel, Solution, Tally
from streamreg.solve.row_model import Operands
from streamreg.solve.solution import for_rows
from streamreg.sources import ArrowBatch, Request, Source
from streamreg.sources.arrays import from_numpy, take

if TYPE_CHECKING:
    from streamreg.likelihood import Family

_IDENTIFIED = 1e-9  # of the terms that cancel in an effect's derivative by an aliased column


def margins(
    fit: Estimates,
    family: Family | None,
    name: str,
    source: Source,
    runner: Runner,
    level: float,
    claims_fitted: bool,
) -> Coefficient | Contrasts:
    solution, level, _ = fit.solution, require_level(level), fit.sandwich
    family = family if family and family.link != "identity" else None
    column, factors = _variable(solution, name, family)
    category = next((f for f in factors if _is_category(solution, f, column)), None)
    spec = solution.design.spec
    levels: list[Any] = []
    change: _Slope | _Settings
    if category:
        find = solution.problem.find
        _, named = indicated_levels(category, find.levels[category])
        reference = named[0] if named else find.reference(category)
        levels = [each for each in find.levels[category] if each != reference]
        change = _Settings(column, _as_stored(solution, category, [reference, *levels]))
    else:
        schema = with_elements(source.schema(spec.request.columns), spec.lengths)
        change = _change_of_number(column, schema.field(column).type, factors)
    if isinstance(change, _Settings) and column not in spec.request.columns:
        raise ModelError(f"Margins between values of {column} need it as a column of its own.")
    names = [f"{column}: {each} - {reference}" for each in levels] if category else [column]

    models = RowModel.of(solution), RowModel(solution, lenient=True)
    found = runner.fold(_Averages(*models, family, change, len(names)), source)
    if claims_fitted:
        found.tally.require_fitted(solution, models[0])
    if not found.count:
        raise DataError("No usable rows to average over.")
    values, tangents = _identified(solution, found.sums / found.count)
    if np.isnan(values).all():
        raise ModelError(
            f"The fit does not identify the effect of {column}: it needs a term that is aliased, "
            "or levels that no fitted rows have."
        )
    rows = with_errors(fit, names, values, tangents, level)
    return Contrasts(rows, levels, reference) if category else rows[0]


def _variable(solution: Solution, name: str, family: Family | None) -> tuple[str, list[Factor]]:
    """The column of the data, and the factors of the prediction that read it."""
    model = solution.problem.model
    factors = [*(f for t in (*model.terms, *model.endogenous) for f in t.factors), *model.offsets]
    known = {column: column for factor in factors for column in factor.expression.columns}
    categories = solution.design.categorical.intersection(factors)
    known = {f.name: f.expression.column for f in categories if f.expression.column} | known
    column = known.get(name, name) if isinstance(name, str) else name
    absorbed = (f for effect in model.effects for f in (*effect.factors, *effect.slopes))
    if any(column in factor.expression.columns for factor in absorbed):
        raise ModelError(f"Margins are not available for {column}, which is in a fixed effect.")
    if not isinstance(name, str) or name not in known:
        raise unknown_name("predictor", str(name), dict.fromkeys(known.values()))
    if family and model.effects:
        raise ModelError(
            f"Margins through a {family.link} link are not available with fixed effects, whose "
            "own uncertainty the errors would leave out. Write the effects as C(...)."
        )
    return column, [each for each in dict.fromkeys(factors) if column in each.expression.columns]


def _is_category(solution: Solution, factor: Factor, column: str) -> bool:
    return factor in solution.design.categorical and factor.expression.column == column


def _as_stored(solution: Solution, factor: Factor, levels: Sequence[Any]) -> pa.Array:
    slots = solution.problem.moments.slots
    index = next(index for index, each in enumerate(slots.factors) if factor in each)
    stored = slots.levels[index].values[slots.factors[index].index(factor)]
    places = {level: place for place, level in enumerate(python_levels(stored))}
    return take(stored, np.array([places[level] for level in levels]))


def _change_of_number(
    column: str, stored: pa.DataType, factors: list[Factor]
) -> _Slope | _Settings:
    if pa.types.is_boolean(stored):
        return _Settings(column, from_numpy(np.array([False, True])))
    if pa.types.is_temporal(stored):
        raise ModelError(f"Margins need a number or a category, and {column} holds times.")
    if not any(moves_smoothly(factor.expression, column) for factor in factors):
        raise ModelError(
            f"{column} enters the model only in steps, as in {factors[0]}, so it has no slope. "
            "Store the steps as a column, and ask for its margins."
        )
    return _Slope(column, factors)


def _identified(solution: Solution, averages: Floats) -> tuple[Floats, Floats]:
    """The effects and their tangents: NaN if one depends on which collinear column is aliased."""
    problem, size = solution.problem, averages.shape[1] - 1
    values, gradients = averages[:, 0], averages[:, 1:].T
    basis = for_rows(problem, solution.basis)[0, :, :size] / solution.norms[:, None]
    tangents, unknown = basis @ gradients, np.isnan(values)
    if not solution.kept.all():
        aliased = solution.columns.take(np.flatnonzero(~solution.kept).tolist())
        loadings = problem.geometry().gram(aliased.directions, solution.score_basis)
        own = for_rows(problem, aliased.directions)[0, :, :size]
        gaps = own @ gradients - loadings / solution.norms @ tangents
        sizes = np.outer(problem.find.lengths(aliased), np.linalg.norm(tangents, axis=0))
        unknown |= (np.abs(gaps) > _IDENTIFIED * (sizes + np.abs(own) @ np.abs(gradients))).any(0)
    return np.where(unknown, np.nan, values), np.where(unknown, np.nan, tangents)


@dataclass(frozen=True)
class _Rows:
    """The fitted rows of one batch."""

    arrow: ArrowBatch
    fitted: RowBlock
    counts: Floats
    predictor: RowModel
    family: Family | None

    def predicted(self, arrow: ArrowBatch) -> RowBlock:
        return self.predictor.read(arrow, among=self.fitted.keep)

    def total(self, values: Floats) -> float:
        return float(np.sum(self.fitted.kept(self.counts * values)))


@dataclass(frozen=True)
class _Slope:
    column: str
    factors: Sequence[Factor]

    def add(self, rows: _Rows, sums: Floats) -> None:
        block, model = rows.fitted, rows.fitted.model
        data = block.batch.data_with([self.column])
        columns, slopes = dense_derivatives(model.design, self.factors, self.column, data)
        if (lacking := block.keep & ~np.isfinite(slopes).all(axis=0)).any():
            place = block.batch.start.describe(int(lacking.argmax()))
            raise DataError(f"The model has no finite derivative by {self.column} in {place}.")
        operands, slots = _of_columns(block, columns, slopes)
        # Kernels take the constant for 1, and its derivative is 0.
        direction = np.zeros((2, 1, padded(len(slots))))
        direction[..., 1 : len(slots)] = -model.residual[..., slots[1:]]
        steps, factors = operands.evaluate(direction, True)[0][0], np.ones(len(block))
        gradient, moving = np.zeros((1, len(model.slots))), np.zeros((1, len(slots)))
        if rows.family:
            predicted = rows.predicted(rows.arrow)
            factors, bends = rows.family.derivatives(predicted.fitted)
            predicted.cross((rows.counts * bends * steps)[None], gradient)
        operands.cross((rows.counts * factors)[None], moving)
        gradient[0, slots[1:]] += moving[0, 1:]
        sums[0] += np.append(rows.total(factors * steps), gradient)


def _of_columns(block: RowBlock, columns: Integers, values: Floats) -> tuple[Operands, Integers]:
    """Rows that have only some dense columns, and the slot in the model of each of their slots."""
    (entries, firsts), dense = block.model.slots.sparse, len(block.model.origin)
    entries = entries[np.isin(entries[:, VALUE], columns[1:])]
    entries[:, VALUE] = np.searchsorted(columns, entries[:, VALUE])
    view = view_of_matrix(values, block.keep)._replace(cells=block.batch.codes)
    cells, count = Sparse(entries, firsts - dense + len(columns)), len(columns)
    slots = np.r_[columns, dense : len(block.model.slots)]
    return Operands(view, cells, np.zeros(count), workspace.tile(count)), slots


@dataclass(frozen=True)
class _Settings:
    column: str
    values: pa.Array
    """The reference, and then those that are compared with it."""

    def add(self, rows: _Rows, sums: Floats) -> None:
        base, base_gradient = self._means(rows, 0)
        for index, own in enumerate(sums, 1):
            means, gradient = self._means(rows, index)
            own[0] += rows.total(means - base)
            own[1:] += gradient - base_gradient

    def _means(self, rows: _Rows, index: int) -> tuple[Floats, Floats]:
        """If every row had this value. NaN for a row that the fit then cannot predict."""
        data, value = rows.arrow.data, self.values.slice(index, 1)
        zeros = np.zeros(data.num_rows, np.int64)
        if pa.types.is_large_string(value.type):
            column = pa.DictionaryArray.from_arrays(from_numpy(zeros.astype(np.int32)), value)
        else:
            column = take(value, zeros)
        data = data.set_column(data.schema.get_field_index(self.column), self.column, column)
        block = rows.predicted(rows.arrow._replace(data=data))
        means, slopes = rows.family.means(block.fitted) if rows.family else (block.fitted, 1.0)
        gradient = np.zeros((1, len(block.model.slots)))
        block.cross((rows.counts * slopes)[None], gradient)
        return np.where(block.keep, means, np.nan), gradient[0]


class _Averages(Pass):
    label = "Margins"

    def __init__(
        self,
        fitted: RowModel,
        predictor: RowModel,
        family: Family | None,
        change: _Slope | _Settings,
        effects: int,
    ) -> None:
        self._fitted, self._predictor, self._family = fitted, predictor, family
        self._change, self.tally, self.count = change, Tally(), 0.0
        self.sums = np.zeros((effects, 1 + len(fitted.slots)))
        """By effect: its sum, and then that of its gradient by slot."""

    @property
    def request(self) -> Request:
        uses, column = self._fitted.design.request.columns, self._change.column
        return self._fitted.design.sparse_request({column: uses[column]} if column in uses else {})

    def fresh(self) -> _Averages:
        models = self._fitted.fork(), self._predictor.fork()
        return _Averages(*models, self._family, self._change, len(self.sums))

    def update(self, arrow: ArrowBatch) -> None:
        for part in self._fitted.slices(arrow):
            block = self._fitted.read(part)
            self.tally += Tally.of(block)
            if block.keep.any():
                counts = np.ones(len(block)) if block.copies is None else block.copies
                self.count += float(block.kept(counts).sum())
                with np.errstate(all="ignore"):
                    rows = _Rows(part, block, counts, self._predictor, self._family)
                    self._change.add(rows, self.sums)

    def merge(self, later: _Averages) -> None:
        self.tally += later.tally
        self.count += later.count
        self.sums += later.sums
