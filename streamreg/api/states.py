"""What accumulators and windows do with their states."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeVar, get_args

from streamreg.api.fit import Fit
from streamreg.api.passes import first_pass
from streamreg.atomic import PathLike
from streamreg.covariance import Sandwich
from streamreg.design.spec import RowRules, Spec
from streamreg.errors import DataError, ModelError, StateError
from streamreg.execution.runner import Runner
from streamreg.formula import parse
from streamreg.inference.instrument_tests import auxiliary_regressions
from streamreg.inference.solution import Problem
from streamreg.inference.support import require_one_pass
from streamreg.sources import DataFile, FileSource, Request, open_source
from streamreg.sources.datasets import files_of_dataset
from streamreg.sources.digests import Digests, digests_in
from streamreg.sources.file_set import FileSet, require_unchanged
from streamreg.statistics.admission import admit
from streamreg.statistics.archive import interpreting, read_archive
from streamreg.statistics.ledger import Ledger
from streamreg.statistics.state import Robust, State

Deleted = Literal["error", "keep"]
Loaded = TypeVar("Loaded")
_log = logging.getLogger("streamreg")


def empty_state(
    formula: str, weights: str | None, freq_weights: str | None, where: str | None
) -> State:
    parsed = parse(formula)
    outline = parsed.outline
    require_one_pass(outline, "An accumulator")
    if pending := outline.pending:
        raise ModelError(f"An accumulator never sees all the data at once. {pending[0].advice}")
    return State(parsed, RowRules.parse(weights, freq_weights, where))


def keeps_deleted(deleted: Deleted) -> bool:
    if not (isinstance(deleted, str) and deleted in get_args(Deleted)):
        raise ModelError(f"deleted must be 'error' or 'keep', not {deleted!r}.")
    return deleted == "keep"


def absorbed(state: State, data: Any, runner: Runner, keep_deleted: bool) -> tuple[State, Ledger]:
    """A state of the rows in `data` that `state` has not counted, and the ledger of both."""
    source, ledger = open_source(data), state.ledger
    part = State(state.formula, state.rules)
    new: list[DataFile] = []
    if files := source if isinstance(source, FileSet) else files_of_dataset(data):
        ledger, new = admit(ledger, files, partial(_digests, runner), keep_deleted)
        skipped = len(files.files) - len(new)
        _log.info(f"New files: {len(new):,}. Skipped as already counted: {skipped:,}.")
        if not new:
            return part, ledger
        source = files.only(new)
    if state.moments and state.has_rows:
        spec = state.moments.layout.spec
    else:
        spec = Spec.bind(state.formula, state.rules, source)
    moments = first_pass(spec, source, runner)
    require_unchanged(new)  # or the ledger would describe other bytes than were read
    return replace(part, moments=moments), ledger


def state_of(fit: Fit, formula: str) -> State:
    """The state behind a fit from `ols`, to be updated like any other."""
    moments, source, ledger = fit._problem.state, fit._source, Ledger()
    if isinstance(source, FileSource):
        ledger, _ = admit(ledger, source, partial(_digests, fit._runner))
        source.require_unchanged()
    robust = None
    if fit._robust and not isinstance(fit._robust, str):
        sandwiches = [vars(each) for each in fit._robust]
        robust = Robust(Robust.rows_of(moments), fit.aliased, sandwiches)
    return State(parse(formula), moments.layout.spec.rules, moments, ledger, robust)


def _digests(runner: Runner, files: list[DataFile]) -> list[str]:
    return list(runner.stream(digests_in, Digests(files), Request({}), "Checksums"))


def problem_of(state: State, formula: str | None = None) -> Problem:
    if state.moments is None:
        raise DataError("No usable rows: the state has had no data yet.")
    spec = state.moments.layout.spec
    if formula is None:
        return Problem(spec.model, state.moments)
    whole = spec.model
    available = [
        f.name for term in whole.terms for f in term.factors if f.expression.column == f.name
    ]
    parse(formula).require_no_lost_powers(spec.categorical)
    model = parse(formula).expand(list(dict.fromkeys(available))).within(whole)
    if set(model.effects) != set(whole.effects):
        raise ModelError(f"A sub-model of {whole} must have the same fixed effects.")
    return Problem(model, state.moments)


def finalized(state: State, formula: str | None) -> Fit:
    fit, robust = Fit.of(problem_of(state, formula), None, Runner()), state.robust
    if robust is None:
        return fit
    own = robust.sandwiches[0]
    if fit._problem.model != fit._solution.layout.spec.model:
        change = "do not serve a sub-model"
    elif (robust.rows, robust.aliased) != (Robust.rows_of(fit._problem.moments), fit.aliased):
        change = "are those of other rows than it has now"
    else:
        sandwiches = [Sandwich(**each) for each in robust.sandwiches]
        solutions = [fit._solution, *(a.solution for a in auxiliary_regressions(fit._solution))]
        if [each.meat.shape for each in sandwiches] != [(s.rank,) * 2 for s in solutions]:  # type: ignore[union-attr]
            raise StateError("The state's standard errors are not those of its model.")
        return replace(fit, _robust=sandwiches)
    return replace(
        fit,
        _robust=f"The state's standard errors ({own['name']}) {change}. Choose them again, with "
        "fit.with_vcov(..., data) or with_vcov('classical'). On the command line, give "
        "'streamreg summary' the option that you fitted with and the data, or --vcov classical.",
    )


def load_tree(path: PathLike, kind: str, restore: Callable[[Any], Loaded]) -> Loaded:
    found, tree = read_archive(path)
    if found != kind:
        raise StateError(f"{path} holds a saved {found}, where a saved {kind} is needed.")
    with interpreting(path):
        return restore(tree)
