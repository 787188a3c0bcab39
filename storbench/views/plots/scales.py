"""Axes with units. The data stays in seconds and bytes; only the ticks are scaled."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, Locator, LogLocator, MaxNLocator, NullLocator

from storbench.base.units import format_count, is_decimal
from storbench.results.metrics import Metric
from storbench.results.result import Result
from storbench.views.plots.style import INK, literal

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
}
_ROUNDING = 1e-13  # a line drawn at zero comes back from matplotlib's transforms slightly off
_LARGE = 64 * 1024  # from this size of operation, people speak of bytes a second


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
    large = any(result.bytes >= _LARGE * result.ops > 0 for result in results)
    return Metric("", "throughput" if large else "iops")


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
    typical = high / 2 if not is_log else math.sqrt(low * high) * 3
    unit = "decimal B/s" if unit == "B/s" and is_decimal() else unit
    choices = _UNITS.get(unit, ((1, unit),))
    factor, shown = ([choices[0]] + [choice for choice in choices if choice[0] <= typical])[-1]
    plain: Locator = MaxNLocator(nbins=6, steps=[1, 2, 2.5, 5, 10], integer=unit == "count")
    if is_log:
        subs = (1,) if high / low > 1500 else (1, 2, 5) if high / low > 6 else range(1, 10)
        plain = LogLocator(subs=list(subs), numticks=20)
    axis.set_major_locator(_InUnit(plain, factor))
    axis.set_minor_locator(NullLocator())
    counted = unit not in _UNITS
    axis.set_major_formatter(
        FuncFormatter(lambda tick, _: _count(tick) if counted else f"{tick / factor:,.7g}")
    )
    label_axis(axis, f"{name} ({shown})")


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
