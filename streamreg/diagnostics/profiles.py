"""Sums of the standardized residuals in bins along a variable.

The bins come from the fit's own sums, so they follow the variable's units and origin, and not the
batches. They widen with distance from an anchor, which suits skewed and wild values too.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from streamreg.diagnostics.findings import Lead
from streamreg.diagnostics.plan import Ruler
from streamreg.kernels.bins import add_to_profile
from streamreg.kernels.compile import Floats
from streamreg.kernels.workspace import aligned_zeros
from streamreg.results import chi2_pvalue

_SHIFT = 52 - 3  # eight bins to each doubling
_FIRST, _LAST = (np.array([2.0**-20, 2.0**12]).view(np.int64) >> _SHIFT).tolist()
_STEPS = (np.arange(_FIRST + 1, _LAST + 1) << _SHIFT).view(np.float64)
_EDGES = np.concatenate([-_STEPS[::-1], [0.0], _STEPS])


class Bins(NamedTuple):
    """Those that hold rows, in order along the ruler's scale t."""

    low: Floats
    high: Floats
    counts: Floats
    sums: Floats
    squares: Floats
    moments: Floats
    """Σt, Σt² and Σt·z, if the variable has a long tail."""

    def at(self, share: float) -> int:
        """The bin that holds this quantile."""
        return int(np.searchsorted(np.cumsum(self.counts), share * self.counts.sum()))

    @property
    def core(self) -> slice:
        return slice(self.at(0.1), self.at(0.9) + 1)

    @property
    def middles(self) -> Floats:
        return self.moments[0] / self.counts if len(self.moments) else (self.low + self.high) / 2


class Profile:
    def __init__(self, name: str, ruler: Ruler) -> None:
        self.name, self.ruler = name, ruler
        self._sums = aligned_zeros(2 * (_LAST - _FIRST), 8 if ruler.has_long_tail else 4)

    def update(self, values: Floats, z: Floats, copies: Floats) -> None:
        anchor, scale = float(self.ruler.anchor), 1 / self.ruler.unit
        places = np.empty(len(values), np.int32)
        add_to_profile(values, anchor, scale, z, copies, _SHIFT, _FIRST, places, self._sums)

    def merge(self, later: Profile) -> None:
        self._sums += later._sums

    def bins(self) -> Bins:
        positive, negative = np.split(self._sums, 2)
        sums = np.concatenate([negative[::-1], positive]).T
        held = np.flatnonzero(sums[0])
        counts, first, second = sums[:3, held]
        return Bins(_EDGES[held], _EDGES[held + 1], counts, first, second, sums[4:7, held])

    def bend(self, dependence: float) -> Lead:
        """The share of the residual variance that the means of neighbouring rows explain."""
        bins = self.bins()
        total = bins.counts.sum()
        # Levels of about 2√n rows have steady means.
        groups = (np.cumsum(bins.counts) - bins.counts / 2) // min(2 * np.sqrt(total), total / 5)
        firsts = np.unique(groups, return_index=True)[1]
        terms = *bins[2:5], bins.middles * bins.counts
        counts, sums, squares, places = np.add.reduceat(terms, firsts, axis=1)
        share = np.sum((sums**2 - squares) / counts) / total
        # Each group is judged by its own variance, so unequal ones fake no bend.
        errors = np.sqrt(np.maximum(squares, 1e-12 * counts))
        scores, df = sums / errors, len(counts)
        if (
            self.ruler.has_long_tail
        ):  # A few noisy rows far out can tilt the rest, which is no bend.
            line = _polynomials(places / counts, counts / errors, 1)
            scores, df = scores - line @ (scores @ line), df - 2
        p = chi2_pvalue(scores @ scores / dependence, df) if df > 0 else 1.0
        return Lead(self.name, float(share), p)

    def flare(self, variance: float, degree: int = 2) -> Lead:
        """How the mean of z² differs between the ends and the middle, given the variance of z².

        With a `degree` of 1, between one end and the other.
        """
        bins = self.bins()
        if len(bins.counts) <= degree:
            return Lead(self.name, 0.0, 1.0)
        total, roots = bins.counts.sum(), np.sqrt(bins.counts)
        ranks = (np.cumsum(bins.counts) - bins.counts / 2) / total
        squares = float(_polynomials(ranks, roots, degree)[:, degree] @ (bins.squares / roots)) ** 2
        spread = np.sqrt(squares * total) / bins.squares.sum()
        return Lead(self.name, float(spread), chi2_pvalue(squares / variance, 1))

    def curve_inflation(self) -> tuple[float, float]:
        """By how much unequal variances can multiply what a square and a cube explain.

        With it come the degrees of freedom of that factor, as Satterthwaite counts them.
        """
        bins = self.bins()
        curves = _polynomials(bins.middles, np.sqrt(bins.counts), 3)[:, 2:]
        relative = bins.squares / bins.counts * (bins.counts.sum() / bins.squares.sum())
        factor = float(np.linalg.eigvalsh(curves.T * relative @ curves).max(initial=1.0))
        if factor <= 1:
            return 1.0, np.inf
        rows = 1 / np.sum(curves[:, 0] ** 4 / bins.counts)
        return factor, float(rows / (1 - 1 / factor) ** 2)


class SparseValues:
    """Sparse columns as a profile takes them. Two rows have the sums of all a column's zeros."""

    def __init__(self, columns: Any, z: Floats, copies: Floats) -> None:
        """`columns` is by column and row, and compressed by column."""
        self._columns, self._z, self._copies = columns, z, copies
        powers, stored = np.column_stack([copies, copies * z, copies * z * z]), columns.copy()
        stored.data[:] = 1.0
        counts, sums, squares = (powers.sum(axis=0) - stored @ powers).T
        mean = sums / np.maximum(counts, 1)
        spread = np.sqrt(np.maximum(squares / np.maximum(counts, 1) - mean**2, 0))
        self._pairs, self._halves = np.column_stack([mean - spread, mean + spread]), counts / 2

    def of(self, column: int) -> tuple[Floats, Floats, Floats]:
        entries = slice(*self._columns.indptr[column : column + 2])
        values, rows = self._columns.data[entries], self._columns.indices[entries]
        found = values, self._z[rows], self._copies[rows]
        if len(rows) == len(self._z):
            return found
        zeros = np.zeros(2), self._pairs[column], np.full(2, self._halves[column])
        return tuple(map(np.concatenate, zip(found, zeros, strict=True)))  # type: ignore[return-value]


def _polynomials(x: Floats, roots: Floats, degree: int) -> Floats:
    """Orthonormal columns, for rows that are weighted by these roots."""
    return np.asarray(np.linalg.qr(np.vander(x, degree + 1, increasing=True) * roots[:, None])[0])
