"""Numbering distinct values in order of arrival.

A value is known by a key of two 64-bit words: exactly for a number, and by a 128-bit hash for
text and for combinations.
"""

import numpy as np

from streamreg.kernels.compile import Bytes, Codes, Integers, Mask, inline, kernel
from streamreg.kernels.intrinsics import LOOK_AHEAD, prefetch

UNSEEN, _PENDING = -1, -2
_GOLDEN = -0x61C8864680B583EB  # 2⁶⁴ divided by the golden ratio


@inline
def _mix(word: int) -> int:
    """SplitMix64's finalizer: one-to-one, and every bit moves every other."""
    word = (word ^ (word >> 30 & 0x3FFFFFFFF)) * -0x40A7B892E31B1A47
    word = (word ^ (word >> 27 & 0x1FFFFFFFFF)) * -0x6B2FB644ECCEEE15
    return word ^ (word >> 31 & 0x1FFFFFFFF)


@inline
def _absorb(keys: Integers, i: int, word: int) -> None:
    keys[i, 0] = _mix(keys[i, 0] ^ word)
    keys[i, 1] = _mix(keys[i, 1] + word * _GOLDEN + 1)


@kernel
def hash_text(offsets: Integers, text: Bytes, keys: Integers) -> None:
    """keys[i] = a 128-bit hash of text[offsets[i] : offsets[i + 1]]"""
    for i in range(len(keys)):
        keys[i, 0] = keys[i, 1] = _mix(offsets[i + 1] - offsets[i] + _GOLDEN)
        for start in range(offsets[i], offsets[i + 1], 8):
            word = 0
            for position in range(start, min(start + 8, offsets[i + 1])):
                word = word << 8 | np.int64(text[position])  # type: ignore[assignment]
            _absorb(keys, i, word)


@kernel
def combine_keys(keys: Integers, more: Integers) -> None:
    """keys[i] = a 128-bit hash of the ordered pair (keys[i], more[i])"""
    for i in range(len(keys)):
        keys[i, 0], keys[i, 1] = _mix(keys[i, 0]), _mix(keys[i, 0] * _GOLDEN + _mix(keys[i, 1]))
        _absorb(keys, i, more[i, 0])
        _absorb(keys, i, more[i, 1])


@inline
def _hash(keys: Integers, i: int) -> int:
    i = min(i, len(keys) - 1)
    return _mix(keys[i, 0] + keys[i, 1] * _GOLDEN)


@kernel
def look_up(
    keys: Integers, table: Codes, known: Integers, count: int, codes: Codes, firsts: Integers
) -> int:
    """codes[i] = the place of keys[i] in `known`. Returns how many were added after `count`.

    A new key is appended and its index noted in `firsts`. If `firsts` is empty it is UNSEEN.
    `table` has a power of two of entries, at least one of them UNSEEN.
    """
    new, mask = 0, len(table) - 1
    for i in range(len(keys)):
        # A look-up misses the cache twice, so both places are prefetched.
        prefetch(np.int64(table.ctypes.data) + 4 * (_hash(keys, i + 2 * LOOK_AHEAD) & mask))
        prefetch(np.int64(known.ctypes.data) + 16 * table[_hash(keys, i + LOOK_AHEAD) & mask])
        first, second, bucket = keys[i, 0], keys[i, 1], _hash(keys, i) & mask
        code = table[bucket]
        while code != UNSEEN and (known[code, 0] != first or known[code, 1] != second):
            bucket = (bucket + 1) & mask
            code = table[bucket]
        if code == UNSEEN and len(firsts):
            code = count + new
            table[bucket], known[code, 0], known[code, 1], firsts[new] = code, first, second, i
            new += 1
        codes[i] = code
    return new


@kernel
def recall(indices: Integers, keep: Mask, memo: Codes, codes: Codes, missed: Integers) -> int:
    """codes[r] = memo[indices[r]], or 0 if row r is left out.

    Returns how many rows it noted in `missed`: the first with each index that is UNSEEN in the
    memo, and all whose index is outside it.
    """
    count = 0
    for r in range(len(keep)):
        index = indices[r]
        inside = 0 <= index < len(memo)
        code = memo[index] if inside else UNSEEN
        code = code if keep[r] else 0
        codes[r] = code
        if code == UNSEEN:
            missed[count] = r
            count += 1
            if inside:
                memo[index] = _PENDING
    return count
