"""Bars, for values that have no order: jobs, results, engines."""

import math
from collections.abc import Mapping

from matplotlib.axes import Axes

from storbench.base.units import format_count
from storbench.results.measurement import Metrics
from storbench.results.metrics import Metric
from storbench.results.result import Result
from storbench.sweeps.sweep import value_of
from storbench.views.plots.scales import name_of, show_unit, unit_of
from storbench.views.plots.style import BLUE, INK, legend, note, shortened


def draw_bars(
    ax: Axes, parts: Mapping[str, Metrics], metric: Metric, limits: Mapping[str, float]
) -> None:
    """A row for each part, with its value written out and a mark at its limit."""
    show = format_count if metric.figure == "iops" else metric.unit.format
    for row, (name, part) in enumerate(parts.items()):
        value = value_in(part, metric)
        is_invalid = isinstance(part, Result) and not part.valid
        if not math.isnan(value):
            ax.barh(row, value, 0.62, color="white" if is_invalid else BLUE, edgecolor=BLUE)
        text = (
            "no figure" if math.isnan(value) else show(value) + (", invalid" if is_invalid else "")
        )
        end = max(0 if math.isnan(value) else value, limits.get(name, 0))
        note(ax, text, (end, row), (5, 0), va="center", color=INK)
    if rows := [row for row, name in enumerate(parts) if name in limits]:
        bounds = [limits[name] for name in parts if name in limits]
        tops, bottoms = [row - 0.42 for row in rows], [row + 0.42 for row in rows]
        ax.vlines(bounds, tops, bottoms, INK, linewidth=1.6, label="limit")
    ax.set_yticks(range(len(parts)), [shortened(name, 34) for name in parts])
    right = ax.dataLim.x1 * 1.22 if 0 < ax.dataLim.x1 < math.inf else 1
    ax.set(xlim=(0, right), ylim=(len(parts) - 0.4, -0.6))
    ax.grid(False, axis="y")
    show_unit(ax.xaxis, name_of(metric), unit_of(metric))
    legend(ax)


def value_in(part: Metrics, metric: Metric) -> float:
    """NaN if it has none. The latency of a job that syncs is that of its syncs."""
    if metric.series:
        return value_of(metric, part) if isinstance(part, Result) else math.nan
    if not metric.is_latency:
        return float(getattr(part, metric.figure))
    timed = part["sync"] if isinstance(part, Result) and part.syncs else part
    return float(getattr(timed.latency, metric.figure))
