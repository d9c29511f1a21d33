"""What every source of rows provides: a schema, and partitions that yield record batches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import pyarrow as pa

from streamreg.sources.sizes import BatchLength

if TYPE_CHECKING:
    from streamreg.sources.files.file_set import FileSet

CATEGORY_MARK = b"streamreg.category"
"""The key of the field metadata that makes a column categorical whatever its type."""


class Use(Enum):
    """What a column is for, which tells a text format how to read it."""

    VALUE = "value"  # whatever the source's schema says
    NUMBER = "number"  # a number or a time: a word is an error
    CLOCK = "clock"  # a time that is read at one offset from UTC: another offset is an error
    LABEL = "label"  # a category or an id: 007 and 7 are different


Bounds = Mapping[str, tuple[Any, Any]]
"""The least and greatest value of some columns, as Python objects."""


@dataclass(frozen=True)
class Request:
    """The columns that a pass needs, under the names that it knows them by."""

    columns: Mapping[str, Use]
    may_match: Callable[[Bounds], bool] | None = None
    """False for the bounds of rows that the pass would leave out, so they need not be read.

    It travels with partitions, so it must pickle. Columns with no trusted bounds are absent.
    """
    filter_columns: tuple[str, ...] = ()
    """The columns whose bounds `may_match` looks at."""
    takes_strides: bool = False
    """Whether the pass honours `ArrowBatch.strides`, so that a matrix need not be transposed."""
    batches: BatchLength = "usual"
    """Longer ones spend less time in Python, and take more memory."""
    lengths: Mapping[str, int] = field(default_factory=dict)
    """Of the columns that hold vectors, which makes batches shorter."""
    sparse: frozenset[str] = frozenset()
    """The columns that may be left out of a batch, if it ends with a `Packed` matrix of them.

    Of a vector, it also has the elements that the pass will not make dense.
    """

    @property
    def elements(self) -> int:
        """How many values a row has in its vectors."""
        return sum(self.lengths.values())


@dataclass(frozen=True)
class Position:
    """Where a batch starts."""

    file: str | None
    rows_before: int
    """Subclasses may count this from a later point than the file's start, so ask `row`."""

    def row(self, index: int) -> int:
        """The number, from 1, of the batch's row `index` among the data rows of its file."""
        return self.rows_before + index + 1

    def file_of(self, index: int) -> str | None:
        return self.file

    def describe(self, index: int) -> str:
        file = self.file_of(index)
        return f"row {self.row(index):,}" + (f" of {file}" if file else "")


@dataclass(frozen=True)
class Spliced(Position):
    """The start of a batch that was cut or joined from others. Its `file` is the first one's."""

    starts: Sequence[Position]
    offsets: Sequence[int]
    """The row at which each of those starts, which is negative if its first rows were cut off."""

    def row(self, index: int) -> int:
        start, index = self._origin(index)
        return start.row(index)

    def file_of(self, index: int) -> str | None:
        start, index = self._origin(index)
        return start.file_of(index)

    def _origin(self, index: int) -> tuple[Position, int]:
        part = bisect_right(self.offsets, index) - 1
        return self.starts[part], index - self.offsets[part]


class ArrowBatch(NamedTuple):
    data: pa.RecordBatch
    """Exactly the requested columns, in the request's order. Types may vary between batches."""
    start: Position
    strides: Sequence[int] | None = None
    """How many elements apart each column's values lie in its buffer, if not side by side.

    Kernels follow these through raw pointers, so they must never come from the data.
    """

    def slices(self, rows: int) -> Iterator[ArrowBatch]:
        return (self.slice(first, rows) for first in range(0, self.data.num_rows, rows))

    def slice(self, first: int, rows: int) -> ArrowBatch:
        if not first and rows >= self.data.num_rows:
            return self
        start = Spliced(self.start.file_of(first), 0, (self.start,), (-first,))
        return ArrowBatch(self.data.slice(first, rows), start, self.strides)


class Partition(ABC):
    """A run of rows that one worker reads. It pickles, so the worker may be remote."""

    size: int
    """Its share of `Source.size`."""
    nbytes = 32 << 20
    """About how much memory a thread needs to read it, and to work on a batch."""

    @abstractmethod
    def batches(self, spare_cores: bool = False) -> Iterator[ArrowBatch]:
        """The rows in order. `spare_cores` allows decoding on several threads."""

    def shares(self) -> Iterable[Partition]:
        """The same rows in parts for the threads of one process, which need not pickle."""
        return [self]

    def on_cluster(self, client: Any) -> tuple[Callable[[Any], Iterator[ArrowBatch]], Any] | None:
        """If a Dask cluster computes the rows: what turns them into batches, and their future."""
        return None


class Source(ABC):
    """Rows, cut into partitions in a way that depends on the data alone."""

    repeatable: bool = True
    """Whether `partitions` may be called again."""
    keeps_order: bool = True
    """Whether each pass is sure to give the rows in the same order, as a join is not."""
    is_costly: bool = True
    """Whether a pass takes much longer than one over a local copy of the decoded columns."""
    has_order: bool = True
    """Whether the order of its rows may have a meaning, as that of a Spark DataFrame has not."""
    stays_in_place: bool = False
    """Whether only `own_executor` can read it, whatever executor the user gave."""
    pickles: Literal["paths", "rows"] | None = None
    """What its pickle holds. None if that may be credentials, or if it has none."""
    is_sparse: bool = False
    """Whether it may hold a sparse matrix, of which a copy by columns would be dense."""
    size: int | None = None
    """Bytes of files or rows in memory, where known; only progress reports use it."""

    @abstractmethod
    def schema(self, named: Mapping[str, Use]) -> pa.Schema:
        """The columns that `y ~ .` stands for, and the `named` ones under the names given.

        A named column that does not exist is an error.
        """

    @abstractmethod
    def partitions(self, request: Request) -> Iterator[Partition]:
        """The partitions in row order, made as they are asked for."""

    def schemas(self, named: Mapping[str, Use]) -> Iterable[pa.Schema]:
        """What `schema` would be for each part that may have types of its own."""
        return [self.schema(named)]

    def preview(self, request: Request) -> Iterator[pa.RecordBatch]:
        """Batches from the start, which the next pass will still give."""
        return (batch.data for part in self.partitions(request) for batch in part.batches())

    def current(self) -> Source:
        """The source that the next pass will read, which differs only for a function."""
        return self

    def file_set(self) -> FileSet | None:
        """The files that hold the rows, if a state can count them one by one."""
        return None

    def paths(self) -> list[str]:
        """The files that the next pass reads, which no result may replace."""
        return []

    def identity(self) -> object:
        """JSON that is the same only for the same rows, read the same way; None if unknown."""
        return None

    def detached(self, request: Callable[[], Request]) -> Source:
        """The same rows for this request, whatever is later done to data in memory."""
        return self

    def copy_in_place(self, request: Request) -> Source:
        """If it `stays_in_place`: these columns in a form that is quick to read many times."""
        return self

    def release(self) -> None:  # noqa: B027
        """Of such a copy: let its cluster drop it."""

    def sample_in_place(self) -> Source | None:
        """Of such a copy: a small share of its rows, or none of them if it is small."""
        return None

    def own_executor(self) -> Any:
        """Where the data's own library would compute it, if not in this process."""
        return None
