import itertools
import math
import operator
import subprocess
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamreg.design.expressions import evaluate, result_type
from streamreg.errors import DataError, ModelError, UnknownNameError
from streamreg.formula import parse, parse_expression

pytestmark = pytest.mark.filterwarnings("error")
INF, NAN = math.inf, math.nan


def run(text, **columns):
    return evaluate(parse_expression(text), pa.record_batch(columns))


def values(text, **columns):
    array = run(text, **columns).values
    array.validate(full=True)
    return [None if value != value else value for value in array.to_pylist()]


@pytest.mark.parametrize("encoded", [False, True])
@pytest.mark.parametrize(
    "dtype",
    [
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
        *("float16", "float32", "float64"),
        *(pa.decimal32(7, 2), pa.decimal64(12, 0), pa.decimal128(20, 3), pa.decimal256(60, 30)),
    ],
    ids=str,
)
def test_every_numeric_type_sliced(dtype, encoded):
    array = pa.array([9] * 11 + [100, None, 3]).cast(pa.string())
    array = array.cast(pa.float64()).cast(dtype) if dtype == "float16" else array.cast(dtype)
    if encoded:
        array = pa.DictionaryArray.from_arrays(pa.array(range(14), pa.int8()), array)
    assert values("x * x - 10 + x / 2", x=array[11:]) == [10040, None, 0.5]
    assert values("x in [3, 4]", x=array[11:]) == [False, None, True]
    assert values("x in []", x=array[11:]) == [False, None, False]
    assert values("log(x % 2)", x=array[:0]) == []


@pytest.mark.parametrize("name", ["log", "log1p", "log2", "log10", "exp", "sqrt", "sin", "cos"])
def test_maths(name):
    expected = [getattr(math, name)(x) for x in (0.25, 7.0)]
    assert values(f"np.{name}(abs(x))", x=pa.array([-0.25, 7], pa.float32())) == pytest.approx(
        expected, rel=1e-15
    )


@pytest.mark.parametrize("types", list(itertools.product(["int64", "uint64"], repeat=2)))
@pytest.mark.parametrize(
    ("symbol", "apply"),
    [
        ("+", operator.add),
        ("-", operator.sub),
        ("*", operator.mul),
        ("//", operator.floordiv),
        ("%", operator.mod),
        ("<", operator.lt),
        ("==", operator.eq),
    ],
)
def test_integers_are_exact_where_the_result_fits(symbol, apply, types):
    edges = [1, 7, 3037000500, 2**53 + 1, 2**62, 2**63 - 1]
    pool = {"int64": [*edges, -1, -7, -(2**63)], "uint64": [*edges, 2**63, 2**64 - 1]}
    for a, b in itertools.product(pool[types[0]], pool[types[1]]):
        (found,) = values(f"a {symbol} b", a=pa.array([a], types[0]), b=pa.array([b], types[1]))
        exact = apply(a, b)
        assert found == (exact if -(2**63) <= exact < 2**63 else pytest.approx(exact)), (a, b)


def test_an_overflow_leaves_other_rows_exact():
    big = 2**53 + 1
    assert values("x * 3 % 2", x=[big, 2**62])[0] == 1
    assert values(f"x * 3 == {big * 3}", x=[big, big - 1, 2**62]) == [True, False, False]
    assert values("abs(x) + -x", x=[-(2**63), 5]) == [2.0**64, 0]


@pytest.mark.parametrize("text", ["t - 1700000000000000000", "t - 1.7e18", "center(t, 1.7e18)"])
def test_an_origin_is_taken_before_rounding(text):
    assert values(text, t=[1_700_000_000_000_000_001]) == [1]


def test_decimals_equal_the_numbers_they_print_as():
    prices = [Decimal(cents) / 100 for cents in range(1990, 2100)]
    for extra in ([], [Decimal("1e25")]):
        array = pa.array(prices + extra, pa.decimal128(30, 2))
        assert values("x + 0", x=array) == [float(price) for price in prices + extra]


def test_leaving_the_domain_is_told_from_missing_and_infinite():
    x = [-1.0, 1.0, None, NAN, 0.0, -INF]
    assert values("log(x) + 1", x=x) == [None, 1, None, None, -INF, INF]
    assert run("log(x) > 1", x=x).out_of_domain.tolist() == [True] + [False] * 5
    assert run("log(x)", x=x[1:]).out_of_domain is None
    assert run("is_null(log(x))", x=x).out_of_domain is None
    assert run("x % z", x=[1, 1], z=[0, 2]).out_of_domain.tolist() == [True, False]
    assert values("x // z", x=[1, 0, 7], z=[0, 0, 2]) == [INF, None, 3]
    assert values("x ** 0", x=[NAN, None, 2.0]) == [None, None, 1]


@pytest.mark.parametrize("text", ["x - x", "0 * x", "sin(x)", "x % 2", "x / x", "0 * exp(z)"])
def test_infinity_never_becomes_a_missing_value(text):
    assert values(text, x=[INF], z=[1000]) == [INF]


def test_three_valued_logic():
    a, b = zip(*itertools.product([True, False, None], repeat=2), strict=True)
    left, right = pd.array(a, "boolean"), pd.array(b, "boolean")
    x = [NAN if value is None else float(value) for value in b]
    assert values("a and x > 0", a=a, x=x) == pa.array(left & right).to_pylist()
    assert values("!a | x", a=a, x=x) == pa.array(~left | right).to_pylist()
    assert values("a + a", a=[True, False]) == [2, 0]
    assert values("is_null(x)", x=[1.0, NAN, None]) == [False, True, True]


@pytest.mark.parametrize(
    "dtype", [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary("int32", "string")]
)
def test_text(dtype):
    g = pa.array(["z", "b", None, "é"], dtype)[1:]
    assert values("g == 'b'", g=g) == [True, None, False]
    assert values("'c' < g", g=g) == [False, None, True]
    assert values("g not in ['é', 'q']", g=g) == [True, None, False]
    assert values("g != h", g=g, h=["b", "b", "b"]) == [False, None, True]
    assert run("g", g=g).values.type == dtype


@pytest.mark.parametrize("text", ["log(x)", "x == 'a'", "year(x) > 1", "x in ['a']", "not x"])
@pytest.mark.parametrize("dtype", [pa.null(), pa.string(), pa.float64()])
def test_a_column_without_values_suits_everything(text, dtype):
    assert values(text, x=pa.nulls(2, dtype)) == [None, None]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_times_as_numbers_ignore_the_stored_unit(unit):
    def stored(seconds, kind):
        return pa.array(seconds, kind("s")).cast(kind(unit))

    t, d = stored([-86_401, None, 1_700_000_000], pa.timestamp), stored([90, 1, -2], pa.duration)
    assert values("t * 1", t=t) == [-86_401, None, 1_700_000_000]
    assert values("d / 60", d=d) == [1.5, 1 / 60, -1 / 30]
    assert values("t + d < '1970-01-01'", t=t, d=d) == [True, None, False]


def test_differences_of_times_are_exact():
    base = 1_700_000_000 * 10**9
    a, b = (pa.array([base + k], pa.timestamp("ns")) for k in (-1, 2))
    assert values("a - b", a=a, b=b) == [-3e-9]
    assert values("b - 1700000000", b=b) == [2e-9]
    assert values("b == '2023-11-14T22:13:20.000000002'", b=b) == [True]
    assert values("b > '2023-11-14T22:13:20Z'", b=b) == [True]


@pytest.mark.parametrize("dtype", [pa.date32(), pa.date64()])
def test_dates_count_days(dtype):
    d = pa.array([date(1970, 1, 11)], dtype)
    assert values("d + 0", d=d) == [10]
    assert values("d - '1970-01-04'", d=d) == [7]
    assert values("d in ['1970-01-11']", d=d) == [True]
    assert values("d < t", d=d, t=[datetime(1970, 1, 11, 0, 0, 1)]) == [True]


def test_times_of_day():
    assert values("c > '09:30' and hour(c) == 9", c=[time(9, 31), time(9, 29)]) == [True, False]


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York", "+05:30"])
@pytest.mark.parametrize(
    "part", ["year", "quarter", "month", "day", "weekday", "dayofyear", "hour", "minute", "second"]
)
def test_date_parts_equal_those_of_pandas(part, zone):
    ticks = np.random.default_rng(0).integers(-(10**12), 2 * 10**12, 300)
    t = pa.array(ticks, pa.timestamp("ms", zone))
    in_pandas = {"weekday": "day_of_week", "dayofyear": "day_of_year"}.get(part, part)
    assert values(f"{part}(t)", t=t) == getattr(t.to_pandas().dt, in_pandas).tolist()


def test_text_without_an_offset_is_in_the_zone_of_the_column():
    t = pa.array([datetime(2024, 7, 1, 4, tzinfo=UTC).astimezone(ZoneInfo("America/New_York"))])
    assert values("t == '2024-07-01' and t == '2024-07-01T06:00+02:00'", t=t) == [True]


SCHEMA = pa.schema(
    {"x": "float32", "i": "int8", "t": pa.timestamp("ms", "Europe/Paris"), "l": pa.list_(pa.int8())}
    | {"g": pa.dictionary("int8", "string"), "m": pa.decimal128(9, 2)}
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x", "float"),
        ("i * i", "int64"),
        ("i / i + m", "double"),
        ("t - t", "double"),
        ("hour(t)", "int64"),
        ("g == 'a' or g == g or g in ['b'] or is_null(l)", "bool"),
        ("scale(i)", "double"),
        ("2", "int64"),
    ],
)
def test_result_types(text, expected):
    expression = parse(f"y ~ I({text})").expand(()).terms[0].factors[0].expression
    assert str(result_type(expression, SCHEMA)) == expected


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("1 + log(g)", DataError, r"log\(g\): it needs a number, not text"),
        ("g > 1", DataError, "compares text with a number"),
        ("i in ['a']", DataError, "compares a number with text"),
        ("year(i)", DataError, "needs a date"),
        ("t > 'soon'", DataError, "not an ISO time"),
        ("t + t", DataError, "no meaning"),
        ("not g", DataError, "needs a condition"),
        ("l + 1", DataError, "type list"),
        ("'x'", DataError, "backticks"),
        ("log(X)", UnknownNameError, "Did you mean 'x'"),
    ],
)
def test_unsuitable_types(text, error, message):
    with pytest.raises(error, match=message):
        result_type(parse_expression(text), SCHEMA)


def test_constants_must_be_frozen_first():
    centered = parse("center(y) ~ x").expand(()).response.expression
    with pytest.raises(ModelError, match="not been found"):
        evaluate(centered, pa.record_batch({"y": [1.0]}))


def test_numeric_expressions_import_nothing_slow():
    script = """
import sys, pyarrow as pa
from streamreg.design.expressions import evaluate, result_type
from streamreg.formula import parse_expression
x = pa.Array.from_buffers(pa.int8(), 2, [None, pa.py_buffer(b"12")])
batch, expression = pa.RecordBatch.from_arrays([x], ["x"]), parse_expression("log(x + 1) > 0")
result_type(expression, batch.schema), evaluate(expression, batch)
assert not {"pandas", "pyarrow.compute"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
