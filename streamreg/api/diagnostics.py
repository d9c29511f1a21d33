"""Whether a model's assumptions hold."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from streamreg.api.writing import require_not_input
from streamreg.atomic import PathLike, replacing
from streamreg.diagnostics.plan import Plan
from streamreg.diagnostics.results import Results, results_of
from streamreg.diagnostics.survey import Survey
from streamreg.errors import MissingExtraError
from streamreg.execution.runner import Runner
from streamreg.inference.estimates import Estimates
from streamreg.inference.rows import RowModel
from streamreg.reporting.findings import summarize_findings
from streamreg.reporting.summary import Summary
from streamreg.sources import FileSource, Source

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Diagnostics(Results):
    """Tests of a fit's assumptions, its most influential rows, and plots of its residuals."""

    _files: FileSource | None

    def summary(self) -> Summary:
        """Text that also shows as tables in a notebook."""
        return summarize_findings(self)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def plot(self) -> Figure:
        """A matplotlib figure. It shows in a notebook; elsewhere use its `savefig`."""
        require_matplotlib()
        from streamreg.reporting.figures import overview

        return overview(self)

    def report(self, path: PathLike) -> None:
        """Write one self-contained HTML page with the fit's summary, the findings and the plots."""
        require_matplotlib()
        from streamreg.reporting.report import page

        require_not_input(path, self._files)
        with replacing(path) as staged:
            staged.write_text(page(self), "utf-8", errors="backslashreplace")

    def __getstate__(self) -> dict[str, Any]:
        # A source may hold a store's keys.
        return {**vars(self), "_files": None}


def diagnose(fit: Estimates, source: Source, runner: Runner) -> Diagnostics:
    model, request = RowModel(fit, leverage=True), fit._problem.moments.layout.spec.request
    survey = runner.fold(Survey(Plan(fit), model), source, request, "Diagnostics")
    survey.tally.require_fitted(fit, model)
    files = source if isinstance(source, FileSource) else None
    return Diagnostics(**vars(results_of(fit, survey)), _files=files)


def require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise MissingExtraError("plot")
