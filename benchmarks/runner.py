"""Run the entries of a case in turn, and compare their answers."""

import sys
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.case import Case, Data, Entry
from benchmarks.job import Job
from benchmarks.measure import ROOT, Failure, Result, Trial, measure


@dataclass(frozen=True)
class Settings:
    folder: Path
    scale: float
    runs: int
    timeout: float


@dataclass(frozen=True)
class Row:
    entry: Entry
    variant: dict[str, Any]
    job: Job
    outcome: Result | Failure
    difference: float | None = None
    """From the first answer to the same job, if there is one to compare with."""

    def disagrees(self, tolerance: float) -> bool:
        return self.difference is not None and not self.difference <= tolerance


def run_case(case: Case, settings: Settings) -> list[Row]:
    rows: list[Row] = []
    for entry in case.entries:
        print(f"{case.name}: {entry.name}", file=sys.stderr)
        tried = [_run_variant(case, entry, variant, settings) for variant in entry.variants]
        checked = [replace(row, difference=_difference(row, rows)) for row in tried]
        rows.append(min(checked, key=lambda row: _rank(row, case.tolerance)))
    return rows


def _rank(row: Row, tolerance: float) -> tuple[int, float]:
    """Right answers come first, then wrong ones, then failures; each by time."""
    if isinstance(row.outcome, Failure):
        return 2, 0.0
    return row.disagrees(tolerance), row.outcome.seconds


def _run_variant(case: Case, entry: Entry, variant: dict[str, Any], settings: Settings) -> Row:
    data = (entry.data or case.data).scaled(settings.scale)
    formula = entry.formula or case.formula or data.formula
    once = entry.slow or case.cold or settings.runs == 1
    with tempfile.TemporaryDirectory(dir=settings.folder) as scratch:
        job_on = partial(Data.job, formula=formula, folder=settings.folder, scratch=Path(scratch))
        trial = Trial(
            partial(entry.contender, **entry.options, **variant),
            job_on(data),
            runs=1 if once else settings.runs,
            rehearsal=job_on(data.scaled(0)) if once else None,
            cold=case.cold,
        )
        kernels = _cached_kernels()
        outcome = measure(trial, settings.timeout)
        if entry.is_ours and kernels != _cached_kernels():
            outcome = measure(trial, settings.timeout)  # The compiler's memory was in the peak.
    if case.per_rows and isinstance(outcome, Result):
        outcome = replace(outcome, seconds=outcome.seconds * case.per_rows / data.spec.rows)
    return Row(entry, variant, trial.job, outcome)


def _cached_kernels() -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in (ROOT / "streamreg").rglob("*.nbc")}


def _difference(row: Row, earlier: list[Row]) -> float | None:
    """The largest relative difference from the first answer that shares figures with this one."""
    for other in earlier:
        if (
            isinstance(row.outcome, Result)
            and isinstance(other.outcome, Result)
            and (row.job.path, row.job.formula) == (other.job.path, other.job.formula)
            and (shared := row.outcome.answer.keys() & other.outcome.answer.keys())
        ):
            a, b = np.array([[row.outcome.answer[k], other.outcome.answer[k]] for k in shared]).T
            return float(np.max(np.abs(a - b) / np.abs(b)))
    return None
