"""Many models from one reading of the data."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from streamreg.covariance import Clusters, Covariance, Vcov, covariance_of
from streamreg.covariance.side_by_side import estimate_many
from streamreg.design import Design, RowRules, Spec, design_of
from streamreg.design.containment import agree
from streamreg.effects.sharing import sum_many
from streamreg.engine import Runner
from streamreg.errors import FormulaError
from streamreg.formula import Factor, parse
from streamreg.models.finding_constants import with_constants
from streamreg.models.fit import Fit, solutions_of
from streamreg.models.habits import showing_our_spelling
from streamreg.solve import Problem, Solution
from streamreg.sources import Source, open_source
from streamreg.sources.streams import already_read


@showing_our_spelling
def ols_many(
    formulas: Iterable[str],
    data: Any,
    *,
    weights: str | None = None,
    freq_weights: str | None = None,
    vcov: Vcov | None = None,
    cluster: Clusters | None = None,
    where: str | None = None,
    threads: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> list[Fit]:
    """For each formula, the fit that `ols` gives. They share their passes and their sums.

    Each is fitted on the rows that have its own columns. The other arguments are those of `ols`.
    """
    if isinstance(formulas, str) or not isinstance(formulas, Iterable):
        raise FormulaError("ols_many takes a list of formulas, such as ['y ~ x', 'y ~ x + z'].")
    parsed, covariance = list(map(parse, formulas)), covariance_of(vcov, cluster)
    rules = replace(RowRules.parse(weights, freq_weights, where), ids=covariance.ids)
    for formula in parsed:
        covariance.require_supported(formula.outline, rules)
    runner, source = Runner(threads, executor, progress), open_source(data)
    specs = _with_constants([Spec.bind(each, rules, source) for each in parsed], source, runner)
    designs = {spec: design_of(spec) for spec in specs}
    readings = _readings(designs.values())
    if not source.repeatable and (len(readings) > 1 or not covariance.is_classical):
        raise already_read()
    fits = {d: f for each in readings for d, f in _fitted(each, covariance, source, runner).items()}
    return [fits[designs[spec]] for spec in specs]


def _with_constants(specs: Sequence[Spec], source: Source, runner: Runner) -> list[Spec]:
    """Constants do not depend on a model's other columns, so each is found once."""
    frozen: dict[Factor, Factor] = {}
    results = []

    def as_frozen(factor: Factor) -> Factor:
        return frozen.get(factor, factor)

    for spec in specs:
        known = replace(spec, model=spec.model.map_factors(as_frozen))
        results.append(found := with_constants(known, source, runner))
        frozen |= zip(spec.model.factors, found.model.factors, strict=True)
    return results


def _readings(designs: Iterable[Design]) -> list[list[Design]]:
    """As a rule one, but a column cannot be read both as labels and as numbers."""
    readings: list[list[Design]] = []
    for design in designs:
        fitting = (each for each in readings if all(agree(design.spec, d.spec) for d in each))
        if (reading := next(fitting, None)) is None:
            readings.append(reading := [])
        reading.append(design)
    return readings


def _fitted(
    designs: Sequence[Design], covariance: Covariance, source: Source, runner: Runner
) -> dict[Design, Fit]:
    fits = {
        design: Fit(Solution.of(Problem(design.model, *summed)), (), source, runner)
        for design, summed in sum_many(designs, source, runner).items()
    }
    if robust := [] if covariance.is_classical else [d for d in fits if fits[d].df_resid > 0]:
        groups = [solutions_of(fits[design].solution) for design in robust]
        found = estimate_many(covariance, groups, source, runner)
        fits |= {d: replace(fits[d], robust=own) for d, own in zip(robust, found, strict=True)}
    return fits
