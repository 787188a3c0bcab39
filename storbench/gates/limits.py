"""Absolute limits, such as `write.p99.9 <= 5ms`: one grammar for every gate."""

import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from storbench.errors import Refused
from storbench.gates.metrics import Metric, parse_metric
from storbench.views.text import printable

if TYPE_CHECKING:
    from storbench.results.result import Result

_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_LIMIT = re.compile(r"([^<>=]+)(<=|>=|<|>)([^<>=]+)")


@dataclass(frozen=True)
class Limit:
    text: str
    metric: Metric
    comparison: str
    bound: float

    def holds(self, result: "Result") -> bool:
        return bool(_COMPARISONS[self.comparison](self.metric.of(result), self.bound))

    def describe(self, result: "Result") -> str:
        value, holds = self.metric.of(result), self.holds(result)
        line = f"{'ok  ' if holds else 'FAIL'}  {self.text}: {self.metric.unit.format(value)}"
        if not self.bound:
            return line
        side = "over" if value > self.bound else "under"
        return f"{line}, {abs(value / self.bound - 1):.1%} {side} the limit"


def parse_limit(text: str) -> Limit:
    match = _LIMIT.fullmatch(text) if isinstance(text, str) else None
    if not match:
        raise Refused(f"{text!r} is not a limit; write one such as 'iops >= 75k' or 'p99 < 10ms'")
    metric, value = parse_metric(match[1]), match[3].strip()
    unit = metric.unit
    if value != "0" and not re.search(unit.required + "$", value):
        raise Refused(f"{text!r}: {metric} needs a unit, as in {unit.example}")
    try:
        return Limit(text.strip(), metric, match[2], float(unit.parse(value)))
    except Refused as error:
        raise Refused(f"{text!r}: {error}") from None


def require(result: "Result", texts: Iterable[str], accept: str | Iterable[str] = ()) -> None:
    __tracebackhide__ = True
    limits = [parse_limit(text) for text in texts]
    objections = result.objections(accept)
    if objections:
        lines = ["this result can pass no gate:", *objections]
    elif all([limit.holds(result) for limit in limits]):  # noqa: C419 (each may be an error)
        return
    else:
        lines = ["a limit is not met:", *(limit.describe(result) for limit in limits)]
        lines += (f"{finding.code}: {finding.message}" for finding in result.findings)
    raise AssertionError("\n  ".join(map(printable, lines)))
