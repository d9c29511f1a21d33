import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.errors import DataError, ModelError, StateError
from tests.support.common import (
    FORMULA,
    assert_agrees,
    assert_same_bits,
    expected,
    frame,
    pooled,
    write,
    write_all,
)


def of(data, formula=FORMULA, **options):
    return sr.Accumulator(formula, **options).update(data)


def test_the_sufficient_statistics():
    data = frame()
    state = of(data, "y ~ x + z", weights="w")
    design = np.column_stack([np.ones(len(data)), data.x, data.z])
    assert (state.n, state.names) == (40, ["Intercept", "x", "z"])
    assert_allclose(state.xtx, design.T * data.w.to_numpy() @ design)
    assert_allclose(state.xty, design.T @ (data.w * data.y))
    assert_allclose(state.yty, data.w @ data.y**2)


def test_merging_leaves_the_parts_as_they_were():
    frames = [frame(seed, levels=levels) for seed, levels in enumerate(["bc", "ac", "cd"])]
    frames[1]["x"] += 50
    parts = [of(each) for each in frames]
    before = [part.finalize().to_dict() for part in parts]
    for total in (sum(parts), parts[2].merge(*parts[:2]), parts[0] + (parts[1] + parts[2])):
        assert_agrees(total.finalize(), expected(pooled(frames)))
    assert [part.finalize().to_dict() for part in parts] == before


def test_states_without_rows_merge_with_any():
    empty, no_rows = sr.Accumulator(FORMULA), of(frame().assign(x=None))
    with pytest.raises(DataError, match="No usable rows"):
        (empty + empty).finalize()
    assert_same_bits((empty + empty).update(frame()).finalize(), of(frame()).finalize())
    for total in (no_rows + empty + of(frame()), of(frame()) + no_rows, no_rows.update(frame())):
        assert_agrees(total.finalize(), expected(frame()))
        assert total.finalize().n_dropped == 40


def test_the_order_of_terms_does_not_matter():
    total = of(frame(0)) + of(frame(1), "y ~ C(g) + z + x")
    assert_agrees(total.finalize(), expected(pooled([frame(0), frame(1)])))


@pytest.mark.parametrize("data", [frame(), frame(rows=0)])
@pytest.mark.parametrize(
    "model",
    [{"formula": "y ~ x"}, {"weights": "w"}, {"freq_weights": "w"}, {"where": "x > 0"}],
)
def test_other_models_do_not_merge(data, model):
    with pytest.raises(StateError, match="different models"):
        of(frame()) + of(data, **model)


def interrupted():
    yield frame(1, levels="xy")
    raise KeyboardInterrupt


@pytest.mark.parametrize("kind", [sr.Accumulator, lambda formula: sr.Window(formula, 2)])
@pytest.mark.parametrize("updates", [1, 2, 3, 4])
def test_a_failed_update_leaves_the_state_as_it_was(tmp_path, kind, updates):
    state = kind(FORMULA)
    for seed in range(updates):
        state.update(frame(seed))
    state.save(tmp_path / "before")
    write_all(tmp_path / "data", 2)
    write(tmp_path / "data/part-9.parquet", frame().assign(x=np.inf))
    for bad in (tmp_path / "data", frame().assign(g=1), frame().drop(columns="z"), interrupted()):
        with pytest.raises((sr.StreamregError, KeyboardInterrupt)):
            state.update(bad)
        state.save(tmp_path / "after")
        assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()


def test_threads_that_share_an_accumulator_lose_nothing(tmp_path):
    files, state = write_all(tmp_path / "data", 4), sr.Accumulator(FORMULA)
    batches = [frame(seed) for seed in range(10, 40)]

    def work(batch):
        state.update(batch).update(tmp_path / "data").save(tmp_path / "model.state")
        state.finalize()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(work, batches))
    finally:
        sys.setswitchinterval(interval)
    saved = sr.Accumulator.load(tmp_path / "model.state")
    assert_agrees(saved.finalize(), expected(pooled(files + batches)))


@pytest.mark.parametrize("weights", [None, "w"])
def test_discounting_equals_the_weighted_fit(weights):
    frames, state = [frame(seed) for seed in range(4)], sr.Accumulator(FORMULA, weights=weights)
    for each in frames:
        state = state.discount(0.7).update(each)
    aged = [f.assign(v=0.7 ** (3 - i) * (f.w if weights else 1)) for i, f in enumerate(frames)]
    state.discount(0.1)
    assert_agrees(state.finalize(), expected(pooled(aged), weights="v"))


def test_discounted_counts_are_fewer_observations():
    state = of(frame(0).assign(w=2), freq_weights="w").discount(0.5).update(frame(1).assign(w=1))
    assert_agrees(state.finalize(), expected(pooled([frame(0), frame(1)])))


@pytest.mark.parametrize("factor", [0, -1, 1.5, float("nan"), "0.5", None])
def test_factors_that_are_refused(factor):
    with pytest.raises(ModelError, match="above 0 and at most 1"):
        of(frame()).discount(factor)


def test_a_transform_that_needs_all_the_data_is_refused():
    with pytest.raises(ModelError, match="never sees all the data"):
        sr.Accumulator("y ~ scale(x)")


def test_a_small_update_checks_its_options_too():
    batch = {"y": [1.0, 2.0, 4.0], "x": [0.0, 1.0, 2.0]}
    state = sr.Accumulator("y ~ x").update(batch).update(batch)
    with pytest.raises(sr.errors.ModelError, match="threads must be a positive"):
        state.update(batch, threads=-1)
    assert state.n == 6
