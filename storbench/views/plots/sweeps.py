"""Plots of a sweep: one figure over its options, as lines or as a grid."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from storbench.base.errors import Refused, suggest
from storbench.base.units import format_count
from storbench.results.metrics import Metric, parse_metric
from storbench.sweeps.search import LimitSearch
from storbench.sweeps.sweep import LOAD_OPTIONS, Point, Sweep, curves, having, load_option, value_of
from storbench.views.plots.bars import draw_bars
from storbench.views.plots.curves import (
    draw_knee,
    draw_search,
    is_number,
    mark_invalid,
    mark_too_short,
    ring,
    unjoined,
)
from storbench.views.plots.scales import (
    from_zero,
    label_axis,
    log_latency,
    name_of,
    rate_metric,
    unit_of,
)
from storbench.views.plots.style import INK, canvas, heading, legend, note, pen, shortened
from storbench.views.sweep import sweep_headline, sweep_notices
from storbench.workloads.labels import option_text, quantity_of

_MOST_TICKS = 12


def plot_sweep(sweep: Sweep, kind: str | None, metric: str | None, ax: Axes | None) -> Axes:
    chosen = parse_metric(metric) if metric else None
    kind = kind or default_kind(sweep, chosen)
    if kind not in _KINDS:
        raise Refused(f"{kind!r} is not a plot type for a sweep; {suggest(str(kind), _KINDS)}")
    if not any(run.ops for run in sweep):
        raise Refused("no operation succeeded in this sweep, so there is nothing to plot")
    if chosen:
        having(chosen, sweep.results)
    ax = canvas(ax)
    heading(
        ax,
        _KINDS[kind](ax, sweep, chosen),
        sweep_headline(sweep, with_target=False),
        sweep_notices(sweep),
    )
    return ax


def default_kind(sweep: Sweep, metric: Metric | None = None) -> str:
    is_latency = metric is None or metric.is_latency
    if load_option(sweep.swept):
        return "knee" if is_latency else "lines"
    return "bars" if unjoined(sweep.points, _along(sweep)) else "lines"


def _knee(ax: Axes, sweep: Sweep, metric: Metric | None) -> str:
    if isinstance(sweep, LimitSearch):
        return draw_search(ax, sweep, metric)
    return draw_knee(ax, sweep, metric)


def _along(sweep: Sweep) -> str:
    """The option for the x axis: of those that vary, the load, or else the last."""
    varying = [name for name in sweep.swept if len(_ticks(sweep.points, name)) > 1]
    return load_option(varying) or (varying or sweep.swept)[-1]


def _ticks(points: Sequence[Point], name: str) -> dict[str, Any]:
    """An option's distinct values by their text, in order."""
    values = {option_text(name, point.options[name]): point.options[name] for point in points}
    if name in LOAD_OPTIONS or all(map(is_number, values.values())):
        return dict(
            sorted(values.items(), key=lambda pair: math.inf if pair[1] is None else pair[1])
        )
    return values


def _option_axis(ax: Axes, name: str, places: dict[str, float]) -> None:
    shown = list(places.items())[:: math.ceil(len(places) / _MOST_TICKS)]
    ax.set_xticks([x for _, x in shown], [shortened(text, 20) for text, _ in shown])
    ax.xaxis.set_minor_locator(NullLocator())
    if sum(len(text) + 2 for text, _ in shown) > 70:
        ax.tick_params("x", labelrotation=30)
    unit = quantity_of(name).unit
    label_axis(ax.xaxis, f"{name} ({unit})" if unit else name)


def _lines(ax: Axes, sweep: Sweep, chosen: Metric | None) -> str:
    metric, along = chosen or rate_metric(sweep.results), _along(sweep)
    ticks = _ticks(sweep.points, along)
    numeric = all(map(is_number, ticks.values()))
    xs: dict[str, float] = ticks if numeric else {text: place for place, text in enumerate(ticks)}

    def place(point: Point) -> tuple[float, float]:
        return xs[option_text(along, point.options[along])], value_of(metric, point.result)

    for index, (name, line) in enumerate(curves(sweep.points, along).items()):
        if places := sorted(place(point) for point in line if point.result.valid):
            how = pen(index, marked=True) | unjoined(sweep.points, along)
            ax.plot(*zip(*places, strict=True), label=shortened(name, 36), **how)
    mark_invalid(ax, [place(point) for point in sweep.points if not point.result.valid])
    mark_too_short(ax, sweep, metric, place)
    ring(ax, [place(knee) for knee in sweep.knees], "knee")
    if not numeric:
        ax.set_xlim(-0.5, len(xs) - 0.5)
    elif _grows_by_factors(list(xs.values())):
        ax.set_xscale("log", base=2)
    _option_axis(ax, along, xs)
    if metric.is_latency:
        log_latency(ax, name_of(metric))
    else:
        from_zero(ax, name_of(metric), unit_of(metric))
    legend(ax)
    return f"{name_of(metric)} by {along}"


def _bars(ax: Axes, sweep: Sweep, chosen: Metric | None) -> str:
    metric = chosen or rate_metric(sweep.results)
    runs = {
        ", ".join(option_text(name, point.options[name]) for name in sweep.swept): point.result
        for point in sweep.points
    }
    draw_bars(ax, runs, metric, {})
    return f"{name_of(metric)} by {' and '.join(sweep.swept)}"


def _grows_by_factors(values: Sequence[float]) -> bool:
    steps = np.diff(values)
    return values[0] > 0 and len(steps) > 1 and bool(steps.max() > 2.5 * steps.min())


def _grid(ax: Axes, sweep: Sweep, chosen: Metric | None) -> str:
    metric, along = chosen or rate_metric(sweep.results), _along(sweep)
    columns, rows = list(_ticks(sweep.points, along)), curves(sweep.points, along)
    cells = {
        (columns.index(option_text(along, point.options[along])), y): point.result
        for y, line in enumerate(rows.values())
        for point in line
    }
    values = np.full((len(rows), len(columns)), np.nan)
    for (x, y), run in cells.items():
        values[y, x] = value_of(metric, run) if run.valid else np.nan
    top = np.nanmax(values, initial=0) or 1
    edges = [np.arange(count + 1) - 0.5 for count in (len(columns), len(rows))]
    ax.pcolormesh(*edges, values, cmap="Blues", vmin=-top / 10, vmax=top, ec="white", lw=2)
    show = format_count if metric.figure == "iops" else metric.unit.format
    for (x, y), run in cells.items():
        text = "invalid" if not run.valid else "-" if np.isnan(values[y, x]) else show(values[y, x])
        colour = "white" if values[y, x] > 0.55 * top else INK
        size = min(9.5, 66 / len(columns))
        how: dict[str, Any] = {"ha": "center", "va": "center", "color": colour}
        note(ax, text, (x, y), (0, 0), fontsize=size, **how)
        if not np.isnan(values[y, x]) and metric.doubt(run):
            note(ax, "too short", (x, y), (0, -size), fontsize=0.8 * size, **how)
    _option_axis(ax, along, {text: x for x, text in enumerate(columns)})
    others = [name for name in sweep.swept if name != along]
    names = [
        ", ".join(option_text(n, line[0].options[n]) for n in others) for line in rows.values()
    ]
    ax.set_yticks(range(len(rows)), [shortened(name) for name in names])
    label_axis(ax.yaxis, ", ".join(others))
    ax.grid(False)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    unit = " (ops/s)" if metric.figure == "iops" else ""
    return f"{name_of(metric)}{unit} by {' and '.join(sweep.swept)}"


_KINDS: dict[str, Callable[[Axes, Sweep, Metric | None], str]] = {
    "knee": _knee,
    "lines": _lines,
    "grid": _grid,
    "bars": _bars,
}
