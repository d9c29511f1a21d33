"""One regression a group, from one pass over unsorted data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Self, overload

import numpy as np
import pyarrow as pa

from streamreg.covariance import Classical, Cluster, Clusters, Covariance, Vcov, covariance_of
from streamreg.covariance.within_groups import GroupErrors, estimate_by_group, require_by_group
from streamreg.design import RowRules, Spec, design_of, drop_missing, python_levels
from streamreg.engine import Runner
from streamreg.errors import DataError, ModelError, printable, unknown_name
from streamreg.formula import Model, parse
from streamreg.models.fit import Fit
from streamreg.models.habits import showing_our_spelling
from streamreg.models.rolling import Rolling, RollingFits
from streamreg.moments import GroupMoments, Moments
from streamreg.results import (
    Rows,
    Unseen,
    allows_unseen,
    as_table,
    json_rows,
    require_not_input,
    write_file,
)
from streamreg.results.group_rows import FittedByGroup
from streamreg.results.group_table import first_rows, tidy_by_group
from streamreg.results.readable import readable
from streamreg.solve import Predictor, Problem, Solution, require_plain
from streamreg.solve.groups import GroupSolver
from streamreg.solve.one_group import OneGroup
from streamreg.sources import Position, Source, open_source
from streamreg.sources.arrays import sorted_rows
from streamreg.sources.streams import already_read
from streamreg.storage import PathLike, Savable, are, require


@overload
def ols_by(
    formula: str, data: Any, by: str | Iterable[str], *, rolling: None = None, **options: Any
) -> GroupFits: ...
@overload
def ols_by(
    formula: str, data: Any, by: str | Iterable[str], *, rolling: Rolling, **options: Any
) -> RollingFits: ...
@showing_our_spelling  # type: ignore[misc]
def ols_by(
    formula: str,
    data: Any,
    by: str | Iterable[str],
    *,
    weights: str | None = None,
    freq_weights: str | None = None,
    vcov: Vcov | None = None,
    cluster: Clusters | None = None,
    where: str | None = None,
    rolling: Rolling | None = None,
    threads: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> GroupFits | RollingFits:
    """Fit the model to each group of rows that share their values of `by`, a column or several.

    With `rolling`, fit it to each window of time in each group. The other arguments are those of
    `ols`, but `vcov` takes no lags, and with `rolling` no clusters.
    """
    parsed, covariance, names = parse(formula), covariance_of(vcov, cluster), group_columns(by)
    if not isinstance(rolling, Rolling | None):
        raise ModelError(f"rolling= takes such as sr.Rolling(60, time='day'), not {rolling!r}.")
    if rolling and rolling.time in names:
        raise ModelError(f"The time of the windows, {rolling.time!r}, cannot also be in by=.")
    require_by_group(covariance, "Rolling fits" if rolling else "By-group fits", not rolling)
    require_groupable(parsed.outline)
    ids = dict.fromkeys([*names, *([rolling.time] if rolling else covariance.ids)])
    rules = replace(RowRules.parse(weights, freq_weights, where), ids=tuple(ids))
    runner, source = Runner(threads, executor, progress), open_source(data)
    if not (covariance.is_classical or rolling or source.repeatable):
        raise already_read()
    spec = Spec.bind(parsed, rules, source)
    if rolling:
        return RollingFits(spec, names, rolling, covariance, source, runner)
    sums = runner.fold(GroupMoments(Moments(design_of(spec)), names), source)
    return GroupFits(sums, spec.model, source, runner, covariance)


class GroupFits(Savable):
    """The fits of all groups. `tidy` gives them as one table, and `fits[key]` one as a `Fit`.

    A key is a value of `by`, or a tuple of values if it is several columns.
    """

    KIND = "group fits"

    def __init__(
        self,
        sums: GroupMoments,
        model: Model,
        source: Source | None = None,
        runner: Runner | None = None,
        covariance: Covariance | None = None,
        errors: GroupErrors | None = None,
    ) -> None:
        self.formula, self.by, self.n_groups = (
            str(model),
            list(sums.levels.names),
            sums.levels.count,
        )
        self.nobs, self.n_dropped = sums.counts.nobs, sums.counts.dropped
        """Rows that passed `where` but had a missing value, in `by` too, or a weight of zero."""
        self._solver, self._source, self._runner = (
            GroupSolver(sums, model),
            source,
            runner or Runner(),
        )
        self._files = source.paths() if source else []
        self._covariance = covariance or Classical()
        self._errors = errors
        if source and not self._covariance.is_classical:
            self._errors = estimate_by_group(self._covariance, self._solver, source, self._runner)
        ways = " and ".join(self._covariance.ids)
        self.vcov_type = f"clustered by {ways}" if ways else str(self._covariance)
        self._table = tidy_by_group(self._solver, self._errors, self._runner.local_threads)

    def __getstate__(self) -> dict[str, Any]:
        has_paths = self._source and self._source.pickles == "paths"  # as in a `Fit`
        return {**vars(self), "_source": self._source if has_paths else None}

    def snapshot(self) -> dict[str, Any]:
        sums, model = self._solver.sums, self._solver.model
        return {
            "spec": sums.design.spec.to_dict(),
            "model": model.to_dict(),
            "moments": sums.snapshot(),
            "by": self.by,
            "vcov": "classical" if self._covariance.ids else str(self._covariance),
            "clusters": list(self._covariance.ids),
            "adjust": getattr(self._covariance, "adjust", None),
            "errors": self._errors and self._errors.snapshot(),
        }

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Self:
        design = design_of(Spec.from_dict(saved["spec"]))
        require_groupable(design.model)
        by = group_columns(saved.get("by", design.rules.ids))
        require(are(str, clusters := saved.get("clusters", [])), "its clusters")
        require({*by, *clusters} == set(design.rules.ids), "its groups")
        (sums := GroupMoments(Moments(design), by)).restore(saved["moments"])
        model, errors = Model.from_dict(saved["model"]).within(design.model), None
        vcov = Cluster(*clusters, adjust=saved["adjust"]) if clusters else saved.get("vcov")
        if not (covariance := covariance_of(vcov)).is_classical:
            terms = len(Problem.of(sums.pooled, model).find.solvable(model))
            errors = GroupErrors.restored(saved["errors"], sums.levels.count, terms, len(clusters))
        return cls(sums, model, covariance=covariance, errors=errors)

    def with_runner(self, runner: Runner) -> Self:
        result = object.__new__(type(self))
        vars(result).update(vars(self), _runner=runner)
        return result

    def __len__(self) -> int:
        return self.n_groups

    def __iter__(self) -> Iterator[Any]:
        """The keys, in the order of the table."""
        values = self._solver.sums.levels.values
        keys = list(zip(*map(python_levels, values), strict=True))
        for group in sorted_rows(pa.table(values, names=self.by)).tolist():
            yield keys[group] if len(self.by) > 1 else keys[group][0]

    def __contains__(self, key: object) -> bool:
        return self._group_of(key) is not None

    def __getitem__(self, key: object) -> Fit:
        """Its further passes use only the group's rows of whatever data they are given."""
        if (group := self._group_of(key)) is None:
            raise unknown_name("group", str(key), map(str, self))
        sums = self._solver.sums
        if not self._solver.observations[group]:
            raise DataError(f"No usable rows: each row of the group {key!r} has been left out.")
        problem = Problem(
            self._solver.model, sums.of_group(group), reweigh=OneGroup.of(sums.levels, group)
        )
        fit = Fit(Solution.of(problem), (), self._source, self._runner)
        return self._with_errors(fit, group, self._errors) if self._errors else fit

    def _with_errors(self, fit: Fit, group: int, errors: GroupErrors) -> Fit:
        if fit.df_resid <= 0:
            return fit
        if errors.df[group] < 1:
            return replace(fit, robust="Clustering needs two clusters, but this group has one.")
        kept = self._solver.solve(np.array([group], np.int32)).variances[0] > 0
        names, columns = np.array(self._solver.columns.names[:-1]), fit.solution.columns
        order = [columns.names[i] for i in columns.order_of_keeping() if fit.solution.kept[i]]
        if order != names[kept].tolist():  # A `ref=` has given it another basis.
            return fit.with_vcov(self._covariance)
        return replace(fit, robust=[errors.sandwich(self._covariance, group, kept)])

    def _group_of(self, key: object) -> int | None:
        levels, code = self._solver.sums.levels.frozen(), np.empty(1, np.int32)
        values = key if isinstance(key, tuple) else (key,)
        try:
            labels, keep = [pa.array([value]) for value in values], np.ones(1, bool)
            if len(labels) == len(self.by) and all(drop_missing(keep, each) for each in labels):
                levels.encode(labels, keep, Position(None, 0), code)
                return int(code[0]) if keep[0] else None
        except (DataError, pa.ArrowException, OverflowError):
            pass
        return None

    def predict(self, data: Any, keep: Iterable[str] = (), unseen: Unseen = "error") -> Rows:
        """`fitted`, by the model of each row's group, after the input columns named in `keep`."""
        solver = self._solver
        columns = solver.columns.take(range(len(solver.columns) - 1))
        outcome = solver.columns.directions[:, -1:].copy()
        reader = Predictor(solver.problem, columns, np.zeros(len(columns)), outcome)
        lenient, source = allows_unseen(unseen), open_source(as_table(data))
        results = {"fitted": FittedByGroup(solver, lenient)}
        return Rows(reader, source, self._runner, results, keep=keep, lenient=lenient)

    def tidy(self) -> pa.Table:
        """The `by` columns, those of `Fit.tidy`, and `nobs`, `r2`, `sigma` and `status`."""
        return readable(self._table)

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
        head, shown = first_rows(self._table)
        statuses = Counter(self._table["status"].to_pylist())
        lines = [
            printable(f"{self.formula}, by {', '.join(self.by)}. Errors: {self.vcov_type}."),
            f"Groups: {self.n_groups:,}. Observations: {self.nobs:,}. "
            f"Rows left out: {self.n_dropped:,}.",
            head,
            f"Showing {shown:,} of {len(self._table):,} rows "
            f"({', '.join(f'{count:,} {status}' for status, count in statuses.most_common())}).",
        ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.summary()


def group_columns(by: str | Iterable[str]) -> tuple[str, ...]:
    names = tuple(by) if isinstance(by, Iterable) and not isinstance(by, str) else (by,)
    if not names or not all(isinstance(name, str) for name in names):
        raise ModelError("by= takes the name of a column, or a list of names.")
    return tuple(dict.fromkeys(names))


def require_groupable(model: Model) -> None:
    require_plain(model, "A by-group fit")
    if model.pending:
        raise ModelError(
            f"By-group fits do not find constants for each group. {model.pending[0].advice}"
        )
