"""The plots of a report, as images that carry their own data."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from html import escape

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from storbench.gates.comparison import Comparison
from storbench.results.result import Result
from storbench.sweeps.search import LimitSearch
from storbench.sweeps.sweep import Sweep
from storbench.views.plots.run import plot_job
from storbench.views.plots.scales import rate_metric
from storbench.views.plots.sweeps import default_kind

_SIZE = (6.8, 4.0)  # inches
_MOST_OVERLAID = 7
_MOST_JOBS = 16
# Text stays text, so that the browser finds a font for any name.
_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "storbench"}


def pictures(shown: Result | Sweep | Comparison) -> Iterator[str]:
    if isinstance(shown, Result) and shown.ran_in_turn:
        jobs = [name for name, job in shown.jobs.items() if job.ops][:_MOST_JOBS]
        yield from (_image(partial(plot_job, shown, name)) for name in jobs)
    elif isinstance(shown, Result):
        kinds = (None, "latency", "percentiles", "heatmap") if shown.ops else ()
        yield from (_image(partial(shown.plot, kind)) for kind in kinds)
    elif isinstance(shown, Sweep):
        yield from map(_image, _sweep_plots(shown) if any(run.ops for run in shown) else ())
    elif shown.changes:
        metrics = [None, *(str(change.metric) for change in shown)]
        yield from (_image(partial(shown.plot, metric)) for metric in metrics)


def _sweep_plots(sweep: Sweep) -> list[Callable[..., Axes]]:
    if isinstance(sweep, LimitSearch):
        return [sweep.plot, *([partial(sweep.result.plot, "percentiles")] if sweep.result else ())]
    lines = partial(sweep.plot, "lines")
    plots: list[Callable[..., Axes]] = [lines, partial(lines, metric="p99")]
    if default_kind(sweep) == "knee":
        plots = [sweep.plot, lines]
    if len(sweep.swept) > 1:
        plots += [partial(sweep.plot, "grid"), partial(sweep.plot, "grid", metric="p99")]
    return plots


def side_by_side(results: Mapping[str, Result]) -> Iterator[str]:
    drawn = {name: result for name, result in results.items() if result.ops}

    def overlay(kind: str, ax: Axes) -> Axes:
        for name, result in drawn.items():
            result.plot(kind, ax=ax, label=name)
        return ax

    if 1 < len(drawn) <= _MOST_OVERLAID:
        kinds = (rate_metric(list(drawn.values())).figure, "percentiles")
        yield from (_image(partial(overlay, kind)) for kind in kinds)


def _image(draw: Callable[..., Axes]) -> str:
    """Drawn without pyplot, and whatever the user's own matplotlib settings."""
    picture = io.BytesIO()
    with style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .* missing from")
        figure = Figure(figsize=_SIZE, layout="constrained")
        ax = draw(ax=figure.add_subplot())
        figure.savefig(picture, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
    title = ax.get_title("left").replace(r"\$", "$").replace("\n", " ")
    return f'<img alt="{escape(title)}" src="{source}">'
