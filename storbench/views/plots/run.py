"""Plots of one result: over time, and of its latency's distribution."""

import math
from datetime import UTC
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.ticker import NullLocator

from storbench.base.units import format_count, format_throughput
from storbench.results.downtime import Pause
from storbench.results.measurement import Metrics
from storbench.results.result import Result
from storbench.results.series import BUCKETS, MIDPOINTS, Floats
from storbench.results.timeline import BYTES, OPS, TICK, Timeline, is_counted
from storbench.views.plots.scales import from_zero, label_axis, log_latency, show_unit
from storbench.views.plots.style import (
    GREY,
    INK,
    VERMILION,
    legend,
    next_pen,
    shortened,
)

_MOST_LINES = 8
_MOST_STEPS = 160  # more, and a line becomes a blur
_LEAST_STEP = 0.5  # seconds: a whole number of ticks, and of a cgroup throttle's slices
_CLOCK_STEPS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400)
_PIXELS = 800
_HEAT_ROWS = 56
# Darker is more, and the palest still stands out from the white of none.
_HEAT = ListedColormap(colormaps["YlGnBu"](np.linspace(0.27, 1, 128)))


class View(NamedTuple):
    label: str | None = None
    clock: bool = False
    step: float | None = None  # the least seconds for a step of a rate; None leaves it to us


def parts_of(result: Result, label: str | None) -> dict[str, tuple[float, Metrics]]:
    """What gets a line, with its start in seconds: hosts, or jobs, or else operations."""
    if label := label or result.timeline.only:
        return {label: (0, result)}
    hosts = result.hosts
    # fio can give the percentiles of all its clients together, and none of a single client.
    lacking = (h.ops and not (h.latency.count or reported_percentiles(h)) for h in hosts.values())
    for parts in ({} if any(lacking) else hosts, result.jobs):
        if 1 < len(parts) <= _MOST_LINES:
            starts = _starts(result) if parts is result.jobs else _offsets(list(parts.items()))
            if starts:
                return {name: (starts[name], part) for name, part in parts.items() if part.ops}
    counted = {name: part for name, part in result.by_op.items() if is_counted(name)}
    return {name: (0, part) for name, part in counted.items() if part.ops}


def _timed_parts(result: Result, label: str | None) -> dict[str, tuple[float, Metrics]]:
    """The same, for latency: a job that syncs is shown by its syncs."""
    parts: dict[str, tuple[float, Metrics]] = {}
    for name, (start, part) in parts_of(result, label).items():
        if isinstance(part, Result) and part is not result and part.syncs:
            parts[f"{name} (sync)"] = start, part["sync"]
        else:
            parts[name] = start, part
    return parts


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
        if shown and pause.start - sum(shown[-1]) < result.seconds / _PIXELS:
            shown[-1] = Pause(shown[-1].start, sum(pause) - shown[-1].start)
        else:
            shown.append(pause)
    return shown


def _time_axis(ax: Axes, result: Result, view: View) -> None:
    _shade_pauses(ax, result, view.label)
    ax.set_xlim(0, ax.dataLim.x1)
    label_axis(ax.xaxis, "Time measured, run after run (s)" if result.runs else "Time (s)")
    if view.clock:
        _clock_axis(ax, result)
    for end in np.cumsum([run.seconds for run in result.runs[:-1]]):
        ax.axvline(end, color=GREY, linewidth=0.6, alpha=0.5)


def _clock_axis(ax: Axes, result: Result) -> None:
    """The data stays in seconds from the start. The ticks fall on round times of day."""
    start, (left, right) = result.time_at(0), ax.get_xlim()
    step = next(
        (step for step in _CLOCK_STEPS if (right - left) / step <= 6), 86400 * (right // 5e5 + 1)
    )
    ticks = np.arange(left + -(start.timestamp() + left) % step, right, step)
    form = "%H:%M:%S" if step < 60 else "%H:%M" if step < 86400 else "%m-%d"
    times = (result.time_at(tick + 1e-3).astimezone(UTC) for tick in ticks)
    ax.set_xticks(ticks, [format(time, form) for time in times])
    label_axis(ax.xaxis, f"Time of day (UTC), from {start.astimezone(UTC):%Y-%m-%d}")


def _rates(ax: Axes, result: Result, view: View, figure: str) -> None:
    parts = parts_of(result, view.label)
    if len(parts) > 1:
        total = _smooth(result.timeline, view.step)
        ax.stairs(getattr(total, figure), total.edges, fill=True, color="#dde1e580", label="total")
    for name, (start, part) in parts.items():
        timeline = _smooth(part.timeline, view.step)
        _steps(ax, start + timeline.edges, getattr(timeline, figure), name)
    timeline = result.timeline
    if not view.label:
        _mark_short_events(ax, result, figure)
    if len(failing := timeline.times[timeline.errors > 0]):
        ax.plot(failing, np.zeros(len(failing)), "x", color=INK, clip_on=False, label="errors")
    _time_axis(ax, result, view)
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


def draw_iops(ax: Axes, result: Result, view: View) -> str:
    _rates(ax, result, view, "iops")
    from_zero(ax, "Rate", "ops/s")
    return "Rate over time" + (
        ""
        if view.label or result.ran_in_turn
        else f": {format_count(result.iops)} ops/s on average"
    )


def draw_throughput(ax: Axes, result: Result, view: View) -> str:
    _rates(ax, result, view, "throughput")
    from_zero(ax, "Throughput", "B/s")
    mean = f": {format_throughput(result.throughput)} on average"
    return "Throughput over time" + ("" if view.label or result.ran_in_turn else mean)


def draw_latency(ax: Axes, result: Result, view: View) -> str:
    parts = _timed_parts(result, view.label)
    alone = len(parts) == 1 and not view.label
    percents = {"p50": 50, "p99": 99, "max": 100} if alone else {"p99": 99}
    for name, (start, part) in parts.items():
        timeline = _coarse(part.timeline)
        for figure, percent in percents.items():
            _steps(
                ax, start + timeline.edges, timeline.percentile(percent), figure if alone else name
            )
    _time_axis(ax, result, view)
    log_latency(ax, "Latency" if alone else "p99 latency")
    legend(ax)
    return "Latency over time"


def reported_percentiles(part: Metrics) -> dict[float, float]:
    """Those of an imported result that its count of operations can bear out."""
    known = {float(n[1:]): value for n, value in part.latency.reported.items() if n[0] == "p"}
    return {p: known[p] for p in sorted(known) if (100 - p) * part.ops >= 100}


def draw_percentiles(ax: Axes, result: Result, view: View) -> str:
    """The x of a percentile is 1 / (1 - share), so each further nine takes the same room."""
    series = {name: part for name, (_, part) in _timed_parts(result, view.label).items()}
    if not (view.label or result.timeline.only) and len(result.jobs) < 2:
        series |= {name: part for name, part in result.by_op.items() if not is_counted(name)}
    for name, part in series.items():
        if part.latency.count:
            # Past one in all of them there is nothing more to know.
            rarity = np.geomspace(1, max(part.latency.count, 2), 240)
            values = [part.latency.percentile(100 - 100 / x) for x in rarity]
            ax.plot(rarity, values, label=shortened(name), **next_pen(ax))
        elif points := reported_percentiles(part):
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


def draw_heatmap(ax: Axes, result: Result, view: View) -> str:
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
    _time_axis(ax, result, view)
    log_latency(ax)
    ax.set_ylim(rows[0], rows[-1])
    bar = ax.figure.colorbar(mesh, ax=ax, pad=0.02, aspect=28)
    bar.ax.spines["outline"].set_visible(False)
    bar.ax.tick_params(labelsize=9)
    show_unit(bar.ax.yaxis, "Completed at that latency", "ops/s")
    return "Latency heat map"
