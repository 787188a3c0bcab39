"""Plots of one result: over time, and of its latency's distribution."""

import math
import re
from collections.abc import Callable

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.ticker import NullLocator

from storbench.base.errors import Refused, suggest
from storbench.base.units import format_count, format_throughput
from storbench.results.histogram import BUCKETS, MIDPOINTS, Floats
from storbench.results.result import Metrics, Result
from storbench.results.timeline import Timeline, is_counted
from storbench.views.plots.scales import from_zero, label_axis, log_latency, rate_metric, show_unit
from storbench.views.plots.style import (
    GREY,
    INK,
    canvas,
    heading,
    legend,
    next_pen,
    shortened,
)
from storbench.views.result import result_notices
from storbench.workloads.labels import headline

_MOST_LINES = 8
_MOST_STEPS = 160  # more, and a line becomes a blur
_SMOOTHED_FROM, _LEAST_STEP = 2.0, 0.5  # seconds
_HEAT_ROWS = 56
# Darker is more, and the palest still stands out from the white of none.
_HEAT = ListedColormap(colormaps["YlGnBu"](np.linspace(0.27, 1, 128)))


def plot_result(result: Result, kind: str | None, ax: Axes | None, label: str | None) -> Axes:
    kind = kind or rate_metric([result]).figure
    if kind not in _KINDS:
        raise Refused(f"{kind!r} is not a plot type for a result; {suggest(str(kind), _KINDS)}")
    if not result.ops:
        raise Refused("no operation succeeded in this run, so there is nothing to plot")
    ax = canvas(ax)
    title = _KINDS[kind](ax, result, label)
    notices = result_notices(result)
    if label:
        notices = [notice._replace(label=f"{label}: {notice.label}") for notice in notices]
    heading(ax, title, "" if label else _subtitle(result), notices)
    return ax


def plot_job(plan: Result, name: str, ax: Axes) -> Axes:
    """One job of a plan, by the metric that its limits or its load are about, with their lines."""
    job = plan.jobs[name]
    own = [check for check in plan.limits if f"{check.rule.metric.series}.".startswith(f"{name}.")]
    rates = [check for check in own if check.rule.metric.figure in ("iops", "throughput")]
    waits = job.syncs or job.workload.get("queue_depth") == 1
    ax = canvas(ax)
    if waits and not rates:
        title = _percentiles(ax, job, None)
        lines = [check for check in own if check.rule.metric.percentile]
    else:
        kind = rates[0].rule.metric.figure if rates else rate_metric([job]).figure
        lines = [check for check in rates if check.rule.metric.figure == kind]
        ax.update_datalim([(0, check.bound) for check in lines])
        title = _KINDS[kind](ax, job, None)
        if lines:
            title = f"{lines[0].measured}{' ops/s' if kind == 'iops' else ''} on average"
        if lines and re.search(r"[kKMGT]B/s$", lines[0].limit):
            show_unit(ax.yaxis, "Throughput", "decimal B/s")
    for check in lines:
        ax.axhline(check.bound, color=INK, linestyle="--", linewidth=1, label="limit")
        ax.set_ylim(top=max(ax.get_ylim()[1], 1.1 * check.bound))
    legend(ax)
    load = {
        option: value for option, value in job.workload.items() if option not in ("path", "url")
    }
    grave = [notice for notice in result_notices(job) if notice.grave]
    heading(ax, f"{name}: {title[0].lower()}{title[1:]}", headline(load), grave)
    return ax


def _subtitle(result: Result) -> str:
    only = next(iter(result.jobs.values())) if len(result.jobs) == 1 else result
    return headline(only.workload)


def _parts(result: Result, label: str | None) -> dict[str, tuple[float, Metrics]]:
    """What gets a line, with its start in seconds: hosts, or jobs, or else operations."""
    if label:
        return {label: (0, result)}
    for parts in (result.hosts, result.jobs):
        if 1 < len(parts) <= _MOST_LINES:
            starts = _starts(result) if parts is result.jobs else _offsets(list(parts.items()))
            if starts:
                return {name: (starts[name], part) for name, part in parts.items() if part.ops}
    counted = {name: part for name, part in result.by_op.items() if is_counted(name)}
    return {name: (0, part) for name, part in counted.items() if part.ops}


def _offsets(parts: list[tuple[str, Result]]) -> dict[str, float]:
    first = min(part.started for _, part in parts)
    return {name: (part.started - first).total_seconds() for name, part in parts}


def _starts(result: Result) -> dict[str, float]:
    """Where each job lies on a plan's timeline; nowhere, if repeats of stages alternate on it."""
    stages = result.workload.get("stages", [result.jobs])
    starts: dict[str, float] = {}
    begin = 0.0
    for stage in stages if len(stages) == 1 or not result.runs else ():
        if jobs := [(name, result.jobs[name]) for name in stage if name in result.jobs]:
            starts |= {name: begin + offset for name, offset in _offsets(jobs).items()}
            begin = max(starts[name] + job.seconds for name, job in jobs)
    return starts


def _smooth(timeline: Timeline) -> Timeline:
    """A throttle grants I/O in slices, which narrow intervals would draw as a square wave."""
    if timeline.seconds < _SMOOTHED_FROM:
        return _coarse(timeline)
    return _coarse(timeline, min(_MOST_STEPS, math.ceil(timeline.seconds / _LEAST_STEP)))


def _coarse(timeline: Timeline, steps: int = _MOST_STEPS) -> Timeline:
    coarse = timeline.coarsened(steps)
    return coarse[timeline.only] if timeline.only else coarse


def _steps(ax: Axes, edges: Floats, values: Floats, label: str) -> None:
    """Each value holds for its whole interval."""
    held = np.append(values, values[-1])
    ax.plot(edges, held, drawstyle="steps-post", label=shortened(label), **next_pen(ax))


def _time_axis(ax: Axes, result: Result) -> None:
    ax.set_xlim(0, ax.dataLim.x1)
    label_axis(ax.xaxis, "Time measured, run after run (s)" if result.runs else "Time (s)")
    for end in np.cumsum([run.seconds for run in result.runs[:-1]]):
        ax.axvline(end, color=GREY, linewidth=0.6, alpha=0.5)


def _rates(ax: Axes, result: Result, label: str | None, figure: str) -> None:
    parts = _parts(result, label)
    if len(parts) > 1:
        total = _smooth(result.timeline)
        ax.stairs(getattr(total, figure), total.edges, fill=True, color="#dde1e580", label="total")
    for name, (start, part) in parts.items():
        timeline = _smooth(part.timeline)
        _steps(ax, start + timeline.edges, getattr(timeline, figure), name)
    timeline = result.timeline
    if len(failing := timeline.times[timeline.errors > 0]):
        ax.plot(failing, np.zeros(len(failing)), "x", color=INK, clip_on=False, label="errors")
    _time_axis(ax, result)
    legend(ax)


def _iops(ax: Axes, result: Result, label: str | None) -> str:
    _rates(ax, result, label, "iops")
    from_zero(ax, "Rate", "ops/s")
    return "Rate over time" + (
        "" if label or result.ran_in_turn else f": {format_count(result.iops)} ops/s on average"
    )


def _throughput(ax: Axes, result: Result, label: str | None) -> str:
    _rates(ax, result, label, "throughput")
    from_zero(ax, "Throughput", "B/s")
    mean = f": {format_throughput(result.throughput)} on average"
    return "Throughput over time" + ("" if label or result.ran_in_turn else mean)


def _latency(ax: Axes, result: Result, label: str | None) -> str:
    parts = _parts(result, label)
    alone = len(parts) == 1 and not label
    percents = {"p50": 50, "p99": 99, "max": 100} if alone else {"p99": 99}
    for name, (start, part) in parts.items():
        timeline = _coarse(part.timeline)
        for figure, percent in percents.items():
            _steps(
                ax, start + timeline.edges, timeline.percentile(percent), figure if alone else name
            )
    _time_axis(ax, result)
    log_latency(ax, "Latency" if alone else "p99 latency")
    legend(ax)
    return "Latency over time"


def _percentiles(ax: Axes, result: Result, label: str | None) -> str:
    """The x of a percentile is 1 / (1 - share), so each further nine takes the same room."""
    series = {name: part for name, (_, part) in _parts(result, label).items()}
    if not label and len(result.jobs) < 2:
        series |= {name: part for name, part in result.by_op.items() if not is_counted(name)}
    for name, part in series.items():
        if part.ops:
            # Past one in all of them there is nothing more to know.
            rarity = np.geomspace(1, max(part.latency.count, 2), 240)
            values = [part.latency.percentile(100 - 100 / x) for x in rarity]
            ax.plot(rarity, values, label=shortened(name), **next_pen(ax))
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


def _heatmap(ax: Axes, result: Result, label: str | None) -> str:
    timeline = result.timeline.coarsened(_MOST_STEPS)
    intervals, buckets = np.divmod(timeline.track.keys, BUCKETS)
    latencies = np.maximum(MIDPOINTS[buckets], 1e-9)
    rows = np.geomspace(latencies.min() / 1.3, latencies.max() * 1.3, _HEAT_ROWS + 1)
    rates = timeline.track.counts / timeline.widths[intervals]
    cells = np.histogram2d(
        timeline.times[intervals], latencies, [timeline.edges, rows], weights=rates
    )[0]
    scale = LogNorm(cells[cells > 0].min(), max(cells.max(), cells[cells > 0].min() * 10))
    mesh = ax.pcolormesh(timeline.edges, rows, cells.T, norm=scale, cmap=_HEAT, rasterized=True)
    ax.grid(False)
    _time_axis(ax, result)
    log_latency(ax)
    ax.set_ylim(rows[0], rows[-1])
    bar = ax.figure.colorbar(mesh, ax=ax, pad=0.02, aspect=28)
    bar.ax.spines["outline"].set_visible(False)
    bar.ax.tick_params(labelsize=9)
    show_unit(bar.ax.yaxis, "Completed at that latency", "ops/s")
    return "Latency heat map"


_KINDS: dict[str, Callable[[Axes, Result, str | None], str]] = {
    "iops": _iops,
    "throughput": _throughput,
    "latency": _latency,
    "percentiles": _percentiles,
    "heatmap": _heatmap,
}
