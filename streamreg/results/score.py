"""How well a fit predicts other rows."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from streamreg.engine import Pass, Runner
from streamreg.errors import DataError
from streamreg.kernels.compile import Floats
from streamreg.moments import Counts
from streamreg.results.formatting import aligned, number, strict
from streamreg.results.prediction import Unseen, allows_unseen
from streamreg.solve import Predictor, RowBlock, RowModel
from streamreg.sources import ArrowBatch, Request, Source


@dataclass(frozen=True, repr=False)
class Score:
    """The errors of predictions, under the fit's `where` and weights."""

    nobs: int
    rmse: float
    mae: float
    r2: float
    """1 − SSE/SST about the mean of these rows: negative if that mean would predict better."""
    n_dropped: int
    """Rows that passed `where` but had no response, no prediction or a weight of zero."""

    def to_dict(self) -> dict[str, Any]:
        return {name: strict(value) for name, value in asdict(self).items()}

    def figures(self) -> dict[str, float]:
        return {"RMSE": self.rmse, "MAE": self.mae, "R-squared": self.r2}

    def __repr__(self) -> str:
        errors = self.figures()
        counts = [("Observations", f"{self.nobs:,}"), ("Rows left out", f"{self.n_dropped:,}")]
        return aligned([*counts, *((name, number(value)) for name, value in errors.items())])


def score(predictor: Predictor, source: Source, runner: Runner, unseen: Unseen) -> Score:
    model = RowModel(predictor, lenient=allows_unseen(unseen), scoring=True)
    return runner.fold(Errors(model), source).score()


class Errors(Pass):
    label = "Scoring"

    def __init__(self, model: RowModel) -> None:
        self._model, self.counts = model, Counts()
        self.weight = self.squares = self.sizes = 0.0
        """Σw, Σw·e² and Σw·|e|"""
        self.mean = self.spread = 0.0
        """Of the response about the fit's origin: its mean, and its squares about that."""

    @property
    def request(self) -> Request:
        return self._model.design.sparse_request()

    def fresh(self) -> Errors:
        return Errors(self._model.fork())

    def update(self, arrow: ArrowBatch) -> None:
        for part in self._model.slices(arrow):
            self.merge(self.fresh().of_block(self._model.read(part)))

    def of_block(self, block: RowBlock) -> Errors:
        self.counts = Counts.of(block.batch, self._model.design.rules.frequency)
        if self.counts.rows:
            response, errors = self._errors(block)
            weights = np.ones(len(errors)) if block.weights is None else block.kept(block.weights)

            def total(values: Any) -> float:
                return float(np.einsum("i,i", weights, values))  # BLAS would start threads.

            with np.errstate(over="ignore"):
                self.weight = float(weights.sum())
                self.squares, self.sizes = total(np.square(errors)), total(np.abs(errors))
                # About the first value, so that a constant response has no spread at all.
                self.mean = response.item(0) + total(response - response[0]) / self.weight
                self.spread = total(np.square(response - self.mean))
        return self

    def _errors(self, block: RowBlock) -> tuple[Floats, Floats]:
        """The responses, about any fixed origin, and the errors of the rows that are used."""
        design = self._model.design
        column = design.column_of_factor(design.model.response)
        return block.kept(block.dense([column]).by_column[0]), block.kept(block.residual)

    def score(self) -> Score:
        counts, weight = self.counts, self.weight
        if not counts.rows:
            raise DataError(
                f"No usable rows to score: {counts.dropped:,} lack a response, a prediction or a "
                "weight, and there are no others"
                + " that pass where=" * bool(self._model.design.rules.where)
                + " in the fit's group" * bool(self._model.design.rules.ids)
                + "."
            )
        r2 = 1 - self.squares / self.spread if self.spread else math.nan
        rmse, mae = math.sqrt(self.squares / weight), self.sizes / weight
        return Score(counts.nobs, rmse, mae, r2, counts.dropped)

    def merge(self, later: Errors) -> None:
        self.counts += later.counts
        if later.weight:
            step, share = later.mean - self.mean, later.weight / (self.weight + later.weight)
            self.spread += later.spread + self.weight * share * step * step
            self.mean += share * step
            self.weight += later.weight
            self.squares += later.squares
            self.sizes += later.sizes
