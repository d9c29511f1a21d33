"""Deciding from its first cells, and from what it is for, how a column is read."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from streamreg.sources.base import Use
from streamreg.sources.text.cells import (
    DISTINCT_TEXT,
    BadCell,
    CellType,
    cleaned,
    count,
    matching,
    missing_spellings,
    refuse,
)
from streamreg.sources.text.dates import (
    clock_like,
    date_like,
    given_dates,
    in_own_zone,
    iso_dates,
    other_dates,
    times_of_day,
)
from streamreg.sources.text.numbers import (
    NumberCells,
    NumberLabels,
    flagged_like,
    has_long_integers,
    number_like,
)
from streamreg.sources.text.options import Options, option

_BOOLEAN = "(?i:true|false)"


@dataclass(frozen=True)
class Words(CellType):
    guessed: bool = False
    """Whether it is text only because its first cells were."""

    @property
    def type(self) -> pa.DataType:
        return DISTINCT_TEXT

    def read(self, cells: pa.Array) -> pa.Array:
        cells = cleaned(cells, missing_spellings(self.options, among_words=True))
        if self.guessed and (numbers := number_like(cells)).true_count > numbers.false_count:
            refuse(
                numbers,
                "is one of many numbers, though the column starts with words. If those stand for "
                f"missing values, pass {option('na')}. If it is a category, put it in C().",
            )
        return cells.dictionary_encode()


@dataclass(frozen=True)
class Booleans(CellType):
    @property
    def type(self) -> pa.DataType:
        return pa.bool_()

    def read(self, cells: pa.Array) -> pa.Array:
        cells = self.present(cells)
        refuse(pc.invert(matching(cells, _BOOLEAN)), f"is not true or false. {self.if_missing()}")
        return matching(cells, "(?i:true)")


@dataclass(frozen=True)
class Unseen(CellType):
    """A column that has been empty so far."""

    use: Use

    @property
    def is_open(self) -> bool:
        return True

    @property
    def type(self) -> pa.DataType:
        return self.assumed().type

    def assumed(self) -> CellType:
        return Words(self.options) if self.use is Use.LABEL else NumberCells(self.options)

    def refined(self, cells: pa.Array) -> CellType:
        present = self.present(cells).drop_null()
        if not len(present):
            return self
        if self.use is Use.LABEL:
            distinct = present.unique()
            return confirmed(_label_kind(distinct, self.options), distinct)
        kind = _value_kind(present, self.use, self.options)
        return in_own_zone(kind, present[0].as_py(), self.use is Use.CLOCK)

    def read(self, cells: pa.Array) -> pa.Array:
        return self.assumed().read(cells)


def confirmed(kind: CellType, cells: pa.Array) -> CellType:
    """The kind of a category or id, or text if these cells do not fit it."""
    if isinstance(kind, Words):
        return kind
    distinct = kind.present(cells).drop_null().unique()
    try:
        if not isinstance(kind, NumberLabels):
            kind.read(distinct)
            return kind
        values = kind.numbers(distinct)
    except BadCell:
        return Words(kind.options)
    # 1 and 1.0 are one number, but 1.1 beside 1.10 shows that they are codes.
    fractions = values.filter(matching(distinct, ".*[.,]0*[1-9][0-9]*")).drop_null()
    if len(fractions.unique()) < len(fractions):
        return Words(kind.options)
    return NumberLabels(kind.options, whole=values.type == pa.int64())


def _label_kind(distinct: pa.Array, options: Options) -> CellType:
    if not matching(distinct, _BOOLEAN).false_count:
        return Booleans(options)
    return given_dates(distinct, options) or iso_dates(distinct, options) or NumberLabels(options)


def _value_kind(cells: pa.Array, use: Use, options: Options) -> CellType:
    distinct = cells.unique()

    def prevails(test: Callable[[pa.Array], pa.Array]) -> bool:
        """In half the distinct cells or in half of all, so that stray words do not decide."""
        return any(2 * count(test(some)) >= len(some) for some in (distinct, cells))

    if kind := given_dates(distinct, options):
        return kind
    with suppress(pa.ArrowInvalid):
        return _numbers(distinct, distinct.cast(pa.float64()), options)
    if prevails(date_like):
        dates = distinct.filter(date_like(distinct))
        return iso_dates(dates, options) or other_dates(dates, options)
    if prevails(clock_like):
        return times_of_day(options)
    # Beside plain numbers, 12b and <5 are numbers too. Alone they may be grades or ranges.
    if prevails(flagged_like if count(number_like(distinct)) else number_like):
        return NumberCells(options)
    if not matching(distinct, _BOOLEAN).false_count:
        return Booleans(options)
    return NumberCells(options) if use is not Use.VALUE else Words(options, guessed=True)


def _numbers(cells: pa.Array, values: pa.Array, options: Options) -> NumberCells:
    exact = has_long_integers(values) and NumberCells.integers(cells) is not None
    return NumberCells(options, long_integers=exact)
