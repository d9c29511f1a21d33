"""The mergeable summaries behind the plots, against NumPy on all the values."""

import numpy as np
import pytest
from pytest import approx
from statsmodels.nonparametric.smoothers_lowess import lowess

from streamreg.diagnostics.densities import Densities
from streamreg.diagnostics.distribution import Distribution
from streamreg.diagnostics.ordering import Outline, Serial

ROWS = 30_000
ENDS = [1, 4, 2600, 2603, 9000, 9500, 20_000, ROWS - 1]


def merged(new, *columns):
    """Of pieces of all sizes, two to a part."""
    total, pieces = new(), list(zip(*(np.split(c, ENDS, axis=-1) for c in columns), strict=True))
    for first in range(0, len(pieces), 2):
        part = new()
        for piece in pieces[first : first + 2]:
            part.update(*piece)
        total.merge(part)
    return total


def grid_of(x, y):
    return merged(lambda: Densities([0]), x[None], y, np.ones(ROWS)).clouds()[0]


@pytest.mark.parametrize("shift, scale", [(0, 1), (-1e9, 1), (0, 1e-200), (1e150, 1e149)])
@pytest.mark.parametrize("order", [np.sort, np.array])
def test_a_grid_is_the_histogram(shift, scale, order):
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, ROWS))
    x, y = order(shift + scale * x), order(y)
    grid = grid_of(x, y)
    # In sorted data, the last piece's one row is far from the others that it is judged with.
    kept = slice(-1 if order is np.sort else None)
    assert grid.outside == ROWS - len(x[kept]) and min(grid.counts.shape) > 60
    assert np.array_equal(grid.counts, np.histogram2d(x[kept], y[kept], (grid.x, grid.y))[0])


@pytest.mark.parametrize("row", [0, 2601, 5000, ROWS - 1])
def test_an_outlier_does_not_stretch_a_grid(row):
    x, y = np.random.default_rng(0).normal(size=(2, ROWS))
    x[row], y[row] = 1e12, -1e12
    grid = grid_of(x, y)
    assert grid.outside == 1 and max(np.ptp(grid.x), np.ptp(grid.y)) < 12


def test_a_rare_indicator_is_not_an_outlier():
    x = (np.arange(ROWS) % 400 == 5).astype(float)
    assert grid_of(x, np.zeros(ROWS)).counts[-1].sum() == x.sum()


@pytest.mark.parametrize("rows, neighbours", [(11, 11), (100, 58)])
def test_the_line_is_loess(rows, neighbours):
    x, y = np.random.default_rng(0).normal(size=(2, rows))
    points = Densities([0])
    points.update(x[None], y, np.ones(rows))
    expected = lowess(y, x, (neighbours + 0.01) / rows if neighbours < rows else 1, it=0)
    assert np.column_stack(points.clouds()[0].trend) == approx(expected, abs=1e-6)


def test_quantiles_are_within_the_stated_error_and_the_tails_exact():
    values = np.random.default_rng(0).standard_t(2, ROWS)
    summary = merged(lambda: Distribution(0.0), values, np.ones(ROWS))
    found, expected = summary.ranked(np.arange(ROWS)), np.sort(values)
    assert found == approx(expected, rel=0.004, abs=1e-7)
    assert np.array_equal(found[:100], expected[:100])
    assert np.array_equal(found[-100:], expected[-100:])


def test_lags_cross_every_boundary():
    e = np.random.default_rng(0).normal(size=ROWS).cumsum()
    serial = merged(Serial, e)
    assert serial.durbin_watson() == approx(np.sum(np.diff(e) ** 2) / (e @ e), rel=1e-12)
    expected = [e[k:] @ e[:-k] / (e @ e) for k in range(1, 11)]
    assert serial.autocorrelations() == approx(expected, rel=1e-12)


def test_an_outline_covers_the_rows_in_order():
    values = np.arange(float(ROWS))
    counts, sums, _, least, greatest = merged(lambda: Outline(ROWS, 10), values).runs()
    assert len(counts) < 400 and counts.min() >= 50
    assert np.array_equal(greatest + 1, np.cumsum(counts))
    assert np.array_equal(sums, counts * (least + greatest) / 2)
