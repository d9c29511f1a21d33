"""Every way that Arrow stores a number."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import streamreg as sr
from tests.support import exact
from tests.support.feeding import assert_close, assert_same_fit, updated

INTEGERS = [pa.type_for_alias(f"{u}int{bits}") for u in ("", "u") for bits in (8, 16, 32, 64)]
DECIMALS = [pa.decimal32(7, 2), pa.decimal64(12, 3), pa.decimal128(20, 0), pa.decimal128(38, 25)]
DECIMALS += [pa.decimal256(30, 4), pa.decimal256(60, 10)]
NUMBERS = [*INTEGERS, pa.float16(), pa.float32(), pa.float64(), *DECIMALS]
TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
TIMES = [
    *((make(unit), ticks) for make in (pa.timestamp, pa.duration) for unit, ticks in TICKS.items()),
    *((pa.time32(unit), TICKS[unit]) for unit in ("s", "ms")),
    *((pa.time64(unit), TICKS[unit]) for unit in ("us", "ns")),
    (pa.timestamp("ms", "Asia/Tokyo"), 1000),
    (pa.date32(), 1),
    (pa.date64(), 86_400_000),
]

rng = np.random.default_rng(0)
X, MISSING = rng.integers(0, 120, 1300), rng.random(1300) < 0.2
Y = X + rng.normal(size=1300)


def stored_as(stored, ticks):
    if pa.types.is_decimal(stored):
        return pa.array([Decimal(int(x)) for x in X], stored, mask=MISSING)
    if pa.types.is_temporal(stored):
        return pa.array((X * ticks).astype(f"i{stored.byte_width}"), mask=MISSING).view(stored)
    return pa.array(X.astype(stored.to_pandas_dtype()), mask=MISSING)


def assert_fits(formula, x, values, rows=slice(None)):
    fit = sr.ols(formula, pa.table({"x": x, "y": Y[rows]}))
    kept = ~MISSING[rows]
    expected = exact.solve([np.ones(kept.sum()), values[rows][kept]], Y[rows][kept])
    assert min(expected.digits(fit)) > 12
    assert (fit.nobs, fit.n_dropped) == (kept.sum(), (~kept).sum())
    assert (np.isnan(fit.residuals()["residual"]) == ~kept).all()


@pytest.mark.parametrize(("stored", "ticks"), [*((each, 1) for each in NUMBERS), *TIMES], ids=str)
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ I(x * 1)"])
def test_plain_sliced_chunked_and_encoded(formula, stored, ticks):
    x = stored_as(stored, ticks)
    encoded = pa.DictionaryArray.from_arrays(np.arange(1300, dtype=np.int16)[::-1], x[::-1])
    for column in (x, pa.chunked_array([x[:3], x[3:3], x[3:700], x[700:]]), encoded):
        assert_fits(formula, column, X)
    assert_fits(formula, x[13:1001], X, slice(13, 1001))


@pytest.mark.parametrize(
    "values", [X * 0.5, X, X.astype(np.float32), X > 60], ids=lambda v: v.dtype
)
def test_nulls_at_every_bit_offset(values):
    x = pa.array(values, mask=MISSING)
    for start in (*range(10), 63, 64, 65):
        assert_fits("y ~ x", x[start:], values, slice(start, None))


@pytest.mark.parametrize("hidden", [np.inf, np.nan, 1e308])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ poly(x, 1)", "y ~ I(x * 1)"])
def test_what_lies_under_a_null_is_ignored(formula, hidden):
    assert_fits(formula, pa.array(np.where(MISSING, hidden, X), mask=MISSING), X)


@pytest.mark.parametrize("stored", INTEGERS, ids=str)
def test_the_ends_of_each_integer_type(stored):
    limits = np.iinfo(stored.to_pandas_dtype())
    for first in (limits.min, limits.max - 9):
        x = pa.array(range(first, first + 10), stored)
        fit = sr.ols("y ~ x", pa.table({"x": x, "y": 2.0 * np.arange(10)}))
        assert_close(fit.coef, [-2 * first, 2], 1e-15, 1e-15)


def test_decimals_keep_digits_that_floats_lack():
    x = pa.array([Decimal(-(10**20)) + Decimal(i) / 100 for i in range(50)], pa.decimal128(30, 2))
    assert_close(sr.ols("y ~ x", pa.table({"x": x, "y": np.arange(50)})).coef[1], 100)


@pytest.mark.parametrize("term", ["t", "center(t)", "I(t - 1700000000)", "I(t - 1700000000.5)"])
def test_timestamps_keep_their_nanoseconds(term):
    steps = np.arange(0, 10**5, 1001)
    t = pa.array(1_700_000_000_499_000_000 + steps, pa.timestamp("ns"))
    fit = sr.ols(f"y ~ {term}", pa.table({"t": t, "y": steps}))
    assert_close(fit.coef[1], 1e9, 1e-11)


def test_the_unit_of_time_is_stated_and_may_differ_between_batches():
    whole = pa.table({"t": pa.array(1_700_000_000 + X, pa.timestamp("s")), "y": Y})
    batches = [
        whole.slice(325 * i, 325).cast(pa.schema({"t": pa.timestamp(unit), "y": pa.float64()}))
        for i, unit in enumerate(TICKS)
    ]
    fit = updated("y ~ t", batches).finalize()
    assert_same_fit(fit, sr.ols("y ~ t", {"t": 1_700_000_000 + X, "y": Y}))
    assert "seconds since 1970" in fit.summary()


@pytest.mark.parametrize("kind", [pa.time64("ns"), pa.timestamp("ns"), pa.duration("ns")])
def test_levels_a_nanosecond_apart_stay_distinct(kind):
    levels = pa.array([1000, 999, 998] * 2).cast(kind)
    fit = sr.ols("y ~ C(t)", {"t": levels, "y": [7.0, 3.0, 0.0, 9.0, 5.0, 2.0]})
    assert fit.coef == pytest.approx([1, 3, 7])
