"""Numbering distinct values in order of arrival.

A value is known by a key of two 64-bit words: exactly for a number, and by a 128-bit hash for
text and for combinations.
"""

from typing import Any

import numpy as np

from streamreg.kernels.compile import Bytes, Codes, Integers, Mask, inline, kernel
from streamreg.kernels.intrinsics import advanced, prefetch, start_of

UNSEEN, _PENDING = -1, -2
_RUN = 256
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
def _key(keys: Integers, r: Any) -> tuple[int, int]:
    words = start_of(keys)
    return (words[2 * r], words[2 * r + 1]) if keys.shape[1] > 1 else (words[r], 0)


@inline
def _hash(key: tuple[int, int]) -> int:
    return _mix(key[0] + key[1] * _GOLDEN)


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
    new, mask, places, seen = 0, len(table) - 1, start_of(table), start_of(known)
    for first_row in range(start, len(keys), _RUN):
        rows, own = min(_RUN, len(keys) - first_row), advanced(start_of(codes), first_row)
        # Each step that misses the cache has a short loop, in which the misses overlap.
        for r in range(rows):
            own[r] = _hash(_key(keys, first_row + r)) & mask
        for r in range(rows):
            own[r] = places[own[r]]
        for r in range(rows):
            prefetch(advanced(seen, 2 * own[r]))
        for r in range(rows):
            key, code = _key(keys, first_row + r), own[r]
            if len(keep) and not keep[np.uint64(first_row + r)]:
                own[r] = 0
            elif code == UNSEEN or (seen[2 * code], seen[2 * code + 1]) != key:
                place = _hash(key) & mask
                code = places[place]
                while code != UNSEEN and (seen[2 * code], seen[2 * code + 1]) != key:
                    place = (place + 1) & mask
                    code = places[place]
                if code == UNSEEN and len(firsts):
                    if new == len(firsts):
                        return first_row + r, count
                    code = places[place] = count
                    known[count, 0], known[count, 1], firsts[new] = key[0], key[1], first_row + r
                    new, count = new + 1, count + 1
                own[r] = code
    return len(keys), count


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
        first, second = _key(keys, np.int64(r))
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
