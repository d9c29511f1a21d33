"""What a kind of covariance must provide, and what it leaves for tests and intervals.

In a solution's orthonormal basis Q the bread is the identity, so a kind only has to find the meat:
the covariance of Qᵀy. It is kept in units of σ̂², where it cannot overflow.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from streamreg.design import RowRules
from streamreg.errors import ModelError
from streamreg.formula import Model
from streamreg.kernels.compile import Floats
from streamreg.solve import RowBlock, RowModel, Solution
from streamreg.storage import are, checked, require

_SINGULAR = 1e-12  # of the largest eigenvalue
_CANCELLED = 1e-13  # of the terms that add up to a variance
_VANISHED = 1e-16  # of the classical variance
_ROUNDING = 1e-10  # of the largest eigenvalue
_REPAIRED = "The two-way covariance had negative eigenvalues, which were set to zero."
_INVOLVED = 1e-12  # the share of a combination that may rest on rows of unknown variance


class Covariance(ABC):
    """A kind of standard errors. An instance holds options and never changes.

    A checkpoint knows it by its `repr`, so a kind is a frozen dataclass.
    """

    is_classical: ClassVar[bool] = False
    """Every other kind takes a pass over the data."""

    @property
    def ids(self) -> tuple[str, ...]:
        """The columns that it reads besides the model's. A row that lacks one is not fitted."""
        return ()

    @property
    def needs_order(self) -> bool:
        """Whether it takes the order of the rows for that of time."""
        return False

    def require_supported(self, model: Model, rules: RowRules) -> None:  # noqa: B027
        """Refuse, before any data is read, a model that this kind has no answer for."""

    def row_model(self, solution: Solution) -> RowModel:
        """How to apply the solution to rows, with whatever `add` will ask of them."""
        return RowModel.of(solution)

    @abstractmethod
    def empty_sums(self, row_model: RowModel) -> list[Any]:
        """What the pass gathers. Each has `merge`, and may have more of what a `Pass` has.

        With `snapshot` and `restore` it can resume. `nbytes` bounds its memory, and one that grows
        with the rows is a `Bulk`.
        """

    @abstractmethod
    def add(self, sums: Sequence[Any], block: RowBlock) -> None:
        """Take in the rows of one batch."""

    @abstractmethod
    def sandwich(self, sums: Sequence[Any], solution: Solution) -> Sandwich:
        """The result, from the sums of all rows."""


@dataclass(frozen=True)
class Classical(Covariance):
    is_classical = True

    def __str__(self) -> str:
        return "classical"

    def empty_sums(self, row_model: RowModel) -> list[Any]:
        return []

    def add(self, sums: Sequence[Any], block: RowBlock) -> None:
        pass

    def sandwich(self, sums: Sequence[Any], solution: Solution) -> Sandwich:
        factor = solution.nobs / solution.df_resid if solution.df_resid > 0 else math.nan
        return Sandwich("classical", None, solution.df_resid, factor)


@dataclass(frozen=True)
class Sandwich:
    """The covariance of a solution's coordinates. Combinations of those are a matrix's columns."""

    name: str
    meat: Floats | None
    """None stands for the identity."""
    df: int
    """Of t-tests and intervals, and of the denominator of F-tests."""
    factor: float = 1.0
    """The small-sample factor that is part of `meat`."""
    unknown: Floats | None = None
    """It spans the combinations whose variance cannot be estimated, if there are any."""
    note: str = ""
    """A sentence for the summary."""
    allows_dependence: bool = False
    """Whether the errors of different rows may be correlated."""
    kind: Covariance | None = None
    """What made it. A saved fit keeps this beside it, unless it is the user's own."""
    repair: Floats | None = None
    """What was added to a meat that could have negative eigenvalues."""

    @property
    def is_classical(self) -> bool:
        return self.meat is None

    def known_kind(self) -> Covariance:
        if not (self.kind or self.is_classical):
            raise ModelError(
                f"This file has its standard errors ({self.name}) but not their options, which "
                "this needs. Choose them again, as with fit.with_vcov(..., data)."
            )
        return self.kind or Classical()

    def repaired(self) -> Sandwich:
        """Without negative eigenvalues, as Cameron, Gelbach and Miller propose.

        In an orthonormal basis this does not depend on the units or origins of the columns, as it
        would among the coefficients.
        """
        if self.meat is None or not len(self.meat):
            return self
        variances, excess = np.linalg.eigvalsh(self.meat), square_root(-self.meat)
        repair, note = (
            excess.T @ excess,
            _REPAIRED * bool(variances[0] < -_ROUNDING * variances[-1]),
        )
        return replace(
            self, meat=self.meat + repair, repair=repair, note=f"{self.note} {note}".strip()
        )

    def unrepaired(self, rank: int) -> Floats:
        """The meat that is quadratic in the residuals."""
        meat = np.eye(rank) if self.meat is None else self.meat
        return meat if self.repair is None else meat - self.repair

    def snapshot(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if name != "kind"}

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Sandwich:
        result = cls(**saved, kind=None)
        require(are(str, [result.name, result.note]), "the name of its errors")
        require(are(int | float, [result.df, result.factor]), "the factors of its errors")
        shape = (len(saved["meat"]),) * 2
        checked(result.meat, shape, "a covariance")
        for matrix in (result.unknown, result.repair):
            if matrix is not None:
                checked(matrix, shape, "a covariance")
        return result

    def standard_errors(self, solution: Solution, combinations: Floats | None = None) -> Floats:
        """By default, of each column. NaN for one that is unknown, or zero but for rounding."""
        variances = self._variances(solution.transform if combinations is None else combinations)
        return solution.sigma * np.sqrt(variances if solution.sigma else np.zeros_like(variances))

    def of_coefficients(self, solution: Solution) -> Floats:
        matrix = self._covariances(solution.sigma * solution.transform)
        return (matrix + matrix.T) / 2

    def _covariances(self, combinations: Floats) -> Floats:
        return combinations.T @ self._times(combinations)

    def _variances(self, combinations: Floats) -> Floats:
        variances = _column_dots(combinations, self._times(combinations))
        if self.meat is None:
            return variances
        sizes = np.sqrt(np.abs(self.meat.diagonal(axis1=-2, axis2=-1)))
        terms = np.square(_column_dots(sizes[..., None], np.abs(combinations)))
        floor = _CANCELLED * terms + _VANISHED * _column_dots(combinations, combinations)
        return np.where((variances > floor) & ~self.is_unknown(combinations), variances, np.nan)

    def is_unknown(self, combinations: Floats) -> Any:
        """Whether each rests on a row whose variance cannot be estimated."""
        if self.unknown is None:
            return np.zeros(combinations.shape[-1], bool)
        involved = _column_dots(combinations, self.unknown @ combinations)
        return involved > _INVOLVED * _column_dots(combinations, combinations)

    def chi2(self, solution: Solution, axes: Floats, values: Floats | None = None) -> float:
        """Wald's statistic for orthonormal combinations being zero, or for their `values` being."""
        with np.errstate(all="ignore"):
            values = (solution.coordinates @ axes if values is None else values) / solution.sigma
        if len(values) and np.isnan(values).all():
            return math.nan
        if self.meat is not None and len(values) and np.isfinite(values).all():
            if not np.isfinite(self.meat).all() or self.is_unknown(axes).any():
                return math.nan
            variances, principal = np.linalg.eigh(self._covariances(axes))
            if variances[0] <= _SINGULAR * variances[-1]:
                return math.nan
            if np.isnan(self._variances(axes @ principal[:, :1])[0]):
                return math.nan
            values = values @ principal / np.sqrt(variances)
        with np.errstate(over="ignore"):
            return float(np.nansum(np.square(values)))

    def _times(self, combinations: Floats) -> Floats:
        return combinations if self.meat is None else self.meat @ combinations


def square_root(matrix: Floats) -> Floats:
    """F with FᵀF equal to the symmetric matrix, less its negative eigenvalues."""
    variances, axes = np.linalg.eigh(matrix)
    return (axes * np.sqrt(np.maximum(variances, 0))).T  # type: ignore[no-any-return]


def _column_dots(a: Floats, b: Floats) -> Floats:
    return np.einsum("...ij,...ij->...j", a, b)  # type: ignore[no-any-return]
