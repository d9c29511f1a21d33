"""Every kind of source, type of column and feature that reads rows, against an Arrow table.

To add a source, add a line to SOURCES: how to make it of a table, and the types it cannot hold.
"""

import datetime as dt
import json
import sqlite3
from decimal import Decimal
from functools import cache

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import streamreg as sr

ROWS = 96
RNG = np.random.default_rng(0)
CODES = RNG.integers(0, 4, ROWS)
MISSING = np.arange(ROWS) % 11 == 0
X, NOISE = RNG.normal(size=(2, ROWS))
Y = X + CODES + NOISE

FRACTIONS, WHOLES, WORDS = [-1.5, 0.25, 2.0, 7.5], [-3, 0, 2, 100], ["a", "b b", "c" * 20, "é"]
DAYS = [dt.date(1969, 12, 31), dt.date(1970, 1, 2), dt.date(2024, 2, 29), dt.date(2040, 7, 1)]
MOMENTS = [dt.datetime.combine(day, dt.time(hour, 30)) for hour, day in enumerate(DAYS)]
# Each has four values, in sorted order.
TYPES = {
    "float16": pa.array(np.float16(FRACTIONS)),
    "float32": pa.array(FRACTIONS, pa.float32()),
    "float64": pa.array(FRACTIONS),
    "int8": pa.array(WHOLES, pa.int8()),
    "int32": pa.array(WHOLES, pa.int32()),
    "int64": pa.array(WHOLES),
    "uint8": pa.array([0, 1, 128, 255], pa.uint8()),
    "uint64": pa.array([0, 1, 2**32, 2**40], pa.uint64()),
    "boolean": pa.array([False, False, True, True]),
    "decimal": pa.array(map(Decimal, ["-1.50", "0.25", "2.00", "7.50"]), pa.decimal128(9, 2)),
    "text": pa.array(WORDS),
    "large text": pa.array(WORDS, pa.large_string()),
    "view": pa.array(WORDS, pa.string_view()),
    "dictionary": pa.array(WORDS).dictionary_encode(),
    "dictionary of views": pa.DictionaryArray.from_arrays(
        pa.array(range(4), pa.int32()), pa.array(WORDS, pa.string_view())
    ),
    "date": pa.array(DAYS),
    "timestamp": pa.array(MOMENTS, pa.timestamp("us")),
    "zoned": pa.array(MOMENTS, pa.timestamp("ns", "UTC")),
    "duration": pa.array([-5, 0, 1500, 86_400_000], pa.duration("ms")),
    "clock": pa.array([dt.time(hour, 15, 30) for hour in (0, 6, 12, 23)]),
}
VIEWS = {"view", "dictionary of views"}
TIMES = {"date", "timestamp", "zoned", "duration", "clock"}


def table_of(kind):
    values, codes = TYPES[kind], pa.array(CODES, pa.int32(), mask=MISSING)
    if kind == "view":
        column = TYPES["text"].take(codes).cast(values.type)
    elif kind == "dictionary of views":
        column = pa.DictionaryArray.from_arrays(codes, values.dictionary)
    else:
        column = values.take(codes)
    return pa.table({"y": Y, "x": X, "v": column, "part": np.arange(ROWS) * 2 // ROWS})


def halves(table):
    return [table.slice(0, ROWS // 2), table.slice(ROWS // 2)]


def saved(write, name):
    def make(table, folder):
        write(table, folder / name)
        return folder / name

    return make


def parquet_folder(table, folder):
    for index, half in enumerate(halves(table)):
        pq.write_table(half, folder / f"{index}.parquet")
    return folder


def hive_folder(table, folder):
    for index, half in enumerate(halves(table)):
        (folder / f"part={index}").mkdir()
        pq.write_table(half.drop_columns("part"), folder / f"part={index}" / "rows.parquet")
    return folder


def write_ipc(table, path):
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=40)


def write_json_lines(table, path):
    def plain(value):
        return value.isoformat() if isinstance(value, dt.date) else float(value)

    path.write_text("".join(json.dumps(row, default=plain) + "\n" for row in table.to_pylist()))


def nullable(table):
    dtypes = [pd.Int8Dtype(), pd.Int32Dtype(), pd.Int64Dtype(), pd.UInt8Dtype(), pd.UInt64Dtype()]
    dtypes += [pd.Float32Dtype(), pd.Float64Dtype(), pd.BooleanDtype()]
    by_type = {pa.from_numpy_dtype(dtype.numpy_dtype): dtype for dtype in dtypes}
    return table.to_pandas(types_mapper={**by_type, pa.string(): pd.StringDtype("python")}.get)


@pytest.fixture(autouse=True, scope="module")
def dask_keeps_objects():
    with dask.config.set({"dataframe.convert-string": False}):  # or dates would become text
        yield


def arrays(table):
    columns = {name: table[name].to_numpy() for name in table.column_names}
    for column in columns.values():
        column.flags.writeable = False
    return columns


def sqlite_cursors(table, _):
    connection = sqlite3.connect(":memory:")
    connection.execute("create table t (y, x, v, part)")
    rows = zip(*table.to_pydict().values(), strict=True)
    connection.executemany("insert into t values (?, ?, ?, ?)", rows)
    return lambda: connection.execute("select * from t")


class Once:
    """Data that has to be made anew for each use."""

    def __init__(self, make):
        self.make = make


DUCKDB = duckdb.connect()
NOT_IN_PANDAS = {"dictionary of views"}
NOT_IN_ORC = {"float16", "uint8", "uint64", "dictionary", "duration", "clock"}
SOURCES = {
    "chunked table": (lambda t, _: pa.concat_tables(halves(t)), ()),
    "batches": (lambda t, _: t.to_batches(25), ()),
    "reader": (lambda t, _: Once(lambda: t.to_reader(25)), ()),
    "dataset": (lambda t, folder: ds.dataset(parquet_folder(t, folder)), VIEWS),
    "pandas": (lambda t, _: t.to_pandas(), NOT_IN_PANDAS),
    "nullable pandas": (lambda t, _: nullable(t), NOT_IN_PANDAS),
    "arrow pandas": (lambda t, _: t.to_pandas(types_mapper=pd.ArrowDtype), ()),
    "polars": (lambda t, _: pl.from_arrow(t), ()),
    "lazy polars": (lambda t, _: pl.from_arrow(t).lazy(), ()),
    "duckdb": (lambda t, _: DUCKDB.from_arrow(t), {"float16"}),
    "dask": (lambda t, _: dd.from_pandas(t.to_pandas(), npartitions=2), NOT_IN_PANDAS),
    "dict": (lambda t, _: arrays(t), {"dictionary", "dictionary of views", "zoned"}),
    "lists": (lambda t, _: t.to_pydict(), {"float16"}),
    "records": (lambda t, _: t.to_pandas().to_records(index=False), NOT_IN_PANDAS),
    "generator": (lambda t, _: Once(lambda: (half for half in halves(t))), ()),
    "function": (lambda t, _: lambda: iter(halves(t)), ()),
    "cursor": (sqlite_cursors, {"float16", "decimal", "boolean", *TIMES}),
    "parquet": (saved(pq.write_table, "rows.parquet"), {"dictionary of views"}),
    "parquet folder": (parquet_folder, VIEWS),
    "hive": (hive_folder, VIEWS),
    "ipc": (saved(write_ipc, "rows.arrow"), ()),
    "orc": (saved(pa.orc.write_table, "rows.orc"), {*NOT_IN_ORC, *VIEWS}),
    "json lines": (saved(write_json_lines, "rows.jsonl"), {"duration", "clock"}),
    "csv": (saved(pa.csv.write_csv, "rows.csv"), {"duration", *VIEWS}),
}


def numbers(fit):
    return [fit.nobs, fit.n_dropped, *fit.coef, *fit.stderr]


def features(data, kind):
    """What each feature finds, as numbers."""
    fresh = data.make if isinstance(data, Once) else lambda: data
    plain, categories = sr.ols("y ~ x + v", fresh()), sr.ols("y ~ x + C(v)", fresh())
    state = sr.Accumulator("y ~ x + v").update(table_of(kind)).update(fresh())
    residuals = plain.residuals(fresh(), keep="v")
    groups = sr.ols_by("y ~ x", fresh(), by="v").tidy()
    clustered = sr.ols("y ~ x", data.make if isinstance(data, Once) else data, vcov=sr.Cluster("v"))
    return {
        "fit": numbers(plain),
        "categories": numbers(categories),
        "effects": numbers(sr.ols("y ~ x | v", fresh())),
        "clusters": numbers(clustered),
        "by group": np.concatenate([groups["nobs"], groups["estimate"]]),
        "update": numbers(state.finalize()),
        "residuals": residuals["residual"],
        "keep": pd.factorize(residuals["v"])[0],
        "predict": categories.predict(fresh())["fitted"],
    }


@cache
def expected(kind):
    return features(table_of(kind), kind)


@pytest.mark.parametrize("kind", TYPES)
def test_an_arrow_table_against_numpy(kind):
    codes = CODES[~MISSING] // (2 if kind == "boolean" else 1)
    design = np.column_stack([X[~MISSING], np.eye(codes.max() + 1)[codes]])
    coef = np.linalg.lstsq(design, Y[~MISSING])[0]
    found = expected(kind)
    assert_allclose(found["predict"][~MISSING], design @ coef)
    assert_allclose(found["effects"][:3], [len(design), MISSING.sum(), coef[0]])
    assert np.isnan(found["residuals"]).tolist() == MISSING.tolist()


@pytest.mark.parametrize(
    ("source", "kind"),
    [(name, kind) for name, (_, lacks) in SOURCES.items() for kind in TYPES if kind not in lacks],
)
def test_a_source_gives_what_an_arrow_table_does(source, kind, tmp_path):
    found = features(SOURCES[source][0](table_of(kind), tmp_path), kind)
    for feature, values in expected(kind).items():
        assert_allclose(found[feature], values, rtol=1e-9, atol=1e-13, err_msg=feature)
