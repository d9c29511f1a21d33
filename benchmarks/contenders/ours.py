"""streamreg, through each of its doors."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.contenders.shared import load, load_batches, read_pandas, written_residuals
from benchmarks.job import Answer, Job, Timed, named


def ols(job: Job, form: str | None = None, cluster: str | None = None, **options: Any) -> Timed:
    """A fit from the files, or from memory if given a `form`."""
    import streamreg as sr

    data = job.path if form is None else read_pandas(job) if form == "pandas" else load(job, form)
    if cluster:
        options["vcov"] = sr.Cluster(cluster)
    yield lambda: _answer(sr.ols(job.formula, data, **options), str(options.get("vcov", "")))


def ols_many(job: Job, **options: Any) -> Timed:
    """A formula with the first predictor, one with the first two, and so on."""
    import streamreg as sr

    effects = f" | {' + '.join(job.effects)}" if job.effects else ""
    terms = (" + ".join(job.predictors[: count + 1]) for count in range(len(job.predictors)))
    formulas = [f"{job.response} ~ {each}{effects}" for each in terms]
    kind = "clustered" if "cluster" in options else options.get("vcov", "")
    yield lambda: _answer(sr.ols_many(formulas, job.path, **options)[-1], kind)


def on_dask(job: Job, workers: int) -> Timed:
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            local_directory=str(job.scratch),
        ) as cluster,
        Client(cluster) as client,
    ):
        yield from ols(job, executor=client)


def ols_by(job: Job, by: str) -> Timed:
    import streamreg as sr

    def medians(tidy: Any) -> Answer:
        estimates = tidy.to_pandas().groupby("term", observed=True)["estimate"].median()
        return named(estimates.index, estimates, "median ")

    def work() -> Any:
        tidy = sr.ols_by(job.formula, job.path, by=by).tidy()
        return lambda: medians(tidy)

    yield work


def stream_residuals(job: Job) -> Timed:
    fit = _fit(job)
    yield lambda: {"rows": sum(map(len, fit.residuals(columns=["standardized"])))}


def write_residuals(job: Job) -> Timed:
    fit, path = _fit(job), job.scratch / "residuals.parquet"

    def work() -> Any:
        fit.residuals(columns=["fitted", "residual", "standardized"]).write(path)
        return lambda: written_residuals(path)

    yield work


def with_vcov(job: Job, vcov: str) -> Timed:
    fit = _fit(job)
    yield lambda: _answer(fit.with_vcov(vcov), vcov)


def diagnose(job: Job) -> Timed:
    fit = _fit(job)
    yield lambda: {name: float(test.statistic) for name, test in fit.diagnose().tests.items()}


def predict(job: Job) -> Timed:
    fit = _fit(job)
    yield lambda: {"predicted": sum(map(len, fit.predict(job.path, interval="prediction")))}


def predict_rows(job: Job) -> Timed:
    """A call for each row, as a dict of scalars, to a fit that was saved and loaded."""
    import pyarrow.parquet as pq

    import streamreg as sr

    fit = sr.load(sr.ols(job.formula, job.path).to_bytes())
    rows = pq.read_table(job.path).drop_columns(job.response).to_pylist()
    yield lambda: {"mean": sum(fit.predict(row)["fitted"][0] for row in rows) / len(rows)}


def score(job: Job) -> Timed:
    fit = _fit(job)
    yield lambda: {"rows": fit.score(job.path).nobs}


def wild_bootstrap(job: Job, cluster: str, from_state: bool = False) -> Timed:
    """9,999 draws and their interval. A state has made the pass already."""
    import streamreg as sr

    if from_state:
        fit: Any = sr.Accumulator(job.formula, cluster=cluster).update(job.path).finalize()
    else:
        fit = sr.ols(job.formula, job.path, cluster=cluster)
    yield lambda: {"bootstrap bound": fit.wild_bootstrap("x0").conf_int()[0]}


def margins(job: Job) -> Timed:
    fit = _fit(job)
    yield lambda: {"margin": fit.margins("x0").estimate}


def cross_validate(job: Job) -> Timed:
    import streamreg as sr

    yield lambda: {"largest alpha": float(sr.cross_validate(job.formula, job.path).alphas[0])}


def finalize(job: Job) -> Timed:
    state = _state(job, [job.path])
    yield lambda: _answer(state.finalize())


def update(job: Job, form: str, size: int) -> Timed:
    """The one `finalize` is timed too, so that no work can be put off."""
    batches = load_batches(job, form, size)
    yield lambda: _answer(_state(job, batches).finalize())


def update_by_file(job: Job) -> Timed:
    files = job.files
    yield lambda: _answer(_state(job, files).finalize())


def merge(job: Job) -> Timed:
    first, *others = (_state(job, [path]) for path in job.files)
    yield lambda: _answer(first.merge(*others).finalize())


def command(job: Job, flags: Sequence[str] = (), first_run: bool = False) -> Timed:
    """A whole `streamreg fit`, imports included; on its `first_run`, compilation too."""

    def work() -> Answer:
        cache = {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=job.scratch)} if first_run else {}
        arguments = ["-m", "streamreg", "fit", job.formula, str(job.path), "--json"]
        printed = _python([*arguments, *(flag.format(job.scratch) for flag in flags)], cache)
        rows = [] if "--by" in flags else json.loads(printed)["coefficients"]
        return {row["term"]: row["estimate"] for row in rows}

    yield work


def command_with_state(job: Job, arguments: Sequence[str], fresh: bool = False) -> Timed:
    """A whole `streamreg ARGUMENTS STATE DATA`, with the state of that data or a `fresh` one."""
    state = job.scratch / "model.state"
    _state(job, [] if fresh else [job.path]).save(state)
    saved, given = state.read_bytes(), [each.format(job.scratch) for each in arguments]

    def work() -> Answer:
        state.write_bytes(saved)
        _python(["-m", "streamreg", *given, str(state), str(job.path)], {})
        return {}

    yield work


def python(job: Job, arguments: Sequence[str]) -> Timed:
    def work() -> Answer:
        _python(arguments, {})
        return {}

    yield work


def _python(arguments: Sequence[str], environment: dict[str, str]) -> bytes:
    return subprocess.check_output([sys.executable, *arguments], env=os.environ | environment)


def _fit(job: Job) -> Any:
    import streamreg as sr

    return sr.ols(job.formula, job.path)


def _state(job: Job, batches: Sequence[Any]) -> Any:
    import streamreg as sr

    state = sr.Accumulator(job.formula)
    for batch in batches:
        state.update(batch)
    return state


def _answer(fit: Any, vcov: str = "") -> Answer:
    kind = vcov if vcov.startswith("HC") else "clustered" if vcov else "classical"
    errors = named(fit.names, np.asarray(fit.stderr), f"{kind} error of ")
    return named(fit.names, fit.coef) | errors | {"rows": fit.nobs}
