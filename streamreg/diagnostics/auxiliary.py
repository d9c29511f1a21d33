"""The regressions behind RESET and Breusch-Pagan, from sums over the rows and the fit's own."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from streamreg.diagnostics.plan import Sample, SurveyPlan, regressor_axes
from streamreg.kernels.batch_memory import UNWEIGHTED
from streamreg.kernels.compile import Floats, Integers
from streamreg.kernels.effect_sums import add_rows
from streamreg.kernels.series import add_curvature, add_powers
from streamreg.moments import Geometry, Products
from streamreg.results import Estimates, ratio
from streamreg.solve import Regression, RowModel, least_squares
from streamreg.solve.solution import for_rows

_ALIASED = 1e-10  # the share of a square below which what is left of it is rounding


class Explained(NamedTuple):
    """What some columns explain of a sum of squares."""

    squares: float
    total: float
    df: int


class AuxiliarySums:
    def __init__(self, plan: SurveyPlan, model: RowModel) -> None:
        self._plan, self._origin = plan, np.zeros(plan.slots) if plan.has_effects else model.origin
        self._curvature, self._excess = np.zeros((2, 3)), np.zeros(5)
        self._cross = np.zeros((3, plan.slots))
        """The slots times RESET's two columns, and times z² less its mean."""
        self._unweighted = model.empty_products() if plan.has_precision else None
        self._by_level = [np.zeros((size, 3)) for size in model.effect_sizes]
        """By effect and level, the sums of RESET's two columns and of the weights."""
        has_cells = plan.has_effects and plan.slots > len(model.origin)
        self._by_cell = np.zeros((2 * has_cells, plan.slots))
        """With effects, the slots as they are stored times z² less its mean, and times 1."""

    def update(self, sample: Sample) -> None:
        plan, block = self._plan, sample.block
        weights = sample.all_copies if block.precision is None else block.precision
        columns, index = np.empty((3, len(block))), sample.index / (plan.index_spread or 1.0)
        # f·t and f·t² add the same to the model as f² and f³, without being nearly collinear.
        add_curvature(index, plan.index_shift, block.residual, weights, columns, self._curvature)
        excess = np.square(block.standardized, out=columns[2])
        excess -= plan.mean_square
        add_powers(sample.used(excess), 0.0, sample.copies, self._excess)
        if block.copies is not None:
            excess *= block.copies
        block.cross(columns, self._cross)
        if self._unweighted is not None:
            block.add_products(UNWEIGHTED, self._unweighted)
        if len(self._by_cell):
            block.rows.stored.cross(np.stack([excess, sample.all_copies]), self._by_cell)
        if self._by_level:
            rows = np.column_stack([*columns[:2], np.where(block.keep, weights, 0.0)])
            for table, levels in zip(self._by_level, block.effect_levels, strict=True):
                add_rows(table, levels, rows)

    def merge(self, later: AuxiliarySums) -> None:
        self._curvature += later._curvature
        self._excess += later._excess
        self._cross += later._cross
        self._by_cell += later._by_cell
        for mine, theirs in zip(self._by_level, later._by_level, strict=True):
            mine += theirs
        if self._unweighted is not None and later._unweighted is not None:
            self._unweighted.merge(later._unweighted)

    def curvature(self, fit: Estimates) -> Explained:
        """Of the residuals, by the square and cube of Xβ."""
        known = self._cross[:2] @ fit.solution.row_axes[:, : self._plan.slots].T
        left = self._curvature.copy()
        left[:, :2] -= known @ known.T + self._of_effects()
        if fit.solution.problem.model.instruments:
            # The errors of the estimates move the residuals along X, and not along X̂.
            gap = self._cross[:2] @ regressor_axes(fit.solution)[:, : self._plan.slots].T - known
            left[:, :2] += gap @ gap.T
        squares, df = 0.0, 0
        for k in range(2):
            if left[k, k] > _ALIASED * self._curvature[k, k]:
                squares, df = squares + left[k, 2] / left[k, k] * left[k, 2], df + 1
                left -= np.outer(left[:, k] / left[k, k], left[k])
        return Explained(min(float(squares), fit.sse), fit.sse, df)

    def _of_effects(self) -> Floats:
        """What the one effect that explains most of RESET's columns takes from their products."""
        shares = [np.zeros((2, 2))]
        for table in self._by_level:
            sums, weights = np.split(table[table[:, 2] > 0], [2], axis=1)
            shares.append((sums / weights).T @ sums)
        return max(shares, key=np.trace)

    def variance(self, fit: Estimates) -> Explained:
        """Of the squared standardized residuals, by a constant and the columns as regressed."""
        problem, solution = fit.solution.problem, cast(Regression, fit.solution)
        axes = fit.solution.row_axes[int(problem.has_intercept) :]
        if self._plan.has_precision or not problem.is_centred:
            geometry, constant = self._geometry(fit), problem.find.constant()
            mean_weight = problem.moments.matrix[0, 0, 0] / fit.nobs
            columns = solution.columns.take(np.flatnonzero(solution.kept).tolist())
            columns = replace(columns, rounding=columns.rounding / math.sqrt(mean_weight))
            if not self._plan.is_plain:
                columns = replace(columns, directions=for_rows(problem, solution.score_basis))
            axes = least_squares(geometry, constant + columns, constant).orthonormal[1:]
        coordinates = axes[:, : self._plan.slots] @ self._cross[2]
        count, first, second = self._excess[:3].tolist()
        total = second - first**2 / count
        varies = total > count * _ALIASED**2
        return Explained(float(coordinates @ coordinates), total, len(axes) * varies)

    def mean_squares(self, fit: Estimates, cells: Integers) -> Floats:
        """Of the standardized residuals, in the cells that have these slots."""
        if len(self._by_cell):
            excess, counts = self._by_cell[:, cells]
        else:
            sums = (self._settled or fit.solution.problem.moments).matrix[0]
            excess, counts = self._cross[2, cells], sums.diagonal()[cells]
        return np.maximum(ratio(excess, counts) + self._plan.mean_square, 0)  # type: ignore[no-any-return]

    def _geometry(self, fit: Estimates) -> Geometry:
        return (self._settled or fit.solution.problem.moments.products).geometry()

    @cached_property
    def _settled(self) -> Products | None:
        """The sums without precision weights, about the origin of the fit."""
        if self._unweighted is not None:
            self._unweighted.move(self._origin)
        return self._unweighted
