"""The result of a regression."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from streamreg.covariance import (
    Clusters,
    MissingIds,
    Revisit,
    Vcov,
    covariance_of,
    estimate,
    is_known,
)
from streamreg.covariance.saving import restored_sandwiches, saved_sandwiches
from streamreg.design import Design, design_of
from streamreg.engine import AnyPass, Runner
from streamreg.errors import DataError, ModelError
from streamreg.kernels.compile import Floats
from streamreg.moments import GroupMoments
from streamreg.results import (
    Coefficient,
    Estimates,
    Predictions,
    Rows,
    Score,
    Summary,
    TestResult,
    Unseen,
    anova,
    association,
    auxiliary_regressions,
    column_names,
    function_of,
    hypotheses,
    json_rows,
    row_results,
    score,
    strict,
    summarize,
)
from streamreg.results.readable import readable
from streamreg.solve import Problem, Solution, require_plain
from streamreg.sources import Source, open_source
from streamreg.sources.streams import already_read
from streamreg.storage import Savable, require

if TYPE_CHECKING:
    from streamreg.diagnostics.diagnosis import Diagnostics
    from streamreg.results.anderson_rubin import AndersonRubin, Values
    from streamreg.results.wild_bootstrap import WildBootstrap

_SCALARS = (
    *("formula", "vcov_type", "nobs", "n_dropped", "df_model", "df_resid", "df_tests", "aliased"),
    *("sse", "sst", "sigma", "sigma2_mle", "r2", "adj_r2", "fvalue", "f_pvalue"),
    *("loglik", "aic", "bic"),
)
_WITH_EFFECTS = ("r2_within", "n_singletons", "n_levels")


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Estimates, Savable):
    """A fitted model. It never changes, and holds no rows.

    Arrays follow the order of `names`, and `fit["x"]` gives one term's row of the summary. The
    methods that take `data` make another pass; by default, over the data that was fitted.
    """

    KIND = "fit"

    source: Source | None = None
    runner: Runner = field(default_factory=Runner)
    groups: GroupMoments | None = field(default=None, kw_only=True)
    """The sums by cluster of the state that it came from."""

    def summary(self, level: float = 0.95) -> Summary:
        """Text that also shows as a table in a notebook."""
        return summarize(self, level)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def to_dict(self) -> dict[str, Any]:
        """Everything in the summary, with None for numbers that JSON cannot hold."""

        scalars = {name: strict(getattr(self, name)) for name in _SCALARS}
        if self._problem.absorbed:
            scalars |= {name: strict(getattr(self, name)) for name in _WITH_EFFECTS}
        if self._problem.model.instruments:
            scalars["instrument_tests"] = [test.to_dict() for test in self.instrument_tests]
        return {**scalars, "coefficients": json_rows(self.tidy())}

    def t_test(self, term: str, value: float = 0, alternative: str = "two-sided") -> TestResult:
        """Whether a coefficient differs from `value`, or is "less" or "greater"."""
        return hypotheses.t_test(self.solution, self.sandwich, term, value, alternative)

    def wald(self, equations: str) -> TestResult:
        """The F-test of linear hypotheses, such as "x1 = x2, x3 = 0", or of a term, as "C(g)"."""
        return hypotheses.wald(self.solution, self.sandwich, equations)

    def estimate(self, function: str, level: float = 0.95) -> Coefficient:
        """A function of coefficients, such as "x + 2*z" or "-x / (2*z)", by the delta method."""
        return function_of(self, function, level)

    def margins(self, column: str, data: Any = None, level: float = 0.95) -> Any:
        """The average marginal effect of a column of the data on the mean response, in one pass.

        A number gives a `Coefficient` for its slope, and a category its `Contrasts`.
        """
        from streamreg.results.margins import margins

        family = getattr(self, "family", None)
        return margins(self, family, column, self._open(data), self.runner, level, data is None)

    def wild_bootstrap(
        self,
        term: str,
        value: float = 0,
        reps: int = 9999,
        seed: int | None = 0,
        *,
        distribution: str = "rademacher",
        data: Any = None,
    ) -> WildBootstrap:
        """The restricted wild cluster bootstrap of a coefficient or a sum, in one pass.

        If the clusters have no more patterns of signs than `reps`, each is drawn once. With fewer
        than ten clusters, the six multipliers of `distribution="webb"` give finer p-values.
        """
        from streamreg.results.wild_bootstrap import wild_bootstrap

        given = self.solution, self.sandwich, self._revisit(data)
        return wild_bootstrap(*given, term, value, reps, seed, distribution)

    def anova(self, *others: Fit, type: int | str = 1) -> pa.Table:
        """Sums of squares by term, of type 1 (sequential) or 2; or between this and nested fits."""
        return (
            anova.between([self, *others])
            if others
            else anova.by_term(self.solution, self.sandwich, type)
        )

    def vif(self) -> pa.Table:
        """The variance inflation factor of each column."""
        require_plain(self._problem.model, "vif", effects=True)
        return association.variance_inflation(self)

    @property
    def standardized_coef(self) -> Floats:
        """Standard deviations of the response for one of each term."""
        return association.standardized_coefficients(self)

    def correlation(self) -> association.Correlation:
        """Pearson's r among the model's numeric columns, on the fitted rows, with tests."""
        return association.correlation(self._problem)

    def fixed_effects(self) -> dict[str, pa.Table]:
        """By effect, a table of its levels and the `effect` of each."""
        if (absorbed := self._problem.absorbed) is None:
            raise ModelError(f"{self.formula} has no fixed effects, as 'y ~ x | firm' has.")
        tables = absorbed.tables(self._problem.moments, self.solution.residual)
        return {name: readable(table) for name, table in tables.items()}

    @property
    def first_stage(self) -> dict[str, TestResult]:
        """By endogenous term, the F-test that the excluded instruments do not move it."""
        return dict(zip(self._endogenous, self.instrument_tests, strict=False))

    @property
    def sargan(self) -> TestResult | None:
        """The test that the instruments agree, or None if there are only just enough.

        With robust errors it is Hansen's J.
        """
        return next(iter(self.instrument_tests[len(self._endogenous) + 1 :]), None)

    @property
    def wu_hausman(self) -> TestResult:
        """The test that the endogenous terms needed no instruments."""
        return self.instrument_tests[len(self._endogenous)]

    def anderson_rubin(self, value: Values = 0, *, data: Any = None) -> AndersonRubin:
        """A test of the endogenous terms that holds however weak the instruments are.

        Several terms take one value, a list or a dict. Robust errors take one more pass.
        """
        from streamreg.results.anderson_rubin import anderson_rubin

        _ = self._endogenous
        return anderson_rubin(self.solution, self.sandwich, self._revisit(data), value)

    @property
    def _endogenous(self) -> list[str]:
        model, columns = self._problem.model, self.solution.columns
        if not model.instruments:
            raise ModelError(f"{self.formula} has no instruments, as 'y ~ x | price ~ cost' has.")
        pairs = zip(columns.names, columns.terms, strict=True)
        return [name for name, term in pairs if term in model.endogenous]

    def residuals(
        self, data: Any = None, columns: Iterable[str] | None = None, keep: Iterable[str] = ()
    ) -> Rows:
        """`fitted`, `residual` and `standardized`, after the input columns named in `keep`.

        `columns` chooses among those and `leverage`, `studentized`, `studentized_external`,
        `cooks_distance` and `dffits`.
        """
        names = (
            row_results.DEFAULT_RESIDUALS if columns is None else column_names(columns, "columns")
        )
        given = self.solution, self._open(data), self.runner, row_results.RESIDUALS, names, keep
        return Rows(*given, has_response=True, claims_fitted=data is None)

    def predict(
        self,
        data: Any,
        interval: str | None = None,
        level: float = 0.95,
        keep: Iterable[str] = (),
        flag_extrapolation: bool = False,
        unseen: Unseen = "error",
    ) -> Rows:
        """`fitted`, with `lower` and `upper` for a "confidence" or "prediction" interval.

        `flag_extrapolation` adds `extrapolated`: whether a predictor is outside its fitted range.
        With `unseen="null"`, a row with a level that no fitted row had gets null, and is no error.
        `data` may be one row, as a dict of scalars.
        """
        results = self._beside_fitted(interval, level, flag_extrapolation)
        given = self._open(None) if data is None else data
        return self._predictions.rows(given, self.runner, results, keep, unseen)

    def _beside_fitted(
        self, interval: str | None, level: float, flag_extrapolation: bool
    ) -> dict[str, row_results.RowResult]:
        results: dict[str, row_results.RowResult] = {}
        if interval is not None:
            if self._problem.model.effects:
                raise ModelError("Intervals are not available for a model with fixed effects.")
            results |= row_results.interval_bounds(self, interval, level)
        if flag_extrapolation:
            results["extrapolated"] = row_results.Extrapolation(self._problem)
        return results

    @cached_property
    def _predictions(self) -> Predictions:
        return Predictions(self.solution)

    def score(self, data: Any, unseen: Unseen = "error") -> Score:
        """The errors of its predictions for these rows, in one pass."""
        return score(self.solution, self._open(data), self.runner, unseen)

    def diagnose(self, data: Any = None) -> Diagnostics:
        """Check the model's assumptions and find influential rows, in one pass."""
        from streamreg.diagnostics.diagnosis import diagnose

        return diagnose(self, self._open(data), self.runner)

    def with_vcov(
        self, vcov: Vcov | None = None, data: Any = None, *, cluster: Clusters | None = None
    ) -> Fit:
        """The same fit with other standard errors.

        If some rows have no cluster id or time, the model is fitted again without them.
        """
        covariance, spec = covariance_of(vcov, cluster), self.solution.design.spec
        if covariance.is_classical or self.df_resid <= 0:
            return replace(self, robust=())
        covariance.require_supported(self._problem.model, spec.rules)
        solutions = solutions_of(self.solution)
        if is_known(covariance, (kept := self._revisit(data)).groups):
            return replace(self, robust=kept.sandwiches(covariance, solutions))
        source = self._open(data)
        try:
            robust = estimate(covariance, solutions, source, self.runner)
        except MissingIds:
            identified = design_of(spec.requiring(covariance.ids))
            return self._refitted(identified, source).with_vcov(covariance)
        return replace(self, robust=robust, source=self.source or source)

    def _refitted(self, design: Design, source: Source) -> Fit:
        problem = Problem.read(design, source, self.runner, self._problem.reweigh)
        solution = Solution.of(replace(problem, model=self._problem.model))
        return Fit(solution, (), source, self.runner)

    def with_runner(self, runner: Runner) -> Self:
        return replace(self, runner=runner)

    def fold(self, template: AnyPass, data: Any = None) -> AnyPass:
        """Run a pass of your own where the fit's passes run."""
        return self.runner.fold(template, self._open(data))

    def _revisit(self, data: Any) -> Revisit:
        return Revisit(lambda: self._open(data), self.runner, self.groups if data is None else None)

    def _open(self, data: Any) -> Source:
        if data is not None:
            return open_source(data)
        if self.source is None:
            raise DataError(
                "This needs another pass, and a fit from a state, a file or a pickle does not "
                "have its rows. Pass the data again (data=...)."
            )
        if not self.source.repeatable:
            raise already_read()
        return self.source

    def snapshot(self) -> dict[str, Any]:
        robust = self.robust
        kept = robust if isinstance(robust, str) else saved_sandwiches(robust)
        return {**self.solution.snapshot(), "robust": kept}

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Self:
        solution, robust = Solution.restored(saved), saved["robust"]
        if not isinstance(robust, str) and (robust := restored_sandwiches(robust)):
            solutions = solution, *(each.solution for each in auxiliary_regressions(solution))
            sizes = [len(np.asarray(each.meat)) for each in robust]
            require(sizes == [each.rank for each in solutions], "its standard errors")
        return cls(solution, robust)

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle takes along the names of local files, but never rows or a store's keys.
        source = self.source if self.source and self.source.pickles == "paths" else None
        return Fit, (self.solution, self.robust, source, self.runner)


def solutions_of(solution: Solution) -> list[Solution]:
    """It and its auxiliary regressions, each of which has robust errors of its own."""
    others = [each.solution for each in auxiliary_regressions(solution)]
    if any(each.df_resid <= 0 for each in others):
        raise ModelError("Robust errors need more rows than there are terms and instruments.")
    return [solution, *others]
