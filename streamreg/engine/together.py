"""Several passes that share one reading of the data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Generic

from streamreg.engine.base import AnyPass, Pass
from streamreg.sources import ArrowBatch, Request


class Together(Pass, Generic[AnyPass]):
    """Each part gets every column of the request, and must find its own by name."""

    def __init__(self, parts: Sequence[AnyPass], request: Request, label: str) -> None:
        self.parts, self._request, self.label = parts, request, label
        self.is_bulky = any(part.is_bulky for part in parts)

    @property
    def request(self) -> Request:
        return self._request

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts)

    def fresh(self) -> Together[AnyPass]:
        return Together([part.fresh() for part in self.parts], self._request, self.label)

    def update(self, arrow: ArrowBatch) -> None:
        for part in self.parts:
            part.update(arrow)

    def merge(self, later: Together[AnyPass]) -> None:
        for mine, theirs in zip(self.parts, later.parts, strict=True):
            mine.merge(theirs)


def joint_request(requests: Iterable[Request]) -> Request:
    """They must leave out the same rows, and have the same use for a column that they share."""
    each = list(requests)
    columns = {name: use for request in each for name, use in request.columns.items()}
    lengths = {name: length for request in each for name, length in request.lengths.items()}
    # One pass may want a column dense that another would take sparse.
    dense = {name for request in each for name in request.columns.keys() - request.sparse}
    sparse = frozenset().union(*(request.sparse for request in each)) - dense
    return replace(each[0], columns=columns, lengths=lengths, sparse=sparse)
