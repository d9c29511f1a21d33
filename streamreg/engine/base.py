"""What a pass must provide, and what an engine must."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, Generic, NamedTuple, Self, TypeVar

from streamreg.engine.bulk import Held, Piece, bulk_in
from streamreg.engine.progress import Progress
from streamreg.sources import ArrowBatch, Partition, Request

_PIECE_BYTES = 16 << 20  # of bulk, that a worker gathers before it sets it aside


class Pass(ABC):
    """A summary of rows. It pickles, so that it can travel to a worker and back."""

    label = "Reading"
    """For the progress bar."""
    identity: str | None = None
    """Its key in a checkpoint, if it has `snapshot` and `restore`. Saved files hold it."""
    is_bulky = False
    """Whether it grows with the rows, and so is merged only in the calling process.

    Data that `stays_in_place` refuses such a pass. It is not bulky if it is a `Bulk`, or keeps its
    rows in one among its `parts`, the list of the passes or sums within it.
    """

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

It may have `nbytes`, the memory of a partition's results.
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


@dataclass
class SetAside(Generic[AnyPass]):
    """The same on a cluster. It gives the pieces of any bulk, and last the summary without them."""

    template: AnyPass

    def __call__(self, batches: Iterator[ArrowBatch]) -> Iterator[Piece | AnyPass]:
        total = None
        for first in batches:
            bulks = bulk_in(summary := self.template.fresh())
            for arrow in chain([first], batches):
                summary.update(arrow)
                if sum(bulk.nbytes for bulk in bulks) > _PIECE_BYTES:
                    break
            for index, bulk in enumerate(bulks):
                yield from (Piece(index, value) for value in bulk.take())
            if total is None:
                total = summary
            else:
                total.merge(summary)
        yield self.template.fresh() if total is None else total


class Finished(NamedTuple):
    """Follows the results of a partition."""

    size: int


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
    ) -> Generator[AnyPass | Held | Finished, None, None]:
        """As `run` for a pass, but an engine may merge neighbours before it gives them.

        One that `is_remote` runs `SetAside`, and also gives a `Held` for each `Bulk` of the pass.
        """
        return self.run(Summarize(template), tasks, progress)
