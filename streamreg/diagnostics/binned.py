"""The pass of a generalized linear model's `diagnose`: residuals in bins along each variable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamreg.design import as_floats, evaluate
from streamreg.engine import Pass
from streamreg.formula import Expression
from streamreg.kernels.compile import Floats
from streamreg.kernels.families import MEAN, VARIANCE
from streamreg.likelihood import Family, LinearPredictor, response_of
from streamreg.likelihood.responses import kept_weights
from streamreg.results.ranked_sums import RankedSums
from streamreg.solve import RowBlock, RowModel, Tally
from streamreg.sources import ArrowBatch, Request

_MOST_KEYS = 1 << 12


class BinSums(NamedTuple):
    """By bin, for the variable x, prior weights w, means μ and variances V."""

    rows: Floats
    weight: Floats
    place: Floats
    """Σw·x"""
    residual: Floats
    """Σw·(y − μ)"""
    variance: Floats
    """Σw·V, which is that of `residual` at a dispersion of 1."""
    pearson: Floats
    """Σw·(y − μ)² / V"""

    def joined(self, count: int) -> BinSums:
        """Into at most so many bins, of about equal rows."""
        shares = (np.cumsum(self.rows) - self.rows / 2) / self.rows.sum()
        firsts = np.unique(np.floor(shares * count), return_index=True)[1]
        return BinSums(*np.add.reduceat(self, firsts, axis=1))


class Binning(Pass):
    label = "Diagnostics"

    def __init__(
        self,
        model: RowModel,
        family: Family,
        point: LinearPredictor,
        variables: Sequence[Expression],
    ) -> None:
        self._model, self._family, self._point, self._variables = model, family, point, variables
        self._along = [RankedSums(len(BinSums._fields), _MOST_KEYS) for _ in (0, *variables)]
        self.tally, self._sums = Tally(), np.zeros(3)

    @property
    def request(self) -> Request:
        return self._model.design.sparse_request()

    @property
    def bins(self) -> list[BinSums]:
        """Along the mean, and then along each variable."""
        return [BinSums(*each.sums) for each in self._along]

    @property
    def has_shares(self) -> bool:
        """Whether some response is between 0 and 1."""
        return bool(self._sums[0])

    @property
    def excess(self) -> tuple[float, float]:
        """Pearson's χ² less its mean and its part that is linear in y; and the variance of that.

        Unlike χ² itself, it is about normal even where the counts are small.
        """
        return float(self._sums[1]), float(self._sums[2])

    def fresh(self) -> Binning:
        return Binning(self._model.fork(), self._family, self._point, self._variables)

    def update(self, arrow: ArrowBatch) -> None:
        for part in self._model.slices(arrow):
            self._add(self._model.read(part))

    def _add(self, block: RowBlock) -> None:
        batch, family = block.batch, self._family
        self.tally += Tally.of(block)
        y, eta = map(block.kept, (response_of(self._model.design.model, batch), self._point(batch)))
        mean, variance = family.evaluate(eta, y, (MEAN, VARIANCE)).by_row
        weights, gap = kept_weights(batch), y - mean
        copies = np.ones(len(y)) if block.copies is None else weights
        pearson = weights * gap * (gap / variance)
        sums = np.array([copies, weights, weights, weights * gap, weights * variance, pearson])
        data = batch.data_with(name for each in self._variables for name in each.columns)
        columns = (as_floats(evaluate(each, data).values) for each in self._variables)
        for along, values in zip(self._along, (mean, *map(block.kept, columns)), strict=True):
            np.multiply(weights, values, out=sums[2])
            along.add(values, sums)
        if family.has_unit_dispersion:  # Then V = μ + bend·μ².
            bend = -1.0 if family.is_binomial else 1 / (family.theta or np.inf)
            excess = pearson - copies * (1 + (1 + 2 * bend * mean) * gap / variance)
            spread = 2 * copies * np.maximum(1 + bend * copies / weights, 0)
            self._sums += np.count_nonzero((y > 0) & (y < 1)), excess.sum(), spread.sum()

    def merge(self, later: Binning) -> None:
        self.tally += later.tally
        self._sums += later._sums
        for own, theirs in zip(self._along, later._along, strict=True):
            own.merge(theirs)
