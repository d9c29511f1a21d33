"""Keys are numbered as a dict would number them, whichever way the table finds them."""

import pickle

import numpy as np
import pytest

from streamreg.design.key_table import KeyTable

LIMITS = np.iinfo(np.int64)
DRAWS = {
    "dense": lambda rng, n: rng.integers(3000, size=(n, 1)),
    "offset": lambda rng, n: rng.integers(3000, size=(n, 1)) - 10**15,
    "rising": lambda rng, n: np.sort(rng.integers(20_000, size=(n, 1)), axis=0),
    "scattered": lambda rng, n: rng.integers(5000, size=(n, 1)) * 0x2545_F491_4F6C_DD1D,
    "least": lambda rng, n: LIMITS.min + rng.integers(9, size=(n, 1)),
    "greatest": lambda rng, n: LIMITS.max - rng.integers(9, size=(n, 1)),
    "two words": lambda rng, n: rng.integers(40, size=(n, 2)),
}


@pytest.mark.parametrize("first", DRAWS)
@pytest.mark.parametrize("later", DRAWS)
def test_keys_are_numbered_in_order_of_arrival(first, later):
    rng, table, expected = np.random.default_rng(0), KeyTable(), {}
    for kind, rows in [(first, 1), (first, 3000), (later, 700), (first, 50), (later, 3000)]:
        keys, keep = DRAWS[kind](rng, rows), rng.random(rows) < 0.9
        pairs, codes = [(*key, 0)[:2] for key in keys.tolist()], np.empty(rows, np.int32)
        table.find(keys, keep, codes)
        assert codes.tolist() == [expected.get(p, -1) * k for p, k in zip(pairs, keep, strict=True)]
        known = len(expected)
        firsts = table.add(keys, keep, codes)
        kept = [pair for pair, is_kept in zip(pairs, keep, strict=True) if is_kept]
        assert codes[keep].tolist() == [expected.setdefault(pair, len(expected)) for pair in kept]
        assert not codes[~keep].any()
        assert codes[firsts].tolist() == list(range(known, len(expected)))
        table = pickle.loads(pickle.dumps(table)) if rows == 700 else table.copy()
    assert list(map(tuple, table.keys.tolist())) == list(expected)
