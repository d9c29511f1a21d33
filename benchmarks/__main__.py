"""The command line of the benchmarks."""

import argparse
import platform
import sys
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.case import Case
from benchmarks.job import CORES
from benchmarks.measure import Failure
from benchmarks.report import judge, report
from benchmarks.runner import Row, Settings, run_case
from benchmarks.suites import MEMORY_BYTES, ON_REQUEST, SUITES


def main() -> int:
    args, cases = _parse()
    folder = args.data.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    print(
        f"{platform.system()} {platform.machine()}, {CORES} cores, {MEMORY_BYTES / 1e9:.0f} GB, "
        f"Python {platform.python_version()}, scale {args.scale:g}.\n"
    )
    faults, missed, met = [], [], 0
    for case in cases:
        with tempfile.TemporaryDirectory(dir=folder) if args.discard else nullcontext(folder) as at:
            rows = run_case(case, Settings(Path(at), args.scale, args.runs, args.timeout))
            print(report(case, rows, args.scale), flush=True)
        faults += [f"{case.name}: {row.entry.name}" for row in rows if _is_fault(row, case)]
        verdicts = judge(case, rows)
        met += sum(v.met is True for v in verdicts)
        missed += [f"{case.name}: {v.claim} ({v.measured})" for v in verdicts if v.met is False]
    print(f"Targets met: {met}. Missed: {len(missed)}.", *missed, sep="\n- ")
    if faults:
        print("\nFailed, or gave another answer:", *faults, sep="\n- ")
    return 1 if faults else 0


def _parse() -> tuple[argparse.Namespace, list[Case]]:
    listing = (f"  {name}: {' '.join(c.name for c in cases)}" for name, cases in SUITES.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time streamreg beside its rivals, and print Markdown.",
        epilog="suites and their cases:\n" + "\n".join(listing),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"default: all but {', '.join(ON_REQUEST)}")
    add("--scale", type=float, default=1.0, help="multiply the rows; targets are set for 1")
    add("--data", type=Path, default=Path("data"), metavar="DIR", help="where data is kept")
    add("--discard", action="store_true", help="generate each case's data afresh and delete it")
    add("--quick", action="store_true", help="leave out the slow rivals")
    add("--only", nargs="+", default=[], metavar="NAME", help="cases or contenders, or globs")
    add("--runs", type=int, default=5, help="take the best of this many")
    add("--timeout", type=float, default=900, help="seconds that a contender may take")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    if unknown := [name for name in args.suites if name not in SUITES]:
        parser.error(f"no suite is called {unknown[0]}; choose from {', '.join(SUITES)}")

    suites = args.suites or [name for name in SUITES if name not in ON_REQUEST]
    cases = [case for suite in suites for case in SUITES[suite]]
    case_names = {case.name for case in cases}
    entry_names = {entry.name for case in cases for entry in case.entries}
    for pattern in args.only:
        if not _matching(case_names | entry_names, [pattern]):
            parser.error(f"no case or contender in these suites is called {pattern}")
    case_names = _matching(case_names, args.only) or case_names
    entry_names = _matching(entry_names, args.only) or entry_names
    chosen = []
    for case in cases:
        entries = [e for e in case.entries if e.name in entry_names and not (e.slow and args.quick)]
        if case.name in case_names and entries:
            chosen.append(replace(case, entries=entries))
    return args, chosen


def _matching(names: set[str], patterns: list[str]) -> set[str]:
    """The names that a pattern matches whole, or by their first word."""
    return {n for n in names for p in patterns if fnmatch(n, p) or fnmatch(n.split()[0], p)}


def _is_fault(row: Row, case: Case) -> bool:
    if isinstance(row.outcome, Failure):
        return row.entry.is_ours and not row.outcome.skipped
    return row.disagrees(case.tolerance)


if __name__ == "__main__":
    sys.exit(main())
