"""How the rounding errors of stored values carry through an operation, to first order."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamreg.design.expressions.vectors import Numbers, Rounding
from streamreg.kernels.compile import Floats

_ONE_STEP = 2.0**-52
# For result r, the size of the derivative by the argument x.
_SLOPES: dict[str, Callable[[Floats, Floats], Any]] = {
    "log1p": lambda x, r: 1 / (1 + x),
    "exp": lambda x, r: r,
    "sin": lambda x, r: 1.0,
    "cos": lambda x, r: 1.0,
}


def carried(operator: str, operands: Sequence[Numbers], result: Floats) -> Rounding:
    """The bound for a result in float64. Most operations need no array for it."""
    x, first = operands[0].floats, _at_least_one_step(operands[0])
    if operator in ("negative", "abs"):
        return first
    if operator in ("//", "%"):  # They are used on whole numbers, which are exact.
        return Rounding()
    if operator in _SLOPES:
        return Rounding(_ONE_STEP, first.bound(x) * _SLOPES[operator](x, result))
    if operator.startswith("log"):
        return Rounding(_ONE_STEP, first.relative + first.scaled(lambda: 1 / x))
    if operator == "sqrt":
        return _power(first, x, np.array([0.5]), result)
    y, second = operands[1].floats, _at_least_one_step(operands[1])
    if operator == "**":
        return _power(first, x, y, result)
    if operator == "*":
        absolute = first.scaled(lambda: y) + second.scaled(lambda: x)
        return Rounding(first.relative + second.relative, absolute)
    if operator == "/":
        absolute = first.scaled(lambda: 1 / y) + second.scaled(lambda: result / y)
        return Rounding(first.relative + second.relative, absolute)
    # |x| ≤ |x ± y| + |y|, so only the operand that may be a constant is looked at.
    if operands[0].is_constant:
        first, second, y = second, first, x
    absolute = first.absolute + Rounding(first.relative + second.relative, second.absolute).bound(y)
    return Rounding(first.relative, absolute)


def _at_least_one_step(numbers: Numbers) -> Rounding:
    relative, absolute = numbers.rounding
    return Rounding(max(relative, _ONE_STEP), absolute)


def _power(base: Rounding, x: Floats, exponent: Floats, result: Floats) -> Rounding:
    # Near zero a root has an infinite slope, but moves by no more than the root of the error.
    absolute = base.scaled(lambda: exponent * result / np.maximum(np.abs(x), base.absolute))
    return Rounding(
        base.relative * float(np.abs(exponent[0]) if len(exponent) == 1 else 1), absolute
    )
