"""The values that an expression passes from one operation to the next.

A constant is an array of one element, which NumPy broadcasts. Where `valid` is False the data
beneath is arbitrary.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.kernels.compile import Floats, Mask
from streamreg.sources.arrays import TICKS_A_SECOND, values_view

NANOS = 10**9
DAY = 86_400
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_ARROW_TYPES = {"b": pa.bool_(), "i": pa.int64(), "u": pa.uint64(), "f": pa.float64()}
_LARGEST_EXACT_POWER_OF_TEN = 22


class Unsuitable(Exception):
    """An operation met values of the wrong kind. The caller adds which operation it was."""


def every(*masks: Mask | None) -> Mask | None:
    """Where all the masks hold. None stands for one that holds everywhere."""
    given = [mask for mask in masks if mask is not None]
    return reduce(np.logical_and, given) if given else None


class Exact(NamedTuple):
    integers: NDArray[Any]
    where: Mask | None


class Rounding(NamedTuple):
    """A bound on the error of values v: relative · |v| + absolute."""

    relative: float = 0.0
    absolute: Any = 0.0
    """A number, or one for each row."""

    def bound(self, values: NDArray[Any]) -> Any:
        return self.relative * np.abs(values) + self.absolute

    def scaled(self, factor: Callable[[], Any]) -> Any:
        """The absolute part times |factor|, which is computed only if there is such a part."""
        is_none = isinstance(self.absolute, float) and not self.absolute
        return 0.0 if is_none else self.absolute * np.abs(factor())


EXACT = Rounding()
# By the bytes of a float, a few units in its last place. That of float64 also covers values
# printed to 15 digits.
FLOAT_ROUNDING = {8: 2.0**-49, 4: 2.0**-23, 2: 2.0**-10}


@dataclass(frozen=True)
class Numbers:
    data: NDArray[Any]
    """Of bool, int64, uint64 or float64. NaN is missing too."""
    valid: Mask | None = None
    exact: Exact | None = None
    """After an overflow, the rows that escaped it: no row may depend on its batch's others."""
    rounding: Rounding = EXACT
    width: int = 8
    """The bytes of the float that holds each value exactly."""
    is_constant: bool = False

    @property
    def floats(self) -> NDArray[np.float64]:
        return self.data.astype(np.float64, copy=False)

    @property
    def integers(self) -> Exact | None:
        if self.data.dtype == np.float64:
            return self.exact
        return Exact(self.data.astype(np.int64) if self.data.dtype == bool else self.data, None)

    def rounded(self) -> Numbers:
        return Numbers(self.floats, self.valid, rounding=self.rounding)


class Kind(Enum):
    """What values are to a regression. Saved states hold these phrases, so they cannot change."""

    NUMBER = "a number"
    CATEGORY = "text"
    TIMESTAMP = "a timestamp"
    DATE = "a date"
    DURATION = "a duration"
    CLOCK = "a time of day"


@dataclass(frozen=True)
class Times:
    """Whole seconds and a remainder, which hold every stored unit exactly and alike."""

    kind: Kind
    seconds: NDArray[np.int64]
    nanos: NDArray[np.int64]
    """From 0 up to a second."""
    valid: Mask | None = None
    zone: str | None = None

    @property
    def is_instant(self) -> bool:
        return self.kind in (Kind.TIMESTAMP, Kind.DATE)


@dataclass(frozen=True)
class Texts:
    strings: pa.Array
    codes: NDArray[Any] | None = None
    """Each row's place in `strings`, if that is a dictionary."""
    valid: Mask | None = None
    constant: str | None = None


@dataclass(frozen=True)
class Opaque:
    """Values of which only their presence can be asked."""

    type: pa.DataType
    valid: Mask | None


Vector = Numbers | Times | Texts | Opaque

MISSING = Numbers(np.array([np.nan]), np.array([False]))
"""A column with no values. It suits every operation, whatever type it was stored as."""


def describe(vector: Vector) -> str:
    if isinstance(vector, Numbers):
        return "a boolean" if vector.data.dtype == bool else "a number"
    if isinstance(vector, Times):
        return vector.kind.value
    return "text" if isinstance(vector, Texts) else f"a value of type {vector.type}"


def present(vector: Vector) -> Mask | None:
    """The rows that are neither null nor NaN."""
    if isinstance(vector, Numbers) and vector.data.dtype == np.float64:
        nan = np.isnan(vector.data)
        if nan.any():
            return every(vector.valid, ~nan)
    return vector.valid


def as_numbers(vector: Vector) -> Numbers:
    """Dates count days, and other times seconds."""
    if isinstance(vector, Numbers):
        return vector
    if not isinstance(vector, Times):
        raise Unsuitable(f"it needs a number, not {describe(vector)}")
    if vector.kind is Kind.DATE:
        return Numbers(vector.seconds // DAY, vector.valid)
    seconds, nanos = vector.seconds, vector.nanos
    # A short time is rounded once: -1 s + 0.999999999 s would keep only seven digits.
    short = np.abs(seconds) < 2**53 // NANOS
    floats = np.where(short, (seconds * NANOS + nanos) / NANOS, seconds + nanos / NANOS)
    return Numbers(floats, vector.valid)


def as_stored(number: float, width: int) -> float:
    """The nearest float of so many bytes, unless the number is beyond their range."""
    limits = np.finfo(f"f{width}")
    in_range = float(limits.smallest_subnormal) <= abs(number) <= float(limits.max)
    return float(limits.dtype.type(number)) if in_range else float(number)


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
