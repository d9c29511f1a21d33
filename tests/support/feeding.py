"""Ways to give the same rows to a model."""

import itertools

import numpy as np

import streamreg as sr


def pieces(table, rng, count):
    """Runs of rows, cut at random. Some may be empty."""
    cuts = [0, *sorted(rng.integers(0, len(table) + 1, count - 1).tolist()), len(table)]
    return [table.slice(start, stop - start) for start, stop in itertools.pairwise(cuts)]


def updated(formula, batches, **options):
    state = sr.Accumulator(formula, **options)
    for batch in batches:
        state.update(batch)
    return state


def merged_at_random(formula, table, rng, count, **options):
    """One state for each piece, joined in a random tree."""
    states = [updated(formula, [piece], **options) for piece in pieces(table, rng, count)]
    while len(states) > 1:
        first, second = (states.pop(rng.integers(len(states))) for _ in range(2))
        states.append(first + second)
    return states[0]


def assert_close(found, expected, rtol=1e-9, atol=0.0):
    """None, as JSON and Arrow have it, is the same as NaN."""
    np.testing.assert_allclose(np.array(found, float), np.array(expected, float), rtol, atol)


def assert_same_fit(found, expected, rtol=1e-11):
    assert (found.names, found.aliased) == (expected.names, expected.aliased)
    assert (found.nobs, found.df_resid) == (expected.nobs, expected.df_resid)
    for figure in ("coef", "stderr", "sse", "r2", "fvalue", "loglik", "bic"):
        assert_close(getattr(found, figure), getattr(expected, figure), rtol)
