"""What an accumulator knows at one moment. No method changes it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from streamreg.design.encoder import Encoder
from streamreg.design.layout import layout_of
from streamreg.design.spec import RowRules, Spec
from streamreg.errors import StateError
from streamreg.formula import Formula, parse
from streamreg.statistics.ledger import Ledger
from streamreg.statistics.moments import Moments
from streamreg.statistics.validation import check_spec, check_state, restore_checked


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
