"""What streamreg must reach in a case, judged from the results by contender name."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from benchmarks.measure import Result

US = "streamreg"
FLOOR = "floor"


class Verdict(NamedTuple):
    claim: str
    measured: str = ""
    met: bool | None = None
    """None where a contender that the claim needs has no result."""


Results = Mapping[str, Result]
Target = Callable[[Results], Verdict]


def faster(times: float, *rivals: str, who: str = US) -> Target:
    """At least `times` as fast as the fastest of `rivals`."""

    def judge(results: Results) -> Verdict:
        claim = f"{who}: at least {times:g}x as fast as {', '.join(rivals)}"
        finished = [name for name in rivals if name in results]
        if who not in results or not finished:
            return Verdict(claim)
        best = min(finished, key=lambda name: results[name].seconds)
        ratio = results[best].seconds / results[who].seconds
        absent = ", ".join(name for name in rivals if name not in results)
        measured = f"{ratio:.2f}x {best}" + (f"; no result for {absent}" if absent else "")
        return Verdict(claim, measured, ratio >= times)

    return judge


def time_within(times: float, base: str, who: str = US, plus: str | None = None) -> Target:
    bases = [base, plus] if plus else [base]
    claim = f"{who}: at most {times:g}x the time of {' plus '.join(bases)}"
    return _at_most(times, "x", claim, lambda r: r[who].seconds / sum(r[b].seconds for b in bases))


def memory_within(times: float, base: str, who: str = US) -> Target:
    claim = f"{who}: at most {times:g}x the memory of {base}"
    return _at_most(times, "x", claim, lambda r: r[who].peak_mb / r[base].peak_mb)


def seconds(limit: float, who: str = US) -> Target:
    return _at_most(limit, " s", f"{who}: at most {limit:g} s", lambda r: r[who].seconds)


def memory(mb: float, who: str = US) -> Target:
    return _at_most(mb, " MB", f"{who}: at most {mb:g} MB", lambda r: r[who].peak_mb)


def growth(mb: float, who: str = US) -> Target:
    claim = f"{who}: at most {mb:g} MB beyond the data"
    return _at_most(mb, " MB", claim, lambda r: r[who].growth_mb)


def either(*targets: Target) -> Target:
    def judge(results: Results) -> Verdict:
        claims, figures, outcomes = zip(*(target(results) for target in targets), strict=True)
        met = True if any(outcomes) else None if None in outcomes else False
        return Verdict("; or ".join(claims), "; ".join(filter(None, figures)), met)

    return judge


def _at_most(limit: float, unit: str, claim: str, figure: Callable[[Results], float]) -> Target:
    def judge(results: Results) -> Verdict:
        try:
            value = figure(results)
        except KeyError:
            return Verdict(claim)
        return Verdict(claim, f"{float(f'{value:.3g}'):g}{unit}", value <= limit)

    return judge
