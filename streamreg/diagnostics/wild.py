"""Rows far beyond the tail of a variable. Several of them hide each other from Cook's distance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamreg.diagnostics.findings import SIGNIFICANT
from streamreg.diagnostics.plan import Variable
from streamreg.diagnostics.profiles import Bins, Profile
from streamreg.diagnostics.survey import Survey
from streamreg.formula import Expression
from streamreg.formula.expression import Literal, Operation
from streamreg.kernels.compile import Floats
from streamreg.results import chi2_pvalue, f_pvalue, ratio

_MOST_ROWS = 0.1  # as a share of all
# The shares of a variable's variance from which far rows can spoil a fit, are worth a word even
# if they do not, and leave the other rows no say.
_HARMFUL, _NOTABLE, _OVERWHELMING = 0.05, 0.5, 0.99
_TAIL_ROWS, _TIMES_LONGER = 50, 3
# Far predictors are tested against the fit too. A far response has only its distance against it.
_CHANCE, _CHANCE_OF_RESPONSE = 5e-4, 1e-6
_OTHER_SLOPE = 1e-3  # the share of the other rows' residual variance that shows one


class Wild(NamedTuple):
    name: str
    rows: int
    share: float
    """Of the variable's variance."""
    spoils: bool
    """Whether the fit is theirs more than that of the other rows."""
    conditions: list[Expression]
    """What the other rows meet."""


def wild_values(survey: Survey) -> list[Wild]:
    pairs = zip(survey.plan.predictors, survey.along, strict=True)
    found = [_find(variable, profile, is_response=False) for variable, profile in pairs]
    # Large residuals that come only with extreme fitted values are a growing variance.
    fitted = survey.along_fitted.bins()
    if fitted.squares[fitted.core].sum() > fitted.squares.sum() / 4:
        found.append(_find(survey.plan.response, survey.along_response, is_response=True))
    return [each for each in found if each]


def _find(variable: Variable, profile: Profile, is_response: bool) -> Wild | None:
    if not profile.ruler.has_long_tail:
        return None
    bins = profile.bins()
    counts, places = bins.counts, bins.middles
    middle = bins.at(0.5)
    distances = np.hypot(places - places[middle], math.sqrt(_variance(bins, bins.core)))
    chance = _CHANCE_OF_RESPONSE if is_response else _CHANCE
    below, above = (
        _reach(distances[middle::side], counts[middle::side], counts.sum(), chance)
        for side in (-1, 1)
    )
    bulk = slice(start := middle - below, stop := middle + above + 1)
    rows, variance = counts[bulk].sum(), _variance(bins, bulk)
    if not variance:  # An indicator is not wild, however rare it is.
        return None
    share = float(1 - ratio(rows * variance, counts.sum() * _variance(bins, slice(None))))
    if is_response:
        spoils = bins.squares[bulk].sum() < bins.squares.sum() / 2
    else:
        spoils = share > _OVERWHELMING or _has_other_slope(bins, bulk)
    if share < (_HARMFUL if spoils else math.inf if is_response else _NOTABLE):
        return None

    def condition(operator: str, inner: float, outer: float) -> Expression:
        anchor, unit = variable.origin + profile.ruler.anchor, profile.ruler.unit
        limit = _roundest(anchor + unit * inner, anchor + unit * outer, unit * abs(inner) * 1e-6)
        written = Literal(int(limit) if limit.is_integer() and abs(limit) < 1e15 else limit)
        return Operation(operator, (variable.expression, written))

    conditions = [condition(">", bins.low[start], bins.high[start - 1])] if start else []
    if stop < len(counts):
        conditions.append(condition("<", bins.high[stop - 1], bins.low[stop]))
    return Wild(variable.name, round(counts.sum() - rows), share, bool(spoils), conditions)


def ruling_out(found: Sequence[Wild], where: Expression | None) -> str | None:
    """The fit's own condition, narrowed to leave out the rows that spoil it."""
    conditions = [each for wild in found if wild.spoils for each in wild.conditions]
    if not conditions:
        return None
    if where is not None:
        conditions.insert(0, where)
    return str(Operation("and", tuple(conditions)) if conditions[1:] else conditions[0])


def _variance(bins: Bins, part: slice) -> float:
    """Of the variable in these bins; 0 if it is no more than rounding."""
    mean, square = bins.moments[:2, part].sum(axis=1) / bins.counts[part].sum()
    variance = float(square - mean**2)
    return variance if variance > 1e-10 * square + 1e-28 else 0.0


def _reach(distances: Floats, counts: Floats, total: float, chance: float) -> int:
    """The last bin that belongs to the tail, of those from the median outwards.

    In a tail that falls off as a power, log distances beyond any point are exponential with one
    mean, and in a lighter tail that mean shrinks. Before wild values it leaps (Hill's estimator).
    """
    beyond, best, reach = counts.sum() - np.cumsum(counts), 0.0, len(counts) - 1
    logs = np.log(np.maximum(distances, 1e-300))
    for cut in np.flatnonzero((beyond[:-1] <= _MOST_ROWS * total) & (distances[:-1] > 0)):
        far = beyond[cut]
        near = min(max(2 * far, _TAIL_ROWS), total / 3)
        base = max(int(np.count_nonzero(beyond >= far + near)) - 1, 0)
        before = 0.5  # for a bulk that is too narrow for the bins to show its tail
        if base < cut:
            near = beyond[base] - far
            before = counts[base:] @ (np.minimum(logs[base:], logs[cut]) - logs[base]) / near
        after = counts[cut:] @ (logs[cut:] - logs[cut]) / far
        leap = after / max(before, math.log(2) / _TIMES_LONGER)
        thinness = far * (logs[cut + 1] - logs[cut]) / counts[cut]
        likely = f_pvalue(after / max(before, 0.1), 2 * far, 2 * near) > chance
        if leap >= _TIMES_LONGER and not likely and thinness > best:
            best, reach = thinness, int(cut)
    return reach


def _has_other_slope(bins: Bins, bulk: slice) -> bool:
    """Whether the residuals of the other rows rise or fall along the variable."""
    counts, z, zz = bins.counts[bulk], bins.sums[bulk], bins.squares[bulk]
    t, tt, tz = bins.moments[:, bulk]
    t_mean, z_mean = t.sum() / counts.sum(), z.sum() / counts.sum()
    tt, zz = tt - t_mean * (2 * t - counts * t_mean), zz - z_mean * (2 * z - counts * z_mean)
    product = (tz.sum() - t_mean * z.sum()) ** 2
    share = ratio(product, tt.sum() * zz.sum())
    statistic = ratio(product, tt / counts @ zz * max(1 - share, 1e-12))
    return bool(share >= _OTHER_SLOPE and chi2_pvalue(statistic, 1) < SIGNIFICANT)


def _roundest(inner: float, outer: float, least: float) -> float:
    """A round number between the two, in the half that is next to `inner`."""
    room = max(abs(outer - inner) / 2, least, math.ulp(inner))
    digits, sign = -math.floor(math.log10(room)), -1 if outer < inner else 1
    return sign * round((math.floor(sign * inner * 10.0**digits) + 1) / 10.0**digits, digits)
