"""The passes that find the constants of `center`, `scale` and `bs`."""

import math
from dataclasses import replace

from streamreg.design.design import Encoder
from streamreg.design.expressions import result_type
from streamreg.design.kinds import kind_of
from streamreg.design.layout import layout_of
from streamreg.design.spec import RowRules, Spec
from streamreg.engine.base import Together
from streamreg.engine.runner import Runner
from streamreg.errors import DataError
from streamreg.formula import ColumnSummary, Factor, Model, Pending
from streamreg.moments.moments import Moments
from streamreg.moments.quantiles import RankSearch
from streamreg.solve.solution import Problem
from streamreg.sources import Request, Source


def with_constants(spec: Spec, source: Source, runner: Runner) -> Spec:
    """Each constant comes from the rows that pass `where` and have its own argument."""
    while pending := spec.model.pending:
        if not source.repeatable:
            raise DataError(f"This data can be read only once, and {pending[0].advice}")
        schema = source.schema(spec.request.columns)
        # Counts of repeated rows are part of the data. Precision weights are not.
        rules = (
            replace(spec.rules, ids=())
            if spec.rules.frequency
            else RowRules(where=spec.rules.where)
        )
        encoders = []
        for need in pending:
            factor = Factor(str(need.expression), need.expression)
            kind = kind_of(result_type(need.expression, schema), factor.name)
            alone = Spec(Model(factor, True, ()), rules, ((factor.name, kind),), spec.zones)
            encoders.append(Encoder(layout_of(alone)))
        uses = spec.request.columns
        columns = {name: uses[name] for each in encoders for name in each.request.columns}
        request = replace(spec.request, columns=columns)
        sums = runner.fold(Together(map(Moments, encoders)), source, request, "Constants").parts
        found = {
            need: _summary(need, moments, source, request, runner)
            for need, moments in zip(pending, sums, strict=True)
        }
        spec = replace(spec, model=spec.model.freeze(found))
    return spec


def _summary(
    need: Pending, moments: Moments, source: Source, request: Request, runner: Runner
) -> ColumnSummary:
    problem = Problem(moments.layout.spec.model, moments)
    mean = problem.solve()
    least, greatest = moments.extent[:, 1].tolist()
    places = [(mean.nobs - 1) * probability for probability in need.probabilities]
    quantiles = []
    if places:
        ranks = [whole(place) for place in places for whole in (math.floor, math.ceil)]
        selection = RankSearch(moments.encoder, ranks)
        while not selection.done:
            selection = runner.fold(selection, source, request, "Quantiles")
            selection.narrow()
        for place in places:
            low, high = selection.found[math.floor(place)], selection.found[math.ceil(place)]
            quantiles.append(low + (place - math.floor(place)) * (high - low))
    return ColumnSummary(float(mean.coef[0]), mean.sigma, least, greatest, quantiles)
