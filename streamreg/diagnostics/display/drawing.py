"""What the plots share: colours, labels, and drawing a cloud as points or as a density."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.patheffects import withStroke
from matplotlib.ticker import FuncFormatter

from streamreg.diagnostics.densities import Cloud, Grid, Points
from streamreg.diagnostics.pictures import View
from streamreg.kernels.compile import Floats
from streamreg.results import shortened

INK, PALE, ACCENT, GREY = "#1f5a96", "#c9dcee", "#d9531e", "#6b7280"
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": (0, (4, 3))}
_SHADES = LinearSegmentedColormap.from_list("streamreg", ["#d5e4f3", "#6fa3d2", INK, "#0b2545"])
_FAR = 1e5  # an origin this many ranges away would leave tick labels too long to tell apart
_FEW_VALUES = 32
_LINE = 0.07  # of small text, as a share of the height of the axes


def label(axes: Axes, title: str, x: str, y: str) -> None:
    """Names come from the data, so a dollar sign in them is not mathematics."""
    axes.set_title(
        shortened(title, 38), loc="left", size=10.5, weight="bold", pad=13, parse_math=False
    )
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
    draw_cloud(axes, view.cloud, lambda x: x + origin, step=view.step)
    if len((trend := view.cloud.trend).x) > 1:
        axes.plot(trend.x + origin, trend.mean, color=ACCENT, linewidth=1.6, scaley=False)
    axes.locator_params("x", nbins=5)
    label(axes, title, name, y)


def draw_points(axes: Axes, x: Floats, y: Floats) -> None:
    few = len(x) <= 200
    axes.scatter(x, y, s=20 if few else 7, color=INK, alpha=0.8 if few else 0.45, linewidths=0)


def draw_cloud(
    axes: Axes,
    cloud: Cloud,
    place: Callable[[Floats], Floats],
    y_origin: float = 0.0,
    step: int = 1,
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
    if step > 1:
        note(axes, f"1 row in {step:,}; any far out are not shaded")
    elif isinstance(cloud, Grid) and cloud.outside:
        note(axes, f"{cloud.outside:,.0f} far out, not shaded")


def note(axes: Axes, text: str) -> None:
    """Under the title, where it covers no data."""
    axes.text(1, 1, text, transform=axes.transAxes, ha="right", va="bottom", size=7.5, color=GREY)


def name_points(axes: Axes, points: Sequence[tuple[str, float, float]]) -> None:
    """Circle each point, and stack the names of close ones. The limits must be final."""
    to_axes = axes.transData + axes.transAxes.inverted()
    floor = 0.0
    for rank, (name, x, y) in enumerate(sorted(points, key=lambda point: point[2])):
        across, up = to_axes.transform((x, y))
        floor = min(max(up, floor + _LINE), 1 - _LINE * (len(points) - rank))
        side = -1 if across > 0.5 else 1
        axes.scatter(x, y, s=42, facecolor="none", edgecolor=ACCENT)
        axes.annotate(
            name,
            (x, y),
            (across + 0.06 * side, floor),
            textcoords="axes fraction",
            ha="right" if side < 0 else "left",
            va="center",
            size=7.5,
            color=ACCENT,
            path_effects=[withStroke(linewidth=2, foreground="white")],
            arrowprops={"arrowstyle": "-", "color": ACCENT, "lw": 0.5, "shrinkA": 0, "shrinkB": 3},
        )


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
