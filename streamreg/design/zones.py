"""A model reads clocks and calendars in the time zone of its first data."""

from collections.abc import Iterable
from datetime import datetime

import pyarrow as pa

from streamreg.design.kinds import value_type
from streamreg.errors import DataError
from streamreg.formula import Expression
from streamreg.formula.expression import DATE_PARTS, Literal, Operation
from streamreg.sources import ArrowBatch

Zones = tuple[tuple[str, str], ...]
"""By column of timestamps, its zone; empty for none."""

_UTC = ("UTC", "Etc/UTC", "+00:00")


def zones_in(schema: pa.Schema, expressions: Iterable[Expression]) -> Zones:
    """Of the columns whose zone can change the value of one of the expressions."""
    columns = {column for each in expressions if _reads_clock(each) for column in each.columns}
    types = ((name, value_type(schema.field(name).type)) for name in sorted(columns))
    return tuple((name, stored.tz or "") for name, stored in types if pa.types.is_timestamp(stored))


def in_zones(batch: ArrowBatch, zones: Zones) -> pa.RecordBatch:
    """The same instants, to be read in the model's zones."""
    data = batch.data
    for name, zone in zones:
        if (index := data.schema.get_field_index(name)) < 0:
            continue
        stored = value_type(data.schema.field(index).type)
        if not pa.types.is_timestamp(stored) or (stored.tz or "") == zone:
            continue
        if not (zone and stored.tz) and (zone or stored.tz) not in _UTC:
            here, first = (f"the time zone {z}" if z else "no time zone" for z in (stored.tz, zone))
            raise DataError(
                f"Column {name!r} has {here} in {batch.start.file or 'this data'}, but had {first} "
                "in the model's first data, so its clock could be read in two ways. Convert it."
            )
        own, first_offset = fixed_offset(stored.tz), fixed_offset(zone)
        if own is not None and first_offset is not None and 0 < abs(own - first_offset) <= 3600:
            raise DataError(
                f"Column {name!r} is at {stored.tz} in {batch.start.file or 'this data'}, but at "
                f"{zone} in the model's first data, as after a change of clocks. Give all the data "
                "its zone, for CSV with --timezone (timezone= in sr.csv)."
            )
        column = data.column(index).cast(stored).view(pa.timestamp(stored.unit, zone or None))
        data = data.set_column(index, name, column)
    return data


def fixed_offset(zone: str | None) -> float | None:
    """Seconds ahead of UTC, or None for a place, whose clocks may change."""
    if not zone or zone[0] not in "+-":
        return 0 if zone in _UTC else None
    offset = datetime.strptime(zone, "%z").utcoffset()
    return None if offset is None else offset.total_seconds()


def _reads_clock(expression: Expression) -> bool:
    return any(
        node.operator in DATE_PARTS
        if isinstance(node, Operation)
        else isinstance(node, Literal) and isinstance(node.value, str)
        for node in expression.walk()
    )
