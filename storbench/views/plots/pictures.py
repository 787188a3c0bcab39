"""The plots of a report, as images that carry their own data."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from html import escape

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from storbench.gates.comparison import Comparison
from storbench.results.metrics import Metric
from storbench.results.result import Result
from storbench.sweeps.search import LimitSearch
from storbench.sweeps.sweep import Sweep
from storbench.views.choice import Choice
from storbench.views.history import History
from storbench.views.plots.result import has_percentiles, plot_job
from storbench.views.plots.several import MOST_BARS, plot_contest, plot_trend
from storbench.views.plots.style import canvas, draw_bars, heading, name_of, rate_metric, value_in
from storbench.views.plots.sweeps import default_kind, plot_capacity
from storbench.views.result import is_qualification
from storbench.views.sweep import latency_of

_SIZE = (6.8, 4.0)  # inches
_JOB_HEIGHT = 3.0  # eight fit on a printed page
_TREND_HEIGHT = 3.2
_CONTEST_WIDTH = 4.0
_MOST_JOBS = 16
_CLOCK_FROM = 600  # seconds; a longer run is likely to be matched with other logs
# Text stays text, so that the browser finds a font for any name.
_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "storbench"}


def pictures(shown: Result | Sweep | Comparison) -> Iterator[str]:
    if isinstance(shown, Result) and (shown.ran_in_turn or is_qualification(shown)):
        jobs = [name for name, job in shown.jobs.items() if job.ops]
        if shown.timeline.reported is not None:
            yield from _bars({name: shown.jobs[name] for name in jobs})
        else:
            for suite in shown.capacity:
                trials = shown.details.get("applications", {}).get(suite, {}).get("trials", ())
                if sum(bool(trial["measured"]) for trial in trials) > 1:
                    yield _image(partial(plot_capacity, shown, suite), _JOB_HEIGHT)
            missed = (check.rule.metric for check in shown.limits if not check.holds)
            failed = {name for metric in missed for name in metric.parts(shown)}
            jobs.sort(key=lambda name: name not in failed)
            for name in jobs[:_MOST_JOBS]:
                yield _image(partial(plot_job, shown, name), _JOB_HEIGHT)
    elif isinstance(shown, Result):
        clock = shown.seconds >= _CLOCK_FROM
        yield from (_image(partial(shown.plot, kind, clock=clock)) for kind in _kinds(shown))
    elif isinstance(shown, Sweep):
        if any(run.ops for run in shown):
            yield from map(_image, _sweep_plots(shown))
    elif shown.changes:
        metrics = [None, *(str(change.metric) for change in shown)]
        yield from (_image(partial(shown.plot, metric)) for metric in metrics)


def _kinds(result: Result) -> list[str | None]:
    if result.timeline.reported is None:
        return [None, "latency", "percentiles", "heatmap"] if result.ops else []
    bars: list[str | None] = ["bars"] if len(result.by_op) > 1 else []
    return [*bars, "percentiles"] if has_percentiles(result) else bars


def _bars(results: Mapping[str, Result]) -> Iterator[str]:
    def draw(metric: Metric, ax: Axes) -> Axes:
        draw_bars(canvas(ax), results, metric, {})
        heading(ax, name_of(metric), "", [])
        return ax

    height = max(_SIZE[1], 1.2 + 0.22 * len(results))
    for metric in (rate_metric(list(results.values())), Metric("", "p99")):
        if not all(math.isnan(value_in(result, metric)) for result in results.values()):
            yield _image(partial(draw, metric), height)


def _sweep_plots(sweep: Sweep) -> list[Callable[..., Axes]]:
    if isinstance(sweep, LimitSearch):
        if sweep.result:
            return [sweep.plot, partial(sweep.result.plot, "percentiles")]
        return [sweep.plot]
    tail = str(latency_of(sweep, "p99"))
    lines = partial(sweep.plot, "bars" if default_kind(sweep) == "bars" else "lines")
    plots: list[Callable[..., Axes]] = [lines, partial(lines, metric=tail)]
    if default_kind(sweep) == "knee":
        plots = [sweep.plot, lines]
    if len(sweep.swept) > 1:
        plots += [partial(sweep.plot, "grid"), partial(sweep.plot, "grid", metric=tail)]
    return plots


def charts(summary: Choice | History) -> Iterator[str]:
    """One for each job of a choice, or for each metric of a history."""
    if isinstance(summary, History):
        for trend in summary.trends:
            yield _image(partial(plot_trend, summary, trend), _TREND_HEIGHT)
        return
    for contest in summary.contests if summary.shares_jobs else ():
        height = 0.7 + 0.4 * min(len(contest.entries), MOST_BARS)
        yield _image(partial(plot_contest, contest), height, _CONTEST_WIDTH)


def _image(draw: Callable[..., Axes], height: float = _SIZE[1], width: float = _SIZE[0]) -> str:
    """Drawn without pyplot, and whatever the user's own matplotlib settings."""
    picture = io.BytesIO()
    with style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .* missing from")
        figure = Figure(figsize=(width, height), layout="constrained")
        ax = draw(ax=figure.add_subplot())
        figure.savefig(picture, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
    title = ax.get_title("left").replace(r"\$", "$").replace("\n", " ")
    return f'<img alt="{escape(title)}" src="{source}">'
