"""What the plots share: colours, labels, and drawing a cloud as points or as a density."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.ticker import FuncFormatter

from streamreg.diagnostics.pictures import View
from streamreg.kernels.compile import Floats
from streamreg.reporting.plain import shortened
from streamreg.statistics.densities import Cloud, Grid, Points

INK, PALE, ACCENT, GREY = "#1f5a96", "#c9dcee", "#d9531e", "#6b7280"
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": (0, (4, 3))}
_SHADES = LinearSegmentedColormap.from_list("streamreg", ["#d5e4f3", "#6fa3d2", INK, "#0b2545"])
_FAR = 1e5  # an origin this many ranges away would leave tick labels too long to tell apart
_FEW_VALUES = 32


def label(axes: Axes, title: str, x: str, y: str) -> None:
    """Names come from the data, so a dollar sign in them is not mathematics."""
    axes.set_title(shortened(title, 44), loc="left", size=10.5, weight="bold", parse_math=False)
    axes.set_xlabel(x, size=9, parse_math=False)
    axes.set_ylabel(y, size=9, parse_math=False)
    axes.tick_params(labelsize=8, color=GREY)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    for axis in (axes.xaxis, axes.yaxis):
        axis.get_offset_text().set_fontsize(8)


def placed(name: str, origin: float, values: Floats) -> tuple[str, float]:
    """The label of an axis, and what to add to values that are held about an origin."""
    name = shortened(name, 36)
    if not abs(origin) > _FAR * np.ptp(values) > 0:
        return name, origin
    rounded = float(np.format_float_scientific(origin, 14))
    return f"{name} {'−' if origin > 0 else '+'} {abs(rounded):.15g}", origin - rounded


def draw_view(axes: Axes, view: View, title: str, y: str) -> None:
    """A cloud with its mean line."""
    name, origin = placed(view.name, view.origin, view.cloud.x)
    draw_cloud(axes, view.cloud, lambda x: x + origin)
    if len((trend := view.cloud.trend).x) > 1:
        axes.plot(trend.x + origin, trend.mean, color=ACCENT, linewidth=1.6, scaley=False)
    axes.locator_params("x", nbins=6)
    label(axes, title, name, y)


def draw_points(axes: Axes, x: Floats, y: Floats) -> None:
    few = len(x) <= 200
    axes.scatter(x, y, s=20 if few else 7, color=INK, alpha=0.8 if few else 0.45, linewidths=0)


def draw_cloud(
    axes: Axes, cloud: Cloud, place: Callable[[Floats], Floats], y_origin: float = 0.0
) -> None:
    if isinstance(cloud, Points):
        draw_points(axes, place(cloud.x), cloud.y + y_origin)
    elif cloud.counts.any():
        (x, counts), y = _widened(cloud.x, cloud.counts), cloud.y
        y, by_y = _widened(y, counts.T)
        shown, norm = np.ma.masked_equal(by_y, 0), LogNorm(1, max(counts.max(), 2))
        mesh = axes.pcolormesh(place(x), y + y_origin, shown, cmap=_SHADES, norm=norm)
        mesh.sticky_edges.x.clear()
        mesh.sticky_edges.y.clear()
        mesh.set_rasterized(True)
    axes.autoscale_view()
    if isinstance(cloud, Grid) and cloud.outside:
        note(axes, f"{cloud.outside:,.0f} far out, not shaded")


def note(axes: Axes, text: str) -> None:
    backing = {"facecolor": "white", "edgecolor": "none", "alpha": 0.75, "pad": 1.5}
    axes.text(
        0.99, 0.99, text, transform=axes.transAxes, ha="right", va="top", size=7.5, color=GREY
    ).set_bbox(backing)


def compress_beyond(axes: Axes, bulk: float, extreme: float) -> None:
    """Keep an outlier in the picture without flattening the rest."""
    if extreme > 6 * bulk > 0:
        axes.set_yscale("symlog", linthresh=10 ** np.round(np.log10(bulk)), linscale=2)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def _widened(edges: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Draw a variable with a few distinct values as broad stripes, not as hairlines."""
    filled = np.flatnonzero(counts.any(axis=1))
    if len(filled) > _FEW_VALUES or np.diff(filled).min(initial=2) < 2:
        return edges, counts
    middles = (edges[filled] + edges[filled + 1]) / 2
    gap = np.diff(middles).min() if len(filled) > 1 else max(abs(middles[0]), 1.0) / 10
    reach = min(gap / 3, np.ptp(middles) / 12 or gap)
    stripes = np.zeros((2 * len(filled) - 1, counts.shape[1]))
    stripes[::2] = counts[filled]
    return (middles[:, None] + [-reach, reach]).ravel(), stripes
