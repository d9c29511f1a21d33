"""Streaming, out-of-core linear regression.

>>> import streamreg as sr
>>> fit = sr.ols("fare ~ dist + mins + C(zone)", "trips/")
>>> fit["dist"].estimate
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamreg.errors import StreamregError

__version__ = "0.1.0"

if TYPE_CHECKING:
    from streamreg.api.accumulator import Accumulator
    from streamreg.api.by_group import GroupFits, ols_by
    from streamreg.api.cross_validation import CrossValidation, cross_validate
    from streamreg.api.diagnostics import Diagnostics
    from streamreg.api.fit import Fit
    from streamreg.api.ols import ols
    from streamreg.api.penalized import PenalizedFit, PenaltyPath
    from streamreg.api.rows import Rows
    from streamreg.api.window import Window
    from streamreg.covariance import Cluster, NeweyWest
    from streamreg.sources import csv

# Each name is imported on first use, so that importing the package loads no compiler.
_HOMES = {
    "Accumulator": "api.accumulator",
    "Cluster": "covariance",
    "CrossValidation": "api.cross_validation",
    "Diagnostics": "api.diagnostics",
    "Fit": "api.fit",
    "GroupFits": "api.by_group",
    "NeweyWest": "covariance",
    "PenalizedFit": "api.penalized",
    "PenaltyPath": "api.penalized",
    "Rows": "api.rows",
    "Window": "api.window",
    "cross_validate": "api.cross_validation",
    "csv": "sources",
    "ols": "api.ols",
    "ols_by": "api.by_group",
}

__all__ = [
    "Accumulator",
    "Cluster",
    "CrossValidation",
    "Diagnostics",
    "Fit",
    "GroupFits",
    "NeweyWest",
    "PenalizedFit",
    "PenaltyPath",
    "Rows",
    "StreamregError",
    "Window",
    "cross_validate",
    "csv",
    "ols",
    "ols_by",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamreg' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"streamreg.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
