"""A call in a formula, such as `log(x)` or `bs(x, df=4)`, becomes a factor."""

import ast

from streamreg.formula.expression_parser import ExpressionParser
from streamreg.formula.factors import Category, Factor, Powers, Spline, Transform
from streamreg.formula.limits import MAX_DEGREE, MAX_KNOTS

_PARAMETERS = {
    "offset": ["x"],
    "C": ["x", "ref"],
    "poly": ["x", "degree", "raw"],
    "bs": [
        "x",
        "df",
        "knots",
        "degree",
        "include_intercept",
        "lower_bound",
        "upper_bound",
        "extrapolation",
    ],
}

Arguments = dict[str, ast.expr]


class FactorParser(ExpressionParser):
    def factor(self) -> Factor:
        call, function = self.root, self.function(self.root)
        if not isinstance(call, ast.Call) or function not in _PARAMETERS:
            expression = self.expression(call)
            return Factor(self.display(call), expression)
        arguments = self.arguments(call, _PARAMETERS[function])
        expression = self.expression(arguments["x"])
        transform: Transform | None = None
        if function == "poly":
            powers = self._powers(arguments)
            name = f"poly({self.display(arguments['x'])}, {powers.degree}, raw=True)"
            return Factor(name, expression, powers)
        if function == "C":
            transform = self._category(arguments)
        elif function == "bs":
            transform = self._spline(arguments)
        return Factor(self.display(call), expression, transform)

    def _category(self, arguments: Arguments) -> Category:
        if "ref" not in arguments:
            return Category()
        if "treatment" in self.word(arguments["ref"]).lower() and self.function(arguments["ref"]):
            raise self.error("Name the reference level as in C(x, ref='a').", arguments["ref"])
        return Category(self.constant(arguments["ref"]))

    def _powers(self, arguments: Arguments) -> Powers:
        if not self._flag(arguments, "raw", default=True):
            message = "poly() gives raw powers only. Orthogonal ones fit the same values."
            raise self.error(message, arguments["raw"])
        return Powers(self._whole(arguments, "degree", 1, MAX_DEGREE, default=1))

    def _spline(self, arguments: Arguments) -> Spline:
        if "extrapolation" in arguments and self.constant(arguments["extrapolation"]) != "extend":
            message = "bs() always extends its end pieces, as with extrapolation='extend'."
            raise self.error(message, arguments["extrapolation"])
        if "df" in arguments and "knots" in arguments:
            raise self.error("bs() takes df or knots, not both.", arguments["knots"])
        degree = self._whole(arguments, "degree", 0, MAX_DEGREE, default=3)
        include_intercept = self._flag(arguments, "include_intercept", default=False)
        knotless = degree + include_intercept
        df = self._whole(arguments, "df", max(knotless, 1), knotless + MAX_KNOTS, default=knotless)
        items = self.items(arguments["knots"]) if "knots" in arguments else []
        if len(items) > MAX_KNOTS:
            raise self.error(f"bs() takes at most {MAX_KNOTS:,} knots.", items[MAX_KNOTS])
        knots = tuple(sorted(float(self.number(item)) for item in items))
        lower, upper = (
            float(self.number(arguments[bound])) if bound in arguments else None
            for bound in ("lower_bound", "upper_bound")
        )
        if df > knotless:
            spline = Spline(degree, df, None, lower, upper, include_intercept)
        else:
            spline = Spline(degree, None, knots, lower, upper, include_intercept)
        if fault := spline.fault if spline.size else "degree 0 needs df or knots":
            raise self.error(f"In bs(), {fault}.", self.root)
        return spline

    def _whole(self, arguments: Arguments, name: str, least: int, most: int, default: int) -> int:
        if name not in arguments:
            return default
        value = self.number(arguments[name])
        if value != int(value) or not least <= value <= most:
            message = f"{name} must be a whole number from {least} to {most:,}."
            raise self.error(message, arguments[name])
        return int(value)

    def _flag(self, arguments: Arguments, name: str, default: bool) -> bool:
        value = self.constant(arguments[name]) if name in arguments else default
        if not isinstance(value, bool):
            raise self.error(f"{name} must be True or False.", arguments[name])
        return value
