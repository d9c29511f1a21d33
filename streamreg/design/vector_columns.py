"""Columns of vectors, whose elements are the columns `name[0]`, `name[1]`, … of a model."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

import pyarrow as pa

from streamreg.errors import DataError
from streamreg.sources import Position, Source, Use
from streamreg.sources.columns import loose
from streamreg.sources.list_columns import element_name, element_type, elements_of, length_in

Lengths = tuple[tuple[str, int], ...]
"""Of the vectors in some columns, sorted by name."""

MAX_LENGTH = 1 << 20
_ELEMENT = re.compile(r"(.+)\[(0|[1-9][0-9]{0,8})\]", re.DOTALL)


def elements_among(names: Iterable[str], vectors: Iterable[str]) -> dict[str, tuple[str, int]]:
    """For each name of an element of these vectors, its vector and its place."""
    if not (vectors := set(vectors)):
        return {}
    matches = filter(None, map(_ELEMENT.fullmatch, names))
    return {found[0]: (found[1], int(found[2])) for found in matches if found[1] in vectors}


def as_stored(uses: Mapping[str, Use], vectors: Iterable[str]) -> dict[str, Use]:
    """With each vector in place of its elements."""
    elements = elements_among(uses, vectors)
    others = {name: use for name, use in uses.items() if name not in elements}
    return others | {vector: Use.VALUE for vector, _ in elements.values()}


def indexed_in(source: Source, names: Iterable[str]) -> set[str]:
    """The columns of vectors of which these name elements. `a[0]` may be a column of its own."""
    if not (matches := list(filter(None, map(_ELEMENT.fullmatch, names)))):
        return set()
    schema = source.schema({})
    vectors = {loose(field.name) for field in schema if element_type(field.type) is not None}
    stored = set(schema.names)
    return {found[1] for found in matches if found[0] not in stored and loose(found[1]) in vectors}


def lengths_in(source: Source, schema: pa.Schema, names: Iterable[str]) -> Lengths:
    """Of the columns of vectors that are named, whole or by an element."""
    if not (vectors := {f.name: f for f in schema if element_type(f.type) is not None}):
        return ()
    names, stored = list(names), set(schema.names)
    least = dict.fromkeys(vectors.keys() & names, 1)
    for vector, place in elements_among((n for n in names if n not in stored), vectors).values():
        least[vector] = max(least.get(vector, 0), place + 1)
    lengths = []
    for name in sorted(least):
        # Data with no vectors has no rows to fit, and so settles nothing.
        length = least[name] if (found := length_in(source, vectors[name])) is None else found
        if not least[name] <= length <= MAX_LENGTH:
            cause = f"there is no {element_name(name, least[name] - 1)}"
            cause = f"the limit is {MAX_LENGTH:,}" if length > MAX_LENGTH else cause
            raise DataError(f"Column {name!r} has vectors of length {length:,}, and {cause}.")
        lengths.append((name, length))
    return tuple(lengths)


def element_names(lengths: Lengths) -> dict[str, list[str]]:
    return {name: [element_name(name, j) for j in range(length)] for name, length in lengths}


def with_elements(schema: pa.Schema, lengths: Lengths) -> pa.Schema:
    """The schema, and after it the elements of its vectors."""
    if not lengths:
        return schema
    fields, stored = list(schema), set(schema.names)
    for vector, names in element_names(lengths).items():
        if twins := stored.intersection(names):
            raise DataError(f"{min(twins)!r} is both a column and an element of {vector!r}.")
        kind = element_type(schema.field(vector).type) or pa.null()
        fields += (pa.field(name, kind) for name in names)
    return pa.schema(fields)


class Spreader:
    """Adds to a batch the elements that a design reads, of the vectors that the batch has."""

    def __init__(self, columns: Iterable[str], lengths: Lengths) -> None:
        self._lengths = dict(lengths)
        self._wanted: dict[str, list[int]] = {}
        for vector, place in sorted(elements_among(columns, self._lengths).values()):
            self._wanted.setdefault(vector, []).append(place)
        self._names = {v: [element_name(v, j) for j in own] for v, own in self._wanted.items()}

    def __call__(self, data: pa.RecordBatch, start: Position) -> pa.RecordBatch:
        if not self._wanted:
            return data
        arrays, names = data.columns, data.schema.names
        for name, places in self._wanted.items():
            if name in names:
                arrays += elements_of(data.column(name), name, self._lengths[name], places, start)
                names += self._names[name]
        return pa.RecordBatch.from_arrays(arrays, names=names)
