"""A formula bound to column types, which makes a batch from Arrow."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamreg.design.batch import UNWEIGHTED, Batch, drop_missing, matching_rows
from streamreg.design.expressions import evaluate
from streamreg.design.expressions.conversion import as_floats
from streamreg.design.expressions.vectors import Kind, Rounding
from streamreg.design.kinds import (
    FLOAT64_ROUNDING,
    is_readable_as,
    kind_of,
    readable,
    storage_of,
)
from streamreg.design.layout import ARGUMENT, Layout
from streamreg.design.zones import in_zones
from streamreg.errors import DataError
from streamreg.formula import Expression, Factor, Spline
from streamreg.kernels import inputs as columns
from streamreg.kernels.compile import Floats, Integers, Mask
from streamreg.kernels.splines import fill_basis
from streamreg.sources import ArrowBatch, Position, Request, Use
from streamreg.sources.arrays import from_numpy, record_batch

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Encoder:
    """Threads may share one.

    For prediction it reads only the `predictors`. Other columns, the response among them, count as
    zero, and no row is filtered, weighted or asked for ids.
    """

    def __init__(self, layout: Layout, predictors: frozenset[Factor] | None = None) -> None:
        self.layout, self._predictors = layout, predictors
        self.predicting = predictors is not None
        self._kinds = dict(layout.spec.kinds)
        wanted = frozenset(layout.spec.model.factors) if predictors is None else predictors
        self._inputs = [each for each in layout.inputs if each.factor in wanted]
        self._numeric = list(dict.fromkeys(each.factor for each in self._inputs))
        self._computed = [
            (factor.expression, layout.column_of_factor(factor))
            for factor in self._numeric
            if factor.expression.column is None
        ]
        is_read = np.array([*(each.factor in wanted for each in layout.inputs), True])
        self._products = np.append(np.cumsum(is_read[:-1]) - 1, -1)[layout.multiplied]
        self._products[~is_read[layout.multiplied].all(axis=1)] = -1
        groups = (*(grouping.factors for grouping in layout.groupings), *layout.effects)
        labelled = (f for factors in groups if wanted.issuperset(factors) for f in factors)
        self._labels = list(dict.fromkeys(factor.expression for factor in labelled))
        self.request = layout.spec.request
        if predictors is not None:
            read = {column for factor in predictors for column in factor.expression.columns}
            uses = {c: u for c, u in self.request.columns.items() if c in read}
            # A category of words stays one in a file that has only its codes of digits.
            bare = {factor.expression.column for factor in layout.spec.categorical}
            uses |= {c: Use.LABEL for c, u in uses.items() if c in bare and u is Use.VALUE}
            self.request = Request(uses)
        self.reads_in_place = all(
            f.expression.column and part == ARGUMENT for f, part in self._inputs
        )
        rules = layout.spec.rules
        plain_rows = rules.weights is None and rules.where is None and not rules.ids
        self.is_plain = self.reads_in_place and plain_rows and not self._labels
        """Whether nothing but kernels looks at a batch."""
        self._plan = partial(plan_for, self._products)
        self._stored_plan: Plan | None = None
        self._computed_plan: Plan | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Encoder, (self.layout, self._predictors)

    def encode(self, batch: ArrowBatch) -> Batch:
        data, rules = in_zones(batch, self.layout.spec.zones), self.layout.spec.rules
        keep = np.ones(data.num_rows, bool)
        lost: list[Mask] = []
        roundings: dict[Expression, Rounding] = {}

        def value(expression: Expression) -> pa.Array:
            values, outside_domain, roundings[expression] = evaluate(expression, data)
            if outside_domain is not None:
                lost.append(outside_domain)
            return values

        plan, numbers = self.plan_in_place(data.schema), data
        if plan is None:
            plan, numbers = self._compute({f: value(f.expression) for f in self._numeric}, batch)
        inputs = plan.inputs.copy()
        if batch.strides is not None:
            inputs[:, columns.STRIDE] = np.take(batch.strides, inputs[:, columns.CHILD])
        capsule = locate(numbers, inputs)
        labels = {expression: value(expression) for expression in self._labels}
        encoded = Batch(
            inputs, self._products, UNWEIGHTED, keep, labels, plan.rounding, batch.start, capsule
        )

        if numbers is not data:
            encoded.inherited = {column: roundings[each] for each, column in self._computed}
        if rules.where is not None and not self.predicting:
            encoded.matches = matching_rows(rules.where, data)
            keep &= encoded.matches
            encoded.filtered = len(keep) - int(np.count_nonzero(keep))
        if lost:
            encoded.outside_domain = int(np.count_nonzero(np.logical_or.reduce(lost) & keep))
        for array in labels.values():
            drop_missing(keep, array)
        for name in () if self.predicting else rules.ids:
            drop_missing(keep, data.column(name))
        weighted = rules.weights is not None and not self.predicting
        if labels or rules.ids or weighted:
            # Kernels would find these, but by then a row has had its levels and weight noted.
            for child in inputs[:, columns.CHILD].tolist():
                drop_missing(keep, numbers.column(child))
        if weighted:
            self._weigh(encoded, data.column(rules.weights))
        return encoded

    def plan_in_place(self, schema: pa.Schema) -> Plan | None:
        """The plan for reading a batch's own buffers, if nothing has to be computed first."""
        plan = self._stored_plan
        if plan is not None and plan.schema.equals(schema):
            return plan
        if not self.reads_in_place:
            return None
        children, stored = [], []
        for factor, _ in self._inputs:
            children.append(schema.get_field_index(factor.expression.column))
            if children[-1] < 0 or not is_readable_as(
                schema.field(children[-1]).type, self._kinds[factor.name]
            ):
                return None
            stored.append(schema.field(children[-1]).type)
        self._stored_plan = plan = self._plan(schema, children, stored)
        return plan

    def _compute(
        self, values: Mapping[Factor, pa.Array], batch: ArrowBatch
    ) -> tuple[Plan, pa.RecordBatch]:
        bases = {}
        for factor, array in values.items():
            self._check_kind(factor, array.type, batch.start)
            if isinstance(factor.transform, Spline):
                bases[factor] = spline_basis(factor.transform, as_floats(array))
        arrays = [
            values[factor] if part == ARGUMENT else from_numpy(bases[factor][part])
            for factor, part in self._inputs
        ]
        stored = [array.type for array in arrays]
        schema, plan = batch.data.schema, self._computed_plan
        if plan is None or plan.stored != stored or not plan.schema.equals(schema):
            self._computed_plan = plan = self._plan(schema, list(range(len(arrays))), stored)
        names = [""] * len(arrays)
        return plan, record_batch(list(map(readable, arrays)), names, batch.data.num_rows)

    def _check_kind(self, factor: Factor, stored: pa.DataType, start: Position) -> None:
        expected, found = self._kinds[factor.name], kind_of(stored, factor.name)
        if found is not expected and not pa.types.is_null(stored):
            advice = f" To use it as a category, write C({factor})." * (found is Kind.CATEGORY)
            raise DataError(
                f"Column {factor.name!r} is {found.value} in {start.file or 'this data'}, "
                f"but {expected.value} in the model's first data.{advice}"
            )

    def _weigh(self, encoded: Batch, array: pa.Array) -> None:
        rules, keep = self.layout.spec.rules, encoded.keep
        if kind_of(array.type, str(rules.weights)) is Kind.CATEGORY:
            raise DataError(f"The weights, {rules.weights!r}, must be numbers but are text.")
        weights = np.array(as_floats(array))
        bad = keep & ((weights < 0) | (weights == np.inf))
        wanted = "finite and not negative"
        if rules.frequency and not bad.any():
            bad, wanted = keep & (np.floor(weights) < weights), "whole numbers when they are counts"
        if bad.any():
            row = int(bad.argmax())
            raise DataError(
                f"Weights must be {wanted}, but {rules.weights!r} is {weights[row]} "
                f"in {encoded.start.describe(row)}."
            )
        encoded.weightless = int(np.count_nonzero(keep & (weights == 0)))
        keep &= weights > 0
        encoded.weights = weights


class Plan(NamedTuple):
    """How to read the inputs from batches of one schema."""

    schema: pa.Schema
    stored: list[pa.DataType]
    """The type of each input, which an overflow can change from one batch to the next."""
    inputs: Integers
    rounding: Floats


def plan_for(
    products: Integers,
    schema: pa.Schema,
    children: list[int],
    stored: list[pa.DataType],
) -> Plan:
    """For inputs that are these children of a batch, and have these types."""
    storages = [storage_of(found) for found in stored]
    inputs = np.zeros((len(children), columns.FIELDS), np.int64)
    inputs[:, columns.CHILD], inputs[:, columns.STRIDE] = children, 1
    inputs[:, columns.KIND] = [storage.layout for storage in storages]
    inputs[:, columns.DIVISOR] = [storage.divisor for storage in storages]
    rounding = np.array([*(storage.rounding for storage in storages), 0.0])[products].max(axis=1)
    if products.shape[1] > 1:
        # Powers are formed in double-double: they are as distinct as the stored values.
        is_power = products[:, 0] == products[:, 1]
        rounding[is_power] = np.minimum(rounding[is_power], FLOAT64_ROUNDING**2)
    return Plan(schema, stored, inputs, np.stack([rounding, np.zeros_like(rounding)]))


def locate(data: pa.RecordBatch, inputs: Integers) -> object:
    """Fill in where the inputs are, in one call for all. They stay valid while the result lives."""
    capsule = data.__arrow_c_array__()[1]
    columns.locate_arrow(_capsule_pointer(capsule, b"arrow_array"), inputs)
    return capsule


def spline_basis(spline: Spline, x: Floats) -> Floats:
    """The columns of a frozen spline, one to a row. Past the bounds the end pieces go on.

    NaN gives NaN, and a value too large to evaluate gives infinity.
    """
    lower, upper, degree = spline.lower_bound, spline.upper_bound, spline.degree
    assert spline.knots is not None and lower is not None and upper is not None
    knots = np.array([lower] * (degree + 1) + list(spline.knots) + [upper] * (degree + 1), float)
    # The outer pieces are never empty ones, even where knots lie on the bounds.
    first, last = np.searchsorted(knots, lower, "right") - 1, np.searchsorted(knots, upper) - 1
    basis = np.zeros((len(knots) - degree - 1, len(x)))
    fill_basis(knots, int(first), int(last), np.array(x, float), np.empty(degree + 1), basis)
    return basis if spline.include_intercept else basis[1:]
