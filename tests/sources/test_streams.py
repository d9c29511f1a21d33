import pickle

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from streamreg.errors import DataError
from streamreg.sources import Request, Use, open_source
from tests.sources.reading import collect, count_rows, partitions, read, schema

TABLE = pa.table({"x": [1, 2, 3, 4], 'a "b".*': list("pqrs"), "s": [{"k": k} for k in range(4)]})


def test_a_list_of_mixed_batches_can_be_read_twice():
    source = open_source([{"x0": [1]}, pd.DataFrame({"x0": [2.5]}), {}, ([[3]], [0])])
    assert source.repeatable
    assert read(source, "x0") == read(source, "x0") == {"x0": [1, 2.5, 3]}


def test_a_pair_of_batches_is_not_taken_for_x_and_y():
    assert read((pd.DataFrame({"x": [1]}), pd.DataFrame({"x": [2]})), "x") == {"x": [1, 2]}
    assert read((pa.table({"x": [1]}), pa.table({"x": [2]})), "x") == {"x": [1, 2]}


@pytest.mark.parametrize("stream", [lambda: iter(TABLE.to_batches(1)), lambda: TABLE.to_reader(1)])
def test_a_stream_is_peeked_without_loss_and_read_once(stream):
    source = open_source(stream())
    assert not source.repeatable
    assert schema(source).names == schema(source).names == ["x", 'a "b".*', "s.k"]
    assert read(source, "x") == {"x": [1, 2, 3, 4]}
    with pytest.raises(DataError, match="Pass the data again"):
        partitions(source, "x")


@pytest.mark.parametrize("wrap", [dict, pa.table])
def test_a_generator_may_refill_one_buffer(wrap):
    def refilled():
        x = np.empty(2)
        for value in range(4):
            x[:] = value
            yield wrap({"x": x, "late": [None, None] if value < 2 else ["a", "b"]})

    source = open_source(refilled())
    assert schema(source, "late").field("late").type == pa.string()
    assert collect(partitions(source, "x")) == {"x": [0, 0, 1, 1, 2, 2, 3, 3]}


def test_a_stream_is_not_read_far_ahead_of_its_partitions():
    made = []

    def endless():
        while True:
            made.append(1)
            yield {"x": np.zeros(100_000)}

    first = next(open_source(endless()).partitions(Request({"x": Use.VALUE})))
    assert (first.size, len(made)) == (500_000, 6)


@pytest.mark.parametrize("empty", [list, lambda: iter([])])
def test_no_batches_give_null_columns(empty):
    assert schema(empty(), "y") == pa.schema({"y": pa.null()})
    assert partitions(empty(), "y") == []


def test_rows_are_counted_when_no_column_is_needed():
    assert count_rows(partitions(iter([TABLE, {"x": [1]}]))) == 5


def test_anything_with_an_arrow_stream():
    class Exporter:
        def __arrow_c_stream__(self, requested_schema=None):
            return TABLE.__arrow_c_stream__(requested_schema)

    assert read(Exporter(), "s.k") == {"s.k": [0, 1, 2, 3]}


@pytest.fixture(params=["polars", "duckdb", "dataset"])
def filtered(request, tmp_path):
    pq.write_table(TABLE, tmp_path / "t.parquet", row_group_size=2)
    if request.param == "polars":
        return pl.scan_parquet(tmp_path / "t.parquet").filter(pl.col("x") > 1)
    if request.param == "duckdb":
        return duckdb.connect().read_parquet(str(tmp_path / "t.parquet")).filter("x > 1")
    return ds.dataset(tmp_path).filter(ds.field("x") > 1)


def test_a_lazy_table_keeps_its_filter_and_can_be_read_again(filtered):
    source = open_source(filtered)
    assert source.repeatable
    assert read(source, 'a "b".*', "s.k") == {'a "b".*': list("qrs"), "s.k": [1, 2, 3]}
    assert read(source, "X") == {"X": [2, 3, 4]}
    assert count_rows(partitions(source)) == 3


def test_a_lazy_frame_computes_only_the_needed_columns():
    frame = pl.LazyFrame({"x": [1], "word": ["a"]}).with_columns(bad=pl.col("word").cast(pl.Int64))
    assert read(frame, "x") == {"x": [1]}
    with pytest.raises(DataError, match="Polars lazy frame"):
        read(frame, "bad")


def test_polars_categories():
    frame = pl.DataFrame({"e": pl.Series(["lo", "hi"], dtype=pl.Enum(["lo", "hi"]))})
    assert schema(frame).field("e").type.ordered
    assert read(frame, "e") == read(frame.lazy(), "e") == {"e": ["lo", "hi"]}


def test_polars_integers_that_arrow_lacks():
    frame = pl.DataFrame({"x": pl.Series([2**70], dtype=pl.Int128)})
    assert read(frame, "x") == read(frame.lazy(), "x") == {"x": [2**70]}


def test_a_dask_partition_carries_only_its_own_task():
    frame = pd.DataFrame({"x": np.arange(40_000.0), "g": ["a", "b"] * 20_000, "other": 0})
    frame["c"] = frame["g"].astype("category")
    lazy = dd.from_pandas(frame, npartitions=20)
    parts = partitions(lazy, "x")
    assert len(parts) == 20
    assert len(pickle.dumps(parts[3])) < frame.memory_usage().sum() / 10
    computed = parts[3].delayed.compute()
    assert list(computed.columns) == ["x"]
    (batch,) = parts[3].batches_of(computed)
    assert batch.data["x"].to_pylist() == list(range(6000, 8000))
    assert batch.start.describe(0) == "row 1 of Dask partition 3"
    assert read(lazy, "g", "c") == {"g": list(frame["g"]), "c": list(frame["g"])}
    assert schema(lazy).field("g").type in (pa.string(), pa.large_string())


def test_polars_objects():
    frame = pl.DataFrame({"x": pl.Series([1.5, None], dtype=pl.Object), "g": ["a", "b"]})
    assert (
        read(frame, "x", "g") == read(frame.to_dict(), "x", "g") == frame.to_dict(as_series=False)
    )
    with pytest.raises(DataError, match=r"'x'.*Python objects"):
        read(frame.lazy(), "x")


def test_duckdb_names_that_differ_in_case_and_keys_of_joins():
    connection = duckdb.connect()
    assert read(connection.sql('select 1 "X", 2 x'), "x", "X") == {"x": [2], "X": [1]}
    left, right = connection.sql("select 1 k, 2 a"), connection.sql("select 1 k, 3 b")
    assert read(left.set_alias("l").join(right.set_alias("r"), "k"), "b") == {"b": [3]}


@pytest.fixture
def long_query(monkeypatch):
    monkeypatch.setattr("streamreg.sources.streams.PARTITION_ROWS", 1000)
    connection = duckdb.connect()
    source = open_source(connection.sql("from range(1000000) r(i)"))
    parts = source.partitions(Request({"i": Use.VALUE}))
    next(parts)
    return connection, parts


def test_another_query_does_not_cut_a_duckdb_stream_short(long_query):
    connection, parts = long_query
    with pytest.raises((DataError, duckdb.Error), match="connection"):  # DuckDB 2 refuses the query
        connection.sql("select 1").fetchall()
        list(parts)


def test_an_abandoned_pass_frees_its_duckdb_connection(long_query):
    connection, parts = long_query
    parts.close()
    assert connection.sql("select 1").fetchall() == [(1,)]


def test_a_shuffle_is_run_once():
    rows = pd.DataFrame(
        {"id": np.arange(3000), "k": np.random.default_rng(0).integers(0, 30, 3000)}
    )
    shuffled = dd.from_pandas(rows, npartitions=6).shuffle("k").repartition(npartitions=12)
    assert sorted(read(shuffled, "id")["id"]) == list(range(3000))
