"""Walks the tree of an expression over one batch."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamreg.design.expressions import logic, times
from streamreg.design.expressions.arithmetic import calculate
from streamreg.design.expressions.vectors import (
    MISSING,
    Kind,
    Numbers,
    Rounding,
    Texts,
    Times,
    Unsuitable,
    Vector,
    as_numbers,
    as_stored,
    numbers_to_arrow,
    present,
    vector_of,
)
from streamreg.errors import DataError, ModelError, unknown_name
from streamreg.formula.expression import (
    COMPARISONS,
    DATE_PARTS,
    FROM_DATA,
    STANDARDIZERS,
    Column,
    Constant,
    Expression,
    Literal,
    Operation,
)
from streamreg.kernels.compile import Mask
from streamreg.sources.arrays import text_array


class Evaluated(NamedTuple):
    values: pa.Array
    """A bare column as it is stored; otherwise bool, int64 or float64. NaN is missing too."""
    out_of_domain: Mask | None
    """The rows that are missing because a function had no value there, if there are any."""
    rounding: Rounding = Rounding()
    """What the result has inherited, beyond the rounding of its own type."""


def evaluate(expression: Expression, batch: pa.RecordBatch) -> Evaluated:
    if expression.column is not None:
        return Evaluated(batch.column(_index(batch.schema, expression.column)), None)
    evaluation = _Evaluation(batch)
    with np.errstate(all="ignore"):
        vector = evaluation.value(expression)
        if isinstance(vector, Texts):
            raise DataError(f"{expression} is only text. A column's name goes in backticks.")
        result = as_numbers(vector)
    values = numbers_to_arrow(result, batch.num_rows)
    if evaluation.out_of_domain is None or (there := present(result)) is None:
        return Evaluated(values, None, result.rounding)
    lost = np.broadcast_to(evaluation.out_of_domain & ~there, batch.num_rows)
    return Evaluated(values, lost.copy() if lost.any() else None, result.rounding)


def holds(condition: Expression, batch: pa.RecordBatch) -> Mask:
    """Where a condition is true, and so neither false nor missing."""
    with np.errstate(all="ignore"):
        truth = _Evaluation(batch).holds(condition)
    return truth if len(truth) == batch.num_rows else truth.repeat(batch.num_rows)


def result_type(expression: Expression, schema: pa.Schema) -> pa.DataType:
    """The type that `evaluate` gives, though a batch may have float64 in place of int64."""
    fields = [schema.field(_index(schema, name)) for name in expression.columns]
    no_rows = [pa.nulls(0, field.type) for field in fields]
    batch = pa.RecordBatch.from_arrays(no_rows, schema=pa.schema(fields))
    return evaluate(expression, batch).values.type


def _index(schema: pa.Schema, name: str) -> int:
    index: int = schema.get_field_index(name)
    if index < 0:
        raise unknown_name("column", name, schema.names)
    return index


class _Evaluation:
    def __init__(self, batch: pa.RecordBatch) -> None:
        self.out_of_domain: Mask | None = None
        self._batch = batch

    def holds(self, node: Expression) -> Mask:
        if isinstance(node, Operation) and node.operator == "and":
            return reduce(np.logical_and, map(self.holds, node.operands))
        is_false_at_nan = isinstance(node, Operation) and node.operator in (
            "<",
            "<=",
            ">",
            ">=",
            "==",
        )
        return logic.is_true(self.value(node, is_false_at_nan))

    def value(self, node: Expression, nan_is_false: bool = False) -> Vector:
        """`nan_is_false` spares a comparison the search for NaNs, and leaves it false at them."""
        if isinstance(node, Column):
            return vector_of(self._batch.column(_index(self._batch.schema, node.name)))
        if isinstance(node, Literal):
            return _constant(node.value)
        assert isinstance(node, Operation)
        operands = [self.value(operand) for operand in node.operands]
        try:
            return self._apply(node, operands, nan_is_false)
        except Unsuitable as reason:
            raise DataError(f"Cannot compute {node}: {reason}.") from None

    def _apply(self, node: Operation, operands: Sequence[Vector], nan_is_false: bool) -> Vector:
        operator = node.operator
        if operator == "is_null":
            return logic.is_null(*operands)
        if operator == "not":
            return logic.negate(*operands)
        if operator in ("and", "or"):
            return reduce(partial(logic.connect, operator), operands)
        first, *rest = _with_times_read(operands)
        if operator in COMPARISONS or operator == "in":
            first, *rest = _with_constants_narrowed([first, *rest])
            if operator == "in":
                return logic.is_in(first, rest)
            return logic.compare(operator, first, rest[0], nan_is_false)
        if any(operand is MISSING for operand in operands):
            return MISSING
        if operator in DATE_PARTS:
            return times.date_part(operator, first)
        if operator in ("+", "-") and isinstance(first, Times) and isinstance(rest[0], Times):
            return times.shift(operator, first, rest[0])
        if operator in STANDARDIZERS:
            if FROM_DATA in node.operands[1:] and self._batch.num_rows:
                raise ModelError(f"The constants of {node} have not been found yet.")
            centered = self._difference(first, node.operands[1], rest[0]).rounded()
            return centered if operator == "center" else self._calculate("/", centered, rest[1])
        if operator == "-":
            return self._difference(first, node.operands[1], rest[0])
        return self._calculate(operator, first, *rest)

    def _difference(self, left: Vector, written: Expression, right: Vector) -> Numbers:
        """Takes a constant, even 1.7e18, from integers or times before they are rounded."""
        origin = written.number if isinstance(written, Literal) else None
        if origin is None or abs(origin) >= 2**62:
            return self._calculate("-", left, right)
        if isinstance(left, Times) and left.kind is not Kind.DATE:
            seconds, fraction = times.seconds_from(left, int(origin)), origin - int(origin)
            return self._calculate("-", seconds, _constant(fraction)) if fraction else seconds
        if origin != int(origin):
            return self._calculate("-", left, right)
        result = self._calculate("-", left, _constant(int(origin)))
        return result if isinstance(origin, int) else result.rounded()

    def _calculate(self, operator: str, *operands: Vector) -> Numbers:
        result, lost = calculate(operator, [as_numbers(operand) for operand in operands])
        if lost is not None:
            self.out_of_domain = lost if self.out_of_domain is None else self.out_of_domain | lost
        return result


def _constant(value: Constant) -> Vector:
    if isinstance(value, str):
        return Texts(text_array([value]), constant=value)
    if isinstance(value, bool | float) or not -(2**63) <= value < 2**64:
        dtype: type = bool if isinstance(value, bool) else np.float64
    else:
        dtype = np.int64 if value < 2**63 else np.uint64
    return Numbers(np.array([value], dtype), is_constant=True)


def _with_constants_narrowed(operands: Sequence[Vector]) -> Sequence[Vector]:
    """Compared with a float32, 0.1 is the float32 that 0.1 would be stored as."""
    width = min((o.width for o in operands if isinstance(o, Numbers)), default=8)
    if width == 8:
        return operands
    return [
        _constant(as_stored(o.data.item(), width))
        if isinstance(o, Numbers) and o.is_constant
        else o
        for o in operands
    ]


def _with_times_read(operands: Sequence[Vector]) -> Sequence[Vector]:
    """Beside a time, quoted text is a time."""
    time = next((operand for operand in operands if isinstance(operand, Times)), None)
    if time is None:
        return operands
    return [
        times.time_like(time, o.constant) if isinstance(o, Texts) and o.constant is not None else o
        for o in operands
    ]
