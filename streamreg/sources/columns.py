"""Finding the columns that a model names among those that the data holds."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa

from streamreg.errors import DataError, unknown_name
from streamreg.sources.arrays import decodable
from streamreg.sources.base import CATEGORY_MARK

EXTRA_MARK = b"streamreg.extra"
"""Marks a field that a formula may name but that `y ~ .` leaves out, such as an index."""

_LOOK_AHEAD = 16
"""How many further files or batches may be opened to type an all-null column that is not named."""


def loose(name: str) -> str:
    """What is left of a name when case and surrounding spaces do not count."""
    return name.strip().casefold()


def match_names(wanted: Collection[str], stored: Sequence[str], where: str = "") -> list[str]:
    """The stored name for each wanted one: the same, or else the only loose match."""
    counts = Counter(stored)
    place = f" in {where}" if where else ""
    unclaimed: dict[str, list[str]] = {}
    for name in counts.keys() - wanted:
        unclaimed.setdefault(loose(name), []).append(name)

    def match(name: str) -> str:
        candidates = [name] if name in counts else sorted(unclaimed.get(loose(name), ()))
        if not candidates:
            raise unknown_name("column", name, filter(None, counts), where)
        if len(candidates) > 1:
            raise DataError(
                f"Column {name!r} could be {' or '.join(map(repr, candidates))}{place}. "
                "Spell it exactly."
            )
        if (count := counts[candidates[0]]) > 1:
            raise DataError(f"There are {count} columns named {name!r}{place}. Rename all but one.")
        return candidates[0]

    return [match(name) for name in wanted]


class Selection(NamedTuple):
    """How to get the wanted columns out of batches of one schema."""

    names: list[str]
    stored: list[str]
    """The data's own name for each, `a.b` for the field of a struct."""
    roots: list[str]
    """The top-level columns that hold them."""

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if self.roots != self.stored:
            batch = _flattened(batch.select(self.roots))
        batch = decodable(batch.select(self.stored))
        return batch if self.stored == self.names else batch.rename_columns(self.names)


def select(
    wanted: Iterable[str], names: Sequence[str], schema: Callable[[], pa.Schema], where: str = ""
) -> Selection:
    """Find `wanted` among the top-level `names`. Exact matches do not need the `schema`."""
    wanted = list(wanted)
    distinct = set(names)
    if len(distinct) == len(names) and distinct.issuperset(wanted):
        return Selection(wanted, wanted, wanted)
    leaves = [(leaf.name, field.name) for field in schema() for leaf in _leaves(field)]
    stored = match_names(wanted, [leaf for leaf, _ in leaves], where)
    root_of = dict(leaves)
    roots = list(dict.fromkeys(root_of[name] for name in stored))
    return Selection(wanted, stored, match_names(roots, names, where))


def select_from(wanted: Iterable[str], schema: pa.Schema, where: str = "") -> Selection:
    return select(wanted, schema.names, lambda: schema, where)


def leaf_fields(schema: pa.Schema) -> list[pa.Field]:
    """The fields with every struct replaced by what it holds."""
    return [leaf for field in schema for leaf in _leaves(field)]


def model_schema(stored: pa.Schema, named: Collection[str], where: str = "") -> pa.Schema:
    """What `Source.schema` returns for data of the `stored` schema."""
    indexes, categories = _pandas_roles((stored.metadata or {}).get(b"pandas"))
    leaves = leaf_fields(stored)
    aliases: dict[str, list[str]] = {}
    matches = match_names(named, [leaf.name for leaf in leaves], where)
    for name, match in zip(named, matches, strict=True):
        aliases.setdefault(match, []).append(name)
    fields = {}
    for leaf in leaves:
        name = leaf.name
        if name in categories:
            leaf = marked(leaf, CATEGORY_MARK)
        if name in aliases:
            for alias in aliases[name]:
                fields[alias] = leaf if alias == name else leaf.with_name(alias)
        elif name.strip() and name not in indexes and EXTRA_MARK not in (leaf.metadata or ()):
            fields[name] = leaf
    return pa.schema(fields.values())


def first_typed(schemas: Iterable[pa.Schema], named: Collection[str]) -> pa.Schema:
    """The first of `schemas`, with its all-null columns typed by later ones."""
    fields: dict[str, pa.Field] = {}
    for seen, schema in enumerate(schemas):
        if not seen:
            if pa.null() not in schema.types:
                return schema
            fields = {field.name: field for field in schema}
            untyped = {field.name for field in schema if pa.types.is_null(field.type)}
        for field in schema:
            if field.name in untyped and not pa.types.is_null(field.type):
                fields[field.name] = field
                untyped.remove(field.name)
        if not untyped or (seen >= _LOOK_AHEAD and untyped.isdisjoint(named)):
            break
    return pa.schema(fields.values() or [(name, pa.null()) for name in named])


def marked(field: pa.Field, mark: bytes) -> pa.Field:
    return field.with_metadata({**(field.metadata or {}), mark: b"1"})


def _leaves(field: pa.Field) -> Iterator[pa.Field]:
    if isinstance(field.type, pa.StructType):
        for child in field.flatten():
            yield from _leaves(child)
    else:
        yield field


def _flattened(batch: pa.RecordBatch) -> pa.RecordBatch:
    while any(isinstance(kind, pa.StructType) for kind in batch.schema.types):
        table = pa.Table.from_batches([batch]).flatten()
        chunks = [column.chunk(0) for column in table.columns]
        batch = pa.RecordBatch.from_arrays(chunks, names=table.column_names)
    return batch


@lru_cache(maxsize=16)
def _pandas_roles(metadata: bytes | None) -> tuple[frozenset[str], frozenset[str]]:
    """The columns that were an index, and those that were categorical, before pandas saved them."""
    try:
        notes = json.loads(metadata or "{}")
        indexes = (name for name in notes.get("index_columns", ()) if isinstance(name, str))
        categories = (
            column.get("field_name", column["name"])
            for column in notes.get("columns", ())
            if column.get("pandas_type") == "categorical"
        )
        return frozenset(indexes), frozenset(categories)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise DataError(f"The data's pandas metadata is damaged: {error!r}") from error
