"""The estimated fixed effects of a fit."""

import numpy as np
import pyarrow as pa

from streamreg.design.layout import sorted_factors
from streamreg.errors import ModelError
from streamreg.inference.estimates import Estimates
from streamreg.inference.tables import sorted_rows, table_of
from streamreg.sources.arrays import from_numpy


def estimated_effects(fit: Estimates) -> dict[str, pa.Table]:
    """By effect, its levels in sorted order with their `effect`.

    Only sums of several effects are identified. So in each connected set, the first level of every
    effect is zero, but for the effect with the most levels.
    """
    problem, absorbed = fit._problem, fit._problem.absorbed
    if absorbed is None:
        raise ModelError(f"{fit.formula} has no fixed effects, as 'y ~ x | firm' has.")
    slots = problem.moments.slots
    residual = fit._solution.residual[0, 0, : len(slots)]
    values = [effects @ residual for effects in absorbed.effects]
    levels = [
        dict(zip(groups.names, groups.values, strict=True))
        for groups in slots.of_effects(slots.groups)
    ]
    places = [slots.layout.effects.index(sorted_factors(t.factors)) for t in problem.model.effects]
    names = {
        p: [f.name for f in t.factors] for p, t in zip(places, problem.model.effects, strict=True)
    }
    tables = {p: table_of(**{name: levels[p][name] for name in names[p]}) for p in places}
    orders = {place: sorted_rows(table) for place, table in tables.items()}
    orders = {place: order[absorbed.alive[place][order]] for place, order in orders.items()}
    for first, second, own, other in absorbed.components:
        sets, references = np.unique(other[orders[second]], return_index=True)
        shifts = np.zeros(other.max() + 1)
        shifts[sets] = values[second][orders[second][references]]
        values[first] += shifts[own]
        values[second] -= shifts[other]
    return {
        "^".join(names[place]): tables[place]
        .take(from_numpy(order))
        .append_column(_unused("effect", names[place]), from_numpy(values[place][order]))
        for place, order in orders.items()
    }


def _unused(name: str, taken: list[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name
