"""Each check fires on data that breaks its assumption, and is quiet otherwise."""

import numpy as np
import pytest
from pytest import approx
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


@pytest.mark.parametrize("rows", [1500, 200_000])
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


def test_a_row_that_sets_a_slope_heads_the_list(anscombe):
    found = sr.ols("y ~ x", anscombe[3]).diagnose()
    first, second, *_ = found.influential.to_pylist()
    assert (first["row"], first["leverage"], first["sets"]) == (8, 1, "x")
    assert (second["row"], second["sets"]) == (4, None)
    assert "row 8 sets the coefficient of x:" in found.findings[-1].sentence


def test_lone_levels_do_not_hide_other_rows(make):
    data = make(2000)
    data["g"] = [f"lone{row}" if 100 <= row < 300 else g for row, g in enumerate(data["g"])]
    data["y"][7], data["once"] = 1e3, np.arange(2000) == 1900
    found = sr.ols("y ~ x + g + once", data).diagnose()
    assert found.influential["row"].to_pylist()[:4] == [1901, 101, 102, 8]
    assert found.influential["sets"].to_pylist()[:4] == [
        "once",
        "g[T.lone100]",
        "g[T.lone101]",
        None,
    ]
    assert "200 rows more" in found.findings[-1].sentence
    assert "Leaving out row 8 " in found.findings[-1].sentence


@pytest.mark.parametrize(
    "number, expected",
    [(0, []), (1, ["Linearity"]), (2, ["Normality", "Influence"]), (3, ["Influence"])],
)
def test_anscombes_quartet(anscombe, number, expected):
    found = verdicts(anscombe[number], "y ~ x")
    assert [name for name, verdict in found.items() if verdict == "matters"] == expected


def test_a_large_effect_on_few_rows_is_inconclusive(anscombe, tmp_path):
    found = sr.ols("y ~ x", anscombe[0]).diagnose()
    serial = found.tests["durbin_watson"]
    assert serial.effect < -0.6 and serial.p > 0.01 and serial.verdict == "inconclusive"
    found.report(path := tmp_path / "report.html")
    for text in (path.read_text("utf-8"), found.summary()):
        assert "Inconclusive: linearity" in text and "No check found" not in text


@pytest.mark.parametrize("along", ["x", "z"])
def test_variance_that_is_large_at_both_ends_matters(along):
    x, z, e = np.random.default_rng(0).normal(size=(3, 2500))
    data = {"x": np.r_[x, -x], "z": np.r_[z, -z]}
    data["y"] = 9 * data["x"] + np.r_[e, -e] * np.sqrt(1 + data[along] ** 2)
    test = sr.ols("y ~ x + z", data).diagnose().tests["breusch_pagan"]
    assert test.p > 0.5 and test.verdict == "matters"
    assert "ends and the middle" in test.sentence


def false_curves(columns, **options):
    """Of 30 straight samples: how many the classical RESET rejects, and how many get `matters`."""
    fits = (sr.ols("y ~ x", columns(np.random.default_rng(k)), **options) for k in range(30))
    tests = [fit.diagnose().tests["reset"] for fit in fits]
    return sum(t.p < 0.01 for t in tests), sum(t.verdict == "matters" for t in tests)


def test_unequal_variances_are_no_curve():
    def columns(random):
        x = random.lognormal(size=600)
        return {"x": x, "y": x + x * random.normal(size=600)}

    classical, ours = false_curves(columns)
    assert classical > 15 and ours <= 1


def test_clusters_are_no_curve():
    def columns(random):
        firm = random.integers(0, 60, 1500)
        x, shock = random.uniform(size=(2, 60))[:, firm]
        return {"firm": firm, "x": x, "y": x + shock + 0.1 * random.normal(size=1500)}

    classical, ours = false_curves(columns, vcov=sr.Cluster("firm"))
    assert classical > 15 and ours <= 1


def test_small_groups_in_order_are_no_autocorrelation():
    data = {"g": np.arange(1000) // 5, "y": np.random.default_rng(0).normal(size=1000)}
    serial = sr.ols("y ~ C(g)", data).diagnose().tests["durbin_watson"]
    assert serial.effect < -0.1 and serial.verdict == "fine"


def test_verdicts_do_not_depend_on_units_origins_or_batches(cut):
    random = np.random.default_rng(0)
    x, z, e = random.lognormal(size=9000), *random.normal(size=(2, 9000))
    data = {"x": x, "z": z, "y": 30 * x + 0.2 * z**2 + e * np.sqrt(1 + z**2)}
    moved = {"x": 1e5 + 3.7 * x, "z": z * 1e-9 - 1e-7, "y": 0.3 * data["y"] - 77}
    expected = sr.ols("y ~ x + z", data).diagnose()
    found = sr.ols("y ~ x + z", cut(moved, [1, 5, 2100, 7000])).diagnose()
    assert "along z" in expected.tests["reset"].sentence
    for name, test in expected.tests.items():
        assert found.tests[name].sentence == test.sentence
        assert found.tests[name].verdict_p == approx(test.verdict_p, rel=1e-5)
