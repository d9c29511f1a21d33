"""Comparisons and logic with three values, as in SQL and R: true, false and missing."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa

from streamreg.design.expressions.vectors import (
    MISSING,
    Numbers,
    Opaque,
    Texts,
    Times,
    Unsuitable,
    Vector,
    as_numbers,
    bits,
    describe,
    every,
    present,
)
from streamreg.kernels.compile import Mask
from streamreg.sources.arrays import from_numpy, text_array

# Arrow's functions have the same names.
_UFUNCS: dict[str, np.ufunc] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
_UNKNOWN = Numbers(np.array([False]), np.array([False]))


def compare(operator: str, left: Vector, right: Vector, nan_is_false: bool = False) -> Numbers:
    if left is MISSING or right is MISSING:
        return _UNKNOWN
    masks = (side.valid if nan_is_false else present(side) for side in (left, right))
    ufunc, valid = _UFUNCS[operator], every(*masks)
    if isinstance(left, Texts) and isinstance(right, Texts):
        return Numbers(_compare_texts(ufunc.__name__, left, right), valid)
    if isinstance(left, Times) and isinstance(right, Times):
        if left.is_instant != right.is_instant:
            raise _incomparable(left, right)
        tied = left.seconds == right.seconds
        by_nanos, by_seconds = ufunc(left.nanos, right.nanos), ufunc(left.seconds, right.seconds)
        return Numbers(np.where(tied, by_nanos, by_seconds), valid)
    if isinstance(left, Texts | Opaque) or isinstance(right, Texts | Opaque):
        raise _incomparable(left, right)
    left, right = as_numbers(left), as_numbers(right)
    result = ufunc(left.data, right.data)
    if (left.exact or right.exact) and (a := left.integers) and (b := right.integers):
        exact = every(a.where, b.where)
        assert exact is not None
        result = np.where(exact, ufunc(a.integers, b.integers), result)
    return Numbers(result, valid)


def is_in(vector: Vector, members: Sequence[Vector]) -> Numbers:
    """Whether a value equals any member. Lists of one type, which may be long, take one step."""
    strings = [m.constant for m in members if isinstance(m, Texts) and m.constant is not None]
    if isinstance(vector, Texts) and len(strings) == len(members):
        import pyarrow.compute as pc

        found = pc.is_in(vector.strings, value_set=text_array(strings))
        return Numbers(_by_row(found, vector), vector.valid)
    if isinstance(vector, Numbers) and not vector.exact and members:
        dtypes = (
            (vector.data.dtype, np.int64) if vector.data.dtype == float else (vector.data.dtype,)
        )
        numbers = [m.data for m in members if isinstance(m, Numbers) and m.data.dtype in dtypes]
        if len(numbers) == len(members):
            return Numbers(np.isin(vector.data, np.concatenate(numbers)), present(vector))
    matches = (compare("==", vector, member).data for member in members)
    there = present(vector)
    nowhere = np.zeros(1 if there is None else len(there), bool)
    return Numbers(reduce(np.logical_or, matches, nowhere), there)


def is_null(vector: Vector) -> Numbers:
    there = present(vector)
    return Numbers(np.array([False]) if there is None else ~there)


def is_true(vector: Vector) -> Mask:
    truth = _truth(vector)
    return truth.data if truth.valid is None else truth.data & truth.valid


def negate(vector: Vector) -> Numbers:
    truth = _truth(vector)
    return Numbers(~truth.data, truth.valid)


def connect(operator: str, left: Vector, right: Vector) -> Numbers:
    """`and` or `or`. One side can settle the result though the other is missing."""
    a, b = _truth(left), _truth(right)
    result = a.data & b.data if operator == "and" else a.data | b.data
    valid = every(a.valid, b.valid)
    if valid is not None:
        for side in (a, b):
            settles = ~side.data if operator == "and" else side.data
            valid = valid | (settles if side.valid is None else settles & side.valid)
    return Numbers(result, valid)


def _truth(vector: Vector) -> Numbers:
    """A number is true unless it is zero."""
    if not isinstance(vector, Numbers):
        raise Unsuitable(f"it needs a condition, not {describe(vector)}")
    return Numbers(vector.data.astype(bool, copy=False), present(vector))


def _incomparable(left: Vector, right: Vector) -> Unsuitable:
    return Unsuitable(f"it compares {describe(left)} with {describe(right)}")


def _compare_texts(function: str, left: Texts, right: Texts) -> Mask:
    import pyarrow.compute as pc

    if right.constant is not None:
        return _by_row(pc.call_function(function, [left.strings, right.strings[0]]), left)
    if left.constant is not None:
        return _by_row(pc.call_function(function, [left.strings[0], right.strings]), right)
    return bits(pc.call_function(function, [_decoded(left), _decoded(right)]), 1)


def _by_row(answers: pa.Array, texts: Texts) -> Mask:
    """Spreads one answer for each string of a dictionary over the rows."""
    return bits(answers, 1) if texts.codes is None else bits(answers, 1)[texts.codes]


def _decoded(texts: Texts) -> pa.Array:
    return texts.strings if texts.codes is None else texts.strings.take(from_numpy(texts.codes))
