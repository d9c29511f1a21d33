"""The tables of one regression a group, or a window."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamreg.covariance.within_groups import GroupErrors
from streamreg.errors import DataError
from streamreg.kernels.compile import Codes, Floats, Mask
from streamreg.kernels.group_solutions import GroupSolutions
from streamreg.moments import ARITHMETIC_NOISE
from streamreg.results.distributions import ratio
from streamreg.results.formatting import aligned, cell
from streamreg.results.student_tails import StudentTails
from streamreg.solve.groups import GroupSolver
from streamreg.sources.arrays import from_numpy, sorted_rows, text_array

# Of those that apply to a row of the table, the last is its status.
STATUSES = ("ok", "aliased", "too few clusters", "too few rows", "no usable rows", "underflow")
_LEVEL = 0.95
_SHOWN_ROWS = 24
_NOT_SHOWN = ("t", "ci_low", "ci_high")


class Key(NamedTuple):
    """A column that says which fit a row belongs to."""

    name: str
    values: pa.Array
    codes: Codes
    """By fit."""


class Solved(NamedTuple):
    """Many fits of one model."""

    keys: Sequence[Key]
    names: tuple[str, ...]
    intercept: bool
    solutions: GroupSolutions
    nobs: Floats
    variances: Floats | None = None
    df: Floats | None = None
    """These two are those of robust errors."""

    @property
    def kept(self) -> Mask:
        return (self.solutions.variances > 0) & ~self.solutions.underflow[:, None]

    def without_noise(self) -> GroupSolutions:
        """As in `least_squares`: what only rounding errors explain of a perfect fit is 0."""
        solved = self.solutions
        if not len(perfect := np.flatnonzero((solved.sse == 0) & ~solved.underflow)):
            return solved
        coef, explained = solved.coef.copy(), solved.explained.copy()
        noise = ARITHMETIC_NOISE**2 * np.sqrt(explained[perfect].sum(axis=1, keepdims=True))
        is_noise = np.abs(coef[perfect]) < noise * np.sqrt(np.abs(solved.variances[perfect]))
        coef[perfect] = np.where(is_noise, 0.0, coef[perfect])
        # The terms after the last that has a coefficient have nothing left to explain.
        explained[perfect] *= np.logical_or.accumulate(coef[perfect, ::-1] != 0, axis=1)[:, ::-1]
        return solved._replace(coef=coef, explained=explained)


def tidy_by_group(solver: GroupSolver, errors: GroupErrors | None, threads: int) -> pa.Table:
    """A row for each group and term, sorted by group. The figures are those of `Estimates`."""
    levels, names = solver.sums.levels, solver.columns.names[:-1]
    labels = pa.table(values := levels.values, names=list(levels.names))

    def tidy(groups: Codes) -> pa.Table:
        keys = [Key(*pair, groups) for pair in zip(levels.names, values, strict=True)]
        nobs = solver.observations[groups]
        robust = (errors.variances[groups], errors.df[groups]) if errors else (None, None)
        intercept, solutions = solver.model.intercept, solver.solve(groups)
        return tidy_rows(Solved(keys, names, intercept, solutions, nobs, *robust))

    order = sorted_rows(labels).astype(np.int32)
    if len(parts := solver.parts(order)) < 2:
        return tidy(order)
    with ThreadPoolExecutor(threads) as pool:
        return pa.concat_tables(pool.map(tidy, parts))


def tidy_rows(fits: Solved) -> pa.Table:
    solved, nobs, kept = fits.without_noise(), fits.nobs, fits.kept
    rank = kept.sum(axis=1)
    df: Any = np.where(nobs > rank, nobs - rank, np.nan)
    sse = np.where(solved.underflow | (nobs == 0), np.nan, solved.sse)
    sigma, explained = np.sqrt(sse / df), solved.explained[:, fits.intercept :].sum(axis=1)
    r2 = np.where(rank > fits.intercept, ratio(explained, explained + sse), 0 * sse)
    variances, lone = solved.variances, np.zeros(len(nobs), bool)
    if fits.variances is not None and fits.df is not None:
        lone, variances = fits.df < 1, np.where(sse[:, None] == 0, 0.0, fits.variances)
        df, variances[lone] = np.where(lone | np.isnan(df), np.nan, fits.df), np.nan
    coef = np.where(kept, solved.coef, np.nan)
    stderr = np.where(kept, sigma[:, None] * np.sqrt(variances), np.nan)
    t, distributions = ratio(coef, stderr), StudentTails(df)
    margin = distributions.critical(_LEVEL)[:, None] * stderr
    status = (~kept).astype(np.int8)
    for code, applies in enumerate((lone, nobs <= rank, nobs == 0, solved.underflow), start=2):
        status[applies] = code

    by_term = {"estimate": coef, "stderr": stderr, "t": t, "p": distributions.pvalues(t)}
    by_term |= {"ci_low": coef - margin, "ci_high": coef + margin}
    by_group = {"nobs": nobs.astype(np.int64), "r2": r2, "sigma": sigma}
    terms = len(fits.names)
    results = {
        "term": _terms(fits.names, len(nobs)),
        **{name: _by_term(values.T) for name, values in by_term.items()},
        **{name: _by_term([values] * terms) for name, values in by_group.items()},
        "status": text_array(STATUSES).take(_by_term(status.T)),
    }
    return _keyed(fits.keys, terms, results)


def coefficient_rows(fits: Solved) -> pa.Table:
    """A row for each fit, and a column for each term."""
    coef = np.where(fits.kept.T, fits.without_noise().coef.T, np.nan)
    results = dict(zip(fits.names, map(from_numpy, coef), strict=True))
    count = "nobs" if "nobs" not in results else "nobs_"
    return _keyed(fits.keys, 1, {**results, count: from_numpy(fits.nobs.astype(np.int64))})


def first_rows(table: pa.Table) -> tuple[str, int]:
    """The start of a tidy table as text, and how many rows that is."""
    head = table.slice(0, _SHOWN_ROWS).drop_columns(list(_NOT_SHOWN))
    rows = zip(*(map(cell, column.to_pylist()) for column in head.columns), strict=True)
    return aligned([head.column_names, *rows]), len(head)


def _keyed(keys: Sequence[Key], rows_each: int, results: Mapping[str, pa.Array]) -> pa.Table:
    names = [f"by_{key.name}" if key.name in results else key.name for key in keys]
    columns = [key.values.take(_by_term([key.codes] * rows_each)) for key in keys]
    return pa.table([*columns, *results.values()], names=[*names, *results])


def _by_term(columns: Any) -> pa.Array:
    """From a column for each term. Arrow's pool has memory ready, where NumPy's would fault in."""
    memory = pa.allocate_buffer(len(columns) * columns[0].nbytes)
    values = np.frombuffer(memory, columns[0].dtype)
    for index, column in enumerate(columns):
        values[index :: len(columns)] = column
    return from_numpy(values)


def _terms(names: tuple[str, ...], fits: int) -> pa.Array:
    once = text_array(names)
    _, offsets, text = once.buffers()
    starts = np.frombuffer(offsets, np.int32, len(names) + 1)
    if fits * int(starts[-1]) >= 1 << 31:
        raise DataError("The names of the terms are too long for one table of so many groups.")
    ends = _by_term(
        [np.arange(fits + 1, dtype=np.int32) * starts[-1] + each for each in starts[:-1]]
    )
    repeated = pa.py_buffer(text.to_pybytes() * fits)
    return pa.StringArray.from_buffers(fits * len(names), ends.buffers()[1], repeated)
