import datetime as dt
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamreg.errors import DataError
from streamreg.sources import CATEGORY_MARK, Request, open_source
from streamreg.sources.sizes import batch_rows
from tests.sources.reading import collect, count_rows, partitions, read, schema, uses


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A file that is cut by its row groups, however small it is."""
    monkeypatch.setattr("streamreg.sources.files.source.SMALL_FILE_BYTES", 0)
    return tmp_path / "data.parquet"


def test_tiny_row_groups_share_a_partition_that_pickles_without_the_footer(path, monkeypatch):
    monkeypatch.setattr("streamreg.sources.sizes.BATCH_ROWS", 1 << 16)
    pq.write_table(pa.table({"x": np.arange(600_000)}), path, row_group_size=500)
    parts = partitions(path, "x")
    assert [count_rows([part]) for part in parts] == [524_000, 76_000]
    assert sum(part.size for part in parts) == path.stat().st_size
    assert len(pickle.dumps(parts[0])) < pq.read_metadata(path).serialized_size / 20
    batches = list(pickle.loads(pickle.dumps(parts[1])).batches(spare_cores=True))
    assert [batch.data.num_rows for batch in batches] == [65_536, 10_464]
    assert all(batch.start.row(5) == batch.data["x"][5].as_py() + 1 for batch in batches)


def test_batches_shrink_with_many_columns_but_keep_several_rows_for_each():
    assert [batch_rows(columns) for columns in (0, 4, 101, 300, 5000)] == [
        262_144,
        262_144,
        32_768,
        8_192,
        16_384,
    ]


def test_empty_row_groups_and_no_columns(path):
    with pq.ParquetWriter(path, pa.schema({"g": pa.string()})) as writer:
        for values in ([], ["a"], [], ["b"], []):
            writer.write_table(pa.table({"g": pa.array(values, pa.string())}))
    assert read(path, "g") == {"g": ["a", "b"]}
    assert count_rows(partitions(path)) == 2
    assert pa.types.is_dictionary(next(partitions(path, "g")[0].batches()).data["g"].type)


def test_files_may_differ_in_order_type_and_case(tmp_path):
    tables = [
        {"x": pa.nulls(1), "g": pa.nulls(1)},
        {"g": ["a"], "x": pa.array([1], pa.int32())},
        {"X": [2.5], "g": pa.array(["b"]).dictionary_encode()},
    ]
    for number, columns in enumerate(tables):
        pq.write_table(pa.table(columns), tmp_path / f"{number}.parquet")
    assert schema(tmp_path, "x") == pa.schema({"x": pa.int32(), "g": pa.string()})
    assert read(tmp_path, "x", "g") == {"x": [None, 1, 2.5], "g": [None, "a", "b"]}


def test_an_empty_first_file_need_not_have_the_columns(tmp_path):
    pq.write_table(pa.table({}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"x": [1]}), tmp_path / "1.parquet")
    assert read(tmp_path, "x") == {"x": [1]}


def test_struct_fields(path):
    rows = [{"a": 1, "in": {"g": "u"}, "list": [1]}, None, {"a": 3, "in": None, "list": []}]
    pq.write_table(pa.table({"y": [1, 2, 3], "s": rows}), path, row_group_size=2)
    assert schema(path).names == ["y", "s.a", "s.in.g", "s.list"]
    expected = {"s.in.g": ["u", None, None], "y": [1, 2, 3], "s.a": [1, None, 3]}
    assert read(path, *expected) == expected


def test_a_file_written_by_pandas(path):
    frame = pd.DataFrame(
        {
            "n": pd.Categorical([5, 6]),
            "o": pd.Categorical(["hi", "lo"], ["lo", "hi"], ordered=True),
        },
        index=pd.MultiIndex.from_arrays([[4, 9], [7, 8]], names=[None, "id"]),
    )
    frame.to_parquet(path)
    assert schema(path).names == ["n", "o"]
    assert schema(path).field("n").metadata[CATEGORY_MARK] == b"1"
    assert read(path, "id") == {"id": [7, 8]}
    ordered = next(partitions(path, "o")[0].batches()).data["o"]
    assert ordered.type.ordered
    assert ordered.dictionary.to_pylist() == ["lo", "hi"]


def test_a_flipped_bit_fails_its_checksum(path):
    table = pa.table({"x": np.arange(1000.0)})
    pq.write_table(table, path, write_page_checksum=True, compression=None, use_dictionary=False)
    damaged = bytearray(path.read_bytes())
    damaged[4000] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(DataError, match=r"data\.parquet.*(CRC|checksum)"):
        read(path, "x")


def test_a_truncated_file_is_named(path):
    pq.write_table(pa.table({"x": [1]}), path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DataError, match=r"Cannot read .*data\.parquet"):
        schema(path, "x")


def test_row_groups_are_skipped_by_their_statistics(path):
    pq.write_table(pa.table({"x": [1, 2, 30, None, 3, 4]}), path, row_group_size=2)
    request = Request(uses("X"), lambda bounds: bounds["X"][0] < 10, ("X",))
    parts = list(open_source(path).partitions(request))
    assert collect(parts) == {"X": [1, 2, 3, 4]}
    assert [next(part.batches()).start.row(0) for part in parts] == [1, 5]


def test_bounds_enclose_the_values(path):
    epoch, day = dt.datetime(1970, 1, 1), dt.date(2024, 1, 1)
    columns = {
        "unsigned": pa.array([1, 2**64 - 1], pa.uint64()),
        "float": [float("nan"), 2.5],
        "text": ["é", "a"],
        "day": [day, day],
        "nanos": pa.array([-1, 1001], pa.timestamp("ns")),
        "seconds": pa.array([1, 2], pa.timestamp("s", "Asia/Tokyo")),
        "half": pa.array(np.float16([-1, 1])),
        "missing": pa.nulls(2, pa.int8()),
    }
    pq.write_table(pa.table(columns), path)
    seen = []
    assert not list(open_source(path).partitions(Request(uses(*columns), seen.append, (*columns,))))
    assert seen == [
        {
            "unsigned": (1, 2**64 - 1),
            "float": (2.5, 2.5),
            "text": ("a", "é"),
            "day": (day, day),
            "nanos": (epoch - dt.timedelta(microseconds=1), epoch + dt.timedelta(microseconds=2)),
            "seconds": tuple(dt.datetime.fromtimestamp(second, dt.UTC) for second in (1, 2)),
        }
    ]


def test_files_of_many_writers_equal_a_whole_file_read(reference):
    compared = 0
    for file in sorted((reference / "parquet-testing").glob("*.parquet")):
        whole = pq.read_table(file)
        while any(map(pa.types.is_struct, whole.schema.types)):
            whole = whole.flatten()
        tests = (
            pa.types.is_integer,
            pa.types.is_floating,
            pa.types.is_decimal,
            pa.types.is_boolean,
        )
        names = [field.name for field in whole.schema if any(test(field.type) for test in tests)]
        for name, values in read(file, *names).items():
            assert repr(values) == repr(whole[name].to_pylist()), (file.name, name)
            compared += 1
    assert compared > 150


def test_taxi_files_whose_types_drift(reference):
    folder = reference / "real" / "nyc_green"
    files = [pq.read_table(file) for file in sorted(folder.iterdir())]
    for name, values in read(folder, "payment_type", "store_and_fwd_flag", "ehail_fee").items():
        assert values == [value for table in files for value in table[name].to_pylist()]
