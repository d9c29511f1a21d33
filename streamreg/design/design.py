"""A formula bound to column types, which makes a batch from Arrow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamreg.design.batch import Batch, drop_missing
from streamreg.design.expressions import evaluate
from streamreg.design.expressions.evaluation import Evaluated, holds
from streamreg.design.expressions.vectors import Kind, as_floats
from streamreg.design.kinds import FLOAT64_ROUNDING, is_readable_as, kind_of, readable, storage_of
from streamreg.design.layout import ARGUMENT, Layout
from streamreg.design.sparse_columns import SparseColumns, may_be_sparse
from streamreg.design.spec import RowRules, Spec
from streamreg.design.vector_columns import Spreader
from streamreg.design.zones import in_zones
from streamreg.errors import DataError
from streamreg.formula import Expression, Factor, Spline
from streamreg.kernels.batch_memory import Inputs, input_types
from streamreg.kernels.compile import Codes, Floats, Integers
from streamreg.kernels.splines import fill_basis
from streamreg.sources import ArrowBatch, Position, Request, Use
from streamreg.sources.arrays import from_numpy, record_batch
from streamreg.sources.list_columns import Packed, require_length


class _Plan(NamedTuple):
    """How to read the inputs from batches of one schema."""

    schema: pa.Schema
    stored: list[pa.DataType]
    """The type of each input, which an overflow can change from one batch to the next."""
    types: Integers
    rounding: Floats


class _SparsePlan(NamedTuple):
    """How to read batches of one schema that end with a sparse matrix."""

    schema: pa.Schema
    rest: Design
    """It reads the other columns."""
    columns: Codes
    """The dense column of each of the matrix's, or -1."""
    rounding: Floats


@lru_cache(maxsize=32)
def design_of(
    spec: Spec,
    predictors: frozenset[Factor] | None = None,
    scoring: bool = False,
    without: frozenset[Factor] = frozenset(),
) -> Design:
    return Design(spec, predictors, scoring, without)


class Design(Layout):
    """A layout that reads Arrow. Threads may share one.

    For prediction it reads only the `predictors`. Other columns, the response among them, count as
    zero, and no row is filtered, weighted or asked for ids. `scoring` brings back the response,
    the filter, the weights and the ids.
    """

    def __init__(
        self,
        spec: Spec,
        predictors: frozenset[Factor] | None = None,
        scoring: bool = False,
        without: frozenset[Factor] = frozenset(),
    ) -> None:
        """The factors `without` count as zero too, unless a sparse matrix supplies them."""
        super().__init__(spec)
        self._predictors, self._scoring = predictors, scoring
        arguments = spec, predictors, scoring, without  # as `design_of` was given them
        self._arguments = arguments[: 4 if without else 1 if predictors is None else 3]
        self.predicting, self._kinds = predictors is not None, dict(spec.kinds)
        wanted, self._row_rules = frozenset(self.model.factors), spec.rules
        if predictors is not None:
            wanted = predictors | {self.model.response} if scoring else predictors
            self._row_rules = spec.rules if scoring else RowRules()
        self.request = (
            spec.request_for(wanted, self._row_rules) if self.predicting else spec.request
        )
        wanted, rules = wanted - without, self._row_rules
        self.read_inputs = [each for each in self.inputs if each.factor in wanted]
        self.numeric = list(dict.fromkeys(each.factor for each in self.read_inputs))
        is_read = np.array([*(each.factor in wanted for each in self.inputs), True])
        self.read_products = np.append(np.cumsum(is_read[:-1]) - 1, -1)[self.multiplied]
        self.read_products[~is_read[self.multiplied].all(axis=1)] = -1
        groups = (*(grouping.factors for grouping in self.groupings), *self.effects)
        labelled = (f for factors in groups if wanted.issuperset(factors) for f in factors)
        self._labels = list(dict.fromkeys(factor.expression for factor in labelled))
        self._in_place = not self.model.slopes and all(
            f.expression.column and part == ARGUMENT for f, part in self.read_inputs
        )
        self.is_plain = self._in_place and spec.rules == RowRules() and not self._labels
        """Whether nothing but kernels looks at a batch."""
        columns = [column for factor in wanted for column in factor.expression.columns]
        columns += [*(rules.where.columns if rules.where else ()), *rules.ids, rules.weights or ""]
        self.read_columns, self._spread = columns, Spreader(columns, spec.lengths)
        self._sparse_plan: _SparsePlan | None = None
        self.listed_columns: dict[object, Any] = {}
        """A memo for `ColumnFinder`."""
        self._stored_plan: _Plan | None = None
        self._computed_plan: _Plan | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return design_of, self._arguments

    @cached_property
    def _may_be_sparse(self) -> frozenset[str]:
        return may_be_sparse(self)

    def sparse_request(self, further: Mapping[str, Use] | None = None) -> Request:
        """For a pass that takes sparse batches, and reads the `further` columns itself."""
        request, further = self.request, further or {}
        sparse = self._may_be_sparse.difference(further)
        return replace(request, columns={**further, **request.columns}, sparse=sparse)

    def read(self, arrow: ArrowBatch) -> Batch:
        if Packed.is_in(arrow.data) and arrow.data.schema.names[-1] not in self.request.columns:
            return self._read_sparse(arrow)
        data, rules = self._spread(in_zones(arrow, self.spec.zones), arrow.start), self._row_rules
        plan, numbers, found = self.plan_in_place(data.schema), data, {}
        if plan is None:
            found = {f.expression: evaluate(f.expression, data) for f in self.numeric}
            plan, numbers = self._compute(found, ArrowBatch(data, arrow.start))
        inherited = {
            self.column_of_factor(factor): found[factor.expression].rounding
            for factor in (self.numeric if found else ())
            if factor.expression.column is None
        }
        found |= {expression: evaluate(expression, data) for expression in self._labels}
        labels = {expression: found[expression].values for expression in self._labels}
        inputs = Inputs(plan.types).point_at_arrow(numbers, arrow.strides)
        keep = np.empty(data.num_rows, bool)
        keep.fill(True)  # in a third of the time of np.ones
        batch = Batch(data, arrow.start, inputs, self.read_products, labels, plan.rounding, keep)
        batch.inherited = inherited

        if rules.where is not None:
            batch.matches = holds(rules.where, data)
            batch.filtered = len(keep) - int(np.count_nonzero(batch.matches))
            keep[:] = batch.matches
        if lost := [
            each.out_of_domain for each in found.values() if each.out_of_domain is not None
        ]:
            batch.outside_domain = int(np.count_nonzero(np.logical_or.reduce(lost) & keep))
        if labels or rules.ids:  # A row that will be left out must not bring a new level.
            batch.drop_missing_numbers()
            for array in (*labels.values(), *map(data.column, rules.ids)):
                drop_missing(keep, array)
        if rules.weights is not None:
            self._weigh(batch, data.column(rules.weights))
        return batch

    def slope_variables(self, batch: Batch) -> Floats:
        """By varying slope and row that is kept."""
        factors = (self.inputs[self.multiplied[column, 0]].factor for _, column in self.slopes)
        values = [as_floats(evaluate(f.expression, batch.data).values)[batch.keep] for f in factors]
        return np.array(values) if values else np.empty((0, 0))

    def _read_sparse(self, arrow: ArrowBatch) -> Batch:
        data, packed, plan = arrow.data, Packed.of(arrow.data), self._sparse_plan
        if length := dict(self.spec.lengths).get(packed.vector):
            require_length(np.array([packed.width]), packed.vector, length, arrow.start)
        if plan is None or not plan.schema.equals(data.schema):
            self._sparse_plan = plan = self._plan_sparse(data.schema, packed, arrow.start)
        data = packed.spread(data.remove_column(data.num_columns - 1), plan.rest.read_columns)
        batch = plan.rest.read(ArrowBatch(data, arrow.start))
        batch.sparse = SparseColumns(packed, plan.columns, batch.keep)
        batch.rounding = np.maximum(batch.rounding, plan.rounding)
        return batch

    def _plan_sparse(self, schema: pa.Schema, packed: Packed, start: Position) -> _SparsePlan:
        plain = self._may_be_sparse.difference(schema.names)
        factors = {factor.name: factor for factor in self.numeric if factor.name in plain}
        held = {j: factors[name] for j, name in enumerate(packed.names) if name in factors}
        columns, rounding = np.full(packed.width, -1, np.int32), np.zeros((2, len(self.products)))
        for place, factor in held.items():
            self._check_kind(factor, packed.values.type, start)
            columns[place] = self.column_of_factor(factor)
        rounding[0, columns[columns >= 0]] = storage_of(packed.values.type).rounding
        rest = Design(self.spec, self._predictors, self._scoring, frozenset(held.values()))
        return _SparsePlan(schema, rest, columns, rounding)

    def plan_in_place(self, schema: pa.Schema) -> _Plan | None:
        """The plan for reading a batch's own buffers, if nothing has to be computed first."""
        plan = self._stored_plan
        if plan is not None and plan.schema.equals(schema):
            return plan
        if not self._in_place:
            return None
        children = [
            schema.get_field_index(factor.expression.column) for factor, _ in self.read_inputs
        ]
        if -1 in children:
            return None
        stored = [schema.field(child).type for child in children]
        kinds = (self._kinds[factor.name] for factor, _ in self.read_inputs)
        if not all(map(is_readable_as, stored, kinds)):
            return None
        self._stored_plan = plan = self._plan(schema, children, stored)
        return plan

    def _compute(
        self, found: Mapping[Expression, Evaluated], arrow: ArrowBatch
    ) -> tuple[_Plan, pa.RecordBatch]:
        bases, slopes = {}, self.model.slopes
        for factor in self.numeric:
            array = found[factor.expression].values
            self._check_kind(factor, array.type, arrow.start)
            if isinstance(factor.transform, Spline):
                bases[factor] = spline_basis(factor.transform, as_floats(array))
        arrays = [
            found[factor.expression].values if part == ARGUMENT else from_numpy(bases[factor][part])
            for factor, part in self.read_inputs
        ]
        # Sweeps keep these as float64, and the sums must be of the very same numbers.
        arrays = [
            from_numpy(np.ascontiguousarray(as_floats(array))) if factor in slopes else array
            for array, (factor, _) in zip(arrays, self.read_inputs, strict=True)
        ]
        stored, plan = [array.type for array in arrays], self._computed_plan
        if plan is None or plan.stored != stored:
            self._computed_plan = plan = self._plan(arrow.data.schema, range(len(arrays)), stored)
        names = [""] * len(arrays)
        return plan, record_batch(list(map(readable, arrays)), names, arrow.data.num_rows)

    def _plan(self, schema: pa.Schema, children: Sequence[int], stored: list[pa.DataType]) -> _Plan:
        storages, products = list(map(storage_of, stored)), self.read_products
        types = input_types(children, [s.format for s in storages], [s.divisor for s in storages])
        rounding = np.array([*(each.rounding for each in storages), 0.0])[products].max(axis=1)
        if products.shape[1] > 1:
            # Powers are formed in double-double: they are as distinct as the stored values.
            is_power = products[:, 0] == products[:, 1]
            rounding[is_power] = np.minimum(rounding[is_power], FLOAT64_ROUNDING**2)
        return _Plan(schema, stored, types, np.stack([rounding, np.zeros_like(rounding)]))

    def _check_kind(self, factor: Factor, stored: pa.DataType, start: Position) -> None:
        expected, found = self._kinds[factor.name], kind_of(stored, factor.name)
        if found is not expected and not pa.types.is_null(stored):
            advice = f" To use it as a category, write C({factor})." * (found is Kind.CATEGORY)
            raise DataError(
                f"Column {factor.name!r} is {found.value} in {start.file or 'this data'}, "
                f"but {expected.value} in the model's first data.{advice}"
            )

    def _weigh(self, batch: Batch, array: pa.Array) -> None:
        rules = self.rules
        if kind_of(array.type, str(rules.weights)) is Kind.CATEGORY:
            raise DataError(f"The weights, {rules.weights!r}, must be numbers but are text.")
        batch.weigh(as_floats(array), repr(rules.weights), rules.frequency)


def spline_basis(spline: Spline, x: Floats) -> Floats:
    """The columns of a frozen spline, one to a row. Past the bounds the end pieces go on.

    NaN gives NaN, and a value too large to evaluate gives infinity.
    """
    (knots, first, last), degree = _pieces(spline), spline.degree
    basis = np.zeros((len(knots) - degree - 1, len(x)))
    fill_basis(knots, first, last, np.array(x, float), np.empty(degree + 1), basis)
    return basis if spline.include_intercept else basis[1:]


@lru_cache(maxsize=64)
def _pieces(spline: Spline) -> tuple[Floats, int, int]:
    """All the knots, and those at which the first piece and the last start."""
    lower, upper, degree = spline.lower_bound, spline.upper_bound, spline.degree
    assert spline.knots is not None and lower is not None and upper is not None
    knots = np.array([lower] * (degree + 1) + list(spline.knots) + [upper] * (degree + 1), float)
    # The outer pieces are never empty ones, even where knots lie on the bounds.
    first, last = np.searchsorted(knots, lower, "right") - 1, np.searchsorted(knots, upper) - 1
    return knots, int(first), int(last)
