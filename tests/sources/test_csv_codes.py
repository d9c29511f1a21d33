"""Codes that one file has as text, such as 07, and another as what look like numbers."""

import itertools

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import streamreg as sr
from streamreg.errors import DataError

CODES = {"padded": ["07", "09", "10"], "plain": ["7", "10", "100"], "more": ["9", "100", "2"]}
FORMULAS = ["y ~ x + C(code)", "y ~ x | code", "y ~ x:C(code):g", "y ~ x | code^g"]


@pytest.fixture
def frames():
    rng = np.random.default_rng(7)
    columns = {"g": ["a", "b"] * 15}
    return {
        name: pd.DataFrame({"code": codes * 10, **columns, "x": x, "y": y})
        for (name, codes), (x, y) in zip(CODES.items(), rng.normal(size=(3, 2, 30)), strict=True)
    }


@pytest.fixture
def files(frames, save):
    return {name: save(rows.to_csv(index=False), f"{name}.csv") for name, rows in frames.items()}


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("order", list(itertools.permutations(CODES))[::2])
def test_updates_equal_one_fit_to_the_codes_as_text(frames, files, tmp_path, formula, order):
    expected = sr.ols(formula, pd.concat(frames.values()))
    state, window = sr.Accumulator(formula), sr.Window(formula, 3)
    for name in order:
        state.update(files[name]).save(tmp_path / "state")
        state = sr.Accumulator.load(tmp_path / "state")
        window.update(files[name])
    merged = sum(sr.Accumulator(formula).update(files[name]) for name in order)
    for fit in (each.finalize() for each in (state, window, merged)):
        assert fit.names == expected.names
        assert fit.coef == approx(expected.coef)
        assert fit.stderr == approx(expected.stderr)


def test_merging_leaves_the_state_of_numbers_as_it_was(files):
    plain, padded = (sr.Accumulator("y ~ C(code)").update(files[n]) for n in ("plain", "padded"))
    plain.merge(padded)
    assert plain.names == ["Intercept", "C(code)[T.10]", "C(code)[T.100]"]


@pytest.mark.parametrize("formula", FORMULAS)
def test_predicting_from_codes_that_all_look_like_numbers(frames, files, formula):
    fit = sr.ols(formula, list(files.values()))
    assert fit.predict(files["plain"])["fitted"] == approx(fit.predict(frames["plain"])["fitted"])


def test_predicting_from_text_with_a_fit_to_numbers(frames, files):
    fit = sr.ols("y ~ C(code)", files["plain"])
    means = frames["plain"].groupby("code").y.transform("mean")
    assert fit.predict(frames["plain"])["fitted"] == approx(means)
    with pytest.raises(DataError, match=r"no row with C.code. = '07'"):
        fit.predict(files["padded"]).to_arrow()
    assert fit.predict(files["plain"], keep="code")["code"][:3].tolist() == [7, 10, 100]


def test_predicting_a_category_of_words_from_its_codes_of_digits(save):
    fit = sr.ols("y ~ g", save("y,g\n1,A\n2,B\n4,C\n4,D\n3,07\n5,12\n7,12\n"))
    assert fit.predict(save("g\n12\n07\n", "new.csv"))["fitted"] == approx([6, 3])


def test_clusters(frames, files):
    expected = sr.ols("y ~ x", pd.concat(frames.values()), vcov=sr.Cluster("code"))
    fit = sr.ols("y ~ x", list(files.values()), vcov=sr.Cluster("code"))
    assert fit.stderr == approx(expected.stderr)


@pytest.mark.parametrize("step", [1, -1])
def test_numbers_whose_spelling_is_lost_never_match_text(frames, files, save, step):
    stored = frames["plain"].astype({"code": int})
    respelled = save(stored.astype({"code": float}).to_csv(index=False))
    for numbers in (stored, respelled):
        first, second = [numbers, files["padded"]][::step]
        with pytest.raises(DataError, match=r"cannot be matched.*--text"):
            sr.Accumulator("y ~ x | code").update(files["more"]).update(first).update(second)
