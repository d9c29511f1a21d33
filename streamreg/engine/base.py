"""The contract of a pass."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

from streamreg.sources import ArrowBatch


class Reducer(Protocol):
    """A summary of rows. It pickles, so that it can travel to a worker and back."""

    def fresh(self) -> Self:
        """One with the same settings that has seen no rows."""

    def update(self, batch: ArrowBatch) -> None:
        """Take in the rows that follow those seen so far."""

    def merge(self, later: Self) -> None:
        """Take in the summary of the rows that follow. `later` is not used again."""


AnyReducer = TypeVar("AnyReducer", bound=Reducer)


class Together(Generic[AnyReducer]):
    """Several reducers in one pass."""

    def __init__(self, parts: Iterable[AnyReducer]) -> None:
        self.parts = list(parts)

    def fresh(self) -> Self:
        return type(self)(part.fresh() for part in self.parts)

    def update(self, batch: ArrowBatch) -> None:
        for part in self.parts:
            part.update(batch)

    def merge(self, later: Self) -> None:
        for mine, theirs in zip(self.parts, later.parts, strict=True):
            mine.merge(theirs)


@dataclass(frozen=True)
class Reduce(Generic[AnyReducer]):
    """The work of a fold on one partition."""

    template: AnyReducer

    def __call__(self, batches: Iterable[ArrowBatch]) -> list[AnyReducer]:
        reducer = self.template.fresh()
        for batch in batches:
            reducer.update(batch)
        return [reducer]
