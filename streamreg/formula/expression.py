"""The tree of an expression, and its canonical text."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from streamreg.formula.tokens import quote

Constant = bool | int | float | str

ARITHMETIC = frozenset({"+", "-", "*", "/", "//", "%", "**"})
ORDERINGS = frozenset({"<", "<=", ">", ">="})
COMPARISONS = ORDERINGS | {"==", "!="}
MATHS = frozenset({"log", "log1p", "log2", "log10", "exp", "sqrt", "abs", "sin", "cos"})
DATE_PARTS = frozenset(
    {"year", "quarter", "month", "day", "weekday", "dayofyear", "hour", "minute", "second"}
)
STANDARDIZERS = frozenset({"center", "scale"})

_NUMERIC = ARITHMETIC | MATHS | DATE_PARTS | STANDARDIZERS | {"negative"}
_LEVELS = [
    {"or"},
    {"and"},
    {"not"},
    COMPARISONS | {"in"},
    {"+", "-"},
    {"*", "/", "//", "%"},
    {"negative"},
    {"**"},
]
_PRECEDENCE = {operator: rank for rank, level in enumerate(_LEVELS) for operator in level}
_ATOM = len(_LEVELS)


class Expression:
    """A value for each row. Two are equal when their canonical texts are."""

    operands: tuple[Expression, ...]

    @property
    def column(self) -> str | None:
        """The column's name, if this is nothing but a column."""
        return self.name if isinstance(self, Column) else None

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(n.name for n in self.walk() if isinstance(n, Column)))

    @cached_property
    def numeric_columns(self) -> tuple[str, ...]:
        """The columns that must hold numbers or times for this to make sense."""
        operands = (o for node in self.walk() if _takes_numbers(node) for o in node.operands)
        return tuple(dict.fromkeys(o.name for o in operands if isinstance(o, Column)))

    def walk(self) -> Iterator[Expression]:
        """Every node, each after its operands."""
        for operand in self.operands:
            yield from operand.walk()
        yield self

    @cached_property
    def _text(self) -> str:
        return _render(self)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Expression({self._text!r})"

    # Comparing fields instead would take 1, 1.0 and True for one another.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)


@dataclass(frozen=True, eq=False, repr=False)
class Column(Expression):
    name: str
    operands = ()


@dataclass(frozen=True, eq=False, repr=False)
class Literal(Expression):
    value: Constant
    operands = ()

    @property
    def number(self) -> int | float | None:
        return None if isinstance(self.value, bool | str) else self.value


@dataclass(frozen=True, eq=False, repr=False)
class Operation(Expression):
    """An operator or a function, applied.

    "in" takes the value and then the literals of its list. "center" takes the value and its
    centre, "scale" the value, its centre and its scale; each constant is a number or `FROM_DATA`.
    """

    operator: str
    operands: tuple[Expression, ...]


FROM_DATA = Literal(True)


def _takes_numbers(node: Expression) -> bool:
    if not isinstance(node, Operation):
        return False
    if node.operator in ORDERINGS:
        return any(isinstance(o, Literal) and o.number is not None for o in node.operands)
    return node.operator in _NUMERIC


def _precedence(node: Expression) -> int:
    if isinstance(node, Operation):
        return _PRECEDENCE.get(node.operator, _ATOM)
    return _PRECEDENCE["negative"] if str(node).startswith("-") else _ATOM


def _render(node: Expression) -> str:
    if isinstance(node, Column):
        return quote(node.name)
    if isinstance(node, Literal):
        return repr(node.value)
    assert isinstance(node, Operation)
    operator, (first, *rest), rank = node.operator, node.operands, _precedence(node)

    def tighter(operand: Expression, than: int = rank) -> str:
        return str(operand) if _precedence(operand) > than else f"({operand})"

    if operator in STANDARDIZERS:
        named = zip(("center", "scale"), rest, strict=False)
        given = "".join(f", {name}={value}" for name, value in named if value != FROM_DATA)
        return f"{operator}({first}{given})"
    if rank == _ATOM:
        return f"{operator}({first})"
    if operator == "in":
        return f"{tighter(first)} in [{', '.join(map(str, rest))}]"
    if not rest:
        return ("-" if operator == "negative" else "not ") + tighter(first)
    groups_left = operator in ARITHMETIC and operator != "**"
    return f" {operator} ".join([tighter(first, rank - groups_left), *map(tighter, rest)])
