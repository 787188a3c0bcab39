"""What all plots share: colours, headings, legends, axes with units, and bars.

The data stays in seconds and bytes; only the ticks are scaled.
"""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.text import Annotation, Text
from matplotlib.ticker import FuncFormatter, Locator, LogLocator, MaxNLocator, NullLocator

from storbench.base.text import printable
from storbench.base.units import format_count, is_decimal
from storbench.results.measurement import Metrics
from storbench.results.metrics import Metric, has_large_ops
from storbench.results.result import Result
from storbench.sweeps.sweep import value_of
from storbench.views.document import Notice

# Okabe and Ito's colours, which colour-blind readers tell apart. Dashes and markers differ too.
BLUE, VERMILION, GREEN, ORANGE = "#0072b2", "#d55e00", "#009e73", "#e69f00"
_COLOURS = (BLUE, VERMILION, GREEN, "#cc79a7", ORANGE, "#56b4e9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "osD^vP"
INK, GREY, FAINT = "#1c1f23", "#5f666d", "#e3e6e9"
_ALARM, _CAUTION = "#b3200c", "#8a5a00"

SIZE = (7.6, 4.4)  # inches
_SMALL = 8.5  # points
_LINE = 12.5

_heading_lines: WeakSet[Text] = WeakSet()
_notices: WeakKeyDictionary[Axes, list[Notice]] = WeakKeyDictionary()  # of results drawn so far


def literal(text: str) -> str:
    """Text that matplotlib shows as it is: no mathtext, and not hidden for a leading `_`."""
    return (" " if text.startswith("_") else "") + printable(text).replace("$", r"\$")


def pen(index: int, marked: bool = False) -> dict[str, Any]:
    """How to draw the line with this number."""
    line = {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}
    marker = {"marker": _MARKERS[index % len(_MARKERS)], "markersize": 5} if marked else {}
    return {**line, "linewidth": 1.7, **marker}


def next_pen(ax: Axes, marked: bool = False) -> dict[str, Any]:
    named = [line for line in ax.lines if not str(line.get_label()).startswith("_")]
    return pen(len(named), marked)


def canvas(ax: Axes | None, size: tuple[float, float] = SIZE) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=size, layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color("#b4bac0")
    ax.tick_params(which="both", color="#b4bac0", labelcolor=INK, labelsize=9)
    ax.grid(color=FAINT, linewidth=0.7)
    ax.set_axisbelow(True)
    return ax


def legend(ax: Axes, title: str = "") -> None:
    """Beside the axes, where it covers no data."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            fontsize=9,
            title=literal(title) or None,
            title_fontsize=9,
            alignment="left",
        )


def shortened(text: str, most: int = 28) -> str:
    """For a legend or a tick. Names tend to differ at one end or the other."""
    half = most // 2
    return literal(text if len(text) <= most else f"{text[: half - 1]}…{text[-half:]}")


def note(
    ax: Axes, text: str, at: tuple[float, float], offset: tuple[float, float], **how: Any
) -> Annotation:
    """A label some points away from a place in the data."""
    how = {"fontsize": _SMALL, "color": GREY, "in_layout": False, **how}
    return ax.annotate(literal(text), at, offset, textcoords="offset points", **how)


def heading(ax: Axes, title: str, subtitle: str, notices: Sequence[Notice]) -> None:
    """The title, then any warning, then the workload. A shared plot keeps every warning."""
    old = [text for text in ax.texts if text in _heading_lines]
    for text in old:
        text.remove()
    earlier = _notices.get(ax, []) if old else []
    notices = _notices[ax] = [*earlier, *notices]
    lines = [
        *_wrapped(ax, _briefs(n for n in notices if n.grave), color=_ALARM, weight="bold"),
        *_wrapped(ax, _briefs(n for n in notices if not n.grave), color=_CAUTION),
        *_wrapped(ax, subtitle, color=GREY),
    ]
    for place, (line, how) in enumerate(reversed(lines)):
        offset = (0, 7 + _LINE * place)
        _heading_lines.add(note(ax, line, (0, 1), offset, xycoords="axes fraction", **how))
    title = "\n".join(map(literal, textwrap.wrap(title, _columns(ax, 13), max_lines=2)))
    ax.set_title(title, loc="left", pad=10 + _LINE * len(lines), size=11.5, weight="bold", c=INK)


def _briefs(notices: Iterable[Notice]) -> str:
    return "; ".join(dict.fromkeys(notice.brief for notice in notices if notice.brief))


def _wrapped(ax: Axes, text: str, **how: Any) -> list[tuple[str, dict[str, Any]]]:
    return [(line, how) for line in textwrap.wrap(text, _columns(ax, _SMALL), max_lines=3)]


def _columns(ax: Axes, font_size: float) -> int:
    """About how many characters fit across the axes."""
    points = ax.get_window_extent().width / ax.figure.dpi * 72
    return max(20, int(points / (font_size * 0.52)))


_BINARY = list(enumerate(("B", "KiB", "MiB", "GiB", "TiB")))
# For each unit of data, the units that ticks may be in, ascending.
_UNITS: dict[str, Sequence[tuple[float, str]]] = {
    "s": ((1e-9, "ns"), (1e-6, "\N{MICRO SIGN}s"), (1e-3, "ms"), (1, "s")),
    "B": [(1024**power, name) for power, name in _BINARY],
    "B/s": [(1024**power, f"{name}/s") for power, name in _BINARY],
    "decimal B/s": [(1000**power, f"{name}B/s") for power, name in enumerate(("", *"kMGT"))],
    "share": ((0.01, "%"),),
}
_NAMES = {
    "iops": "rate",
    "ops": "operations",
    "bytes": "data moved",
    "error_rate": "error rate",
    "seconds": "time taken",
}
_ROUNDING = 1e-13  # a line drawn at zero comes back from matplotlib's transforms slightly off


class _InUnit(Locator):
    """Ticks that are round in the unit shown."""

    def __init__(self, plain: Locator, factor: float) -> None:
        self._plain = plain
        self._factor = factor

    def set_axis(self, axis: Any) -> None:
        super().set_axis(axis)
        self._plain.set_axis(axis)

    def __call__(self) -> Any:
        return self.tick_values(*self.axis.get_view_interval()) if self.axis else []

    def tick_values(self, vmin: float, vmax: float) -> Any:
        ticks = self._plain.tick_values(vmin / self._factor, vmax / self._factor)
        return [tick * self._factor for tick in ticks]


def rate_metric(results: Sequence[Result]) -> Metric:
    """Throughput where operations are large, else operations per second."""
    return Metric("", "throughput" if has_large_ops(results) else "iops")


def name_of(metric: Metric) -> str:
    latency = " latency" if metric.is_latency else ""
    name = f"{metric.series} {_NAMES.get(metric.figure, metric.figure)}{latency}".lstrip()
    return name if metric.series or metric.percentile else name.capitalize()


def unit_of(metric: Metric) -> str:
    return "share" if metric.figure == "error_rate" else metric.unit.name or "count"


def show_unit(axis: Axis, name: str, unit: str) -> None:
    """Call after drawing: the unit suits the data."""
    low, high = sorted(axis.get_view_interval())
    is_log = axis.get_scale() == "log"
    typical = math.sqrt(low * high) * 3 if is_log else high / 2
    if unit == "B/s" and is_decimal():
        unit = "decimal B/s"
    choices = _UNITS.get(unit, ((1, unit),))
    fitting = [(factor, shown) for factor, shown in choices if factor <= typical]
    factor, shown = fitting[-1] if fitting else choices[0]
    plain: Locator = MaxNLocator(nbins=6, steps=[1, 2, 2.5, 5, 10], integer=unit == "count")
    if is_log:
        plain = LogLocator(subs=_ticks_per_decade(high / low), numticks=20)
    axis.set_major_locator(_InUnit(plain, factor))
    axis.set_minor_locator(NullLocator())
    counted = unit not in _UNITS
    axis.set_major_formatter(
        FuncFormatter(lambda tick, _: _count(tick) if counted else f"{tick / factor:,.7g}")
    )
    label_axis(axis, f"{name} ({shown})")


def _ticks_per_decade(span: float) -> list[int]:
    if span > 1500:
        return [1]
    return [1, 2, 5] if span > 6 else list(range(1, 10))


def _count(number: float) -> str:
    return format_count(number) if abs(number) >= 1000 else f"{number:g}"


def label_axis(axis: Axis, text: str) -> None:
    axis.set_label_text(literal(text), fontsize=9.5, color=INK)


def from_zero(ax: Axes, name: str, unit: str) -> None:
    """A linear y axis, on which differences look as large as they are."""
    top = ax.dataLim.y1
    ax.set_ylim(0, top * 1.1 if _ROUNDING < top < math.inf else 1)
    show_unit(ax.yaxis, name, unit)


def log_latency(ax: Axes, name: str = "Latency") -> None:
    low, high = ax.dataLim.minposy, ax.dataLim.y1
    if not 0 < low <= high < math.inf:
        low, high = 1e-4, 1e-2
    ax.set_ylim(low / 1.5, high * 1.6)
    ax.set_yscale("log")
    show_unit(ax.yaxis, name, "s")


def draw_bars(
    ax: Axes, parts: Mapping[str, Metrics], metric: Metric, limits: Mapping[str, float]
) -> None:
    """A row for each part, with its value written out and a mark at its limit."""
    show = format_count if metric.figure == "iops" else metric.unit.format
    for row, (name, part) in enumerate(parts.items()):
        value = value_in(part, metric)
        is_invalid = isinstance(part, Result) and not part.valid
        end = limits.get(name, 0)
        text = "no figure"
        if not math.isnan(value):
            ax.barh(row, value, 0.62, color="white" if is_invalid else BLUE, edgecolor=BLUE)
            end = max(end, value)
            text = f"{show(value)}, invalid" if is_invalid else show(value)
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
    if metric.series or metric.figure == "seconds":
        return value_of(metric, part) if isinstance(part, Result) else math.nan
    if not metric.is_latency:
        return float(getattr(part, metric.figure))
    timed = part["sync"] if isinstance(part, Result) and part.syncs else part
    return float(getattr(timed.latency, metric.figure))
