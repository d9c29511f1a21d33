"""What an accumulator knows at one moment, and what can be done with that."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar, get_args

import numpy as np

from streamreg.covariance import Sandwich
from streamreg.design import RowRules, Spec, design_of
from streamreg.effects import empty_moments
from streamreg.engine import Runner
from streamreg.errors import DataError, ModelError, StateError
from streamreg.formula import Formula, parse
from streamreg.models.fit import Fit
from streamreg.moments import Moments
from streamreg.results import auxiliary_regressions
from streamreg.solve import Problem, Solution, require_one_pass
from streamreg.sources import DataFile, Request, open_source
from streamreg.sources.files.digests import Digests, digests_in
from streamreg.sources.files.file_set import require_unchanged
from streamreg.state.admission import admit
from streamreg.state.ledger import Ledger, Record
from streamreg.storage import PathLike, interpreting, read_archive, require

Deleted = Literal["error", "keep"]
Loaded = TypeVar("Loaded")
_log = logging.getLogger("streamreg")


class Robust(NamedTuple):
    """The robust covariances of a fit, which hold while its rows and columns are the same."""

    rows: list[float]
    aliased: list[str]
    sandwiches: Sequence[Sandwich]

    @staticmethod
    def rows_of(moments: Moments) -> list[float]:
        """Every update or discount changes one of these."""
        return [moments.counts.rows, moments.products.weight]

    def of(self, fit: Fit) -> Sequence[Sandwich] | str:
        """The sandwiches for a fit of the state, or why it has none."""
        problem = fit.solution.problem
        if problem.model != problem.design.model:
            change = "do not serve a sub-model"
        elif (self.rows, self.aliased) != (self.rows_of(problem.moments), fit.aliased):
            change = "are those of other rows than it has now"
        else:
            solutions = fit.solution, *(a.solution for a in auxiliary_regressions(fit.solution))
            sizes = [len(np.asarray(each.meat)) for each in self.sandwiches]
            if sizes != [each.rank for each in solutions]:
                raise StateError("The state's standard errors are not those of its model.")
            return self.sandwiches
        return (
            f"The state's standard errors ({self.sandwiches[0].name}) {change}. Choose them again, "
            "with fit.with_vcov(..., data) or with_vcov('classical'). On the command line, give "
            "'streamreg summary' the option that you fitted with and the data, or --vcov classical."
        )

    def snapshot(self) -> dict[str, Any]:
        return {**self._asdict(), "sandwiches": [each.snapshot() for each in self.sandwiches]}

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Robust:
        sandwiches = list(map(Sandwich.restored, saved["sandwiches"]))
        require(sandwiches, "its standard errors")
        return cls(saved["rows"], saved["aliased"], sandwiches)


@dataclass(frozen=True)
class State:
    formula: Formula
    rules: RowRules
    moments: Moments | None = None
    """None until data has settled what the formula leaves open."""
    ledger: Ledger = field(default_factory=Ledger)
    robust: Robust | None = None

    @classmethod
    def empty(
        cls, formula: str, weights: str | None, freq_weights: str | None, where: str | None
    ) -> State:
        parsed = parse(formula)
        require_one_pass(parsed.outline, "An accumulator")
        if pending := parsed.outline.pending:
            raise ModelError(f"An accumulator never sees all the data at once. {pending[0].advice}")
        return cls(parsed, RowRules.parse(weights, freq_weights, where))

    @classmethod
    def behind(cls, fit: Fit, formula: str) -> State:
        """The state of a fit from `ols`, to be updated like any other."""
        problem, ledger, robust = fit.solution.problem, Ledger(), None
        moments = problem.with_singletons or problem.moments
        if files := fit.source and fit.source.file_set():
            ledger, _ = admit(ledger, files, partial(_digests, fit.runner))
            files.require_unchanged()
        if fit.robust and not isinstance(fit.robust, str):
            robust = Robust(Robust.rows_of(moments), fit.aliased, fit.robust)
        return cls(parse(formula), moments.design.rules, moments, ledger, robust)

    def of_new_rows(self, data: Any, runner: Runner, keep_deleted: bool) -> tuple[State, Ledger]:
        """A state of the rows in `data` that this one has not counted, and the ledger of both."""
        source, ledger, part = open_source(data), self.ledger, State(self.formula, self.rules)
        new: list[DataFile] = []
        if files := source.file_set():
            ledger, new = admit(ledger, files, partial(_digests, runner), keep_deleted)
            skipped = len(files.files) - len(new)
            _log.info(f"New files: {len(new):,}. Skipped as already counted: {skipped:,}.")
            if not new:
                return part, ledger
            source = files.only(new)
        if self.moments and self.has_rows:
            template = self.moments.fresh()
        else:
            template = empty_moments(design_of(Spec.bind(self.formula, self.rules, source)))
        moments = runner.fold(template, source)
        require_unchanged(new)  # or the ledger would describe other bytes than were read
        return replace(part, moments=moments), ledger

    def problem(self, formula: str | None = None) -> Problem:
        """With `formula`, that of a sub-model on the same rows."""
        if self.moments is None:
            raise DataError("No usable rows: the state has had no data yet.")
        if formula is None:
            return Problem.of(self.moments)
        whole, parsed = self.moments.design.model, parse(formula)
        parsed.require_no_lost_powers(self.moments.design.categorical)
        bare = (
            f.name for term in whole.terms for f in term.factors if f.expression.column == f.name
        )
        model = parsed.expand(list(dict.fromkeys(bare))).within(whole)
        if set(model.effects) != set(whole.effects):
            raise ModelError(f"A sub-model of {whole} must have the same fixed effects.")
        return Problem.of(self.moments, model)

    def fit(self, formula: str | None = None) -> Fit:
        fit = Fit(Solution.of(self.problem(formula)), ())
        return replace(fit, robust=self.robust.of(fit)) if self.robust else fit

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
            return self.moments.design.agrees_with(other.moments.design)
        same_terms = self.formula == other.formula or _terms(self, other) == _terms(other, self)
        return same_terms and self.rules == other.rules

    def describe(self) -> str:
        model = self.moments.design.model if self.moments else self.formula
        return f"'{model}{self.rules}'"

    def snapshot(self) -> dict[str, Any]:
        moments, robust = self.moments, self.robust
        return {
            "formula": self.formula.text,
            "rules": self.rules.to_dict(),
            "spec": moments and moments.design.spec.to_dict(),
            "moments": moments and moments.snapshot(),
            "files": self.ledger.snapshot(),
            "robust": robust and robust.snapshot(),
        }

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> State:
        moments, rules = None, RowRules.from_dict(saved["rules"])
        if saved["moments"] is not None:
            moments = empty_moments(design_of(Spec.from_dict(saved["spec"])))
            require(moments.design.rules == rules, "its rules")
            moments.restore(saved["moments"])
        ledger = Ledger.of(map(Record.restored, saved["files"]))
        formula, robust = parse(saved["formula"]), saved.get("robust")
        return cls(formula, rules, moments, ledger, robust and Robust.restored(robust))


def _terms(state: State, other: State) -> object:
    bound = state.moments or other.moments
    return state.formula.expand(bound.design.model.columns if bound else ()).essence


def load_tree(path: PathLike, kind: str, restore: Callable[[Any], Loaded]) -> Loaded:
    found, tree = read_archive(path)
    if found != kind:
        raise StateError(f"{path} holds a saved {found}, where a saved {kind} is needed.")
    with interpreting(path):
        return restore(tree)


def keeps_deleted(deleted: Deleted) -> bool:
    if not (isinstance(deleted, str) and deleted in get_args(Deleted)):
        raise ModelError(f"deleted must be 'error' or 'keep', not {deleted!r}.")
    return deleted == "keep"


def _digests(runner: Runner, files: list[DataFile]) -> list[str]:
    return list(runner.stream(digests_in, Digests(files), Request({}), "Checksums"))
