"""Category levels and ids, in forms that compare by value whatever type a file gave them."""

from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.design.expressions.conversion import vector_of
from streamreg.design.expressions.vectors import Kind, Numbers, Times, as_stored
from streamreg.design.kinds import kind_of
from streamreg.errors import DataError, unknown_name
from streamreg.formula import Category, Factor
from streamreg.kernels.compile import Integers
from streamreg.kernels.hashing import combine_keys, hash_text
from streamreg.sources.arrays import TICKS_A_SECOND, from_numpy, values_view

_INTEGER, _FRACTION, _LARGE_UNSIGNED = range(3)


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
