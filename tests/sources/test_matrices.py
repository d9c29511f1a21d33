"""A row-major (X, y) is read where it lies, with a stride between the values of a column."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.errors import DataError


@pytest.fixture
def pair(monkeypatch):
    monkeypatch.setattr("streamreg.sources.sizes.BATCH_ROWS", 64)
    rng = np.random.default_rng(5)
    x = np.column_stack([rng.normal(size=(700, 2)), rng.integers(1, 4, 700)])
    y = x @ [1, 2, 3] + rng.normal(size=700)
    x[3::17, 1] = np.nan
    return x, y


@pytest.mark.parametrize("formula", ["y ~ x1 + x0", "x0 ~ y + x1", "y ~ x0 * x1", "y ~ x1 + C(x2)"])
@pytest.mark.parametrize("weights", [None, "x2"])
def test_equal_to_the_fit_of_its_columns(pair, formula, weights):
    frame = pd.DataFrame(np.column_stack(pair), columns=["x0", "x1", "x2", "y"])
    used = frame.dropna()
    expected = smf.wls(formula, used, weights=used[weights] if weights else 1).fit(cov_type="HC1")
    fit = sr.ols(formula, pair, weights=weights, vcov="HC1")
    assert_allclose(fit.coef, expected.params[fit.names])
    assert_allclose(fit.stderr, expected.bse[fit.names])
    assert_allclose(fit.residuals()["residual"], expected.resid.reindex(frame.index))


def test_an_infinity_is_traced_to_its_column_and_row(pair):
    pair[0][499, 1] = np.inf
    with pytest.raises(DataError, match=r"x1.*row 500"):
        sr.ols("y ~ .", pair)


@pytest.mark.parametrize("stride", ["0", "1000000", "words"])
def test_metadata_does_not_say_where_values_lie(stride):
    x, y = np.random.default_rng(0).normal(size=(2, 100))
    schema = pa.schema([pa.field("x", pa.float64(), metadata={"streamreg.stride": stride})])
    batch = pa.record_batch([x, y], schema=schema.append(pa.field("y", pa.float64())))
    state = sr.Accumulator("y ~ x").update(batch).update(batch)
    assert state.finalize().coef == pytest.approx(np.polyfit(x, y, 1)[::-1])
