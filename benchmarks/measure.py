"""Time one contender in a process of its own, so that its memory and its crashes are its own."""

import os
import pickle
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.job import Answer, Job, Timed

ROOT = Path(__file__).parents[1]
# These hold OpenBLAS to other kernels than its best, which would handicap the NumPy rivals.
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
# Quick work is repeated for at least the first time, and no work beyond the second.
MIN_SECONDS, MAX_SECONDS = 0.5, 20.0


@dataclass(frozen=True)
class Trial:
    contender: Callable[[Job], Timed]
    job: Job
    runs: int
    rehearsal: Job | None = None
    """A small job that takes lazy imports and compilation out of a single run."""
    cold: bool = False


@dataclass(frozen=True)
class Result:
    seconds: float
    peak_mb: float
    """Of the largest process, if the contender starts others."""
    growth_mb: float
    """How far the timed work raised the peak."""
    answer: Answer


@dataclass(frozen=True)
class Failure:
    reason: str
    skipped: bool = False


def measure(trial: Trial, timeout: float) -> Result | Failure:
    exchange, log = trial.job.scratch / "trial.pickle", trial.job.scratch / "log.txt"
    exchange.write_bytes(pickle.dumps(trial))
    program = "from benchmarks.measure import serve; serve()"
    # With kernels compiled for another CPU, the rivals' BLAS is held to that one too.
    unset = () if "NUMBA_CPU_NAME" in os.environ else BLAS_OVERRIDES
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-c", program, exchange],
            cwd=ROOT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        status = process.wait(timeout)
    except subprocess.TimeoutExpired:
        return Failure(f"timed out after {timeout:g} s")
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # Its own group: R and Dask workers too.
        process.wait()
    if status < 0:
        return Failure(f"killed by {signal.Signals(-status).name}")
    if status > 0:
        printed = log.read_text(errors="replace").strip()
        print(printed, file=sys.stderr)
        return Failure("failed: " + printed.rpartition("\n")[2][:200])
    outcome: Result | Failure = pickle.loads(exchange.read_bytes())
    return outcome


def serve() -> None:
    """The child's side of `measure`."""
    exchange = Path(sys.argv[1])
    outcome: Result | Failure
    try:
        outcome = _run(pickle.loads(exchange.read_bytes()))
    except ModuleNotFoundError as error:
        if not error.name or error.name.startswith("streamreg"):
            raise
        outcome = Failure(f"skipped: {error.name} is not installed", skipped=True)
    exchange.write_bytes(pickle.dumps(outcome))


def read_through(files: list[Path]) -> None:
    buffer = bytearray(8 << 20)
    for path in files:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def _run(trial: Trial) -> Result:
    set_up = contextmanager(trial.contender)
    if trial.rehearsal:
        with set_up(trial.rehearsal) as work:
            work()
    with set_up(trial.job) as work:
        (_evict if trial.cold else read_through)(trial.job.files)
        peak_before = _own_peak_mb()
        times: list[float] = []
        spent = 0.0
        while spent < MAX_SECONDS and (
            len(times) < trial.runs or (trial.runs > 1 and spent < MIN_SECONDS)
        ):
            answer = None  # Or the last run's result would count towards this one's memory.
            start = time.perf_counter()
            answer = work()
            times.append(time.perf_counter() - start)
            spent += times[-1]
        peak = _own_peak_mb()
        figures = answer() if callable(answer) else answer or {}
    largest = max(peak, _max_rss_mb(resource.RUSAGE_CHILDREN))
    return Result(min(times), largest, peak - peak_before, figures)


def _evict(files: list[Path]) -> None:
    """Drop files from the page cache. Without this call, data larger than memory evicts itself."""
    if hasattr(os, "posix_fadvise"):
        for path in files:
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _own_peak_mb() -> float:
    if sys.platform != "linux":
        return _max_rss_mb(resource.RUSAGE_SELF)
    # On Linux ru_maxrss survives exec, so it would report the harness's own peak.
    kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return int(kibibytes) * 1024 / 1e6


def _max_rss_mb(who: int) -> float:
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
