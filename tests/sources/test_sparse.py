"""Sparse matrices, against the same numbers in dense ones."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.linear_model import LinearRegression

import streamreg as sr
from streamreg.diagnostics.densities import Densities
from streamreg.errors import DataError
from streamreg.results.row_results import RESIDUALS
from streamreg.sklearn import StreamingRegressor
from streamreg.solve import RowBlock
from streamreg.sources.sparse_matrices import SparseColumn

ROWS, WIDTH = 700, 12
_rng = np.random.default_rng(0)
DENSE = _rng.normal(size=(ROWS, WIDTH)) * (_rng.random((ROWS, WIDTH)) < 0.2)
DENSE[:, 3] = 1e6 + _rng.normal(size=ROWS)  # stored in every row, and far from zero
DENSE[:, 4] = _rng.random(ROWS) < 0.95
Y = 1e3 + DENSE @ _rng.normal(size=WIDTH) + _rng.normal(size=ROWS)
X = sparse.csr_array(DENSE)
MORE = {"y": Y, "w": _rng.integers(0, 4, ROWS), "g": _rng.integers(0, 9, ROWS)}
MORE |= {"z": _rng.normal(size=ROWS), "t": np.arange(ROWS)}
MORE |= {"h": _rng.integers(0, 5, ROWS), "firm": np.minimum(_rng.geometric(0.08, ROWS), 60)}
PLAIN, WEIGHTED, COUNTED = {}, {"weights": "w"}, {"freq_weights": "w"}


def limit_dense(monkeypatch, most):
    original = sparse.csr_array.toarray

    def toarray(matrix, **options):
        assert min(matrix.shape) <= most
        return original(matrix, **options)

    monkeypatch.setattr(sparse.csr_array, "toarray", toarray)


@pytest.fixture
def never_dense(monkeypatch):
    """But for one row, which tells the type, or one column."""
    limit_dense(monkeypatch, 1)


@pytest.fixture
def never_cut_dense(monkeypatch):
    """A pass may still make some rows dense, as it does those whose terms cancel."""
    original = SparseColumn.__getitem__

    def cut(column, rows):
        found = original(column, rows)
        assert len(found) < 2
        return found

    monkeypatch.setattr(SparseColumn, "__getitem__", cut)


def both(**others):
    return [{"x": matrix, **MORE, **others} for matrix in (X, DENSE)]


BOTH = both()


def assert_same(fit, expected):
    assert (fit.names, fit.nobs, fit.n_dropped) == (
        expected.names,
        expected.nobs,
        expected.n_dropped,
    )
    assert_allclose([fit.coef, fit.stderr], [expected.coef, expected.stderr], rtol=1e-8)


def assert_same_rows(rows, expected):
    assert_allclose(rows.to_pandas().astype(float), expected.to_pandas().astype(float), 1e-7, 1e-9)


def test_against_lapack(never_dense):
    centred = DENSE - DENSE.mean(axis=0)
    expected = np.linalg.lstsq(centred, Y - Y.mean())[0]
    assert_allclose(sr.ols("y ~ .", (X, Y)).coef[1:], expected, rtol=1e-9)


@pytest.mark.parametrize("weights", [PLAIN, WEIGHTED, COUNTED], ids=str)
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 0 + x + log(w + 1)", "y ~ x + C(g) * z"])
def test_every_pass(formula, weights, never_dense):
    fit, expected = (sr.ols(formula, data, where="z < 1.5", **weights) for data in BOTH)
    assert_same(fit, expected)
    kinds = [
        "HC1",
        "HC3",
        sr.Cluster("t", "w"),
        sr.Cluster("w", kind="CR3"),
        sr.DriscollKraay(2, time="t"),
    ]
    for vcov in kinds + [sr.NeweyWest(2)] * ("freq_weights" not in weights):
        assert_same(fit.with_vcov(vcov), expected.with_vcov(vcov))
    assert_same_rows(*(each.residuals(columns=RESIDUALS, keep="t") for each in (fit, expected)))
    assert_same_rows(fit.predict(BOTH[0], "prediction"), expected.predict(BOTH[1], "prediction"))
    assert_same_rows(expected.predict(BOTH[0]), fit.predict(BOTH[1]))
    assert_allclose(fit.score(BOTH[0]).mae, expected.score(BOTH[1]).mae)


@pytest.mark.parametrize(
    ("effects", "weights"),
    [
        ("firm", PLAIN),
        ("firm", COUNTED),
        ("firm + g", WEIGHTED),
        ("g^h + firm + w", PLAIN),
        ("g[z]", WEIGHTED),
        ("g[[z]]", PLAIN),
        ("h + g[z]", COUNTED),
    ],
    ids=str,
)
def test_fixed_effects(effects, weights, never_cut_dense):
    formula = f"y ~ x + C(t % 3) | {effects}"
    if effects == "g[[z]]":  # With no constant, it would be all but collinear with the slopes.
        formula = formula.replace("x", "x - x[3]")
    fit, expected = (sr.ols(formula, data, where="z < 1.5", **weights) for data in BOTH)
    assert_same(fit, expected)
    has_leverage = "+" not in effects
    kinds = ["HC1", sr.Cluster("g"), sr.Cluster("firm", "h"), sr.Cluster("h", kind="CR3")]
    for vcov in [*kinds, sr.DriscollKraay(2, time="t")] + ["HC3"] * has_leverage:
        assert_same(fit.with_vcov(vcov), expected.with_vcov(vcov))
    columns = RESIDUALS if has_leverage else ["fitted", "residual"]
    assert_same_rows(*(each.residuals(columns=columns) for each in (fit, expected)))
    assert_same_rows(
        *(e.predict(d, unseen="null") for e, d in zip((fit, expected), BOTH, strict=True))
    )
    assert_allclose(
        *(e.score(d, unseen="null").mae for e, d in zip((fit, expected), BOTH, strict=True))
    )


@pytest.mark.parametrize(
    ("formula", "ids"),
    [("y ~ x", {}), ("y ~ x", {"time": "t"}), ("y ~ x | g", {"time": "t", "unit": "g"})],
    ids=str,
)
def test_newey_west_in_slices(formula, ids, never_cut_dense, monkeypatch):
    expected = sr.ols(formula, BOTH[1], vcov=(vcov := sr.NeweyWest(20, **ids)))
    lengths, scores = [], RowBlock.scores
    monkeypatch.setattr(RowBlock, "scores", lambda own: lengths.append(len(own)) or scores(own))
    monkeypatch.setattr("streamreg.solve.row_model.most_rows", lambda slots: 64)
    monkeypatch.setattr("streamreg.storage.scratch._BUCKET_BYTES", 10_000)
    assert_same(sr.ols(formula, BOTH[0], vcov=vcov), expected)
    assert max(lengths) == 64


@pytest.mark.parametrize("vcov", ["HC1", sr.Cluster("firm")], ids=str)
def test_many_models(vcov, never_dense):
    formulas = ["y ~ z", "y ~ x", "y ~ x + z", "y ~ x + z | g + h", "y ~ `x[0]` | g + h"]
    data, dense = both(z=np.where(MORE["t"] % 7, MORE["z"], np.nan))
    for fit, formula in zip(sr.ols_many(formulas, data, vcov=vcov), formulas, strict=True):
        assert_same(fit, sr.ols(formula, dense, vcov=vcov))


def test_fixed_effects_against_dummies(never_dense):
    dummies = np.c_[np.eye(9)[MORE["g"]], np.eye(5)[MORE["h"]][:, 1:]]
    columns = np.c_[DENSE - DENSE.mean(axis=0), dummies]
    expected = sm.OLS(Y - Y.mean(), columns).fit(cov_type="HC1")
    fit = sr.ols("y ~ x | g + h", BOTH[0], vcov="HC1")
    assert_allclose([fit.coef, fit.stderr], [expected.params[:WIDTH], expected.bse[:WIDTH]], 1e-8)
    assert_allclose(fit.residuals()["residual"], expected.resid, atol=1e-8)
    assert_allclose(fit.predict(BOTH[0])["fitted"], Y - expected.resid)
    expected = sm.OLS(Y - Y.mean(), columns[:, :-4]).fit(cov_type="HC3")
    assert_allclose(sr.ols("y ~ x | g", BOTH[0], vcov="HC3").stderr, expected.bse[:WIDTH], 1e-8)


@pytest.mark.parametrize("effects", ["g", "g + h"])
@pytest.mark.parametrize("within", [0, 1e-6, 1e-2])
def test_columns_that_the_effects_nearly_absorb(effects, within, never_cut_dense):
    dense = DENSE.copy()
    dense[:, 0] = (MORE["g"] == 2) * (1.1 + within * MORE["z"])
    fit, expected = (
        sr.ols(f"y ~ x | {effects}", {**MORE, "x": m, "w": MORE["w"] + 0.3}, weights="w")
        for m in (sparse.csr_array(dense), dense)
    )
    assert fit.aliased == ["x[0]"] * (not within)
    for vcov in ["HC1", sr.Cluster("firm")] + ["HC3"] * (effects == "g"):
        assert_same(fit.with_vcov(vcov), expected.with_vcov(vcov))


def test_a_singleton_that_swamps_the_sums(never_dense):
    huge = {"firm": np.append(MORE["g"][1:], 99), "y": np.append(Y[:-1], 1e12)}
    assert_same(*(sr.ols("y ~ x | firm", data, vcov="HC1") for data in both(**huge)))


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("effects", ["firm", "word + h"])
def test_generalized_models_with_effects(family, effects, never_cut_dense):
    data = both(y=np.median(Y) + 9 * MORE["z"] < Y, word=np.array(list("abcdefghi"))[MORE["g"]])
    fit, expected = (sr.glm(f"y ~ x | {effects}", d, family=family, cluster="g") for d in data)
    assert_same(fit, expected)
    assert_same(fit.with_vcov("HC1"), expected.with_vcov("HC1"))
    assert_same_rows(fit.residuals(), expected.residuals())
    assert_same_rows(
        *(e.predict(d, unseen="null") for e, d in zip((fit, expected), data, strict=True))
    )


def test_a_generalized_model_copies_a_stream_as_it_is(never_dense):
    data = both(y=np.where(np.median(Y) + 9 * MORE["z"] < Y, "yes", "no"))
    parts = ({name: each[a : a + 350] for name, each in data[0].items()} for a in (0, 350))
    formula = "y ~ x + bs(z, df=4) + I(center(x[1])^2)"
    assert_same(*(sr.glm(formula, d, family="binomial", vcov="HC1") for d in (parts, data[1])))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + x[1]:z + I(x[2]^2)",
        "y ~ x + x[0]:C(g) | h",
        "y ~ x - x[4] | x[4]",
        "y ~ x + bs(x[2], df=5):z + I(scale(x[1])^2)",
        "y ~ z + x[0]:z",
    ],
)
def test_elements_that_have_other_parts(formula, never_dense):
    fit, expected = (sr.ols(formula, data, where="x[6] < 1", vcov="HC1") for data in BOTH)
    assert_same(fit, expected)
    assert_same_rows(fit.residuals(keep="t"), expected.residuals(keep="t"))
    assert_same_rows(fit.predict(BOTH[0]), expected.predict(BOTH[1]))


def test_a_vector_that_is_crossed_as_a_whole():
    assert_same(*(sr.ols("y ~ x * z", data, vcov="HC1") for data in BOTH))


@pytest.mark.parametrize("dtype", [np.float32, np.int16, bool])
def test_an_element_keeps_its_type(dtype, never_dense):
    dense = (5 * np.delete(DENSE, 3, axis=1)).astype(dtype)
    data = [{"x": m, "y": Y} for m in (sparse.csr_array(dense), dense)]
    assert_same(*(sr.ols("y ~ x - x[3] + C(x[3]) + x[1]:x[2]", each) for each in data))


@pytest.mark.parametrize("name", ["x[0]", "x[1]", "z", "g"])
def test_margins(name, never_dense):
    data = both(event=np.median(Y) + 9 * MORE["z"] < Y)
    terms = "x + x[1]:z + C(g) * z"
    for fits in (
        [sr.glm(f"event ~ {terms}", each, family="binomial") for each in data],
        [sr.ols(f"y ~ {terms} | h", each) for each in data],
    ):
        found = [fit.margins(name) for fit in fits]
        rows = [each.tidy().to_pandas() if name == "g" else each for each in found]
        assert_allclose(*([each.estimate, each.stderr] for each in rows), rtol=1e-7)


def test_margins_of_a_matrix_of_flags(never_dense):
    flags, event = DENSE[:, :3] != 0, np.median(Y) < Y
    fit = sr.glm("y ~ .", (sparse.csr_array(flags), event), family="binomial")
    means = [
        special.expit(np.c_[np.ones(ROWS), np.full(ROWS, v), flags[:, 1:]] @ fit.coef)
        for v in (0, 1)
    ]
    assert_allclose(fit.margins("x0").estimate, np.mean(means[1] - means[0]))


def test_extrapolation(never_dense):
    fitted = DENSE.copy()
    fitted[:, 5] = _rng.exponential(size=ROWS) ** 4 + 1e-9  # Zero is near its mean, and outside.
    new = fitted * np.where(np.arange(WIDTH) == 3, 1, 1.5)
    new[::7, 5] = new[::11, 3] = 0
    fit = sr.ols("y ~ .", (sparse.csr_array(fitted), Y))
    flags = fit.predict((sparse.csr_array(new), Y), flag_extrapolation=True)["extrapolated"]
    assert (flags == ((new < fitted.min(axis=0)) | (new > fitted.max(axis=0))).any(axis=1)).all()


def long_data(rows=4500):
    """Too many rows to draw as points, with a wild value and a bend."""
    rng = np.random.default_rng(1)
    dense = rng.normal(size=(rows, 8)) * (rng.random((rows, 8)) < [0.02] * 5 + [0.3, 0.95, 1])
    dense[:, 7] += 50
    dense[17, 1] = 1e3
    others = {name: rng.integers(1, 6, rows) for name in "ghw"} | {"z": rng.normal(size=rows)}
    others["y"] = dense[:, 2:].sum(axis=1) + dense[:, 5] ** 2 + rng.normal(size=rows)
    others["event"] = others["y"] > np.median(others["y"]) + 3 * others["z"]
    return [{"x": matrix, **others} for matrix in (sparse.csr_array(dense), dense)]


@pytest.mark.parametrize(
    ("formula", "options", "step"),
    [
        ("y ~ x", PLAIN, 1),
        ("y ~ x + z + C(g)", {**COUNTED, "where": "z < 2"}, 2),
        ("y ~ x + C(g) | h", WEIGHTED, 1),
        ("y ~ x | g + h", PLAIN, 2),
    ],
    ids=str,
)
def test_diagnose(formula, options, step, monkeypatch, never_dense, never_cut_dense):
    monkeypatch.setattr("streamreg.diagnostics.plan._DRAWN_ROWS", 4200 // step)
    found, expected = (sr.ols(formula, data, **options).diagnose() for data in long_data())
    assert (str(found), found.where) == (str(expected), expected.where)
    assert_allclose(*([t.statistic for t in e.tests.values()] for e in (found, expected)), 1e-7)
    assert found.influential["row"] == expected.influential["row"]
    views = zip(found.pictures.predictors, expected.pictures.predictors, strict=True)
    for cloud, other in ((a.cloud, b.cloud) for a, b in views):
        assert cloud.counts.min() >= 0
        assert cloud.counts.sum() + cloud.outside == other.counts.sum() + other.outside
        assert cloud.outside < 20


def test_a_sparse_cloud_has_the_counts_of_a_histogram():
    data = long_data()[0]
    (densities := Densities([5])).update(data["x"].T.tocsr(), data["z"], data["w"] * 1.0)
    (grid,), x = densities.clouds(), data["x"].toarray()[:, 5]
    expected = np.histogram2d(x, data["z"], [grid.x, grid.y], weights=data["w"])[0]
    assert (grid.counts == expected).all()


def test_diagnose_few_rows(never_cut_dense):
    assert str(sr.ols("y ~ x", BOTH[0]).diagnose()) == str(sr.ols("y ~ x", BOTH[1]).diagnose())


def test_diagnose_a_generalized_model(never_dense):
    found = [sr.glm("event ~ x", data, family="binomial").diagnose() for data in long_data()]
    assert str(found[0]) == str(found[1])
    assert_allclose(*(each.binned_by["x[5]"]["residual"] for each in found), atol=1e-9)


@pytest.mark.parametrize(
    ("formula", "weights"),
    [("y ~ x", PLAIN), ("y ~ x", COUNTED), ("y ~ x + C(t % 3) * z", WEIGHTED)],
    ids=str,
)
def test_by_group(formula, weights, monkeypatch):
    limit_dense(monkeypatch, 3)  # Predictions pick the columns that categories multiply.
    dense = DENSE.copy()
    dense[MORE["h"] == 1, 0], dense[MORE["h"] == 2, 0] = 0.0, 0.1
    data = [{**MORE, "x": matrix} for matrix in (sparse.csr_array(dense), dense)]
    fits, expected = (sr.ols_by(formula, each, by="h", where="z < 2", **weights) for each in data)
    tables = [each.tidy().to_pandas() for each in (fits, expected)]
    pd.testing.assert_frame_equal(*tables, rtol=1e-7)
    assert_same_rows(fits.predict(data[0]), expected.predict(data[1]))
    assert fits[1].aliased == fits[2].aliased == ["x[0]"]
    assert_same(fits[3].with_vcov("HC1"), expected[3].with_vcov("HC1"))
    options = {"flag_extrapolation": True}
    assert_same_rows(fits[3].predict(data[0], **options), expected[3].predict(data[1], **options))


@pytest.mark.parametrize(
    ("vcov", "weights"),
    [("HC1", COUNTED), ("HC3", WEIGHTED), (sr.Cluster("firm", "g"), PLAIN)],
    ids=str,
)
@pytest.mark.parametrize("few_terms", [0, 32])
def test_robust_errors_by_group(vcov, weights, few_terms, monkeypatch, never_dense):
    monkeypatch.setattr("streamreg.covariance.within_groups._FEW_TERMS", few_terms)
    monkeypatch.setattr("streamreg.covariance.within_groups.most_rows", lambda width: 100)
    monkeypatch.setattr("streamreg.sources.memory.partition_rows", lambda width: 400)
    options = {"by": "h", "where": "z < 2", "vcov": vcov, **weights}
    fits = (sr.ols_by("y ~ x + C(t % 3) * z", each, **options) for each in BOTH)
    pd.testing.assert_frame_equal(*(each.tidy().to_pandas() for each in fits), rtol=1e-7)


def test_a_response_that_is_constant_in_a_group_has_no_tests():
    fits = (sr.ols_by("y ~ x", data, by="h") for data in both(y=np.where(MORE["h"], Y, 0.1)))
    pd.testing.assert_frame_equal(*(each.tidy().to_pandas() for each in fits), rtol=1e-7)


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 5])
def test_a_constant_response_stays_constant_over_weighted_batches(seed):
    data = both(y=np.full(ROWS, 3.7), w=np.random.default_rng(seed).random(ROWS))[0]
    parts = [{name: each[a:b] for name, each in data.items()} for a, b in ((0, 10), (10, ROWS))]
    fit = sr.ols("y ~ x | g", parts, weights="w", vcov="HC1")
    assert (fit.sse, fit.coef.tolist()) == (0, [0] * WIDTH)


@pytest.mark.parametrize("vcov", ["HC1", sr.Cluster("firm")], ids=str)
def test_robust_errors_by_group_of_mixed_batches(vcov, monkeypatch):
    monkeypatch.setattr("streamreg.covariance.within_groups._FEW_TERMS", 0)
    parts = [{name: each[i::3] for name, each in BOTH[i % 2].items()} for i in range(3)]
    fits = (sr.ols_by("y ~ x", data, by="h", vcov=vcov) for data in (parts, BOTH[1]))
    pd.testing.assert_frame_equal(*(each.tidy().to_pandas() for each in fits), rtol=1e-7)


def test_effects_and_instruments_in_partitions_and_slices(monkeypatch, never_cut_dense):
    monkeypatch.setattr("streamreg.sources.memory.partition_rows", lambda width: 300)
    monkeypatch.setattr("streamreg.solve.row_model.most_rows", lambda slots: 70)
    data = both(v=MORE["z"] + MORE["t"] % 2)
    for formula in ("y ~ x | g + h", "y ~ x | g | v ~ z"):
        fit, expected = (sr.ols(formula, each, vcov="HC1") for each in data)
        assert_same(fit, expected)
        kinds = [sr.Cluster("firm")] + [sr.Cluster("firm", kind="CR3")] * ("v" not in formula)
        for vcov in kinds:
            assert_same(fit.with_vcov(vcov), expected.with_vcov(vcov))
        assert fit.diagnose().findings[0].verdict == expected.diagnose().findings[0].verdict


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x | g"])
def test_states_with_groups_mix_sparse_and_dense_rows(formula, never_dense):
    def filled(formula, **options):
        state = sr.Accumulator(formula, **options)
        for index, rows in enumerate(map(slice, (0, 9, 300, 500), (9, 300, 500, 700))):
            state.update({name: each[rows] for name, each in BOTH[index % 2].items()})
        return state.finalize()

    assert_same(filled(formula, cluster="firm"), sr.ols(formula, BOTH[1], cluster="firm"))
    assert_same(filled("y ~ x", by="h")[2], sr.ols("y ~ x", BOTH[1], where="h == 2"))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x1 + x7",
        "y ~ X1 + x2",
        "y ~ . + x1:x2 + I(x5^2)",
        "y ~ . | x4",
        "y ~ x2 | x0 ~ x1 + x5",
    ],
)
def test_columns_that_have_other_parts(formula):
    options = {"where": "x6 < 1", "vcov": sr.Cluster("x8")}
    fit, expected = (sr.ols(formula, (matrix, Y), **options) for matrix in (X, DENSE))
    assert_same(fit, expected)
    assert_same_rows(fit.residuals(keep="x7"), expected.residuals(keep="x7"))


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_generalized_models(family, never_dense):
    data = both(y=np.median(Y) + 9 * MORE["z"] < Y)
    fit, expected = (sr.glm("y ~ x + C(g)", each, family=family, vcov="HC1") for each in data)
    assert_same(fit, expected)
    assert_same_rows(fit.residuals(), expected.residuals())
    assert_same_rows(fit.predict(data[0]), expected.predict(data[1]))


def test_states_streams_and_executors(never_dense):
    expected, cuts = sr.ols("y ~ .", (DENSE, Y), vcov="HC1"), [(0, 1), (1, 9), (9, 300), (300, 700)]
    parts = [(X[a:b], Y[a:b]) for a, b in cuts]
    state = sr.Accumulator("y ~ .").update(parts[0]).update(parts[1]).update(parts[2])
    fit = state.update((DENSE[300:], Y[300:])).finalize().with_vcov("HC1", (X, Y))
    assert_same(fit, expected)

    class Pickling(ThreadPoolExecutor):
        def submit(self, *arguments):
            return super().submit(*pickle.loads(pickle.dumps(arguments)))

    with Pickling(1) as pool:
        for data in (parts, lambda: iter(parts), (X, Y)):
            assert_same(sr.ols("y ~ .", data, vcov="HC1", executor=pool), expected)
    found = (sr.cross_validate("y ~ .", (m, Y), alphas=[0.1, 0.01]) for m in (X, DENSE))
    assert_allclose(*(each.mse for each in found))


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_matrix])
@pytest.mark.parametrize("dtype", [np.float32, np.int16, bool])
def test_forms_and_types(form, dtype):
    dense = (5 * np.delete(DENSE, 3, axis=1)).astype(dtype)
    assert_same(sr.ols("y ~ .", (form(dense), Y)), sr.ols("y ~ .", (dense, Y)))


def test_repeated_entries_add_up_and_the_matrix_is_left_alone():
    matrix = sparse.csr_array((X.data.repeat(2) / 2, X.indices.repeat(2), 2 * X.indptr), X.shape)
    fit = sr.ols("y ~ .", (matrix, Y))
    assert_same(fit, sr.ols("y ~ .", (DENSE, Y)))
    assert matrix.nnz == 2 * X.nnz
    rows = fit.predict((matrix, Y))
    matrix.data[:] = 0
    assert_allclose(rows["fitted"], fit.predict((DENSE, Y))["fitted"])


def test_collinear_and_empty_columns_are_aliased():
    single = DENSE[:, :3].astype(np.float32)
    dummies = np.eye(3)[np.arange(ROWS) % 3]
    dense = np.c_[single, single[:, 0] + single[:, 1], dummies, np.zeros(ROWS)].astype(np.float32)
    assert sr.ols("y ~ .", (sparse.csr_array(dense), Y)).aliased == ["x3", "x6", "x7"]


def test_missing_and_infinite_values():
    dense, y = DENSE.copy(), Y.copy()
    dense[5, 1] = dense[6, 2] = y[7] = np.nan
    for formula in ("y ~ .", "y ~ . - x2"):
        fit, expected = (sr.ols(formula, (m, y)) for m in (sparse.csr_array(dense), dense))
        assert_same(fit, expected)
        assert_same_rows(fit.residuals(), expected.residuals())
    dense[40, 7] = np.inf
    for use in (lambda data: sr.ols("y ~ .", data), lambda data: fit.predict(data).to_arrow()):
        with pytest.raises(DataError, match="'x7' is infinite in row 41"):
            use((sparse.csr_array(dense), y))


def test_refusals():
    with pytest.raises(DataError, match="real numbers"):
        sr.ols("y ~ .", (X * 1j, Y))
    with pytest.raises(DataError, match="has 699 rows"):
        sr.ols("y ~ .", (X, Y[1:]))
    with pytest.raises(DataError, match="length 11 in row 1, but of 12"):
        sr.ols("y ~ x", {"x": X, "y": Y}).score({"x": X[:, 1:], "y": Y})


def test_the_estimator(never_dense):
    weights = MORE["w"]
    model = StreamingRegressor().partial_fit(X[:50], Y[:50], weights[:50])
    model.partial_fit(X[50:], Y[50:], weights[50:])
    expected = LinearRegression().fit(DENSE, Y, weights)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-7)
    assert_allclose(model.predict(X), expected.predict(DENSE))
