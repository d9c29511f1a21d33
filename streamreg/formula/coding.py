"""Which categories lose their reference level, so that no column repeats the others.

A categorical factor with all its levels spans the constant and its own contrasts. So a term spans
one piece for each subset of its categorical factors. It contributes the pieces that no earlier
term has spanned, joined back together where they can be. These are the columns of formulaic.
"""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from itertools import product

from streamreg.formula.algebra import too_many_terms
from streamreg.formula.factors import Factor, Spline, Term
from streamreg.formula.limits import MAX_EXPANSION


@dataclass(frozen=True)
class CodedTerm:
    """A block of columns: the products of its factors' columns, the first varying fastest."""

    term: Term
    factors: tuple[Factor, ...]
    reduced: frozenset[Factor]
    """The factors that lose a column: a category its reference level, and a spline with
    `include_intercept` its first."""


# The factors of a block, and those of them that are reduced.
_Block = tuple[frozenset[Factor], frozenset[Factor]]


def coded_terms(
    terms: Iterable[Term], intercept: bool, categorical: Container[Factor]
) -> list[CodedTerm]:
    """The blocks of the design in order, the intercept aside. A term may give several, or none."""
    spanned: set[frozenset[Factor]] = {frozenset()} if intercept else set()
    coded = []
    for term in terms:
        reducible = [f for f in term.factors if f in categorical or _sums_to_one(f)]
        always = frozenset(term.factors).difference(reducible)
        subsets = product(*(((factor,), ()) for factor in reducible))
        pieces = [piece for subset in subsets if (piece := always.union(*subset)) not in spanned]
        spanned.update(pieces)
        if len(spanned) > MAX_EXPANSION + 1:
            raise too_many_terms()
        for factors, reduced in _join((piece, piece - always) for piece in sorted(pieces, key=len)):
            coded.append(CodedTerm(term, tuple(f for f in term.factors if f in factors), reduced))
    return coded


def _sums_to_one(factor: Factor) -> bool:
    return isinstance(factor.transform, Spline) and factor.transform.include_intercept


def _join(pieces: Iterable[_Block]) -> Iterable[_Block]:
    """A block, and the same block times a reduced factor, make that block times the full one."""
    arrival: dict[_Block, int] = {}
    for index, (factors, reduced) in enumerate(pieces):
        while partners := [
            (arrival[block], block)
            for factor in reduced
            if (block := (factors - {factor}, reduced - {factor})) in arrival
        ]:
            _, earliest = min(partners)
            del arrival[earliest]
            reduced = earliest[1]
        arrival[factors, reduced] = index
    return arrival
