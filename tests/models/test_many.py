"""Each of many formulas must get what it gets alone."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.cli import main
from streamreg.errors import DataError, FormulaError
from tests.support.common import write
from tests.support.panels import unbalanced

WHOLE = unbalanced().fillna(10.0)
_rng = np.random.default_rng(1)
GAPPED = WHOLE.assign(
    **{name: WHOLE[name].where(_rng.random(len(WHOLE)) > 0.04) for name in WHOLE if name != "year"}
)
GAPPED.loc[GAPPED.z2.isna() & (GAPPED.index % 2 == 0), "kind"] = "A"  # only where z2 is missing
GAPPED.loc[::50, "w"] = 0.0
NESTED = ["y ~ 1", "y ~ x", "y ~ x + kind", "y ~ x + kind + z2", "y ~ x * kind + z2 + z3"]
LISTS = {
    "nested": NESTED,
    "one effect": [f"{each} | worker" for each in NESTED],
    "two effects": [f"{each} | firm + worker" for each in NESTED[1:]],
    "more effects": ["y ~ x", "y ~ x | team", "y ~ x | team + year", "y ~ x | year + team + kind"],
    "responses": ["y ~ x | firm + year", "d ~ x + y | year + firm", "log(e) ~ z1", "y ~ x"],
    "unrelated": ["y ~ kind", "y ~ 0 + C(year):x", "y ~ year", "y ~ i(year, x, ref=2011) | team"],
    "instruments": ["y ~ x + d", "y ~ x | d ~ z1 + z2", "y ~ x | team | d ~ z1", "y ~ x + d"],
    "slopes": [
        "y ~ x | team[z1]",
        "y ~ x + d | team[z1]",
        "y ~ x | team[z1] + year",
        "y ~ d | team",
    ],
    "constants": ["y ~ scale(x)", "y ~ scale(x) + bs(d, df=4) + offset(z1)", "y ~ x + I(2 * x)"],
}


def batches(data):
    return [data[start : start + 400] for start in range(0, len(data), 400)]


def assert_close(ours, theirs):
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(ours, list):
        for pair in zip(ours, theirs, strict=True):
            assert_close(*pair)
    elif isinstance(ours, float):
        assert ours == pytest.approx(theirs, rel=1e-8, abs=1e-10)
    else:
        assert ours == theirs


def assert_as_alone(formulas, data, **options):
    fits = sr.ols_many(formulas, data, **options)
    for fit, formula in zip(fits, formulas, strict=True):
        alone = sr.ols(formula, data, **options)
        assert_close(fit.to_dict(), alone.to_dict())
        assert fit.solution.problem.counts.weightless == alone.solution.problem.counts.weightless
        assert_allclose(fit.residuals()["residual"], alone.residuals()["residual"], atol=1e-7)
    return fits


@pytest.mark.parametrize("data", [WHOLE, GAPPED], ids=["whole", "gapped"])
@pytest.mark.parametrize(
    "options",
    [{}, {"cluster": "team", "weights": "w", "where": "year > 2010"}],
    ids=["plain", "all"],
)
@pytest.mark.parametrize("name", LISTS)
def test_each_is_the_fit_of_ols(name, options, data):
    for fit in assert_as_alone(LISTS[name], batches(data), **options):
        assert_close(sr.load(fit.to_bytes()).to_dict(), fit.to_dict())


@pytest.mark.parametrize(
    "options",
    [{"vcov": "HC1", "weights": "w"}, {"vcov": "HC0", "freq_weights": "n"}, {"cluster": "worker"}],
    ids=["HC1", "counts", "nested"],
)
def test_all_lists_at_once(options):
    formulas = [each for name in LISTS if name != "slopes" for each in LISTS[name]]
    data = batches(GAPPED.assign(n=GAPPED.w.round()))
    for fit, formula in zip(sr.ols_many(formulas, data, **options), formulas, strict=True):
        assert_close(fit.to_dict(), sr.ols(formula, data, **options).to_dict())


def test_rows_that_were_left_out_are_read_as_they_pile_up(monkeypatch):
    monkeypatch.setattr("streamreg.sources.splicing._WORTH_READING", 8_000)
    assert_as_alone(LISTS["two effects"], batches(GAPPED), cluster="year")


def test_a_change_to_a_row_that_only_a_smaller_model_uses_is_found():
    calls, changed = [], GAPPED.assign(y=GAPPED.y + GAPPED.d.isna())

    def read():
        calls.append(1)
        return changed if len(calls) > first_pass else GAPPED

    first_pass = 99
    sr.ols_many(formulas := ["y ~ x", "y ~ x + d"], read)
    first_pass, calls[:] = len(calls), []
    with pytest.raises(DataError, match="has changed"):
        sr.ols_many(formulas, read, vcov="HC1")


def test_robust_errors_keep_their_digits():
    """Nearly collinear terms; a category with nearly no error; and one with a single row."""
    is_quiet, near = WHOLE.kind == WHOLE.kind.iloc[0], WHOLE.x + 1e-7 * WHOLE.z1
    data = WHOLE.assign(near=near, v=np.where(is_quiet, 1e-5, 1.0) * WHOLE.z2)
    data["lone"] = np.where(np.arange(len(data)) == 3, "b", "a")
    formulas = ["y ~ x + near", "y ~ x", "v ~ kind", "v ~ 0 + kind", "y ~ x + lone"]
    for fit, formula in zip(sr.ols_many(formulas, data, vcov="HC1"), formulas, strict=True):
        assert_allclose(fit.stderr, sr.ols(formula, data, vcov="HC1").stderr, rtol=1e-9)


@pytest.mark.parametrize(
    "vcov",
    [
        "HC3",
        sr.Cluster("team", "year"),
        sr.Cluster("team", kind="CR3"),
        sr.DriscollKraay(1, time="year"),
        sr.NeweyWest(1, time="year", unit="worker"),
    ],
    ids=repr,
)
def test_covariances(vcov):
    formulas = ["y ~ x", "y ~ x + kind", "y ~ x | team", "y ~ x + d | team"]
    assert_as_alone(formulas, WHOLE.assign(d=GAPPED.d), vcov=vcov)


def test_counts_on_an_executor():
    class Pickling(ThreadPoolExecutor):
        def submit(self, *task):
            return super().submit(*pickle.loads(pickle.dumps(task)))

    data, formulas = batches(GAPPED.assign(w=GAPPED.w.round())), LISTS["more effects"] + NESTED
    with Pickling(2) as pool:
        assert_as_alone(formulas, data, freq_weights="w", cluster="firm", executor=pool)


def test_a_huge_singleton_does_not_swamp_the_others():
    lone = WHOLE[:1].assign(worker=-1, d=1e15)
    assert_as_alone(["y ~ x | worker", "y ~ x + d | worker"], [lone, WHOLE], cluster="team")


def test_nested_models_share_their_passes():
    calls = []

    def read():
        calls.append(1)
        return iter(batches(GAPPED))

    formulas = [*NESTED, *LISTS["one effect"], *LISTS["two effects"], "d ~ C(year)"]
    sr.ols(NESTED[0], read, cluster="team")
    alone = len(calls)
    sr.ols_many(formulas, read, cluster="team")
    assert len(calls) == 2 * alone
    once = sr.ols_many(formulas, read())
    assert [fit.nobs for fit in once] == [sr.ols(each, GAPPED).nobs for each in formulas]


def test_codes_stay_text_beside_a_model_that_takes_them_as_numbers(tmp_path):
    (path := tmp_path / "codes.csv").write_text("y,c\n1,07\n2,7\n4,08\n3,07\n5,08\n9,7\n")
    assert_as_alone(["y ~ C(c)", "y ~ log(c)"], path)


@pytest.mark.parametrize("options", [{}, {"cluster": "team"}], ids=["plain", "clustered"])
def test_elements_of_a_vector(options):
    table = pa.Table.from_pandas(GAPPED, preserve_index=False)
    table = table.append_column("v", pa.array(WHOLE[["z1", "z2"]].to_numpy().tolist()))
    formulas = ["y ~ v + x + kind", "y ~ `v[1]`", "y ~ v + C(year)", "d ~ e"]
    assert_as_alone(formulas, table, **options)


def test_the_command(tmp_path, capsys):
    path = write(tmp_path / "panel.parquet", GAPPED)
    command = ["compare", str(path), "-f", "y ~ x", "-f", "y ~ x + d | firm", "--cluster", "team"]
    fits = sr.ols_many(["y ~ x", "y ~ x + d | firm"], path, cluster="team")
    assert main([*command, "--keep", "x"]) == 0
    assert capsys.readouterr().out == f"{sr.table(fits, keep='x')}\n"
    assert main([*command, "--json", "-o", str(tmp_path / "a.tex")]) == 0
    assert json.loads(capsys.readouterr().out) == [fit.to_dict() for fit in fits]
    assert (tmp_path / "a.tex").read_text("utf-8").strip() == sr.table(fits).to_latex()


def test_errors():
    data = pa.table({"y": [1.0, 2, 3, 5], "x": [1, 2, np.inf, 3], "z": [1, None, None, 2]})
    with pytest.raises(DataError, match="'x' is infinite in row 3"):
        sr.ols_many(["y ~ x", "y ~ x + z"], data)
    with pytest.raises(DataError, match="No usable rows: all 2"):
        sr.ols_many(["y ~ 1", "y ~ z"], data[1:3])
    with pytest.raises(FormulaError, match="list of formulas"):
        sr.ols_many("y ~ x", data)
    assert sr.ols_many([], data) == []
