"""The results of a case as Markdown."""

from benchmarks.case import Case
from benchmarks.markdown import table
from benchmarks.measure import Failure, Result
from benchmarks.runner import Row
from benchmarks.targets import FLOOR, Verdict

OUTCOMES = {True: "met", False: "**missed**", None: "not measured"}


def judge(case: Case, rows: list[Row]) -> list[Verdict]:
    results = {row.entry.name: row.outcome for row in rows if isinstance(row.outcome, Result)}
    return [target(results) for target in case.targets]


def report(case: Case, rows: list[Row], scale: float) -> str:
    data = case.data.scaled(scale)
    about = f"`{case.formula or data.formula}` on {data.spec.rows * data.copies:,} rows"
    if case.per_rows:
        about += f"; times are for each {case.per_rows:,} rows"
    parts = [f"### {case.name}", about + ".", _timings(case, rows)]
    if verdicts := [(v.claim, v.measured, OUTCOMES[v.met]) for v in judge(case, rows)]:
        parts.append(table(["target", "measured", ""], verdicts))
    return "\n\n".join(parts) + "\n"


def _timings(case: Case, rows: list[Row]) -> str:
    times = {row.entry.name: row.outcome.seconds for row in rows if isinstance(row.outcome, Result)}
    bases = [name for name in dict.fromkeys([case.entries[0].name, FLOOR]) if name in times]
    header = ["", "time", *(f"÷ {name}" for name in bases), "peak MB"]
    header += ["file MB/s"] * case.cold
    lines = []
    for row in rows:
        variant = ", ".join(f"{key}={value}" for key, value in row.variant.items())
        label = row.entry.name + (f" ({variant})" if variant else "")
        if isinstance(row.outcome, Failure):
            lines.append([row.entry.name, *[""] * (len(header) - 1), row.outcome.reason])
            continue
        seconds = row.outcome.seconds
        figures = [f"{seconds / times[name]:.2f}" for name in bases]
        figures.append(f"{row.outcome.peak_mb:,.0f}")
        if case.cold:
            size = sum(path.stat().st_size for path in row.job.files)
            figures.append(f"{size / 1e6 / seconds:,.0f}")
        lines.append([label, _duration(seconds), *figures, _agreement(row, case.tolerance)])
    return table([*header, "answer"], lines)


def _agreement(row: Row, tolerance: float) -> str:
    if row.difference is None:
        return ""
    words = "**differs** by" if row.disagrees(tolerance) else "agrees to"
    return f"{words} {row.difference:.0e}" if row.difference else "identical"


def _duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 0.1 else ("ms", 1e-3) if seconds >= 1e-4 else ("µs", 1e-6)
    return f"{seconds / size:.3g} {unit}"
