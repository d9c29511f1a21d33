"""The derivatives of a design's dense columns by one column of the data.

Steps, such as comparisons, `//` and categories, have a derivative of zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.design.design import spline_basis
from streamreg.design.expressions import evaluate
from streamreg.design.expressions.vectors import as_floats
from streamreg.design.layout import ARGUMENT, Layout
from streamreg.formula import Expression, Factor, Spline
from streamreg.formula.expression import Operation
from streamreg.kernels.compile import Floats, Integers

# By operator and operand, the derivative by that operand: a constant, or a function of them all.
_PARTIALS: Mapping[str, tuple[float | Callable[..., Any], ...]] = {
    "+": (1.0, 1.0),
    "-": (1.0, -1.0),
    "*": (lambda a, b: b, lambda a, b: a),
    "/": (lambda a, b: 1 / b, lambda a, b: -a / b / b),
    "%": (1.0, lambda a, b: -(a // b)),
    "**": (lambda a, b: b * a ** (b - 1), lambda a, b: a**b * np.log(a)),
    "negative": (-1.0,),
    "center": (1.0,),
    "scale": (lambda a, centre, scale: 1 / scale,),
    "log": (lambda a: 1 / a,),
    "log1p": (lambda a: 1 / (1 + a),),
    "log2": (lambda a: 1 / (a * math.log(2)),),
    "log10": (lambda a: 1 / (a * math.log(10)),),
    "exp": (np.exp,),
    "sqrt": (lambda a: 0.5 / np.sqrt(a),),
    "abs": (np.sign,),
    "sin": (np.cos,),
    "cos": (lambda a: -np.sin(a),),
}


def moves_smoothly(node: Expression, column: str) -> bool:
    """Whether it depends on the column other than in steps."""
    if isinstance(node, Operation) and node.operator in _PARTIALS:
        return any(moves_smoothly(operand, column) for operand in node.operands)
    return node.column == column


def dense_derivatives(
    layout: Layout, factors: Collection[Factor], column: str, data: pa.RecordBatch
) -> tuple[Integers, Floats]:
    """The constant and the dense columns that move, and by those and by row, their derivatives.

    Only `factors` count as moving with the column.
    """
    moving = {each for each in factors if moves_smoothly(each.expression, column)}
    products = {
        place: [layout.inputs[index] for index in indices if index >= 0]
        for place, indices in enumerate(layout.multiplied)
    }
    products = {p: own for p, own in products.items() if any(f in moving for f, _ in own)}
    result, values, slopes = np.zeros((1 + len(products), data.num_rows)), {}, {}
    with np.errstate(all="ignore"):
        for factor in {each.factor for own in products.values() for each in own}:
            x = _values(factor.expression, data)
            slope = _slope(factor.expression, column, data) if factor in moving else 0.0
            values[factor, ARGUMENT], slopes[factor, ARGUMENT] = x, slope
            if isinstance(spline := factor.transform, Spline):
                both = zip(spline_basis(spline, x), _spline_slopes(spline, x), strict=True)
                for part, (basis, own) in enumerate(both):
                    values[factor, part], slopes[factor, part] = basis, _times(slope, own)
        for place, inputs in enumerate(products.values(), 1):
            for index, each in enumerate(inputs):
                others = (values[other] for other in inputs[:index] + inputs[index + 1 :])
                result[place] += slopes[each] * math.prod(others)
    return np.array([0, *products]), result


def _values(node: Expression, data: pa.RecordBatch) -> Floats:
    return as_floats(evaluate(node, data).values)


def _slope(node: Expression, column: str, data: pa.RecordBatch) -> Any:
    if not isinstance(node, Operation):
        return 1.0
    total = 0.0
    for operand, partial in zip(node.operands, _PARTIALS[node.operator], strict=False):
        if moves_smoothly(operand, column):
            if callable(partial):
                partial = partial(*(_values(each, data) for each in node.operands))
            total += _times(_slope(operand, column, data), partial)
    return total


def _times(inner: Any, outer: Any) -> Any:
    """Where nothing moves, an infinite outer derivative does not matter."""
    return np.where(inner == 0, 0.0, inner * outer)


def _spline_slopes(spline: Spline, x: Floats) -> Floats:
    """Each is a difference of two splines of the next lower degree."""
    if not (degree := spline.degree):
        return np.zeros((spline.size, len(x)))
    inner = spline.knots or ()
    knots = np.array([spline.lower_bound] * degree + [*inner] + [spline.upper_bound] * degree)
    widths = knots[degree:] - knots[:-degree]
    lower = spline_basis(replace(spline, degree=degree - 1, include_intercept=True), x)
    lower *= degree / np.where(widths > 0, widths, np.inf)[:, None]
    slopes = -np.diff(lower, axis=0, prepend=0.0, append=0.0)
    return slopes if spline.include_intercept else slopes[1:]
