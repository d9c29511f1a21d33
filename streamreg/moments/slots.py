"""Where each cell of a category has its rows and columns in the sums of products.

The dense columns are the first slots. A cell gets its slots when its first row arrives.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from streamreg.design import MAX_TERMS, Batch, Design, Grouping, Levels
from streamreg.errors import DataError
from streamreg.formula import Factor
from streamreg.kernels.cell_sums import Sparse
from streamreg.kernels.compile import Codes, Integers
from streamreg.moments.products import Products, dense_slots
from streamreg.storage import checked, require

_Sequence = TypeVar("_Sequence")
_MAX_SLOTS = MAX_TERMS + 250  # Reference levels have slots but are not terms.


class Slots:
    def __init__(self, design: Design) -> None:
        self.design = design
        self.factors = [*(grouping.factors for grouping in design.groupings), *design.effects]
        self.levels = [Levels([factor.name for factor in each]) for each in self.factors]
        """The cells of each grouping, then the levels of each fixed effect."""
        self.table = dense_slots(len(design.products))
        """By slot, its dense column and its parent, as `kernels.origins` describes."""
        self.first_slots = [np.empty(0, np.int64) for _ in design.groupings]
        self.orders: dict[str, frozenset[tuple[Any, ...]]] = {}
        """By factor, the sequences of levels that ordered dictionaries have declared."""
        self.preferred: dict[str, tuple[Any, ...]] = {}
        """By factor, the levels of its first unordered categorical; none if they were sorted."""
        self.idle: frozenset[int] = frozenset()
        """The groupings that a sub-model's prediction does without."""
        self._tabulate()

    def __len__(self) -> int:
        return len(self.table)

    def of_effects(self, by_levels: _Sequence) -> _Sequence:
        """Of something with an item for each of `levels`, the items of the fixed effects."""
        return by_levels[len(self.first_slots) :]  # type: ignore[no-any-return,index]

    def empty_products(self) -> Products:
        response = self.design.column_of_factor(self.design.model.response)
        return Products(self.table, len(self.design.products), response)

    def copy(self) -> Slots:
        return self._with_levels([levels.copy() for levels in self.levels])

    def frozen(self) -> Slots:
        """A view for one thread, to which a new level is an error."""
        return self._with_levels([levels.frozen() for levels in self.levels])

    def lenient(self) -> Slots:
        """A view for one thread, which gives a new level the code UNSEEN."""
        return self._with_levels([levels.lenient() for levels in self.levels])

    def only(self, cells: Sequence[Integers]) -> tuple[Slots, Integers]:
        """Those of some cells of each grouping, and the place here of each of their slots."""
        result = Slots(self.design)
        result.orders, result.preferred = dict(self.orders), dict(self.preferred)
        pairs = zip(self.levels, cells, strict=True)
        result.levels = [levels.only(codes) for levels, codes in pairs]
        result._allocate()
        return result, result._places_in(self, cells)

    def take_from(self, larger: Slots) -> Integers:
        """Share the levels of a design that holds this one. Returns each slot's place there."""
        design, count = self.design, len(larger.first_slots)
        cells = [larger.factors.index(grouping.factors) for grouping in design.groupings]
        effects = [larger.factors.index(factors, count) for factors in design.effects]
        self.levels = [larger.levels[index] for index in (*cells, *effects)]
        names = {factor.name for grouping in design.groupings for factor in grouping.factors}
        self.orders = {name: each for name, each in larger.orders.items() if name in names}
        self.preferred = {name: each for name, each in larger.preferred.items() if name in names}
        self._allocate()
        places = np.array([larger.design.column_of[each] for each in design.products])
        places = places[self.table[:, 0]]
        for firsts, index, grouping in zip(self.first_slots, cells, design.groupings, strict=True):
            for own, column in enumerate(grouping.columns):
                within = larger.design.groupings[index].columns.index(places[column])
                places[firsts + own] = larger.first_slots[index] + within
        return places

    def include(self, smaller: Slots) -> tuple[Integers, list[Codes]]:
        """As `merge`, for the slots of a design that this one holds."""
        shared = Slots(smaller.design)
        shared.take_from(self)
        places, codes = shared.merge(smaller)
        self._allocate()
        return shared.take_from(self)[places], codes

    def _places_in(self, other: Slots, codes: Sequence[Codes | Integers]) -> Integers:
        places = np.arange(len(self))
        for index, grouping in enumerate(self.design.groupings):
            within = np.arange(len(grouping.columns))
            there = other.first_slots[index][codes[index]]
            places[self.first_slots[index][:, None] + within] = there[:, None] + within
        return places

    def _with_levels(self, levels: list[Levels]) -> Slots:
        result = copy.copy(self)
        result.levels, result.first_slots = levels, list(self.first_slots)
        result.orders, result.preferred = dict(self.orders), dict(self.preferred)
        return result

    def encode(self, batch: Batch) -> None:
        """Give the batch its `codes`."""
        if not self.levels:
            return
        cells = batch.codes = np.empty((len(self.levels), len(batch.keep)), np.int32)
        for index, (levels, factors) in enumerate(zip(self.levels, self.factors, strict=True)):
            labels = [batch.labels.get(factor.expression) for factor in factors]
            if index in self.idle or any(each is None for each in labels):
                cells[index] = 0
                continue
            levels.encode(labels, batch.keep, batch.start, cells[index])
            if index < len(self.first_slots):
                for factor, each in zip(factors, labels, strict=True):
                    self._note_order(factor, each)
        self._allocate()

    def merge(self, other: Slots) -> tuple[Integers, list[Codes]]:
        """Add the other's cells. Returns the place here of each of its slots, and of its levels."""
        codes = [mine.merge(theirs) for mine, theirs in zip(self.levels, other.levels, strict=True)]
        self._allocate()
        for name, orders in other.orders.items():
            self.orders[name] = orders | self.orders.get(name, frozenset())
        self.preferred = other.preferred | self.preferred
        return other._places_in(self, codes), codes

    def _note_order(self, factor: Factor, labels: pa.Array) -> None:
        if not pa.types.is_dictionary(labels.type):
            return
        is_first = factor.expression.column in self.design.spec.declaring and (
            factor.name not in self.preferred
        )
        if labels.type.ordered or is_first:
            order = tuple(labels.dictionary.drop_null().to_pylist())
            if labels.type.ordered:
                self.orders[factor.name] = self.orders.get(factor.name, frozenset()) | {order}
            elif order:
                # pandas sorts what nobody has declared, and other data may add levels between.
                self.preferred[factor.name] = order * (list(order) != sorted(order))

    def orders_of(self, factor: Factor) -> Iterable[tuple[Any, ...]]:
        return self.orders.get(factor.name) or [self.preferred.get(factor.name, ())]

    def _allocate(self) -> None:
        for index, grouping in enumerate(self.design.groupings):
            count, width = self.levels[index].count, len(grouping.columns)
            if new := count - len(self.first_slots[index]):
                if len(self) + new * width > _MAX_SLOTS:
                    raise self._too_many_levels()
                firsts = len(self) + width * np.arange(new)
                self.table = np.concatenate([self.table, _slots_of_cells(grouping, firsts)])
                self.first_slots[index] = np.concatenate([self.first_slots[index], firsts])
                self._tabulate()

    def _tabulate(self) -> None:
        width = max(map(len, self.first_slots), default=0)
        first_slots = np.zeros((len(self.first_slots), max(width, 1)), np.int64)
        for row, firsts in zip(first_slots, self.first_slots, strict=True):
            row[: len(firsts)] = firsts
        self.sparse = Sparse(self.design.entries, first_slots)

    def _too_many_levels(self) -> DataError:
        largest = max(self.levels[: len(self.first_slots)], key=lambda levels: levels.count)
        factors: Sequence[Factor] = self.factors[self.levels.index(largest)]
        effect = "^".join(str(factor.expression) for factor in factors)
        return DataError(
            f"{':'.join(largest.names)} has {largest.count:,} levels or more, and a model may have "
            f"{MAX_TERMS:,} terms. Absorb it as a fixed effect, as in 'y ~ x | {effect}'."
        )

    def snapshot(self) -> dict[str, Any]:
        return {
            "groups": [levels.snapshot() for levels in self.levels],
            "first_slots": self.first_slots,
            "table": self.table,
            "orders": {
                name: [pa.array(order) for order in sorted(orders)]
                for name, orders in sorted(self.orders.items())
            },
            "preferred": {name: pa.array(order) for name, order in sorted(self.preferred.items())},
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        for levels, each in zip(self.levels, saved["groups"], strict=True):
            levels.restore(each)
        # The slots of the cells must fill the table after the dense ones, each exactly once.
        places, expected = [np.arange(len(self))], [self.table]
        pairs = zip(self.design.groupings, saved["first_slots"], strict=True)
        for (grouping, firsts), levels in zip(pairs, self.levels, strict=False):
            checked(firsts, (levels.count,), "first_slots", np.int64)
            places.append((firsts[:, None] + np.arange(len(grouping.columns))).ravel())
            expected.append(_slots_of_cells(grouping, firsts))
        place = np.concatenate(places)
        self.table = checked(saved["table"], (len(place), 2), "the table of slots", np.int64)
        require(np.array_equal(np.sort(place), np.arange(len(place))), "its slots")
        require(np.array_equal(self.table[place], np.concatenate(expected)), "its slots")
        self.first_slots = saved["first_slots"]
        self.orders = {
            name: frozenset(tuple(order.to_pylist()) for order in orders)
            for name, orders in saved["orders"].items()
        }
        self.preferred = {n: tuple(o.to_pylist()) for n, o in saved.get("preferred", {}).items()}
        self._tabulate()


def _slots_of_cells(grouping: Grouping, firsts: Integers) -> Integers:
    columns = grouping.columns
    return np.column_stack([np.tile(columns, len(firsts)), firsts.repeat(len(columns))])
