"""The covariances that a user can ask for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from streamreg.errors import ModelError, unknown_name

HETEROSCEDASTIC = ("HC0", "HC1", "HC2", "HC3")
MAX_LAGS = 100_000


@dataclass(frozen=True, init=False)
class Cluster:
    """Errors that may be correlated among rows with the same value in either of the columns.

    With two columns, `adjust` says whether the factor G / (G − 1) counts the clusters of "each"
    part of the covariance, or always takes the "smallest" count. The default is "each", as in
    Petersen's results and R's sandwich, and with fixed effects "smallest", as in fixest.
    """

    columns: tuple[str, ...]
    adjust: Literal["each", "smallest"] | None

    def __init__(self, *columns: str, adjust: Literal["each", "smallest"] | None = None) -> None:
        if not all(isinstance(c, str) for c in columns) or len(set(columns)) not in (1, 2):
            raise ModelError(f"Cluster takes the names of one or two columns, not {columns!r}.")
        if adjust not in (None, "each", "smallest"):
            raise ModelError(f"adjust must be 'each' or 'smallest', not {adjust!r}.")
        object.__setattr__(self, "columns", tuple(dict.fromkeys(columns)))
        object.__setattr__(self, "adjust", adjust)


@dataclass(frozen=True)
class NeweyWest:
    """Errors that may be correlated up to `lags` rows apart, with Bartlett's weights."""

    lags: int
    small_sample: bool = False
    """Whether to multiply by n / (n − k)."""

    def __post_init__(self) -> None:
        if not hasattr(self.lags, "__index__") or not 0 <= self.lags <= MAX_LAGS:
            raise ModelError(f"lags must be a whole number up to {MAX_LAGS:,}, not {self.lags!r}.")


Vcov = str | Cluster | NeweyWest


def checked(vcov: Vcov) -> Vcov:
    """The same choice in its usual spelling."""
    if isinstance(vcov, Cluster | NeweyWest):
        return vcov
    names = ("classical", *HETEROSCEDASTIC)
    for name in names:
        if str(vcov).lower() == name.lower():
            return name
    raise unknown_name("vcov", str(vcov), (*names, "sr.Cluster(...)", "sr.NeweyWest(...)"))
