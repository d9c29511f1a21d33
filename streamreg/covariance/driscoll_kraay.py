"""Driscoll-Kraay errors: Newey-West errors of the scores' sums in each period."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from streamreg.covariance.base import Covariance, Sandwich
from streamreg.covariance.periods import bartlett, describe_lags, periods_of, require_lags
from streamreg.covariance.scores import LevelScores
from streamreg.errors import ModelError
from streamreg.solve import RowBlock, RowModel, Solution


@dataclass(frozen=True)
class DriscollKraay(Covariance):
    """Errors that may be correlated among all rows up to `lags` periods of `time` apart."""

    lags: int
    _: KW_ONLY
    time: str

    def __post_init__(self) -> None:
        require_lags(self.lags)
        if not isinstance(self.time, str):
            raise ModelError(f"time= takes a column's name, not {self.time!r}.")

    @property
    def ids(self) -> tuple[str, ...]:
        return (self.time,)

    def empty_sums(self, row_model: RowModel) -> list[LevelScores]:
        return [LevelScores(self.ids, row_model)]

    def add(self, sums: Sequence[LevelScores], block: RowBlock) -> None:
        sums[0].add(block)

    def sandwich(self, sums: Sequence[LevelScores], solution: Solution) -> Sandwich:
        periods = periods_of(sums[0].levels.values[0], self.time)
        order = np.argsort(periods.numbers)
        scores = np.concatenate([*sums[0].in_runs(solution)])
        meat = bartlett(scores[order], periods.numbers[order], self.lags)
        factor = len(order) / (len(order) - 1) * (solution.nobs - 1) / solution.df_resid
        name = f"Driscoll-Kraay, {describe_lags(self.lags, self.time, periods)}"
        return Sandwich(name, factor * meat, len(order) - 1, factor, allows_dependence=True)
