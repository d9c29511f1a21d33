"""Arrow arrays to vectors and back, through their buffers.

That copies nothing, and keeps clear of the pyarrow calls that import pandas.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.design.expressions.vectors import (
    DAY,
    FLOAT_ROUNDING,
    MISSING,
    NANOS,
    Kind,
    Numbers,
    Opaque,
    Rounding,
    Texts,
    Times,
    Vector,
    as_numbers,
    every,
)
from streamreg.kernels.compile import Floats, Mask
from streamreg.sources.arrays import TICKS_A_SECOND, values_view

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_ARROW_TYPES = {"b": pa.bool_(), "i": pa.int64(), "u": pa.uint64(), "f": pa.float64()}
_LARGEST_EXACT_POWER_OF_TEN = 22


def vector_of(array: pa.Array) -> Vector:
    dtype, types = array.type, pa.types
    if types.is_null(dtype) or 0 < len(array) == array.null_count:
        return MISSING
    valid = bits(array, 0) if array.null_count else None
    if types.is_dictionary(dtype):
        return _from_dictionary(array, valid)
    if types.is_boolean(dtype):
        return Numbers(bits(array, 1), valid)
    if types.is_floating(dtype):
        width = dtype.byte_width
        floats = values_view(array, f"f{width}").astype(np.float64, copy=False)
        return Numbers(floats, valid, rounding=Rounding(FLOAT_ROUNDING[width]), width=width)
    if types.is_integer(dtype):
        return Numbers(_integers(array), valid)
    if types.is_decimal(dtype):
        return _from_decimals(array, valid)
    if types.is_temporal(dtype) and not types.is_interval(dtype):
        return _from_times(array, valid)
    if types.is_string_view(dtype):
        return Texts(array.cast(pa.large_string()), valid=valid)
    return Texts(array, valid=valid) if dtype in _TEXT_TYPES else Opaque(dtype, valid)


def numbers_to_arrow(numbers: Numbers, length: int) -> pa.Array:
    def buffer(data: NDArray[Any]) -> pa.Buffer:
        if len(data) != length:
            data = np.broadcast_to(data, length)
        packed = np.packbits(data, bitorder="little") if data.dtype == bool else data
        return pa.py_buffer(np.ascontiguousarray(packed))

    validity = None if numbers.valid is None else buffer(numbers.valid)
    dtype = _ARROW_TYPES[numbers.data.dtype.kind]
    return pa.Array.from_buffers(dtype, length, [validity, buffer(numbers.data)])


def bits(array: pa.Array, buffer: int) -> Mask:
    if not len(array):
        return np.empty(0, bool)
    byte, bit = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)[byte:]
    return np.unpackbits(packed, count=bit + len(array), bitorder="little")[bit:].view(bool)


def _integers(array: pa.Array) -> NDArray[Any]:
    letter = "u" if pa.types.is_unsigned_integer(array.type) else "i"
    data = values_view(array, f"{letter}{array.type.byte_width}")
    return data if data.itemsize == 8 else data.astype(np.int64)


def _from_dictionary(array: pa.Array, valid: Mask | None) -> Vector:
    values = vector_of(array.dictionary)
    if values is MISSING:
        return MISSING
    codes = _integers(array.indices)
    if valid is not None:
        codes = np.where(valid, codes, 0)
    if values.valid is not None:
        valid = every(valid, values.valid[codes])
    if isinstance(values, Numbers):
        return replace(values, data=values.data[codes], valid=valid)
    if isinstance(values, Times):
        return replace(
            values, seconds=values.seconds[codes], nanos=values.nanos[codes], valid=valid
        )
    if isinstance(values, Texts):
        return Texts(values.strings, codes, valid)
    return Opaque(values.type, valid)


def _from_decimals(array: pa.Array, valid: Mask | None) -> Numbers:
    """Each value's nearest float, so that `price == 19.99` holds. Arrow's cast can miss it."""
    width, scale = array.type.byte_width, array.type.scale
    words = values_view(array, (f"i{min(width, 8)}", (max(width // 8, 1),)))
    unscaled = words[:, 0].astype(np.int64)
    unsafe = (words[:, 1:] != (unscaled >> 63)[:, None]).any(axis=1)
    if scale:
        unsafe |= (unscaled > 2**53) | (unscaled < -(2**53))
    if valid is not None:
        unsafe &= valid
    if unsafe.any() or not 0 <= scale <= _LARGEST_EXACT_POWER_OF_TEN:
        return Numbers(values_view(array.cast(pa.string()).cast(pa.float64()), np.float64), valid)
    return Numbers(unscaled / 10.0**scale if scale else unscaled, valid)


def _from_times(array: pa.Array, valid: Mask | None) -> Times:
    dtype, ticks = array.type, _integers(array)
    if valid is not None:
        ticks = np.where(valid, ticks, 0)
    if pa.types.is_date(dtype):
        days = ticks if pa.types.is_date32(dtype) else ticks // (1000 * DAY)
        return Times(Kind.DATE, days * DAY, np.zeros_like(days), valid)
    per_second = TICKS_A_SECOND[dtype.unit]
    seconds = ticks // per_second
    nanos = (ticks - seconds * per_second) * (NANOS // per_second)
    if pa.types.is_timestamp(dtype):
        return Times(Kind.TIMESTAMP, seconds, nanos, valid, dtype.tz)
    kind = Kind.DURATION if pa.types.is_duration(dtype) else Kind.CLOCK
    return Times(kind, seconds, nanos, valid)


def as_floats(array: pa.Array) -> Floats:
    """Numbers or times as float64, with NaN for null."""
    numbers = as_numbers(vector_of(array))
    floats = (
        numbers.floats if numbers.valid is None else np.where(numbers.valid, numbers.floats, np.nan)
    )
    return np.broadcast_to(floats, len(array))
