"""Passes on a local Spark, against the same rows in memory. All tests share one JVM."""

import datetime as dt
import os
import pickle
import re
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession

import streamreg as sr
from data_gen import Trips
from streamreg.engine.spark import _OnExecutors
from streamreg.errors import DataError, ModelError, UnknownNameError
from streamreg.sources.spark_frames import Checksums, _as_bytes, _from_bytes
from tests.support.common import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java")

ROWS, FORMULA = 300, "y ~ x + C(g)"
RANDOM = "CAST(reflect('java.lang.Math', 'random') AS double)"
_rng = np.random.default_rng(0)
_x = _rng.normal(size=ROWS)
TABLE = pa.table(
    {
        "id": np.arange(ROWS),
        "x": pa.array(_x, mask=np.arange(ROWS) == 7),
        "y": _x + _rng.normal(size=ROWS),
        "g": _rng.choice(["a", "b", "é"], ROWS),
        "firm": _rng.integers(0, 20, ROWS),
        "hit": _rng.random(ROWS) < 0.5 + 0.1 * _x,
    }
)


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    """It serves Spark Connect too, and tries each task twice."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folder = tmp_path_factory.mktemp("spark")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.local.dir": str(folder),
        "spark.sql.warehouse.dir": str(folder),
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "Asia/Tokyo",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "64",
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(port),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        with SparkSession.builder.master("local[2, 2]").config(map=settings).getOrCreate() as spark:
            spark.sparkContext.setLogLevel("OFF")
            yield spark


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    pq.write_table(TABLE[:100], folder / "0.parquet")
    pq.write_table(TABLE[100:], folder / "1.parquet")
    return str(folder)


@pytest.fixture(scope="module")
def frame(spark, path):
    return spark.read.parquet(path)


def assert_same(fit, expected):
    assert (fit.names, fit.nobs) == (expected.names, expected.nobs)
    assert_allclose([fit.coef, fit.stderr], [expected.coef, expected.stderr], rtol=1e-7)


def assert_same_rows(frame, rows):
    found, expected = frame.toArrow().sort_by("id"), rows.to_arrow()
    assert found.column_names == expected.column_names
    assert_allclose(found.to_pandas().astype(float), expected.to_pandas().astype(float), atol=1e-9)


GAPPED = ["y ~ x | firm + hit", "y ~ x + log(x) | firm + hit"]
CALLS = {
    "robust": lambda data: sr.ols(FORMULA, data, vcov="HC3", where="y < 2"),
    "effects": lambda data: sr.ols("y ~ x | firm + g", data, vcov=sr.Cluster("firm")),
    "series": lambda data: sr.ols("y ~ scale(x)", data, vcov=sr.NeweyWest(2, time="id")),
    "many": lambda data: sr.ols_many(GAPPED, data, cluster="firm")[0],
    "groups": lambda data: sr.ols_by("y ~ x", data, by="g")["é"],
    "state": lambda data: sr.Accumulator(FORMULA).update(lambda: data).finalize(),
    "logit": lambda data: sr.glm("hit ~ x", data, "binomial"),
}


@pytest.mark.parametrize("call", CALLS)
def test_every_function(frame, call):
    assert_same(CALLS[call](frame), CALLS[call](TABLE))


def test_results_by_row(frame):
    fit, expected = (sr.ols(FORMULA, data) for data in (frame, TABLE))
    options = {"columns": ["residual", "cooks_distance"], "keep": "id"}
    assert_same_rows(fit.residuals(**options).to_spark(), expected.residuals(**options))
    with ThreadPoolExecutor(1) as pool:  # which is for other data
        other = sr.ols(FORMULA, TABLE, executor=pool)
    options = {"interval": "prediction", "keep": "id", "flag_extrapolation": True}
    assert_same_rows(other.predict(frame, **options).to_spark(), fit.predict(TABLE, **options))
    fetched = fit.residuals(keep="id").to_arrow().sort_by("id")
    assert_allclose(fetched["residual"], expected.residuals()["residual"])
    assert pickle.loads(pickle.dumps(fit)).source is None
    with pytest.raises(DataError, match="to_spark needs"):
        expected.residuals().to_spark()


def test_what_needs_an_order_of_rows(frame):
    fit = sr.ols(FORMULA, frame)
    with pytest.raises(ModelError, match=r"no order.*time="):
        fit.with_vcov(sr.NeweyWest(2))
    tests, expected = fit.diagnose().tests, sr.ols(FORMULA, TABLE).diagnose().tests
    assert tests["durbin_watson"].verdict == "untested"
    assert_allclose(tests["reset"].p, expected["reset"].p)


def test_sums_merge_in_a_tree_and_only_needed_columns_are_read(frame, monkeypatch):
    monkeypatch.setattr("streamreg.engine.spark._FAN_IN", 2)
    loaded, loads = [], pickle.loads
    monkeypatch.setattr(pickle, "loads", lambda data: loaded.append(loads(data)) or loaded[-1])
    data = frame.repartition(4).selectExpr("*", "raise_error('was read') AS unused")
    assert_same(sr.ols(FORMULA, data), sr.ols(FORMULA, TABLE))
    assert [type(each).__name__ for each in loaded].count("Moments") == 1


@pytest.fixture
def releases_its_cache(spark):
    spark.catalog.clearCache()
    yield
    assert vars(spark)["_jsparkSession"].sharedState().cacheManager().isEmpty()


@pytest.fixture
def losing_blocks(spark, releases_its_cache, monkeypatch):
    """Spark loses its cached blocks before the first fold."""
    fold = _OnExecutors.fold

    def after_a_loss(*given):
        monkeypatch.setattr(_OnExecutors, "fold", fold)
        for blocks in vars(spark)["_jsc"].getPersistentRDDs().values():
            blocks.unpersist(True)
        return fold(*given)

    monkeypatch.setattr(_OnExecutors, "fold", after_a_loss)
    yield
    assert _OnExecutors.fold is fold


def test_no_rows_come_to_the_driver(spark, losing_blocks, monkeypatch):
    """Each pair of levels has one row, and a block that is made again has another order."""
    columns = "id % 400 AS a", "id DIV 400 AS b", "sin(id) AS x", "cos(id * id) AS y"
    data = spark.range(0, rows := 160_000, 1, 2).selectExpr(*columns)
    vcov, two_ways = sr.NeweyWest(2, time="b", unit="a"), sr.Cluster("a", "b")
    sizes, loads = [], pickle.loads
    expected = sr.ols("y ~ x | a + b", data.toArrow(), vcov=vcov)
    monkeypatch.setattr(pickle, "loads", lambda data: sizes.append(len(data)) or loads(data))
    monkeypatch.setattr("streamreg.storage.scratch._BUCKET_BYTES", 8 * rows)
    spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", rows)
    try:
        shuffled = data.selectExpr("*", f"{RANDOM} AS r").sortWithinPartitions("r")
        assert_same(fit := sr.ols("y ~ x | a + b", shuffled, vcov=vcov), expected)
        assert_same(fit.with_vcov(two_ways), expected.with_vcov(two_ways))
        with pytest.raises(ModelError, match=r"CR3 .* too many to bring from Spark"):
            fit.with_vcov(sr.Cluster("a", kind="CR3"))
    finally:
        spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 64)
    assert 0 < sum(sizes) < 3 * rows  # The codes take 8 bytes a row, and the scores over 20.


def test_a_lost_block_that_comes_back_with_other_rows(frame, losing_blocks):
    with pytest.raises(DataError, match="other rows than on an earlier pass"):
        sr.ols("y ~ x | firm + g", frame.selectExpr("y", f"{RANDOM} AS x", "firm", "g"))


def test_a_task_that_fails_once_counts_once(frame, tmp_path):
    def flaky(batches):
        from pyspark import TaskContext

        yield from batches
        if not TaskContext.get().attemptNumber():
            (tmp_path / "failed").touch()
            raise RuntimeError("lost")

    fit = sr.ols(FORMULA, frame.coalesce(1).mapInArrow(flaky, frame.schema))
    assert_same(fit, sr.ols(FORMULA, TABLE))
    assert (tmp_path / "failed").exists()


def test_other_rows_on_a_later_pass_are_an_error(frame):
    changing = frame.selectExpr("y", f"x + {RANDOM} AS x")
    with pytest.raises(DataError, match="other rows than on an earlier pass: its values differ"):
        sr.ols("y ~ scale(x)", changing)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([1.0, np.nan, 2.0], [1.0, np.nan, 2.001]),
        (["ab", None, "c"], ["ab", None, "d"]),
        ([Decimal("1.5"), None], [Decimal("1.6"), None]),
        ([[1.0], [2.0]], [[1.0], [3.0]]),
        ([True, False], [True, True]),
        ([0, None], [0, 0]),
        ([dt.date(2024, 1, 1)] * 2, [dt.date(2024, 1, 1)]),
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_checksums_see_values_and_not_their_order(first, second):
    def of(values):
        data, result = pa.record_batch({"v": values}), Checksums()
        list(result.watching([data[:1], data[1:]], ["v"]))
        return result

    of(first).require_same(of(first[::-1]))
    with pytest.raises(DataError, match="other rows"):
        of(first).require_same(of(second))


@pytest.mark.parametrize("rows", [1, 3, 100])
def test_cached_bytes_come_back_however_spark_batches_them(rows):
    batches = TABLE.to_batches(140)
    pieces = pa.Table.from_batches(_as_bytes(batches)).combine_chunks()
    assert len(pieces) > len(batches)
    found = list(_from_bytes([2, 0], pieces.to_batches(rows)))
    assert found == [each.select([2, 0]) for each in batches]


def test_errors_name_their_cause(spark, frame, tmp_path, releases_its_cache):
    with pytest.raises(DataError, match="not negative") as caught:
        sr.glm(FORMULA, frame, "poisson")
    assert caught.tb and not vars(spark)["_jsc"].getPersistentRDDs()
    with pytest.raises(DataError, match=r"^Weights must be .* in row \d+ of Spark partition 0"):
        sr.ols(FORMULA, frame, weights="x")
    with pytest.raises(UnknownNameError, match="'frim' in the Spark DataFrame"):
        sr.ols("y ~ frim", frame)
    with pytest.raises(DataError, match="'m' is of Spark's type map"):
        sr.ols("y ~ x", frame.selectExpr("*", "map(1, 2) AS m")).residuals(keep="m").to_arrow()
    with pytest.raises(DataError, match="foreachBatch"):
        sr.ols("value ~ 1", spark.readStream.format("rate").load())
    with pytest.raises(sr.StreamregError, match="checkpoint"):
        sr.ols(FORMULA, frame, checkpoint=tmp_path / "progress")
    with pytest.raises(ModelError, match="Rolling fits would bring every row"):
        sr.ols_by("y ~ x", frame, by="g", rolling=sr.Rolling(5, time="id"))
    with pytest.raises(DataError, match="No usable rows"):
        sr.ols(FORMULA, frame.limit(0))


@pytest.mark.parametrize(
    ("zone", "arrow_zone"), [("Asia/Tokyo", "Asia/Tokyo"), ("GMT-3", "-03:00")]
)
def test_types_and_names(spark, frame, zone, arrow_zone):
    data = frame.selectExpr(
        "id",
        "y AS `a.``b`",
        "named_struct('d', CAST(id * id / 100 AS decimal(12, 2))) AS s",
        "timestamp_seconds(id * 1000) AS t",
        "make_ym_interval(1) AS unused",
    )
    ids = np.arange(ROWS)
    times = pa.array(ids * 1000, pa.timestamp("s", arrow_zone))
    table = pa.table({"id": ids, "a.`b": TABLE["y"], "s.d": ids**2 / 100, "t": times})
    spark.conf.set("spark.sql.session.timeZone", zone)
    fit, expected = (sr.ols("`a.``b` ~ s.d + hour(t)", each) for each in (data, table))
    assert_same(fit, expected)
    kept = fit.predict(data, keep=["t", "s.d"]).to_spark().toArrow().sort_by("t")
    assert kept["t"].to_pylist() == times.to_pylist()
    assert kept["s.d"][3].as_py() == Decimal("0.09")


def test_vectors(spark):
    matrix = _rng.normal(size=(200, 5)) * (_rng.random((200, 5)) < 0.5)
    vectors = [
        Vectors.dense(row)
        if n < 64 or n % 3 == 0
        else Vectors.sparse(5, {j: row[j] for j in np.flatnonzero(row)})
        for n, row in enumerate(matrix)
    ]
    vectors[0] = vectors[130] = None
    columns = {"id": range(200), "y": TABLE["y"][:200].to_pylist()}
    rows = zip(*columns.values(), vectors, matrix[:, :2].tolist(), strict=True)
    data = spark.createDataFrame(list(rows), ["id", "y", "v", "a"]).coalesce(1).cache()
    table = {**columns, "v": matrix.copy(), "a": matrix[:, :2] ** 2}
    table["v"][[0, 130]] = np.nan
    data = data.selectExpr("id", "y", "v", "transform(a, e -> e * e) AS a")
    fit, expected = (sr.ols("y ~ . - id", each) for each in (data, table))
    assert_same(fit, expected)
    found = fit.predict(data, keep=["id", "v"]).to_spark().toArrow()
    assert found["v"][101].as_py() == matrix[101].tolist()
    assert_allclose(found["fitted"], expected.predict(table)["fitted"])
    ragged = spark.createDataFrame([(1.0, Vectors.dense([1, 2])), (2.0, Vectors.sparse(3, {}))])
    with pytest.raises(DataError, match="length 3 in row 2 of Spark partition 0"):
        sr.ols("_1 ~ _2", ragged.coalesce(1))


def test_spark_connect(spark, path, releases_its_cache, monkeypatch):
    from pyspark.sql.connect.session import SparkSession as Remote

    monkeypatch.setattr("streamreg.engine.spark._FAN_IN", 2)
    monkeypatch.setattr("streamreg.engine.spark._MERGED_BYTES", 2)
    port = spark.sparkContext.getConf().get("spark.connect.grpc.binding.port")
    remote = Remote(f"sc://127.0.0.1:{port}")
    try:
        fit, expected = (sr.ols(FORMULA, each) for each in (remote.read.parquet(path), TABLE))
        assert_same(fit, expected)
        assert_same_rows(fit.residuals(keep="id").to_spark(), expected.residuals(keep="id"))
        assert len(fit.residuals().to_arrow()) == ROWS
        monkeypatch.undo()
        sloped = "y ~ x | firm[id] + hit"
        assert_same(sr.ols(sloped, remote.read.parquet(path)), sr.ols(sloped, TABLE))
    finally:
        remote.stop()


def test_the_manual_with_a_restart(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Trips(rows=2_000, drivers=20, days=5).write("trips", files=4)
    text = (ROOT / "docs/spark.md").read_text("utf-8")
    code = "".join(re.findall(r"```python notest\n(.*?)```", text, re.DOTALL))
    # The JVM has a working folder of its own.
    code, names = re.sub(r'"([\w-]+/)"', rf'"{tmp_path}/\1"', code), {"spark": spark}
    exec(code, names)
    assert pq.read_table("by-driver").num_rows == 20
    # As if the driver had died between saving the state and committing the last batch.
    for commit in tmp_path.glob("progress/commits/*1*"):
        os.remove(commit)
    given, learn = [], names["learn"]
    again = names["writer"].foreachBatch(lambda batch, n: (given.append(n), learn(batch, n)))
    again.start().awaitTermination()
    assert given == [1]
    assert_same(sr.Accumulator.load("fares.state").finalize(), sr.ols("fare ~ dist", "trips/"))
