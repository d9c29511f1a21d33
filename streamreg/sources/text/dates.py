"""Dates and times: ISO 8601, and other spellings where only one reading fits."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.sources.arrays import from_numpy
from streamreg.sources.text.cells import (
    DISTINCT_TEXT,
    BadCell,
    CellType,
    cast_cells,
    half_match,
    matching,
    nulled,
    refuse,
)
from streamreg.sources.text.options import Options, option

_ISO_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]*\.?"
DATE_LIKE = (
    "(?:[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}"
    "|[0-9]{1,2}[-/][0-9]{1,2}[-/][0-9]{2}(?:[0-9]{2})?"
    r"|[0-9]{1,2}\.[0-9]{1,2}\.[0-9]{4}|[0-9]{2}\.[0-9]{2}\.[0-9]{2}"
    f"|[0-9]{{1,2}}[- ]{_MONTH}[- ][0-9]{{2,4}}|{_MONTH} [0-9]{{1,2}},? [0-9]{{4}})"
    "(?:,?[ T][0-9]{1,2}:.*)?"
)
# No year of two digits is among these, because its century would be a guess.
_DATE_FORMATS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y.%m.%d"),
    *("%Y-%m-%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
)
CLOCK_LIKE = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?: ?(?i:[AP]M))?"
CLOCK_FORMATS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p")
_TIME_FORMATS = ("", *(f" {form}" for form in CLOCK_FORMATS))
_BEFORE_OFFSET = "[^:]*:[^-+]*"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNDATED = datetime(1900, 1, 1, tzinfo=UTC)
"""The day that strptime gives a time of day."""


def in_own_zone(instants: CellType, first: str, reads_clock: bool) -> CellType:
    """Times with offsets keep the clock that they are written in, which `first` shows."""
    if getattr(instants.type, "tz", None) is None:
        return instants
    found = re.match(f"{_BEFORE_OFFSET}([-+][01][0-9]):?([0-5][0-9])?", first)
    offset = f"{found[1]}:{found[2] or '00'}" if found else "+00:00"
    is_strict = reads_clock and instants.options.timezone is None
    return ZonedTimes(
        instants.options, instants, "+00:00" if offset == "-00:00" else offset, is_strict
    )


def iso_dates(cells: pa.Array, options: Options) -> IsoDates | None:
    """The cell type for distinct `cells` if most of them are ISO dates or times."""
    if not half_match(cells, f"{_ISO_DATE}(?:[ T][0-9]{{2}}:[^APap]*)?"):
        return None
    if not matching(cells, f"{_ISO_DATE}[ T].*").true_count:
        return IsoDates(options, pa.date32())
    unit = "ns" if matching(cells, r".*\.[0-9]{7}.*").true_count else "us"
    zoned = matching(cells, ".*:.*(?:Z|UTC|[-+][0-9:]+)").true_count
    return IsoDates(options, pa.timestamp(unit, "UTC" if zoned else None))


def given_dates(cells: pa.Array, options: Options) -> SpelledDates | None:
    """The cell type for distinct `cells` if most of the first few have the given format."""
    if options.date_format is None:
        return None
    texts = cells[:20].to_pylist()
    fitting = sum(_parse(text, options.date_format) is not None for text in texts)
    return SpelledDates(options, (options.date_format,)) if 2 * fitting >= len(texts) else None


def other_dates(cells: pa.Array, options: Options) -> CellType:
    """The cell type for distinct `cells` that look like dates, but not ISO ones."""
    if options.date_format:
        return SpelledDates(options, (options.date_format,))
    examples = cells[:1].to_pylist()
    formats = (day + time for day in _DATE_FORMATS for time in _TIME_FORMATS)
    fitting = tuple(form for form in formats if any(_parse(text, form) for text in examples))
    return SpelledDates(options, fitting).refined(cells)


@dataclass(frozen=True)
class IsoDates(CellType):
    stored: pa.DataType

    @property
    def type(self) -> pa.DataType:
        return self.stored

    @property
    def parsed_as(self) -> pa.DataType:
        return self.stored

    def read(self, cells: pa.Array) -> pa.Array:
        cells = pc.replace_substring_regex(self.present(cells), " ?UTC$", "Z")
        what = "date" if self.stored == pa.date32() else "time"
        problem = f"is not an ISO {what} like the column's first cells. {self.if_missing()}"
        return cast_cells(cells, self.stored, problem)


@dataclass(frozen=True)
class ZonedTimes(CellType):
    """In the zone that was given, or else at the offset of the first."""

    instants: CellType
    offset: str
    is_strict: bool
    """Whether a time with another offset is an error."""

    @property
    def type(self) -> pa.DataType:
        own = "UTC" if self.offset == "+00:00" else self.offset
        return pa.timestamp(self.instants.type.unit, self.options.timezone or own)

    @property
    def parsed_as(self) -> pa.DataType:
        if not isinstance(self.instants, IsoDates):
            return DISTINCT_TEXT
        return pa.string() if self.is_strict else self.type

    def read(self, cells: pa.Array) -> pa.Array:
        values = self.instants.read(cells).view(self.type)
        if self.is_strict:
            hours, minutes = self.offset[1:].split(":")
            ending = f"{hours}(?::?{minutes}){'?' * (minutes == '00')}(?: .*)?"
            ending = (
                f"(?:[-+]{ending})?" if self.type.tz == "UTC" else f"[{self.offset[0]}]{ending}"
            )
            refuse(
                pc.invert(matching(self.present(cells), _BEFORE_OFFSET + ending)),
                f"has another offset than the column's first time ({self.offset}), so hours and "
                f"days have no one clock. Pass {option('timezone')}, such as 'Europe/Paris'.",
            )
        return values


@dataclass(frozen=True)
class SpelledDates(CellType):
    """Read by Python, once for each distinct cell: Arrow's strptime takes 31 February for March."""

    formats: tuple[str, ...]
    """Those that fit all the cells seen so far."""

    @property
    def type(self) -> pa.DataType:
        form = "".join(self.formats)
        if not re.search("%[HIMSXc]", form):
            return pa.date32()
        if not re.search("%[YyGmbBdjxcz]", form):
            return pa.time64("us")
        return pa.timestamp("us", "UTC" if "%z" in form else None)

    @property
    def parsed_as(self) -> pa.DataType:
        return self.type if self.formats == CLOCK_FORMATS else DISTINCT_TEXT

    @property
    def is_undecided(self) -> bool:
        # A month's name fits two formats in May, but they never disagree.
        return len(self.formats) > 1 and "%m" in self.formats[0]

    def refined(self, cells: pa.Array) -> CellType:
        narrowed = self
        # The first ten characters hold the date, and one cell of each date is enough.
        distinct = self.present(cells).drop_null().unique().to_pylist()
        for text in {text[:10]: text for text in distinct}.values():
            if not narrowed.is_undecided:
                break
            if fitting := tuple(form for form in narrowed.formats if _parse(text, form)):
                narrowed = replace(narrowed, formats=fitting)
        return narrowed

    def read(self, cells: pa.Array) -> pa.Array:
        cells = self.present(cells)
        texts = cells.to_pylist()
        is_date = self.type == pa.date32()
        unit = timedelta(days=1) if is_date else timedelta(microseconds=1)
        origin = _UNDATED if pa.types.is_time(self.type) else _EPOCH
        values = np.zeros(len(texts), np.int32 if is_date else np.int64)
        for index, text in enumerate(texts):
            if text is not None:
                readings = {moment for form in self.formats if (moment := _parse(text, form))}
                if len(readings) != 1:
                    raise BadCell(index, self._problem(ambiguous=bool(readings)))
                values[index] = (readings.pop() - origin) // unit
        return nulled(from_numpy(values), cells.is_null()).view(self.type)

    def _problem(self, ambiguous: bool) -> str:
        formats = " or ".join(map(repr, self.formats))
        if ambiguous:
            return (
                "could have the day or the month first, and nothing in the column shows which. "
                f"Pass {option('date_format')} as {formats}."
            )
        if self.formats == CLOCK_FORMATS:
            return f"is not a time of day. If it is a category, put it in C(). {self.if_missing()}"
        if not formats:
            return f"has no certain reading as a date. Pass {option('date_format')}."
        return f"is not a date like {formats}. Pass {option('date_format')}. {self.if_missing()}"


def _parse(text: str, form: str) -> datetime | None:
    try:
        moment = datetime.strptime(text, form)
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
