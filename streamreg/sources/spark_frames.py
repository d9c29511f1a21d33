"""PySpark DataFrames, classic or over Spark Connect, whose rows stay on their cluster."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.errors import DataError, ModelError
from streamreg.kernels.compile import Floats
from streamreg.sources.arrays import from_numpy, record_batch, values_view
from streamreg.sources.base import ArrowBatch, Partition, Position, Request, Source, Use
from streamreg.sources.columns import match_names, model_schema
from streamreg.sources.list_columns import Packed, require_length
from streamreg.sources.memory import packed
from streamreg.sources.splicing import joined
from streamreg.sources.streams import reading_from

LABEL = "Spark DataFrame"
_ZONE_SETTING = "spark.sql.session.timeZone"
_TYPES = {
    "BooleanType": pa.bool_(),
    "ByteType": pa.int8(),
    "ShortType": pa.int16(),
    "IntegerType": pa.int32(),
    "LongType": pa.int64(),
    "FloatType": pa.float32(),
    "DoubleType": pa.float64(),
    "StringType": pa.string(),
    "BinaryType": pa.binary(),
    "DateType": pa.date32(),
    "TimeType": pa.time64("ns"),
    "TimestampNTZType": pa.timestamp("us"),
    "DayTimeIntervalType": pa.duration("us"),
    "NullType": pa.null(),
    "VectorUDT": pa.list_(pa.float64()),
}
_OFFSET = re.compile(r"Z|UT|(?:UTC?|GMT)?([+-])([0-9]{1,2}):?([0-9]{2})?")
_PIECE_BYTES = 3 << 10
_SAMPLED = 32  # One batch of so many is in the sample.
_ROUNDING = 1e-11  # of a checksum. Spark's own sums differ from run to run in their last digits.


class _Leaf(NamedTuple):
    """A column, or a field of a struct."""

    name: str
    selector: str
    """In SQL, once the columns are named by their places."""
    kind: Any
    """Spark's type."""


class SparkSource(Source):
    keeps_order = has_order = False
    stays_in_place = True

    def __init__(self, frame: Any) -> None:
        with reading_from(LABEL):
            if frame.isStreaming:
                raise DataError(
                    "A streaming DataFrame has no end. Update an Accumulator in foreachBatch."
                )
            fields, zone = frame.schema.fields, frame.sparkSession.conf.get(_ZONE_SETTING)
            self._frame = frame.toDF(*(f"c{place}" for place in range(len(fields))))
        self._zone = _arrow_zone(zone)
        self._leaves = [
            leaf
            for place, each in enumerate(fields)
            for leaf in _leaves_of(_Leaf(each.name, f"c{place}", each.dataType))
        ]
        self._seen = Checksums()
        self.is_sparse = any(type(leaf.kind).__name__ == "VectorUDT" for leaf in self._leaves)

    def own_executor(self) -> Any:
        return self

    def schema(self, named: Mapping[str, Use]) -> pa.Schema:
        return model_schema(self._stored, named, f"the {LABEL}")

    @cached_property
    def _stored(self) -> pa.Schema:
        return pa.schema((leaf.name, _arrow_type(leaf.kind, self._zone)) for leaf in self._leaves)

    def _chosen(self, names: Iterable[str]) -> list[_Leaf]:
        by_name = {leaf.name: leaf for leaf in self._leaves}
        leaves = [by_name[n] for n in match_names(list(names), self._stored.names, f"the {LABEL}")]
        for name, _, kind in leaves:
            if not _is_readable(_arrow_type(kind, self._zone)):
                raise DataError(
                    f"Column {name!r} is of Spark's type {kind.simpleString()}. Cast it."
                )
        return leaves

    def partitions(self, request: Request) -> Iterator[SparkRows]:
        """One, which Spark cuts up."""
        leaves = self._chosen(request.columns)
        selectors = [f"{leaf.selector} AS v{place}" for place, leaf in enumerate(leaves)]
        with reading_from(LABEL):
            frame = self._frame.selectExpr(*(selectors or ["true"]))
        read = partial(_batches, replace(request, may_match=None), self._zone)
        yield SparkRows(frame, read, [leaf.selector for leaf in leaves], self._seen)

    def preview(self, request: Request) -> Iterator[pa.RecordBatch]:
        """The first row that has a value in the first column."""
        rows = next(self.partitions(request))
        with reading_from(LABEL):
            first = rows.frame.where("v0 IS NOT NULL").limit(1).toArrow()
        return (batch.data for batch in rows.read(first.to_batches(), f"the {LABEL}"))

    def copy_in_place(self, request: Request) -> Source:
        return _Cached(self, request)

    def spark_schema(self, kept: Sequence[str], results: Iterable[pa.Field]) -> Any:
        """For some of its columns, with ML vectors as arrays, and then numbers or flags."""
        from pyspark.sql import types

        schema, number = types.StructType(), types.DoubleType()
        for name, leaf in zip(kept, self._chosen(kept), strict=True):
            is_vector = type(leaf.kind).__name__ == "VectorUDT"
            schema.add(name, types.ArrayType(number) if is_vector else leaf.kind)
        for each in results:
            schema.add(each.name, types.BooleanType() if each.type == pa.bool_() else number)
        return schema


class _Cached(Source):
    """Some columns as Arrow's bytes in Spark's cache. Making those from rows is most of a pass."""

    keeps_order = has_order = False
    stays_in_place = True

    def __init__(self, source: SparkSource, request: Request) -> None:
        self._source, (rows,) = source, source.partitions(request)
        self._columns, self._seen = rows.columns, rows.seen
        with reading_from(LABEL):
            columns = "piece binary, is_last boolean, is_sampled boolean"
            self._frame = rows.frame.mapInArrow(_as_bytes, columns).persist()

    def own_executor(self) -> Any:
        return self._source

    def schema(self, named: Mapping[str, Use]) -> pa.Schema:
        return self._source.schema(named)

    def partitions(self, request: Request) -> Iterator[SparkRows]:
        for rows in self._source.partitions(request):
            places = list(map(self._columns.index, rows.columns))
            decode = partial(_from_bytes, places)
            yield replace(rows, frame=self._frame, decode=decode, seen=self._seen)

    def release(self) -> None:
        release(self._frame)

    def sample_in_place(self) -> Source:
        result = copy.copy(self)
        vars(result).update(_frame=self._frame.where("is_sampled"), _seen=Checksums())
        return result


def _as_bytes(given: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """In short pieces. Spark batches thousands of rows, and is slow to move a huge batch."""
    for index, data in enumerate(given):
        buffer = packed(data)
        offsets = np.append(np.arange(0, buffer.size, _PIECE_BYTES), buffer.size)
        count = len(offsets) - 1
        parts = [None, pa.py_buffer(offsets.astype(np.int32)), buffer]
        is_sampled = np.full(count, index % _SAMPLED == _SAMPLED // 2)
        columns = [
            pa.Array.from_buffers(pa.binary(), count, parts),
            *map(from_numpy, (np.arange(count) == count - 1, is_sampled)),
        ]
        yield pa.RecordBatch.from_arrays(columns, ["piece", "is_last", "is_sampled"])


def _from_bytes(places: list[int], given: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    parts: list[pa.Buffer] = []
    for data in given:
        pieces, first = data.column(0).cast(pa.large_binary()), 0
        offsets = np.frombuffer(pieces.buffers()[1], np.int64)[pieces.offset :]
        for stop in (np.flatnonzero(data.column(1).to_numpy(False)) + 1).tolist():
            parts.append(pieces.buffers()[2][offsets[first] : offsets[stop]])
            whole = parts[0] if len(parts) == 1 else pa.py_buffer(b"".join(parts))
            yield pa.ipc.open_stream(whole).read_next_batch().select(places)
            parts, first = [], stop
        if first < len(pieces):
            parts.append(pieces.buffers()[2][offsets[first] : offsets[len(pieces)]])


def release(frame: Any) -> None:
    with suppress(Exception):  # The session may have ended.
        frame.unpersist()


@dataclass
class SparkRows(Partition):
    """All the rows of a frame. Only the Spark engine reads them."""

    frame: Any
    read: Callable[[Iterable[pa.RecordBatch], str], Iterator[ArrowBatch]]
    """Makes batches of those that Spark gives to a task, whose name it takes too."""
    columns: list[str]
    """What its checksums know each column by."""
    seen: Checksums
    decode: Callable[[Iterable[pa.RecordBatch]], Iterable[pa.RecordBatch]] = iter
    """What comes before both."""
    size: int = 1

    def batches(self, spare_cores: bool = False) -> Iterator[ArrowBatch]:
        raise ModelError(f"Only its own cluster can read a {LABEL}.")


@dataclass
class Checksums:
    """Of some rows, in whatever order and partitions they come."""

    rows: int | None = None
    sums: dict[str, Floats] = field(default_factory=dict)
    """By column: its nulls, and the sums of its values and of their sizes."""

    def add(self, rows: int, sums: Iterable[tuple[str, Floats]]) -> None:
        self.rows = (self.rows or 0) + rows
        for column, more in sums:
            self.sums[column] = self.sums.get(column, 0.0) + more

    def merge(self, later: Checksums) -> None:
        self.add(later.rows or 0, later.sums.items())

    def watching(
        self, batches: Iterable[pa.RecordBatch], columns: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        for data in batches:
            sums = dict(zip(columns, map(_checksum, data.columns), strict=False))
            self.add(data.num_rows, sums.items())
            yield data

    def require_same(self, later: Checksums) -> None:
        """And take note of the columns that are new."""
        rows, cause = later.rows or 0, None
        for column in self.sums.keys() & later.sums.keys():
            first, second = self.sums[column], later.sums[column]
            if (np.abs(first - second) > _ROUNDING * first[2] * np.array([0, 1, 1])).any():
                cause = "its values differ"
        if self.rows is not None and self.rows != rows:
            cause = f"it had {self.rows:,} rows and now has {rows:,}"
        if cause:
            raise DataError(
                f"The {LABEL} gives other rows than on an earlier pass: {cause}. "
                "Fix them with frame.localCheckpoint(), or write them to a table first."
            )
        self.rows, self.sums = rows, later.sums | self.sums


def _checksum(column: pa.Array) -> Floats:
    kind, nulls, types = column.type, column.null_count, pa.types
    if types.is_struct(kind):
        return sum(map(_checksum, column.flatten()), np.zeros(3))
    if types.is_list(kind):
        return _checksum(column.flatten())
    column = column.drop_null() if nulls else column
    values: NDArray[Any] = np.empty(0)
    if types.is_floating(kind):
        values = values_view(column, f"f{kind.byte_width}")
    elif types.is_integer(kind) or types.is_temporal(kind):
        values = values_view(column, f"i{kind.byte_width}")
    elif types.is_decimal128(kind):
        values = values_view(column, "2i8")[:, 0]
    elif types.is_boolean(kind):
        values = np.array([column.true_count])
    elif kind in (pa.string(), pa.binary()) and len(column):
        _, offsets, text = column.buffers()
        start, stop = np.frombuffer(offsets, np.int32)[[column.offset, column.offset + len(column)]]
        values = np.frombuffer(text, np.uint8)[start:stop]
    with np.errstate(all="ignore"):
        if not np.isfinite(total := values.sum(dtype=float)):
            values = values[np.isfinite(values)]
            total = values.sum(dtype=float)
        return np.array([nulls, total, np.abs(values, dtype=float).sum()])


def _batches(
    request: Request, zone: str, given: Iterable[pa.RecordBatch], place: str
) -> Iterator[ArrowBatch]:
    """Spark's are so short that they would spend much of a pass in Python."""
    return joined(_each_batch(request, zone, given, place), request.elements)


def _each_batch(
    request: Request, zone: str, given: Iterable[pa.RecordBatch], place: str
) -> Iterator[ArrowBatch]:
    rows = 0
    for data in given:
        if not data.num_rows:
            continue
        start, arrays, matrix = Position(place, rows), {}, None
        for name, column in zip(request.columns, data.columns, strict=False):
            if pa.types.is_timestamp(column.type) and column.type.tz:
                column = column.view(pa.timestamp("us", zone))
            elif pa.types.is_struct(column.type):
                column = _vectors(column, name, request.lengths.get(name), start)
            if isinstance(column, pa.Array):
                arrays[name] = column
            elif matrix is None and name in request.sparse:
                matrix = column, name
            else:
                arrays[name] = _dense(column, None)
        result = record_batch(list(arrays.values()), list(arrays), data.num_rows)
        yield ArrowBatch(Packed.added_to(result, *matrix) if matrix else result, start)
        rows += data.num_rows


def _vectors(column: pa.Array, name: str, length: int | None, start: Position) -> Any:
    """ML vectors as lists, or as a sparse matrix if some are sparse and none is null."""
    from scipy.sparse import csr_array

    _, sizes, indices, values = column.flatten()
    if indices.null_count == len(column):
        return values
    is_sparse, is_null = (a.to_numpy(False) for a in (indices.is_valid(), column.is_null()))
    counts = values.value_lengths().fill_null(0).to_numpy()
    lengths = np.where(is_null, -1, np.where(is_sparse, sizes.fill_null(0).to_numpy(), counts))
    length = length or int(lengths[is_null.argmin()])
    require_length(lengths, name, length, start)
    starts = np.append(0, counts.cumsum())
    places = np.arange(starts[-1]) - starts[:-1].repeat(counts)
    places[is_sparse.repeat(counts)] = indices.flatten().to_numpy()
    matrix = csr_array((values.flatten().to_numpy(), places, starts), (len(column), length))
    matrix.check_format()
    return _dense(matrix, from_numpy(is_null)) if is_null.any() else matrix


def _dense(matrix: Any, nulls: pa.Array | None) -> pa.Array:
    values = from_numpy(matrix.toarray().ravel())
    return pa.FixedSizeListArray.from_arrays(values, matrix.shape[1], mask=nulls)


def _leaves_of(column: _Leaf) -> Iterator[_Leaf]:
    if type(column.kind).__name__ != "StructType":
        yield column
        return
    for each in column.kind.fields:
        selector = f"{column.selector}.`{each.name.replace('`', '``')}`"
        yield from _leaves_of(_Leaf(f"{column.name}.{each.name}", selector, each.dataType))


def _arrow_type(kind: Any, zone: str) -> pa.DataType:
    """PySpark's own conversion fails for a whole frame at a column that nobody may need."""
    match name := type(kind).__name__:
        case "TimestampType":
            return pa.timestamp("us", zone)
        case "DecimalType":
            return pa.decimal128(kind.precision, kind.scale)
        case "ArrayType":
            return pa.list_(_arrow_type(kind.elementType, zone))
    return _TYPES.get(name, pa.opaque(pa.null(), kind.simpleString(), "Spark"))


def _is_readable(kind: pa.DataType) -> bool:
    if pa.types.is_list(kind):
        return not pa.types.is_list(kind.value_type) and _is_readable(kind.value_type)
    return not isinstance(kind, pa.OpaqueType)


def _arrow_zone(zone: str) -> str:
    """Java has several spellings of an offset, and Arrow one."""
    if not (found := _OFFSET.fullmatch(zone)):
        return zone
    return f"{found[1]}{found[2]:0>2}:{found[3] or '00'}" if found[1] else "UTC"
