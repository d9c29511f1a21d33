"""HC0 to HC3: meat = Σᵢ sᵢ·sᵢᵀ / (1 − hᵢ)ᵖ, for scores s and leverages h."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamreg.covariance.base import Covariance, Sandwich
from streamreg.design import RowRules
from streamreg.formula import Model
from streamreg.solve import RowBlock, RowModel, Solution, require_leverage


@dataclass(frozen=True)
class Heteroscedastic(Covariance):
    number: int

    def __str__(self) -> str:
        return f"HC{self.number}"

    @property
    def _needs_leverage(self) -> bool:
        return self.number > 1

    def require_supported(self, model: Model, rules: RowRules) -> None:
        if self._needs_leverage:
            require_leverage(model)

    def row_model(self, solution: Solution) -> RowModel:
        return RowModel.of(solution, leverage=self._needs_leverage)

    def empty_sums(self, row_model: RowModel) -> list[Any]:
        """The products of all rows, then those of the rows of leverage 1."""
        return [row_model.empty_products() for _ in range(1 + self._needs_leverage)]

    def add(self, sums: Sequence[Any], block: RowBlock) -> None:
        weights = np.square(block.scaled_residual)
        if self._needs_leverage:
            # The fit passes through a row of leverage 1, which so says nothing of its variance.
            pinned = block.leverage == 1
            weights /= np.where(pinned, np.inf, 1 - block.leverage) ** (self.number - 1)
            if pinned.any():
                block.add_products(
                    pinned * (1.0 if block.weights is None else block.weights), sums[1]
                )
        if block.copies is not None:
            weights *= block.copies
        block.add_products(weights, sums[0])

    def sandwich(self, sums: Sequence[Any], solution: Solution) -> Sandwich:
        factor = solution.nobs / solution.df_resid if self.number == 1 else 1.0
        meat = factor * solution.in_basis(sums[0])
        unknown = solution.in_basis(sums[1]) if self._needs_leverage and sums[1].weight else None
        return Sandwich(str(self), meat, solution.df_resid, factor, unknown)
