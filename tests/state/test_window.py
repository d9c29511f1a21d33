import pickle

import pytest

import streamreg as sr
from streamreg.errors import DataError, ModelError
from streamreg.moments.moments import Moments
from tests.support.common import (
    FORMULA,
    assert_agrees,
    assert_same_bits,
    expected,
    frame,
    pooled,
    write_all,
)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_it_is_the_fit_of_the_last_updates(size):
    frames = [frame(seed, levels=["abc", "bd", "ce"][seed % 3]) for seed in range(2 * size + 3)]
    window = sr.Window(FORMULA, size, weights="w")
    for stop, each in enumerate(frames, 1):
        inside = frames[:stop][-size:]
        assert_agrees(window.update(each).finalize(), expected(pooled(inside), weights="w"))
        assert (len(window), window.n) == (len(inside), 40 * len(inside))
    assert_agrees(window.finalize("y ~ x"), expected(pooled(inside), "y ~ x", "w"))


@pytest.mark.parametrize("place", range(4))
def test_an_outlier_that_has_left_leaves_no_trace(place):
    clean, spoiled = sr.Window(FORMULA, 3), sr.Window(FORMULA, 3)
    for seed in range(place + 4):
        batch = frame(seed)
        clean.update(batch)
        if seed == place:
            batch.loc[0, ["x", "y", "g"]] = 1e12, -1e12, "A"
        spoiled.update(batch)
    assert_same_bits(spoiled.finalize(), clean.finalize())


@pytest.mark.parametrize("size", [2, 50])
def test_merges_per_update_do_not_grow_with_the_size(size, monkeypatch):
    merges, original = [], Moments.merge
    monkeypatch.setattr(Moments, "merge", lambda *pair: merges.append(original(*pair)))
    window, batch = sr.Window("y ~ x", size), {"y": [1.0, 2.0], "x": [0.0, 3.0]}
    for _ in range(150):
        window.update(batch)
    assert len(merges) <= 2 * 150


def test_a_resumed_window_has_the_same_bits(tmp_path):
    stayed, travelled = sr.Window(FORMULA, 3), sr.Window(FORMULA, 3)
    for seed in range(9):
        pickle.loads(pickle.dumps(travelled)).save(tmp_path / "window.state")
        travelled = sr.Window.load(tmp_path / "window.state").update(frame(seed))
        assert_same_bits(travelled.finalize(), stayed.update(frame(seed)).finalize())


def test_a_file_that_has_left_does_not_come_back(tmp_path):
    frames, window = write_all(tmp_path, 3), sr.Window(FORMULA, 2)
    for number in range(3):
        window.update(tmp_path / f"part-{number}.parquet")
    assert_agrees(window.update(tmp_path).finalize(), expected(pooled(frames[1:])))


def test_an_update_without_rows_takes_its_place():
    window = sr.Window(FORMULA, 2).update(frame(rows=0)).update(frame()).update(frame(rows=0))
    assert_agrees(window.finalize(), expected(frame()))
    with pytest.raises(DataError, match="No usable rows"):
        window.update(frame(rows=0)).finalize()


@pytest.mark.parametrize("size", [0, -1, 2.5, "3"])
def test_sizes_that_are_refused(size):
    with pytest.raises(ModelError, match="positive whole number"):
        sr.Window(FORMULA, size)
