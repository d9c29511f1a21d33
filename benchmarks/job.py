"""What a contender is given and what it gives back."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

Answer = dict[str, float]
"""Named figures. Contenders with the same data and formula must agree on those that they share."""

Timed = Iterator[Callable[[], Answer | Callable[[], Answer]]]
"""Yields the work to time. It returns its answer, or a function that fetches it off the clock."""

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Job:
    """A regression to run, with what a user who knows the data would know."""

    path: Path
    formula: str
    schema: tuple[str, ...]
    nullable: tuple[str, ...]
    scratch: Path

    @property
    def files(self) -> list[Path]:
        return files_in(self.path)

    @property
    def response(self) -> str:
        return self.formula.partition(" ~ ")[0]

    @property
    def predictors(self) -> list[str]:
        """The numeric ones."""
        if self._terms == ["."]:
            return [name for name in self.schema if name != self.response]
        return [term for term in self._terms if term in self.schema]

    @property
    def categories(self) -> list[str]:
        return [term[2:-1] for term in self._terms if term.startswith("C(")]

    @property
    def effects(self) -> list[str]:
        return [name for name in self.formula.partition(" | ")[2].split(" + ") if name]

    @property
    def columns(self) -> list[str]:
        """Every column to read, with the response last."""
        return [*self.predictors, *self.categories, *self.effects, self.response]

    def with_weights(self, weights: str | None) -> list[str]:
        return [*self.columns, weights] if weights else self.columns

    @property
    def _terms(self) -> list[str]:
        return self.formula.partition(" ~ ")[2].partition(" | ")[0].split(" + ")


def files_in(path: Path) -> list[Path]:
    return sorted(path.iterdir()) if path.is_dir() else [path]


def named(names: Iterable[str], values: Iterable[float], prefix: str = "") -> Answer:
    return {prefix + name: float(value) for name, value in zip(names, values, strict=True)}
