"""Fitting again with weights that follow the last fit, as an iterative estimator does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.errors import DataError
from streamreg.solve import Problem, RowModel, Solution
from tests.support.panels import unbalanced

PANEL = unbalanced()


def reweighed(fit, weights_of):
    row_model = RowModel.of(fit.solution)

    def reweigh(batch):
        batch.weigh(weights_of(row_model.fork().apply(batch).residual), "the new weight")

    problem = Problem.read(fit.solution.design, fit.source, fit.runner, reweigh)
    return sr.Fit(Solution.of(problem), (), fit.source)


def cauchy(residual):
    return 1 / (1 + residual**2)


@pytest.mark.parametrize("formula", ["y ~ x + kind", "y ~ x | worker", "y ~ x | worker + firm"])
def test_new_weights_act_as_a_column_of_them_does(formula):
    first = sr.ols(formula, PANEL)
    weighted = PANEL.assign(new=cauchy(first.residuals()["residual"]))
    expected = sr.ols(formula, weighted, weights="new", vcov="HC1")
    found = reweighed(first, cauchy).with_vcov("HC1")
    assert found.nobs == expected.nobs
    assert_allclose([found.coef, found.stderr], [expected.coef, expected.stderr], 1e-9)


def test_new_weights_are_checked():
    with pytest.raises(DataError, match="not negative, but the new weight is -"):
        reweighed(sr.ols("y ~ x", PANEL), np.negative)
