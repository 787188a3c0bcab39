"""The figures of a result that a gate can name, each with its unit and its better direction."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from storbench import units
from storbench.errors import Refused, suggest

if TYPE_CHECKING:
    from storbench.results.result import Figures, Result


@dataclass(frozen=True)
class Unit:
    name: str
    parse: Callable[[object], float]
    format: Callable[[float], str]
    required: str = ""  # a pattern that a limit's value must end with
    example: str = ""


_COUNT = Unit("", units.parse_number, lambda count: f"{count:,.0f}")
_RATE = Unit("ops/s", units.parse_rate, lambda rate: f"{rate:,.{0 if rate >= 100 else 2}f}")
_TIME = Unit("s", units.parse_duration, units.format_duration, r"(s|sec|min|h)", "5ms")
_SHARE = Unit("", units.parse_share, lambda share: f"{share * 100:.3g}%", "%", "0.1%")
_BYTES = Unit("B", units.parse_size, units.format_size, "[a-zA-Z]", "10GiB")
_THROUGHPUT = Unit("B/s", units.parse_throughput, units.format_throughput, "B/s", "1400MiB/s")

# Name: unit, and whether more is better.
_RATES = {
    "iops": (_RATE, True),
    "throughput": (_THROUGHPUT, True),
    "ops": (_COUNT, True),
    "bytes": (_BYTES, True),
    "errors": (_COUNT, False),
    "error_rate": (_SHARE, False),
}
_LATENCIES = ("min", "mean", "max")
_NAME = re.compile(r"(?:(?P<series>.+?)\.)??(?:latency\.)?(?P<figure>p\d+(?:[._]\d+)?|\w+)")


@dataclass(frozen=True)
class Metric:
    series: str  # such as "write" or "get.ttfb"; empty for the total
    figure: str

    def __str__(self) -> str:
        return f"{self.series}.{self.figure}" if self.series else self.figure

    @property
    def unit(self) -> Unit:
        return _RATES[self.figure][0] if self.figure in _RATES else _TIME

    @property
    def more_is_better(self) -> bool:
        return self.figure in _RATES and _RATES[self.figure][1]

    @property
    def percentile(self) -> float | None:
        return float(self.figure[1:]) if re.fullmatch(r"p[\d.]+", self.figure) else None

    def figures(self, result: "Result") -> "Figures":
        if not self.series:
            return result
        if self.series not in result:
            ran = ", ".join(result.by_op) or "nothing"
            raise Refused(f"{self}: no {self.series} ran; this result has {ran}")
        return result[self.series]

    def of(self, result: "Result") -> float:
        figures = self.figures(result)
        value = float(getattr(figures if self.figure in _RATES else figures.latency, self.figure))
        if math.isnan(value):
            raise Refused(f"{self}: no operation succeeded, so there is no latency")
        return value


def parse_metric(name: str) -> Metric:
    match = _NAME.fullmatch(name.strip())
    figure = match["figure"].lower() if match else name
    if match and re.fullmatch(r"p(100|\d\d?([._]\d+)?)", figure):
        return Metric(match["series"] or "", figure.replace("_", "."))
    if not match or figure not in (*_RATES, *_LATENCIES):
        known = (*_RATES, *_LATENCIES, "p50", "p99", "p99.9")
        raise Refused(f"{name.strip()!r} is no metric; {suggest(figure, known)}")
    return Metric(match["series"] or "", figure)
