"""A model that is updated as data arrives, and merged across partitions."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any, Self, SupportsFloat

from streamreg.engine import Runner
from streamreg.errors import ModelError, StateError, printable
from streamreg.kernels.compile import Floats
from streamreg.models.fit import Fit
from streamreg.models.penalized import PenalizedFit, PenaltyPath, elastic_net_path, ridge_path
from streamreg.moments import Columns
from streamreg.results import Correlation, correlation
from streamreg.solve import Alphas, Problem, require_penalizable
from streamreg.state.small_batches import SmallBatches
from streamreg.state.state import Deleted, State, keeps_deleted, load_tree
from streamreg.storage import PathLike, write_archive

KIND = "accumulator"

_DEFAULT_RUNNER = Runner()


class Accumulator:
    """The sufficient statistics of a regression: XᵀX, Xᵀy, yᵀy and n.

    Its size follows the model and not the rows. Threads may share one.
    """

    def __init__(
        self,
        formula: str,
        *,
        weights: str | None = None,
        freq_weights: str | None = None,
        where: str | None = None,
    ) -> None:
        self._small: SmallBatches | None
        self.__setstate__(State.empty(formula, weights, freq_weights, where))

    @property
    def state(self) -> State:
        """What it holds now, which no later update changes."""
        with self._lock:
            self._small = None  # Once it is shared, this state must not change.
            return self._state

    def __getstate__(self) -> State:
        return self.state

    def __setstate__(self, state: State) -> None:
        self._state, self._lock = state, threading.RLock()
        self._small = None

    @classmethod
    def of(cls, state: State) -> Self:
        result = cls.__new__(cls)
        result.__setstate__(state)
        return result

    def update(
        self,
        data: Any,
        *,
        deleted: Deleted = "error",
        threads: int | None = None,
        executor: Any = None,
        progress: bool | None = None,
    ) -> Self:
        """Add any data that `ols` takes: all of it, or after an error none.

        Files that were counted before are skipped. Data in memory always counts. If counted files
        have gone from a folder and others have come, these may hold the same rows, which is an
        error. With `deleted="keep"` the old rows stay and the new files are added.
        """
        keep_deleted = keeps_deleted(deleted)
        # Checking options takes as long as adding a small batch, so the defaults skip it.
        is_default = threads is None and executor is None and progress is None
        runner = _DEFAULT_RUNNER if is_default else Runner(threads, executor, progress)
        with self._lock:
            small = self._small or self._own_state()
            if small and small.add(data):
                return self
            state = self.state
            part, ledger = state.of_new_rows(data, runner, keep_deleted)
            self._state = replace(state.merged([part]), ledger=ledger)
        return self

    def _own_state(self) -> SmallBatches | None:
        """Take a copy of the state that small batches may change in place, if they suit it."""
        state = self._state
        if state.moments and state.has_rows and state.moments.design.is_plain:
            self._small = SmallBatches(state.moments.copy())
            self._state = replace(state, moments=self._small.moments)
        return self._small

    def merge(self, *others: Accumulator) -> Self:
        """A new accumulator of all their rows."""
        for other in others:
            if not isinstance(other, Accumulator):
                raise StateError(f"Only accumulators merge, and this is a {type(other).__name__}.")
        return self.of(self.state.merged(other.state for other in others))

    def __add__(self, other: Accumulator) -> Self:
        return self.merge(other) if isinstance(other, Accumulator) else NotImplemented

    def __radd__(self, other: int) -> Self:
        return self.merge() if other == 0 else NotImplemented  # `sum` starts from 0

    def discount(self, factor: SupportsFloat) -> Self:
        """A new accumulator in which every row so far weighs `factor` times as much."""
        if not (isinstance(factor, Real | Decimal) and 0 < float(factor) <= 1):
            raise ModelError(f"The factor must be above 0 and at most 1, not {factor!r}.")
        state = self.state
        if state.moments is None:
            return self.of(state)
        moments = state.moments.copy()
        moments.discount(float(factor))
        return self.of(replace(state, moments=moments))

    def finalize(self, formula: str | None = None) -> Fit:
        """The fit of the rows so far; with `formula`, that of a sub-model on the same rows."""
        return self.state.fit(formula)

    def correlation(self) -> Correlation:
        """Pearson's r among the numeric columns, with tests."""
        return correlation(self.state.problem())

    def ridge(self, alpha: float = 1.0, *, standardize: bool = False) -> PenalizedFit:
        """Minimize Σw·e² + alpha·‖b‖², as scikit-learn's `Ridge`. The intercept is free.

        With `standardize`, b is per standard deviation of each column. Results are never scaled.
        """
        return self.ridge_path([alpha], standardize=standardize)[0]

    def lasso(self, alpha: float = 1.0, *, standardize: bool = False) -> PenalizedFit:
        """Minimize Σw·e² / (2Σw) + alpha·‖b‖₁, as scikit-learn's `Lasso`."""
        return self.elastic_net(alpha, 1.0, standardize=standardize)

    def elastic_net(
        self, alpha: float = 1.0, l1_ratio: float = 0.5, *, standardize: bool = False
    ) -> PenalizedFit:
        """As `lasso`, with the penalty alpha · (l1_ratio·‖b‖₁ + (1 − l1_ratio)·‖b‖² / 2)."""
        return self.elastic_net_path([alpha], l1_ratio, standardize=standardize)[0]

    def ridge_path(self, alphas: Iterable[float], *, standardize: bool = False) -> PenaltyPath:
        return ridge_path(self._penalizable, alphas, standardize)

    def lasso_path(self, alphas: Alphas = 100, *, standardize: bool = False) -> PenaltyPath:
        return self.elastic_net_path(alphas, 1.0, standardize=standardize)

    def elastic_net_path(
        self, alphas: Alphas = 100, l1_ratio: float = 0.5, *, standardize: bool = False
    ) -> PenaltyPath:
        """A fit for each of `alphas`. A count descends from the least that makes every slope 0."""
        return elastic_net_path(self._penalizable, alphas, l1_ratio, standardize)

    def _penalizable(self) -> Problem:
        require_penalizable(self._state.formula.outline)
        return self.state.problem()

    def save(self, path: PathLike) -> None:
        """Replace the file atomically, and wait until it is on disk."""
        with self._lock:  # or another thread's later save could be overwritten
            write_archive(path, KIND, self._state.snapshot())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        return cls.of(load_tree(path, KIND, State.restored))

    @property
    def formula(self) -> str:
        return self._state.formula.text

    @property
    def files(self) -> list[str]:
        """The files that have been counted."""
        return sorted(record.path for record in self._state.ledger)

    @property
    def n(self) -> int:
        """The observations so far."""
        moments = self._state.moments
        return moments.counts.nobs if moments else 0

    @property
    def names(self) -> list[str]:
        return list(self._columns()[0].names)

    @property
    def xtx(self) -> Floats:
        """XᵀWX, rounded to float64. The state itself holds more digits, about another origin."""
        return self._products(0, 0)

    @property
    def xty(self) -> Floats:
        return self._products(0, 1)[:, 0]

    @property
    def yty(self) -> float:
        return float(self._products(1, 1)[0, 0])

    def _columns(self) -> tuple[Columns, Columns]:
        problem = self.state.problem()
        find = problem.find
        return find.regressors(problem.model), find.outcome(problem.model)

    def _products(self, first: int, second: int) -> Floats:
        with self._lock:
            columns, geometry = self._columns(), self._state.problem().geometry()
        return geometry.gram(columns[first].directions, columns[second].directions).copy()

    def __repr__(self) -> str:
        model = printable(f"{self.formula}{self._state.rules}")
        return f"<Accumulator of {model}: {self.n:,} observations>"
