"""Factors, the things that a formula multiplies, and terms, their products."""

from __future__ import annotations

from dataclasses import dataclass

from streamreg.formula.expression import Column, Constant, Expression
from streamreg.formula.tokens import quote


@dataclass(frozen=True)
class Category:
    """`C(x)`: a column for each level."""

    ref: Constant | None = None


@dataclass(frozen=True)
class Powers:
    """`poly(x, degree)`: x, x², ... as they are, not made orthogonal."""

    degree: int


@dataclass(frozen=True)
class Spline:
    """`bs(x, ...)`: a B-spline basis. Once frozen it has knots and bounds, and no `df`."""

    degree: int = 3
    df: int | None = None
    knots: tuple[float, ...] | None = None
    """The inner knots, in order; None while `df` stands in for them."""
    lower_bound: float | None = None
    upper_bound: float | None = None
    include_intercept: bool = False

    @property
    def size(self) -> int:
        """The number of columns."""
        return self.df or len(self.knots or ()) + self.degree + self.include_intercept

    @property
    def fault(self) -> str | None:
        """What is wrong with the knots and bounds known so far, if anything."""
        lower, upper, knots = self.lower_bound, self.upper_bound, self.knots or ()
        if lower is not None and upper is not None and not lower < upper:
            return f"the lower bound, {lower}, is not below the upper bound, {upper}"
        for knot in knots:
            if (lower is not None and knot < lower) or (upper is not None and knot > upper):
                return f"the knot at {knot} lies outside the bounds"
        return None


Transform = Category | Powers | Spline


@dataclass(frozen=True)
class Factor:
    name: str
    """As formulaic prints it. Freezing constants leaves it as it is."""
    expression: Expression
    transform: Transform | None = None
    """None leaves it to the data's type whether the factor is numeric or categorical."""

    @classmethod
    def of_column(cls, name: str) -> Factor:
        return cls(name, Column(name))

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        """As it is written in a formula."""
        return quote(self.name) if self.name == self.expression.column else self.name

    @property
    def definition(self) -> str:
        """Text that parses to this expression and transform, frozen constants included."""
        match self.transform:
            case Category(ref):
                return f"C({self.expression}{'' if ref is None else f', ref={ref!r}'})"
            case Powers(degree):
                return f"poly({self.expression}, {degree})"
            case Spline() as spline:
                given = [f"{k}={v!r}" for k, v in vars(spline).items() if v is not None]
                return f"bs({self.expression}, {', '.join(given)})"
        return f"I({self.expression})"

    @property
    def column_names(self) -> tuple[str, ...]:
        """The names of the columns of a numeric factor."""
        match self.transform:
            case Powers(degree):
                numbers = range(1, degree + 1)
            case Spline() as spline:
                first = 0 if spline.include_intercept else 1
                numbers = range(first, first + spline.size)
            case _:
                return (self.name,)
        return tuple(f"{self.name}[{number}]" for number in numbers)

    @property
    def numeric_columns(self) -> tuple[str, ...]:
        """The columns that must hold numbers or times."""
        if isinstance(self.transform, Powers | Spline) and self.expression.column is not None:
            return self.expression.columns
        return self.expression.numeric_columns


@dataclass(frozen=True)
class Term:
    factors: tuple[Factor, ...]

    @property
    def name(self) -> str:
        return ":".join(factor.name for factor in self.factors)
