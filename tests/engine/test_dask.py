"""A cluster of two worker processes on loopback."""

import json
import os
import socket

import dask
import dask.dataframe as dd
import numpy as np
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import streamreg as sr
from data_gen import WorkerFirm
from streamreg.cli import main
from streamreg.engine.dask import _OnWorkers
from streamreg.errors import DataError, ModelError
from streamreg.sources.files.source import _SmallFiles
from streamreg.storage import scratch
from tests.support.common import (
    FORMULA,
    assert_agrees,
    assert_same_bits,
    expected,
    frame,
    pooled,
    write,
)


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def default_client(client):
    with Client(client.scheduler.address) as default:
        yield default


def forbid(monkeypatch, name):
    """In this process only: the workers have their own copy."""
    monkeypatch.setattr(name, lambda *_: pytest.fail("rows were read outside the workers"))


@pytest.mark.parametrize(
    "vcov",
    [
        "classical",
        "HC3",
        sr.Cluster("firm", "g"),
        sr.Cluster("firm", kind="CR3"),
        sr.NeweyWest(lags=50),
        sr.DriscollKraay(2, time="firm"),
    ],
    ids=str,
)
def test_every_pass_runs_on_the_workers(client, folder, vcov, monkeypatch):
    formula = "y ~ scale(z) + bs(x, df=4) + C(g)"
    here = sr.ols(formula, folder, vcov=vcov)
    residuals, slope = here.residuals()["residual"], here.margins("x")
    forbid(monkeypatch, "streamreg.sources.files.source._SmallFiles.batches")
    there = sr.ols(formula, folder, vcov=vcov, executor=client)
    assert_allclose(there.coef, here.coef, rtol=1e-12)
    assert_allclose(there.vcov, here.vcov, rtol=1e-9)
    assert_allclose(there.residuals()["residual"], residuals, atol=1e-12)
    assert_allclose(there.margins("x")[1:], slope[1:], 1e-7)


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    spec = WorkerFirm(rows=60_000, firm_size=40, movers=0.3, reach=3)
    data = spec.table().to_pandas().sample(frac=1, random_state=0).reset_index(drop=True)
    data["small"], data["w"] = data.worker % 7, 1 + data.index % 3
    data["tight"] = data.firm * 1e4 + data.small + data.hours * 1e-3 + np.sin(data.index) * 1e-5
    data.loc[:4, "worker"] = -np.arange(1, 6)  # singletons
    path = tmp_path_factory.mktemp("panel") / "panel"
    path.mkdir()
    for part in range(4):
        data[part::4].to_parquet(path / f"{part}.parquet")
    return path


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("wage ~ hours | worker + firm", {}),
        ("wage ~ hours | worker + firm + year", {"weights": "w"}),
        ("tight ~ hours | firm + small", {"freq_weights": "w"}),
    ],
)
def test_the_codes_of_several_effects_stay_on_the_workers(
    client, panel, formula, options, monkeypatch
):
    here = sr.ols(formula, panel, **options)
    monkeypatch.setattr("streamreg.engine.dask._PATIENCE", np.inf)
    monkeypatch.setattr("streamreg.effects.combinations.most_combinations", lambda *_: 0)
    forbid(monkeypatch, "streamreg.effects.codes.renumber")
    there = sr.ols(formula, panel, executor=client, **options)
    assert (there.n_singletons, there.df_resid) == (here.n_singletons, here.df_resid)
    assert_allclose([*there.coef, *there.stderr], [*here.coef, *here.stderr], 1e-8)


def test_codes_are_fetched_once_that_costs_less_than_going_to_them(client, panel, monkeypatch):
    found, fetched = [], _OnWorkers.fetched
    monkeypatch.setattr(_OnWorkers, "fetched", lambda *a: found.append(fetched(*a)) or found[-1])
    formula = "wage ~ hours | worker + firm + year"
    assert_allclose(sr.ols(formula, panel, executor=client).coef, sr.ols(formula, panel).coef, 1e-9)
    assert found[-1] is not None


@pytest.mark.parametrize("weights", [None, "w"])
def test_distinct_pairs_are_sent_where_they_are_few(client, panel, weights, monkeypatch):
    forbid(monkeypatch, "streamreg.engine.dask._OnWorkers.fetched")
    for response in ("wage", "tight"):  # The second needs their weights in double-double.
        formula = f"{response} ~ hours | firm + small"
        there, here = (sr.ols(formula, panel, weights=weights, executor=e) for e in (client, None))
        assert_allclose([there.coef, there.stderr], [here.coef, here.stderr], 1e-9)


def test_distinct_pairs_give_the_fit_of_dummies(client, panel, monkeypatch):
    forbid(monkeypatch, "streamreg.engine.dask._OnWorkers.fetched")
    rows = pq.read_table(panel).to_pandas()
    for response in ("wage", "tight"):
        fit = sr.ols(f"{response} ~ hours | firm + small", panel, executor=client)
        centred = rows.assign(y=rows[response] - rows.firm * 1e4 * (response == "tight"))
        dummies = smf.ols("y ~ hours + C(firm) + C(small)", centred).fit()
        assert_allclose(fit["hours"][1:3], [dummies.params.hours, dummies.bse.hours], 1e-6)


@pytest.mark.parametrize("option", ["weights", "freq_weights"])
def test_weighted_pairs_keep_their_singletons(client, tmp_path, option, monkeypatch):
    forbid(monkeypatch, "streamreg.engine.dask._OnWorkers.fetched")
    data = frame(rows=200).assign(a=np.arange(200) % 4, b=np.arange(200) % 3, n=1)
    odd = np.c_[[4, 5, 6, 6, 7, 7], [0, 0, 3, 3, 4, 1], [1, 3, 1, 1, 1, 2]]
    data.loc[:5, ["a", "b", "n"]] = odd
    options = {option: "n" if option == "freq_weights" else "small"}
    path = write(tmp_path / "rows.parquet", data.assign(small=data.n / 10))
    there, here = (sr.ols("y ~ x | a + b", path, executor=e, **options) for e in (client, None))
    assert there.n_singletons == here.n_singletons > 0
    assert_allclose([there.coef, there.stderr], [here.coef, here.stderr], 1e-10)


def test_lagged_scores_stay_on_the_workers(client, tmp_path, monkeypatch):
    data = frame(rows=300).assign(t=np.arange(300) * 4 // 3, u=np.arange(300) % 7)
    for part in range(3):
        write(tmp_path / f"{part}.parquet", data[part::3])
    kinds = [sr.NeweyWest(n, time="t", unit=unit) for n, unit in [(3, None), (170, None), (9, "u")]]
    formulas = ["y ~ x", "y ~ x + z"]
    here = [fit.vcov for kind in kinds for fit in sr.ols_many(formulas, tmp_path, vcov=kind)]
    forbid(monkeypatch, "streamreg.covariance.newey_west.bartlett")
    monkeypatch.setattr("streamreg.engine.dask._FAN_IN", 2)

    def set_bucket_bytes(nbytes):
        vars(scratch).update(_BUCKET_BYTES=nbytes)

    client.run(set_bucket_bytes, 4_000)
    try:
        there = [f for k in kinds for f in sr.ols_many(formulas, tmp_path, vcov=k, executor=client)]
        with pytest.raises(DataError, match="Several rows have u = "):
            sr.ols("y ~ x", tmp_path, vcov=sr.NeweyWest(2, time="u"), executor=client)
    finally:
        client.run(set_bucket_bytes, vars(scratch)["_BUCKET_BYTES"])
    for fit, vcov in zip(there, here, strict=True):
        assert_allclose(fit.vcov, vcov, 1e-9)


def test_an_update_reads_nothing_but_footers_here(client, folder, rows, monkeypatch):
    forbid(monkeypatch, "streamreg.sources.files.source._SmallFiles.batches")
    forbid(monkeypatch, "streamreg.sources.files.digests._Files.batches")
    state = sr.Accumulator(FORMULA).update(folder, executor=client)
    assert_agrees(state.update(folder, executor=client).finalize(), expected(rows))


def test_a_tree_of_several_levels_keeps_the_order_of_rows(client, folder, rows, monkeypatch):
    monkeypatch.setattr("streamreg.engine.dask._FAN_IN", 2)
    monkeypatch.setattr("streamreg.engine.dask._TASKS_PER_THREAD", 1)
    fit = sr.ols(FORMULA, folder, vcov=sr.NeweyWest(lags=3, small_sample=False), executor=client)
    assert_agrees(fit, expected(rows, cov_type="HAC", cov_kwds={"maxlags": 3}))


def test_workers_write_part_files(client, folder, rows, tmp_path, monkeypatch):
    forbid(monkeypatch, "streamreg.results.writing._write")
    sr.ols(FORMULA, folder, executor=client).residuals(keep="x").write(tmp_path / "out")
    assert sorted(os.listdir(tmp_path / "out")) == [f"part-{i:05}.parquet" for i in range(11)]
    written = pq.read_table(tmp_path / "out")
    assert written["x"].to_pylist() == list(rows.x)
    assert_allclose(written["residual"], expected(rows).resid, atol=1e-12)


def test_data_in_memory_and_checkpoints(client, folder, rows, tmp_path):
    assert_agrees(sr.ols(FORMULA, rows, executor=client), expected(rows))
    fit = sr.ols(FORMULA, folder, executor=client, checkpoint=tmp_path / "progress")
    assert_same_bits(fit, sr.ols(FORMULA, folder))


def test_errors_come_back_as_they_are(client, folder, tmp_path):
    bad = write(tmp_path / "bad.parquet", frame().assign(x=np.inf))
    with pytest.raises(DataError, match=r"infinite in row 1 of .*bad.parquet"):
        sr.ols(FORMULA, [folder, bad], executor=client)
    with pytest.raises(DataError, match="No usable rows"):
        sr.ols(FORMULA, frame(rows=0), executor=client)
    with Client(client.scheduler.address, set_as_default=False) as brief:
        fit = sr.ols(FORMULA, folder, executor=brief)
    with pytest.raises(ModelError, match="client is closed"):
        fit.residuals().to_arrow()


def test_a_frame_without_a_cluster(rows):
    fit = sr.ols(FORMULA, dd.from_pandas(rows, npartitions=3), vcov="HC1")
    assert_agrees(fit, expected(rows, cov_type="HC1"))


def test_a_frame_stays_on_the_workers(client, rows, monkeypatch):
    forbid(monkeypatch, "streamreg.sources.dask_frames.DaskPartition.batches")
    fit = sr.ols(FORMULA, dd.from_pandas(rows, npartitions=3), vcov="HC1", executor=client)
    assert_agrees(fit, expected(rows, cov_type="HC1"))
    assert_allclose(fit.residuals()["residual"], expected(rows).resid, atol=1e-12)


@pytest.mark.parametrize(
    "prepare",
    [
        lambda frame: frame[frame.x < 100].assign(z=frame.z * 1),
        lambda frame: frame.persist(),
        lambda frame: frame.shuffle("firm"),
        lambda frame: frame.set_index("firm"),
        lambda frame: frame.shuffle("firm").repartition(npartitions=12),
    ],
    ids=["lazy", "persisted", "shuffled", "indexed", "split"],
)
def test_a_frame_uses_the_default_client(default_client, rows, prepare, monkeypatch):
    forbid(monkeypatch, "streamreg.sources.dask_frames.DaskPartition.batches")
    fit = sr.ols(FORMULA, prepare(dd.from_pandas(rows, npartitions=4)), vcov="HC1")
    assert_agrees(fit, expected(rows, cov_type="HC1"))


def test_the_command_line(client, folder, rows, tmp_path, capsys, monkeypatch):
    forbid(monkeypatch, "streamreg.sources.files.source._SmallFiles.batches")
    state, out, there = tmp_path / "model.state", tmp_path / "out", client.scheduler.address
    for command in (
        ["fit", FORMULA, folder, "--json", "--residuals", out, "--save", state],
        ["update", state, folder],
        ["predict", state, folder, "-o", out],
    ):
        assert main([*map(str, command), "--scheduler", there]) == 0
    assert json.loads(capsys.readouterr().out)["sse"] == pytest.approx(expected(rows).ssr)
    assert_allclose(pq.read_table(out)["fitted"], expected(rows).fittedvalues, atol=1e-12)


def test_a_scheduler_that_does_not_answer(folder, capsys):
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert main(["fit", FORMULA, str(folder), "--scheduler", address]) == 1
    assert f"Cannot reach a Dask scheduler at {address}" in capsys.readouterr().err


def test_a_worker_that_dies_loses_no_row_and_repeats_none(client, folder, rows, tmp_path):
    def arm(marker):
        """The worker that first reads one of the later files dies when it has read it."""
        original = _SmallFiles.batches

        def batches(self, spare_cores=False):
            yield from original(self)
            if self._files[0].path.endswith("part-9.parquet") and not marker.exists():
                marker.touch()
                os._exit(1)

        _SmallFiles.batches = batches

    client.run(arm, tmp_path / "died in the fit")
    fit = sr.ols(FORMULA, folder, executor=client)
    client.wait_for_workers(2)
    client.run(arm, tmp_path / "died in writing")
    fit.residuals().write(tmp_path / "out")
    assert sorted(os.listdir(tmp_path)) == ["died in the fit", "died in writing", "out"]
    assert_agrees(fit, expected(rows))
    assert_allclose(pq.read_table(tmp_path / "out")["residual"], expected(rows).resid, atol=1e-12)


def test_a_state_of_clusters_syncs_on_the_workers(client, tmp_path):
    frames = [frame(seed) for seed in range(70)]
    for number, each in enumerate(frames):
        write(tmp_path / f"{number:02}.parquet", each)
    state = sr.Accumulator(FORMULA, cluster="firm").sync(tmp_path, executor=client)
    write(tmp_path / "00.parquet", frames[1])
    rows = pooled([frames[1], *frames[1:]])
    result = expected(rows, cov_type="cluster", cov_kwds={"groups": rows.firm})
    assert_agrees(state.sync(tmp_path, executor=client).finalize(), result)
    assert not state.last_sync.reread


def test_many_models_and_varying_slopes(client, tmp_path):
    frames = [frame(seed, 200) for seed in range(3)]
    for number, each in enumerate(frames):
        write(tmp_path / f"{number}.parquet", each.assign(z=each.z.where(each.index % 9 > 0)))
    formulas = ["y ~ x", "y ~ x | firm[w] + g", "y ~ x + z | firm[w] + g"]
    fits = sr.ols_many(formulas, tmp_path, cluster="firm", executor=client)
    for fit, formula in zip(fits, formulas, strict=True):
        alone = sr.ols(formula, tmp_path, cluster="firm")
        assert_allclose([fit.coef, fit.stderr], [alone.coef, alone.stderr], 1e-9)
