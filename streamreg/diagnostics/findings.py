"""What a check found, and whether it matters."""

import math
from dataclasses import dataclass
from enum import StrEnum

from streamreg.inference.hypotheses import TestResult

SIGNIFICANT = 0.01


class Verdict(StrEnum):
    FINE = "fine"
    MINOR = "minor"
    """Real, but too small to matter."""
    MATTERS = "matters"
    UNTESTED = "untested"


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


def judge(p: float, is_large: bool) -> Verdict:
    """With enough rows any departure is significant, so only a large one matters."""
    if not p < SIGNIFICANT:
        return Verdict.UNTESTED if math.isnan(p) else Verdict.FINE
    return Verdict.MATTERS if is_large else Verdict.MINOR


def percent(share: float) -> str:
    return "under 0.01%" if share < 1e-4 else f"{float(f'{100 * share:.2g}'):g}%"
