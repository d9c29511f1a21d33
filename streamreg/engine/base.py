"""What a pass must provide, and what an engine must."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Self, TypeVar

from streamreg.engine.progress import Progress
from streamreg.sources import ArrowBatch, Partition, Request


class Pass(ABC):
    """A summary of rows. It pickles, so that it can travel to a worker and back."""

    label = "Reading"
    """For the progress bar."""
    identity: str | None = None
    """Its key in a checkpoint, if it has `snapshot` and `restore`. Saved files hold it."""
    is_bulky = False
    """Whether it grows with the rows, and so is merged only in the calling process."""

    @property
    @abstractmethod
    def request(self) -> Request:
        """The columns that it reads."""

    @property
    def nbytes(self) -> int:
        """About how much memory it takes, if that can be large. Fewer then run at once."""
        return 0

    @abstractmethod
    def fresh(self) -> Self:
        """One with the same settings that has seen no rows."""

    @abstractmethod
    def update(self, arrow: ArrowBatch) -> None:
        """Take in the rows that follow those seen so far."""

    @abstractmethod
    def merge(self, later: Self) -> None:
        """Take in the summary of the rows that follow. `later` is not used again."""

    def snapshot(self) -> dict[str, Any]:
        """JSON values and arrays."""
        raise NotImplementedError

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Into a fresh one. It must refuse whatever would lead a kernel astray."""
        raise NotImplementedError


AnyPass = TypeVar("AnyPass", bound=Pass)
Result = TypeVar("Result")
Work = Callable[[Iterator[ArrowBatch]], Iterable[Result]]
"""Turns the batches of one partition into results.

It may have `nbytes`, the memory of a partition's results, and sets `leaves_bulk` if any is `Bulk`.
"""


@dataclass
class Summarize(Generic[AnyPass]):
    """The work of a pass on one partition."""

    template: AnyPass
    nbytes: int = 0
    """Of the largest summary so far."""

    def __call__(self, batches: Iterable[ArrowBatch]) -> list[AnyPass]:
        summary = self.template.fresh()
        for arrow in batches:
            summary.update(arrow)
            self.nbytes = max(self.nbytes, summary.nbytes)
        return [summary]


class Finished(NamedTuple):
    """Follows the results of a partition."""

    size: int


class Bulk(NamedTuple):
    """A result that is better left on its worker. An engine that can do so gives a `Held`."""

    value: Any
    nbytes: int


class Held(ABC):
    """A value on a worker. Functions of it must leave it as it was."""

    nbytes: int

    @abstractmethod
    def fetch(self) -> Any: ...

    @abstractmethod
    def then(self, function: Callable[[Any], Any]) -> Held: ...

    @abstractmethod
    def fold(
        self,
        function: Callable[[Any], Result],
        merge: Callable[[Result, Result], Result],
        values: Sequence[Held],
    ) -> Result:
        """Merge the function of each value, in order. They are from the same engine as this one."""


class Engine(ABC):
    """Where the work on partitions runs."""

    is_remote = False
    """Whether results are costly to fetch, and so are written or left where they are made."""

    def __init__(self, executor: Any, threads: int | None) -> None:
        self.executor, self.threads = executor, threads

    @staticmethod
    @abstractmethod
    def accepts(executor: Any) -> bool:
        """Whether this engine is the one for what a user gave as `executor=`."""

    def tasks(self, partition: Partition) -> Iterable[Partition]:
        """A partition in the parts that this engine takes, which are what a checkpoint counts."""
        return [partition]

    @abstractmethod
    def run(
        self, work: Work[Result], tasks: Iterator[Partition], progress: Progress
    ) -> Generator[Result | Finished, None, None]:
        """The results of each task in turn. Closing the generator stops the workers."""

    def summaries(
        self, template: AnyPass, tasks: Iterator[Partition], progress: Progress
    ) -> Generator[AnyPass | Finished, None, None]:
        """As `run` for a pass, but an engine may merge neighbours before it gives them."""
        return self.run(Summarize(template), tasks, progress)
