"""The keys of `key=value` folders, as columns."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import pyarrow as pa

from streamreg.sources.arrays import text_array
from streamreg.sources.columns import EXTRA_MARK, loose, marked
from streamreg.sources.datafile import DataFile

_MISSING = ("__HIVE_DEFAULT_PARTITION__", "")
_TYPES = (
    (r"-?[0-9]+", pa.int64()),
    (r"-?[0-9]+\.[0-9]+(?i:e[-+]?[0-9]+)?|-?[0-9]{1,15}", pa.float64()),
    (r"[0-9]{4}-[0-9]{2}-[0-9]{2}", pa.date32()),
    (r"[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9:.]+", pa.timestamp("us")),
    (r"(?i:true|false)", pa.bool_()),
)


@dataclass(frozen=True)
class HiveKeys:
    """The keys of a data set, each with the one type that suits all its values."""

    fields: tuple[pa.Field, ...]

    @classmethod
    def of(cls, files: Iterable[DataFile], inner: Collection[str]) -> HiveKeys:
        """A key with one value, in a folder that the user named, is not part of `y ~ .`."""
        values: dict[str, set[str]] = {}
        for file in files:
            for key, value in file.keys:
                values.setdefault(key, set()).add(value)
        fields = []
        for key, spellings in values.items():
            field = pa.field(key, _type_of(spellings.difference(_MISSING)))
            is_column = key in inner or len(spellings) > 1
            fields.append(field if is_column else marked(field, EXTRA_MARK))
        return cls(tuple(fields))

    def added_to(self, stored: pa.Schema, file: DataFile) -> pa.Schema:
        """A file's schema and its keys. A column of the file hides a key of the same name."""
        if file.keys:
            visible = dict(file.keys).keys()
            taken = set(map(loose, stored.names))
            for field in self.fields:
                if field.name in visible and loose(field.name) not in taken:
                    stored = stored.append(field)
        return stored

    def values(self, file: DataFile, names: Collection[str]) -> dict[str, pa.Array]:
        """Those of `names` that are keys of the file, as arrays of one value."""
        spelled = dict(file.keys)
        return {
            field.name: _value(spelled[field.name], field.type)
            for field in self.fields
            if field.name in names and field.name in spelled
        }


def _type_of(spellings: set[str]) -> pa.DataType:
    if not spellings:
        return pa.null()
    for pattern, kind in _TYPES:
        if all(re.fullmatch(pattern, text) for text in spellings):
            try:
                values = text_array(list(spellings)).cast(kind)
            except pa.ArrowInvalid:
                continue
            # month=01 is a number, unless there is also a month=1 to tell it from.
            if kind != pa.int64() or len(values.unique()) == len(spellings):
                return kind
            break
    return pa.string()


def _value(text: str, kind: pa.DataType) -> pa.Array:
    return pa.nulls(1, kind) if text in _MISSING else text_array([text]).cast(kind)
