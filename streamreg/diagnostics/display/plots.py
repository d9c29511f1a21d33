"""The plots of `diagnose`, and their figures. Nothing here touches pyplot's state."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from scipy.interpolate import CubicSpline

from streamreg.diagnostics.densities import Grid
from streamreg.diagnostics.diagnosis import Diagnostics
from streamreg.diagnostics.display import drawing
from streamreg.diagnostics.display.drawing import ACCENT, GREY, GUIDE, INK, PALE, label
from streamreg.diagnostics.display.text import model_title
from streamreg.diagnostics.pictures import LevelSpreads, Scatter, View
from streamreg.kernels.compile import Floats
from streamreg.results import shortened

_RESIDUAL = "Standardized residual"
_NAMED_ROWS, _NAMED_LEVELS = 3, 24
_HAIRLINE = 0.02  # decades; wild values leave the other rows so little range of leverage


def against_fitted(axes: Axes, results: Diagnostics) -> None:
    against(axes, results.pictures.fitted, "fitted values")


def against(axes: Axes, view: View, name: str = "") -> None:
    drawing.draw_view(axes, view, f"Residuals against {name or view.name}", _RESIDUAL)
    axes.axhline(0, **GUIDE)


def scale_location(axes: Axes, results: Diagnostics) -> None:
    view = results.pictures.scale_location
    drawing.draw_view(axes, view, "Scale and location", "√|standardized residual|")


def normal_quantiles(axes: Axes, results: Diagnostics) -> None:
    normal, found = results.pictures.quantiles
    drawing.draw_points(axes, normal, found)
    # The line through the quartiles follows the bulk, whatever the tails do.
    low, high = np.interp([-0.6745, 0.6745], normal, found)
    line = (low + high) / 2 + normal * (high - low) / 1.349
    axes.plot(normal, line, color=ACCENT, linewidth=1.2)
    drawing.compress_beyond(axes, 2 * np.abs(line).max(), np.abs(found).max())
    label(axes, "Normal probability", "Normal quantile", _RESIDUAL)


def row_order(axes: Axes, results: Diagnostics) -> None:
    counts, sums, squares, least, greatest = results.pictures.runs
    ends, means = np.cumsum(counts), sums / counts
    if counts.max() == 1:
        axes.plot(ends, means, color=PALE, linewidth=0.8, zorder=0)
        drawing.draw_points(axes, ends, means)
    else:
        x, spreads = ends - counts / 2, np.sqrt(np.maximum(squares / counts - means**2, 0))
        axes.fill_between(x, least, greatest, color=PALE, linewidth=0)
        axes.fill_between(x, means - spreads, means + spreads, color=INK, alpha=0.6, linewidth=0)
        axes.plot(x, means, color=ACCENT, linewidth=1.2)
        sizes = np.maximum(-least, greatest)
        drawing.compress_beyond(axes, float(np.median(sizes)), sizes.max())
        drawing.note(axes, "mean, ±1 s.d. and range")
    axes.axhline(0, **GUIDE)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(_count))
    label(axes, "Residuals in row order", "Rows used", _RESIDUAL)


def autocorrelations(axes: Axes, results: Diagnostics) -> None:
    found, chance = results.autocorrelations, 1.96 / np.sqrt(results.fit.nobs)
    lags = np.arange(1, len(found) + 1, dtype=float)
    if len(found):
        axes.axhspan(-chance, chance, color=PALE, linewidth=0)
        axes.vlines(lags, 0, found, color=INK)
        drawing.draw_points(axes, lags, found)
    drawing.note(axes, "band: 95% if independent" if len(found) else "does not apply")
    # A scale that followed tiny correlations would make them look alarming.
    reach = min(1.25 * max(np.abs(found).max(initial=0.1), chance), 1.05)
    axes.set(ylim=(-reach, reach), xticks=lags)
    axes.axhline(0, **GUIDE)
    label(axes, "Autocorrelation", "Lag in rows", "Correlation")


def leverage(axes: Axes, results: Diagnostics) -> None:
    cloud, top = results.pictures.leverage, results.influential.to_pydict()
    axes.set_xscale("log", nonpositive="mask")
    axes.margins(0.08)
    if top["leverage"] and (least := min(top["leverage"])) > 0:
        # Leverages that are equal but for rounding would leave the axis no width.
        axes.update_datalim([(least / 1.1, 0), (least * 1.1, 0)])
    elif not results.fit.solution.rank:  # Every leverage is 0, which has no place on this axis.
        axes.update_datalim([(0.1, 0), (1, 0)])
    drawing.draw_cloud(axes, cloud, lambda logs: 10**logs)
    if isinstance(cloud, Grid) and np.ptp(cloud.x) < _HAIRLINE:
        axes.vlines(10 ** cloud.x.mean(), cloud.y[0], cloud.y[-1], color=INK, linewidth=3)
    rows = zip(top["row"], top["leverage"], top["standardized"], strict=True)
    # Every row of leverage 1 is at the same place, so one stands for all.
    named = [(f"{row:,}", h, z) for k, (row, h, z) in enumerate(rows) if h < 1 or not k]
    del named[_NAMED_ROWS:]
    drawing.draw_points(axes, *np.reshape([each[1:] for each in named], (-1, 2)).T)
    extreme = max((abs(z) for *_, z in named), default=0.0)
    drawing.compress_beyond(axes, np.abs(cloud.y).max(initial=0), extreme)
    axes.axhline(0, **GUIDE)
    (low, high), heights = axes.get_xlim(), axes.get_ylim()
    h = np.geomspace(min(low, 0.5), min(high, 0.999), 100)
    for distance in (0.5, 1.0):
        z = (1 - h) * np.sqrt(distance * results.fit.solution.rank / h)
        axes.plot(h, z, h, -z, color=GREY, linewidth=0.8, linestyle=":")
    axes.set(xlim=(low, high), ylim=heights)
    drawing.name_points(axes, named)
    subs = (1, 2, 5) if high < 60 * low else (1,)
    axes.xaxis.set_major_locator(LogLocator(subs=subs, numticks=6))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    label(axes, "Residuals against leverage", "Leverage", _RESIDUAL)


def by_level(axes: Axes, category: LevelSpreads) -> None:
    name, levels, spreads = category
    places = np.arange(len(levels), dtype=float)
    drawing.draw_points(axes, places, spreads)
    axes.axhline(1, **GUIDE)
    axes.set(xlim=(-0.6, len(levels) - 0.4), ylim=(0, 1.15 * max(spreads.max(), 1)))
    step = -(-len(levels) // _NAMED_LEVELS)
    names = [shortened(level, 14) for level in levels[::step]]
    upright = len(names) * max(map(len, names)) > 34
    axes.set_xticks(places[::step], names, rotation=90 * upright, parse_math=False)
    label(axes, f"Spread by {name}", shortened(name, 36), "RMS standardized residual")


def fitted_curve(axes: Axes, scatter: Scatter) -> None:
    view, cloud = scatter.view, scatter.view.cloud
    x_name, x_origin = drawing.placed(view.name, view.origin, cloud.x)
    y_name, y_origin = drawing.placed(scatter.response, scatter.origin, cloud.y)
    drawing.draw_cloud(axes, cloud, lambda x: x + x_origin, y_origin)
    x, fitted, variance = _smooth(scatter.knots, cloud.x.min(), cloud.x.max())
    x, fitted, variance = x + x_origin, fitted + y_origin, np.maximum(variance, 0)
    axes.plot(x, fitted, color=ACCENT, linewidth=1.6, label="fit")
    if scatter.reach:
        mean, new = (scatter.reach * np.sqrt(variance + noise) for noise in (0, 1))
        band = axes.fill_between(x, fitted - mean, fitted + mean, color=ACCENT, alpha=0.2, lw=0)
        band.set_label("95% confidence")
        for sign, name in ((1, "95% prediction"), (-1, None)) if scatter.predicts else ():
            axes.plot(x, fitted + sign * new, "--", color=ACCENT, linewidth=0.9, label=name)
    low, high = axes.get_ylim()
    axes.set_ylim(low, high + (high - low) / 8)  # room for the legend
    spacing = {"columnspacing": 1, "handlelength": 1.4, "borderaxespad": 0}
    axes.legend(loc="upper left", ncols=3, fontsize=7.5, frameon=False, **spacing)
    label(axes, f"{scatter.response} against {view.name}", x_name, y_name)


def _smooth(knots: Floats, low: float, high: float) -> Floats:
    """The curve between those knots that are in range."""
    knots = knots[:, (low <= knots[0]) & (knots[0] <= high)]
    if knots.shape[1] < 3:
        return knots
    along = (knots[0] - knots[0, 0]) / np.ptp(knots[0])
    # Knots that nearly coincide would magnify their rounding.
    _, apart = np.unique(np.round(along * 1000), return_index=True)
    return CubicSpline(along[apart], knots[:, apart], axis=1)(np.linspace(0, 1, 300))  # type: ignore[no-any-return]


def _count(value: float, _: object) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


Panel = Callable[[Axes], None]

_COLUMNS = 3
_PANEL_WIDTH, _PANEL_HEIGHT = 4.0, 3.1
_CHECKS = (
    *(against_fitted, normal_quantiles, scale_location),
    *(leverage, row_order, autocorrelations),
)


class Sheet(Figure):
    """A figure that a notebook shows even if pyplot has never been imported."""

    def _repr_png_(self) -> bytes:
        return png(self, 100)


def png(figure: Figure, dpi: int) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi, metadata={"Software": None})
    return buffer.getvalue()


def curve_panels(results: Diagnostics) -> list[Panel]:
    scatter = results.pictures.scatter
    return [partial(fitted_curve, scatter=scatter)] if scatter else []


def check_panels(results: Diagnostics) -> list[Panel]:
    return [partial(panel, results=results) for panel in _CHECKS]


def predictor_panels(results: Diagnostics) -> list[Panel]:
    return [
        *(partial(against, view=view) for view in results.pictures.predictors),
        *(partial(by_level, category=each) for each in results.pictures.categories),
    ]


def arrange(drawn: Sequence[Panel], columns: int = _COLUMNS, zoom: float = 1.0) -> Figure:
    rows = -(-len(drawn) // columns)
    size = zoom * _PANEL_WIDTH * columns, zoom * _PANEL_HEIGHT * rows
    figure = Sheet(size, layout=ConstrainedLayoutEngine(h_pad=0.1, w_pad=0.1))
    for place, panel in enumerate(drawn, 1):
        panel(figure.add_subplot(rows, columns, place))
    return figure


def overview(results: Diagnostics) -> Figure:
    figure = arrange([*check_panels(results), *curve_panels(results), *predictor_panels(results)])
    title = f"{shortened(model_title(results), 90)}   ({results.fit.nobs:,} observations)"
    figure.suptitle(title, size=12, parse_math=False)
    return figure
