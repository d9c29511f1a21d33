"""Newey-West errors: scores that are up to `lags` apart count with Bartlett's weights."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import KW_ONLY, dataclass
from operator import iadd
from typing import Any

import numpy as np

from streamreg.covariance.base import Covariance, Sandwich
from streamreg.covariance.periods import Periods, bartlett, describe_lags, periods_of, require_lags
from streamreg.design import Levels, RowRules
from streamreg.engine import Bulk, Held, in_buckets
from streamreg.errors import DataError, ModelError
from streamreg.formula import Model
from streamreg.kernels.batch_memory import view_of_matrix
from streamreg.kernels.cell_sums import NO_CATEGORIES
from streamreg.kernels.compile import Floats, Integers
from streamreg.kernels.series import moving_sums
from streamreg.moments import Products, SlidingSums, dense_slots
from streamreg.solve import RowBlock, RowModel, Solution
from streamreg.storage import Buckets


@dataclass(frozen=True)
class NeweyWest(Covariance):
    """Errors that may be correlated up to `lags` periods of `time` apart, within each `unit`.

    Without `time`, lags count rows in input order. `small_sample` then multiplies by n / (n − k),
    and is off by default. With `time` it stands for fixest's factors, and is on by default.
    """

    lags: int
    small_sample: bool | None = None
    _: KW_ONLY
    time: str | None = None
    unit: str | None = None

    def __post_init__(self) -> None:
        require_lags(self.lags)
        if not isinstance(self.small_sample, bool | np.bool_ | None):
            raise ModelError("small_sample is True or False. Name the time column with time=.")
        if not all(isinstance(name, str) for name in self.ids) or len({*self.ids}) < len(self.ids):
            raise ModelError(f"time= and unit= each take a column's name, not {self.ids!r}.")
        if self.time is None and self.unit is not None:
            raise ModelError("Newey-West errors within a unit need time= too.")

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(name for name in (self.time, self.unit) if name is not None)

    @property
    def needs_order(self) -> bool:
        return self.time is None

    def require_supported(self, model: Model, rules: RowRules) -> None:
        if rules.frequency:
            raise ModelError("Newey-West errors need one row a period, which freq_weights hides.")
        if model.effects and self.time is None:
            raise ModelError(
                "With fixed effects, the order of the rows does not say what a lag is. Name the "
                "time and the unit, as in NeweyWest(2, time='year', unit='firm') or "
                "--newey-west 2 --time year --unit firm."
            )

    def row_model(self, solution: Solution) -> RowModel:
        return RowModel.of(solution, scores=True)

    def empty_sums(self, row_model: RowModel) -> list[Any]:
        if self.time is None:
            return [SlidingSums(_squared_window_sums, self.lags, len(row_model.axes))]
        return [_TimedScores(self.time, self.unit, self.lags, row_model)]

    def add(self, sums: Sequence[Any], block: RowBlock) -> None:
        sums[0].update(block if self.time else block.scores())

    def sandwich(self, sums: Sequence[Any], solution: Solution) -> Sandwich:
        nobs, df = solution.nobs, solution.df_resid
        if self.time is None:
            # Bartlett's weights count the windows of lags + 1 rows that two rows share.
            meat, lags = sums[0].padded_total() / (self.lags + 1), describe_lags(self.lags)
            factor = nobs / df if self.small_sample else 1.0
        else:
            meat, periods = sums[0].result()
            count = len(periods.numbers)
            lags = describe_lags(self.lags, self.time, periods)
            factor = 1.0 if self.small_sample is False else count / (count - 1) * (nobs - 1) / df
            df = count - 1
        within = f" within {self.unit}" if self.unit else ""
        return Sandwich(
            f"Newey-West, {lags}{within}", factor * meat, df, factor, allows_dependence=True
        )


def _squared_window_sums(scores: Floats, lags: int) -> Floats:
    rows, columns = scores.shape[1] - lags, len(scores) + 1
    sums = np.empty((columns, rows))
    moving_sums(np.ascontiguousarray(scores), sums[1:])
    products = Products(dense_slots(columns), columns, 0)
    products.add(view_of_matrix(sums, np.ones(rows, bool)), NO_CATEGORIES)
    products.move(np.zeros(columns))
    return products.symmetric()[0, 1:columns, 1:columns]


class _TimedScores(Bulk):
    """Every row's scores, with the fingerprints of its time and unit, in buckets of whole units."""

    def __init__(self, time: str, unit: str | None, lags: int, row_model: RowModel) -> None:
        self.times, self._units = Levels([time]), Levels([unit]) if unit else None
        self._unit, self._lags, self._size = unit, lags, len(row_model.axes)
        record = np.dtype([("unit", "i8"), ("time", "i8"), ("scores", "f8", (self._size,))])
        self.rows = Buckets(record, "unit", row_model.rows)
        self._settled: tuple[Floats, Periods] | DataError | None = None

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes

    def update(self, block: RowBlock) -> None:
        records = np.zeros(np.count_nonzero(block.keep), self.rows.dtype)
        for field, levels in (("time", self.times), ("unit", self._units)):
            if levels is not None:
                records[field] = levels.fingerprints(levels.codes_of(block.batch)[block.keep])
        records["scores"] = block.scores().T
        self.rows.append(records)

    def merge(self, later: _TimedScores) -> None:
        self.times.merge(later.times)
        self.rows.merge(later.rows)

    def take(self) -> list[Any]:
        runs = list(self.rows.taken())
        return [np.concatenate(runs)] if runs else []

    def settle(self, held: Held) -> None:
        """An error waits, since the pass may have a better one: that rows lack a time."""
        if not self.times.count:
            return
        try:
            lagged = self._lagged()
            with (
                closing(held.map(lagged.in_units)) as runs,
                closing(in_buckets(runs, "unit", self.rows.count)) as buckets,
            ):
                meat = buckets.fold(lagged.meat, iadd, 8 * self._size**2)
            self._settled = meat, lagged.periods
        except DataError as error:
            self._settled = error

    def result(self) -> tuple[Floats, Periods]:
        if isinstance(self._settled, DataError):
            raise self._settled
        if self._settled:
            return self._settled
        lagged, rows = self._lagged(), self.rows
        if not self._unit and rows.count > 1:
            rows = rows.fresh()
            for records in lagged.in_units(self.rows.taken()):
                rows.append(records, 1)
        return lagged.meat(rows.drained()), lagged.periods

    def _lagged(self) -> _Lagged:
        return _Lagged(self.times, self._unit, self._lags, self._size, self.rows.count)


class _Lagged:
    """From the records of `_TimedScores` to their meat, here or on a cluster's workers."""

    def __init__(self, times: Levels, unit: str | None, lags: int, size: int, buckets: int) -> None:
        self._times, self._time, self._unit = times.values[0], times.names[0], unit
        self.periods, self._lags, self._size = periods_of(self._times, self._time), lags, size
        known = times.fingerprints(np.arange(times.count, dtype=np.int32))
        self._known, self._codes = np.sort(known), np.argsort(known)
        self._span = max(-(-times.count // buckets), lags)

    def _codes_of(self, records: Any) -> Integers:
        places: Integers = np.searchsorted(self._known, records["time"])
        return self._codes.take(places, mode="clip")

    def _within_units(self, records: Any) -> Floats:
        codes, numbers = self._codes_of(records), self.periods.numbers
        order = np.lexsort((numbers[codes], records["unit"]))
        codes, units = codes[order], records["unit"][order]
        if (twice := (codes[1:] == codes[:-1]) & (units[1:] == units[:-1])).any():
            raise self._repeated(int(codes[twice.argmax()]))
        return bartlett(records["scores"][order], numbers[codes], self._lags, units)

    def in_units(self, runs: Iterable[Any]) -> Iterator[Any]:
        """One series is cut into spans of time, which then serve as its units.

        Each borrows the last rows of the one before. Their pairs with each other have been counted,
        so they are also in a negative unit, whose meat is subtracted.
        """
        if self._unit:
            yield from runs
            return
        by_code = np.argsort(np.argsort(self.periods.numbers))
        for records in runs:
            own, ranks = records.copy(), by_code[self._codes_of(records)]
            own["unit"] = ranks // self._span
            ends = (own["unit"] + 1) * self._span
            lent = own[(ranks >= ends - self._lags) & (ends < len(by_code))]
            lent["unit"] += 1
            counted = lent.copy()
            counted["unit"] *= -1
            yield np.concatenate([own, lent, counted])

    def meat(self, buckets: Iterable[Any]) -> Floats:
        meat = np.zeros((self._size, self._size))
        for records in buckets:
            if not self._unit and (counted := records["unit"] < 0).any():
                meat += self._within_units(records[~counted]) - self._within_units(records[counted])
            else:
                meat += self._within_units(records)
        return meat

    def _repeated(self, code: int) -> DataError:
        time = f"{self._time} = {self._times[code]}"
        if self._unit is None:
            return DataError(f"Several rows have {time}. For a panel, give NeweyWest unit= too.")
        return DataError(
            f"Several rows of one {self._unit} have {time}, and Newey-West errors need "
            "at most one row for each unit and time."
        )
