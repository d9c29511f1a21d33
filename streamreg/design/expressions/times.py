"""Times: reading them from text, adding them, and taking their calendar parts."""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.design.expressions.vectors import (
    DAY,
    NANOS,
    Kind,
    Numbers,
    Times,
    Unsuitable,
    Vector,
    as_numbers,
    describe,
    every,
)
from streamreg.sources.arrays import from_numpy, values_view

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CLOCK_PARTS = {"hour": (3600, 24), "minute": (60, 60), "second": (1, 60)}
_EPOCH_WEEKDAY = 3  # a Thursday
_LAST_YEARS = np.arange("2025", "2037", dtype="M8[Y]")  # enough for March to start on any weekday
_TABLE_END = int(np.datetime64("2037", "s").astype(np.int64))


def epoch_nanos(moment: datetime) -> int:
    """Nanoseconds since 1970. A time with no zone counts as UTC."""
    elapsed = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH
    return elapsed // timedelta(microseconds=1) * 1000


def parse_instant(text: str, zone: tzinfo = UTC) -> int:
    """Nanoseconds since 1970 of an ISO time, which is in `zone` unless it gives its offset."""
    moment = datetime.fromisoformat(text)
    finer = re.search(r"[.,]\d{6}(\d{1,3})", text)  # than datetime keeps
    extra = int(finer[1].ljust(3, "0")) if finer else 0
    return epoch_nanos(moment if moment.tzinfo else moment.replace(tzinfo=zone)) + extra


def time_like(other: Times, text: str) -> Times:
    """The time that `text` stands for beside `other`."""
    if other.kind is Kind.DURATION:
        raise Unsuitable("a duration goes with a number of seconds, not with text")
    try:
        if other.kind is Kind.CLOCK:
            total = epoch_nanos(datetime.combine(date(1970, 1, 1), time.fromisoformat(text)))
        else:
            total = parse_instant(text, _zone(other.zone))
    except ValueError:
        example = "2024-01-31' or '2024-01-31 09:30:00" if other.is_instant else "09:30:00"
        raise Unsuitable(f"{text!r} is not an ISO time such as '{example}'") from None
    seconds, nanos = divmod(total, NANOS)
    has_clock = other.kind is Kind.DATE and total % (DAY * NANOS)
    kind = Kind.TIMESTAMP if has_clock else other.kind
    return Times(kind, np.array([seconds], np.int64), np.array([nanos], np.int64))


def shift(operator: str, left: Times, right: Times) -> Vector:
    """The exact sum or difference of two times."""
    if right.is_instant and left.is_instant != (operator == "-"):
        raise Unsuitable(f"{describe(left)} {operator} {describe(right)} has no meaning")
    ufunc = np.add if operator == "+" else np.subtract
    nanos = ufunc(left.nanos, right.nanos)
    carry = nanos // NANOS
    seconds = ufunc(left.seconds, right.seconds) + carry
    valid = every(left.valid, right.valid)
    if left.kind is right.kind is Kind.DATE:
        return Numbers(seconds // DAY, valid)
    kind = Kind.TIMESTAMP if left.is_instant != right.is_instant else Kind.DURATION
    return Times(kind, seconds, nanos - carry * NANOS, valid, left.zone or right.zone)


def seconds_from(times: Times, origin: int) -> Numbers:
    """Seconds since a whole second, with the digits that converting first would lose."""
    return as_numbers(Times(Kind.DURATION, times.seconds - origin, times.nanos, times.valid))


def date_part(part: str, vector: Vector) -> Numbers:
    if not isinstance(vector, Times) or not (
        vector.is_instant or (vector.kind is Kind.CLOCK and part in _CLOCK_PARTS)
    ):
        raise Unsuitable(f"it needs a date or a timestamp, not {describe(vector)}")
    seconds = wall_clock(vector)
    if part in _CLOCK_PARTS:
        length, count = _CLOCK_PARTS[part]
        return Numbers(seconds // length % count, vector.valid)
    return Numbers(_calendar_part(part, seconds // DAY), vector.valid)


def _calendar_part(part: str, days: NDArray[np.int64]) -> NDArray[np.int64]:
    if part == "weekday":
        return (days + _EPOCH_WEEKDAY) % 7
    periods = days.view("M8[D]").astype("M8[Y]" if part in ("year", "dayofyear") else "M8[M]")
    if part in ("day", "dayofyear"):
        return days - periods.astype("M8[D]").view(np.int64) + 1
    count = periods.view(np.int64)
    return count + 1970 if part == "year" else count % 12 // (3 if part == "quarter" else 1) + 1


def wall_clock(times: Times) -> NDArray[np.int64]:
    offset = _zone(times.zone).utcoffset(None)
    if offset is not None:
        return times.seconds + offset // timedelta(seconds=1)
    import pyarrow.compute as pc

    moved = _moved_into_table(times.seconds)
    local = pc.local_timestamp(from_numpy(moved).view(pa.timestamp("s", times.zone)))
    wall: NDArray[np.int64] = values_view(local, np.int64)
    return wall + (times.seconds - moved)


def _moved_into_table(seconds: NDArray[np.int64]) -> NDArray[np.int64]:
    """Arrow knows no daylight saving after 2037, so later times go to a year like theirs."""
    if seconds.max(initial=0) < _TABLE_END:
        return seconds
    years = seconds.view("M8[s]").astype("M8[Y]")
    # Clocks change on weekdays of March to November, so 1 March decides what a year is like.
    marches = [
        (each.astype("M8[M]") + 2).astype("M8[D]").view(np.int64) for each in (years, _LAST_YEARS)
    ]
    by_weekday = np.zeros(7, np.int64)
    by_weekday[marches[1] % 7] = marches[1]
    moved = seconds - (marches[0] - by_weekday[marches[0] % 7]) * DAY
    return np.where(seconds < _TABLE_END, seconds, moved)


def _zone(name: str | None) -> tzinfo:
    if not name or name == "UTC":
        return UTC
    try:
        if name[0] in "+-":
            return datetime.strptime(name, "%z").tzinfo or UTC
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError):
        raise Unsuitable(f"the time zone {name!r} is unknown") from None
