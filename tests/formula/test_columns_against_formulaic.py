"""Terms, codings and names, turned into a whole design and compared with formulaic's."""

import itertools
import random

import formulaic
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamreg.design.design import spline_basis
from streamreg.design.expressions import evaluate
from streamreg.formula import Category, ColumnSummary, Spline, coded_terms, parse

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {name: rng.random(60) + 0.1 for name in ["y", "x", "z", "w", "my x", "p.q", "class"]}
    | {
        name: rng.choice(list(levels), 60)
        for name, levels in [("a", "pqr"), ("b", "uv"), ("c", "klm")]
    }
    | {"i": rng.integers(1, 4, 60), "flag": rng.random(60) > 0.5}
)
BATCH = pa.RecordBatch.from_pandas(FRAME)


def values_of(expression):
    return evaluate(expression, BATCH).values.to_numpy(zero_copy_only=False)


def summarize(pending):
    x = values_of(pending.expression)
    quantiles = np.quantile(x, pending.probabilities)
    return ColumnSummary(x.mean(), x.std(ddof=1), x.min(), x.max(), quantiles)


def is_categorical(factor):
    return isinstance(factor.transform, Category) or values_of(factor.expression).dtype == object


def columns_of(factor, reduced):
    values = values_of(factor.expression)
    if is_categorical(factor):
        mark = "T." if reduced else ""
        columns = [(f"{factor.name}[{mark}{v}]", values == v) for v in np.unique(values)]
    else:
        is_spline = isinstance(factor.transform, Spline)
        rows = spline_basis(factor.transform, values) if is_spline else [values]
        columns = list(zip(factor.column_names, rows, strict=True))
    return columns[reduced:]


def design(text):
    model = parse(text).expand(list(FRAME))
    while model.pending:
        model = model.freeze({pending: summarize(pending) for pending in model.pending})
    columns = [("Intercept", np.ones(len(FRAME)))] if model.intercept else []
    categorical = set(filter(is_categorical, model.factors))
    for block in coded_terms(model.terms, model.intercept, categorical):
        choices = [columns_of(factor, factor in block.reduced) for factor in block.factors]
        for backwards in itertools.product(*reversed(choices)):
            names, values = zip(*reversed(backwards), strict=True)
            columns.append((":".join(names), np.prod(values, axis=0)))
    return columns


def check(text):
    expected, found = formulaic.model_matrix(text, FRAME).rhs, design(text)
    assert [name for name, _ in found] == list(expected.columns), text
    for name, values in found:
        np.testing.assert_allclose(values, expected[name].astype(float), atol=1e-12, err_msg=text)


@pytest.mark.parametrize("intercept", ["", " - 1"])
@pytest.mark.parametrize(
    "terms",
    [
        ".",
        ". - x - a",
        "a*b*c",
        "a:b:c",
        "a:b:c + a",
        "a:b + b:c + a:c",
        "x:a + a",
        "a/b/x",
        "(a + b)/x",
        "x %in% a",
        "(a + b + x)**2",
        "(a + b + c + x)^3 - a:b",
        "z:x + x:z",
        "x - x + x + -z",
        "0 + x + 1",
        "x - 0",
        "flag*x + C(flag):z + I(x>.5) + C(i)",
        "`my x`*z + log(`my x`) + p.q + class",
        "I(x**2) + I( x+1e3 ) + I((x*1.50)+z) + np.log(x) + I(-x) + I((x-z)/(x+z))",
        'I((x>0.5)&(z<0.5)) + I((x>0.5)|(z<0.5)) + I(a=="q") + I(i%2) + I(i//2)',
        "center(x) + scale(z) + scale(log(w)):a + I(center(x)**2) + scale(x,center=1,scale=2)",
        "bs(x) + bs(z, df=6) + bs(w,df=4,degree=1)",
        "bs(scale(x), df=4)*a",
        "b:bs(x, knots=[0.4,0.7], lower_bound=0, upper_bound=2)",
        "bs(x, df=5, include_intercept=True) + bs(z, df=4, include_intercept=True):b",
        "bs(x, df=3, degree=0)",
    ],
)
def test_chosen_formulas(terms, intercept):
    check(f"y ~ {terms}{intercept}")


def random_terms(chance, depth):
    """No part is crossed with nothing but itself, which would be refused."""
    if depth == 0:
        return chance.choice(["a", "b", "c", "C(i)", "x", "z"])
    parts = dict.fromkeys(random_terms(chance, depth - 1) for _ in range(chance.randint(1, 3)))
    text, *others = parts
    for other in others:
        text += chance.choice([" + ", " + ", ":", ":", "*", "/"]) + other
    return chance.choice(["{}", "({})", "({})**2" if " + " in text else "{}"]).format(text)


@pytest.mark.parametrize("seed", range(60))
def test_random_formulas(seed):
    chance = random.Random(seed)
    check(f"y ~ {random_terms(chance, 2)}{chance.choice(['', ' - 1', ' - a', ' - a:b - 1'])}")
