"""NIST's certified problems, to within half a digit of what float64 data allows."""

import numpy as np
import pyarrow as pa
import pytest

import streamreg as sr
from benchmarks.nist_problems import load_problems
from tests.support.feeding import merged_at_random, updated

NAMES = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NAMES += [f"Wampler{number}" for number in range(1, 6)]


@pytest.fixture(scope="module")
def problems(reference):
    return load_problems(reference / "nist")


def fits(formula, table):
    rng = np.random.default_rng(0)
    yield sr.ols(formula, table)
    yield updated(formula, table.to_batches(1)).finalize()
    for count in (2, 5, 12):
        shuffled = table.take(rng.permutation(len(table)))
        yield merged_at_random(formula, shuffled, rng, count).finalize()


@pytest.mark.parametrize("name", NAMES)
def test_every_way_of_feeding_reaches_the_ceiling(problems, name):
    problem = problems[name]
    for fit in fits(problem.formula, pa.table(problem.columns)):
        assert not fit.aliased
        digits = problem.digits(fit.coef, fit.stderr, fit.sigma)
        assert (np.array(digits) >= np.array(problem.ceiling()) - 0.5).all(), digits


def test_filip_through_poly(problems):
    problem = problems["Filip"]
    for fit in fits("y ~ poly(x, 10)", pa.table(problem.columns)):
        assert min(problem.digits(fit.coef, fit.stderr, fit.sigma)) >= 10
