"""Plots for gates: A against B with intervals, and the history of baselines."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from storbench.base.errors import Refused
from storbench.gates.baselines import HistoryPoint
from storbench.gates.change import Change
from storbench.gates.comparison import Comparison
from storbench.results.metrics import Metric
from storbench.views.comparison import comparison_notices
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
    unit_of,
)

_MOST_BASELINES = 6  # that are named on the axis
_VERDICTS = {"pass": (BLUE, "o"), "fail": (VERMILION, "X"), "inconclusive": (GREY, "D")}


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
