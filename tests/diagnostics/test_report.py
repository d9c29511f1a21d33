"""The figure and the HTML page."""

import subprocess
import sys
from html.parser import HTMLParser
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import statsmodels.formula.api as smf
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import QuadMesh
from matplotlib.text import Text
from pytest import approx

import streamreg as sr
from streamreg.errors import MissingExtraError, OutputError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def panels(diagnostics):
    return {axes.get_title("left"): axes for axes in diagnostics.plot().axes}


def test_names_stay_text_and_the_page_stands_alone(make, tmp_path):
    data, name, level = make(60), r"<script>$\oops$", r"<i>$\b{$&amp;"
    data |= {name: data["x"], "g": np.where(data["g"] == "a", "0", level)}
    found = sr.ols(f"y ~ `{name}` + g", data).diagnose()
    found.report(tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text("utf-8"))
    assert name in page.text and level in page.text
    assert not {"script", "i"} & (page.tags | Page(found._repr_html_()).tags)
    assert page.links and all(link.startswith("data:image/png") for link in page.links)


@pytest.mark.parametrize("rows, is_density", [(2000, False), (2001, True)])
def test_points_give_way_to_densities(make, rows, is_density):
    axes = panels(sr.ols("y ~ x + z", make(rows)).diagnose())["Residuals against z"]
    assert isinstance(axes.collections[0], QuadMesh) == is_density


@pytest.mark.parametrize("rows", [12, 9000])
def test_the_curve_and_its_band_equal_statsmodels(make, rows):
    data, formula = pd.DataFrame(make(rows)), "y ~ x + I(x**2)"
    fitted, upper, lower = panels(sr.ols(formula, data).diagnose())["y against x"].lines
    new = pd.DataFrame({"x": fitted.get_xdata()})
    expected = smf.ols(formula, data).fit().get_prediction(new).summary_frame()
    for line, name in ((fitted, "mean"), (upper, "obs_ci_upper"), (lower, "obs_ci_lower")):
        assert line.get_ydata() == approx(expected[name].to_numpy(), abs=0.02)


@pytest.mark.parametrize("weights", [None, "w"])
def test_spread_by_level(make, weights):
    data = make(500)
    fit = sr.ols("y ~ x + g", data, weights=weights)
    z, drawn = fit.residuals()["standardized"], panels(fit.diagnose())["Spread by g"]
    expected = [np.sqrt(np.mean(z[data["g"] == level] ** 2)) for level in "abc"]
    assert drawn.collections[0].get_offsets()[:, 1].tolist() == approx(expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_names_of_rows_at_one_place_do_not_overlap(make, sign):
    data = make(300)
    data["x"][200:203], data["y"][200:203] = 3, 20 * sign
    axes = panels(sr.ols("y ~ x", data).diagnose())["Residuals against leverage"]
    FigureCanvasAgg(axes.figure).draw()
    boxes = [Text.get_window_extent(text) for text in axes.texts]
    assert sorted(text.get_text() for text in axes.texts) == ["201", "202", "203"]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_very_many_rows_are_thinned_without_changing_the_findings(make, monkeypatch):
    fit = sr.ols("y ~ x + z", make(9000))
    expected = fit.diagnose().summary()
    monkeypatch.setattr("streamreg.diagnostics.plan._DRAWN_ROWS", 3000)
    axes = panels(found := fit.diagnose())["Residuals against z"]
    assert (
        axes.collections[0].get_array().sum() == 3000 and "1 row in 3" in axes.texts[0].get_text()
    )
    assert found.summary() == expected


def test_of_many_predictors_the_most_telling_are_drawn():
    x = np.random.default_rng(0).normal(size=(3000, 200))
    titles = panels(sr.ols("y ~ .", (x, x.sum(axis=1) + x[:, 137] ** 2)).diagnose())
    assert len(titles) == 18 and "Residuals against x137" in titles


@pytest.mark.parametrize(
    "formula, rows",
    [
        ("y ~ 1", 1),
        ("y ~ x", 2),
        ("y ~ x", 3),
        ("y ~ 1", 12),
        ("y ~ 1", 3000),
        ("y ~ 0 + I(0 * x)", 50),
        ("I(2 * x) ~ x", 3000),
        ("y ~ 0 + I(x > 0):z", 50),
        ("y ~ 0 + I(f - 1)", 3000),
        ("y ~ 0 + I(0 * x)", 3000),
        ("I(y * 1e100) ~ I(x + 1e12)", 3000),
    ],
)
def test_awkward_models_are_drawn(make, formula, rows):
    found = sr.ols(formula, make(rows)).diagnose()
    assert "nan" not in found.summary().lower()
    assert found.plot()._repr_png_().startswith(b"\x89PNG")


def test_a_report_does_not_replace_the_data(make, tmp_path):
    pyarrow.parquet.write_table(pa.table(make(20)), path := tmp_path / "data.parquet")
    with pytest.raises(OutputError, match="would replace the data"):
        sr.ols("y ~ x", path).diagnose().report(path)


def test_plots_name_the_extra_that_they_need(make, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(MissingExtraError, match="needs streamreg's 'plot' extra"):
        sr.ols("y ~ x", make(20)).diagnose().plot()


def test_the_summary_loads_neither_matplotlib_nor_pandas():
    script = """
import sys, numpy as np, streamreg as sr
x, y = np.random.default_rng(0).normal(size=(2, 50))
sr.ols("y ~ x", {"x": x, "y": y}).diagnose().summary()
print({"matplotlib", "pandas"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
