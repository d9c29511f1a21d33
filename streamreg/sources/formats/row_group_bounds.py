"""Ruling out Parquet row groups by their statistics."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.sources.arrays import TICKS_A_SECOND
from streamreg.sources.base import Request
from streamreg.sources.columns import Selection, leaf_fields

_PLAIN_TYPES = (pa.bool_(), pa.float32(), pa.float64(), pa.string(), pa.large_string())


def matching_row_groups(
    file: pq.ParquetFile, request: Request, selection: Selection
) -> Callable[[int], bool]:
    """A test of whether the row group of some index may hold rows that the filter keeps."""
    may_match, footer = request.may_match, file.metadata
    if may_match is None:
        return lambda index: True
    leaf_of = {footer.schema.column(leaf).path: leaf for leaf in range(footer.num_columns)}
    type_of = {field.name: field.type for field in leaf_fields(file.schema_arrow)}
    watched = [
        (name, leaf_of[stored], type_of[stored])
        for name, stored in zip(selection.names, selection.stored, strict=True)
        if name in request.filter_columns and stored in leaf_of
    ]

    def matches(index: int) -> bool:
        group = footer.row_group(index)
        bounds = {
            name: extremes
            for name, leaf, kind in watched
            if (extremes := _extremes(group.column(leaf).statistics, kind))
        }
        return not bounds or may_match(bounds)

    return matches


def _extremes(statistics: Any, kind: pa.DataType) -> tuple[Any, Any] | None:
    """Bounds on the values that are neither null nor NaN."""
    if statistics is None or not statistics.has_min_max:
        return None
    if pa.types.is_dictionary(kind):
        if kind.ordered:
            return None
        kind = kind.value_type
    try:
        if pa.types.is_timestamp(kind):
            epoch = datetime(1970, 1, 1, tzinfo=UTC if kind.tz else None)
            ticks = TICKS_A_SECOND[kind.unit]
            low = epoch + timedelta(microseconds=statistics.min_raw * 10**6 // ticks)
            high = epoch - timedelta(microseconds=-statistics.max_raw * 10**6 // ticks)
            return low, high
        if pa.types.is_date32(kind):
            days = statistics.min_raw, statistics.max_raw
            return date(1970, 1, 1) + timedelta(days[0]), date(1970, 1, 1) + timedelta(days[1])
        if pa.types.is_integer(kind) or kind in _PLAIN_TYPES:
            # Some writers store NaN as a bound, which fails this comparison.
            return (statistics.min, statistics.max) if statistics.min <= statistics.max else None
    except (OverflowError, UnicodeDecodeError):  # Past the year 9999, or cut inside a character.
        pass
    return None
