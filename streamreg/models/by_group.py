"""One regression a group, from one pass over unsorted data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from streamreg.covariance import Vcov, covariance_of
from streamreg.design import RowRules, Spec, design_of
from streamreg.engine import Runner
from streamreg.errors import ModelError, printable
from streamreg.formula import Category, Factor, Model, parse
from streamreg.moments import GroupMoments
from streamreg.results import aligned, cell, json_rows, require_not_input, tidy_by_group, write_file
from streamreg.solve import require_plain
from streamreg.sources import open_source
from streamreg.storage import PathLike

_SHOWN_ROWS = 24
_NOT_SHOWN = ("t", "ci_low", "ci_high")


def ols_by(
    formula: str,
    data: Any,
    by: str | Iterable[str],
    *,
    weights: str | None = None,
    freq_weights: str | None = None,
    vcov: Vcov = "classical",
    where: str | None = None,
    threads: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> GroupFits:
    """Fit the model to each group of rows that share their values of `by`, a column or several.

    The other arguments are those of `ols`. Terms must be numeric, and errors are classical.
    """
    parsed = parse(formula)
    rules = replace(RowRules.parse(weights, freq_weights, where), ids=_names(by))
    _require_supported(parsed.outline, vcov)
    runner, source = Runner(threads, executor, progress), open_source(data)
    spec = Spec.bind(parsed, rules, source)
    _refuse_categories(f for f in spec.model.factors if f in spec.categorical)
    sums = runner.fold(GroupMoments(design_of(spec)), source)
    counts, files = sums.pooled.counts, source.paths()
    totals = sums.levels.count, counts.nobs, counts.dropped
    table = tidy_by_group(sums, runner.local_threads)
    return GroupFits(str(spec.model), list(rules.ids), *totals, table, files)


@dataclass(frozen=True, repr=False, eq=False)
class GroupFits:
    """The fits of all groups, as one table."""

    formula: str
    by: list[str]
    n_groups: int
    nobs: int
    n_dropped: int
    """Rows that passed `where` but had a missing value, in `by` too, or a weight of zero."""
    _table: pa.Table
    _files: list[str]

    def tidy(self) -> pa.Table:
        """The `by` columns, those of `Fit.tidy`, and `nobs`, `r2`, `sigma` and `status`."""
        return self._table

    def to_dict(self) -> dict[str, Any]:
        """The attributes, and the table's rows as `coefficients`, in values that JSON can hold."""
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return {**public, "coefficients": json_rows(self._table)}

    def write(self, path: PathLike) -> None:
        """Write the table as Parquet, or as CSV or TSV by the path's ending."""
        require_not_input(path, self._files)
        write_file(path, self._table.schema, self._table.to_batches())

    def summary(self) -> str:
        """The counts, and the first rows of the table."""
        head = self._table.slice(0, _SHOWN_ROWS).drop_columns(list(_NOT_SHOWN))
        rows = zip(*(map(cell, column.to_pylist()) for column in head.columns), strict=True)
        statuses = Counter(self._table["status"].to_pylist())
        lines = [
            printable(f"{self.formula}, by {', '.join(self.by)}"),
            f"Levels: {self.n_groups:,}. Observations: {self.nobs:,}. "
            f"Rows left out: {self.n_dropped:,}.",
            aligned([head.column_names, *rows]),
            f"Showing {len(head):,} of {len(self._table):,} rows "
            f"({', '.join(f'{count:,} {status}' for status, count in statuses.most_common())}).",
        ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.summary()


def _names(by: str | Iterable[str]) -> tuple[str, ...]:
    names = tuple(by) if isinstance(by, Iterable) and not isinstance(by, str) else (by,)
    if not names or not all(isinstance(name, str) for name in names):
        raise ModelError("by= takes the name of a column, or a list of names.")
    return tuple(dict.fromkeys(names))


def _require_supported(model: Model, vcov: Vcov) -> None:
    if not covariance_of(vcov).is_classical:
        raise ModelError(f"By-group fits have classical errors only, not vcov={vcov!r}.")
    require_plain(model, "A by-group fit")
    if model.pending:
        raise ModelError(
            f"By-group fits do not find constants for each group. {model.pending[0].advice}"
        )
    _refuse_categories(f for f in model.factors if isinstance(f.transform, Category))


def _refuse_categories(categories: Iterable[Factor]) -> None:
    for factor in categories:
        raise ModelError(
            f"By-group fits do not support categories, and {factor} is one. Add its column to "
            "by=, or write a term for each level, as in I(zone == 'b')."
        )
