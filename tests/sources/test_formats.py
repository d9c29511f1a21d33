"""What a folder may hold besides plain Parquet."""

import base64
import datetime as dt
import gzip
import json
import os
import random
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

import streamreg as sr
from streamreg.errors import DataError, UnknownNameError
from streamreg.sources import Use, open_source
from tests.sources.reading import collect, partitions, read, schema
from tests.sources.test_files import write


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr("streamreg.sources.files.source.SMALL_FILE_BYTES", 0)


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_rotated_logs(save, tmp_path):
    for number, name in enumerate(["log.csv", "log.csv-20240101", "log.csv.1"]):
        save(f"x\n{number}\n", name)
    save(gzip.compress(b"x\n3\n"), "log.csv.2.gz")
    assert sorted(read(tmp_path, "x")["x"]) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.txt", "x,y\n3,4\n", "may hold rows"),
        ("b.out", "x y\n3 4\n", "may hold rows"),
        ("b.txt.gz", gzip.compress(b"x\n3\n", mtime=0), "may hold rows"),
        ("b.json", '{"x": 3}\n{"x": 4}\n', "different formats"),
        ("b.orc", "ORC", "different formats"),
        ("b.dta", "-", "Stata.*read_stata"),
        ("b.sas7bdat", "-", "SAS.*read_sas"),
        ("b.XLSX", "-", "Excel.*read_excel"),
        ("b.sav", "-", "SPSS.*read_spss"),
        ("b.rds", "-", "R file.*pyreadr"),
    ],
)
def test_other_data_in_a_folder_is_not_skipped(save, tmp_path, name, content, message):
    save("x,y\n1,2\n", "a.csv")
    path = save(content, name)
    with pytest.raises(DataError, match=message):
        open_source(tmp_path)
    assert read(tmp_path / "*.csv", "x") == {"x": [1]}
    if content == "-":
        with pytest.raises(DataError, match=message):
            open_source(path)


def test_only_the_parts_that_databricks_committed(save, tmp_path):
    parts = ["0-tid-1-a", "0-tid-2-a", "0-tid-2-retried", "0-tid-3-failed", "0-tid-4-vacuumed"]
    names = [write(tmp_path / f"part-{part}.parquet", x=[x]).name for x, part in enumerate(parts)]
    save(json.dumps({"added": names[:1], "removed": []}), "_committed_1")
    save(json.dumps({"added": names[1:2], "removed": names[:1]}), "_committed_2")
    save("", "_started_3")
    assert read(tmp_path, "x") == read(tmp_path / "*.parquet", "x") == {"x": [1, 4]}
    with pytest.raises(DataError, match="never committed"):
        open_source(tmp_path / names[3])


def test_only_the_parts_that_a_streaming_query_committed(save, tmp_path):
    names = [f"part-00000-{x:08x}-aaaa-bbbb.c000.parquet" for x in range(3)]
    paths = [write(tmp_path / "k=1" / name, x=[x]) for x, name in enumerate(names)]
    assert read(tmp_path, "x") == {"x": [0, 1, 2]}
    (tmp_path / "_spark_metadata").mkdir()
    for batch, path in {"9.compact": paths[0], "10": paths[2]}.items():
        save("v1\n" + lines([{"path": path.as_uri(), "action": "add"}]), f"_spark_metadata/{batch}")
    assert read(tmp_path, "x") == read(tmp_path / "k=1", "x") == {"x": [0, 2]}


@pytest.mark.parametrize("folder", [".hoodie", "delta_0000001_0000001_0000"])
def test_hudi_and_hive_tables_are_refused(tmp_path, folder):
    write(tmp_path / "k=1" / "a.parquet", x=[1])
    write(tmp_path / folder / "a.parquet", x=[1])
    with pytest.raises(DataError, match=r"Hudi|Hive ACID"):
        open_source(tmp_path)


def test_a_file_that_is_replaced_during_a_pass(tmp_path, any_size):
    parts = partitions(path := write(tmp_path / "a.parquet", x=[1.0]), "x")
    os.utime(write(tmp_path / "new", x=[2.0]), (1, 1))
    os.replace(tmp_path / "new", path)
    with pytest.raises(DataError, match=r"a.parquet has changed"):
        collect(parts)


@pytest.mark.parametrize(
    ("keys", "values"),
    [
        (["3.1", "3.10"], ["3.1", "3.10"]),
        (["1e-7", "1.0E20", "2", "-inf"], [1e-7, 1e20, 2.0, float("-inf")]),
        (["", "a"], ["", "a"]),
        (["NULL", "1"], [None, 1]),
        (["NULL", "a"], [None, "a"]),
        (["NULL", "__HIVE_DEFAULT_PARTITION__"], ["NULL", None]),
    ],
)
def test_keys_of_folders(tmp_path, keys, values):
    files = [write(tmp_path / f"k={key}" / "a.parquet", x=[1]) for key in keys]
    assert read(files, "k") == {"k": values}


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_column_that_only_ruled_out_folders_lack(tmp_path, suffix):
    for year, rows in enumerate([{"y": [9.0]}, {"x": [0, 1, 2], "y": [1.0, 3.0, 5.0]}]):
        path = write(tmp_path / f"year={year}" / f"a.{suffix}", **rows)
        if suffix == "csv":
            pa.table(rows).to_pandas().to_csv(path, index=False)
    assert sr.ols("y ~ x", tmp_path, where="year == 1 and x >= 0").coef == pytest.approx([1, 2])
    with pytest.raises(UnknownNameError, match=r"'x' in .*year=0"):
        sr.ols("y ~ x", tmp_path, where="year >= 0")


def test_int96_beyond_2262(tmp_path, any_size):
    times = [dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1), dt.datetime(2020, 1, 1, 0, 0, 0, 7)]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table({"t": times}), tmp_path / "a.parquet", **options)
    assert read(tmp_path, "t") == {"t": times}


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_text_in_delta_encodings(tmp_path, any_size, encoding):
    columns = {"g": ["ab", None, "ac"], "h": ["x", "y", "x"]}
    options = {"use_dictionary": ["h"], "column_encoding": {"g": encoding}}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", **options)
    assert read(tmp_path, "g", "h") == columns


@pytest.mark.parametrize("plaintext_footer", [True, False])
def test_an_encrypted_column(tmp_path, any_size, plaintext_footer):
    encryption = pytest.importorskip("pyarrow.parquet.encryption")

    class Keys(encryption.KmsClient):
        def wrap_key(self, key, name):
            return base64.b64encode(key)

    settings = encryption.EncryptionConfiguration(
        "footer", column_keys={"key": ["s", "g"]}, plaintext_footer=plaintext_footer
    )
    factory = encryption.CryptoFactory(lambda _: Keys())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    table = pa.table({"y": [1.0, 2.0, 4.0], "s": [1, 2, 3], "g": ["a", "b", "a"]})
    pq.write_table(table, tmp_path / "a.parquet", encryption_properties=properties)
    for formula, where in [("y ~ s", None), ("y ~ 1", "s > 0"), ("y ~ g", None)]:
        with pytest.raises(DataError, match=r"a.parquet.*crypt"):
            sr.ols(formula, tmp_path, where=where)


@pytest.mark.parametrize("name", ["a.orc", "000000_0"])
def test_orc(tmp_path, any_size, name):
    count = 3000
    table = pa.table({"x": range(count), "s": [{"g": "a"}] * count, "n": [None, 0.5] * 1500})
    (tmp_path / "k=1").mkdir()
    orc.write_table(table, path := tmp_path / "k=1" / name, stripe_size=1, batch_size=1000)
    assert orc.ORCFile(path).nstripes > 1
    expected = {"n": [None, 0.5] * 1500, "s.g": ["a"] * count, "x": list(range(count))}
    assert read(tmp_path, *expected) == expected
    assert read(tmp_path, "k") == {"k": [1] * count}
    for batch in (batch for part in partitions(tmp_path, "x") for batch in part.batches()):
        assert batch.start.row(0) == batch.data["x"][0].as_py() + 1


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.ndjson.gz", "part-0"])
def test_json_lines(save, tmp_path, any_size, monkeypatch, name):
    monkeypatch.setattr("streamreg.sources.formats.json_lines._BLOCK_BYTES", 100)
    monkeypatch.setattr("streamreg.sources.formats.json_lines._SAMPLE_ROWS", 2)
    first = {"x": 1, "id": 2**60 + 1, "t": "2024-01-01T03:00:00+02:00", "d": "2024-01-02", "odd": 1}
    last = {"x": 0.5, "id": 7, "late": {"g": "} null"}, "odd": ["a"]}
    text = (lines([first] * 3) + "\n" + lines([last]).strip()).encode()
    save(gzip.compress(text) if name.endswith("gz") else text, name)
    assert schema(tmp_path).names == list(first)
    assert read(tmp_path, "x", "t", "d", "late.g", id=Use.LABEL) == {
        "x": [1, 1, 1, 0.5],
        "t": [dt.datetime(2024, 1, 1, 1, tzinfo=dt.UTC)] * 3 + [None],
        "d": [dt.date(2024, 1, 2)] * 3 + [None],
        "late.g": [None] * 3 + ["} null"],
        "id": [2**60 + 1] * 3 + [7],
    }
    with pytest.raises(UnknownNameError, match="Unknown column 'z'"):
        read(tmp_path, "z")


def test_json_lines_in_folders_with_keys(tmp_path):
    for key, rows in enumerate([[{"y": 1}], [{"y": 2, "x": 1}, {"y": 4}]]):
        (tmp_path / f"k={key}").mkdir()
        (tmp_path / f"k={key}" / "part.json").write_text(lines(rows))
    assert read(tmp_path, "k") == {"k": [0, 1, 1]}
    assert read(tmp_path, "x") == {"x": [None, 1, None]}
    assert sr.ols("y ~ k", tmp_path).coef == pytest.approx([1, 2])


@pytest.mark.parametrize("bad", ["null", "[1]", '{"x": 1', '{"x": "a"}', '{"x": 1} null'])
@pytest.mark.parametrize("before", [1, 1500])
def test_json_that_is_not_rows(save, any_size, bad, before):
    path = save(lines([{"x": 1}] * before) + bad, "a.jsonl")
    with pytest.raises(DataError, match=r"a\.jsonl"):
        read(path, "x")


def test_only_our_errors_come_of_damaged_json(save):
    rng = random.Random(0)
    rows = [{"y": n % 3, "x": n / 2, "s": {"g": "ab"[n % 2]}, "t": "2024-01-02"} for n in range(5)]
    pieces = [*'{}[]",:\n\0é.', "", "null", "NaN", "1e999", "9" * 30, "\\ud800", "\\u0000"]
    fitted = 0
    for _ in range(200):
        text = lines(rows)
        at = rng.randrange(len(text))
        path = save(text[:at] + rng.choice(pieces) + text[at + rng.randrange(3) :], "a.jsonl")
        with suppress(sr.StreamregError):
            sr.ols(rng.choice(["y ~ .", "y ~ x + s.g"]), path)
            fitted += 1
    assert 0 < fitted < 200
