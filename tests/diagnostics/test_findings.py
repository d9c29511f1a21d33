"""Each check fires on data that breaks its assumption, and is quiet otherwise."""

import numpy as np
import pytest
from scipy.signal import lfilter

import streamreg as sr


def verdicts(data, formula="y ~ x + z"):
    return {each.topic: each.verdict for each in sr.ols(formula, data).diagnose().findings}


def broken(topic, rows, strength=1.0):
    random = np.random.default_rng(3)
    x, z, e, other = random.normal(size=(4, rows))
    if topic == "Collinearity":
        z = x + 0.1 * z
    noise = {
        "Linearity": e + strength * 0.2 * x**2,
        "Constant variance": e * np.exp(strength * 0.2 * x),
        "Normality": e + strength * other**2,
        "Independence": lfilter([1], [1, -0.4 * strength], e),
    }
    return {"x": x, "z": z, "y": 2 * x + 0.5 * z + noise.get(topic, e)}


TESTED = ["Linearity", "Constant variance", "Normality", "Independence"]


@pytest.mark.parametrize("rows", [100, 1500, 200_000])
def test_clean_data_is_fine(rows):
    assert set(verdicts(broken("", rows)).values()) == {"fine"}


@pytest.mark.parametrize("topic", [*TESTED, "Collinearity"])
def test_only_the_broken_assumption_matters(topic):
    found = verdicts(broken(topic, 5000))
    assert [name for name, verdict in found.items() if verdict == "matters"] == [topic]


@pytest.mark.parametrize("topic", TESTED)
def test_a_significant_but_tiny_departure_is_minor(topic):
    assert verdicts(broken(topic, 400_000, strength=0.15))[topic] == "minor"


@pytest.mark.parametrize("column, value", [("x", 60), ("y", 1e6)])
def test_an_influential_row_is_named(column, value):
    data = broken("", 5000)
    data["x"][17] = data["z"][17] = 0.3
    data[column][17] = value
    influence = sr.ols("y ~ x + z", data).diagnose().findings[-1]
    assert influence.verdict == "matters" and "row 18 " in influence.sentence


def test_finds_a_curve_that_reset_misses():
    data = broken("", 5000)
    data["y"] += 50 * data["x"] + 0.3 * data["z"] ** 2
    reset = sr.ols("y ~ x + z", data).diagnose().tests["reset"]
    assert reset.effect < 0.01
    assert reset.verdict == "matters" and "along z" in reset.sentence


def test_a_perfect_fit_has_nothing_to_test():
    found = sr.ols("y ~ x", {"x": [1, 2, 3, 4], "y": [3, 5, 7, 9]}).diagnose()
    assert all(np.isnan(test.p) and test.verdict == "untested" for test in found.tests.values())
    assert found.influential.num_rows == 0


def test_rows_of_leverage_one_are_counted(make):
    data = make(200)
    data["g"][5] = "d"
    found = sr.ols("y ~ x + g", data).diagnose()
    assert "1 row of leverage 1" in found.findings[-1].sentence
    assert 6 not in found.influential["row"].to_pylist()
