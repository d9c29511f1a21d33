"""Designs whose sums hold those of others, so that many models can share them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from streamreg.design.design import Design, design_of
from streamreg.design.layout import Product
from streamreg.design.spec import Spec
from streamreg.formula import Factor, Model, Term

_NARROW = 256  # dense columns, up to which products that no model needs cost little


@dataclass
class Tree:
    """Each child has some of this design's columns, and so can use all of its rows."""

    design: Design
    children: list[Tree] = field(default_factory=list)

    def designs(self) -> Iterator[Design]:
        yield self.design
        for child in self.children:
            yield from child.designs()

    def unread_below(self, root: Design) -> frozenset[str]:
        """The columns that `root` reads, and no child does."""
        read = (child.design.request.columns for child in self.children)
        return frozenset(root.request.columns).difference(*read)


def agree(first: Spec, second: Spec) -> bool:
    """Whether both read alike what they have in common. To one, "07" might be the number 7."""
    pairs = zip(_readings(first), _readings(second), strict=True)
    return all(a[name] == b[name] for a, b in pairs for name in a.keys() & b.keys())


def forest(designs: Iterable[Design]) -> list[Tree]:
    """For designs that agree. A root may be the union of its children, and none of those given."""
    tops: list[Tree] = []
    for design in sorted(designs, key=_size, reverse=True):
        siblings = tops
        while parent := next((each for each in siblings if _holds(each.design, design)), None):
            siblings = parent.children
        siblings.append(Tree(design))
    roots: list[Tree] = []
    for top in tops:
        for root in roots:
            if both := _union(root.design, top.design):
                root.design = both
                root.children.append(top)
                break
        else:
            roots.append(Tree(top.design, [top]))
    return [root if len(root.children) > 1 else root.children[0] for root in roots]


def _readings(spec: Spec) -> list[Mapping[str, Any]]:
    factors = {factor.name: factor for factor in spec.model.factors}
    return [spec.uses, spec.request.columns, dict(spec.kinds), dict(spec.zones), factors]


def _size(design: Design) -> int:
    return len(design.products) + len(design.entries) + len(design.effects)


def _cells(design: Design) -> set[tuple[tuple[Factor, ...], Product]]:
    groupings = design.groupings
    return {(each.factors, design.products[c]) for each in groupings for c in each.columns}


def _effects(design: Design) -> set[object]:
    return {effect.essence for effect in design.model.effects}


def _holds(large: Design, small: Design) -> bool:
    return (
        small.column_of.keys() <= large.column_of.keys()
        and _cells(small) <= _cells(large)
        and _effects(small) <= _effects(large)
    )


def _union(first: Design, second: Design) -> Design | None:
    """None if it would cost more than both, as the categories of one times the other's do."""
    products, cells = {*first.products, *second.products}, [_cells(first), _cells(second)]
    a, b = first.model, second.model
    effects = {frozenset(effect.factors): effect for effect in (*b.effects, *a.effects)}
    if len(products) > max(_NARROW, len(first.products), len(second.products)):
        return None
    if not (cells[0] <= cells[1] or cells[1] <= cells[0]):
        return None
    if len(effects) < len(_effects(first) | _effects(second)):  # They differ in their slopes.
        return None
    terms = [term for m in (a, b) for term in (*m.terms, *m.endogenous, *m.instruments)]
    terms += [Term((factor,)) for factor in (b.response, *a.offsets, *b.offsets)]
    model = Model(
        a.response,
        a.intercept or b.intercept,
        tuple(dict.fromkeys(terms)),
        effects=tuple(effects.values()),
    )
    kinds, zones, lengths = (
        tuple(sorted((dict(getattr(first.spec, name)) | dict(getattr(second.spec, name))).items()))
        for name in ("kinds", "zones", "lengths")
    )
    both = design_of(replace(first.spec, model=model, kinds=kinds, zones=zones, lengths=lengths))
    is_tight = {*both.products} == products and _cells(both) == cells[0] | cells[1]
    return (
        both
        if is_tight and agree(both.spec, first.spec) and agree(both.spec, second.spec)
        else None
    )
