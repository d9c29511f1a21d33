"""Reading numbers in place from Arrow's and NumPy's memory.

A column is a row of an integer table with the fields below, so that kernels have one signature
whatever the number and types of the columns.
"""

from typing import Any

import numpy as np

from streamreg.kernels import double_double as dd
from streamreg.kernels.compile import Floats, Integers, Mask, brief_kernel, helper, inline, kernel
from streamreg.kernels.intrinsics import Pointer, pointer, prefetch

CHILD, FORMAT, DIVISOR, STRIDE, ADDRESS, VALIDITY, OFFSET = range(7)
FIELDS = 7
_PREFETCH_BYTES = 16 << 10  # of a matrix, loaded while Python makes the next call

# Formats up to BOOLEAN fit a float64 exactly. The rest need a low part.
FLOAT64, FLOAT32, INT32, BOOLEAN, INT64, INT128 = range(6)

_BITS_AS_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little").view(np.int64)
_MAGIC, _MAGIC_BITS = 1.5 * 2.0**52, 0x4338 << 48

# The 64-bit words of an ArrowArray, from the Arrow C data interface.
_NULL_COUNT, _OFFSET, _CHILD_COUNT, _BUFFERS, _CHILDREN = 1, 2, 4, 5, 6


@brief_kernel
def locate_arrow(batch_address: int, columns: Integers) -> bool:
    """Set each column's ADDRESS, VALIDITY and OFFSET from an ArrowArray. False if one is absent."""
    batch = pointer(batch_address, np.int64)
    children = pointer(batch[_CHILDREN], np.int64)
    for i in range(len(columns)):
        if not 0 <= columns[i, CHILD] < batch[_CHILD_COUNT]:
            return False
        array = pointer(children[columns[i, CHILD]], np.int64)
        buffers = pointer(array[_BUFFERS], np.int64)
        columns[i, ADDRESS] = buffers[1]
        columns[i, VALIDITY] = buffers[0] if array[_NULL_COUNT] else 0
        columns[i, OFFSET] = array[_OFFSET]
    return True


@brief_kernel
def locate_matrix(x: Floats, y: Floats, places: Integers, columns: Integers) -> bool:
    """Point columns[i] at x[:, places[i]], or y for -1. False if a shape or stride is unfit."""
    for i in range(len(columns)):
        from_y = places[i] < 0
        if places[i] >= x.shape[1] or (from_y and len(y) != len(x)):
            return False
        columns[i, FORMAT], columns[i, DIVISOR] = FLOAT64, 1
        columns[i, VALIDITY] = columns[i, OFFSET] = 0
        columns[i, STRIDE] = (y.strides[0] if from_y else x.strides[0]) // 8
        start = np.int64(y.ctypes.data if from_y else x.ctypes.data)
        columns[i, ADDRESS] = start + max(places[i], 0) * x.strides[1]
    for offset in range(0, min(x.size * 8, _PREFETCH_BYTES), 64):
        prefetch(np.int64(x.ctypes.data) + offset)
    return (x.strides[0] | y.strides[0]) % 8 == 0


@inline
def _bit(address: int, index: int) -> Any:
    return (pointer(address, np.uint8)[index >> 3] >> (index & 7)) & 1


@helper
def clear_missing(columns: Integers, start: int, count: int, keep: Mask, finds_nans: bool) -> None:
    """Clear `keep` in these rows where a column is null or, if it `finds_nans`, NaN."""
    marks = np.int64(keep.ctypes.data) + start
    rows, eights = pointer(marks, np.uint8), pointer(marks, np.int64)
    for i in range(len(columns)):
        first, validity = columns[i, OFFSET] + start, columns[i, VALIDITY]
        whole = 0 if first & 7 or not validity else count // 8
        for byte in range(whole):
            eights[byte] &= _BITS_AS_BYTES[pointer(validity + first // 8, np.uint8)[byte]]
        for r in range(whole * 8, count if validity else 0):
            rows[r] &= _bit(validity, first + r)
        if finds_nans and columns[i, FORMAT] == FLOAT64:
            doubles, stride = pointer(columns[i, ADDRESS], np.float64), columns[i, STRIDE]
            for r in range(count if stride == 1 else 0):
                rows[r] &= not np.isnan(doubles[first + r])
            for r in range(count if stride != 1 else 0):
                rows[r] &= not np.isnan(doubles[(first + r) * stride])
        elif finds_nans and columns[i, FORMAT] == FLOAT32:
            for r in range(count):
                rows[r] &= not np.isnan(pointer(columns[i, ADDRESS], np.float32)[first + r])


@kernel
def drop_missing_rows(columns: Integers, keep: Mask) -> None:
    """keep[r] = False where any of the columns is null or NaN."""
    clear_missing(columns, 0, len(keep), keep, len(keep) > 0)


@kernel
def are_ordinary(weights: Floats, are_counts: bool) -> bool:
    """Whether all are positive and finite, and whole numbers if they are counts."""
    faults = 0
    for r in range(len(weights)):
        is_whole = not are_counts or np.floor(weights[r]) == weights[r]
        faults += not ((weights[r] > 0) & (weights[r] < np.inf) & is_whole)
    return faults == 0


@inline
def is_plain(column: Integers) -> Any:
    return column[FORMAT] == FLOAT64 and column[STRIDE] == 1


@inline
def address_of(column: Integers, row: int) -> Any:
    """A row's address, for prefetching only: it is wrong for BOOLEAN and INT128."""
    width = 4 if column[FORMAT] == FLOAT32 or column[FORMAT] == INT32 else 8
    return column[ADDRESS] + width * (column[OFFSET] + row) * column[STRIDE]


@inline
def plain_rows(column: Integers, start: int) -> Pointer:
    """Rows of a plain column, with no copy."""
    return pointer(column[ADDRESS] + 8 * (column[OFFSET] + start), np.float64)


@inline
def _split(word: int) -> dd.Pair:
    """An int64 as an exact double-double."""
    return dd.normalize(float(word & ~0x7FF), float(word & 0x7FF))


@helper
def convert(column: Integers, start: int, count: int, high: Pointer, low: Pointer) -> bool:
    """Copy rows into `high`. Returns whether they have low parts, which are then in `low`."""
    form, address, first = column[FORMAT], column[ADDRESS], column[OFFSET] + start
    following = address_of(column, start + count)
    for line in range(0, 8 * count if form == INT64 else 4 * count, 64):
        prefetch(following + line)
    if form == FLOAT64:
        doubles, stride = pointer(address, np.float64), column[STRIDE]
        for r in range(count):
            high[r] = doubles[(first + r) * stride]
    elif form == FLOAT32:
        singles = pointer(address, np.float32)
        for r in range(count):
            high[r] = singles[first + r]
    elif form == INT32:
        integers = pointer(address, np.int32)
        for r in range(count):
            high[r] = integers[first + r]
    elif form == BOOLEAN:
        for r in range(count):
            high[r] = _bit(address, first + r)
    elif form == INT64:
        words, beyond = pointer(address, np.int64), 0
        for r in range(count):  # Added to the bits of _MAGIC, a small integer adds to its value.
            bits = words[first + r] + _MAGIC_BITS
            high[r] = np.int64(bits).view(np.float64) - _MAGIC
            beyond |= (bits ^ _MAGIC_BITS) >> 52
        if not beyond and column[DIVISOR] == 1:
            return False
        for r in range(count):
            high[r], low[r] = _split(words[first + r])
    else:
        words = pointer(address, np.int64)
        for r in range(count):
            lower = words[2 * (first + r)]  # read as signed, so the upper word takes a carry
            upper = _split(words[2 * (first + r) + 1] + (lower < 0))
            high[r], low[r] = dd.add((upper[0] * 2.0**64, upper[1] * 2.0**64), _split(lower))
    if column[DIVISOR] != 1:
        divisor = float(column[DIVISOR]), 0.0
        for r in range(count):
            high[r], low[r] = dd.divide((high[r], low[r]), divisor)
    return form > BOOLEAN  # type: ignore[no-any-return]
