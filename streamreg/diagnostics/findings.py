"""What a check found, and whether it matters."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from streamreg.results import TestResult

SIGNIFICANT = 0.01


class Verdict(StrEnum):
    """From the least to the most pressing."""

    UNTESTED = "untested"
    FINE = "fine"
    MINOR = "minor"
    """Real, but too small to matter."""
    INCONCLUSIVE = "inconclusive"
    """It would matter, but the data cannot show that it is real."""
    MATTERS = "matters"


@dataclass(frozen=True)
class Finding:
    topic: str
    verdict: Verdict
    sentence: str


@dataclass(frozen=True)
class Check(Finding, TestResult):
    """A test, with the size of what it found. Its numbers are NaN if it does not apply."""

    effect: float
    effect_name: str
    verdict_p: float
    """The p that the verdict rests on, where `p` is that of the classical test."""


class Lead(NamedTuple):
    """A departure along one variable, which a classical test can miss."""

    name: str
    effect: float
    p: float


def judge(p: float, is_large: bool) -> Verdict:
    """With enough rows any departure is significant, and with few even a large one is not."""
    if math.isnan(p):
        return Verdict.UNTESTED
    if p < SIGNIFICANT:
        return Verdict.MATTERS if is_large else Verdict.MINOR
    return Verdict.INCONCLUSIVE if is_large else Verdict.FINE


def graded(value: float, limits: tuple[float, float]) -> Verdict:
    return (Verdict.FINE, Verdict.MINOR, Verdict.MATTERS)[sum(value >= each for each in limits)]


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=list(Verdict).index)


def percent(share: float) -> str:
    return "under 0.01%" if share < 1e-4 else f"{float(f'{100 * share:.2g}'):g}%"
