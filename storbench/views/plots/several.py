"""Plots of several results: A against B, a job's candidates, and the history of a metric."""

import math
from collections.abc import Mapping, Sequence
from math import nan
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from storbench.base.errors import Refused
from storbench.gates.baselines import HistoryPoint
from storbench.gates.change import Change
from storbench.gates.comparison import Comparison
from storbench.results.metrics import Metric
from storbench.views.choice import Contest, joined, metric_label, value_text
from storbench.views.comparison import comparison_notices
from storbench.views.history import WENT_WRONG, DatedRun, History, Trend
from storbench.views.plots.style import (
    BLUE,
    GREY,
    INK,
    SIZE,
    VERMILION,
    canvas,
    from_zero,
    heading,
    label_axis,
    legend,
    name_of,
    note,
    pen,
    shortened,
    show_unit,
    unit_of,
)

_MOST_BASELINES = 6  # that are named on the axis
_VERDICTS = {"pass": (BLUE, "o"), "fail": (VERMILION, "X"), "inconclusive": (GREY, "D")}

MOST_BARS = 12
_PALE = "#a9c7da"
_MOST_DATES = 5  # that are named on the axis
# How a run is drawn if it went wrong, and what the legend calls it. Each differs in shape too.
_MARKS: dict[str, dict[str, Any]] = {
    "fail": {"label": "missed the limit", "marker": "X", "color": VERMILION, "markersize": 9},
    "invalid": {"label": "invalid value", "marker": "D", "color": GREY, "markerfacecolor": "white"},
    "smoke": {"label": "smoke test", "marker": "s", "color": GREY, "markerfacecolor": "white"},
}


def plot_comparison(comparison: Comparison, metric: str | None, ax: Axes | None) -> Axes:
    if comparison.objections:
        raise Refused(f"nothing was compared, so there is no plot: {comparison.objections[0]}")
    if metric:
        try:
            change = comparison[metric]
        except KeyError as missing:
            raise Refused(missing.args[0]) from None
        ax = canvas(ax)
        _runs(ax, change, comparison.paired)
        title = f"{name_of(change.metric)} in each run: {change.change:+.1%}, {change.verdict}"
        subtitle = ""
    else:
        ax = canvas(ax, (SIZE[0], 2 + 0.6 * len(comparison.changes)))
        _intervals(ax, comparison)
        title = f"{comparison.verdict.capitalize()}: {comparison.headline()}"
        subtitle = "Each bound is one-sided, at 95% or more."
    heading(ax, title, subtitle, comparison_notices(comparison))
    return ax


def _intervals(ax: Axes, comparison: Comparison) -> None:
    changes = comparison.changes
    marks = [x for c in changes for x in (0, c.change, c.low, c.high, c.limit) if math.isfinite(x)]
    margin = (max(marks) - min(marks)) * 0.2 or 0.01
    left, right = min(marks) - margin, max(marks) + margin
    for row, change in enumerate(changes):
        colour, marker = _VERDICTS[change.verdict]
        worse = left if change.metric.more_is_better else right
        zone: dict[str, Any] = {"color": VERMILION, "alpha": 0.13, "linewidth": 0}
        label = None if row else "worse than\ntolerated"
        ax.fill_betweenx([row - 0.42, row + 0.42], change.limit, worse, label=label, **zone)
        text = f"{change.change:+.1%}, {change.verdict}"
        if math.isfinite(change.low) and math.isfinite(change.high):
            ax.plot([change.low, change.high], [row, row], "|-", color=colour, lw=2, ms=9, mew=2)
        else:  # a bare point would look certain
            ax.plot([left, right], [row, row], ":", color=colour, lw=2)
            text += ", no bounds"
        ax.plot(change.change, row, marker, color=colour, markersize=9)
        note(ax, text, (change.change, row), (0, 8), ha="center", color=INK)
    ax.axvline(0, color=GREY, linewidth=1)
    ax.set(xlim=(left, right), ylim=(len(changes) - 0.5, -0.5))
    ax.set_yticks(range(len(changes)), [shortened(str(change.metric)) for change in changes])
    ax.grid(False, axis="y")
    ax.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(
        FuncFormatter(lambda x, _: f"{x * 100:+g}" if abs(x) > 1e-9 else "0")
    )
    label_axis(ax.xaxis, "Change from old to new (%)")
    legend(ax)


def _runs(ax: Axes, change: Change, paired: bool) -> None:
    sides = {"old": (change.old_values, change.old), "new": (change.new_values, change.new)}
    for index, (name, (values, mean)) in enumerate(sides.items()):
        how = pen(index, marked=True)
        dashes = how.pop("linestyle")
        ax.plot(range(1, len(values) + 1), values, label=name, linestyle="", **how)
        ax.axhline(mean, color=how["color"], linestyle=dashes, linewidth=1)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    label_axis(ax.xaxis, "Pair" if paired else "Run")
    from_zero(ax, name_of(change.metric), unit_of(change.metric))
    legend(ax)


def plot_points(
    tests: Mapping[str, Sequence[HistoryPoint]], metric: Metric, ax: Axes | None
) -> Axes:
    """Baselines are evenly spaced, oldest first: several are often saved on one day."""
    ax = canvas(ax)
    saved: dict[str, HistoryPoint] = {}
    for point in sorted((p for points in tests.values() for p in points), key=lambda p: p.saved):
        saved.setdefault(point.baseline, point)
    places = {name: place for place, name in enumerate(saved)}
    for index, (test, points) in enumerate(tests.items()):
        xs, runs = zip(*sorted((places[p.baseline], p.values) for p in points), strict=True)
        how = pen(index, marked=True)
        ax.plot(xs, list(map(fmean, runs)), label=shortened(test.rpartition("/")[2], 36), **how)
        ax.vlines(xs, list(map(min, runs)), list(map(max, runs)), how["color"], alpha=0.35, lw=5)
    step = math.ceil(len(saved) / _MOST_BASELINES)
    shown = list(saved)[::-step]  # backwards, so that the newest is always named
    ticks = [f"{shortened(name, 12)}\n{saved[name].saved:%Y-%m-%d}" for name in shown]
    ax.set_xticks([places[name] for name in shown], ticks)
    ax.set_xlim(-0.5, len(saved) - 0.5)
    label_axis(ax.xaxis, "Baseline, and the day it was saved")
    from_zero(ax, name_of(metric), unit_of(metric))
    legend(ax)
    subtitle = "The mean of each baseline's runs, with a bar from the lowest to the highest."
    heading(ax, f"{name_of(metric)} across baselines", subtitle, [])
    return ax


def plot_contest(contest: Contest, ax: Axes) -> Axes:
    """A bar for each candidate, under its name, with a mark at its limit."""
    canvas(ax)
    names = list(contest.entries)
    remarks = [contest.remark]
    if len(names) > MOST_BARS:
        remarks.append(f"The top {MOST_BARS} of {len(names)} are shown")
        names = list(dict.fromkeys([*contest.ranked, *names]))[:MOST_BARS]
    longest, has_limits = 0.0, False
    for row, name in enumerate(names):
        entry = contest.entries[name]
        value = contest.values[name] if contest.values[name] > 0 else 0
        how: dict[str, Any] = {"color": BLUE if name in contest.leaders else _PALE}
        if not entry.is_valid:
            how = {"color": "white", "edgecolor": GREY, "hatch": "///", "linewidth": 0.6}
        ax.barh(row, value, 0.36, **how)
        bounds = [check.bound for check in entry.checks if check.value == contest.values[name]]
        ax.vlines(bounds, row - 0.25, row + 0.25, INK, linewidth=1.4)
        end = max([value, *bounds])
        longest, has_limits = max(longest, end), has_limits or bool(bounds)
        ax.text(0, row - 0.3, shortened(name, 44), fontsize=9, color=INK, in_layout=False)
        note(ax, contest.cell(name), (end, row), (5, 0), va="center", color=INK, fontsize=9)
    ax.set(xlim=(0, longest * 1.7 or 1), ylim=(len(names) - 0.6, -0.6))
    ax.set_axis_off()
    if has_limits:
        remarks.append("A line marks the limit")
    heading(ax, joined(contest.label, metric_label(contest.metric)), ". ".join(remarks) + ".", [])
    return ax


def plot_trend(history: History, trend: Trend, ax: Axes) -> Axes:
    """Every run that went wrong has its band, even where it gave this metric no value."""
    canvas(ax)
    believed = trend.evidence
    times = _times([reading.run for reading in believed])
    values = [reading.value for reading in believed]
    ax.plot(times, values, "o-", color=BLUE, linewidth=1.5, markersize=4, clip_on=False)
    for verdict, how in _MARKS.items():
        if marked := [r for r in trend.readings if r.verdict == verdict and r.value >= 0]:
            at = _times([reading.run for reading in marked]), [reading.value for reading in marked]
            ax.plot(*at, linestyle="", clip_on=False, zorder=4, **how)
    _limits(ax, trend)
    from_zero(ax, name_of(trend.metric), unit_of(trend.metric))
    _keep_scale_of_valid_runs(ax, trend)
    for verdict, text in WENT_WRONG.items():
        if wrong := _times([run for run in history.runs if run.verdict == verdict]):
            colour = GREY if verdict == "invalid" else VERMILION
            band: dict[str, Any] = {"linewidth": min(9, 250 / len(history.runs)), "alpha": 0.18}
            label = "invalid run" if verdict == "invalid" else f"run {text}"
            ax.vlines(wrong, 0, 1, colour, transform=ax.get_xaxis_transform(), label=label, **band)
    for index, shift in enumerate(trend.shifts):
        label = "_" if index else "lasting change"
        ax.axvline(times[shift.first], color=INK, linestyle=":", linewidth=1.4, label=label)
    _date_axis(ax, history)
    if ax.get_legend_handles_labels()[0]:
        below: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (0, -0.2), "ncols": 3}
        ax.legend(frameon=False, fontsize=8.5, borderaxespad=0, **below)
    starts = [history.when(believed[shift.first].run) for shift in trend.shifts]
    heading(ax, trend.title, f"Changed on {', '.join(starts)}" if starts else "", [])
    return ax


def _times(runs: Sequence[DatedRun]) -> list[float]:
    return [run.date.timestamp() for run in runs if run.date]


def _limits(ax: Axes, trend: Trend) -> None:
    """In steps, since a limit may have been changed."""
    times = _times([reading.run for reading in trend.readings])
    for place in range(max(len(reading.checks) for reading in trend.readings)):
        bounds = [r.checks[place].bound if place < len(r.checks) else nan for r in trend.readings]
        how: dict[str, Any] = {"color": VERMILION, "linewidth": 1.2, "linestyle": "--"}
        marker = "_" if sum(bound >= 0 for bound in bounds) == 1 else ""
        ax.step(times, bounds, where="mid", marker=marker, label="_" if place else "limit", **how)


def _keep_scale_of_valid_runs(ax: Axes, trend: Trend) -> None:
    """A run that a cache answered would flatten the others, so it is drawn at the top edge."""
    bounds = [check.bound for reading in trend.readings for check in reading.checks]
    top = 1.3 * max([0, *bounds, *(reading.value for reading in trend.evidence)])
    if not trend.evidence or not 0 < top < ax.get_ylim()[1] / 1.1:
        return
    for line in ax.lines:
        line.set_ydata(np.minimum(line.get_ydata(), top))
    for reading in trend.readings:
        if reading.value > top:
            at = _times([reading.run])[0], top
            note(ax, f"\N{UPWARDS ARROW}{value_text(trend.metric, reading.value)}", at, (6, -3))
    ax.set_ylim(0, top * 1.06)
    show_unit(ax.yaxis, name_of(trend.metric), unit_of(trend.metric))


def _date_axis(ax: Axes, history: History) -> None:
    """Ticks are at runs, so that none seems to belong to the next day. The newest is named."""
    dates = {run.date.timestamp(): history.when(run) for run in history.runs if run.date}
    span = max(dates) - min(dates) or 1
    ticks: list[float] = []
    for time in reversed(dates):
        if not ticks or ticks[-1] - time >= span / _MOST_DATES:
            ticks.append(time)
    ax.set_xticks(ticks, [dates[time].replace(" ", "\n") for time in ticks])
    ax.set_xlim(min(dates) - span / 20, max(dates) + span / 20)
