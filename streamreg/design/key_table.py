"""Numbering keys in order of arrival. A key is a row of one 64-bit word or two."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.kernels.compile import Codes, Integers, Mask
from streamreg.kernels.hashing import UNSEEN, look_up_by_hash, look_up_by_value

ALL = np.empty(0, bool)
"""In place of a mask that keeps every row."""
_NO_ROWS = np.empty(0, np.int64)
_SPARSE = 8  # places for each key or row, up to which a key's value can be its place
_FEW_KEYS, _MANY_KEYS, _AMPLE_PLACES = 1 << 9, 1 << 15, 1 << 19


class KeyTable:
    def __init__(self, keys: Integers | None = None) -> None:
        self.count, self._known = 0, np.empty((0, 2), np.int64)
        self._table = np.empty(0, np.int32)
        self._least: int | None = 0
        """The key at place 0 of the table, or None if places are found by hash."""
        if keys is not None:
            self.add(keys, ALL, np.empty(len(keys), np.int32))

    @property
    def keys(self) -> Integers:
        return self._known[: self.count]

    def copy(self) -> KeyTable:
        result = KeyTable()
        result.count, result._least = self.count, self._least
        result._table, result._known = self._table.copy(), _with_room(self.keys, len(self._known))
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyTable, (self.keys,)

    def find(self, keys: Integers, keep: Mask, codes: Codes) -> None:
        """The code of each kept row, or UNSEEN. Other rows get 0. Threads may call it at once."""
        self._look_up(keys, keep, 0, codes, _NO_ROWS)

    def add(self, keys: Integers, keep: Mask, codes: Codes) -> Integers:
        """As `find`, but a new key gets the next code. Returns the first row with each new key."""
        firsts, before, row = np.empty(len(keys), np.int64), self.count, 0
        while True:
            if room := len(self._known) - self.count:
                row, self.count = self._look_up(
                    keys, keep, row, codes, firsts[self.count - before :][:room]
                )
            if row == len(keys):
                return firsts[: self.count - before]
            self._enlarge(keys, keep)

    def _look_up(
        self, keys: Integers, keep: Mask, row: int, codes: Codes, firsts: Integers
    ) -> tuple[int, int]:
        given = read_only(keys), keep, row, self._table, self._known, self.count, codes, firsts
        if self._least is None:
            return look_up_by_hash(*given)
        return look_up_by_value(*given, self._least)

    def _enlarge(self, coming: Integers, keep: Mask) -> None:
        known, most = self.keys, _SPARSE * (self.count + len(coming) + _FEW_KEYS)
        ends = _ends(known, [], most)
        if ends is not None:
            ends = _ends(coming if keep.all() else np.compress(keep, coming, axis=0), ends, most)
        if ends:
            spare = (ends[1] - ends[0]) // 4 + 1  # so that rising keys seldom come back here
            self._least = max(ends[0] - spare, -(2**63))
            capacity = size = ends[1] + spare - self._least
        else:
            # While memory is no matter, it grows faster and has fewer collisions.
            capacity = max(
                _FEW_KEYS, (2 if self.count < _MANY_KEYS else 1) << self.count.bit_length()
            )
            self._least, size = None, max(2 * capacity, min(16 * capacity, _AMPLE_PLACES))
        self._table, self._known = np.full(size, UNSEEN, np.int32), _with_room(known[:0], capacity)
        self.count = 0
        self.add(known, ALL, np.empty(len(known), np.int32))


def _ends(keys: Integers, ends: list[int], most: int) -> list[int] | None:
    """`ends` widened to hold the keys, if those are of one word and at most `most` apart."""
    if not len(keys):
        return ends
    ends = [min([int(keys[:, 0].min()), *ends]), max([int(keys[:, 0].max()), *ends])]
    return None if ends[1] - ends[0] > most or keys[:, 1:].any() else ends


def _with_room(keys: Integers, capacity: int) -> Integers:
    """Spare rows are never touched, so they take no memory."""
    result = np.empty((capacity, 2), np.int64)
    result[: len(keys)] = keys
    return result


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Arrow's buffers may or may not be writable, and a kernel would compile for each."""
    view = array.view()
    view.flags.writeable = False
    return view
