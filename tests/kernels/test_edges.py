"""Every kernel at its edges: no rows, one row, around a vector and a tile, and in slices."""

import math
import sys

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.kernels.batch_memory import float_inputs, reweighted, view_of_matrix
from streamreg.kernels.series import sum_of_logs

LENGTHS = [3, 4, 5, 7, 8, 9, 31, 33, 63, 64, 65, 511, 512, 513, 1025, 4097]
TYPES = [pa.float64(), pa.float32(), pa.int32(), pa.int64(), pa.bool_(), pa.decimal128(12, 2)]


def sliced(rows, offset, kind=TYPES[0], nulls=False):
    """Rows in the middle of longer buffers, whose other values would ruin a fit."""
    rng, size = np.random.default_rng(rows), offset + rows + 9
    inside = (np.arange(size) >= offset) & (np.arange(size) < offset + rows)
    x = np.where(inside, np.arange(size) % 2 if kind == pa.bool_() else np.arange(size) % 23, 10**6)
    missing = (np.arange(size) % 7 == 6) & nulls & (rows > 9)
    columns = {"x": pa.array(x.astype(np.int16 if kind == TYPES[-1] else int), mask=missing)}
    columns["x"] = columns["x"].cast(kind)
    columns["y"] = np.where(inside, rng.normal(size=size), 1e200)
    columns |= {"w": rng.random(size) + 1, "g": np.arange(size) // 2 % 2, "h": np.arange(size) % 3}
    return pa.record_batch(columns).slice(offset, rows)


def by_numpy(data, *categories, weights=None):
    """The slope, its HC0 error, and the residuals and leverages of the rows that have an x."""
    rows = data.to_pandas().dropna()
    dummies = [rows[name].to_numpy()[:, None] == np.unique(rows[name]) for name in categories]
    roots = np.sqrt(rows[weights].to_numpy()) if weights else np.ones(len(rows))
    x = np.column_stack([rows.x.astype(float), np.ones(len(rows)), *dummies]) * roots[:, None]
    inverse, y = np.linalg.pinv(x), rows.y.to_numpy() * roots
    residual = y - x @ (inverse @ y)
    error = np.linalg.norm(inverse[0] * residual)
    return (inverse @ y)[0], error, residual / roots, np.einsum("ij,ji->i", x, inverse)


@pytest.mark.parametrize("offset", [0, 1, 8, 67])
@pytest.mark.parametrize("kind", TYPES, ids=str)
def test_columns_of_every_type(kind, offset):
    for rows in LENGTHS:
        data, weights = sliced(rows, offset, kind, nulls=True), "w" if rows % 2 else None
        fit = sr.ols("y ~ x", data, vcov="HC0", weights=weights)
        found = fit.residuals(columns=["residual", "leverage"]).to_pandas().dropna()
        ours = *fit["x"][1:3], found.residual, found.leverage
        for mine, theirs in zip(ours, by_numpy(data, weights=weights), strict=True):
            assert_allclose(mine, theirs, 1e-9, 1e-12)


@pytest.mark.parametrize("predictors", [1, 6, 22, 23, 40])
@pytest.mark.parametrize("gap", ["none", "null", "nan", "late nan"])
def test_rounded_sums_around_strips_and_runs(predictors, gap):
    rng, rows = np.random.default_rng(predictors), 3 * 8192 + 513 + predictors
    z = rng.normal(50, size=(predictors + 1, rows))
    z[1] = np.round(z[1]) + 2**51 * (predictors == 6)
    lost = (np.arange(rows) == rows - 9) | (rng.random(rows) < 0.01) & (gap != "late nan")
    lost &= gap != "none"
    z[1:, lost] = 1e6  # Rows that are left out must not widen the fitted range.
    columns = {f"x{j}": z[j] for j in range(1, predictors + 1)} | {"x1": z[1].astype(int)}
    columns["y"] = pa.array(np.where(lost, np.nan, z[0]), mask=lost & (gap == "null"))
    data, formula = pa.table(columns | {"w": rng.random(rows) + 0.5}), "y ~ . - w"
    centred = z[:, ~lost] - z[:, ~lost][:, :1]
    for weights in (None, "w"):
        fit = sr.ols("y ~ ." if weights else formula, data, weights=weights)
        own = data["w"].to_numpy()[~lost] if weights else None
        covariance = np.cov(centred, aweights=own)
        assert fit.nobs == np.count_nonzero(~lost)
        assert_allclose(fit.coef[1:], np.linalg.solve(covariance[1:, 1:], covariance[0, 1:]), 1e-8)
        flags = fit.predict(data, flag_extrapolation=True)["extrapolated"]
        assert np.array_equal(flags, lost)


@pytest.mark.parametrize("term", ["x:z", "decimal", "large"])
@pytest.mark.parametrize("where", [None, "i >= 500"])
def test_columns_with_low_parts_in_whole_tiles_after_masked_ones(term, where):
    x, z, noise = np.random.default_rng(0).normal(size=(3, 20_000))
    i, cents = np.arange(len(x)), np.round(100 * x * z).astype(np.int32)
    columns = {"x": x, "z": z, "i": i, "large": cents.astype(np.int64) + 2**60}
    columns["decimal"] = pa.array(cents).cast(pa.decimal128(14, 2))
    fit = sr.ols(
        f"y ~ {term}",
        pa.table(columns | {"y": pa.array(x * z + noise, mask=i == 9_000)}),
        where=where,
    )
    used = (i != 9_000) & (i >= 500 * bool(where))
    slope, _ = np.polyfit((x * z if term == "x:z" else cents)[used], (x * z + noise)[used], 1)
    assert fit.coef[1] == pytest.approx(slope, 1e-12)


@pytest.mark.parametrize("scale", [1.0, 1e-320, 1e300])
def test_the_logs_of_weights(scale):
    rng = np.random.default_rng(0)
    weights, keep = scale * rng.lognormal(2, size=1500), rng.random(1500) < 0.9
    weights[~keep] = np.nan
    assert sum_of_logs(weights, keep) == pytest.approx(math.fsum(np.log(weights[keep])), 1e-14)


@pytest.mark.parametrize("rest", ["+ C(g) + C(h)", "+ C(h) | g", "| g + h"])
@pytest.mark.parametrize("rows", LENGTHS[6:])
def test_categories_and_effects(rest, rows):
    data = sliced(rows, 5, nulls=True)
    fit = sr.ols(f"y ~ x {rest}", data, vcov="HC0", weights="w")
    assert_allclose(fit["x"][1:3], by_numpy(data, "g", "h", weights="w")[:2], 1e-8)


@pytest.mark.parametrize("rows", LENGTHS[4:])
def test_groups_and_clusters(rows):
    data = sliced(rows, 3)
    slopes = sr.ols_by("y ~ x", data, "g").tidy()["estimate"].to_numpy()[1::2]
    groups = [data.filter(data["g"].to_numpy() == g) for g in (0, 1)]
    assert_allclose(slopes, [by_numpy(group)[0] for group in groups], 1e-9)
    fit = sr.ols("y ~ x", data, vcov=sr.Cluster("w"))  # Each row is a cluster.
    assert fit["x"].stderr == pytest.approx(by_numpy(data)[1] * np.sqrt(rows / (rows - 2)))


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + C(g)", "y ~ x | g", "y ~ I(x + 1)"])
def test_no_rows_and_one_row(formula):
    data = sliced(40, 2)
    state, fit = sr.Accumulator(formula), sr.ols(formula, data)
    for row in range(40):
        state.update(data.slice(row, 0)).update(data.slice(row, 1))
    assert_allclose(state.finalize().coef, fit.coef, 1e-12)
    assert len(fit.predict(data.slice(7, 0))["fitted"]) == 0
    assert fit.predict(data.slice(7, 1))["fitted"] == pytest.approx(fit.predict(data)["fitted"][7])


def test_a_view_keeps_its_memory_alive():
    values = np.ones((3, 5))
    references = sys.getrefcount(values)
    view = view_of_matrix(values, np.ones(5, bool))
    assert sys.getrefcount(values) > references
    del view
    assert sys.getrefcount(values) == references


def test_what_would_lead_a_kernel_astray_is_stopped():
    data, view = sliced(8, 0).select(["y"]), view_of_matrix(np.ones((2, 5)), np.ones(5, bool))
    for call, words in (
        (lambda: float_inputs(1).point_at_arrow(data, [3]), "stride"),
        (lambda: float_inputs(2).point_at_arrow(data), "lacks a column"),
        (lambda: view_of_matrix(np.ones((2, 5)), np.ones(6, bool)), "Lengths"),
        (lambda: reweighted(view, np.ones(4)), "Lengths"),
    ):
        with pytest.raises(AssertionError, match=words):
            call()
