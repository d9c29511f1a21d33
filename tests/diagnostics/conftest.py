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
