"""Absolute limits, such as `write.p99.9 <= 5ms`: one grammar for every gate."""

import math
import operator
import re
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from storbench.base.errors import Refused, refusals_about
from storbench.base.findings import (
    SUSPECTED_CLIENT_BOUND,
    USE_IDLE_CORES,
    Finding,
    is_overruled,
    zero_reads,
)
from storbench.base.units import format_in
from storbench.results.measurement import Measurement
from storbench.results.metrics import Metric, job_label, parse_metric
from storbench.results.verdict import Outcome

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
_SHORT_OF_CPU = 0.1  # of the time, spent waiting for one
_STARVED = 0.5  # and then the kernel's threads that complete its I/O wait for one too
_LEAST_STARVED_SECONDS = 0.5  # in a shorter job, one preemption can be half of the time
_WAITS_PER_OP = 4  # for a CPU, for each that we see: the kernel's, and those of a queue behind it


@dataclass(frozen=True)
class Limit:
    text: str
    metric: Metric
    comparison: str
    bound: float

    @property
    def is_least_rate(self) -> bool:
        return self.metric.figure in ("iops", "throughput") and self.comparison[0] == ">"

    @property
    def is_ceiling(self) -> bool:
        """Whether a lighter load can only help to meet it."""
        is_none = self.comparison == "==" and not self.bound  # errors == 0
        is_of_load = not self.metric.more_is_better and self.metric.figure != "seconds"
        return is_of_load and (self.comparison[0] == "<" or is_none)

    @property
    def is_deadline(self) -> bool:
        return self.metric.figure == "seconds" and self.comparison[0] == "<"

    def allows(self, value: float) -> bool:
        return bool(_COMPARISONS[self.comparison](value, self.bound))

    def format(self, value: float) -> str:
        """In the limit's own unit, unless the value would all but vanish in it."""
        unit = self.metric.unit
        suffix = re.sub(r".*[\d.]\s*", "", self.text)
        if not (unit.required and suffix.isascii() and suffix[:1].isalpha()):
            return unit.format(value)
        return format_in(value / unit.parse(f"1{suffix}"), suffix) or unit.format(value)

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

    def check(self, result: Measurement) -> "Check":
        self.check_stages(result.workload, result)
        return Check(self, self.metric.of(result), self.metric.doubt(result))

    def holds(self, result: Measurement) -> bool:
        return self.check(result).holds


@dataclass(frozen=True)
class Check:
    """A limit beside what was measured."""

    rule: Limit
    value: float  # NaN if the result has no such metric
    doubt: Finding | None = None
    breach: str = ""  # why it fails whatever its value, such as "one pause of 9 s"
    is_invalid: bool = False  # in a verdict: the job that it rests on can't be believed
    promised: float | None = None  # the figure that its bound is within a tolerance of

    @property
    def limit(self) -> str:
        return self.rule.text

    @property
    def bound(self) -> float:
        return self.rule.bound

    @property
    def measured(self) -> str:
        return "-" if math.isnan(self.value) else self.rule.format(self.value)

    @property
    def holds(self) -> bool:
        return self.rule.allows(self.value) and not self.breach

    @property
    def outcome(self) -> Outcome:
        if self.is_invalid:
            return "invalid"
        return "pass" if self.holds else "fail"

    @property
    def margin(self) -> str:
        """Such as `4.2% below`, from the promise if there is one; empty for a limit of zero."""
        aim = self.promised or self.bound
        if not aim or math.isnan(self.value):
            return ""
        if self.value == aim:
            return "at"
        gap = abs(self.value / aim - 1)
        size = f"{gap:,.1%}" if gap >= 0.001 else "under 0.1%"
        side = "above" if self.value > aim else "below"
        return f"{size} {side}"

    def with_promise(self, details: Mapping[str, Any]) -> "Check":
        """A copy that knows which of a qualification's promises set its bound, if one did."""
        asked, metric = details.get("qualified", {}), self.rule.metric
        tolerance = asked.get("tolerance", 0)
        slack = 1 - tolerance if metric.more_is_better else 1 + tolerance
        for name, text in asked.get("promises", {}).items():
            if name.rpartition("_")[2].replace("latency", "mean") != metric.figure:
                continue
            with suppress(Refused):
                promised = metric.unit.parse(text.replace(",", "").removesuffix("IOPS"))
                if math.isclose(promised * slack, self.bound, rel_tol=1e-8):
                    return replace(self, promised=promised)
        return self

    def __str__(self) -> str:
        aim = "promise" if self.promised else "limit"
        margin = f", {self.margin} the {aim}" if self.margin else ""
        margin += f"; {self.breach}" if self.breach else ""
        doubt = f" ({self.doubt.code})" if self.doubt else ""
        return f"{'ok  ' if self.holds else 'FAIL'}  {self.limit}: {self.measured}{margin}{doubt}"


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
    with refusals_about(f"{text!r}"):
        return Limit(f"{match[1].strip()} {match[2]} {value}", metric, match[2], unit.parse(value))


def check_all(result: Measurement, texts: Iterable[str], is_lenient: bool = True) -> list[Check]:
    """A limit that the result can't answer is not met or, unless `is_lenient`, is refused."""
    checks = []
    for limit in map(parse_limit, texts):
        try:
            checks.append(limit.check(result))
        except Refused:
            if not is_lenient:
                raise
            checks.append(Check(limit, math.nan))
    return checks


def objection(check: Check, job: Measurement, series: str) -> Finding | None:
    """Evidence in one of its jobs that a check's outcome is not the storage's doing."""
    if check.holds:
        return _passed_on_zeros(check, job, series)
    is_of_speed = check.rule.is_least_rate or check.rule.is_deadline
    if not is_of_speed or job.capped_by_options().keys() & {"", series}:
        return None
    return held_up_by_cpu(check, job)


def _passed_on_zeros(check: Check, job: Measurement, series: str) -> Finding | None:
    """Reads of unwritten blocks are taken to be the fastest, and to cost no time."""
    zeros, metric = job.details.get("zero_reads", 0), check.rule.metric
    if not zeros or series not in ("", "read", "read.service"):
        return None
    figures = job[series] if series else job
    share = min(zeros * job["read"].ops / figures.ops, 0.999) if figures.ops else 0
    if metric.more_is_better:
        real = check.value * (1 - share)
    elif metric.figure == "mean":
        real = check.value / (1 - share)
    elif metric.percentile is not None or metric.figure == "min":
        real = figures.latency.percentile(100 * share + (metric.percentile or 0) * (1 - share))
    else:
        return None
    if check.rule.allows(real):
        return None
    without = f"without them {metric} would be about {check.rule.format(real)} and miss its limit"
    return zero_reads(zeros, without)


def held_up_by_cpu(check: Check, job: Measurement) -> Finding | None:
    """The finding, if a client that was short of CPU could explain why this check failed."""
    is_rate, is_deadline = check.rule.is_least_rate, check.rule.is_deadline
    if math.isnan(check.value) or not (is_rate or is_deadline or check.rule.metric.is_latency):
        return None
    what = "rate" if is_rate else "time"
    if check.rule.metric.is_latency:
        what = "latency"
    unfair = f"A {what} that misses its limit then says nothing about the storage."
    if bound := job.find("client-bound"):
        evidence, *advice = (text for text in bound.sentences if text != unfair)
        return replace(bound, invalidates=True, message=" ".join([evidence, unfair, *advice]))
    parts: list[Measurement] = [job, *job.runs, *job.hosts.values()]
    threads = [thread for part in parts for thread in part.threads]
    waited = sum(t.run_delay for t in threads) / (sum(t.seconds for t in threads) or math.inf)
    is_starved = waited >= _STARVED and job.seconds >= _LEAST_STARVED_SECONDS
    if is_rate:
        is_near = not check.breach and check.value >= check.bound * (1 - waited)
    elif is_deadline:
        is_near = check.value * (1 - waited) <= check.bound
    else:  # the wait must cover the time by which the slow operations were over the limit
        slow = job.ops * (1 - (check.rule.metric.percentile or 0) / 100)
        waits = _WAITS_PER_OP if check.rule.metric.figure == "mean" else 1
        is_near = slow * (check.value - check.bound) <= waits * sum(t.run_delay for t in threads)
    could_explain = is_starved or (waited >= _SHORT_OF_CPU and is_near)
    if not could_explain or is_overruled(SUSPECTED_CLIENT_BOUND, job.findings):
        return None
    evidence = f"storbench waited for a CPU for {waited:.0%} of the time."
    return Finding("client-bound", True, f"{evidence} {unfair} {USE_IDLE_CORES}")
