import math
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamreg.design.bounds import may_match
from streamreg.design.expressions import evaluate
from streamreg.formula import parse_expression

BOUNDS = {
    "x": (0.0, 10.0),
    "id": (2**53, 2**53),
    "g": ("b", "d"),
    "flag": (False, False),
    "price": (Decimal("0.10"), Decimal("19.99")),
    "day": (date(2024, 1, 1), date(2024, 1, 31)),
    "t": (datetime(2024, 3, 1), datetime(2024, 4, 1)),
    "utc": (datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 2, 1, tzinfo=UTC)),
    "broken": (math.nan, math.nan),
    "empty": (None, None),
}
RULED_OUT = """x > 10; 0 > x; x == 11; not x <= 10; 20 < x < 30; x in [-1, 12]; x > 10 or g == 'a'
    x > 10 and other == 1; id != 9007199254740992; id == 9007199254740993; g >= 'e'; flag
    price > 19.99; day >= '2024-02-01'; t < '2024-03-01'; year(t) == 2023; day > t
    utc > '2024-02-03'; utc > '2024-02-01T00:00:01Z'; id not in [9007199254740992]"""
POSSIBLE = """x >= 10; x != 5; x > 10 or other == 1; is_null(x); not flag; log(x) > 99; g > 1
    price == 19.99; broken > 1; empty > 1; utc > '2024-02-01 10:00'; year(utc) == 2023
    t > '2024-04-01'; t > 'soon'; t > 5"""


@pytest.mark.parametrize(("filters", "expected"), [(RULED_OUT, False), (POSSIBLE, True)])
def test_chosen_filters(filters, expected):
    for text in filters.replace("\n", ";").split(";"):
        assert may_match(parse_expression(text), BOUNDS) is expected, text


def random_filter(chance, depth):
    if depth:
        left, right = (random_filter(chance, chance.randrange(depth)) for _ in range(2))
        return chance.choice(["({} and {})", "({} or {})", "not ({} or {})"]).format(left, right)
    column, constants = chance.choice(
        [
            ("x", ["0.1", "0.5", "1", "i"]),
            ("i", ["0", "1.5", "2"]),
            ("g", ["'a'", "'b'", "'é'"]),
            ("t", ["'2024-01-01'", "'2023-12-31T20:00Z'", "'2024-01-01 09:00'"]),
            ("year(t)", ["2023", "2024"]),
        ]
    )
    return (
        f"{column} {chance.choice(['<', '<=', '>', '>=', '==', '!='])} {chance.choice(constants)}"
    )


def test_a_row_group_with_a_match_is_never_ruled_out(tmp_path):
    chance = random.Random(0)
    times = [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(hours=h) for h in (-60, -9, -4, 0, 60)]
    pools = {
        "x": ([0.1, 0.5, 1.0, math.nan], pa.float32()),
        "i": ([0, 1, 2], pa.int8()),
        "g": (["a", "b", "é", "z"], pa.string()),
        "t": (times, pa.timestamp("us", "Asia/Tokyo")),
    }
    table = pa.table(
        {n: pa.array(chance.choices([*pool, None], k=40), t) for n, (pool, t) in pools.items()}
    )
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=2)
    metadata = pq.read_metadata(tmp_path / "rows.parquet")
    filters = [parse_expression(random_filter(chance, chance.randrange(3))) for _ in range(200)]
    ruled_out = 0
    for index, batch in enumerate(table.to_batches(2)):
        statistics = {
            n: metadata.row_group(index).column(i).statistics for i, n in enumerate(pools)
        }
        bounds = {name: (s.min, s.max) for name, s in statistics.items() if s.has_min_max}
        for expression in filters:
            if not may_match(expression, bounds):
                assert not any(evaluate(expression, batch).values.to_pylist()), (expression, bounds)
                ruled_out += 1
    assert ruled_out > 500
