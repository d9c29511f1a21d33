"""Many solutions on the slots and levels of one design that holds them all."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamreg.design import Design, columns_of, design_of
from streamreg.design.containment import Tree, forest
from streamreg.design.layout import Product
from streamreg.effects.sums import whole_vectors
from streamreg.kernels.compile import Codes, Floats, Integers, Mask
from streamreg.kernels.effect_sums import WIDTH
from streamreg.kernels.many_scores import ByLevel, Packing
from streamreg.kernels.workspace import aligned_zeros, padded
from streamreg.moments import Slots
from streamreg.solve import RowModel, Solution


class Effect(NamedTuple):
    """One of a member's."""

    place: int
    """Among the member's own."""
    codes: Codes
    """The common one of each of its levels."""
    values: Floats
    alive: Mask


class Member(NamedTuple):
    solution: Solution
    model: RowModel
    slots: Integers
    """The common one of each of its own."""
    effects: dict[int, Effect]
    """By common effect."""


class Step(NamedTuple):
    """The rows that one design can use, of those that the step before it left out."""

    design: Design
    """The common one, with zeros in the columns that it need not read."""
    idle: frozenset[int]
    alive: dict[int, Mask]
    """For each effect with singletons, the levels that are none to any of its members."""
    members: list[int]
    heirs: list[int]
    """The steps that get the rows that it leaves out."""
    unwanted: frozenset[str]
    """The columns that those do not read."""


class Stacked(NamedTuple):
    """One table for the levels of some effects."""

    effects: list[int]
    offsets: Codes
    table: Floats

    @classmethod
    def of(cls, tables: Mapping[int, Floats]) -> Stacked:
        offsets = np.cumsum([0, *map(len, tables.values())], dtype=np.int32)
        table = aligned_zeros(offsets[-1], max((t.shape[1] for t in tables.values()), default=0))
        if tables:
            np.concatenate([*tables.values()], out=table)
        return cls([*tables], offsets[:-1, None], table)

    def at(self, levels: Codes) -> ByLevel:
        chosen = levels[self.effects]
        chosen += self.offsets
        return ByLevel(chosen, self.table)


class Lineup(NamedTuple):
    """What workers need. A row loses the effects that are common, and then each member's own."""

    slots: Slots
    origin: Floats
    packing: Packing
    steps: list[Step]
    effects: tuple[Stacked, Stacked, Stacked]
    """As in `kernels.many_scores.Rows`."""


def families(solutions: Sequence[Solution]) -> Iterator[tuple[Tree, list[Solution]]]:
    """Those that can be lined up, with the tree of their designs."""
    plain = [s for s in solutions if not (s.design.slopes or RowModel.of(s).in_double_double)]
    # Effects make every slot dense, which would be slow for the categories of a model with none.
    for has_cells in (False, True):
        some = [s for s in plain if has_cells == bool(s.design.groupings and not s.design.effects)]
        for tree in forest(dict.fromkeys(each.design for each in some)):
            origins: dict[Product, float] = {}
            own = [s for d in tree.designs() for s in some if s.design is d and _shares(origins, s)]
            if len(own) > 1:
                yield tree, own


def _shares(origins: dict[Product, float], solution: Solution) -> bool:
    """Whether it has these origins, as it does unless its rows are very unlike the others'."""
    own = dict(zip(solution.design.products, solution.problem.moments.origin, strict=True))
    if is_same := all(origins.get(column, origin) == origin for column, origin in own.items()):
        origins |= own
    return is_same


def lined_up(
    tree: Tree, solutions: Sequence[Solution], cancelled: Collection[int]
) -> tuple[Lineup, list[Member]]:
    """Scores are summed over whole levels of a `cancelled` effect, where residuals add to 0."""
    slots, origin = Slots(tree.design), np.zeros(len(tree.design.products))
    members = [_member(solution, slots) for solution in solutions]
    for member in members:
        origin[member.slots[: len(member.model.origin)]] = member.model.origin
    packing, steps = _packing(members, slots), list[Step]()
    _add_steps(tree, slots, members, steps)
    common, on_residuals, on_scores = {}, {}, {}
    for effect, levels in enumerate(slots.of_effects(slots.levels)):
        if any(effect in member.effects for member in members):
            common[effect] = _common_effect(members, effect, levels.count, packing)
            own = _own_effect(members, effect, common[effect], packing, effect in cancelled)
            on_residuals[effect], on_scores[effect] = own
    first, second, third = (
        Stacked.of({effect: table for effect, table in tables.items() if table.any()})
        for tables in (common, on_residuals, on_scores)
    )
    return Lineup(slots.frozen(), origin, packing, steps, (first, second, third)), members


def packed_slots(member: Member, packing: Packing, index: int) -> tuple[Integers, Integers]:
    """The slots that the member has packed, and the place of each in its part, or after it."""
    length, in_z = packing.starts[index + 1] - packing.starts[index], packing.places
    further = np.full(len(packing.directions) - len(in_z), -1)
    further[: packing.cells[index]] = length + np.arange(packing.cells[index])
    places = np.append(np.where(in_z < length, in_z, -1), further)[member.slots]
    return np.flatnonzero(places >= 0), places[places >= 0]


def _member(solution: Solution, common: Slots) -> Member:
    """Its levels join the common ones."""
    own, effects = solution.problem.moments.slots, {}
    slots, codes = common.include(own)
    if absorbed := solution.problem.absorbed:
        for place, factors in enumerate(solution.design.effects):
            found = own.of_effects(codes)[place], absorbed.effects[place], absorbed.alive[place]
            effects[common.design.effects.index(factors)] = Effect(place, *found)
    return Member(solution, RowModel.of(solution), slots, effects)


def _packing(members: Sequence[Member], slots: Slots) -> Packing:
    in_z = len(slots) if any(member.effects for member in members) else len(slots.design.products)
    used = np.zeros((len(members), len(slots)), bool)
    for row, member in zip(used, members, strict=True):
        row[member.slots] = member.solution.row_axes[:, : len(member.slots)].any(axis=0)
    places = np.argsort(np.argsort(-used[:, :in_z].sum(axis=0), kind="stable"))
    lengths = list(map(whole_vectors, (used[:, :in_z] * (places + 1)).max(axis=1, initial=1)))
    vectors = [(m, first) for m, length in enumerate(lengths) for first in range(0, length, WIDTH)]
    directions = aligned_zeros(len(slots), padded(len(members)))
    scales, rows = np.zeros(padded(len(members))), np.append(places, np.arange(in_z, len(slots)))
    for index, (_, model, own, _) in enumerate(members):
        directions[rows[own], index] = model.residual[0, 0, : len(own)]
        scales[index] = 1 / (model.sigma or 1.0)
    cells = np.where(used[:, in_z:].any(axis=1), len(slots) - in_z, 0)
    return Packing(places, np.cumsum([0, *lengths]), cells, np.array(vectors), directions, scales)


def _common_effect(members: Sequence[Member], effect: int, levels: int, packing: Packing) -> Floats:
    """By level and place in z, that of the largest member that has the slot."""
    # The constant stays 1.
    table, filled = np.zeros((levels, whole_vectors(len(packing.places)))), {0}
    for member in members:
        new = [own for own, slot in enumerate(member.slots) if slot not in filled]
        if new and (found := member.effects.get(effect)):
            places = packing.places[member.slots[new]]
            table[found.codes[:, None], places] = columns_of(found.values, np.array(new))
            filled.update(member.slots)
    return table


def _own_effect(
    members: Sequence[Member], effect: int, common: Floats, packing: Packing, is_cancelled: bool
) -> tuple[Floats, Floats]:
    """How members differ from the common effect, as they do if their rows or their effects do."""
    on_residuals = np.zeros((len(common), whole_vectors(len(members))))
    on_scores = np.zeros((len(common), 0))
    for index, member in enumerate(members):
        left, codes = -columns_of(common, packing.places[member.slots]), slice(None)
        if found := member.effects.get(effect):
            if not np.array_equal(found.codes, np.arange(len(common))):
                left = left[codes := found.codes]  # type: ignore[assignment]
            left += found.values
            left[:, 0] = 0.0
        if not left.any():
            continue
        on_residuals[codes, index] = left @ member.model.residual[0, 0, : len(member.slots)]
        if not (is_cancelled and found):
            if not on_scores.size:
                on_scores = np.zeros((len(common), packing.starts[-1]))
            slots, places = packed_slots(member, packing, index)
            part = np.zeros((len(left), packing.starts[index + 1] - packing.starts[index]))
            part[:, places] = left[:, slots]
            on_scores[codes, packing.starts[index] : packing.starts[index + 1]] = part
    return on_residuals, on_scores


def _add_steps(tree: Tree, slots: Slots, members: Sequence[Member], steps: list[Step]) -> list[int]:
    """Returns the step of the tree's root, unless it has no member."""
    designs, design, whole = set(tree.designs()), tree.design, slots.design
    if not (own := [i for i, member in enumerate(members) if member.solution.design in designs]):
        return []
    cells = [grouping.factors for grouping in design.groupings]
    is_read = [each.factors in cells for each in whole.groupings]
    is_read += [each in design.effects for each in whole.effects]
    idle = frozenset(index for index, read in enumerate(is_read) if not read)
    alive: dict[int, Mask] = {}
    for effect, found in (pair for index in own for pair in members[index].effects.items()):
        if not found.alive.all():
            levels = slots.of_effects(slots.levels)[effect].count
            alive.setdefault(effect, np.ones(levels, bool))[found.codes[~found.alive]] = False
    without = frozenset(whole.model.factors) - frozenset(design.model.factors)
    reader, place = design_of(whole.spec, None, False, without) if without else whole, len(steps)
    steps.append(step := Step(reader, idle, alive, own, [], tree.unread_below(whole)))
    for child in tree.children:
        step.heirs.extend(_add_steps(child, slots, members, steps))
    return [place]
