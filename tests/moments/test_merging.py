"""Any split, order and merge tree gives the same fit."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamreg as sr
from tests.sources.reading import partitions
from tests.support.feeding import assert_close, assert_same_fit, merged_at_random, pieces, updated

FORMULAS = ["y ~ x + z", "y ~ x*z - 1", "y ~ g*x + C(k)", "y ~ g:C(k) + poly(z, 2) + offset(x)"]
OPTIONS = [{}, {"weights": "w"}, {"freq_weights": "k"}, {"where": "x > -1 and g != 'a'"}]


def random_table(rng, rows):
    x, z, noise = rng.normal(size=(3, rows))
    x, z = np.sort(x), z * 10.0 ** rng.integers(-3, 4) + 10.0 ** rng.integers(0, 4)
    return pa.table(
        {
            "x": pa.array(x, mask=rng.random(rows) < 0.05),
            "z": np.where(rng.random(rows) < 0.05, np.nan, z),
            "g": pa.array(np.sort(rng.choice(list("abcd"), rows))[::-1], mask=noise > 2),
            "k": rng.integers(0, 3, rows),
            "w": np.exp(3 * rng.normal(size=rows)),
            "y": 5 + x + z + noise,
        }
    )


@pytest.mark.parametrize("seed", range(32))
def test_splits_orders_and_trees(seed):
    rng = np.random.default_rng(seed)
    formula, options = FORMULAS[seed % 4], OPTIONS[seed // 4 % 4]
    table = random_table(rng, 30_000 if seed >= 16 else 150)
    expected = sr.ols(formula, table, **options)
    shuffled = table.take(rng.permutation(len(table)))
    for state in (
        updated(formula, pieces(table, rng, 6)[::-1], **options),
        merged_at_random(formula, table, rng, 9, **options),
        merged_at_random(formula, shuffled, rng, 3, **options),
    ):
        assert_same_fit(state.finalize(), expected, 1e-9)
        assert state.finalize().n_dropped == expected.n_dropped


@pytest.mark.parametrize("vcov", ["classical", "HC3", sr.Cluster("g", "k"), sr.NeweyWest(4)])
def test_any_number_of_threads_gives_the_same_bits(tmp_path, monkeypatch, vcov):
    monkeypatch.setattr("streamreg.sources.files.source.SMALL_FILE_BYTES", 0)
    monkeypatch.setattr("streamreg.sources.sizes.PARTITION_ROWS", 6_000)
    path = tmp_path / "data.parquet"
    pq.write_table(random_table(np.random.default_rng(0), 26_000), path, row_group_size=6_000)
    assert len(partitions(path, "x")) == 5
    for formula in FORMULAS[::2]:
        one, *others = (sr.ols(formula, path, threads=n, vcov=vcov).to_dict() for n in (1, 2, 5))
        assert others == [one, one]


@pytest.mark.parametrize("count", [1, 2, 3, 6, 7, 15, 31, 135])
@pytest.mark.parametrize("rows", [601, 5_003])
def test_many_columns_against_numpy(count, rows):
    rng = np.random.default_rng(count)
    x, y = rng.normal(size=(rows, count)) + 3, rng.normal(size=rows)
    design, state = np.column_stack([np.ones(rows), x]), sr.Accumulator("y ~ .").update((x, y))
    assert (state.n, state.names[:2]) == (rows, ["Intercept", "x0"])
    assert_close(state.xtx, design.T @ design, 1e-12)
    assert_close(state.xty, design.T @ y, atol=1e-10)
    assert_close(state.yty, y @ y)
    assert_close(state.finalize().coef, np.linalg.lstsq(design, y, rcond=None)[0], atol=1e-12)


def test_merging_and_finalizing_change_nothing():
    first, second = pieces(random_table(np.random.default_rng(1), 200), np.random.default_rng(1), 2)
    a, b = updated("y ~ x*g", [first]), updated("y ~ g*x", [second])
    before = a.finalize().to_dict(), b.finalize().to_dict()
    assert_same_fit(sum([a, b]).finalize(), sr.ols("y ~ x*g", pa.concat_tables([first, second])))
    assert (a.finalize().to_dict(), b.finalize().to_dict()) == before
    fit = a.finalize()
    a.update(second)
    assert fit.to_dict() == before[0]


@pytest.mark.parametrize(
    "formula",
    [
        *("y ~ 1", "y ~ x", "y ~ z + x - 1", "y ~ g", "y ~ g - 1", "y ~ g:x", "y ~ g/x", "x ~ z"),
        *("y ~ C(k) + g", "y ~ g:C(k)", "y ~ g*x + z", "z ~ y + C(k)"),
    ],
)
def test_a_sub_model_is_the_fit_on_the_same_rows(formula):
    table = random_table(np.random.default_rng(2), 300)
    state = sr.Accumulator("y ~ g*x + z + g*C(k)", weights="w").update(table)
    complete = "not (is_null(x) or is_null(z) or is_null(g))"
    fit, expected = state.finalize(formula), sr.ols(formula, table, weights="w", where=complete)
    assert_same_fit(fit, expected)
    assert_close(fit.with_vcov("HC3", table).stderr, expected.with_vcov("HC3").stderr)
    new = table.drop_null().select(expected.solution.problem.model.columns[1:] or ["k"])
    predictions = [
        each.predict(new, "prediction", flag_extrapolation=True) for each in (fit, expected)
    ]
    for name in ("fitted", "lower", "extrapolated"):
        assert_close(*(each[name] for each in predictions))


def test_a_sub_model_predicts_for_a_combination_that_was_never_seen():
    data = {"p": list("aabbaa"), "q": list("uvuuvu"), "y": [1.0, 2, 4, 8, 16, 32]}
    fit, new = (
        sr.Accumulator("y ~ p*q").update(data).finalize("y ~ p + q"),
        {"p": ["b"], "q": ["v"]},
    )
    assert_close(fit.predict(new)["fitted"], [fit.coef.sum()])
