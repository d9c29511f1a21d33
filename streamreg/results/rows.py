"""Results with one row for each input row, computed as they are asked for."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamreg.design import value_type
from streamreg.engine import BACKLOG, Runner, Work
from streamreg.engine.spark import mapped
from streamreg.errors import DataError, MissingExtraError, ModelError, printable, unknown_name
from streamreg.results.row_results import INFLUENCE, Extrapolation, RowResult, fitted, leverage
from streamreg.results.writing import is_folder, require_not_input, write_file, write_parts
from streamreg.solve import Predictor, RowModel, Solution, Tally, require_leverage, require_plain
from streamreg.sources import ArrowBatch, Partition, Request, Source, Use
from streamreg.sources.arrays import from_numpy
from streamreg.sources.spark_frames import SparkSource
from streamreg.storage import PathLike, is_object


class Rows:
    """One row for each input row, in input order, and null where the row was left out.

    Iterating gives Arrow record batches. That and `write` hold nothing, and read the data again.
    If another pass might give the rows in another order, the results are held once a whole column
    has been asked for, and every later use agrees with them.
    """

    def __init__(
        self,
        fit: Predictor,
        source: Source,
        runner: Runner,
        offered: Mapping[str, RowResult],
        chosen: Sequence[str] | None = None,
        keep: Iterable[str] = (),
        has_response: bool = False,
        claims_fitted: bool = False,
        lenient: bool = False,
    ) -> None:
        """With `has_response`, the fit is a `Solution`, and its row rules apply.

        If `lenient`, a row with a level that was not fitted is left out of the predictions.
        """
        self._lenient = lenient
        self._fit, self._runner, self._offered = fit, runner, offered
        self._solution = fit if has_response and isinstance(fit, Solution) else None
        self._chosen, self._claims_fitted = (
            tuple(offered if chosen is None else chosen),
            claims_fitted,
        )
        self._kept = kept_schema(source, keep, fit.problem.design.request.columns)
        self._held: _Held | None = None
        for name in self._chosen:
            if name not in offered:
                raise unknown_name("column", name, offered)
            if name in self._kept.names:
                raise ModelError(f"keep= cannot carry {name!r}: the result has a column so named.")
        if not self._chosen and not self._kept:
            raise ModelError("Ask for at least one column.")
        if not claims_fitted:  # whose pass would notice a change
            source = source.detached(lambda: self._request(self._model(()), self._kept))
        self._source = source

    @property
    def schema(self) -> pa.Schema:
        """The columns of `keep`, then the results."""
        return self._schema(self._chosen, self._kept)

    def __iter__(self) -> Generator[pa.RecordBatch, None, None]:
        return self._stream(lambda work: work)

    def __getitem__(self, name: str) -> np.ndarray[Any, Any]:
        """One column as a NumPy array, with NaN where the row was left out."""
        if name in self._kept.names:
            table = self._table((), pa.schema([self._kept.field(name)]))
        elif isinstance(name, str) and name in self._offered:
            table = self._table((name,), pa.schema([]))
        else:
            raise unknown_name("column", name, [*self._kept.names, *self._offered])
        return np.array(table.column(0).to_numpy())

    def to_arrow(self) -> pa.Table:
        return self._table(self._chosen, self._kept)

    def to_pandas(self) -> Any:
        if find_spec("pandas") is None:
            raise MissingExtraError("pandas")
        return self.to_arrow().to_pandas()

    def to_spark(self) -> Any:
        """A lazy Spark DataFrame, if the data is one."""
        if not isinstance(source := self._source.current(), SparkSource):
            raise DataError("to_spark needs the data to be a Spark DataFrame.")
        if self._must_be_fitted(self._chosen):  # No one sees all the tasks of a lazy frame.
            list(self._checked_pass(self._chosen, self._kept, lambda w: partial(_tallies, w)))
        model, results = self._model(self._chosen), [self._offered[n] for n in self._chosen]
        (rows,) = source.partitions(self._request(model, self._kept))
        schema = source.spark_schema(self._kept.names, list(self.schema)[len(self._kept) :])
        return mapped(_Compute(model, results, self.schema, tallies=False), rows, schema)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        reader = pa.RecordBatchReader.from_batches(self.schema, iter(self))
        return reader.__arrow_c_stream__(requested_schema)

    def write(self, path: PathLike) -> None:
        """Write Parquet, or CSV or TSV by the path's ending. A failure leaves nothing behind.

        A folder, and with a Dask `executor=` any path, gets a part file from each partition.
        The URI of an object store gets one object.
        """
        require_not_input(path, (self._source if self._held else self._source.current()).paths())
        if not is_object(path) and (is_folder(path) or self._runner.engine().is_remote):
            write_parts(path, self.schema, self._stream)
        else:
            with closing(iter(self)) as batches:
                write_file(path, self.schema, batches)

    def __repr__(self) -> str:
        return printable(f"<Rows of {self._fit.problem.model}: {', '.join(self.schema.names)}>")

    def __getstate__(self) -> dict[str, Any]:
        # A store, a query or a function may hold keys, which a pickle must not take along.
        return {**vars(self), "_source": self._source if self._source.pickles else _LeftBehind()}

    def _stream(self, then: Callable[[Work[Any]], Work[Any]]) -> Generator[Any, None, None]:
        if self._held:
            yield from self._stream_held(then)
        else:
            yield from self._checked_pass(self._chosen, self._kept, then)

    def _stream_held(self, then: Callable[[Work[Any]], Work[Any]]) -> Iterable[Any]:
        return then(lambda _: self.to_arrow().to_batches())(iter(()))

    def _table(self, names: Sequence[str], kept: pa.Schema) -> pa.Table:
        if self._source.repeatable and self._source.keeps_order:
            batches = self._checked_pass(names, kept, lambda work: work)
            return pa.Table.from_batches(list(batches), self._schema(names, kept))
        self._require_supported(names)
        if self._held is None:
            self._held = self._everything()
        if self._must_be_fitted(names) and self._held.mismatch:
            raise DataError(self._held.mismatch)
        return self._held.table.select([*kept.names, *names])

    def _everything(self) -> _Held:
        """All that may yet be asked for, since no later pass could be matched with this one."""
        names = []
        for name in self._offered:
            with suppress(ModelError):
                self._require_supported([name])
                names += [] if name in self._kept.names else [name]
        model, mismatch = self._model(names), None
        *batches, tally = self._pass(model, names, self._kept, lambda work: work)
        if self._solution and self._must_be_fitted(names):
            try:
                tally.require_fitted(self._solution, model)
            except DataError as error:
                if self._must_be_fitted(self._chosen):
                    raise
                mismatch = str(error)
        return _Held(pa.Table.from_batches(batches, self._schema(names, self._kept)), mismatch)

    def _checked_pass(
        self, names: Sequence[str], kept: pa.Schema, then: Callable[[Work[Any]], Work[Any]]
    ) -> Generator[Any, None, None]:
        model = self._model(names)
        with closing(self._pass(model, names, kept, then)) as items:
            for item in items:
                if not isinstance(item, Tally):
                    yield item
                elif self._solution and self._must_be_fitted(names):
                    item.require_fitted(self._solution, model)

    def _pass(
        self,
        model: RowModel,
        names: Sequence[str],
        kept: pa.Schema,
        then: Callable[[Work[Any]], Work[Any]],
    ) -> Generator[Any, None, None]:
        """What the work on each partition gives, and last the tally of them all."""
        results = [self._offered[name] for name in names]
        schema, request = self._schema(names, kept), self._request(model, kept)
        work = then(_Compute(model, results, schema, self._must_be_fitted(names)))
        label = "Residuals" if self._solution else "Predicting"
        tally = Tally()
        with closing(self._runner.stream(work, self._source, request, label)) as items:
            for item in items:
                if isinstance(item, Tally):
                    tally += item
                else:
                    yield item
        yield tally

    def _schema(self, names: Sequence[str], kept: pa.Schema) -> pa.Schema:
        flags = [isinstance(self._offered[name], Extrapolation) for name in names]
        types = [pa.bool_() if flag else pa.float64() for flag in flags]
        return pa.schema([*kept, *zip(names, types, strict=True)])

    def _model(self, names: Sequence[str]) -> RowModel:
        self._require_supported(names)
        if self._solution is None:
            return RowModel(self._fit, lenient=self._lenient)
        has_fitted = any(self._offered[name] is fitted for name in names)
        return RowModel.of(self._solution, self._needs_leverage(names), has_fitted)

    def _request(self, model: RowModel, kept: pa.Schema) -> Request:
        uses = self._fit.problem.design.request.columns
        # Results wait for their turn, so they take memory beside the batches.
        ids = [name for result in self._offered.values() for name in getattr(result, "ids", ())]
        others = _uses_of([*kept.names, *ids], uses)
        request = model.design.sparse_request(others)
        return replace(request, may_match=None, filter_columns=(), batches="short")

    def _require_supported(self, names: Sequence[str]) -> None:
        if self._has_influence(names):
            require_plain(self._fit.problem.model, "A measure of influence", effects=True)
        if self._needs_leverage(names):
            require_leverage(self._fit.problem.model)

    def _has_influence(self, names: Sequence[str]) -> bool:
        results = map(self._offered.__getitem__, names)
        return any(getattr(each, "is_influence", each in INFLUENCE) for each in results)

    def _needs_leverage(self, names: Sequence[str]) -> bool:
        return self._has_influence(names) or any(self._offered[n] is leverage for n in names)

    def _must_be_fitted(self, names: Sequence[str]) -> bool:
        return self._claims_fitted or self._has_influence(names)


class _Held(NamedTuple):
    table: pa.Table
    mismatch: str | None
    """How the rows differ from the fitted ones, which rules out measures of influence."""


class _LeftBehind(Source):
    """Stands for the data of unpickled rows."""

    keeps_order = False

    def schema(self, named: Mapping[str, Use]) -> pa.Schema:
        return pa.schema([])

    def partitions(self, request: Request) -> Iterator[Partition]:
        raise DataError(
            "These rows were pickled without their data, whose source may hold credentials. "
            "Pickle rows.to_arrow(), or pickle the fit and pass the data again."
        )


@dataclass
class _Compute:
    """The work on one partition: its batches of results, then its tally."""

    model: RowModel
    results: Sequence[RowResult]
    schema: pa.Schema
    tallies: bool
    nbytes: int = 0

    def __call__(self, batches: Iterable[ArrowBatch]) -> Iterator[pa.RecordBatch | Tally]:
        model, tally = self.model.fork(), Tally()
        kept = list(self.schema)[: len(self.schema) - len(self.results)]
        for batch in (part for whole in batches for part in model.slices(whole)):
            block = model.read(batch)
            with np.errstate(all="ignore"):
                values: list[Any] = [result(block) for result in self.results]
            if not block.complete:
                values = [np.ma.masked_array(each, ~block.keep) for each in values]
            arrays = [*(_carried(batch, each) for each in kept), *map(from_numpy, values)]
            if self.tallies:
                tally += Tally.of(block)
            results = pa.RecordBatch.from_arrays(arrays, schema=self.schema)
            self.nbytes = max(self.nbytes, BACKLOG * results.get_total_buffer_size())
            yield results
        yield tally


def _tallies(work: Work[Any], batches: Iterator[ArrowBatch]) -> list[Tally]:
    return [item for item in work(batches) if isinstance(item, Tally)]


def column_names(given: object, argument: str) -> tuple[str, ...]:
    """The distinct names in an argument that is one name or several."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    names = list(given) if is_several else [given]  # type: ignore[call-overload]
    for name in names:
        if not isinstance(name, str):
            raise ModelError(f"{argument}= takes names of columns, not a {type(name).__name__}.")
    return tuple(dict.fromkeys(map(str, names)))


def kept_schema(source: Source, keep: Iterable[str] | str, uses: Mapping[str, Use]) -> pa.Schema:
    """Types for the `keep` columns that hold the values of every file."""
    named = _uses_of(column_names(keep, "keep"), uses)
    if not named:
        return pa.schema([])
    stored = source.schemas(named)
    schemas = [pa.schema((n, _plain(each.field(n).type)) for n in named) for each in stored]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(f"A column of keep= has types that do not agree: {error}") from error


def _uses_of(kept: Iterable[str], uses: Mapping[str, Use]) -> dict[str, Use]:
    """A column of the model is read as it was fitted, and any other as an id."""
    return {name: uses.get(name, Use.LABEL) for name in kept}


def _plain(stored: pa.DataType) -> pa.DataType:
    stored = value_type(stored)
    return pa.large_string() if pa.types.is_string_view(stored) else stored


def _carried(batch: ArrowBatch, kept: pa.Field) -> pa.Array:
    column = batch.data.column(kept.name)
    try:
        return column if column.type == kept.type else column.cast(kept.type)
    except pa.ArrowException as error:
        place = batch.start.describe(0)
        raise DataError(
            f"Cannot carry {kept.name!r} as {kept.type} from {place} on: {error}"
        ) from error
