"""What the operators of a formula do to sets of terms."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streamreg.errors import FormulaError
from streamreg.formula.factors import Factor, Term
from streamreg.formula.limits import MAX_EXPANSION, MAX_FACTORS, MAX_PRODUCTS


@dataclass(frozen=True)
class Dot:
    """`.`: every column that has no other part to play."""


@dataclass(frozen=True)
class Power:
    base: Node
    exponent: int


@dataclass(frozen=True)
class Chain:
    """Operators applied in turn, starting from no terms. Being flat, it can be of any length."""

    steps: tuple[tuple[str, Node], ...] = ()


Node = Factor | Dot | Power | Chain

# a:b and b:a are one term, which keeps the order in which its factors were first written.
_Terms = dict[frozenset[Factor], tuple[Factor, ...]]


class Remarks(NamedTuple):
    """What operators did to factors, where the meaning depends on the factor's type."""

    nesting: frozenset[Factor]
    """Other terms are nested in these."""
    self_crossed: tuple[Term, ...]
    """These were crossed with nothing but themselves, which leaves them as they were."""


def expand_terms(node: Node, dot: Sequence[str] = ()) -> tuple[Term, ...]:
    """The terms of `node`: single factors first, then pairs and so on, each in written order."""
    terms = _Expansion(dot).terms(node)
    return tuple(Term(factors) for factors in sorted(terms.values(), key=len))


def remarks_on(nodes: Iterable[Node]) -> Remarks:
    # Two stand-ins for `.`, which asks for every interaction that there is, even if there is none.
    expansion = _Expansion(["", " "])
    for node in nodes:
        expansion.terms(node)
    return Remarks(frozenset(expansion.nesting), tuple(expansion.self_crossed))


class _Expansion:
    def __init__(self, dot: Sequence[str]) -> None:
        self._dot = [(Factor.of_column(name),) for name in dot]
        self._formed = 0
        self.nesting: set[Factor] = set()
        self.self_crossed: list[Term] = []

    def terms(self, node: Node) -> _Terms:
        if isinstance(node, Factor):
            return self._add({}, [(node,)])
        if isinstance(node, Dot):
            return self._add({}, self._dot)
        if isinstance(node, Power):
            terms = base = self.terms(node.base)
            if len(base) == 1 and node.exponent > 1:
                self.self_crossed += map(Term, base.values())
            for _ in range(min(node.exponent, len(base)) - 1):
                terms = self._add({}, _products(terms.values(), base))
            return terms
        terms = {}
        for operator, operand in node.steps:
            terms = self._apply(operator, terms, self.terms(operand))
        return terms

    def _apply(self, operator: str, left: _Terms, right: _Terms) -> _Terms:
        if operator == "+":
            return self._add(left, right.values())
        if operator == "-":
            for key in right:
                left.pop(key, None)
            return left
        if operator in ":*" and len(left) == 1 and left.keys() == right.keys():
            self.self_crossed += map(Term, left.values())
        if operator == ":":
            return self._add({}, _products(left.values(), right))
        if operator == "*":
            return self._add(self._add(dict(left), right.values()), _products(left.values(), right))
        outer, inner = (left, right) if operator == "/" else (right, left)  # b %in% a is a / b
        every_outer = tuple(factor for factors in outer.values() for factor in factors)
        self.nesting.update(every_outer)
        return self._add(outer, _products([every_outer], inner))

    def _add(self, terms: _Terms, products: Iterable[tuple[Factor, ...]]) -> _Terms:
        for factors in products:
            key = frozenset(factors)
            if key not in terms:
                terms[key] = tuple(dict.fromkeys(factors))
            self._formed += 1
            if len(key) > MAX_FACTORS:
                raise FormulaError(f"An interaction may have at most {MAX_FACTORS} factors.")
            if len(terms) > MAX_EXPANSION:
                raise too_many_terms()
            if self._formed > MAX_PRODUCTS:
                raise FormulaError(
                    f"Expanding the formula takes more than {MAX_PRODUCTS:,} products of terms."
                )
        return terms


def too_many_terms() -> FormulaError:
    return FormulaError(f"The formula expands to more than {MAX_EXPANSION:,} terms.")


def _products(left: Iterable[tuple[Factor, ...]], right: _Terms) -> Iterable[tuple[Factor, ...]]:
    return (first + second for first in left for second in right.values())
