"""From values to dense codes: the one table behind categories, effects, clusters and groups.

Values match whatever type a file gave them.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.design.expressions.vectors import Kind, Numbers, Times, as_stored, vector_of
from streamreg.design.kinds import kind_of
from streamreg.errors import DataError, unknown_name
from streamreg.formula import Category, Factor
from streamreg.kernels.compile import Codes, Floats, Integers, Mask
from streamreg.kernels.hashing import UNSEEN, combine_keys, hash_text, look_up, recall
from streamreg.kernels.workspace import aligned_zeros
from streamreg.sources import Position
from streamreg.sources.arrays import TICKS_A_SECOND, from_numpy, take, values_view
from streamreg.sources.text.options import option
from streamreg.sources.text.verbatim import is_verbatim
from streamreg.storage import are, require

_FIRST_STEP = 256
_SMALL_MEMO, _LARGE_MEMO = 1 << 10, 1 << 22
_INTEGER, _FRACTION, _LARGE_UNSIGNED = range(3)


class Levels:
    """Numbers levels in order of arrival, and matches them by value.

    Codes that one CSV file has as numbers and another as text, such as 12 beside 07, all become
    text, as they do when the files are read together.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.count = 0
        self.keys = np.empty((0, 2), np.int64)
        self._table = np.full(1, UNSEEN, np.int32)
        self._pieces: list[list[pa.Array]] = []
        self._types: list[pa.DataType] = []
        self.verbatim = [True] * len(names)
        """By name, whether all its numbers came from text that they can be turned back into."""
        self._frozen = False
        self._forget(None)

    def _forget(self, dictionary: pa.Array | None) -> None:
        """Start a new memo of the code for each small integer, or each index into a dictionary."""
        self._dictionary = dictionary
        size = _SMALL_MEMO if dictionary is None else len(dictionary)
        self._memo = np.full(size, UNSEEN, np.int32)

    def copy(self) -> Levels:
        own = {"keys": self.keys.copy(), "_table": self._table.copy(), "_pieces": [*self._pieces]}
        return self._changed(**own, _frozen=False, _memo=self._memo.copy())

    def frozen(self) -> Levels:
        """A view for one thread, to which a new level is an error."""
        memo = np.full(_SMALL_MEMO, UNSEEN, np.int32)
        if self._frozen and self._dictionary is None and len(self._memo):
            memo = self._memo.copy()
        elif self._types == [pa.int64()]:
            memo = _with_codes(
                memo, self.keys[: self.count, 0], np.arange(self.count, dtype=np.int32)
            )
        return self._changed(_frozen=True, _dictionary=None, _memo=memo)

    def _changed(self, **attributes: Any) -> Levels:
        result = object.__new__(Levels)
        vars(result).update(vars(self), **attributes)
        return result

    @property
    def values(self) -> list[pa.Array]:
        """By name, the value of each level."""
        return [pa.concat_arrays(column) for column in zip(*self._pieces, strict=True)]

    def encode(self, columns: Sequence[pa.Array], keep: Mask, start: Position, out: Codes) -> None:
        """The code of each kept row, none of which is null. Other rows get 0."""
        indices = self._indices(columns[0]) if len(columns) == 1 and keep.any() else None
        if indices is None:
            out[:] = 0
            rows = np.flatnonzero(keep)
            out[rows] = self._encode_rows(columns, rows, start)
            return
        missed = np.empty(len(keep), np.int64)
        rows = missed[: recall(indices, keep, self._memo, out, missed)].copy()
        if len(rows):
            codes = self._encode_rows(columns, rows, start)
            self._memo = _with_codes(self._memo, indices[rows], codes)
            recall(indices, keep, self._memo, out, missed)
            out[rows] = codes

    def merge(self, other: Levels) -> Codes:
        """Add the other's levels, and return the code here of each."""
        if other.count == 0:
            return np.empty(0, np.int32)
        keys, values = other.keys[: other.count], other.values
        labels = self._reconciled(values, other.verbatim, Position(None, 0))
        return self._add(keys if labels is values else keys_of(labels), labels)

    def fingerprints(self, codes: Codes) -> Integers:
        """A 64-bit hash of each code's value, the same in any `Levels`."""
        keys = self.keys[codes]
        combine_keys(keys, keys.copy())
        return keys[:, 0]

    def _indices(self, labels: pa.Array) -> NDArray[Any] | None:
        """Integers that stand for the labels, with the memo made ready for them."""
        dictionary = labels.dictionary if pa.types.is_dictionary(labels.type) else None
        indices = labels if dictionary is None else labels.indices
        if not pa.types.is_integer(indices.type) or pa.types.is_uint64(indices.type):
            return None
        if (dictionary is None) != (self._dictionary is None) or (
            dictionary is not None and not dictionary.equals(self._dictionary)
        ):
            self._forget(dictionary)
        indices = indices if indices.type == pa.int32() else indices.cast(pa.int64())
        return read_only(values_view(indices, f"i{indices.type.byte_width}"))

    def _encode_rows(self, columns: Sequence[pa.Array], rows: Integers, start: Position) -> Codes:
        if not len(rows):
            return np.empty(0, np.int32)
        labels = [
            canonical(column if len(rows) == len(column) else take(column, rows), name)
            for column, name in zip(columns, self.names, strict=True)
        ]
        labels = self._reconciled(labels, [is_verbatim(each.type) for each in columns], start)
        keys = keys_of(labels)
        if not self._frozen:
            return self._add(keys, labels)
        codes = self._find(keys)
        if codes.min() == UNSEEN:
            first = int(codes.argmin())
            shown = (f"{n} = {v[first].as_py()!r}" for n, v in zip(self.names, labels, strict=True))
            raise DataError(
                f"The fitted data has no row with {' and '.join(shown)}, "
                f"as {start.describe(int(rows[first]))} has."
            )
        return codes

    def _find(self, keys: Integers) -> Codes:
        codes = np.empty(len(keys), np.int32)
        look_up(keys, self._table, self.keys, self.count, codes, np.empty(0, np.int64))
        return codes

    def _add(self, keys: Integers, labels: Sequence[pa.Array]) -> Codes:
        known = self._types or [column.type for column in labels]
        types = [common_type(a, b.type) for a, b in zip(known, labels, strict=True)]
        if types != self._types:
            self._pieces = [self._cast(piece, types) for piece in self._pieces]
            self._types = types
        codes, firsts = np.empty(len(keys), np.int32), np.empty(len(keys), np.int64)
        count, done = self.count, 0
        while done < len(keys):  # in steps, so that memory follows the levels and not the rows
            step = slice(done, min(done + max(count, _FIRST_STEP), len(keys)))
            self._reserve(count, count + step.stop - done)
            found = firsts[count - self.count :]
            new = look_up(keys[step], self._table, self.keys, count, codes[step], found)
            found[:new] += done
            count, done = count + new, step.stop
        if new := count - self.count:
            self._pieces.append(self._cast([take(each, firsts[:new]) for each in labels], types))
            self.count = count
        return codes

    def _reconciled(
        self, labels: list[pa.Array], verbatim: Sequence[bool], start: Position
    ) -> list[pa.Array]:
        """The labels in the kinds of the known levels, after either side has become text."""
        known = self._types or [column.type for column in labels]
        still_verbatim = []
        for index, (name, before, column) in enumerate(zip(self.names, known, labels, strict=True)):
            found, expected = kind_of(column.type, name), kind_of(before, name)
            was, comes = self.verbatim[index], verbatim[index]
            still_verbatim.append(was and comes and before == column.type)
            if found is expected:
                continue
            if expected is Kind.CATEGORY and comes:
                labels = [*labels[:index], column.cast(pa.large_string()), *labels[index + 1 :]]
            elif found is Kind.CATEGORY and was:
                self._turn_into_text(index)
            else:
                advice = f" In a CSV file, name it in {option('text')} from the first data on."
                raise DataError(
                    f"{name} is {found.value} in {start.file or 'some of the data'} "
                    f"but {expected.value} elsewhere, so its levels cannot be matched."
                    + advice
                    * (Kind.CATEGORY in (found, expected))
                )
        self.verbatim = still_verbatim
        return labels

    def _turn_into_text(self, index: int) -> None:
        """Every level keeps its code. The arrays are new, since frozen views share the old."""
        values = self.values
        values[index] = values[index].cast(pa.large_string())
        self.count, self.keys, self._pieces, self._types = 0, self.keys[:0], [], []
        self._add(keys_of(values), values)

    def _cast(self, labels: Sequence[pa.Array], types: Sequence[pa.DataType]) -> list[pa.Array]:
        try:
            return [column.cast(wide) for column, wide in zip(labels, types, strict=True)]
        except pa.ArrowException as error:
            raise DataError(
                f"The levels of {':'.join(self.names)} are stored in types that cannot be "
                f"matched exactly: {error}"
            ) from error

    def _reserve(self, count: int, needed: int) -> None:
        if needed <= len(self.keys):
            return
        known, capacity = self.keys[:count], 1 << (needed - 1).bit_length()
        self.keys = np.zeros((capacity, 2), np.int64)
        self._table = np.full(2 * capacity, UNSEEN, np.int32)
        look_up(
            known, self._table, self.keys, 0, np.empty(count, np.int32), np.empty(count, np.int64)
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_dictionary": None, "_memo": np.empty(0, np.int32)}

    def snapshot(self) -> dict[str, Any]:
        return {"values": self.values, "verbatim": self.verbatim}

    def restore(self, saved: Mapping[str, Any]) -> None:
        values = saved["values"]
        require(are(pa.Array, values) and len(values) in (0, len(self.names)), "its levels")
        for labels in values:
            require(len(labels) == len(values[0]) > 0 and not labels.null_count, "its levels")
            require(canonical(labels, "a level").type == labels.type, "the type of its levels")
        if values:
            self._add(keys_of(values), values)
            require(self.count == len(values[0]), "its levels, of which two are alike")
            verbatim = saved.get("verbatim", [False] * len(values))
            self.verbatim = [each is True for each, _ in zip(verbatim, self.names, strict=True)]


def grown(table: Floats, rows: int) -> Floats:
    """A table with a row for each level, lengthened with zeros if it has fewer than `rows`.

    Spare rows are never touched, so they take no memory.
    """
    if rows <= table.shape[-2]:
        return table
    larger = aligned_zeros(*table.shape[:-2], 2 * rows, table.shape[-1])
    larger[..., : table.shape[-2], :] = table
    return larger


def _with_codes(memo: Codes, indices: Integers, codes: Codes) -> Codes:
    small = (indices >= 0) & (indices < max(_LARGE_MEMO, len(memo)))
    if (needed := int(indices[small].max(initial=0)) + 1) > len(memo):
        memo = np.append(memo, np.full(min(2 * needed, _LARGE_MEMO) - len(memo), UNSEEN, np.int32))
    memo[indices[small]] = codes[small]
    return memo


def canonical(labels: pa.Array, name: str) -> pa.Array:
    """Labels with no nulls, in the widest type of their kind."""
    if pa.types.is_dictionary(labels.type):
        labels = labels.dictionary_decode()
    stored, types = labels.type, pa.types
    kind = kind_of(stored, name)
    if kind is Kind.CATEGORY:
        is_text = types.is_string(stored) or types.is_large_string(stored)
        wide = pa.large_string() if is_text or types.is_string_view(stored) else pa.large_binary()
        return labels.cast(wide)
    if kind is Kind.DATE:
        return labels.cast(pa.date32())
    if types.is_floating(stored):
        return from_numpy(values_view(labels.cast(pa.float64()), np.float64) + 0.0)  # -0 becomes 0
    if types.is_integer(stored) and not types.is_uint64(stored):
        return labels.cast(pa.int64())
    return labels


def python_levels(labels: pa.Array) -> list[Any]:
    """Python's clock stops at microseconds, so finer times are text and finer spans integers."""
    if getattr(labels.type, "unit", None) == "ns":
        nanoseconds = labels.view(pa.int64())
        if (values_view(nanoseconds, np.int64) % 1000).any():
            labels = nanoseconds if pa.types.is_duration(labels.type) else labels.cast(pa.string())
    levels: list[Any] = labels.to_pylist()
    return levels


def keys_of(columns: Sequence[pa.Array]) -> Integers:
    """A key for each row of canonical labels, as `kernels.hashing` takes them."""
    keys, *others = map(_keys, columns)
    for more in others:
        combine_keys(keys, more)
    return keys


def _keys(labels: pa.Array) -> Integers:
    keys = np.zeros((len(labels), 2), np.int64)
    if pa.types.is_decimal(labels.type) and labels.type.scale == 0:
        # Ids of 19 digits and more would collide as floats.
        words = values_view(labels.cast(pa.decimal128(38)), ("i8", 2))
        keys[:, 0] = words[:, 0]
        keys[:, 1] = (words[:, 1] - (words[:, 0] >> 63)) * _LARGE_UNSIGNED
        return keys
    values = vector_of(labels)
    if isinstance(values, Times):
        keys[:, 0], keys[:, 1] = values.seconds, values.nanos
    elif not isinstance(values, Numbers):
        _, offsets, text = labels.buffers()
        starts = np.frombuffer(offsets, np.int64, len(labels) + 1, 8 * labels.offset)
        hash_text(read_only(starts), read_only(np.frombuffer(text or b"", np.uint8)), keys)
    elif values.data.dtype == np.float64:
        data = values.data
        whole = (data == np.floor(data)) & (np.abs(data) < 2.0**63)
        keys[:, 0] = np.where(whole, np.where(whole, data, 0).astype(np.int64), data.view(np.int64))
        keys[:, 1] = ~whole * _FRACTION
    else:
        keys[:, 0] = values.data
        if values.data.dtype == np.uint64:
            keys[:, 1] = (keys[:, 0] < 0) * _LARGE_UNSIGNED
    return keys


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Arrow's buffers may or may not be writable, and a kernel would compile for each."""
    array.flags.writeable = False
    return array


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """The type that two canonical ones of the same kind would have in one table."""
    types = pa.types
    if first == second:
        return first
    if types.is_temporal(first):
        return max(first, second, key=lambda each: TICKS_A_SECOND[each.unit])
    if types.is_large_string(first) or types.is_large_binary(first):
        return pa.large_binary()
    if any(types.is_floating(each) or getattr(each, "scale", 0) for each in (first, second)):
        return pa.float64()
    return pa.int64() if pa.bool_() in (first, second) else pa.decimal128(38)


def ordered_levels(
    factor: Factor, levels: Collection[Any], declared: Iterable[tuple[Any, ...]]
) -> list[Any]:
    """As ordered dictionaries have declared them, then the rest in sorted order."""
    sorter: TopologicalSorter[Any] = TopologicalSorter()
    for order in declared:
        for level in order:
            sorter.add(level)
        for earlier, later in pairwise(order):
            sorter.add(later, earlier)
    try:
        sorter.prepare()
    except CycleError as error:
        raise DataError(
            f"The data declares conflicting orders for the levels of {factor}: "
            f"{' < '.join(map(repr, error.args[1]))}."
        ) from None
    ranks: dict[Any, int] = {}
    while ready := sorter.get_ready():
        ranks |= dict.fromkeys(ready, len(ranks))
        sorter.done(*ready)
    return sorted(levels, key=lambda level: (ranks.get(level, len(ranks)), level))


def reference_level(factor: Factor, levels: list[Any]) -> Any:
    wanted = factor.transform.ref if isinstance(factor.transform, Category) else None
    if wanted is None:
        return levels[0]
    for level in levels:
        value = float(level) if isinstance(level, Decimal) and isinstance(wanted, float) else level
        if value == wanted or str(level) == str(wanted):
            return level
    if isinstance(wanted, float) and as_stored(wanted, 4) in levels:
        return as_stored(wanted, 4)
    raise unknown_name("level", str(wanted), map(str, levels), f"the rows used for {factor}")
