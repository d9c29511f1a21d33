from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest


@pytest.fixture
def make():
    """Columns of a correct model, y ~ x + z + g, with weights w and counts f that it ignores."""

    def columns(rows, seed=0):
        random = np.random.default_rng(seed)
        x, z, e = random.normal(size=(3, rows))
        g = random.choice(["a", "b", "c"], rows)
        w, f = random.uniform(0.2, 5, rows), random.integers(1, 4, rows)
        return {"y": 1 + 2 * x - z + (g == "b") + e, "x": x, "z": z, "g": g, "w": w, "f": f}

    return columns


@pytest.fixture
def cut():
    """Columns as a list of batches that end at these rows."""

    def batches(columns, ends):
        table, edges = pa.table(columns), [0, *ends, len(columns["y"])]
        return [table[a:b] for a, b in pairwise(edges)]

    return batches


@pytest.fixture
def anscombe():
    """The quartet of Anscombe (1973)."""
    x, stacked = [10, 8, 13, 9, 11, 14, 6, 4, 12, 7, 5], [8] * 7 + [19] + [8] * 3
    responses = [
        [8.04, 6.95, 7.58, 8.81, 8.33, 9.96, 7.24, 4.26, 10.84, 4.82, 5.68],
        [9.14, 8.14, 8.74, 8.77, 9.26, 8.10, 6.13, 3.10, 9.13, 7.26, 4.74],
        [7.46, 6.77, 12.74, 7.11, 7.81, 8.84, 6.08, 5.39, 8.15, 6.42, 5.73],
        [6.58, 5.76, 7.71, 8.84, 8.47, 7.04, 5.25, 12.5, 5.56, 7.91, 6.89],
    ]
    return [{"x": x, "y": y} for x, y in zip([x, x, x, stacked], responses, strict=True)]
