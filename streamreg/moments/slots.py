"""Where each cell of a category has its rows and columns in the sums of products.

The dense columns are the first slots. A cell gets its slots when its first row arrives.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from streamreg.design.batch import NO_CELLS, Batch
from streamreg.design.layout import MAX_TERMS, Layout
from streamreg.design.levels import Levels
from streamreg.errors import DataError
from streamreg.formula import Factor
from streamreg.kernels.cell_sums import Sparse
from streamreg.kernels.compile import Codes, Integers
from streamreg.moments.products import Products, dense_slots

_Sequence = TypeVar("_Sequence")
_MAX_SLOTS = MAX_TERMS + 250  # Reference levels have slots but are not terms.


class Slots:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.factors = [*(grouping.factors for grouping in layout.groupings), *layout.effects]
        self.groups = [Levels([factor.name for factor in each]) for each in self.factors]
        """The cells of each grouping, then the levels of each fixed effect."""
        self.table = dense_slots(len(layout.products))
        """By slot, its dense column and its parent, as `kernels.origins` describes."""
        self.first_slots = [np.empty(0, np.int64) for _ in layout.groupings]
        self.orders: dict[str, frozenset[tuple[Any, ...]]] = {}
        """By factor, the sequences of levels that ordered dictionaries have declared."""
        self.preferred: dict[str, tuple[Any, ...]] = {}
        """By factor, the levels of its first unordered categorical; none if they were sorted."""
        self.idle: frozenset[int] = frozenset()
        """The groupings that a sub-model's prediction does without."""
        self._tabulate()

    def __len__(self) -> int:
        return len(self.table)

    def of_effects(self, by_groups: _Sequence) -> _Sequence:
        """Of something with an item for each of `groups`, the items of the fixed effects."""
        return by_groups[len(self.first_slots) :]  # type: ignore[no-any-return,index]

    def empty_products(self) -> Products:
        response = self.layout.column_of_factor(self.layout.spec.model.response)
        return Products(self.table, len(self.layout.products), response)

    def copy(self) -> Slots:
        return self._with_groups([groups.copy() for groups in self.groups])

    def frozen(self) -> Slots:
        """A view for one thread, to which a new level is an error."""
        return self._with_groups([groups.frozen() for groups in self.groups])

    def _with_groups(self, groups: list[Levels]) -> Slots:
        result = copy.copy(self)
        result.groups, result.first_slots = groups, list(self.first_slots)
        result.orders, result.preferred = dict(self.orders), dict(self.preferred)
        return result

    def encode(self, encoded: Batch) -> Codes:
        """By grouping or fixed effect, and by row: the code of its cell."""
        if not self.groups:
            return NO_CELLS
        cells = np.empty((len(self.groups), len(encoded.keep)), np.int32)
        for index, (groups, factors) in enumerate(zip(self.groups, self.factors, strict=True)):
            labels = [encoded.labels.get(factor.expression) for factor in factors]
            if index in self.idle or any(each is None for each in labels):
                cells[index] = 0
                continue
            groups.encode(labels, encoded.keep, encoded.start, cells[index])
            if index < len(self.first_slots):
                for factor, each in zip(factors, labels, strict=True):
                    self._note_order(factor, each)
        self._allocate()
        return cells

    def absorb(self, other: Slots) -> tuple[Integers, list[Codes]]:
        """Add the other's cells. Returns the place here of each of its slots, and of its groups."""
        codes = [
            mine.absorb(theirs) for mine, theirs in zip(self.groups, other.groups, strict=True)
        ]
        self._allocate()
        places = np.arange(len(other))
        for index, grouping in enumerate(self.layout.groupings):
            within = np.arange(len(grouping.columns))
            here = self.first_slots[index][codes[index]]
            places[other.first_slots[index][:, None] + within] = here[:, None] + within
        for name, orders in other.orders.items():
            self.orders[name] = orders | self.orders.get(name, frozenset())
        self.preferred = other.preferred | self.preferred
        return places, codes

    def _note_order(self, factor: Factor, labels: pa.Array) -> None:
        if not pa.types.is_dictionary(labels.type):
            return
        is_first = factor.expression.column in self.layout.spec.declaring and (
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
        for index, grouping in enumerate(self.layout.groupings):
            count, width = self.groups[index].count, len(grouping.columns)
            if new := count - len(self.first_slots[index]):
                if len(self) + new * width > _MAX_SLOTS:
                    raise self._too_many_levels()
                firsts = len(self) + width * np.arange(new)
                added = np.column_stack([np.tile(grouping.columns, new), firsts.repeat(width)])
                self.table = np.concatenate([self.table, added])
                self.first_slots[index] = np.concatenate([self.first_slots[index], firsts])
                self._tabulate()

    def _tabulate(self) -> None:
        width = max(map(len, self.first_slots), default=0)
        first_slots = np.zeros((len(self.first_slots), max(width, 1)), np.int64)
        for row, firsts in zip(first_slots, self.first_slots, strict=True):
            row[: len(firsts)] = firsts
        self.sparse = Sparse(self.layout.entries, first_slots)

    def _too_many_levels(self) -> DataError:
        largest = max(self.groups[: len(self.first_slots)], key=lambda groups: groups.count)
        factors: Sequence[Factor] = self.factors[self.groups.index(largest)]
        effect = "^".join(str(factor.expression) for factor in factors)
        return DataError(
            f"{':'.join(largest.names)} has {largest.count:,} levels or more, and a model may have "
            f"{MAX_TERMS:,} terms. Absorb it as a fixed effect, as in 'y ~ x | {effect}'."
        )

    def snapshot(self) -> dict[str, Any]:
        return {
            "groups": [groups.snapshot() for groups in self.groups],
            "first_slots": self.first_slots,
            "table": self.table,
            "orders": {
                name: [pa.array(order) for order in sorted(orders)]
                for name, orders in sorted(self.orders.items())
            },
            "preferred": {name: pa.array(order) for name, order in sorted(self.preferred.items())},
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        for groups, each in zip(self.groups, saved["groups"], strict=True):
            groups.restore(each)
        self.first_slots, self.table = saved["first_slots"], saved["table"]
        self.orders = {
            name: frozenset(tuple(order.to_pylist()) for order in orders)
            for name, orders in saved["orders"].items()
        }
        self.preferred = {n: tuple(o.to_pylist()) for n, o in saved.get("preferred", {}).items()}
        self._tabulate()
