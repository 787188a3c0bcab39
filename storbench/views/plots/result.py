"""Plots of one result, over time and of its latency's distribution, with its limits."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.ticker import NullLocator

from storbench.base.errors import Refused, suggest
from storbench.base.units import format_count, format_throughput, parse_duration
from storbench.results.downtime import Pause
from storbench.results.limits import Check
from storbench.results.measurement import Metrics
from storbench.results.metrics import Metric, narrowed, parse_metric
from storbench.results.result import Result
from storbench.results.series import BUCKETS, Floats, midpoints
from storbench.results.timeline import BYTES, OPS, TICK, Timeline, is_counted
from storbench.views.plots.style import (
    GREEN,
    GREY,
    INK,
    VERMILION,
    canvas,
    draw_bars,
    from_zero,
    heading,
    label_axis,
    legend,
    log_latency,
    name_of,
    next_pen,
    rate_metric,
    shortened,
    show_unit,
)
from storbench.views.result import result_notices
from storbench.workloads.labels import headline

_MOST_LINES = 8
_MOST_STEPS = 160  # more, and a line becomes a blur
_LEAST_STEP = 0.5  # seconds: a whole number of ticks, and of a cgroup throttle's slices
_CLOCK_STEPS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400)
_PIXELS = 800
_HEAT_ROWS = 56
# Darker is more, and the palest still stands out from the white of none.
_HEAT = ListedColormap(colormaps["YlGnBu"](np.linspace(0.27, 1, 128)))


class PlotOptions(NamedTuple):
    label: str | None = None
    clock: bool = False
    step: float | None = None  # the least seconds for a step of a rate; None chooses it


def _parts_of(result: Result, label: str | None) -> dict[str, tuple[float, Metrics]]:
    """What gets a line, with its start in seconds: hosts, or jobs, or else operations."""
    label = label or result.timeline.only
    if label:
        return {label: (0, result)}
    hosts = result.hosts
    # fio can give the percentiles of all its clients together, and none of a single client.
    lacking = (h.ops and not (h.latency.count or _reported_percentiles(h)) for h in hosts.values())
    if 1 < len(hosts) <= _MOST_LINES and not any(lacking):
        starts = _offsets(list(hosts.items()))
        return {name: (starts[name], host) for name, host in hosts.items() if host.ops}
    if 1 < len(result.jobs) <= _MOST_LINES and (starts := _starts(result)):
        return {name: (starts[name], job) for name, job in result.jobs.items() if job.ops}
    counted = {name: part for name, part in result.by_op.items() if is_counted(name)}
    return {name: (0, part) for name, part in counted.items() if part.ops}


def _timed_parts(result: Result, label: str | None) -> dict[str, tuple[float, Metrics]]:
    """The same, for latency: a job that syncs is shown by its syncs."""
    parts: dict[str, tuple[float, Metrics]] = {}
    for name, (start, part) in _parts_of(result, label).items():
        if isinstance(part, Result) and part is not result and part.syncs:
            parts[f"{name} (sync)"] = start, part["sync"]
        else:
            parts[name] = start, part
    return parts


def _offsets(parts: list[tuple[str, Result]]) -> dict[str, float]:
    first = min(part.started for _, part in parts)
    return {name: (part.started - first).total_seconds() for name, part in parts}


def _starts(result: Result) -> dict[str, float]:
    """When each job starts on a plan's timeline. Empty if repeats of its stages alternate."""
    stages = result.workload.get("stages", [result.jobs])
    if len(stages) > 1 and result.runs:
        return {}
    starts: dict[str, float] = {}
    begin = 0.0
    for stage in stages:
        if jobs := [(name, result.jobs[name]) for name in stage if name in result.jobs]:
            starts |= {name: begin + offset for name, offset in _offsets(jobs).items()}
            begin = max(starts[name] + job.seconds for name, job in jobs)
    return starts


def _smooth(timeline: Timeline, step: float | None) -> Timeline:
    """A throttle grants I/O in slices, which narrow intervals would draw as a square wave."""
    if step is not None:
        return _coarse(timeline, math.ceil(timeline.seconds / step) if step else len(timeline))
    if timeline.seconds < _LEAST_STEP:
        return timeline
    group = max(
        round(_LEAST_STEP / max(float(np.median(timeline.widths)), TICK)),
        math.ceil(len(timeline) / _MOST_STEPS),
    )
    return timeline.grouped(np.arange(max(1, len(timeline) // group)) * group)


def _coarse(timeline: Timeline, steps: int = _MOST_STEPS) -> Timeline:
    coarse = timeline.coarsened(steps)
    return coarse[timeline.only] if timeline.only else coarse


def _steps(ax: Axes, edges: Floats, values: Floats, label: str) -> None:
    """Each value holds for its whole interval."""
    held = np.append(values, values[-1])
    ax.plot(edges, held, drawstyle="steps-post", label=shortened(label), **next_pen(ax))


def _shade_pauses(ax: Axes, result: Result, label: str | None) -> None:
    """Each has an edge, so that it shows in a long run however short it is."""
    name = shortened(f"{label}: downtime" if label else "downtime")
    how: dict[str, Any] = {"facecolor": f"{VERMILION}29", "edgecolor": f"{VERMILION}73"}
    for place, (start, seconds) in enumerate(_distinguishable(result)):
        ax.axvspan(start, start + seconds, linewidth=0.6, label=None if place else name, **how)


def _distinguishable(result: Result) -> list[Pause]:
    """Pauses that are less than a pixel apart are drawn as one."""
    shown: list[Pause] = []
    for pause in result.pauses:
        last = shown[-1] if shown else None
        if last and pause.start - (last.start + last.seconds) < result.seconds / _PIXELS:
            shown[-1] = Pause(last.start, pause.start + pause.seconds - last.start)
        else:
            shown.append(pause)
    return shown


def _time_axis(ax: Axes, result: Result, options: PlotOptions) -> None:
    _shade_pauses(ax, result, options.label)
    ax.set_xlim(0, ax.dataLim.x1)
    label_axis(ax.xaxis, "Time measured, run after run (s)" if result.runs else "Time (s)")
    if options.clock:
        _clock_axis(ax, result)
    for end in np.cumsum([run.seconds for run in result.runs[:-1]]):
        ax.axvline(end, color=GREY, linewidth=0.6, alpha=0.5)


def _clock_axis(ax: Axes, result: Result) -> None:
    """The data stays in seconds from the start. The ticks fall on round times of day."""
    start = result.time_at(0)
    left, right = ax.get_xlim()
    whole_days = 86400 * (right // 5e5 + 1)
    step = next((step for step in _CLOCK_STEPS if (right - left) / step <= 6), whole_days)
    to_round_time = -(start.timestamp() + left) % step
    ticks = np.arange(left + to_round_time, right, step)
    form = "%m-%d"
    if step < 86400:
        form = "%H:%M:%S" if step < 60 else "%H:%M"
    times = (result.time_at(tick + 1e-3).astimezone(UTC) for tick in ticks)
    ax.set_xticks(ticks, [format(time, form) for time in times])
    label_axis(ax.xaxis, f"Time of day (UTC), from {start.astimezone(UTC):%Y-%m-%d}")


def _rates(ax: Axes, result: Result, options: PlotOptions, figure: str) -> None:
    parts = _parts_of(result, options.label)
    if len(parts) > 1:
        total = _smooth(result.timeline, options.step)
        ax.stairs(getattr(total, figure), total.edges, fill=True, color="#dde1e580", label="total")
    for name, (start, part) in parts.items():
        timeline = _smooth(part.timeline, options.step)
        _steps(ax, start + timeline.edges, getattr(timeline, figure), name)
    timeline = result.timeline
    if not options.label:
        _mark_short_events(ax, result, figure)
    failing = timeline.times[timeline.errors > 0]
    if len(failing):
        ax.plot(failing, np.zeros(len(failing)), "x", color=INK, clip_on=False, label="errors")
    _time_axis(ax, result, options)
    legend(ax)


def _mark_short_events(ax: Axes, result: Result, figure: str) -> None:
    """What the wide steps of a long run would hide."""
    if result.samples and result.seconds > 2 * _MOST_STEPS * result.samples.width:
        edges, rows = result.samples.table(result.seconds, result.timeline.only)
        rates = rows[:, OPS if figure == "iops" else BYTES] / np.diff(edges)
        firsts = np.arange(0, len(rates), math.ceil(len(rates) / (4 * _MOST_STEPS)))
        low, high = (rule.reduceat(rates, firsts) for rule in (np.minimum, np.maximum))
        how: dict[str, Any] = {"color": GREY, "alpha": 0.25, "linewidth": 0, "step": "post"}
        ax.fill_between(edges[firsts], low, high, label="single seconds", **how)


def _draw_iops(ax: Axes, result: Result, options: PlotOptions) -> str:
    _rates(ax, result, options, "iops")
    from_zero(ax, "Rate", "ops/s")
    if options.label or result.ran_in_turn:
        return "Rate over time"
    return f"Rate over time: {format_count(result.iops)} ops/s on average"


def _draw_throughput(ax: Axes, result: Result, options: PlotOptions) -> str:
    _rates(ax, result, options, "throughput")
    from_zero(ax, "Throughput", "B/s")
    if options.label or result.ran_in_turn:
        return "Throughput over time"
    return f"Throughput over time: {format_throughput(result.throughput)} on average"


def _draw_latency(ax: Axes, result: Result, options: PlotOptions) -> str:
    parts = _timed_parts(result, options.label)
    alone = len(parts) == 1 and not options.label
    percents = {"p50": 50, "p99": 99, "max": 100} if alone else {"p99": 99}
    for name, (start, part) in parts.items():
        timeline = _coarse(part.timeline)
        for figure, percent in percents.items():
            _steps(
                ax, start + timeline.edges, timeline.percentile(percent), figure if alone else name
            )
    _time_axis(ax, result, options)
    log_latency(ax, "Latency" if alone else "p99 latency")
    legend(ax)
    return "Latency over time"


def _reported_percentiles(part: Metrics) -> dict[float, float]:
    """Those of an imported result that its count of operations can bear out."""
    known = {float(n[1:]): value for n, value in part.latency.reported.items() if n[0] == "p"}
    return {p: known[p] for p in sorted(known) if (100 - p) * part.ops >= 100}


def _draw_percentiles(ax: Axes, result: Result, options: PlotOptions) -> str:
    """The x of a percentile is 1 / (1 - share), so each further nine takes the same room."""
    series = {name: part for name, (_, part) in _timed_parts(result, options.label).items()}
    if not (options.label or result.timeline.only) and len(result.jobs) < 2:
        series |= {name: part for name, part in result.by_op.items() if not is_counted(name)}
    for name, part in series.items():
        if part.latency.count:
            # Of N operations, nothing rarer than one in N is known.
            rarity = np.geomspace(1, max(part.latency.count, 2), 240)
            values = [part.latency.percentile(100 - 100 / x) for x in rarity]
            ax.plot(rarity, values, label=shortened(name), **next_pen(ax))
        elif points := _reported_percentiles(part):
            rarities = [100 / (100 - percent) for percent in points]
            ax.plot(rarities, list(points.values()), label=shortened(name), **next_pen(ax, True))
    ax.set_xscale("log")
    ticks = [2, *(10**n for n in range(1, int(math.log10(ax.dataLim.x1)) + 1))]
    step = math.ceil(len(ticks) / 9)
    ax.set_xticks(ticks[::step], [f"{100 - 100 / tick:.12g}" for tick in ticks[::step]])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlim(1, ax.dataLim.x1 * 1.15)
    label_axis(ax.xaxis, "Percentile (%)")
    log_latency(ax)
    legend(ax)
    return "Latency by percentile"


def _draw_heatmap(ax: Axes, result: Result, options: PlotOptions) -> str:
    timeline = result.timeline.coarsened(_MOST_STEPS)
    intervals, buckets = np.divmod(timeline.track.keys, BUCKETS)
    latencies = np.maximum(midpoints(buckets), 1e-9)
    rows = np.geomspace(latencies.min() / 1.3, latencies.max() * 1.3, _HEAT_ROWS + 1)
    rates = timeline.track.counts / timeline.widths[intervals]
    cells = np.histogram2d(
        timeline.times[intervals], latencies, [timeline.edges, rows], weights=rates
    )[0]
    scale = LogNorm(cells[cells > 0].min(), max(cells.max(), cells[cells > 0].min() * 10))
    mesh = ax.pcolormesh(timeline.edges, rows, cells.T, norm=scale, cmap=_HEAT, rasterized=True)
    ax.grid(False)
    _time_axis(ax, result, options)
    log_latency(ax)
    ax.set_ylim(rows[0], rows[-1])
    bar = ax.figure.colorbar(mesh, ax=ax, pad=0.02, aspect=28)
    bar.ax.spines["outline"].set_visible(False)
    bar.ax.tick_params(labelsize=9)
    show_unit(bar.ax.yaxis, "Completed at that latency", "ops/s")
    return "Latency heat map"


_DRAWINGS: dict[str, Callable[[Axes, Result, PlotOptions], str]] = {
    "iops": _draw_iops,
    "throughput": _draw_throughput,
    "latency": _draw_latency,
    "percentiles": _draw_percentiles,
    "heatmap": _draw_heatmap,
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
    shows_one_latency = kind in ("latency", "heatmap") or (label and kind == "percentiles")
    if result.syncs and not series and shows_one_latency:
        series, result = "sync", narrowed(result, "sync")
        label = label and f"{label} (sync)"
    if is_imported and kind == "percentiles" and not has_percentiles(result):
        raise Refused("the imported report has no percentiles; use plot('bars')")
    options = PlotOptions(label, clock, None if smooth is None else parse_duration(smooth))
    ax = canvas(ax)
    if kind == "bars":
        title = _bars(ax, result, parse_metric(metric) if metric else rate_metric([result]))
    else:
        own = [check for check in whole.limits if check.rule.metric.series == (series or "")]
        title = _with_limits(ax, result, kind, options, [] if label else own)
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
    title = _with_limits(canvas(ax), job, kind, PlotOptions(), own)
    title = title.rpartition(": ")[2]  # the axes say that it is a rate over time
    heading(ax, _named(name, title), headline(job.workload, with_target=False), result_notices(job))
    return ax


def has_percentiles(result: Result) -> bool:
    parts = [part for _, part in _parts_of(result, None).values()]
    return all(part.latency.count or _reported_percentiles(part) for part in parts)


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


def _with_limits(
    ax: Axes, result: Result, kind: str, options: PlotOptions, own: Sequence[Check]
) -> str:
    """Draws, and adds a line for each limit on what the y axis shows."""
    shows_latency = kind in ("latency", "percentiles")
    bounds = {
        check.promised or check.bound: _line_label(check)
        for check in own
        if check.rule.metric.figure == kind or (shows_latency and check.rule.metric.is_latency)
    }
    ax.update_datalim([(0, bound) for bound in bounds], updatex=False)
    if result.approach and kind != "percentiles" and not options.label:
        title = _approach(ax, result, result.approach, kind, options)
    else:
        title = _DRAWINGS[kind](ax, result, options)
    for bound, name in bounds.items():
        is_labelled = name in ax.get_legend_handles_labels()[1]
        style = ":" if name == "limit" and len(set(bounds.values())) > 1 else "--"
        ax.axhline(bound, color=INK, ls=style, linewidth=1, label=None if is_labelled else name)
    legend(ax)
    return title


def _line_label(check: Check) -> str:
    if not check.promised:
        return "limit"
    return "promised mean" if check.rule.metric.is_latency else "promise"


def _approach(ax: Axes, window: Result, whole: Result, kind: str, options: PlotOptions) -> str:
    """The whole run, with the window that was reported."""
    if only := window.timeline.only:
        whole = narrowed(whole, only)
    title = _DRAWINGS[kind](ax, whole, options)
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
    parts: Mapping[str, Metrics]
    if len(result.jobs) > 1:
        noun, parts = "job", result.jobs
    elif result.hosts:
        noun, parts = "host", result.hosts
    elif metric.figure in ("downtime", "seconds"):
        noun, parts = "job", {"total": result}
    else:
        noun = "operation"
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
