"""Numbering distinct values in order of arrival.

A value is known by a key of two 64-bit words: exactly for a number, and by a 128-bit hash for
text and for combinations.
"""

import numpy as np

from streamreg.kernels.compile import Bytes, Codes, Integers, Mask, inline, kernel
from streamreg.kernels.intrinsics import LOOK_AHEAD, advanced, prefetch, start_of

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
def _key(keys: Integers, r: int) -> tuple[int, int]:
    return keys[r, 0], keys[r, 1] if keys.shape[1] > 1 else 0


@kernel
def look_up_by_hash(
    keys: Integers,
    keep: Mask,
    start: int,
    table: Codes,
    known: Integers,
    count: int,
    codes: Codes,
    firsts: Integers,
) -> tuple[int, int]:
    """codes[r] = the place of keys[r] among the `count` in `known`, for the rows from `start`.

    A new key is appended and its row noted in `firsts`, or if that is empty, it is UNSEEN. Rows
    that are not kept get 0. It stops early when `firsts` is full, and returns (next row, count).
    `table` has a power of two of entries, at least one of them UNSEEN.
    """
    new, mask, rows = 0, len(table) - 1, len(keys)
    # A look-up misses the cache twice, so both places are prefetched. `codes` holds the hashes.
    for r in range(start - 2 * LOOK_AHEAD, rows):
        near, far = r + LOOK_AHEAD, r + 2 * LOOK_AHEAD
        if far < rows:
            first, second = _key(keys, far)
            codes[far] = _mix(first + second * _GOLDEN) & mask
            prefetch(advanced(start_of(table), codes[far]))
        if start <= near < rows:
            prefetch(advanced(start_of(known), 2 * start_of(table)[codes[near]]))
        if r < start:
            continue
        if len(keep) and not keep[r]:
            codes[r] = 0
            continue
        (first, second), place = _key(keys, r), np.int64(codes[r])
        code = start_of(table)[place]
        while code != UNSEEN and (known[code, 0] != first or known[code, 1] != second):
            place = (place + 1) & mask
            code = start_of(table)[place]
        if code == UNSEEN and len(firsts):
            if new == len(firsts):
                return r, count
            code = table[place] = count
            known[count, 0], known[count, 1], firsts[new] = first, second, r
            new, count = new + 1, count + 1
        codes[r] = code
    return rows, count


@kernel
def look_up_by_value(
    keys: Integers,
    keep: Mask,
    start: int,
    table: Codes,
    known: Integers,
    count: int,
    codes: Codes,
    firsts: Integers,
    least: int,
) -> tuple[int, int]:
    """As `look_up_by_hash`, with key k at table[k − least]. It stops at a new key beyond that."""
    new = 0
    for r in range(np.uint64(start), np.uint64(len(keys))):
        first, second = _key(keys, r)
        place = np.uint64(first - least)
        is_inside = (place < np.uint64(len(table))) & (second == 0)
        code = table[place] if is_inside else UNSEEN
        code = code if not len(keep) or keep[r] else 0
        if code == UNSEEN and len(firsts):
            if not is_inside:
                return np.int64(r), count  # type: ignore[return-value]
            code = table[place] = count
            known[count, 0], known[count, 1], firsts[new] = first, 0, r
            new, count = new + 1, count + 1
        codes[r] = code
    return len(keys), count


@kernel
def recall(indices: Codes, keep: Mask, memo: Codes, codes: Codes, missed: Integers) -> int:
    """codes[r] = memo[indices[r]], or 0 if row r is left out.

    Returns how many rows it noted in `missed`: the first with each index that is UNSEEN in the
    memo, and all whose index is outside it.
    """
    count = 0
    for r in range(len(keep)):
        index = np.uint32(indices[r])
        inside = index < len(memo)
        code = memo[index] if inside else UNSEEN
        code = code if keep[r] else 0
        codes[r] = code
        if code == UNSEEN:
            missed[count] = r
            count += 1
            if inside:
                memo[index] = _PENDING
    return count
