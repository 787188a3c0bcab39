"""Absolute limits, such as `write.p99.9 <= 5ms`: one grammar for every gate."""

import operator
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

from storbench.base.errors import GateWarning, Refused
from storbench.base.findings import Finding, parse_codes
from storbench.base.text import printable
from storbench.results.metrics import Metric, parse_metric

if TYPE_CHECKING:
    from storbench.results.result import Result


_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
    "==": operator.eq,
}
_SIGNS = str.maketrans({"\N{LESS-THAN OR EQUAL TO}": "<=", "\N{GREATER-THAN OR EQUAL TO}": ">="})
_LIMIT = re.compile(r"([^<>=]+)(<=|>=|<|>|==)([^<>=]+)")
_LONGEST = 500


@dataclass(frozen=True)
class Limit:
    text: str
    metric: Metric
    comparison: str
    bound: float

    def check(self, result: "Result") -> "Check":
        return Check(self, self.metric.of(result), self.metric.doubt(result))

    def holds(self, result: "Result") -> bool:
        return self.check(result).holds


@dataclass(frozen=True)
class Check:
    """A limit beside what was measured."""

    limit: Limit
    value: float
    doubt: Finding | None = None

    @property
    def holds(self) -> bool:
        return bool(_COMPARISONS[self.limit.comparison](self.value, self.limit.bound))

    @property
    def margin(self) -> str:
        """Such as `4.2% below`; empty for a limit of zero."""
        if not self.limit.bound:
            return ""
        if self.value == self.limit.bound:
            return "at"
        gap = abs(self.value / self.limit.bound - 1)
        size = f"{gap:,.1%}" if gap >= 0.001 else "under 0.1%"
        side = "above" if self.value > self.limit.bound else "below"
        return f"{size} {side}"

    def __str__(self) -> str:
        value = self.limit.metric.unit.format(self.value)
        margin = f", {self.margin} the limit" if self.margin else ""
        doubt = f" ({self.doubt.code})" if self.doubt else ""
        return f"{'ok  ' if self.holds else 'FAIL'}  {self.limit.text}: {value}{margin}{doubt}"


class LimitChecker:
    """Sees each `require`. The pytest plugin puts its own in place for the length of a test."""

    enforces = True

    def saw(self, result: "Result", checks: Sequence[Check], believed: bool) -> None:
        pass


referee: ContextVar[LimitChecker] = ContextVar("referee", default=LimitChecker())  # noqa: B039 (no state)


def parse_limit(text: str) -> Limit:
    if isinstance(text, str) and len(text) > _LONGEST:
        raise Refused(f"a limit has at most {_LONGEST} characters; give each one by itself")
    match = _LIMIT.fullmatch(text.translate(_SIGNS)) if isinstance(text, str) else None
    if not match:
        raise Refused(f"{text!r} is not a limit; write one such as 'iops >= 75k' or 'p99 < 10ms'")
    metric, value = parse_metric(match[1]), " ".join(match[3].split())
    unit = metric.unit
    if value != "0" and not re.search(unit.required + "$", value):
        raise Refused(f"{text!r}: {metric} needs a unit, as in {unit.example}")
    try:
        return Limit(f"{match[1].strip()} {match[2]} {value}", metric, match[2], unit.parse(value))
    except Refused as error:
        raise Refused(f"{text!r}: {error}") from None


def require(result: "Result", texts: Iterable[str], accept: str | Iterable[str] = ()) -> None:
    __tracebackhide__ = True
    limits = [parse_limit(text) for text in texts]
    accept = parse_codes(accept)
    objections = result.objections(accept)
    checks = _checks(result, limits, doomed=bool(objections) and referee.get().enforces)
    referee.get().saw(result, checks, not objections)
    if not referee.get().enforces:
        return
    if objections or not all(check.holds for check in checks):
        raise AssertionError(_failure(result, checks, objections))
    accepted = (*accept, *result.workload.get("accept", ()))
    for doubt in (check.doubt for check in checks):
        if doubt and doubt.code not in accepted:
            warnings.warn(f"{doubt.code}: {doubt.message}", GateWarning, stacklevel=3)


def _failure(result: "Result", checks: Sequence[Check], objections: Sequence[str]) -> str:
    doubts = [check.doubt for check in checks if check.doubt]
    findings = dict.fromkeys(f"{f.code}: {f.message}" for f in (*doubts, *result.findings))
    others = [line for line in findings if not any(why in line for why in objections)]
    heading = "this result can't pass any gate:" if objections else "a limit is not met:"
    return "\n  ".join(map(printable, [heading, *objections, *map(str, checks), *others]))


def _checks(result: "Result", limits: Sequence[Limit], doomed: bool) -> list[Check]:
    """A result that fails anyway may lack a figure for that same reason, which says more."""
    checks = []
    for limit in limits:
        with suppress(Refused) if doomed else nullcontext():
            checks.append(limit.check(result))
    return checks
