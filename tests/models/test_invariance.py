"""Units, origins, the order of rows, the cut of files and the executor leave t and p alone."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streamreg as sr

MODELS = [
    "y ~ x + z + C(kind)",
    "y ~ x + z | firm",
    "y ~ x + z | firm + year",
    "y ~ x + z | firm + year + kind",
    "y ~ z | x ~ q + r",
    "y ~ z | firm + year | x ~ q + r",
]
COVARIANCES = [
    "classical",
    "HC1",
    "HC3",
    sr.Cluster("firm"),
    sr.Cluster("firm", "year"),
    sr.NeweyWest(2, time="year", unit="firm"),
    sr.DriscollKraay(2, time="year"),
]
NUMBERS = ["y", "x", "z", "q", "r"]


@cache
def panel(seed):
    """With singletons and gaps. Values are multiples of 2⁻¹⁰, so that shifting them is exact."""
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(360), 6)
    q, r, z, shock, noise = rng.normal(size=(5, 360))
    x = q + r / 2 + shock + firm / 30
    y = x / 9 + z / 8 + shock + noise * (1 + abs(z)) + year / 3
    data = pd.DataFrame(np.round(np.column_stack([y, x, z, q, r]) * 1024) / 1024, columns=NUMBERS)
    data = data.assign(firm=firm, year=year, kind=rng.integers(3, size=360), w=rng.random(360) + 1)
    return data[rng.random(360) < np.where(firm < 8, 0.25, 0.85)]


def figures(fit):
    slopes = [name != "Intercept" for name in fit.names]
    tests = [each["statistic"] for each in fit.to_dict().get("instrument_tests", [])]
    return [*fit.tvalue[slopes], *fit.pvalue[slopes], *tests]


def rescaled(data, rng, folder):
    return data.assign(**{n: data[n] * 10.0 ** rng.integers(-12, 13) for n in [*NUMBERS, "w"]})


def shifted(data, rng, folder):
    moved = data.assign(**{name: data[name] + float(rng.integers(2**34)) for name in NUMBERS})
    return moved.assign(year=data.year * 5 + 1990)


def shuffled(data, rng, folder):
    return data.sample(frac=1, random_state=rng)


def recut(data, rng, folder):
    for number, rows in enumerate(np.split(np.arange(len(data)), np.sort(rng.choice(250, 4)))):
        data.iloc[rows].to_parquet(folder / f"{number}.parquet", row_group_size=rng.integers(9, 99))
    return folder


@pytest.mark.parametrize("vcov", COVARIANCES, ids=str)
@pytest.mark.parametrize("formula", MODELS)
def test_nothing_but_the_rows_matters(formula, vcov, tmp_path):
    if vcov == "HC3" and "year" in formula:
        with pytest.raises(sr.StreamregError, match="two or more fixed effects"):
            sr.ols(formula, panel(0), vcov=vcov)
        return
    seed = len(formula) + len(str(vcov))
    rng, data = np.random.default_rng(seed), panel(seed % 4)
    options = {"vcov": vcov, "weights": "w" if seed % 2 else None}
    expected = figures(sr.ols(formula, data, **options))
    assert np.isfinite(expected).all()
    for change in (rescaled, shifted, shuffled, recut):
        found = figures(sr.ols(formula, change(data, rng, tmp_path), **options))
        assert_allclose(found, expected, 1e-6, err_msg=change.__name__)
    with ThreadPoolExecutor(2) as pool:
        assert figures(sr.ols(formula, tmp_path, executor=pool, **options)) == found


def test_units_do_not_steer_the_two_way_repair():
    rng = np.random.default_rng(14)
    data = {"firm": rng.integers(0, 100, 3000), "year": rng.integers(0, 8, 3000)}
    data |= dict(zip("xyzq", rng.normal(size=(4, 3000)), strict=True))
    sales, vcov = rng.lognormal(size=3000), sr.Cluster("firm", "year")
    small, large = (
        sr.ols("y ~ x + sales + z + q | firm + year", data | {"sales": sales * unit}, vcov=vcov)
        for unit in (1e4, 1e11)
    )
    assert "negative eigenvalues" in large.summary()
    assert_allclose(large.pvalue, small.pvalue, 1e-9)


def test_an_executor_cuts_wide_files_as_threads_do(tmp_path):
    x = np.random.default_rng(0).normal(size=(49, 140_000))
    path = tmp_path / "wide.parquet"
    pq.write_table(pa.table(list(x), ["y", *(f"x{i}" for i in range(48))]), path, compression=None)
    with ThreadPoolExecutor(2) as pool:
        fits, folds = zip(
            *(
                (
                    sr.ols("y ~ .", path, vcov="HC1", checkpoint=tmp_path / "progress", **where),
                    sr.cross_validate("y ~ .", path, folds=2, alphas=2, **where),
                )
                for where in ({"threads": 1}, {"executor": pool})
            ),
            strict=True,
        )
    assert fits[0].to_dict() == fits[1].to_dict()
    assert_array_equal(folds[0].mse, folds[1].mse)
