"""Seeing through a change of units, which leaves a value with the error that it had."""

import math
from typing import NamedTuple

from streamreg.formula.expression import STANDARDIZERS, Expression, Literal, Operation


class Converted(NamedTuple):
    """An expression as a multiple of `core` plus a constant."""

    core: Expression
    shift: float = 0.0
    """A bound on the size of that constant."""


def unconverted(node: Expression) -> Converted:
    if not isinstance(node, Operation):
        return Converted(node)
    operator, operands = node.operator, node.operands
    if operator in ("+", "-", "*") and isinstance(operands[0], Literal):
        operands = operands[::-1]
    sizes = [abs(o.number) for o in operands[1:] if isinstance(o, Literal) and o.number is not None]
    if len(sizes) < len(operands) - 1 or operator not in {*STANDARDIZERS, *"+-*/", "negative"}:
        return Converted(node)
    core, shift = unconverted(operands[0])
    if operator in ("+", "-", *STANDARDIZERS):
        shift += sizes[0]
    if operator == "*":
        shift *= sizes[0]
    if operator in ("/", "scale"):
        shift /= sizes[-1] or math.inf
    return Converted(core, shift)
