"""Robust errors against R's sandwich and fixest, statsmodels, and Petersen's results."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm

import streamreg as sr
from tests.support.feeding import assert_close, assert_same_fit
from tests.support.r_results import DATA, estimable, fit_of, load

CASES = load("covariances")
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
CHOICES = {
    "lags_3": sr.NeweyWest(3),
    "lags_1_adjusted": sr.NeweyWest(1, small_sample=True),
    "firm": sr.Cluster("firm"),
    "smallest": sr.Cluster("firm", "year", adjust="smallest"),
    "each": sr.Cluster("firm", "year", adjust="each"),
}


@each_case
def test_against_sandwich(case, parts):
    for name, expected in case["sandwich"].items():
        for data in (DATA, parts):
            fit = fit_of(case, data, vcov=CHOICES.get(name, name))
            assert_close(estimable(fit, fit.stderr), expected["stderr"])
            test = fit.wald("x = 0.5")
            assert_close([test.statistic, test.p], [expected["wald"], expected["p"]])


@each_case
def test_against_fixest(case, parts):
    """The two-way covariances here have negative eigenvalues, which make.R repairs as we do."""
    for name, expected in case["fixest"].items():
        assert expected["repaired"] == (name != "firm")
        for data in (DATA, parts):
            fit = fit_of(case, data, vcov=CHOICES[name])
            assert_close(estimable(fit, fit.stderr), expected["stderr"])
            assert_close(estimable(fit, fit.pvalue), expected["p"], 1e-8)
            assert ("negative eigenvalues" in fit.summary()) == expected["repaired"]


@each_case
def test_marginal_anova_against_car(case):
    if case["anova_HC3"]:
        table = fit_of(case, vcov="HC3").anova(type=2)
        assert_close(table["f"].to_numpy()[:-1], case["anova_HC3"])
        assert set(table["vcov_type"].to_pylist()) == {"HC3"}


def test_petersen(reference):
    expected = json.loads((reference / "petersen.json").read_text())["recomputed_not_published"]
    clusters = [sr.Cluster("firm"), sr.Cluster("year"), sr.Cluster("firm", "year")]
    for vcov, stderr in zip(["classical", "HC1", *clusters], expected["se"].values(), strict=True):
        fit = sr.ols("y ~ x", reference / "petersen.csv", vcov=vcov)
        assert_close([fit.coef, fit.stderr], [expected["coef"], stderr])


@pytest.mark.parametrize("kind", ["HC1", "HC3", "cluster", "HAC"])
def test_many_rows_against_statsmodels(tmp_path, kind):
    rng = np.random.default_rng(0)
    x, ids = rng.normal(size=(40_000, 2)) + 5, rng.integers(0, 20_000, 40_000)
    y = 0.01 * x.sum(axis=1) + rng.normal(size=40_000) * x[:, 0]
    table = pa.table({"a": x[:, 0], "b": x[:, 1], "y": y, "id": ids})
    pq.write_table(table, tmp_path / "data.parquet", row_group_size=9_000)
    vcov, options = {
        "cluster": (sr.Cluster("id"), {"groups": ids}),
        "HAC": (sr.NeweyWest(30), {"maxlags": 30}),
    }.get(kind, (kind, None))
    fit = sr.ols("y ~ a + b", tmp_path, vcov=vcov)
    expected = sm.OLS(y, sm.add_constant(x)).fit(cov_type=kind, cov_kwds=options, use_t=True)
    assert_close(fit.vcov, expected.cov_params())
    assert_close(fit.conf_int(), expected.conf_int())
    assert_close([fit.fvalue, fit.f_pvalue], [expected.fvalue, expected.f_pvalue])
    assert fit.vcov_type in fit.summary()


@pytest.mark.parametrize(
    "relabel",
    [
        lambda ids: pa.array(np.where(ids == 1, 1, 10**12 * ids)),
        lambda ids: pa.array(np.uint64(2**64 - 20) + ids.astype(np.uint64)),
        lambda ids: pa.array(2**62 + ids).cast(pa.decimal128(25)),
        lambda ids: pa.array(ids / 7 - 1),
        lambda ids: pa.array(ids.astype(str)).dictionary_encode(),
        lambda ids: pa.array([b"\xff" * i for i in ids]),
        lambda ids: pa.array([b"\xff" * i for i in ids], pa.binary_view()),
        lambda ids: pa.array([bytes([i] * 16) for i in ids], pa.uuid()),
        lambda ids: pa.array(1_700_000_000_000_000_000 + ids, pa.timestamp("ns")),
    ],
)
def test_cluster_ids_of_any_type(relabel):
    data = DATA.append_column("id", relabel(DATA["firm"].to_numpy()))
    fit = fit_of(
        CASES["weighted"], pa.Table.from_batches(data.to_batches(9)), vcov=sr.Cluster("id")
    )
    assert_close(fit.stderr, CASES["weighted"]["fixest"]["firm"]["stderr"])


@pytest.mark.parametrize("gap", [None, np.nan])
@pytest.mark.parametrize("vcov", [sr.Cluster("id"), sr.Cluster("year", "id")])
def test_a_row_with_no_cluster_id_is_left_out_of_both_passes(gap, vcov):
    ids = [gap if firm == 2 else float(firm) for firm in DATA["firm"].to_pylist()]
    data = DATA.append_column("id", pa.array(ids))
    expected = sr.ols("y ~ x + g", data, where="firm != 2", vcov=vcov)
    for fit in (sr.ols("y ~ x + g", data, vcov=vcov), sr.ols("y ~ x + g", data).with_vcov(vcov)):
        assert_same_fit(fit, expected)
        assert fit.n_dropped == np.isnan(fit.residuals()["residual"]).sum() == 40 - fit.nobs > 0


@pytest.mark.parametrize("offset", [10**6, 10**12])
def test_rounding_does_not_set_off_the_two_way_repair(offset):
    """A level with one row makes the covariance singular, though not indefinite."""
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x, z, firm, year = rng.integers(0, 60, (4, 500))
        data = {"x": x, "z": z, "firm": firm, "year": year, "own": np.arange(500) == 0}
        data["y"] = rng.normal(size=500)
        near, far = (
            sr.ols("y ~ z + own + x", {**data, "x": x + shift}, vcov=sr.Cluster("firm", "year"))
            for shift in (0, offset)
        )
        assert_close(far.stderr[1:], near.stderr[1:])
