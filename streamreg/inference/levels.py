"""The order of a category's levels, and its reference level."""

from collections.abc import Collection, Iterable
from decimal import Decimal
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

from streamreg.design.expressions.vectors import as_stored
from streamreg.errors import DataError, unknown_name
from streamreg.formula import Category, Factor


def ordered_levels(
    factor: Factor, levels: Collection[Any], declared: Iterable[tuple[Any, ...]]
) -> list[Any]:
    """As ordered dictionaries have declared them, then the rest in sorted order."""
    sorter: TopologicalSorter[Any] = TopologicalSorter()
    for order in declared:
        for level in order:
            sorter.add(level)
        for earlier, later in pairwise(order):
            sorter.add(later, earlier)
    try:
        sorter.prepare()
    except CycleError as error:
        raise DataError(
            f"The data declares conflicting orders for the levels of {factor}: "
            f"{' < '.join(map(repr, error.args[1]))}."
        ) from None
    ranks: dict[Any, int] = {}
    while ready := sorter.get_ready():
        ranks |= dict.fromkeys(ready, len(ranks))
        sorter.done(*ready)
    return sorted(levels, key=lambda level: (ranks.get(level, len(ranks)), level))


def reference_level(factor: Factor, levels: list[Any]) -> Any:
    wanted = factor.transform.ref if isinstance(factor.transform, Category) else None
    if wanted is None:
        return levels[0]
    for level in levels:
        value = float(level) if isinstance(level, Decimal) and isinstance(wanted, float) else level
        if value == wanted or str(level) == str(wanted):
            return level
    if isinstance(wanted, float) and as_stored(wanted, 4) in levels:
        return as_stored(wanted, 4)
    raise unknown_name("level", str(wanted), map(str, levels), f"the rows used for {factor}")
