"""Dates and times: ISO 8601, and other spellings where only one reading fits."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.sources.arrays import from_numpy
from streamreg.sources.text.cells import BadCell, Kind, cast_cells, count, matching, nulled
from streamreg.sources.text.options import Options, option

_ISO_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]*\.?"
_DATE_LIKE = (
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
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_TIME_DIRECTIVES = ("%H", "%I", "%M", "%S", "%X", "%c")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def date_like(cells: pa.Array) -> pa.Array:
    return matching(cells, _DATE_LIKE)


def iso_dates(cells: pa.Array, options: Options) -> IsoDates | None:
    """The kind for distinct `cells` if most of them are ISO dates or times."""
    if 2 * count(matching(cells, f"{_ISO_DATE}(?:[ T][0-9]{{2}}:[^APap]*)?")) < len(cells):
        return None
    if not count(matching(cells, f"{_ISO_DATE}[ T].*")):
        return IsoDates(options, pa.date32())
    unit = "ns" if count(matching(cells, r".*\.[0-9]{7}.*")) else "us"
    zoned = count(matching(cells, ".*:.*(?:Z|UTC|[-+][0-9:]+)"))
    return IsoDates(options, pa.timestamp(unit, "UTC" if zoned else None))


def given_dates(cells: pa.Array, options: Options) -> SpelledDates | None:
    """The kind for distinct `cells` if most of the first few have the format that was given."""
    if options.date_format is None:
        return None
    texts = cells[:20].to_pylist()
    fitting = sum(_parse(text, options.date_format) is not None for text in texts)
    return SpelledDates(options, (options.date_format,)) if 2 * fitting >= len(texts) else None


def other_dates(cells: pa.Array, options: Options) -> Kind:
    if options.date_format:
        return SpelledDates(options, (options.date_format,))
    examples = cells.filter(date_like(cells))[:1].to_pylist()
    formats = (day + time for day in _DATE_FORMATS for time in _TIME_FORMATS)
    fitting = tuple(form for form in formats if any(_parse(text, form) for text in examples))
    return SpelledDates(options, fitting).refined(cells)


@dataclass(frozen=True)
class IsoDates(Kind):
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
class SpelledDates(Kind):
    """Read by Python, once for each distinct cell: Arrow's strptime takes 31 February for March."""

    formats: tuple[str, ...]
    """Those that fit all the cells seen so far."""

    @property
    def type(self) -> pa.DataType:
        form = "".join(self.formats)
        if not any(directive in form for directive in _TIME_DIRECTIVES):
            return pa.date32()
        return pa.timestamp("us", "UTC" if "%z" in form else None)

    @property
    def is_open(self) -> bool:
        # A month's name fits two formats in May, but they never disagree.
        return len(self.formats) > 1 and "%m" in self.formats[0]

    def refined(self, cells: pa.Array) -> Kind:
        kind = self
        # The first ten characters hold the date, and one cell of each date is enough.
        for text in {text[:10]: text for text in self._distinct(cells)}.values():
            if not kind.is_open:
                break
            if fitting := tuple(form for form in kind.formats if _parse(text, form)):
                kind = replace(kind, formats=fitting)
        return kind

    def read(self, cells: pa.Array) -> pa.Array:
        cells = self.present(cells)
        texts = cells.to_pylist()
        is_date = self.type == pa.date32()
        unit = timedelta(days=1) if is_date else timedelta(microseconds=1)
        values = np.zeros(len(texts), np.int32 if is_date else np.int64)
        for index, text in enumerate(texts):
            if text is not None:
                readings = {moment for form in self.formats if (moment := _parse(text, form))}
                if len(readings) != 1:
                    raise BadCell(index, self._problem(ambiguous=bool(readings)))
                values[index] = (readings.pop() - _EPOCH) // unit
        return nulled(from_numpy(values), cells.is_null()).view(self.type)

    def _distinct(self, cells: pa.Array) -> list[str]:
        return list(self.present(cells).drop_null().unique().to_pylist())

    def _problem(self, ambiguous: bool) -> str:
        formats = " or ".join(map(repr, self.formats))
        if ambiguous:
            return (
                "could have the day or the month first, and nothing in the column shows which. "
                f"Pass {option('date_format')} as {formats}."
            )
        if not formats:
            return f"has no certain reading as a date. Pass {option('date_format')}."
        return f"is not a date like {formats}. Pass {option('date_format')}. {self.if_missing()}"


def _parse(text: str, form: str) -> datetime | None:
    try:
        moment = datetime.strptime(text, form)
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
