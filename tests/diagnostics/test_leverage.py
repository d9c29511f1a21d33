import numpy as np

import streamreg as sr


def test_wild_predictors_that_hide_each_other_are_pointed_out():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 50_000))
    y = x + noise
    assert "leverage reaches" not in sr.ols("y ~ x", {"x": x, "y": y}).diagnose().summary()
    x[:20], y[:20] = 1e5, 0.0
    assert "leverage reaches 0.05" in " ".join(
        sr.ols("y ~ x", {"x": x, "y": y}).diagnose().summary().split()
    )
