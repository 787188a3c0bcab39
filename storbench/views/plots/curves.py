"""Latency against throughput: a sweep's knee, and a search's limit."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes

from storbench.base.errors import Refused
from storbench.base.units import format_count, format_throughput
from storbench.results.metrics import Metric
from storbench.sweeps.search import LimitSearch
from storbench.sweeps.sweep import (
    LOAD_OPTIONS,
    Point,
    Sweep,
    curves,
    load_option,
    parse_limits,
    value_of,
)
from storbench.views.plots.scales import (
    from_zero,
    log_latency,
    name_of,
    rate_metric,
    show_unit,
    unit_of,
)
from storbench.views.plots.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    VERMILION,
    legend,
    literal,
    note,
    pen,
    shortened,
)
from storbench.views.sweep import latency_of, latency_reading
from storbench.workloads.labels import option_text

_OUTCOMES = {"met": ("o", BLUE), "missed": ("X", VERMILION), "fell behind": ("v", ORANGE)}
_FAR_APART = 10  # curves whose rates differ more would be squeezed against a linear axis
_LABEL_ROOM = (0.035, 0.05)  # shares of the axes' width and height


def mark_invalid(ax: Axes, places: Sequence[tuple[float, float]]) -> None:
    """Off the line: an invalid run is shown, but no curve is drawn through it."""
    if places:
        ax.plot(*zip(*places, strict=True), "x", color=INK, markersize=7, label="invalid run")


def mark_too_short(
    ax: Axes, sweep: Sweep, metric: Metric, place: Callable[[Point], tuple[float, float]]
) -> None:
    """Hollow markers, where a percentile is a few operations' luck."""
    drawn = (p for p in sweep.points if p.result.valid and not math.isnan(place(p)[1]))
    if places := [place(point) for point in drawn if metric.doubt(point.result)]:
        how: dict[str, Any] = {"color": GREY, "markerfacecolor": "white", "markersize": 6}
        ax.plot(*zip(*places, strict=True), "o", label=literal(f"too short for {metric}"), **how)


def ring(ax: Axes, places: Sequence[tuple[float, float]], label: str) -> None:
    if places:
        how: dict[str, Any] = {"markersize": 13, "fillstyle": "none", "markeredgewidth": 1.6}
        how |= {"zorder": 4, "clip_on": False}
        ax.plot(*zip(*places, strict=True), "o", color=INK, label=label, **how)


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def unjoined(points: Sequence[Point], along: str) -> dict[str, Any]:
    """What changes in a pen: nothing lies between two engines or patterns, so no line does."""
    ordered = along in LOAD_OPTIONS or all(is_number(point.options[along]) for point in points)
    return {} if ordered else {"linestyle": "", "markersize": 9}


def draw_knee(ax: Axes, sweep: Sweep, latency: Metric | None) -> str:
    along = load_option(sweep.swept) or sweep.swept[-1]
    lines, rate = curves(sweep.points, along), rate_metric(sweep.results)
    tail = latency or latency_of(sweep, "p99")
    if not tail.is_latency:
        raise Refused(f"a knee plot shows a latency, not {tail}; use plot('lines', metric=...)")

    def place(point: Point, metric: Metric = tail) -> tuple[float, float]:
        return value_of(rate, point.result), value_of(metric, point.result)

    alone, apart = len(lines) == 1, unjoined(sweep.points, along)
    metrics = list(dict.fromkeys([tail, latency_of(sweep, "mean")])) if alone else [tail]
    drawn = [(name, line, metric) for name, line in lines.items() for metric in metrics]
    for index, (name, line, metric) in enumerate(drawn):
        if places := [place(point, metric) for point in line if point.result.valid]:
            label = shortened(str(metric) if alone else name, 36)
            ax.plot(*zip(*places, strict=True), label=label, **pen(index, marked=True) | apart)
    mark_invalid(ax, [place(point) for point in sweep.points if not point.result.valid])
    mark_too_short(ax, sweep, tail, place)
    ring(ax, [place(knee, metric) for knee in sweep.knees for metric in metrics], "knee")
    log_latency(ax, "Latency" if len(metrics) > 1 else name_of(tail))
    peaks = [max(place(point)[0] for point in line) for line in lines.values()]
    _rate_axis(ax, name_of(rate), unit_of(rate), log=max(peaks) > _FAR_APART * min(peaks) > 0)
    first = [*sweep.knees, *(p for line in lines.values() for p in (line[0], line[-1]))]
    labels = [(option_text(along, p.options[along]), place(p)) for p in (*first, *sweep.points)]
    _label_points(ax, labels)
    legend(ax, f"numbers: {along}")
    return _knee_title(sweep, rate, tail) if alone and sweep.knees else "Latency against throughput"


def _knee_title(sweep: Sweep, rate: Metric, tail: Metric) -> str:
    knee = sweep.knees[0]
    run, latency = knee.result, latency_reading(knee.result, tail)
    speed = (
        f"{format_count(run.iops)} ops/s"
        if rate.figure == "iops"
        else format_throughput(run.throughput)
    )
    return f"Knee at {knee.label}: {speed}, {latency}"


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
        if y == y and all(abs(x - u) > width or abs(y - v) > height for u, v in taken):
            taken.append((x, y))
            note(ax, text, place, (8 * side, 7), ha="left" if side > 0 else "right")


def _outcome(misses: Sequence[str]) -> str:
    """A trial that fell behind can lie under the limit's line, where `missed` would puzzle."""
    return "fell behind" if "rate-missed" in misses else "missed" if misses else "met"


def draw_search(ax: Axes, search: LimitSearch, metric: Metric | None) -> str:
    """Each trial at the rate that was asked for, against the first limit's metric."""
    limits = parse_limits(search.limits)
    metric = metric or limits[0].metric
    trials = [point for point in search.points if point.options["rate"]]
    groups: dict[str, list[tuple[float, float]]] = {name: [] for name in _OUTCOMES}
    for point in trials:
        place = point.options["rate"], value_of(metric, point.result)
        groups[_outcome(search.misses(point))].append(place)
    for name, (marker, colour) in _OUTCOMES.items():
        if places := groups[name]:
            how: dict[str, Any] = {"color": colour, "markersize": 7, "clip_on": False}
            ax.plot(*zip(*places, strict=True), marker, label=name, **how)
    for limit in (limit for limit in limits if limit.metric == metric):
        ax.axhline(limit.bound, color=INK, linewidth=1, linestyle="--", label=literal(limit.text))
        ax.update_datalim([(0, limit.bound)], updatex=False)
    if not search.points[0].options["rate"]:
        ax.axvline(closed := search[0].iops, color=GREY, linestyle=":", label="flat out")
        ax.update_datalim([(closed, 0)], updatey=False)
    if search.rate and search.result:
        ring(ax, [(search.rate, value_of(metric, search.result))], "the answer")
    if metric.is_latency:
        log_latency(ax, name_of(metric))
    else:
        from_zero(ax, name_of(metric), unit_of(metric))
    _rate_axis(ax, "Rate asked for", "ops/s")
    legend(ax)
    return search.conclusion[0].upper() + search.conclusion[1:]
