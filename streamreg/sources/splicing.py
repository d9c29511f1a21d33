"""Batches that are made of the rows of others, and still know where each row came from."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
import pyarrow as pa

from streamreg.kernels.compile import Integers, Mask
from streamreg.sources.arrays import from_numpy, is_view, record_batch, take
from streamreg.sources.base import ArrowBatch, Position, Spliced
from streamreg.sources.sizes import batch_rows

_WORTH_READING = 2 << 20  # bytes


def taken(arrow: ArrowBatch, rows: Integers) -> ArrowBatch:
    data = arrow.data
    if not data.num_columns or any(map(is_view, data.schema.types)):
        columns = [take(column, rows) for column in data.columns]
        data = record_batch(columns, data.schema.names, len(rows))
    else:
        data = data.take(from_numpy(rows))
    return ArrowBatch(data, _Taken(arrow.start.file, 0, arrow.start, rows))


@dataclass(frozen=True)
class _Taken(Position):
    start: Position
    rows: Integers = field(compare=False)

    def row(self, index: int) -> int:
        return self.start.row(int(self.rows[index]))

    def file_of(self, index: int) -> str | None:
        return self.start.file_of(int(self.rows[index]))


class Leftovers:
    """The rows that a model left out, which wait until they are enough to repay a batch's cost."""

    def __init__(self, may_wait: bool) -> None:
        """Rows may not wait where they would then travel with a summary."""
        self._may_wait = may_wait
        self._waiting: list[ArrowBatch] = []
        self.nbytes = 0

    def add(
        self, arrow: ArrowBatch, keep: Mask, matches: Mask | None, unwanted: Collection[str]
    ) -> None:
        """The rows that are not kept, but for any that the filter ruled out."""
        if len(rows := np.flatnonzero(~keep if matches is None else matches & ~keep)):
            names = [name for name in arrow.data.schema.names if name not in unwanted]
            self._waiting.append(taken(arrow._replace(data=arrow.data.select(names)), rows))
            self.nbytes += self._waiting[-1].data.get_total_buffer_size()

    def merge(self, later: Leftovers) -> None:
        self._waiting += later._waiting
        self.nbytes += later.nbytes

    def due(self, is_last: bool = False) -> Iterable[ArrowBatch]:
        if self._may_wait and not is_last and self.nbytes < _WORTH_READING:
            return ()
        waiting, self._waiting, self.nbytes = self._waiting, [], 0
        return joined(waiting, 0)


def joined(batches: Iterable[ArrowBatch], elements: int) -> Iterator[ArrowBatch]:
    """The same rows, with neighbours of one schema in one batch up to the usual size."""
    run: list[ArrowBatch] = []
    schema, rows_left = None, 0
    for batch in batches:
        data = batch.data
        if data.num_rows > rows_left or data.schema != schema or _has_other_levels(run, data):
            yield from _concatenated(run)
            run, schema = [], data.schema
            rows_left = batch_rows(len(schema) + elements) if _may_join(schema) else 0
        run.append(batch)
        rows_left -= data.num_rows
    yield from _concatenated(run)


def _has_other_levels(run: list[ArrowBatch], data: pa.RecordBatch) -> bool:
    """Joining pandas categoricals with other levels would make up an order for them."""
    if not run or b'"categorical"' not in (data.schema.metadata or {}).get(b"pandas", b""):
        return False
    pairs = zip(run[0].data.columns, data.columns, strict=True)
    return any(pa.types.is_dictionary(a.type) and a.dictionary != b.dictionary for a, b in pairs)


def _may_join(schema: pa.Schema) -> bool:
    """Joined dictionaries could lose their order, or outgrow narrow indices."""
    dictionaries = filter(pa.types.is_dictionary, schema.types)
    return not any(each.ordered or each.index_type != pa.int32() for each in dictionaries)


def _concatenated(run: list[ArrowBatch]) -> list[ArrowBatch]:
    if len(run) < 2:
        return run
    parts, starts = [batch.data for batch in run], [batch.start for batch in run]
    offsets = list(accumulate((part.num_rows for part in parts[:-1]), initial=0))
    try:
        return [ArrowBatch(pa.concat_batches(parts), Spliced(starts[0].file, 0, starts, offsets))]
    except pa.ArrowException:  # Such as dictionaries that hold a null.
        return run
