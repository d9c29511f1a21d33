"""Small data, and the fit that statsmodels gives for it."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

FORMULA = "y ~ x + z + C(g)"
ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "streamreg"]


def environment(**variables):
    """For a process that must import this checkout."""
    return {**os.environ, "PYTHONPATH": str(ROOT), **variables}


def frame(seed=0, rows=40, levels="abc"):
    rng = np.random.default_rng(seed)
    x, z, noise = rng.normal(size=(3, rows))
    codes = rng.permutation(np.arange(rows) % len(levels))
    return pd.DataFrame(
        {
            "y": 1 + 2 * x - z + codes + noise,
            "x": x,
            "z": z,
            "g": np.array(list(levels))[codes],
            "w": rng.integers(1, 5, rows).astype(float),
            "firm": rng.integers(12, size=rows),
        }
    )


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pandas(data, preserve_index=False), path)
    return path


def write_all(folder, count, rows=40):
    """The frames that were written, one a file."""
    frames = [frame(seed, rows) for seed in range(count)]
    for number, each in enumerate(frames):
        write(folder / f"part-{number}.parquet", each)
    return frames


def pooled(frames):
    return pd.concat(frames, ignore_index=True)


def expected(data, formula=FORMULA, weights=None, **options):
    return smf.wls(formula, data, weights=data[weights] if weights else 1.0).fit(**options)


def assert_agrees(fit, result):
    assert sorted(fit.names) == sorted(result.params.index)
    assert (fit.nobs, fit.df_resid) == (result.nobs, result.df_resid)
    assert_allclose(fit.coef, result.params[list(fit.names)], rtol=1e-9, atol=1e-12)
    assert_allclose(fit.stderr, result.bse[list(fit.names)], rtol=1e-9)
    assert_allclose([fit.sse, fit.r2, fit.loglik], [result.ssr, result.rsquared, result.llf], 1e-9)


def assert_same_bits(first, second):
    assert first.to_dict() == second.to_dict()
