"""The sufficient statistics of each group of rows, for fits by group and for clustered errors.

A row's slots are the dense ones and those of its cell in each *set of levels*: each grouping of
categories, and a fixed effect. A product involves two sets at most. So for each pair of sets there
is a record for each group and pair of cells that have rows, and no record grows with the levels.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np

from streamreg.design import Batch, Design, Levels, drop_missing, grown
from streamreg.design.key_table import ALL, KeyTable
from streamreg.engine import Pass
from streamreg.kernels.compile import Codes, Floats, Integers
from streamreg.kernels.group_cells import Chosen, Side, add_slot_products
from streamreg.moments.moments import Counts, Moments
from streamreg.moments.records import Records
from streamreg.sources import ArrowBatch, Request
from streamreg.storage import checked, require

DENSE = -1
"""Beside the numbers of the sets of levels, it stands for the dense slots."""
_ROWS, _DROPPED, _WEIGHTLESS, _LOG_WEIGHTS = range(4)


class CellRecords:
    """A record for each group and combination of cells. With no sets, group g has record g."""

    def __init__(self, sets: tuple[int, ...], columns: int) -> None:
        self.sets, self.records, self._keys = sets, Records.zeros(columns), KeyTable()

    def copy(self) -> CellRecords:
        result = copy.copy(self)
        vars(result).update(records=self.records.copy(), _keys=self._keys.copy())
        return result

    @property
    def groups(self) -> Integers:
        return self._keys.keys[:, 0] if self.sets else np.arange(self.records.count)

    def cells(self, which: int) -> Integers:
        """By record, its cell in one of the sets."""
        return self._keys.keys[:, 1] >> 32 * self.sets.index(which) & 0xFFFF_FFFF

    def place(self, groups: Any, cells: Sequence[Any], keep: Any, count: int) -> Codes:
        """The record of each kept row, which is made if it is new. There are `count` groups."""
        if not self.sets:
            self.records.extend(count)
            return groups  # type: ignore[no-any-return]
        keys, codes = np.empty((len(groups), 2), np.int64), np.empty(len(groups), np.int32)
        keys[:, 0], keys[:, 1] = groups, cells[-1]
        if len(cells) > 1:
            keys[:, 1] = keys[:, 1] << 32 | cells[0]
        self._keys.add(keys, keep, codes)
        self.records.extend(self._keys.count)
        return codes

    def snapshot(self) -> dict[str, Any]:
        codes = np.array([self.groups, *map(self.cells, self.sets)]) if self.sets else None
        return {"codes": codes, **self.records.snapshot()}

    def restore(self, saved: Mapping[str, Any], groups: int, sizes: Sequence[int]) -> None:
        codes, count = [None], groups
        if self.sets:
            count, limits = len(saved["observations"]), [groups, *(sizes[s] for s in self.sets)]
            codes = checked(saved["codes"], (len(limits), count), "its cells", np.int64)
            require(((codes >= 0) & (codes < np.array(limits)[:, None])).all(), "its cells")
        self.place(codes[0], codes[1:], ALL, groups)
        require(self.records.count == count, "its cells, of which two are alike")
        self.records.restore(saved)


class GroupMoments(Pass):
    """A group is a combination of the values of some ids: by default, all the design's."""

    label = Moments.label

    def __init__(self, pooled: Moments, ids: Sequence[str] = ()) -> None:
        self.pooled, design = pooled, pooled.design
        """Of all groups together. It checks and counts the rows, and numbers cells and slots."""
        self.levels, sets = Levels(ids or design.rules.ids), range(len(pooled.slots.levels))
        pairs = combinations(sets, min(len(sets), 2))
        self.tables = [CellRecords(pair, len(design.products)) for pair in pairs]
        self._tallies = np.zeros((0, 4))
        """By group, the counts that its records do not give. Groups past its end have none."""

    @property
    def design(self) -> Design:
        return self.pooled.design

    @property
    def counts(self) -> Counts:
        return self.pooled.counts

    @property
    def request(self) -> Request:
        return replace(self.design.sparse_request(), batches="long")

    @property
    def nbytes(self) -> int:
        records = [table.records for table in self.tables]
        return self.pooled.nbytes + sum(each.nbytes for each in records) + records[0].copied_bytes

    @property
    def saved_bytes(self) -> int:
        return self.pooled.saved_bytes + sum(table.records.nbytes for table in self.tables)

    def fresh(self) -> GroupMoments:
        return GroupMoments(self.pooled.fresh(), self.levels.names)

    def copy(self) -> GroupMoments:
        result = copy.copy(self)
        vars(result).update(pooled=self.pooled.copy(), _tallies=self._tallies.copy())
        result.levels, result.tables = self.levels.copy(), [each.copy() for each in self.tables]
        return result

    disposable = copy

    def update(self, arrow: ArrowBatch) -> None:
        self.pooled.add(batch := self.design.read(arrow))
        groups = self._encode(batch)
        for table in self.tables:
            cells = [batch.codes[each] for each in table.sets]
            codes = table.place(groups, cells, batch.keep, self.levels.count)
            if batch.keep.any():
                table.records.add(batch, codes, self.design.rules.frequency, self.pooled.origin)

    def _encode(self, batch: Batch) -> Codes:
        """Every row that passes `where` names its group, so that one with no usable row shows."""
        labels = [batch.data.column(name) for name in self.levels.names]
        named = np.ones(len(batch), bool) if batch.matches is None else batch.matches.copy()
        for column in labels:
            drop_missing(named, column)
        codes, keep = np.empty(len(named), np.int32), batch.keep
        self.levels.encode(labels, named, batch.start, codes)
        if len(dropped := np.flatnonzero(named & ~keep)):
            self._tally(_DROPPED, codes[dropped], 1.0)
            if batch.weightless:
                self._tally(_WEIGHTLESS, codes[dropped], 1.0 * (batch.weights[dropped] == 0))
        if self.design.rules.frequency:
            self._tally(_ROWS, codes[keep], 1.0)
        elif len(batch.weights):
            self._tally(_LOG_WEIGHTS, codes[keep], np.log(batch.weights[keep]))
        return codes

    def _tally(self, column: int, groups: Codes, values: Floats | float) -> None:
        self._tallies = grown(self._tallies, self.levels.count)
        np.add.at(self._tallies[:, column], groups, values)

    def merge(self, later: GroupMoments) -> None:
        self.pooled.merge(later.pooled)
        groups, sets = self.levels.merge(later.levels), self.pooled.slots.levels
        codes = list(map(Levels.merge, sets, later.pooled.slots.levels))
        for mine, theirs in zip(self.tables, later.tables, strict=True):
            cells = [codes[each][theirs.cells(each)] for each in mine.sets]
            places = mine.place(groups[theirs.groups], cells, ALL, self.levels.count)
            mine.records.merge(theirs.records, places)
        if len(tallies := later._tallies[: len(groups)]):
            self._tallies = grown(self._tallies, self.levels.count)
            self._tallies[groups[: len(tallies)]] += tallies

    def discount(self, factor: float) -> None:
        self.pooled.discount(factor)
        for table in self.tables:
            table.records.discount(factor, self.design.rules.frequency)
        if not self.design.rules.frequency:
            groups = np.arange(self.levels.count, dtype=np.int32)
            self._tally(_LOG_WEIGHTS, groups, self.observations * math.log(factor))

    @property
    def observations(self) -> Floats:
        """By group."""
        first = self.tables[0]
        sums = np.bincount(first.groups, first.records.observations, self.levels.count)
        return sums.astype(np.float64)

    def blocks(self) -> Iterator[tuple[CellRecords, int, int]]:
        """Each ordered pair of sets, DENSE included, with a table that has their products."""
        for left, right in product(range(DENSE, len(self.pooled.slots.levels)), repeat=2):
            yield self.table_of(left, right), left, right

    def table_of(self, *sets: int) -> CellRecords:
        return next(table for table in self.tables if {*sets} <= {DENSE, *table.sets})

    def side(self, table: CellRecords, which: int, rows: Integers) -> Side:
        """The slots of a set for some records. The levels of a fixed effect follow all slots."""
        slots = self.pooled.slots
        if which == DENSE:
            return Side(np.arange(table.records.columns), np.zeros(len(rows), np.int64))
        cells = table.cells(which)[rows]
        if which >= len(slots.first_slots):
            return Side(np.zeros(1, np.int64), len(slots) + cells)
        return Side(np.array(self.design.groupings[which].columns), slots.first_slots[which][cells])

    def by_slot(self, groups: Integers) -> Records:
        """For each of some distinct groups, a record of the products among all slots."""
        dense, first = self.pooled.slots.table[:, 0], self.tables[0]
        result, place = Records.zeros(len(dense), len(groups)), np.full(self.levels.count, -1)
        place[groups] = np.arange(len(groups))
        rows = {table: np.flatnonzero(place[table.groups] >= 0) for table in self.tables}
        own = rows[first][np.argsort(first.records.sums[0, rows[first], 0])]
        origins = np.zeros((len(groups), first.records.columns))
        origins[place[first.groups[own]], 1:] = first.records.origins[own]  # of the heaviest
        result.origins[:] = origins[:, dense[1:]]
        np.add.at(result.observations, place[first.groups[own]], first.records.observations[own])
        for table, *sets in self.blocks():
            targets = place[table.groups[rows[table]]]
            left, right = (self.side(table, each, rows[table]) for each in sets)
            given = chosen(table.records, rows[table], origins[targets]), left, right
            add_slot_products(*given, targets, len(dense), result.table)
        return result

    def of_group(self, group: int) -> Moments:
        """As if the group's rows had been read alone. It must have some."""
        tables = map(self.table_of, sets := range(len(self.pooled.slots.levels)))
        cells = [
            np.unique(t.cells(s)[t.groups == group]) for t, s in zip(tables, sets, strict=True)
        ]
        slots, places = self.pooled.slots.only(cells)
        record, first = self.by_slot(np.array([group])), self.tables[0]
        moments = Moments(self.design, slots=slots)
        later, earlier = np.maximum.outer(places, places), np.minimum.outer(places, places)
        sums = record.sums[:, 0, later * (later + 1) // 2 + earlier]
        moments.matrix[:, : len(places), : len(places)] = sums
        moments.origin[1:] = record.origins[0, : len(moments.origin) - 1]
        least, greatest = first.records.extents[:, first.groups == group]
        moments.extent[:, 1:] = least.min(axis=0), greatest.max(axis=0)
        tally = self._tallies[group].tolist() if group < len(self._tallies) else [0.0] * 4
        observations = record.observations.item(0)
        rows = tally[_ROWS] if self.design.rules.frequency else observations
        left_out = int(tally[_DROPPED]), 0, int(tally[_WEIGHTLESS])
        moments.counts = Counts(int(rows), observations, *left_out, tally[_LOG_WEIGHTS])
        moments.rounding = self.pooled.rounding
        return moments

    def snapshot(self) -> dict[str, Any]:
        groups = {
            "levels": self.levels.snapshot(),
            "tallies": self._tallies[: self.levels.count],
            "tables": [table.snapshot() for table in self.tables],
        }
        return {**self.pooled.snapshot(), "by_group": groups}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.pooled.restore(saved)
        saved = saved["by_group"]
        self.levels.restore(saved["levels"])
        shape = min(len(saved["tallies"]), self.levels.count), 4
        self._tallies = checked(saved["tallies"], shape, "the counts of its groups")
        sizes = [levels.count for levels in self.pooled.slots.levels]
        for table, each in zip(self.tables, saved["tables"], strict=True):
            table.restore(each, self.levels.count, sizes)
            total = table.records.observations.sum()
            require(math.isclose(total, self.counts.observations), "the counts of its groups")


Sums = Moments | GroupMoments
"""What a state may hold."""


def chosen(records: Records, rows: Integers, origins: Floats) -> Chosen:
    return Chosen(records.table, rows, origins, np.empty(records.table.shape[1]))
