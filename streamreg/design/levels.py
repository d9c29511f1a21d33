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

from streamreg.design.batch import Batch
from streamreg.design.expressions.vectors import Kind, Numbers, Times, as_stored, vector_of
from streamreg.design.key_table import ALL, KeyTable, read_only
from streamreg.design.kinds import kind_of
from streamreg.errors import DataError, unknown_name
from streamreg.formula import Category, Factor, Indicators
from streamreg.kernels.compile import Codes, Floats, Integers, Mask
from streamreg.kernels.effect_sums import copy_columns
from streamreg.kernels.hashing import UNSEEN, combine_keys, hash_text, recall
from streamreg.kernels.workspace import aligned_zeros
from streamreg.sources import Position
from streamreg.sources.arrays import TICKS_A_SECOND, from_numpy, take, values_view
from streamreg.sources.text.options import option
from streamreg.sources.text.verbatim import is_verbatim
from streamreg.storage import are, require

_INTEGER, _FRACTION, _LARGE_UNSIGNED = range(3)


class Levels:
    """Numbers levels in order of arrival, and matches them by value.

    Codes that one CSV file has as numbers and another as text, such as 12 beside 07, all become
    text, as they do when the files are read together.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._table = KeyTable()
        self._pieces: list[list[pa.Array]] = []
        self._types: list[pa.DataType] = []
        self.verbatim = [True] * len(names)
        """By name, whether all its numbers came from text that they can be turned back into."""
        self._frozen = self._lenient = False
        self._forget(None)

    @property
    def count(self) -> int:
        return self._table.count

    def _forget(self, dictionary: pa.Array | None) -> None:
        """Start a new memo of the code for each index into a dictionary."""
        self._dictionary = dictionary
        self._memo = np.full(len(dictionary or ()), UNSEEN, np.int32)

    def copy(self) -> Levels:
        return self._changed(_table=self._table.copy(), _pieces=[*self._pieces], _frozen=False)

    def only(self, codes: Integers) -> Levels:
        """Some of the levels, numbered in the order given."""
        result = Levels(self.names)
        result._hold([take(column, codes) for column in self.values])
        result.verbatim = list(self.verbatim)
        return result

    def frozen(self) -> Levels:
        """A view for one thread, to which a new level is an error."""
        return self._changed(_frozen=True, _lenient=False)

    def lenient(self) -> Levels:
        """A view for one thread, which gives a new level the code UNSEEN."""
        return self._changed(_frozen=True, _lenient=True)

    def _changed(self, **attributes: Any) -> Levels:
        result = object.__new__(Levels)
        vars(result).update(vars(self), **attributes, _dictionary=None)
        return result

    @property
    def values(self) -> list[pa.Array]:
        """By name, the value of each level."""
        return [pa.concat_arrays(column) for column in zip(*self._pieces, strict=True)]

    def encode(self, columns: Sequence[pa.Array], keep: Mask, start: Position, out: Codes) -> None:
        """The code of each kept row, none of which is null. Other rows get 0."""
        first, types = columns[0], pa.types
        if not keep.any():
            out[:] = 0
        elif len(columns) == 1 and types.is_dictionary(first.type):
            self._encode_indices(first, keep, start, out)
        elif len(columns) == 1 and types.is_signed_integer(first.type) and self._has_integers():
            labels = first if first.type == pa.int64() else first.cast(pa.int64())
            keys, self.verbatim = values_view(labels, np.int64)[:, None], [False]
            if (unseen := self._number([labels], keys, keep, out)) is not None:
                raise self._unseen([labels], unseen, start.describe(unseen))
        elif keep.all():
            out[:] = self._encode_rows(columns, np.arange(len(keep)), start)
        else:
            out[:], rows = 0, np.flatnonzero(keep)
            out[rows] = self._encode_rows(columns, rows, start)

    def codes_of(self, batch: Batch) -> Codes:
        """`encode`, from the columns that it is named for."""
        codes, labels = np.empty(len(batch), np.int32), map(batch.data.column, self.names)
        self.encode(list(labels), batch.keep, batch.start, codes)
        return codes

    def codes_of_kept(self, batch: Batch) -> Codes:
        codes = self.codes_of(batch)
        return codes if batch.keep.all() else codes[batch.keep]

    def merge(self, other: Levels) -> Codes:
        """Add the other's levels, and return the code here of each."""
        if other.count == 0:
            return np.empty(0, np.int32)
        keys, values, codes = other._table.keys, other.values, np.empty(other.count, np.int32)
        labels = self._reconciled(values, other.verbatim, Position(None, 0))
        self._add(labels, keys if labels is values else keys_of(labels), ALL, codes)
        return codes

    def fingerprints(self, codes: Codes) -> Integers:
        """A 64-bit hash of each code's value, the same in any `Levels`."""
        keys = self._table.keys.take(codes, axis=0)
        combine_keys(keys, keys.copy())
        return keys[:, 0]

    def _has_integers(self) -> bool:
        return self._types in ([], [pa.int64()])

    def _encode_indices(self, labels: pa.Array, keep: Mask, start: Position, out: Codes) -> None:
        """Only the first row with each entry of a dictionary is looked up."""
        dictionary, indices = labels.dictionary, labels.indices
        if self._dictionary is None or not dictionary.equals(self._dictionary):
            self._forget(dictionary)
        indices = indices if indices.type == pa.int32() else indices.cast(pa.int32())
        places, missed = read_only(values_view(indices, np.int32)), np.empty(len(keep), np.int64)
        rows = missed[: recall(places, keep, self._memo, out, missed)].copy()
        if len(rows):
            self._memo[places[rows]] = self._encode_rows([labels], rows, start)
            recall(places, keep, self._memo, out, missed)
        if self._lenient:  # `recall` marks the later rows of an unseen level with a lower code.
            np.maximum(out, UNSEEN, out=out)

    def _encode_rows(self, columns: Sequence[pa.Array], rows: Integers, start: Position) -> Codes:
        labels = [
            canonical(column if len(rows) == len(column) else take(column, rows), name)
            for column, name in zip(columns, self.names, strict=True)
        ]
        labels = self._reconciled(labels, [is_verbatim(each.type) for each in columns], start)
        codes = np.empty(len(rows), np.int32)
        if (unseen := self._number(labels, keys_of(labels), ALL, codes)) is not None:
            raise self._unseen(labels, unseen, start.describe(int(rows[unseen])))
        return codes

    def _number(self, labels: list[pa.Array], keys: Integers, keep: Mask, out: Codes) -> int | None:
        """Returns the first row that has no code, if that is an error."""
        if not self._frozen:
            self._add(labels, keys, keep, out)
            return None
        self._table.find(keys, keep, out)
        return int(out.argmin()) if not self._lenient and out.min() == UNSEEN else None

    def _unseen(self, labels: Sequence[pa.Array], row: int, place: str) -> DataError:
        shown = (f"{n} = {v[row].as_py()!r}" for n, v in zip(self.names, labels, strict=True))
        return DataError(f"The fitted data has no row with {' and '.join(shown)}, as {place} has.")

    def _add(self, labels: Sequence[pa.Array], keys: Integers, keep: Mask, out: Codes) -> None:
        known = self._types or [column.type for column in labels]
        types = [common_type(a, b.type) for a, b in zip(known, labels, strict=True)]
        if types != self._types:
            self._pieces = [self._cast(piece, types) for piece in self._pieces]
            self._types = types
        if len(firsts := self._table.add(keys, keep, out)):
            self._pieces.append(self._cast([take(each, firsts) for each in labels], types))

    def _hold(self, values: list[pa.Array]) -> None:
        """Start afresh with these levels. Frozen views keep the old table."""
        self._table, self._pieces = KeyTable(keys_of(values)), [values]
        self._types = [each.type for each in values]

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
                values = self.values
                values[index] = values[index].cast(pa.large_string())
                self._hold(values)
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

    def _cast(self, labels: Sequence[pa.Array], types: Sequence[pa.DataType]) -> list[pa.Array]:
        try:
            pairs = zip(labels, types, strict=True)
            return [each if each.type == wide else each.cast(wide) for each, wide in pairs]
        except pa.ArrowException as error:
            raise DataError(
                f"The levels of {':'.join(self.names)} are stored in types that cannot be "
                f"matched exactly: {error}"
            ) from error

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
            self._hold(values)
            require(self.count == len(values[0]), "its levels, of which two are alike")
            verbatim = saved.get("verbatim", [False] * len(values))
            self.verbatim = [each is True for each, _ in zip(verbatim, self.names, strict=True)]


def grown(table: Floats, rows: int) -> Floats:
    """A table with a row for each level, lengthened with zeros if it has fewer than `rows`."""
    if rows <= table.shape[-2]:
        return table
    larger = aligned_zeros(
        *table.shape[:-2], max(rows + rows // 8, 2 * table.shape[-2]), table.shape[-1]
    )
    larger[..., : table.shape[-2], :] = table
    return larger


def columns_of(table: Floats, columns: Integers) -> Floats:
    """table[:, columns], for a table with a row for each level."""
    result = np.empty((len(table), len(columns)))
    copy_columns(np.ascontiguousarray(table), columns, result)
    return result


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
        return labels if stored == pa.int64() else labels.cast(pa.int64())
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
    return levels[0] if wanted is None else _required_level(factor, levels, wanted)


def indicated_levels(factor: Factor, levels: list[Any]) -> tuple[list[Any], list[Any]]:
    """In an `i()` term, the factor's levels that have columns, and those that `ref=` names."""
    if not isinstance(chosen := factor.transform, Indicators):
        return levels, []
    references = [
        # In fixest, ref=TRUE is the first level.
        levels[0]
        if each is True and not isinstance(levels[0], bool)
        else _required_level(factor, levels, each)
        for each in chosen.without
    ]
    kept = {_named_level(levels, each) for each in chosen.keep} - {None}
    if chosen.keep and not kept:
        kept = {_required_level(factor, levels, chosen.keep[0])}
    return [v for v in levels if v not in references and (v in kept or not kept)], references


def _required_level(factor: Factor, levels: list[Any], wanted: Any) -> Any:
    if (level := _named_level(levels, wanted)) is None:
        raise unknown_name("level", str(wanted), map(str, levels), f"the rows used for {factor}")
    return level


def _named_level(levels: list[Any], wanted: Any) -> Any:
    for level in levels:
        value = float(level) if isinstance(level, Decimal) and isinstance(wanted, float) else level
        if value == wanted or str(level) == str(wanted):
            return level
    if isinstance(wanted, float) and as_stored(wanted, 4) in levels:
        return as_stored(wanted, 4)
    return None
