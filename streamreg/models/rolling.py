"""One regression for each group and each window of time."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.covariance import Covariance
from streamreg.covariance.periods import periods_of
from streamreg.covariance.within_groups import GroupErrors, GroupMeats
from streamreg.design import DAY, NANOS, Spec, Times, design_of, vector_of
from streamreg.engine import Runner
from streamreg.errors import DataError, ModelError, printable
from streamreg.kernels.compile import Integers
from streamreg.moments import Moments
from streamreg.moments.timed_rows import TimedRows
from streamreg.results import json_rows, require_not_input, write_file
from streamreg.results.group_table import Key, Solved, coefficient_rows, first_rows, tidy_rows
from streamreg.results.readable import readable
from streamreg.solve.windows import SolvedWindows, WindowSolver
from streamreg.sources import Source
from streamreg.sources.arrays import from_numpy
from streamreg.storage import PathLike

_LONGEST = np.iinfo(np.int64).max
_EXPANDED_ROWS = 1 << 16


@dataclass(frozen=True)
class Rolling:
    """Windows that end at each time at which a group has a usable row, and include it.

    `window` counts periods of `time`, as the lags of `NeweyWest` do, or is a `timedelta`. A period
    without rows counts too. Windows with fewer than `min_nobs` observations are not listed.
    """

    window: int | timedelta
    time: str
    _: KW_ONLY
    min_nobs: int = 1

    def __post_init__(self) -> None:
        window = self.window
        if not (window > timedelta(0) if isinstance(window, timedelta) else _is_positive(window)):
            raise ModelError(f"A window is a positive whole number or timedelta, not {window!r}.")
        if not isinstance(self.time, str):
            raise ModelError(f"time= takes the name of a column, not {self.time!r}.")
        if not _is_positive(self.min_nobs):
            raise ModelError(f"min_nobs must be a positive whole number, not {self.min_nobs!r}.")

    def measure(self, times: pa.Array) -> tuple[Integers, int, str]:
        """Distinct times and the window as numbers on one scale, and the window in words."""
        if not isinstance(self.window, timedelta):
            if len(times) == 1:
                return np.zeros(1, np.int64), 1, f"{self.window:,} periods"
            numbers, length = periods_of(times, self.time, "a window")
            words = f"{self.window:,} periods" + f" of {length}" * (length != "1")
            return numbers, min(int(self.window), _LONGEST), words
        if not isinstance(values := vector_of(times), Times):
            raise DataError(f"A timedelta needs dates or times, but {self.time} is {times.type}.")
        ticks = NANOS if np.any(values.nanos) else 1
        seconds = values.seconds - values.seconds.min()
        if int(seconds.max()) >= _LONGEST // ticks:
            raise DataError(f"The times in {self.time} are too far apart to count in nanoseconds.")
        span = -(-self.window // timedelta(microseconds=1) * ticks // 10**6)
        whole_days = self.window.total_seconds() % DAY == 0
        words = f"{self.window.days:,} days" if whole_days else str(self.window)
        return seconds * ticks + values.nanos, min(span, _LONGEST), words


def _is_positive(count: Any) -> bool:
    return isinstance(count, Integral) and not isinstance(count, bool) and int(count) > 0


class RollingFits:
    """The fits of all windows. Each table is made anew from the rows, in a scratch file."""

    def __init__(
        self,
        spec: Spec,
        by: tuple[str, ...],
        rolling: Rolling,
        covariance: Covariance,
        source: Source,
        runner: Runner,
    ) -> None:
        if (design := design_of(spec)).groupings:
            raise ModelError(
                f"Rolling fits do not support categories, such as {design.groupings[0].factors[0]}"
                ", whose reference level a window may lack. Use numeric columns of 0 and 1."
            )
        if source.current().stays_in_place:
            raise ModelError(
                "Rolling fits would bring every row to Spark's driver. Fit each group on an "
                "executor with frame.groupBy(...).applyInArrow, or pass frame.toArrow()."
            )
        rows = runner.fold(TimedRows(Moments(design), by, rolling.time), source)
        rows.pooled.require_rows()
        rows.finish()
        positions, span, self._length = rolling.measure(rows.times.values[0])
        self._solver = WindowSolver(rows, spec.model, positions, span)
        self._labels = rows.groups.values, rows.times.values[0]
        self._rolling, self._covariance = rolling, covariance
        self._files, self._threads = source.paths(), runner.local_threads
        self.formula, self.by, self.time = str(spec.model), list(by), rolling.time
        self.n_groups, self.vcov_type = rows.groups.count, str(covariance)
        self.nobs, self.n_dropped = rows.pooled.counts.nobs, rows.pooled.counts.dropped

    def __reduce__(self) -> tuple[Any, ...]:
        raise ModelError("Rolling fits cannot be pickled. Keep a table: tidy() or write(path).")

    def tidy(self) -> pa.Table:
        """The table of `GroupFits`, with the `time` at which each window ends after `by`."""
        return readable(pa.concat_tables(self._tables(self._tidy)))

    def coefficients(self) -> pa.Table:
        """A row for each window: `by`, `time`, a column for each term, and `nobs`."""
        return readable(pa.concat_tables(self._tables(self._coefficients)))

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        """The rows of `tidy`, a few groups at a time."""
        for table in self._tables(self._tidy):
            yield from table.to_batches()

    def write(self, path: PathLike, coefficients: bool = False) -> None:
        """Write `tidy`, or else `coefficients`, as Parquet, CSV or TSV, without holding it."""
        require_not_input(path, self._files)
        tables = self._tables(self._coefficients if coefficients else self._tidy)
        first = next(tables)
        batches = (batch for table in chain([first], tables) for batch in table.to_batches())
        write_file(path, first.schema, batches)

    def to_dict(self) -> dict[str, Any]:
        """The attributes, and `tidy` as `coefficients`, in values that JSON can hold."""
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return {**public, "window": self._length, "coefficients": json_rows(self.tidy())}

    def summary(self) -> str:
        """The counts, and the first group's last windows."""
        table = self._tidy(0)
        ends = table[0].combine_chunks()
        own = next((row for row in range(len(ends)) if ends[row] != ends[0]), len(ends))
        shown = min(own, 6 * len(self._solver.names))
        lines = [
            printable(f"{self.formula}, by {', '.join(self.by)}"),
            printable(f"Windows of {self._length} in {self.time}. Errors: {self.vcov_type}."),
            f"Groups: {self.n_groups:,}. Observations: {self.nobs:,}. "
            f"Rows left out: {self.n_dropped:,}.",
            first_rows(table.slice(own - shown, shown))[0],
            "Showing a few windows of the first group.",
        ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.summary()

    def _tables(self, make: Callable[[int], pa.Table]) -> Iterator[pa.Table]:
        """In order, with only a few made ahead."""
        with ThreadPoolExecutor(self._threads) as pool:
            pending: deque[Future[pa.Table]] = deque()
            for part in range(self._solver.rows.part_count):
                pending.append(pool.submit(make, part))
                if len(pending) > 2 * self._threads:
                    yield pending.popleft().result()
            yield from (each.result() for each in pending)

    def _tidy(self, part: int) -> pa.Table:
        found = self._solver.solve(part, with_bases=not self._covariance.is_classical)
        solved = self._described(found)
        if not self._covariance.is_classical:
            errors = self._errors(found)
            solved = solved._replace(variances=errors.variances, df=errors.df)
        return self._listed(tidy_rows(solved), found, len(solved.names))

    def _coefficients(self, part: int) -> pa.Table:
        found = self._solver.solve(part)
        return self._listed(coefficient_rows(self._described(found)), found, 1)

    def _described(self, found: SolvedWindows) -> Solved:
        groups, times = self._labels
        keys = [Key(*pair, found.groups) for pair in zip(self.by, groups, strict=True)]
        keys.append(Key(self.time, times, found.times))
        solver = self._solver
        return Solved(keys, solver.names, solver.model.intercept, found.solved, found.observations)

    def _listed(self, table: pa.Table, found: SolvedWindows, rows_each: int) -> pa.Table:
        if self._rolling.min_nobs == 1:
            return table
        is_listed = found.observations >= self._rolling.min_nobs
        return table.filter(from_numpy(is_listed.repeat(rows_each)))

    def _errors(self, found: SolvedWindows) -> GroupErrors:
        """A residual belongs to one window's fit, so each window goes over its rows again."""
        given = found.solved, found.bases, found.observations, self._solver.design.frequency
        meats, (order, starts, ends) = GroupMeats(self._covariance, *given), found.windows
        totals = np.cumsum(ends - starts)
        for first in range(0, int(totals[-1]), _EXPANDED_ROWS):
            places = np.arange(first, min(first + _EXPANDED_ROWS, totals[-1]))
            windows = np.searchsorted(totals, places, "right")
            rows = order[places + (ends[windows] - totals[windows])]
            meats.add(found.rows.take(rows, axis=0), windows.astype(np.int32))
        return meats.errors()
