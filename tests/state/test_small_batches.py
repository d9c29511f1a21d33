import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import streamreg as sr

RNG = np.random.default_rng(3)
X = RNG.normal([0, 1e6, -3], 1, (400, 3))
Y = X @ [1, 2, 3] + RNG.normal(size=400)
X[::37, 1] = np.nan
NAMES = ["x0", "x1", "x2", "y"]


def frame(x, y):
    return pd.DataFrame(np.column_stack([x, y]), columns=NAMES)


FORMS = {
    "rows": lambda x, y: (x, y),
    "columns": lambda x, y: (np.asfortranarray(x), y),
    "reversed": lambda x, y: (x[::-1], y[::-1]),
    "read-only": lambda x, y: (np.broadcast_to(x, x.shape), np.broadcast_to(y, y.shape)),
    "read-only y": lambda x, y: (x, np.broadcast_to(y, y.shape)),
    "lists": lambda x, y: (x.tolist(), y.tolist()),
    "pandas": frame,
    "shuffled pandas": lambda x, y: frame(x, y)[list(RNG.permutation(NAMES))].copy(),
    "object headers": lambda x, y: frame(x, y).set_axis(pd.Index(NAMES, object), axis=1),
    "mixed pandas": lambda x, y: frame(x, y).assign(note="text"),
    "arrow": lambda x, y: pa.RecordBatch.from_pandas(frame(x, y)),
    "polars": lambda x, y: pl.from_pandas(frame(x, y)),
}


def fed(forms, size=40):
    state = sr.Accumulator("y ~ x0 + x1 + x2")
    for index, start in enumerate(range(0, len(Y), size)):
        state.update(forms[index % len(forms)](X[start : start + size], Y[start : start + size]))
    return state


@pytest.mark.parametrize("names", [*([name] for name in FORMS), list(FORMS)], ids=", ".join)
def test_every_form_gives_the_same_fit(names):
    fit = fed([FORMS[name] for name in names]).finalize()
    expected = sm.OLS(Y - 2e6, sm.add_constant(X - [0, 1e6, 0]), missing="drop").fit()
    assert_allclose([fit.coef[1:], fit.stderr[1:]], [expected.params[1:], expected.bse[1:]], 1e-9)
    assert (fit.nobs, fit.n_dropped) == (389, 11)


def test_a_fit_or_a_merge_does_not_see_later_batches():
    state = fed([frame])
    fit, merged = state.finalize(), state.merge()
    products = merged.xtx
    state.update((X[1:9], Y[1:9]))
    assert (fit.nobs, merged.n, state.n) == (389, 389, 397)
    assert_array_equal(merged.xtx, products)


@pytest.mark.parametrize(
    ("batch", "words"),
    [
        ((np.full((2, 3), np.inf), Y[:2]), "infinite in row 1"),
        ((X[:5, :2], Y[:5]), "Unknown column 'x2'"),
        ((X[:5], Y[:4]), "'y' has 4 rows, but 'X' has 5"),
        (frame(X, Y).rename(columns={"x1": "z"}), "Unknown column 'x1'"),
        (frame(X, Y).rename(columns={"x1": "x0"}), "2 columns named 'x0'"),
    ],
)
def test_a_bad_batch_changes_nothing(batch, words):
    state, untouched = fed([frame]), fed([frame])
    with pytest.raises(sr.StreamregError, match=words):
        state.update(batch)
    assert_array_equal(*(each.update((X, Y)).finalize().coef for each in (state, untouched)))


@pytest.mark.parametrize("form", ["rows", "pandas", "arrow"])
def test_numbers_are_not_added_to_times(form):
    state = sr.Accumulator("y ~ x0").update({"x0": np.arange(9).astype("M8[s]"), "y": Y[:9]})
    with pytest.raises(sr.StreamregError, match="timestamp"):
        state.update(FORMS[form](X[:5], Y[:5]))
