"""Data on which float64 sums of products fail, and data at the edge of where they are trusted.

For the digits at full size: python -m tests.support.hard_cases 3000000
"""

import sys

import numpy as np
import pyarrow as pa

import streamreg as sr
from streamreg.kernels.conditioning import AMPLE, LEAST, MODERATE
from tests.support import exact


def _line(a, b, noise):
    return a, b, 1 + 2 * a - 3 * b + noise


def _later(column):
    return np.arange(len(column)) > 0.47 * len(column)


def _first(column, value):
    return np.concatenate([[value], column[1:]])


def _nanoseconds(u, v, e):
    ticks = np.arange(len(u)) * 3 + (u > 0)
    return 1_700_000_000_000_000_000 + ticks, v, 2 * ticks + v + e


def _at_margins(predictor, response, offset=0.0, shape=lambda column: column):
    """`b` and `y` stray from `a` by these multiples of the least variance that the guard passes."""
    apart = predictor * ((1 - MODERATE) ** -2 - 1)
    margin = LEAST if apart > (1 - AMPLE) ** -2 - 1 else MODERATE
    sums = np.array([[1, 1], [1, 1 + apart]])
    guarded = sums - margin * np.diag(sums.diagonal())
    least = abs(np.linalg.inv(guarded).sum() / (1 - margin) - 1)

    def case(u, v, e):
        u, v, e = map(shape, (u, v, e))
        return offset + u, u + np.sqrt(apart) * v, offset + u + np.sqrt(response * least) * e

    return case


def _repeating(column):
    """Every tile rounds in the same way, so errors do not average out."""
    return np.resize(column[:512], len(column))


CASES = {
    "well conditioned": _line,
    "correlated, with means": lambda u, v, e: _line(50 + u, 9 + u + 0.3 * v, e),
    "condition 1e3": lambda u, v, e: _line(u, u + 2e-3 * v, e),
    "condition 1e6": lambda u, v, e: _line(u, u + 2e-6 * v, e),
    "condition 1e10": lambda u, v, e: _line(u, u + 2e-10 * v, e),
    "mean 1e12": lambda u, v, e: (1e12 + u, v, 2 * u + v + e),
    "means 1e12, y too": lambda u, v, e: _line(1e12 + u, v - 1e12, e),
    "nanoseconds": _nanoseconds,
    "1 - R2 = 1e-10": lambda u, v, e: _line(u, v, 3.6e-5 * e),
    "1 - R2 = 1e-20": lambda u, v, e: _line(u, v, 3.6e-10 * e),
    "level changes": lambda u, v, e: _line(u + 1e9 * _later(u), v, e),
    "levels change together": lambda u, v, e: _line(u + 1e8 * _later(u), v + 1e8 * _later(u), e),
    "scale changes": lambda u, v, e: _line(u * np.where(_later(u), 1e8, 1e-8), v, e),
    "correlation changes": lambda u, v, e: _line(u, np.where(_later(u), u + 1e-9 * v, v), e),
    "trend": lambda u, v, e: _line(np.arange(len(u)) + u, np.arange(len(u)) + v, e),
    "outlier in x": lambda u, v, e: (_first(u, 1e12), v, u + v + e),
    "outlier in y": lambda u, v, e: (u, v, _first(u + v + e, 1e12)),
    "outlier on the line": lambda u, v, e: _line(_first(u, 1e12), v, e),
    "scales 1e100": lambda u, v, e: (1e100 * u, 1e-100 * v, 1e100 * (u + v + e)),
    "scales 1e-100": lambda u, v, e: (1e100 * u, 1e-100 * (u + 1e-8 * v), 1e-100 * (u + e)),
    "inside the predictor margin": _at_margins(1.3, 100),
    "outside the predictor margin": _at_margins(0.8, 100),
    "inside the response margin": _at_margins(15, 1.3),
    "outside the response margin": _at_margins(15, 0.8),
    "inside both margins": _at_margins(1.3, 1.3),
    "inside both margins, mean 1e6": _at_margins(1.3, 1.3, 1e6),
    "inside the response margin, repeating": _at_margins(15, 1.5, 0, _repeating),
    "inside both margins, repeating": _at_margins(1.5, 1.5, 0, _repeating),
    "inside the response margin, few values": _at_margins(15, 1.3, 0.1, np.sign),
    "inside both margins, few values": _at_margins(1.3, 1.3, 0.1, np.sign),
}
VARIANTS = {
    "plain": ("y ~ a + b", None),
    "weights": ("y ~ a + b", "w"),
    "categories": ("y ~ a + b + C(g)", None),
    "both": ("y ~ a + b + C(g)", "w"),
    "no intercept": ("y ~ a + b - 1", None),
}


def table_of(case, rows):
    rng = np.random.default_rng(0)
    a, b, y = CASES[case](*rng.normal(size=(3, rows)))
    extras = {"w": rng.choice([0.3, 1.0, 7.1], rows), "g": rng.integers(0, 3, rows)}
    return pa.table({"a": a, "b": b, "y": y, **extras})


def truth(table, formula, weights):
    a, b, y, w, g = (column.to_numpy() for column in table.columns)
    constant = [] if "- 1" in formula else [np.ones(len(y))]
    dummies = [g == 1, g == 2] if "C(g)" in formula else []
    return exact.solve([*constant, a, b, *dummies], y, w if weights else None)


if __name__ == "__main__":
    print(f"{'Fewest correct digits':40}", *(f"{variant:>12}" for variant in VARIANTS))
    for case in CASES:
        table = table_of(case, int(sys.argv[1]))
        digits = [
            min(truth(table, formula, weights).digits(sr.ols(formula, table, weights=weights)))
            for formula, weights in VARIANTS.values()
        ]
        print(f"{case:40}", *(f"{each:12.1f}" for each in digits), flush=True)
