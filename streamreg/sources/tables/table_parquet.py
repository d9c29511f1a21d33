"""The Parquet files of a table, read as the table's columns and without its deleted rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.errors import DataError
from streamreg.kernels.compile import Integers
from streamreg.sources.arrays import decodable, record_batch
from streamreg.sources.base import ArrowBatch, Partition
from streamreg.sources.columns import Selection
from streamreg.sources.files.datafile import DataFile
from streamreg.sources.files.source import Projection, Scan
from streamreg.sources.formats.parquet import TEXT_TYPES, Parquet
from streamreg.sources.splicing import taken
from streamreg.sources.tables.deletions import deleted_rows
from streamreg.sources.tables.table_schema import Column, StoredFields


class TableParquet(Parquet):
    def __init__(self, columns: Mapping[str, Column]) -> None:
        """`columns` are those of one request, by the names that it uses."""
        super().__init__()
        self._columns = columns

    def __reduce__(self) -> tuple[Any, ...]:
        return TableParquet, (self._columns,)

    def partitions(self, file: DataFile, scan: Scan) -> Iterator[Partition]:
        return super().partitions(file, _TableScan(scan.request, scan.keys, self._columns))

    def batches(
        self, files: Sequence[DataFile], scan: Scan, spare_cores: bool
    ) -> Iterator[ArrowBatch]:
        scan = _TableScan(scan.request, scan.keys, self._columns)
        return super().batches(files, scan, spare_cores)


@dataclass(frozen=True)
class _TableScan(Scan):
    columns: Mapping[str, Column]

    def projection(self, file: DataFile, stored: pa.Schema) -> Projection:
        fields = StoredFields(stored, file.path)
        supplies: dict[str, _Stored | _Constant] = {}
        names: dict[str, str] = {}
        roots: dict[str, None] = {}
        for name, column in self.columns.items():
            way = None if column.only_in_log else fields.find(column.place, column.name)
            if way is None:
                supplies[name] = _Constant.of(column.constant_in(file))
                continue
            path = [each.name for each in way]
            supplies[name] = supply = _Stored(path, _conversion(way[-1].type, column, file))
            # A filter does not know the column by this name, and so ignores its statistics.
            names[".".join(path)] = name if supply.type is None else ""
            roots[path[0]] = None
        selection = Selection(list(names.values()), list(names), list(roots))
        return _TableProjection(selection, {}, supplies=supplies, deleted=deleted_rows(file))


def _conversion(stored: pa.DataType, column: Column, file: DataFile) -> pa.DataType | None:
    """The type to cast to, if any."""
    if stored == column.type or (stored in TEXT_TYPES and column.type in TEXT_TYPES):
        return None
    if _holds_struct(stored):
        raise DataError(
            f"Column {column.name!r} holds structs whose fields are not the table's in "
            f"{file.path}. streamreg does not match up fields inside a list or a map."
        )
    return column.type


def _holds_struct(kind: pa.DataType) -> bool:
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return pa.types.is_struct(kind) or any(map(_holds_struct, inner))


@dataclass
class _Stored:
    path: list[str]
    type: pa.DataType | None

    def values(self, data: pa.RecordBatch) -> pa.Array:
        values = data.column(self.path[0])
        for name in self.path[1:]:
            values = values.flatten()[values.type.get_field_index(name)]
        if self.type is None:
            return values
        # Tables count microseconds, though a file that was added to one may be finer.
        is_time = pa.types.is_timestamp(values.type) and values.type.unit == "ns"
        return values.cast(self.type, safe=not is_time)


@dataclass
class _Constant:
    value: pa.Array

    @classmethod
    def of(cls, value: pa.Array) -> _Constant:
        is_text = value.type in TEXT_TYPES
        return cls(value.cast(pa.string()).dictionary_encode() if is_text else value)

    def values(self, data: pa.RecordBatch) -> pa.Array:
        if self.value.null_count:
            return pa.nulls(data.num_rows, self.value.type)
        return pa.repeat(self.value[0], data.num_rows)


@dataclass
class _TableProjection(Projection):
    """Its selection is of the columns to read, under the file's names."""

    supplies: Mapping[str, _Stored | _Constant] = field(default_factory=dict)
    deleted: Integers | None = None

    def apply(self, data: pa.RecordBatch) -> pa.RecordBatch:
        columns = [supply.values(data) for supply in self.supplies.values()]
        return record_batch(columns, list(self.supplies), data.num_rows)

    def projected(self, data: pa.RecordBatch) -> pa.RecordBatch:
        names = list(self.supplies)
        is_plain = data.schema.names == self.selection.names == self.selection.roots == names
        return decodable(data if is_plain else self.apply(data)).replace_schema_metadata()

    def undeleted(self, arrow: ArrowBatch, first: int) -> Iterable[ArrowBatch]:
        if self.deleted is None:
            return (arrow,)
        rows = arrow.data.num_rows
        start, stop = np.searchsorted(self.deleted, [first, first + rows])
        if start == stop:
            return (arrow,)
        kept = np.delete(np.arange(rows), self.deleted[start:stop] - first)
        return [taken(arrow, kept)] if len(kept) else ()
