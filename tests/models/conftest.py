import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def frame():
    """Correlated predictors on different scales, with weights, a category and folds."""
    rng, rows = np.random.default_rng(3), 400
    x = (rng.normal(size=(rows, 5)) + rng.normal(size=(rows, 1))) * [1, 5, 0.2, 1, 2] + 3
    frame = pd.DataFrame(x, columns=list("abcde"))
    frame["zone"] = rng.choice(["p", "q", "r"], rows)
    frame["y"] = x @ [1, -0.3, 2, 0, 0] + (frame.zone == "q") + rng.normal(size=rows)
    return frame.assign(
        w=rng.lognormal(size=rows), n=rng.integers(1, 4, rows), fold=rng.integers(0, 4, rows)
    )
