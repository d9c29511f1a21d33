"""Whether a filter can hold for any row, knowing only the least and greatest values of columns.

A null or NaN makes a comparison neither true nor false, so bounds that ignore them are enough.
"""

import math
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple

from streamreg.design.expressions.times import epoch_nanos, parse_instant
from streamreg.design.expressions.vectors import DAY, NANOS, as_stored
from streamreg.formula.expression import COMPARISONS, Column, Expression, Literal, Operation
from streamreg.sources.base import Bounds

Range = tuple[Any, Any]

_ANY_OFFSET = DAY * NANOS  # No time zone is this far from UTC.


class _Outcomes(NamedTuple):
    """What a condition may come to on the rows inside the bounds."""

    true: bool = True
    false: bool = True

    def negated(self) -> "_Outcomes":
        return _Outcomes(self.false, self.true)


def may_match(expression: Expression, bounds: Bounds) -> bool:
    """False only if no row inside `bounds` can satisfy `expression`."""
    return _outcomes(expression, bounds).true


def _outcomes(node: Expression, bounds: Bounds) -> _Outcomes:
    match node:
        case Operation("not", (operand,)):
            return _outcomes(operand, bounds).negated()
        case Operation("and", operands):
            return _either([_outcomes(o, bounds).negated() for o in operands]).negated()
        case Operation("or", operands):
            return _either([_outcomes(operand, bounds) for operand in operands])
        case Operation("in", (value, *members)):
            return _either([_compare("==", value, member, bounds) for member in members])
        case Operation(operator, (left, right)) if operator in COMPARISONS:
            return _compare(operator, left, right, bounds)
    return _compare("!=", node, Literal(0), bounds)


def _either(alternatives: list[_Outcomes]) -> _Outcomes:
    return _Outcomes(any(a.true for a in alternatives), all(a.false for a in alternatives))


def _compare(operator: str, left: Expression, right: Expression, bounds: Bounds) -> _Outcomes:
    if operator in (">", "<="):
        left, right = right, left
    ranges = _comparable(left, right, bounds)
    if ranges is None:
        return _Outcomes()
    (left_low, left_high), (right_low, right_high) = ranges
    if operator in ("==", "!="):
        overlap = left_low <= right_high and right_low <= left_high
        outcomes = _Outcomes(overlap, not left_low == left_high == right_low == right_high)
    else:
        outcomes = _Outcomes(left_low < right_high, left_high >= right_low)
    return outcomes if operator in ("==", "<", ">") else outcomes.negated()


def _comparable(left: Expression, right: Expression, bounds: Bounds) -> tuple[Range, Range] | None:
    """The two ranges in a form that orders them as evaluation would order their values."""
    a, b = _range(left, bounds), _range(right, bounds)
    ends = (*a, *b)
    if all(isinstance(end, str) for end in ends) or all(isinstance(end, int) for end in ends):
        return a, b
    if all(map(_is_plain_number, ends)):
        return _floats(left, a, beside=b), _floats(right, b, beside=a)
    first, second = _instants(left, a, beside=b), _instants(right, b, beside=a)
    return (first, second) if first and second else None


def _floats(node: Expression, ends: Range, beside: Range) -> Range:
    """A constant is rounded to the column's type, which may be any that holds its bounds."""
    values = list(map(float, ends))
    if isinstance(node, Literal):
        widths = (w for w in (2, 4) if all(as_stored(float(end), w) == end for end in beside))
        values += [as_stored(values[0], width) for width in widths]
    return min(values), max(values)


def _is_plain_number(value: Any) -> bool:
    if isinstance(value, Decimal):  # A larger one may be compared as an exact integer.
        return value.is_finite() and abs(value) < 2**53
    return isinstance(value, int | float) and not math.isnan(value)


def _range(node: Expression, bounds: Bounds) -> Range:
    """The least and greatest value of `node`, with None for what is not known."""
    match node:
        case Literal(value):
            return value, value
        case Column(name) if name in bounds:
            return bounds[name]
        case Operation("year", (operand,)):
            low, high = _range(operand, bounds)
            if isinstance(low, date) and isinstance(high, date):
                # In the column's own zone, a time next to New Year may fall on its other side.
                early = _has_zone(low) and (low.month, low.day) <= (1, 2)
                late = _has_zone(high) and (high.month, high.day) >= (12, 30)
                return low.year - early, high.year + late
    return None, None


def _instants(node: Expression, ends: Range, beside: Range) -> Range | None:
    """A range of times in nanoseconds, made as much wider as its doubts require."""
    low, high = ends
    if isinstance(low, datetime) and isinstance(high, datetime):
        # A datetime has lost any nanoseconds; before 1970 it may have been rounded upwards.
        least = epoch_nanos(low)
        return least - (999 if least <= 0 else 0), epoch_nanos(high) + 999
    if isinstance(low, date) and isinstance(high, date):
        least, greatest = (epoch_nanos(datetime.combine(day, time())) for day in ends)
        return least, greatest
    if not isinstance(node, Literal) or not isinstance(node.value, str):
        return None
    try:
        instant, has_offset = parse_instant(low), _has_zone(datetime.fromisoformat(low))
    except ValueError:
        return None
    # Text without an offset is in the column's zone, which bounds in UTC do not reveal.
    doubt = _ANY_OFFSET if _has_zone(beside[0]) and not has_offset else 0
    return instant - doubt, instant + doubt


def _has_zone(value: Any) -> bool:
    return isinstance(value, datetime) and value.tzinfo is not None
