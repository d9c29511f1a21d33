"""The values that an expression passes from one operation to the next.

A constant is an array of one element, which NumPy broadcasts. Where `valid` is False the data
beneath is arbitrary.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.kernels.compile import Mask

NANOS = 10**9
DAY = 86_400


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
