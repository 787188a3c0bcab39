"""Which plot of a result to draw, with its heading and the lines of its limits."""

from collections.abc import Callable, Sequence

from matplotlib.axes import Axes

from storbench.base.errors import Refused, suggest
from storbench.base.units import format_count, format_throughput, parse_duration
from storbench.results.limits import Check
from storbench.results.measurement import Metrics
from storbench.results.metrics import Metric, narrowed, parse_metric
from storbench.results.result import Result
from storbench.results.timeline import is_counted
from storbench.views.plots import run
from storbench.views.plots.bars import draw_bars
from storbench.views.plots.scales import name_of, rate_metric
from storbench.views.plots.style import GREEN, INK, canvas, heading, legend
from storbench.views.result import result_notices
from storbench.workloads.labels import headline

_DRAWINGS: dict[str, Callable[[Axes, Result, run.View], str]] = {
    "iops": run.draw_iops,
    "throughput": run.draw_throughput,
    "latency": run.draw_latency,
    "percentiles": run.draw_percentiles,
    "heatmap": run.draw_heatmap,
}
_KINDS = (*_DRAWINGS, "bars")


def plot_result(
    whole: Result,
    kind: str | None,
    ax: Axes | None,
    label: str | None,
    series: str | None,
    metric: str | None,
    clock: bool,
    smooth: float | str | None,
) -> Axes:
    is_imported = whole.timeline.reported is not None
    result = narrowed(whole, series) if series else whole
    kind = kind or _default_kind(result, metric)
    _check(result, kind, metric)
    if (
        result.syncs
        and not series
        and (kind in ("latency", "heatmap") or (label and kind == "percentiles"))
    ):
        series, result = "sync", narrowed(result, "sync")
        label = label and f"{label} (sync)"
    if is_imported and kind == "percentiles" and not has_percentiles(result):
        raise Refused("the imported report has no percentiles; use plot('bars')")
    view = run.View(label, clock, None if smooth is None else parse_duration(smooth))
    ax = canvas(ax)
    if kind == "bars":
        title = _bars(ax, result, parse_metric(metric) if metric else rate_metric([result]))
    else:
        own = [check for check in whole.limits if check.rule.metric.series == (series or "")]
        title = _with_limits(ax, result, kind, view, [] if label else own)
    notices = result_notices(whole)
    if label:
        notices = [n._replace(brief=f"{label}: {n.brief}") for n in notices if n.brief]
    only = next(iter(result.jobs.values())) if len(result.jobs) == 1 else result
    subtitle = "" if label else headline(only.workload, with_target=False)
    heading(ax, _named(series, title) if series and not label else title, subtitle, notices)
    return ax


def plot_job(plan: Result, name: str, ax: Axes) -> Axes:
    """One job of a plan, by the metric that its limits or its load are about."""
    job = plan.jobs[name]
    own = [check for check in plan.limits if check.rule.metric.belongs_to(name, plan)]
    rates = [check for check in own if check.rule.metric.figure in ("iops", "throughput")]
    kind = rates[0].rule.metric.figure if rates else rate_metric([job]).figure
    if not rates and (job.syncs or job.workload.get("queue_depth") == 1):
        kind = "percentiles"
    title = _with_limits(canvas(ax), job, kind, run.View(), own)
    heading(ax, _named(name, title), headline(job.workload, with_target=False), result_notices(job))
    return ax


def has_percentiles(result: Result) -> bool:
    parts = [part for _, part in run.parts_of(result, None).values()]
    return all(part.latency.count or run.reported_percentiles(part) for part in parts)


def _default_kind(result: Result, metric: str | None) -> str:
    if metric or result.timeline.reported is not None:
        return "bars"
    is_timing = not result.bytes and result.timeline.only is not None
    return "latency" if is_timing else rate_metric([result]).figure


def _check(result: Result, kind: str, metric: str | None) -> None:
    if kind not in _KINDS:
        raise Refused(f"{kind!r} is not a plot type for a result; {suggest(str(kind), _KINDS)}")
    if not result.ops:
        raise Refused("no operation succeeded in this run, so there is nothing to plot")
    if metric and kind != "bars":
        raise Refused("`metric` applies only to bars; leave it out")
    if result.timeline.reported is not None and kind not in ("bars", "percentiles"):
        raise Refused("an imported result has no timeline; plot its bars or percentiles")


def _named(name: str, title: str) -> str:
    return f"{name}: {title[0].lower()}{title[1:]}"


def _with_limits(ax: Axes, result: Result, kind: str, view: run.View, own: Sequence[Check]) -> str:
    """Draws, and adds a line for each limit on what the y axis shows."""
    shows_latency = kind in ("latency", "percentiles")
    bounds = [
        check.bound
        for check in own
        if check.rule.metric.figure == kind or (shows_latency and check.rule.metric.is_latency)
    ]
    ax.update_datalim([(0, bound) for bound in bounds], updatex=False)
    if result.approach and kind != "percentiles" and not view.label:
        title = _approach(ax, result, result.approach, kind, view)
    else:
        title = _DRAWINGS[kind](ax, result, view)
    for place, bound in enumerate(bounds):
        ax.axhline(bound, color=INK, linestyle="--", linewidth=1, label=None if place else "limit")
    legend(ax)
    return title


def _approach(ax: Axes, window: Result, whole: Result, kind: str, view: run.View) -> str:
    """The whole run, with the window that was reported."""
    if only := window.timeline.only:
        whole = narrowed(whole, only)
    title = _DRAWINGS[kind](ax, whole, view)
    is_unsteady = any(finding.code == "not-steady" for finding in window.findings)
    name = "last window" if is_unsteady or window.status != "complete" else "steady window"
    before = 0.0
    for part, run_of_part in zip(window.runs or [window], whole.runs or [whole], strict=False):
        start = before + (part.started - run_of_part.started).total_seconds()
        label = None if before else name
        ax.axvspan(start, start + part.seconds, color=GREEN, alpha=0.14, linewidth=0, label=label)
        before += run_of_part.seconds
    rates = {
        "iops": f"{format_count(window.iops)} ops/s",
        "throughput": format_throughput(window.throughput),
    }
    return f"{title.partition(':')[0]}: {rates[kind]} in the {name}" if kind in rates else title


def _bars(ax: Axes, result: Result, metric: Metric) -> str:
    parts: dict[str, Metrics] = {**result.jobs} if len(result.jobs) > 1 else {**result.hosts}
    noun = "job" if len(result.jobs) > 1 else "host" if parts else "operation"
    if not parts and metric.figure == "downtime":
        parts, noun = {"total": result}, "job"
    elif not parts:
        parts = {
            name: part
            for name, part in result.by_op.items()
            if metric.is_latency or is_counted(name)
        }
    limits = {
        check.rule.metric.series: check.bound
        for check in result.limits
        if check.rule.metric.figure == metric.figure
    }
    draw_bars(ax, parts, metric, limits)
    return f"{name_of(metric)} by {noun}"
