"""The passes that find the constants of `center`, `scale` and `bs`."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from streamreg.design import (
    Design,
    RowRules,
    Spec,
    as_floats,
    design_of,
    evaluate,
    kind_of,
    result_type,
    with_elements,
)
from streamreg.engine import Pass, Runner, Together
from streamreg.errors import DataError
from streamreg.formula import ColumnSummary, Factor, Model, Pending
from streamreg.kernels.bins import add_by_range
from streamreg.kernels.compile import Floats
from streamreg.moments import Moments
from streamreg.solve import Problem, Solution
from streamreg.sources import ArrowBatch, Request, Source

_BINS, _FEWEST_BINS = 1 << 18, 1 << 8


def with_constants(spec: Spec, source: Source, runner: Runner) -> Spec:
    """Each constant comes from the rows that pass `where` and have its own argument."""
    # Counts of repeated rows are part of the data. Precision weights are not.
    rules = (
        replace(spec.rules, ids=()) if spec.rules.frequency else RowRules(where=spec.rules.where)
    )
    while pending := spec.model.pending:
        if not source.repeatable:
            raise DataError(f"This data can be read only once, and {pending[0].advice}")
        uses, means = spec.request.columns, []
        schema = with_elements(source.schema(uses), spec.lengths)
        for need in pending:
            factor = Factor(str(need.expression), need.expression)
            kinds = ((factor.name, kind_of(result_type(need.expression, schema), factor.name)),)
            own = replace(spec, model=Model(factor, True, ()), rules=rules, kinds=kinds)
            means.append(Moments(design_of(own)))
        columns = {name: uses[name] for each in means for name in each.design.request.columns}
        request = replace(spec.request, columns=columns, sparse=frozenset(dict(spec.lengths)))
        means = [*runner.fold(Together(means, request, "Constants"), source).parts]
        summaries = (
            _summary(*pair, source, request, runner) for pair in zip(pending, means, strict=True)
        )
        spec = replace(spec, model=spec.model.freeze(dict(zip(pending, summaries, strict=True))))
    return spec


def _summary(
    need: Pending, moments: Moments, source: Source, request: Request, runner: Runner
) -> ColumnSummary:
    mean = Solution.of(Problem.of(moments))
    least, greatest = moments.extent[:, 1].tolist()
    places = [(mean.nobs - 1) * probability for probability in need.probabilities]
    quantiles = []
    if places:
        ranks = [whole(place) for place in places for whole in (math.floor, math.ceil)]
        search = RankSearch(moments.design, request, ranks)
        while not search.done:
            search = runner.fold(search, source)
            search.narrow()
        for place in places:
            low, high = search.found[math.floor(place)], search.found[math.ceil(place)]
            quantiles.append(low + (place - math.floor(place)) * (high - low))
    return ColumnSummary(float(mean.coef[0]), mean.sigma, least, greatest, quantiles)


class RankSearch(Pass):
    """Finds the response's values of some ranks, counted from 0, in a few passes."""

    label = "Quantiles"

    def __init__(self, design: Design, request: Request, ranks: Iterable[int]) -> None:
        self._design, self._request = design, request
        self.found: dict[int, float] = {}
        self._ranks = sorted(set(ranks))
        self._aim({(-np.inf, np.inf): 0.0}, self._ranks[-1] + 1)

    @property
    def request(self) -> Request:
        return self._request

    @property
    def done(self) -> bool:
        return len(self.found) == len(self._ranks)

    def _aim(self, ranges: dict[tuple[float, float], float], rows: float) -> None:
        """Look next within these disjoint ranges, each given with the count of values below it."""
        ordered = sorted(ranges)
        self._below = [ranges[each] for each in ordered]
        self._ranges = np.array(ordered).reshape(-1, 2)
        self._bins = int(max(min(_BINS // max(len(ranges), 1), 16 * rows), _FEWEST_BINS))
        self.table = self._empty_table()
        """By range and bin: the count, the least value and the greatest."""

    def _empty_table(self) -> Floats:
        return np.tile([0.0, np.inf, -np.inf], (len(self._ranges), self._bins, 1))

    def fresh(self) -> RankSearch:
        result = copy.copy(self)
        result.table = self._empty_table()
        return result

    def update(self, arrow: ArrowBatch) -> None:
        batch = self._design.read(arrow)
        values = as_floats(evaluate(self._design.model.response.expression, batch.data).values)
        add_by_range(np.array(values), batch.weights, batch.keep, self._ranges, self.table)

    def merge(self, later: RankSearch) -> None:
        for index, join in enumerate((np.add, np.minimum, np.maximum)):
            join(self.table[..., index], later.table[..., index], out=self.table[..., index])

    def narrow(self) -> None:
        """After a pass, note the ranks that it settled and aim at the bins of the rest."""
        ends = (np.cumsum(self.table[..., 0], axis=1) + np.array(self._below)[:, None]).ravel()
        ranges, rows = {}, 0.0
        for rank in self._ranks:
            if rank in self.found:
                continue
            index = int(np.searchsorted(ends, rank, side="right"))
            count, least, greatest = self.table.reshape(-1, 3)[index].tolist()
            below = ends[index] - count
            if least == greatest or rank == below:
                self.found[rank] = least
            elif rank == ends[index] - 1:
                self.found[rank] = greatest
            else:
                ranges[least, greatest], rows = below, max(rows, count)
        self._aim(ranges, rows)
