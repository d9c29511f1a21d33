"""Small files are read in few calls and joined, which must not show."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.sources import open_source


def parts(count=40):
    rng = np.random.default_rng(0)
    sizes = rng.integers(5, 30, count)
    return [
        pa.table({"x": rng.normal(size=n), "y": rng.normal(size=n), "g": rng.choice([*"abc"], n)})
        for n in sizes
    ]


def write(tables, folder):
    for index, table in enumerate(tables):
        pq.write_table(table, folder / f"{index}.parquet", row_group_size=7 if index == 9 else None)
    return folder


def changed(table, name, values):
    return table.set_column(table.schema.get_field_index(name), name, pa.array(values))


def test_files_of_varied_layouts_give_the_fit_and_the_order_of_all_rows(tmp_path):
    tables = parts()
    tables[5] = changed(tables[5], "x", np.arange(len(tables[5])))
    frame = pa.concat_tables(tables, promote_options="permissive").to_pandas()
    tables[2] = tables[2].select(["g", "y", "x"])
    tables[3] = tables[3].rename_columns(["X ", "y", "g"])
    for index in (6, 7, 8):
        tables[index] = changed(tables[index], "g", tables[index]["g"].dictionary_encode())
    tables.insert(12, tables[0].slice(0, 0))
    fit, expected = sr.ols("y ~ x + g", write(tables, tmp_path)), smf.ols("y ~ x + g", frame).fit()
    assert_allclose(fit.coef, expected.params[fit.names])
    assert_allclose(fit.residuals()["residual"], expected.resid)


def test_a_bad_value_is_placed_in_its_own_file(tmp_path):
    tables = parts()
    tables[4] = changed(tables[4], "x", np.where(np.arange(len(tables[4])) == 2, np.inf, 1.0))
    with pytest.raises(sr.StreamregError, match=r"row 3 of .*\b4\.parquet"):
        sr.ols("y ~ x", write(tables, tmp_path))


def test_an_influential_row_is_placed_in_its_own_file(tmp_path):
    tables = parts()
    tables[20] = changed(tables[20], "y", 1e3 * (np.arange(len(tables[20])) == 0))
    top = sr.ols("y ~ x", write(tables, tmp_path)).diagnose().influential.to_pylist()[0]
    assert (top["file"], top["row"]) == (str(tmp_path / "20.parquet"), 1)


@pytest.mark.parametrize("fault", ["missing column", "cut short", "text"])
def test_a_bad_file_is_named(tmp_path, fault):
    tables, path = parts(), tmp_path / "4.parquet"
    if fault == "missing column":
        tables[4] = tables[4].drop_columns("x")
    if fault == "text":
        tables[4] = changed(tables[4], "x", tables[4]["g"])
    write(tables, tmp_path)
    if fault == "cut short":
        path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(sr.StreamregError, match=r"\b4\.parquet"):
        sr.ols("y ~ x", tmp_path)


def test_weights_that_overflow_are_placed_in_their_own_file(tmp_path):
    tables = [
        table.append_column("w", pa.array([1e300 if index == 4 else 1.0] * len(table)))
        for index, table in enumerate(parts())
    ]
    with pytest.raises(sr.StreamregError, match=r"weights in .*\b4\.parquet"):
        sr.ols("y ~ x", write(tables, tmp_path), weights="w")


def test_a_file_that_grows_during_a_pass_is_not_cut_short(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("x\n1\n")
    (file,) = open_source(path).files
    path.write_text("x\n123.45\n")
    with pytest.raises(sr.StreamregError, match="has changed"):
        file.fetched()
