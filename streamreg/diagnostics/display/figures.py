"""The plots of `diagnose`, arranged into figures. Nothing here touches pyplot's state."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from streamreg.diagnostics.diagnosis import Diagnostics
from streamreg.diagnostics.display import plots
from streamreg.diagnostics.display.text import model_title
from streamreg.results.formatting import shortened

Panel = Callable[[Axes], None]

_COLUMNS = 3
_PANEL_WIDTH, _PANEL_HEIGHT = 4.0, 3.1
_CHECKS = (
    *(plots.against_fitted, plots.normal_quantiles, plots.scale_location),
    *(plots.leverage, plots.row_order, plots.autocorrelations),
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
    return [partial(plots.fitted_curve, scatter=scatter)] if scatter else []


def check_panels(results: Diagnostics) -> list[Panel]:
    return [partial(panel, results=results) for panel in _CHECKS]


def predictor_panels(results: Diagnostics) -> list[Panel]:
    return [
        *(partial(plots.against, view=view) for view in results.pictures.predictors),
        *(partial(plots.by_level, category=each) for each in results.pictures.categories),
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
