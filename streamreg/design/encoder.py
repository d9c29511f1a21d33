"""Turning a record batch into what the kernels read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from streamreg.design.expressions import evaluate
from streamreg.design.expressions.arrow import as_floats
from streamreg.design.expressions.vectors import Rounding
from streamreg.design.kinds import (
    Kind,
    is_readable_as,
    kind_of,
    readable,
)
from streamreg.design.layout import ARGUMENT, Layout
from streamreg.design.masks import drop_missing, matching_rows
from streamreg.design.plans import Plan, locate, plan_for
from streamreg.design.splines import spline_basis
from streamreg.design.zones import in_zones
from streamreg.errors import DataError
from streamreg.formula import Expression, Factor, Spline
from streamreg.kernels import columns
from streamreg.kernels.compile import Codes, Floats, Integers, Mask
from streamreg.kernels.tiles import Frame
from streamreg.sources import Batch, Position, Request, Use
from streamreg.sources.arrays import from_numpy, record_batch

UNWEIGHTED = np.empty(0)
NO_CELLS = np.empty((0, 0), np.int32)


@dataclass
class Encoded:
    inputs: Integers
    products: Integers
    weights: Floats
    keep: Mask
    labels: Mapping[Expression, pa.Array]
    rounding: Floats
    """The relative, then the absolute error of its stored type, by dense column."""
    start: Position
    memory: object
    """What `inputs` points into."""
    matches: Mask | None = None
    """The rows that pass `where`, if there is one."""
    filtered: int = 0
    """Rows that `where` rules out."""
    outside_domain: int = 0
    weightless: int = 0
    inherited: Mapping[int, Rounding] = field(default_factory=dict)
    """By dense column, the error that its expression has carried over from stored values."""

    def rounding_of_kept(self) -> Floats:
        """By dense column: the relative error, and the root mean square of the absolute one."""
        result = self.rounding.copy() if self.inherited else self.rounding
        for column, (relative, absolute) in self.inherited.items():
            if np.size(absolute) > 1:
                weights = self.weights[self.keep] if len(self.weights) else None
                kept = absolute if self.keep.all() else absolute[self.keep]
                with np.errstate(all="ignore"):
                    absolute = np.sqrt(np.average(np.square(kept), weights=weights))
            result[0, column] = max(result[0, column], relative)
            result[1, column] = np.nan_to_num(absolute, posinf=0.0).item()
        return result

    def frame(self, cells: Codes = NO_CELLS, weights: Floats | None = None) -> Frame:
        chosen = self.weights if weights is None else weights
        return Frame(self.inputs, self.products, chosen, self.keep, cells)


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

    def encode(self, batch: Batch) -> Encoded:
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
        encoded = Encoded(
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
        self, values: Mapping[Factor, pa.Array], batch: Batch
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

    def _weigh(self, encoded: Encoded, array: pa.Array) -> None:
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
