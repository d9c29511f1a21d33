"""Tail areas and quantiles, from scipy.special, which loads much faster than scipy.stats."""

from typing import Any

import numpy as np
from scipy import special

from streamreg.errors import ModelError


def t_pvalue(t: Any, df: float, alternative: str = "two-sided") -> Any:
    if alternative == "two-sided":
        return 2 * special.stdtr(df, -np.abs(t))
    if alternative in ("less", "greater"):
        return special.stdtr(df, t if alternative == "less" else -t)
    raise ModelError(f"alternative must be 'two-sided', 'less' or 'greater', not {alternative!r}.")


def t_critical(level: float, df: float) -> float:
    """How many standard errors a two-sided interval reaches to each side."""
    if not (isinstance(level, int | float | np.floating) and 0 < level < 1):
        raise ModelError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    return float(-special.stdtrit(df, (1 - level) / 2))


def f_pvalue(f: Any, df: Any, df_resid: float) -> Any:
    return special.fdtrc(df, df_resid, f)


def chi2_pvalue(statistic: float, df: float) -> float:
    return float(special.chdtrc(df, statistic))


def ratio(numerator: Any, denominator: Any) -> Any:
    """Division that gives infinity or NaN quietly, as a perfect or saturated fit calls for."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.divide(numerator, denominator)
