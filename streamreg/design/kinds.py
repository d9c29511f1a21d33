"""What the values of an Arrow type are to a regression, and how kernels read them."""

from functools import cache
from typing import NamedTuple

import pyarrow as pa

from streamreg.design.expressions.vectors import FLOAT_ROUNDING, Kind
from streamreg.errors import DataError
from streamreg.kernels import inputs
from streamreg.sources.arrays import TICKS_A_SECOND

UNITS = {
    Kind.TIMESTAMP: "seconds since 1970-01-01 UTC",
    Kind.DATE: "days since 1970-01-01",
    Kind.DURATION: "seconds",
    Kind.CLOCK: "seconds since midnight",
}

_TEXT_TYPES = frozenset(
    {pa.string(), pa.large_string(), pa.string_view(), pa.uuid()}
    | {pa.binary(), pa.large_binary(), pa.binary_view()}
)
_MILLISECONDS_A_DAY = 86_400_000
_MOST_DECIMALS = 18

FLOAT64_ROUNDING = FLOAT_ROUNDING[8]


class Storage(NamedTuple):
    cast: pa.DataType | None
    """The type to convert to first, if kernels cannot read this one."""
    format: int
    """One of those in `kernels.inputs`."""
    divisor: int = 1
    rounding: float = 0.0
    """The relative error with which the type stores a value."""


def value_type(stored: pa.DataType) -> pa.DataType:
    return stored.value_type if pa.types.is_dictionary(stored) else stored


def kind_of(stored: pa.DataType, name: str) -> Kind:
    stored, types = value_type(stored), pa.types
    if stored in _TEXT_TYPES or types.is_fixed_size_binary(stored):
        return Kind.CATEGORY
    for kind, tests in (
        (Kind.NUMBER, (types.is_floating, types.is_integer, types.is_decimal)),
        (Kind.NUMBER, (types.is_boolean, types.is_null)),
        (Kind.TIMESTAMP, (types.is_timestamp,)),
        (Kind.DATE, (types.is_date,)),
        (Kind.DURATION, (types.is_duration,)),
        (Kind.CLOCK, (types.is_time,)),
    ):
        if any(test(stored) for test in tests):
            return kind
    raise DataError(f"Column {name!r} has type {stored}, which is neither numbers nor categories.")


@cache
def storage_of(stored: pa.DataType) -> Storage:
    """For any type whose kind is not CATEGORY."""
    types = pa.types
    if types.is_dictionary(stored):
        values = storage_of(stored.value_type)
        return values._replace(cast=values.cast or stored.value_type)
    if types.is_float64(stored):
        return Storage(None, inputs.FLOAT64, rounding=FLOAT64_ROUNDING)
    if types.is_float32(stored):
        return Storage(None, inputs.FLOAT32, rounding=FLOAT_ROUNDING[4])
    if types.is_float16(stored):
        return Storage(pa.float32(), inputs.FLOAT32, rounding=FLOAT_ROUNDING[2])
    if types.is_boolean(stored):
        return Storage(None, inputs.BOOLEAN)
    if types.is_int32(stored) or types.is_date32(stored):
        return Storage(None, inputs.INT32)
    if types.is_int64(stored):
        return Storage(None, inputs.INT64)
    if types.is_uint64(stored):
        return Storage(pa.decimal128(20), inputs.INT128)
    if types.is_uint32(stored):
        return Storage(pa.int64(), inputs.INT64)
    if types.is_integer(stored) or types.is_null(stored):
        return Storage(pa.int32(), inputs.INT32)
    if types.is_date64(stored):
        return Storage(None, inputs.INT64, _MILLISECONDS_A_DAY)
    if types.is_time32(stored):
        return Storage(pa.time64("us"), inputs.INT64, TICKS_A_SECOND["us"])
    if not types.is_decimal(stored):
        return Storage(None, inputs.INT64, TICKS_A_SECOND[stored.unit])
    if stored.precision > 38 or not 0 <= stored.scale <= _MOST_DECIMALS:
        return Storage(pa.float64(), inputs.FLOAT64, rounding=FLOAT64_ROUNDING)
    cast = None if types.is_decimal128(stored) else pa.decimal128(38, stored.scale)
    return Storage(cast, inputs.INT128, 10**stored.scale)


@cache
def is_readable_as(stored: pa.DataType, kind: Kind) -> bool:
    """Whether the type is of this kind, and kernels read it with no conversion."""
    try:
        return kind_of(stored, "") is kind and storage_of(stored).cast is None
    except DataError:
        return False


def readable(array: pa.Array) -> pa.Array:
    """The array in a type that kernels read."""
    cast = storage_of(array.type).cast
    if cast is None:
        return array
    return (array.dictionary_decode() if pa.types.is_dictionary(array.type) else array).cast(cast)
