"""Plots of a sweep: its knee, a search's trials, and one figure as lines, bars or a grid."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from storbench.base.errors import Refused, suggest
from storbench.base.units import format_count, format_throughput
from storbench.results.limits import Limit
from storbench.results.metrics import Metric, parse_metric
from storbench.results.result import Result
from storbench.sweeps.search import LimitSearch
from storbench.sweeps.sweep import (
    LOAD_OPTIONS,
    Point,
    Sweep,
    curves,
    having,
    load_option,
    parse_limits,
    value_of,
)
from storbench.views.plots.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    VERMILION,
    canvas,
    draw_bars,
    from_zero,
    heading,
    label_axis,
    legend,
    literal,
    log_latency,
    name_of,
    note,
    pen,
    rate_metric,
    shortened,
    show_unit,
    unit_of,
)
from storbench.views.sweep import latency_of, latency_reading, sweep_headline, sweep_notices
from storbench.workloads.labels import option_text, quantity_of

_OUTCOMES = {"met": ("o", BLUE), "missed": ("X", VERMILION), "fell behind": ("v", ORANGE)}
_FAR_APART = 10  # curves whose rates differ more would be squeezed against a linear axis
_LABEL_ROOM = (0.035, 0.05)  # shares of the axes' width and height


def _mark_invalid(ax: Axes, places: Sequence[tuple[float, float]]) -> None:
    """Off the line: an invalid run is shown, but no curve is drawn through it."""
    if places:
        ax.plot(*zip(*places, strict=True), "x", color=INK, markersize=7, label="invalid run")


def _mark_too_short(
    ax: Axes, sweep: Sweep, metric: Metric, place: Callable[[Point], tuple[float, float]]
) -> None:
    """Hollow markers, where a percentile rests on too few operations."""
    drawn = (p for p in sweep.points if p.result.valid and not math.isnan(place(p)[1]))
    if places := [place(point) for point in drawn if metric.doubt(point.result)]:
        how: dict[str, Any] = {"color": GREY, "markerfacecolor": "white", "markersize": 6}
        ax.plot(*zip(*places, strict=True), "o", label=literal(f"too short for {metric}"), **how)


def _ring(ax: Axes, places: Sequence[tuple[float, float]], label: str) -> None:
    if places:
        how: dict[str, Any] = {"markersize": 13, "fillstyle": "none", "markeredgewidth": 1.6}
        how |= {"zorder": 4, "clip_on": False}
        ax.plot(*zip(*places, strict=True), "o", color=INK, label=label, **how)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _unjoined(points: Sequence[Point], along: str) -> dict[str, Any]:
    """Changes to a pen, so that no line joins values that have no order, such as engines."""
    ordered = along in LOAD_OPTIONS or all(_is_number(point.options[along]) for point in points)
    return {} if ordered else {"linestyle": "", "markersize": 9}


def _draw_knee(ax: Axes, sweep: Sweep, latency: Metric | None) -> str:
    along = load_option(sweep.swept) or sweep.swept[-1]
    lines, rate = curves(sweep.points, along), rate_metric(sweep.results)
    tail = latency or latency_of(sweep, "p99")
    if not tail.is_latency:
        raise Refused(f"a knee plot shows a latency, not {tail}; use plot('lines', metric=...)")

    def place(point: Point, metric: Metric = tail) -> tuple[float, float]:
        return value_of(rate, point.result), value_of(metric, point.result)

    alone = len(lines) == 1
    apart = _unjoined(sweep.points, along)
    metrics = list(dict.fromkeys([tail, latency_of(sweep, "mean")])) if alone else [tail]
    drawn = [(name, line, metric) for name, line in lines.items() for metric in metrics]
    for index, (name, line, metric) in enumerate(drawn):
        if places := [place(point, metric) for point in line if point.result.valid]:
            label = shortened(str(metric) if alone else name, 36)
            ax.plot(*zip(*places, strict=True), label=label, **pen(index, marked=True) | apart)
    _mark_invalid(ax, [place(point) for point in sweep.points if not point.result.valid])
    _mark_too_short(ax, sweep, tail, place)
    _ring(ax, [place(knee, metric) for knee in sweep.knees for metric in metrics], "knee")
    log_latency(ax, "Latency" if len(metrics) > 1 else name_of(tail))
    peaks = [max(place(point)[0] for point in line) for line in lines.values()]
    are_far_apart = min(peaks) > 0 and max(peaks) > _FAR_APART * min(peaks)
    _rate_axis(ax, name_of(rate), unit_of(rate), log=are_far_apart)
    first = [*sweep.knees, *(p for line in lines.values() for p in (line[0], line[-1]))]
    labels = [(option_text(along, p.options[along]), place(p)) for p in (*first, *sweep.points)]
    _label_points(ax, labels)
    legend(ax, f"numbers: {along}")
    return _knee_title(sweep, rate, tail) if alone and sweep.knees else "Latency against throughput"


def _knee_title(sweep: Sweep, rate: Metric, tail: Metric) -> str:
    knee = sweep.knees[0]
    if rate.figure == "iops":
        speed = f"{format_count(knee.result.iops)} ops/s"
    else:
        speed = format_throughput(knee.result.throughput)
    return f"Knee at {knee.label}: {speed}, {latency_reading(knee.result, tail)}"


def _rate_axis(ax: Axes, name: str, unit: str, log: bool = False) -> None:
    if log:
        ax.set_xlim(ax.dataLim.minposx / 1.8, ax.dataLim.x1 * 1.4)
        ax.set_xscale("log")
    else:
        ax.set_xlim(0, ax.dataLim.x1 * 1.08 if 0 < ax.dataLim.x1 < math.inf else 1)
    show_unit(ax.xaxis, name, unit)


def _label_points(ax: Axes, labels: Sequence[tuple[str, tuple[float, float]]]) -> None:
    """In order of importance; one that would touch an earlier one is left out."""
    to_share = ax.transData + ax.transAxes.inverted()
    taken: list[tuple[float, float]] = []
    for text, place in labels:
        x, y = to_share.transform(place)
        width, height = _LABEL_ROOM[0] * max(1, len(text) / 2), _LABEL_ROOM[1]
        side = 1 if x < 1.5 * width else -1
        x += side * width * 0.8  # the label's middle
        has_room = all(abs(x - u) > width or abs(y - v) > height for u, v in taken)
        if has_room and not math.isnan(y):
            taken.append((x, y))
            note(ax, text, place, (8 * side, 7), ha="left" if side > 0 else "right")


def _outcome(misses: Sequence[str]) -> str:
    """A trial that fell behind can lie under the limit's line, where `missed` would puzzle."""
    if "rate-missed" in misses:
        return "fell behind"
    return "missed" if misses else "met"


def _draw_trials(
    ax: Axes, by_outcome: Mapping[str, Sequence[tuple[float, float]]], limits: Iterable[Limit]
) -> None:
    for name, (marker, colour) in _OUTCOMES.items():
        if places := by_outcome.get(name):
            how: dict[str, Any] = {"color": colour, "markersize": 7, "clip_on": False}
            ax.plot(*zip(*places, strict=True), marker, label=name, **how)
    for limit in limits:
        ax.axhline(limit.bound, color=INK, linewidth=1, linestyle="--", label=literal(limit.text))
        ax.update_datalim([(0, limit.bound)], updatex=False)


def plot_capacity(result: Result, suite: str, ax: Axes) -> Axes:
    """Each load that was tried, against its first limit on latency, or else its first rate."""
    about, capacity = result.details["applications"][suite], result.capacity[suite]
    limits = [limit for limit in parse_limits(about.get("limits", ())) if limit.metric.is_latency]
    trials = [trial for trial in about["trials"] if trial["measured"]]
    metric = limits[0].metric if limits else parse_metric(next(iter(trials[0]["measured"])))
    places: dict[str, list[tuple[float, float]]] = {}
    for trial in trials:
        is_behind = any(name.endswith(".iops") for name in trial["missed"])
        outcome = "met" if trial["verdict"] == "pass" else "fell behind" if is_behind else "missed"
        value = trial["measured"].get(str(metric), math.nan)
        places.setdefault(outcome, []).append((trial["load"], value))
    _draw_trials(canvas(ax), places, limits[:1])
    _ring(ax, [p for p in places.get("met", ()) if p[0] == capacity["carries"]][-1:], "capacity")
    if capacity["asked"]:
        ax.axvline(capacity["asked"], color=GREY, linestyle=":", label="asked for")
    if limits:
        log_latency(ax, literal(str(metric)))
    else:
        from_zero(ax, literal(str(metric)), unit_of(metric))
    ax.set_xlim(0, ax.dataLim.x1 * 1.08)
    label_axis(ax.xaxis, literal(capacity["unit"]))
    legend(ax)
    heading(ax, f"{suite}: each load that was tried", "", [])
    return ax


def _draw_search(ax: Axes, search: LimitSearch, metric: Metric | None) -> str:
    """Each trial at the rate that was asked for, against the first limit's metric."""
    limits = parse_limits(search.limits)
    metric = metric or limits[0].metric
    trials = [point for point in search.points if point.options["rate"]]
    groups: dict[str, list[tuple[float, float]]] = {name: [] for name in _OUTCOMES}
    for point in trials:
        place = point.options["rate"], value_of(metric, point.result)
        groups[_outcome(search.misses(point))].append(place)
    _draw_trials(ax, groups, (limit for limit in limits if limit.metric == metric))
    if not search.points[0].options["rate"]:
        unlimited = search[0].iops
        ax.axvline(unlimited, color=GREY, linestyle=":", label="flat out")
        ax.update_datalim([(unlimited, 0)], updatey=False)
    if search.rate and search.result:
        _ring(ax, [(search.rate, value_of(metric, search.result))], "the answer")
    if metric.is_latency:
        log_latency(ax, name_of(metric))
    else:
        from_zero(ax, name_of(metric), unit_of(metric))
    _rate_axis(ax, "Rate asked for", "ops/s")
    legend(ax)
    return search.conclusion[0].upper() + search.conclusion[1:]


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
    return "bars" if _unjoined(sweep.points, _along(sweep)) else "lines"


def _knee(ax: Axes, sweep: Sweep, metric: Metric | None) -> str:
    if isinstance(sweep, LimitSearch):
        return _draw_search(ax, sweep, metric)
    return _draw_knee(ax, sweep, metric)


def _along(sweep: Sweep) -> str:
    """The option for the x axis: of those that vary, the load, or else the last."""
    varying = [name for name in sweep.swept if len(_ticks(sweep.points, name)) > 1]
    return load_option(varying) or (varying or sweep.swept)[-1]


def _ticks(points: Sequence[Point], name: str) -> dict[str, Any]:
    """An option's distinct values by their text, in order."""
    values = {option_text(name, point.options[name]): point.options[name] for point in points}
    if name in LOAD_OPTIONS or all(map(_is_number, values.values())):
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
    numeric = all(map(_is_number, ticks.values()))
    xs: dict[str, float] = ticks if numeric else {text: place for place, text in enumerate(ticks)}

    def place(point: Point) -> tuple[float, float]:
        return xs[option_text(along, point.options[along])], value_of(metric, point.result)

    for index, (name, line) in enumerate(curves(sweep.points, along).items()):
        if places := sorted(place(point) for point in line if point.result.valid):
            how = pen(index, marked=True) | _unjoined(sweep.points, along)
            ax.plot(*zip(*places, strict=True), label=shortened(name, 36), **how)
    _mark_invalid(ax, [place(point) for point in sweep.points if not point.result.valid])
    _mark_too_short(ax, sweep, metric, place)
    _ring(ax, [place(knee) for knee in sweep.knees], "knee")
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
        text = "invalid"
        if run.valid:
            text = "-" if np.isnan(values[y, x]) else show(values[y, x])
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
