"""The passes that find the constants of `center`, `scale` and `bs`."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from streamreg.design.design import design_of
from streamreg.design.expressions.evaluation import result_type
from streamreg.design.kinds import kind_of
from streamreg.design.spec import RowRules, Spec
from streamreg.engine import Pass, Runner
from streamreg.errors import DataError
from streamreg.formula import ColumnSummary, Factor, Model, Pending
from streamreg.moments.moments import Moments
from streamreg.moments.quantiles import RankSearch
from streamreg.solve.problem import Problem
from streamreg.solve.solution import Solution
from streamreg.sources import ArrowBatch, Request, Source


def with_constants(spec: Spec, source: Source, runner: Runner) -> Spec:
    """Each constant comes from the rows that pass `where` and have its own argument."""
    # Counts of repeated rows are part of the data. Precision weights are not.
    rules = (
        replace(spec.rules, ids=()) if spec.rules.frequency else RowRules(where=spec.rules.where)
    )
    while pending := spec.model.pending:
        if not source.repeatable:
            raise DataError(f"This data can be read only once, and {pending[0].advice}")
        uses, schema, means = spec.request.columns, source.schema(spec.request.columns), []
        for need in pending:
            factor = Factor(str(need.expression), need.expression)
            kinds = ((factor.name, kind_of(result_type(need.expression, schema), factor.name)),)
            means.append(
                Moments(design_of(Spec(Model(factor, True, ()), rules, kinds, spec.zones)))
            )
        columns = {name: uses[name] for each in means for name in each.design.request.columns}
        request = replace(spec.request, columns=columns)
        means = runner.fold(_Together(means, request), source).parts
        summaries = (
            _summary(*pair, source, request, runner) for pair in zip(pending, means, strict=True)
        )
        spec = replace(spec, model=spec.model.freeze(dict(zip(pending, summaries, strict=True))))
    return spec


@dataclass
class _Together(Pass):
    parts: list[Moments]
    _request: Request
    label = "Constants"

    @property
    def request(self) -> Request:
        return self._request

    def fresh(self) -> _Together:
        return _Together([part.fresh() for part in self.parts], self._request)

    def update(self, arrow: ArrowBatch) -> None:
        for part in self.parts:
            part.update(arrow)

    def merge(self, later: _Together) -> None:
        for mine, theirs in zip(self.parts, later.parts, strict=True):
            mine.merge(theirs)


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
