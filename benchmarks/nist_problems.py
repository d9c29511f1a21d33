"""NIST's linear least squares problems, and the count of correct digits in an answer."""

import csv
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

CERTIFIED_DIGITS = 15.0


class Digits(NamedTuple):
    """Correct digits in the worst coefficient, the worst standard error and the residual sd."""

    coef: float
    se: float
    residual_sd: float


@dataclass(frozen=True)
class Problem:
    name: str
    columns: dict[str, NDArray[np.float64]]
    """`y`, then the predictors. Powers of `x` are the columns `x2`, `x3`, …."""
    certified: dict[str, Any]
    ceilings: dict[str, dict[str, float]]

    @property
    def predictors(self) -> list[str]:
        return list(self.columns)[1:]

    @property
    def intercept(self) -> bool:
        return bool(self.certified["intercept"])

    @property
    def formula(self) -> str:
        return "y ~ " + " + ".join(self.predictors) + ("" if self.intercept else " - 1")

    def ceiling(self, powers: str = "f64_rounded_powers") -> Digits:
        """What an exact solve reaches: on `columns`, or with "f64_exact_powers" on `x` alone."""
        return Digits(*(self.ceilings[powers][figure] for figure in Digits._fields))

    def digits(self, coef: Iterable[float], se: Iterable[float], residual_sd: float) -> Digits:
        def worst(values: Iterable[float], figure: str) -> float:
            pairs = zip(values, self.certified[figure], strict=True)
            return min(correct_digits(value, certified) for value, certified in pairs)

        sd_digits = correct_digits(residual_sd, self.certified["residual_sd"])
        return Digits(worst(coef, "coef"), worst(se, "se"), sd_digits)


def correct_digits(value: float, certified: str | Fraction) -> float:
    """NIST's log relative error, from 0 to 15. The error is absolute where the true value is 0."""
    if not math.isfinite(value):
        return 0.0
    truth = Fraction(certified)
    error = abs(Fraction(value) - truth) / (abs(truth) or 1)
    return min(CERTIFIED_DIGITS, max(0.0, -math.log10(error))) if error else CERTIFIED_DIGITS


def load_problems(folder: Path) -> dict[str, Problem]:
    """From a folder with certified.json, ceilings.json and a CSV file for each problem."""
    ceilings = json.loads((folder / "ceilings.json").read_text())
    problems = {}
    for name, certified in json.loads((folder / "certified.json").read_text()).items():
        rows = list(csv.DictReader((folder / f"{name}.csv").read_text().splitlines()))
        columns = {
            column: np.array([float(row[column]) for row in rows])
            for column in ["y", *certified["predictors"]]
        }
        for power in range(2, (certified["degree"] or 1) + 1):
            # The exact power of the float64 x, rounded once, is what the ceilings assume.
            columns[f"x{power}"] = np.array([float(Fraction(x) ** power) for x in columns["x"]])
        problems[name] = Problem(name, columns, certified, ceilings[name])
    return problems
