"""Joining the short batches of small files, so that the cost of a batch is paid less often."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import pyarrow as pa

from streamreg.sources.base import Batch, Position
from streamreg.sources.sizes import batch_rows


@dataclass(frozen=True)
class _Joined(Position):
    """Its `file` is the first of several, all of which have the same types."""

    starts: Sequence[Position]
    offsets: Sequence[int]

    def row(self, index: int) -> int:
        part = bisect_right(self.offsets, index) - 1
        return self.starts[part].row(index - self.offsets[part])

    def file_of(self, index: int) -> str | None:
        return self.starts[bisect_right(self.offsets, index) - 1].file


def joined(batches: Iterable[Batch]) -> Iterator[Batch]:
    """The same rows, with neighbours of one schema in one batch as far as it has room."""
    run: list[Batch] = []
    schema, room = None, 0
    for batch in batches:
        data = batch.data
        if data.num_rows > room or data.schema != schema or _declares_others(run, data):
            yield from _join(run)
            run, schema = [], data.schema
            room = batch_rows(len(schema)) if _may_join(schema) else 0
        run.append(batch)
        room -= data.num_rows
    yield from _join(run)


def _declares_others(run: list[Batch], data: pa.RecordBatch) -> bool:
    """Joining pandas categoricals with other levels would make up an order for them."""
    if not run or b'"categorical"' not in (data.schema.metadata or {}).get(b"pandas", b""):
        return False
    pairs = zip(run[0].data.columns, data.columns, strict=True)
    return any(pa.types.is_dictionary(a.type) and a.dictionary != b.dictionary for a, b in pairs)


def _may_join(schema: pa.Schema) -> bool:
    """Joined dictionaries could lose their order, or outgrow narrow indices."""
    dictionaries = filter(pa.types.is_dictionary, schema.types)
    return not any(kind.ordered or kind.index_type != pa.int32() for kind in dictionaries)


def _join(run: list[Batch]) -> list[Batch]:
    if len(run) < 2:
        return run
    parts, starts = [batch.data for batch in run], [batch.start for batch in run]
    offsets = list(accumulate((part.num_rows for part in parts[:-1]), initial=0))
    try:
        return [Batch(pa.concat_batches(parts), _Joined(starts[0].file, 0, starts, offsets))]
    except pa.ArrowException:  # Such as dictionaries that hold a null.
        return run
