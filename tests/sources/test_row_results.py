"""The columns of one result belong together, and to the data as it was given."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.errors import DataError, ModelError

X, Y = np.random.default_rng(2).normal(size=(2, 60))
TABLE = pa.table({"id": np.arange(60), "x": X, "y": Y})
EXPECTED = sm.OLS(Y, sm.add_constant(X)).fit()


@pytest.fixture(scope="module")
def fit():
    return sr.ols("y ~ x", TABLE)


@pytest.mark.parametrize("once", [False, True])
def test_columns_agree_though_each_pass_has_another_order(fit, once, tmp_path):
    rng = np.random.default_rng(0)

    def shuffled():
        return TABLE.take(rng.permutation(60)).to_reader(25)

    rows = fit.residuals(shuffled() if once else shuffled, keep="id")
    ids, influence = rows["id"], EXPECTED.get_influence()
    assert_allclose(rows["residual"], EXPECTED.resid[ids])
    assert_allclose(rows["leverage"], influence.hat_matrix_diag[ids])
    assert_allclose(rows["cooks_distance"], influence.cooks_distance[0][ids])
    for path in (f"{tmp_path}/one.parquet", f"{tmp_path}/parts/"):
        rows.write(path)
        assert pq.read_table(path).equals(rows.to_arrow())


def test_other_rows_have_residuals_but_no_influence(fit):
    rows = fit.residuals(TABLE.slice(10).to_reader())
    assert_allclose(rows["residual"], EXPECTED.resid[10:])
    with pytest.raises(DataError, match="not the data that was fitted"):
        rows["dffits"]


@pytest.mark.parametrize(
    "wrap", [dict, pa.table, pl.DataFrame, lambda d: [d], lambda d: pd.DataFrame(d, copy=False)]
)
def test_a_result_does_not_change_with_its_input(fit, wrap):
    columns = {"x": X.copy(), "y": Y.copy(), "id": np.arange(60)}
    predicted, residuals = fit.predict(wrap(columns), keep="id"), fit.residuals(wrap(columns))
    for values in columns.values():
        values[:] = 0
    assert_allclose([predicted["fitted"], predicted["id"]], [EXPECTED.fittedvalues, range(60)])
    assert_allclose(residuals["residual"], EXPECTED.resid)


def test_neither_unused_columns_nor_mapped_files_are_copied(fit, tmp_path):
    x = np.zeros(100_000)
    np.save(tmp_path / "x.npy", x)
    with pa.ipc.new_file(tmp_path / "x.arrow", pa.schema({"x": pa.float64()})) as writer:
        writer.write_table(pa.table({"x": x}))
    for data, copies in [
        ({"x": x, "y": x, "other": x}, 1),
        ({"x": np.load(tmp_path / "x.npy", mmap_mode="r")}, 0),
        (pa.ipc.open_file(pa.memory_map(str(tmp_path / "x.arrow"))).read_all(), 0),
    ]:
        before = pa.total_allocated_bytes()
        rows = fit.predict(data)
        assert round((pa.total_allocated_bytes() - before) / x.nbytes) == copies
        del rows


def test_a_pickle_takes_local_files_but_no_store_or_query(fit, tmp_path):
    path = tmp_path / "rows.parquet"
    pq.write_table(TABLE, path)
    assert_allclose(pickle.loads(pickle.dumps(fit.residuals(path)))["residual"], EXPECTED.resid)
    pickled = pickle.dumps(fit.residuals(pl.scan_parquet(path)))
    assert b"rows.parquet" not in pickled
    with pytest.raises(DataError, match="pickled without their data"):
        pickle.loads(pickled).to_arrow()


def test_the_repr_has_no_control_characters(fit):
    assert repr(fit.predict({"x": X, "\x1b[2J": X}, keep="\x1b[2J")).isprintable()


@pytest.mark.parametrize("keep", [3, None, [["id"]], b"id"])
def test_keep_of_the_wrong_type(fit, keep):
    with pytest.raises(ModelError, match="keep= takes"):
        fit.residuals(keep=keep)
