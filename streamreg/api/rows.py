"""Results with one row for each input row, computed as they are asked for."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from streamreg.api.writing import is_folder, require_not_input, write_file, write_parts
from streamreg.atomic import PathLike
from streamreg.design.kinds import values_of
from streamreg.errors import DataError, MissingExtraError, ModelError, unknown_name
from streamreg.execution import dask
from streamreg.execution.runner import Runner
from streamreg.execution.threads import Work
from streamreg.inference.estimates import Estimates
from streamreg.inference.row_results import INFLUENCE, Extrapolation, RowResult, fitted, leverage
from streamreg.inference.rows import RowModel
from streamreg.inference.support import require_plain
from streamreg.inference.tally import Tally
from streamreg.sources import Batch, FileSource, Request, Source, Use
from streamreg.sources.arrays import from_numpy

Item = TypeVar("Item")


@dataclass(frozen=True, repr=False)
class Rows:
    """One row for each input row, in input order, and null where the row was left out.

    Nothing is held: each use reads the data again. Iterating gives Arrow record batches.
    """

    _fit: Estimates
    _source: Source
    _runner: Runner
    _offered: Mapping[str, RowResult]
    _chosen: Sequence[str]
    _kept: pa.Schema
    _predicting: bool = False
    _claims_fitted: bool = False

    def __post_init__(self) -> None:
        for name in self._chosen:
            if name not in self._offered:
                raise unknown_name("column", name, self._offered)
            if name in self._kept.names:
                raise ModelError(f"keep= cannot carry {name!r}: the result has a column so named.")
        if not self._chosen and not self._kept:
            raise ModelError("Ask for at least one column.")

    @property
    def schema(self) -> pa.Schema:
        """The columns of `keep`, then the results."""
        flags = [isinstance(self._offered[name], Extrapolation) for name in self._chosen]
        types = [pa.bool_() if flag else pa.float64() for flag in flags]
        return pa.schema([*self._kept, *zip(self._chosen, types, strict=True)])

    def __iter__(self) -> Generator[pa.RecordBatch, None, None]:
        return self._stream(lambda work: work)

    def __getitem__(self, name: str) -> np.ndarray[Any, Any]:
        """One column as a NumPy array, with NaN where the row was left out."""
        if name in self._kept.names:
            alone = replace(self, _chosen=(), _kept=pa.schema([self._kept.field(name)]))
        else:
            alone = replace(self, _chosen=(name,), _kept=pa.schema([]))
        return np.array(alone.to_arrow().column(0).to_numpy())

    def to_arrow(self) -> pa.Table:
        return pa.Table.from_batches(list(self), self.schema)

    def to_pandas(self) -> Any:
        if find_spec("pandas") is None:
            raise MissingExtraError("pandas")
        return self.to_arrow().to_pandas()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        reader = pa.RecordBatchReader.from_batches(self.schema, iter(self))
        return reader.__arrow_c_stream__(requested_schema)

    def write(self, path: PathLike) -> None:
        """Write Parquet, or CSV or TSV by the path's ending. A failure leaves nothing behind.

        A folder, and on Dask any path, gets one part file from each partition's worker.
        """
        require_not_input(path, self._source)
        if is_folder(path) or dask.is_client(self._runner.executor):
            write_parts(path, self.schema, self._stream)
        else:
            with closing(iter(self)) as batches:
                write_file(path, self.schema, batches)

    def __repr__(self) -> str:
        return f"<Rows of {self._fit.formula}: {', '.join(self.schema.names)}>"

    def _stream(self, then: Callable[[Work[Any]], Work[Any]]) -> Generator[Any, None, None]:
        results = [self._offered[name] for name in self._chosen]
        influence = any(result in INFLUENCE for result in results)
        if influence:
            require_plain(self._fit._problem.model, "A measure of influence", effects=True)
        model = RowModel(
            self._fit, influence or leverage in results, self._predicting, fitted in results
        )
        check = influence or self._claims_fitted
        uses = model.encoder.layout.spec.request.columns
        columns = {**_uses_of(self._kept.names, uses), **model.encoder.request.columns}
        work = then(_Compute(model, results, self.schema, check))
        label = "Predicting" if self._predicting else "Residuals"
        tally = Tally()
        with closing(self._runner.stream(work, self._source, Request(columns), label)) as items:
            for item in items:
                if isinstance(item, Tally):
                    tally += item
                else:
                    yield item
        if check:
            tally.require_fitted(self._fit, model)


@dataclass(frozen=True)
class _Compute:
    """The work on one partition: its batches of results, then its tally."""

    model: RowModel
    results: Sequence[RowResult]
    schema: pa.Schema
    tallies: bool

    def __call__(self, batches: Iterable[Batch]) -> Iterator[pa.RecordBatch | Tally]:
        model, tally = self.model.fork(), Tally()
        kept = list(self.schema)[: len(self.schema) - len(self.results)]
        for batch in batches:
            block = model.read(batch)
            with np.errstate(all="ignore"):
                values: list[Any] = [result(block) for result in self.results]
            if not block.complete:
                values = [np.ma.masked_array(each, ~block.keep) for each in values]
            arrays = [*(_carried(batch, field) for field in kept), *map(from_numpy, values)]
            if self.tallies:
                tally += Tally.of(block)
            yield pa.RecordBatch.from_arrays(arrays, schema=self.schema)
        yield tally


def kept_schema(source: Source, keep: Iterable[str] | str, uses: Mapping[str, Use]) -> pa.Schema:
    """Types for the `keep` columns that hold the values of every file."""
    named = _uses_of([keep] if isinstance(keep, str) else keep, uses)
    if not named:
        return pa.schema([])
    stored = source.schemas(named) if isinstance(source, FileSource) else [source.schema(named)]
    schemas = [pa.schema((n, _plain(each.field(n).type)) for n in named) for each in stored]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(f"A column of keep= has types that do not agree: {error}") from error


def _uses_of(kept: Iterable[str], uses: Mapping[str, Use]) -> dict[str, Use]:
    """A column of the model is read as it was fitted, and any other as an id."""
    return {name: uses.get(name, Use.LABEL) for name in kept}


def _plain(stored: pa.DataType) -> pa.DataType:
    stored = values_of(stored)
    return pa.large_string() if pa.types.is_string_view(stored) else stored


def _carried(batch: Batch, field: pa.Field) -> pa.Array:
    column = batch.data.column(field.name)
    try:
        return column if column.type == field.type else column.cast(field.type)
    except pa.ArrowException as error:
        place = batch.start.describe(0)
        raise DataError(
            f"Cannot carry {field.name!r} as {field.type} from {place} on: {error}"
        ) from error
