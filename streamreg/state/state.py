"""What an accumulator knows at one moment, and what can be done with that."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from streamreg.covariance import Sandwich
from streamreg.design.design import Encoder
from streamreg.design.layout import layout_of
from streamreg.design.spec import RowRules, Spec
from streamreg.effects.gathering import first_pass
from streamreg.engine.runner import Runner
from streamreg.errors import DataError, ModelError, StateError
from streamreg.formula import Formula, parse
from streamreg.models.fit import Fit
from streamreg.moments.moments import Moments
from streamreg.results.instrument_tests import auxiliary_regressions
from streamreg.solve.refusals import require_one_pass
from streamreg.solve.solution import Problem
from streamreg.sources import DataFile, Request, open_source
from streamreg.sources.files.digests import Digests, digests_in
from streamreg.sources.files.file_set import require_unchanged
from streamreg.state.admission import admit
from streamreg.state.ledger import Ledger
from streamreg.storage.archive import interpreting, read_archive
from streamreg.storage.atomic import PathLike
from streamreg.storage.validation import check_spec, check_state, restore_checked

Deleted = Literal["error", "keep"]
Loaded = TypeVar("Loaded")
_log = logging.getLogger("streamreg")


class Robust(NamedTuple):
    """The robust covariances of a fit, which hold while its rows and columns are the same."""

    rows: list[float]
    aliased: list[str]
    sandwiches: list[dict[str, Any]]

    @staticmethod
    def rows_of(moments: Moments) -> list[float]:
        """Every update or discount changes one of these."""
        return [moments.counts.rows, moments.products.weight]


@dataclass(frozen=True)
class State:
    formula: Formula
    rules: RowRules
    moments: Moments | None = None
    """None until data has settled what the formula leaves open."""
    ledger: Ledger = field(default_factory=Ledger)
    robust: Robust | None = None

    @property
    def has_rows(self) -> bool:
        return self.moments is not None and self.moments.counts.rows > 0

    def merged(self, others: Iterable[State]) -> State:
        states = [self, *others]
        leader = next((state for state in states if state.has_rows), self)
        ledger = Ledger()
        for state in states:
            if not state.has_model_of(leader):
                first, second = leader.describe(), state.describe()
                cause = " A column holds different kinds of value in each." * (first == second)
                raise StateError(
                    f"Cannot merge states of different models: {first} and {second}.{cause}"
                )
            ledger += state.ledger
        leader = replace(leader, robust=next(filter(None, (s.robust for s in states)), None))
        parts = [state.moments for state in states if state.moments]
        if len(parts) < 2:
            return replace(leader, moments=next(iter(parts), None), ledger=ledger)
        # A state without rows may have taken a column of nulls for the wrong kind, so never leads.
        total = parts.pop(parts.index(leader.moments) if leader.moments else 0).copy()
        for part in parts:
            if part.counts.rows:
                total.merge(part.disposable())
            else:
                total.counts += part.counts
        return replace(leader, moments=total, ledger=ledger)

    def has_model_of(self, other: State) -> bool:
        if self.moments and other.moments and self.has_rows and other.has_rows:
            return self.moments.layout.agrees_with(other.moments.layout)
        same_terms = self.formula == other.formula or self._terms(other) == other._terms(self)
        return same_terms and self.rules == other.rules

    def _terms(self, other: State) -> object:
        bound = self.moments or other.moments
        return self.formula.expand(bound.layout.spec.model.columns if bound else ()).essence

    def describe(self) -> str:
        model = self.moments.layout.spec.model if self.moments else self.formula
        return f"'{model}{self.rules}'"

    def snapshot(self) -> dict[str, Any]:
        moments = self.moments
        return {
            "formula": self.formula.text,
            "rules": self.rules.to_dict(),
            "spec": moments and moments.layout.spec.to_dict(),
            "moments": moments and moments.snapshot(),
            "files": self.ledger.snapshot(),
            "robust": self.robust and self.robust._asdict(),
        }

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> State:
        check_state(saved)
        moments, rules = None, RowRules.from_dict(saved["rules"])
        if saved["moments"] is not None:
            spec = Spec.from_dict(saved["spec"])
            check_spec(spec, rules)
            moments = Moments(Encoder(layout_of(spec)))
            restore_checked(moments, saved["moments"])
        ledger, robust = Ledger.restored(saved["files"]), saved.get("robust")
        return cls(parse(saved["formula"]), rules, moments, ledger, robust and Robust(**robust))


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
    if files := source.file_set():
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
    if files := source and source.file_set():
        ledger, _ = admit(ledger, files, partial(_digests, fit._runner))
        files.require_unchanged()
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
