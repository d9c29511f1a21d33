import csv
import os
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.errors import DataError, ModelError, OutputError, UnknownNameError
from tests.support.common import FORMULA, expected, frame, write, write_all


@pytest.fixture
def fit(folder):
    return sr.ols(FORMULA, folder, threads=2)


def cells(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("name", ["out.parquet", "out", "OUT.CSV", "out.tsv", "out.csv.gz", "out/"])
def test_every_format_holds_every_row_in_order(fit, rows, tmp_path, name):
    for _ in range(2):
        fit.residuals(keep=["g", "firm"]).write(path := f"{tmp_path}/{name}")
    if "sv" in name.lower():
        written = pd.read_csv(path, sep="\t" if "tsv" in name else ",")
    else:
        written = pd.read_parquet(path)
    assert list(written) == ["g", "firm", "fitted", "residual", "standardized"]
    assert (list(written.g), list(written.firm)) == (list(rows.g), list(rows.firm))
    assert_allclose(written.residual, expected(rows).resid, atol=1e-12)
    assert os.listdir(tmp_path) == [name.rstrip("/")]


def test_rows_that_were_left_out_keep_their_ids(tmp_path):
    data = frame().assign(id=range(40))
    data.loc[3, "x"] = np.nan
    source = tmp_path / "data.parquet"
    pq.write_table(pa.Table.from_pandas(data), source, row_group_size=10)
    rows = sr.ols(FORMULA, source, where="id < 25").residuals(keep="id")
    assert list(rows["id"]) == list(range(40))
    missing = rows.to_arrow()["residual"].is_null()
    assert list(np.flatnonzero(missing)) == [3, *range(25, 40)]
    assert pa.table(rows) == rows.to_arrow()


def test_kept_columns_of_any_type(fit, tmp_path):
    ids = {
        "day": [date(2024, 1, 2), None],
        "large": [2**63 - 1, 0],
        "list": [[1], []],
        "code": pa.array(["u", None]).dictionary_encode(),
        "view": pa.array(["u", "v"], pa.string_view()),
    }
    data = pa.table({"x": [1, 2], "z": [0, 0], "g": ["a", "b"], **ids})
    pq.write_table(data, tmp_path / "new.parquet")
    for source in (data, tmp_path / "new.parquet"):
        fit.predict(source, keep=ids).write(tmp_path / "out.parquet")
        written = pq.read_table(tmp_path / "out.parquet", columns=list(ids))
        assert written.to_pydict() == data.select(ids).to_pydict()
    with pytest.raises(OutputError, match="CSV cannot hold"):
        fit.predict(data, keep="list").write(tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


def test_a_kept_column_whose_type_varies_between_files(fit, tmp_path):
    for number, ids in enumerate([None, np.int8(1), 2**40]):
        write(tmp_path / f"{number}.parquet", frame(rows=1).assign(id=ids))
    assert fit.predict(tmp_path, keep="id").to_arrow()["id"].to_pylist() == [None, 1, 2**40]
    write(tmp_path / "3.parquet", frame(rows=1).assign(id="a"))
    with pytest.raises(DataError, match="types that do not agree"):
        fit.predict(tmp_path, keep="id")


def test_kept_columns_of_csv_come_out_as_they_went_in(fit, tmp_path):
    (path := tmp_path / "new.csv").write_text(
        "x;z;g;y;id;change\n1,5;2;a;1,50;007;-3\n2,5;2;b;;7;4\n3,5;2;b;-2;1e3;-10\n"
    )
    fit.predict(path, keep=["y", "id", "change"]).write(tmp_path / "out.csv")
    kept = [row[:3] for row in cells(tmp_path / "out.csv")[1:]]
    assert kept == [["1.5", "007", "-3"], ["", "7", "4"], ["-2", "1e3", "-10"]]


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.string_view(), pa.dictionary(pa.int32(), pa.utf8())]
)
def test_text_stays_text_in_a_spreadsheet(fit, tmp_path, kind):
    formulas = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1", "\r=1"]
    plain = ["a=1", 'say "a", then\nb', "é", "007"]
    texts = pa.array(formulas + plain).cast(kind)
    data = pa.Table.from_pandas(frame(rows=len(texts))).append_column("=name", texts)
    fit.predict(data, keep=["=name", "x"]).write(tmp_path / "out.csv")
    header, *lines = cells(tmp_path / "out.csv")
    assert header == ["'=name", "x", "fitted"]
    assert [line[0] for line in lines] == [f"'{text}" for text in formulas] + plain
    assert [float(line[1]) for line in lines] == data["x"].to_pylist()


def test_names_that_cannot_be_kept(fit):
    with pytest.raises(UnknownNameError, match="Did you mean 'firm'"):
        fit.residuals(keep="frim")
    with pytest.raises(ModelError, match="cannot carry 'fitted'"):
        fit.predict(frame().assign(fitted=1), keep="fitted")


@pytest.mark.parametrize("name", ["out.parquet", "out.csv", "out/"])
def test_a_failed_write_leaves_what_was_there(fit, folder, tmp_path, name):
    bad = write(tmp_path / "bad.parquet", frame().assign(x=np.inf))
    (results := tmp_path / "results").mkdir()

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in results.rglob("*")}

    for _ in ("nothing", "an earlier result"):
        before = contents()
        with pytest.raises(DataError, match="infinite"):
            fit.predict([folder, bad], keep="g").write(f"{results}/{name}")
        assert contents() == before
        fit.predict(frame()).write(f"{results}/{name}")


@pytest.mark.parametrize("name", ["out.parquet", "out.csv", "out/"])
def test_no_rows_make_a_file_of_no_rows(fit, tmp_path, name):
    fit.predict(frame(rows=0)).write(path := f"{tmp_path}/{name}")
    written = pd.read_csv(path) if "csv" in name else pd.read_parquet(path)
    assert (list(written), len(written)) == (["fitted"], 0)


def test_places_that_are_refused(tmp_path):
    write_all(tmp_path / "data", 2)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/keep.txt").touch()
    rows = sr.ols(FORMULA, tmp_path / "data").residuals()
    for name, cause in {
        "data": "would replace the data",
        "data/part-1.parquet": "would replace the data",
        "notes": "something other than parts",
        "none/out.parquet": "No such file",
        "none/out.csv": "No such file",
        "x" * 300: "Cannot write",
    }.items():
        with pytest.raises(OutputError, match=cause):
            rows.write(tmp_path / name)
    assert len(list(tmp_path.rglob("*"))) == 5
