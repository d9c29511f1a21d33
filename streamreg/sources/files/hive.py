"""The keys of `key=value` folders, as columns."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import pyarrow as pa

from streamreg.sources.arrays import text_array
from streamreg.sources.columns import EXTRA_MARK, loose, marked
from streamreg.sources.files.datafile import DataFile

_MISSING = "__HIVE_DEFAULT_PARTITION__"
_OLD_MISSING = "NULL"  # as DuckDB wrote it up to version 1.4
_TYPES = (
    (r"-?[0-9]+", pa.int64()),
    (r"(?i)-?(?:(?:[0-9]+\.[0-9]+|[0-9]{1,15})(?:e[-+]?[0-9]+)?|inf|infinity|nan)", pa.float64()),
    (r"[0-9]{4}-[0-9]{2}-[0-9]{2}", pa.date32()),
    (r"[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9:.]+", pa.timestamp("us")),
    (r"(?i:true|false)", pa.bool_()),
)


@dataclass(frozen=True)
class HiveKeys:
    """The keys of a data set, each with the one type that suits all its values."""

    fields: tuple[pa.Field, ...]
    spelled_null: frozenset[str] = frozenset()
    """The keys whose writer had a mark for missing values, so that NULL is a word."""

    @classmethod
    def of(cls, files: Iterable[DataFile], inner: Collection[str]) -> HiveKeys:
        """A key with one value, in a folder that the user named, is not part of `y ~ .`."""
        values: dict[str, set[str]] = {}
        for file in files:
            for key, value in file.keys:
                values.setdefault(key, set()).add(value)
        fields, spelled_null = [], frozenset(key for key in values if _MISSING in values[key])
        for key, spellings in values.items():
            field = pa.field(key, _type_of(spellings - {_missing(key, spelled_null)}))
            is_column = key in inner or len(spellings) > 1
            fields.append(field if is_column else marked(field, EXTRA_MARK))
        return cls(tuple(fields), spelled_null)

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
            field.name: self._value(spelled[field.name], field)
            for field in self.fields
            if field.name in names and field.name in spelled
        }

    def _value(self, text: str, field: pa.Field) -> pa.Array:
        is_missing = text == _missing(field.name, self.spelled_null)
        return pa.nulls(1, field.type) if is_missing else text_array([text]).cast(field.type)


def _missing(key: str, spelled_null: Collection[str]) -> str:
    return _MISSING if key in spelled_null else _OLD_MISSING


def _type_of(spellings: set[str]) -> pa.DataType:
    if not spellings:
        return pa.null()
    for pattern, kind in _TYPES:
        if all(re.fullmatch(pattern, text) for text in spellings):
            try:
                values = text_array(list(spellings)).cast(kind)
            except pa.ArrowInvalid:
                continue
            # month=01 is a number, unless there is also a month=1 to tell it from. So is 3.10.
            if kind not in (pa.int64(), pa.float64()) or len(values.unique()) == len(spellings):
                return kind
            break
    return pa.string()
