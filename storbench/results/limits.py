"""Absolute limits, such as `write.p99.9 <= 5ms`: one grammar for every gate."""

import math
import operator
import re
import warnings
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from storbench.base.errors import GateWarning, Refused
from storbench.base.findings import Finding, parse_codes
from storbench.base.text import printable
from storbench.results.metrics import Metric, job_label, parse_metric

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

    def format(self, value: float) -> str:
        """In the limit's own unit, unless the value would all but vanish in it."""
        unit = self.metric.unit
        suffix = re.sub(r".*[\d.]\s*", "", self.text)
        if not (unit.required and suffix.isascii() and suffix[:1].isalpha()):
            return unit.format(value)
        scaled = value / unit.parse(f"1{suffix}")
        if not 0.01 <= scaled < 1e6:
            return unit.format(value)
        return f"{scaled:,.0f} {suffix}" if scaled >= 100 else f"{scaled:.3g} {suffix}"

    def check_stages(self, workload: Mapping[str, Any], operations: Container[str]) -> None:
        """Refuse a rate that would average the stages of this described workload."""
        stages = workload.get("stages", ())
        jobs = [name for stage in stages for name in stage]
        names_job = any(self.metric.belongs_to(job, operations) for job in jobs)
        if len(stages) > 1 and self.metric.figure in ("iops", "throughput") and not names_job:
            labels = [job_label(operations, job) for job in jobs]
            raise Refused(
                f"{self.metric} would average jobs that ran in turn; name one of "
                f"{', '.join(labels)}, as in {labels[0]}.{self.metric.figure}"
            )

    def check(self, result: "Result") -> "Check":
        self.check_stages(result.workload, result)
        return Check(self, self.metric.of(result), self.metric.doubt(result))

    def holds(self, result: "Result") -> bool:
        return self.check(result).holds


@dataclass(frozen=True)
class Check:
    """A limit beside what was measured."""

    rule: Limit
    value: float  # NaN if the result has no such metric
    doubt: Finding | None = None

    @property
    def limit(self) -> str:
        return self.rule.text

    @property
    def bound(self) -> float:
        return self.rule.bound

    @property
    def measured(self) -> str:
        return "-" if math.isnan(self.value) else self.rule.format(self.value)

    def to_json(self) -> dict[str, Any]:
        value = None if math.isnan(self.value) else self.value
        return {"limit": self.limit, "value": value, "bound": self.bound, "holds": self.holds}

    @property
    def holds(self) -> bool:
        return bool(_COMPARISONS[self.rule.comparison](self.value, self.bound))

    @property
    def margin(self) -> str:
        """Such as `4.2% below`; empty for a limit of zero."""
        if not self.bound or math.isnan(self.value):
            return ""
        if self.value == self.bound:
            return "at"
        gap = abs(self.value / self.bound - 1)
        size = f"{gap:,.1%}" if gap >= 0.001 else "under 0.1%"
        side = "above" if self.value > self.bound else "below"
        return f"{size} {side}"

    def __str__(self) -> str:
        margin = f", {self.margin} the limit" if self.margin else ""
        doubt = f" ({self.doubt.code})" if self.doubt else ""
        return f"{'ok  ' if self.holds else 'FAIL'}  {self.limit}: {self.measured}{margin}{doubt}"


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


def check_all(result: "Result", texts: Iterable[str]) -> tuple[Check, ...]:
    """A limit on something that did not run is not met."""
    checks = []
    for limit in map(parse_limit, texts):
        try:
            checks.append(limit.check(result))
        except Refused:
            checks.append(Check(limit, math.nan))
    return tuple(checks)


def accepted_limits(result: "Result", texts: Iterable[str]) -> list[str]:
    """Their tidy texts. Refuses one that the result can't answer, unless it is invalid anyway."""
    limits = [parse_limit(text) for text in texts]
    _checks(result, limits, doomed=bool(result.objections()))
    return [limit.text for limit in limits]


def require(result: "Result", texts: Iterable[str], accept: str | Iterable[str] = ()) -> None:
    __tracebackhide__ = True
    limits = list(dict.fromkeys(map(parse_limit, texts)))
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
