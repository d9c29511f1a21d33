"""Constants that come from the data: which are still to be found, and putting them in place."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from streamreg.errors import DataError
from streamreg.formula.expression import FROM_DATA, STANDARDIZERS, Expression, Literal, Operation
from streamreg.formula.factors import Factor, Spline


@dataclass(frozen=True)
class Pending:
    """An expression that a pass has to summarize."""

    expression: Expression
    probabilities: tuple[float, ...]
    """Where quantiles are needed, as R's default (type 7) defines them."""
    advice: str
    """What to write so that no pass is needed."""


@dataclass(frozen=True)
class ColumnSummary:
    mean: float
    std: float
    """With n - 1 degrees of freedom."""
    minimum: float
    maximum: float
    quantiles: Sequence[float] = ()


Found = Mapping[Pending, ColumnSummary]


def pending_in(factor: Factor) -> Iterator[Pending]:
    """What `factor` lacks that does not itself wait for another constant."""
    needs = [*map(_standardizer_need, factor.expression.walk()), _spline_need(factor)]
    for need in needs:
        if need and not any(map(_standardizer_need, need.expression.walk())):
            yield need


def freeze_factor(factor: Factor, found: Found) -> Factor:
    transform = factor.transform
    if isinstance(transform, Spline) and (need := _spline_need(factor)) and need in found:
        transform = _freeze_spline(transform, found[need])
        if transform.fault:
            raise DataError(f"Cannot build {factor.name} on this data: {transform.fault}.")
    return Factor(factor.name, _freeze_expression(factor.expression, found), transform)


def _standardizer_need(node: Expression) -> Pending | None:
    if not isinstance(node, Operation) or node.operator not in STANDARDIZERS:
        return None
    value, *constants = node.operands
    if FROM_DATA not in constants:
        return None
    wanted = "center=..." if node.operator == "center" else "center=..., scale=..."
    return Pending(value, (), _advice(str(node), f"{node.operator}({value}, {wanted})"))


def _spline_need(factor: Factor) -> Pending | None:
    spline = factor.transform
    if not isinstance(spline, Spline):
        return None
    if None not in (spline.knots, spline.lower_bound, spline.upper_bound):
        return None
    pieces = spline.df - spline.degree - spline.include_intercept + 1 if spline.df else 1
    explicit = f"bs({factor.expression}, knots=[...], lower_bound=..., upper_bound=...)"
    probabilities = tuple(index / pieces for index in range(1, pieces))
    return Pending(factor.expression, probabilities, _advice(factor.name, explicit))


def _advice(written: str, explicit: str) -> str:
    return f"{written} takes its constants from all the data; give them, as in {explicit}."


def _freeze_expression(node: Expression, found: Found) -> Expression:
    if not isinstance(node, Operation):
        return node
    need = _standardizer_need(node)
    if need is None or need not in found:
        return Operation(node.operator, tuple(_freeze_expression(o, found) for o in node.operands))
    value, *constants = node.operands
    summary = found[need]
    if not math.isfinite(summary.mean):
        raise DataError(f"Cannot compute {node}: {value} has no finite mean.")
    if constants[1:] == [FROM_DATA] and not 0 < summary.std < math.inf:
        raise DataError(
            f"Cannot compute {node}: {value} has a standard deviation of {summary.std}."
        )
    frozen = (
        Literal(float(statistic)) if constant == FROM_DATA else constant
        for constant, statistic in zip(constants, (summary.mean, summary.std), strict=False)
    )
    return Operation(node.operator, (value, *frozen))


def _freeze_spline(spline: Spline, summary: ColumnSummary) -> Spline:
    return replace(
        spline,
        df=None,
        knots=tuple(map(float, summary.quantiles)) if spline.knots is None else spline.knots,
        lower_bound=float(summary.minimum) if spline.lower_bound is None else spline.lower_bound,
        upper_bound=float(summary.maximum) if spline.upper_bound is None else spline.upper_bound,
    )
