"""What r/make.R wrote."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa

import streamreg as sr


def load(name):
    return json.loads((Path(__file__).parent / "r" / f"{name}.json").read_text())


DATA, NEW = (pa.table(columns) for columns in load("data").values())


def fit_of(case, data=DATA, **options):
    return sr.ols(case["formula"], data, weights=case["weights"], **options)


def estimable(fit, values):
    """R leaves aliased terms out of its tables."""
    return np.asarray(values)[~np.isnan(fit.coef)]
