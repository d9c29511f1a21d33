"""Time many features through each way in, to find the slow ones: `python -m benchmarks.doors`."""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq

import streamreg as sr
from benchmarks.markdown import table
from data_gen import Trips

PLAIN, PANEL = "fare ~ dist + mins + pax", "fare ~ dist + mins | driver + day"
LOGIT, COUNTS = "I(pax > 1) ~ dist + fare + C(pay)", "pax ~ dist + mins | driver + day"
NESTED = ["fare ~ dist", "fare ~ dist + mins", "fare ~ dist + mins + hour", PLAIN]
EVENTS, TRENDS = "fare ~ dist + i(hour, pax, ref=1) | driver", "fare ~ dist | driver[hour] + day"
INSTRUMENTED = "fare ~ pax | mins ~ dist"
_AMPLE_SECONDS = 0.5
# A process inherits the peak memory of the one that starts it, so a small one must.
_MEASURED = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Door(NamedTuple):
    name: str
    call: Callable[[Any], object]
    command: str
    """With DATA for the data. A `;` separates a command that prepares, which is not timed."""
    needs_files: bool = False


def _consumed(rows: Any) -> int:
    return sum(map(len, rows))


def _fitting(name: str, formula: str, options: str = "", then: Any = str, **given: Any) -> Door:
    fit = sr.glm if "family" in given else sr.ols_by if "by" in given else sr.ols
    command = f"fit '{formula}' DATA {options}"
    return Door(name, lambda data: then(fit(formula, data, **given)), command)


def _state(name: str, options: str = "", **given: Any) -> Door:
    command = f"sync state DATA --formula '{PLAIN}' {options}"
    return Door(
        name, lambda data: sr.Accumulator(PLAIN, **given).sync(data).finalize(), command, True
    )


def _logit(name: str, options: str = "", then: Any = str) -> Door:
    return _fitting(name, LOGIT, f"--family binomial {options}", then, family="binomial")


DOORS = [
    _fitting("plain fit", PLAIN),
    _state("sync"),
    _state("sync by group", "--by driver", by="driver"),
    _state("sync with clusters", "--cluster driver", cluster="driver"),
    _fitting("score", PLAIN, "--save m; score m DATA", lambda fit: fit.score(fit.source)),
    _logit("logit"),
    _logit("logit's residuals", "--residuals out", lambda fit: _consumed(fit.residuals())),
    _logit("logit's score", "--save m; score m DATA", lambda fit: fit.score(fit.source)),
    _logit("logit's diagnose", "--save m; diagnose m DATA", lambda fit: fit.diagnose()),
    _logit("logit's margins", "--margins dist", lambda fit: fit.margins("dist")),
    _fitting("probit", LOGIT, "--family binomial --link probit", family="binomial", link="probit"),
    _fitting(
        "gamma",
        PLAIN,
        "--family gamma --link log --where 'fare > 0'",
        family="gamma",
        link="log",
        where="fare > 0",
    ),
    _fitting(
        "negative binomial",
        "I(pax ** 3) ~ dist + mins",
        "--family negative_binomial",
        family="negative_binomial",
    ),
    _fitting(
        "penalized logit", LOGIT, "--family binomial --alpha 0.01", family="binomial", alpha=0.01
    ),
    _fitting("two effects", PANEL),
    _fitting("Poisson with two effects", COUNTS, "--family poisson", family="poisson"),
    _fitting("diagnose with two effects", PANEL, "--report out.html", lambda fit: fit.diagnose()),
    _fitting("i()", EVENTS),
    _fitting("varying slopes", TRENDS),
    Door(
        "four models",
        lambda data: str(sr.table(sr.ols_many(NESTED, data))),
        "compare DATA " + " ".join(f"-f '{each}'" for each in NESTED),
    ),
    _fitting("CR3", PLAIN, "--cluster hour --cr3", vcov=sr.Cluster("hour", kind="CR3")),
    _fitting(
        "wild bootstrap",
        PLAIN,
        "--cluster hour --wild-bootstrap pax",
        lambda fit: fit.wild_bootstrap("pax").conf_int(),
        cluster="hour",
    ),
    _fitting(
        "Anderson-Rubin",
        INSTRUMENTED,
        "--vcov HC1 --anderson-rubin 0",
        lambda fit: fit.anderson_rubin().conf_int(),
        vcov="HC1",
    ),
    _fitting(
        "Driscoll-Kraay",
        PLAIN,
        "--driscoll-kraay 2 --time day",
        vcov=sr.DriscollKraay(2, time="day"),
    ),
    _fitting("by group, with a category", "fare ~ dist + C(pay)", "--by driver", by="driver"),
    _fitting("by group, with HC1", PLAIN, "--by driver --vcov HC1", by="driver", vcov="HC1"),
    _fitting(
        "rolling",
        PLAIN,
        "--by driver --rolling 300 --time day -o out",
        _consumed,
        by="driver",
        rolling=sr.Rolling(300, time="day"),
    ),
]


def _stored(rows: int, suffix: str, folder: Path) -> Path:
    spec = Trips(rows=rows, seed=7, drivers=max(rows // 250, 4), days=min(rows // 20, 700))
    path = folder / f"doors-{rows}{suffix}"
    return path if path.exists() else spec.write(path, row_group_size=300_000)


def _in_python(door: Door, data: Any) -> str:
    times: list[float] = []
    while len(times) < 2 or (sum(times) < _AMPLE_SECONDS and len(times) < 8):
        start = time.perf_counter()
        door.call(data)
        times.append(time.perf_counter() - start)
    return f"{1000 * min(times):,.{int(min(times) < 0.1)}f}"


def _on_the_command_line(door: Door, path: Path) -> str:
    with tempfile.TemporaryDirectory() as folder:
        for command in door.command.split(";"):
            words = [str(path) if word == "DATA" else word for word in shlex.split(command)]
            program = [sys.executable, "-c", _MEASURED, sys.executable, "-m", "streamreg", *words]
            done = subprocess.run(program, cwd=folder, capture_output=True, check=False)
            if done.returncode:
                return "failed"
    seconds, kibibytes = map(float, done.stdout.split())
    return f"{1000 * seconds:,.0f} ({kibibytes * 1024 / 1e6:,.0f} MB)"


def _ways(options: argparse.Namespace) -> Iterator[tuple[str, Callable[[Door], str]]]:
    for rows in options.rows:
        for way in options.ways:
            path = _stored(rows, ".csv" if "csv" in way else ".parquet", options.data.resolve())
            if way.startswith("command"):
                yield f"{rows:,} {way}", partial(_on_the_command_line, path=path)
            else:
                data = pq.read_table(path).to_pandas() if way == "frame" else path
                yield f"{rows:,} {way}", partial(_in_python, data=data)


def main() -> None:
    ways = ["parquet", "csv", "frame", "command", "command-csv"]
    parser = argparse.ArgumentParser("python -m benchmarks.doors", description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 10_000, 2_000_000])
    parser.add_argument("--ways", nargs="+", choices=ways, default=ways)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="NAME", help="or globs")
    parser.add_argument("--data", type=Path, default=Path("data"), metavar="DIR")
    options = parser.parse_args()
    doors = [door for door in DOORS if any(fnmatch(door.name, each) for each in options.only)]
    columns = {"ms": [door.name for door in doors]}
    for name, timed in _ways(options):
        columns[name] = []
        for door in doors:
            try:
                columns[name].append("" if door.needs_files and "frame" in name else timed(door))
            except sr.StreamregError as error:
                print(f"{door.name}, {name}: {error}", file=sys.stderr)
                columns[name].append("refused")
    print(table(list(columns), list(zip(*columns.values(), strict=True))))


if __name__ == "__main__":
    main()
