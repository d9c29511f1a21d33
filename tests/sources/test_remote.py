"""S3, against a server on loopback."""

import pickle
import traceback

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer
from pyarrow import fs

from streamreg.errors import DataError
from streamreg.sources import open_source
from tests.sources.reading import collect, partitions, read

SECRET = "very-secret"


@pytest.fixture(scope="module")
def uri():
    """Makes the URI of a path in a new bucket."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        host, port = server.get_host_and_port()
        options = f"endpoint_override={host}:{port}&scheme=http&region=us-east-1"
        store, _ = fs.FileSystem.from_uri(
            f"s3://key:{SECRET}@bucket?{options}&allow_bucket_creation=true"
        )
        store.create_dir("bucket")
        yield lambda path: f"s3://key:{SECRET}@bucket/{path}?{options}"
        server.stop()


def put(address, content):
    store, path = fs.FileSystem.from_uri(address)
    with store.open_output_stream(path, compression=None) as stream:
        if isinstance(content, bytes):
            stream.write(content)
        else:
            pq.write_table(pa.table(content), stream, row_group_size=300_000)


def test_folders_globs_and_files(uri):
    for number in (10, 2):
        put(uri(f"hive/k={number}/part.parquet"), {"x": [number / 2]})
    put(uri("hive/_SUCCESS"), b"done")
    for path in ("hive", "hive/", "hive/*/*.parquet", "hive/**/part.parquet", "hive/k=*"):
        assert read(uri(path), "k", "x") == {"k": [2, 10], "x": [1, 5]}
    source = open_source([uri("hive/k=2/part.parquet"), uri("hive")])
    assert [file.path for file in source.files] == [
        f"s3://bucket/hive/k={number}/part.parquet" for number in (2, 10)
    ]
    assert SECRET not in repr(source.files)
    assert source.exists(source.files[0].path)
    assert not source.only([]).exists("s3://bucket/hive/gone.parquet")
    assert read(pickle.loads(pickle.dumps(source)), "x") == {"x": [1, 5]}


@pytest.mark.parametrize("budget", [64 << 20, 1 << 20])
def test_a_large_file_takes_few_requests(uri, monkeypatch, caplog, budget):
    monkeypatch.setattr("streamreg.sources.parquet._REMOTE_BYTES", budget)
    x = np.random.default_rng(0).normal(size=600_000)
    put(uri("large.parquet"), {"x": x, "y": -x})
    parts = partitions(uri("large.parquet"), "x", "y")
    with caplog.at_level("INFO", "werkzeug"):
        caplog.clear()
        assert collect(parts) == {"x": list(x), "y": list(-x)}
    requests = sum("GET" in record.getMessage() for record in caplog.records)
    assert requests == len(parts) == 2 if budget > 10 << 20 else 2 < requests < 40


def test_csv(uri):
    put(uri("table.csv"), b"x;y\n" + b"1,5;2\n" * 400_000)
    assert read(uri("table.csv"), "x") == {"x": [1.5] * 400_000}


def test_a_change_is_noticed(uri):
    put(uri("changing.parquet"), {"x": [1]})
    source = open_source(uri("changing.parquet"))
    put(uri("changing.parquet"), {"x": [1, 2]})
    with pytest.raises(DataError, match="has changed"):
        read(source, "x")


@pytest.mark.parametrize("path", ["delta", "delta/k=1", "delta/k=1/a.parquet"])
def test_a_delta_table_is_refused(uri, path):
    put(uri("delta/k=1/a.parquet"), {"x": [1]})
    put(uri("delta/_delta_log/0.json"), b"{}")
    with pytest.raises(DataError, match="s3://bucket/delta is a table in the Delta format"):
        open_source(uri(path))


def test_errors_never_show_credentials(uri):
    put(uri("damaged.parquet"), b"PAR1 cut short")
    damaged = uri("damaged.parquet")
    for address in (uri("none"), damaged, damaged + "&nonsense=1", damaged.replace("-", "/", 1)):
        with pytest.raises(DataError, match="s3://bucket/") as raised:
            read(address, "x")
        assert "secret" not in "".join(traceback.format_exception(raised.value, limit=0))
