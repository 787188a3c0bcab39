"""A Result from another tool's figures. It has one interval, and only what that tool reported."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from storbench.base.errors import Refused
from storbench.base.findings import Finding, finding
from storbench.base.units import format_duration
from storbench.results.result import Result, join_jobs, summed
from storbench.results.series import Series, Window, bucket_of, np
from storbench.results.timeline import Timeline, is_counted

MAX_PARTS = 4096  # as many threads as fio can run on one host
_LEAST_SECONDS, _MOST_SECONDS = 1e-9, 1e9
_SLACK, _SLACK_SHARE = 0.25, 0.01  # by which a whole job's time can fall short of its runtime


@dataclass(frozen=True)
class Reported:
    """One series, such as reads."""

    ops: int
    bytes: int
    seconds: float
    latency: Mapping[str, float]  # in seconds, by names such as "mean" and "p99.9"
    bins: Mapping[int, int] = field(default_factory=dict)  # operations by latency in nanoseconds
    errors: int = 0

    def __post_init__(self) -> None:
        numbers = (self.ops, self.bytes, self.seconds, self.errors, *self.latency.values())
        if not all(0 <= n < 2**62 for n in (*numbers, *self.bins, *self.bins.values())):
            raise ValueError("it has a count or a time that is negative or too large")
        if self.ops and self.seconds < _LEAST_SECONDS:
            raise ValueError("its operations took no time")
        if self.seconds > _MOST_SECONDS:
            raise ValueError("its operations took decades")


def added(parts: Sequence[Reported]) -> Reported:
    """Of series that ran at once. Percentiles don't add up, but histograms do."""
    timed = [part for part in parts if part.ops]
    bins: Counter[int] = Counter()
    if all(part.bins for part in timed):
        for part in timed:
            bins.update(part.bins)
    return Reported(
        sum(part.ops for part in parts),
        sum(part.bytes for part in parts),
        max((part.seconds for part in parts), default=0.0),
        timed[0].latency if len(timed) == 1 else _common_latency(timed),
        bins,
        sum(part.errors for part in parts),
    )


def _common_latency(parts: Sequence[Reported]) -> dict[str, float]:
    def mean(values: Sequence[float]) -> float:
        return float(np.average(values, weights=[part.ops for part in parts]))

    rules: dict[str, Any] = {"min": min, "mean": mean, "max": max}
    return {
        name: rule([part.latency[name] for part in parts])
        for name, rule in rules.items()
        if parts and all(name in part.latency for part in parts)
    }


def reported_timeline(
    series: Mapping[str, Reported], total: Mapping[str, float] | None = None, seconds: float = 0.0
) -> Timeline:
    """`total` is the latency of all operations, if the tool gave that too.

    `seconds` is the whole time, where that is more than the longest series took.
    """
    series = {name: part for name, part in series.items() if part.ops or part.errors}
    counted = added([part for name, part in series.items() if is_counted(name)])
    seconds = max([seconds, *(part.seconds for part in series.values())])
    # A direction that ended early keeps its own rate, as in the tool's report.
    scales = {name: seconds / (part.seconds or math.inf) for name, part in series.items()}
    return Timeline(
        np.array([0, seconds]),
        {name: _series(part) for name, part in series.items()},
        window=Window(
            seconds,
            {name: part.ops * scales[name] for name, part in series.items()},
            {name: part.bytes * scales[name] for name, part in series.items()},
        ),
        reported={"": total or counted.latency} | {n: part.latency for n, part in series.items()},
    )


def _series(part: Reported) -> Series:
    at, counts = np.array([list(part.bins), list(part.bins.values())], np.int64)
    histogram = np.bincount(bucket_of(at), counts).astype(np.int64)
    sums = (part.ops, part.bytes, part.errors, 0, 0, 0)
    return Series.from_cells([(0, sums, 0, histogram)])


def _series_in(result: Result) -> dict[str, Reported]:
    """The inverse of `reported_timeline`, without the histograms."""
    latencies = result.timeline.reported or {}
    return {
        name: Reported(part.ops, part.bytes, part.seconds, latencies[name], errors=part.errors)
        for name, part in result.by_op.items()
    }


def _with_latency(
    timeline: Timeline, parts: Collection[Result], totals: Mapping[str, Reported]
) -> Timeline:
    """Completes the sum of these parts' timelines.

    `totals` are the tool's own sums. Each gives its latency to a series of the same operations.
    """
    if len(parts) == 1 and not totals:
        return next(iter(parts)).timeline
    each = [_series_in(part) for part in parts]
    sums = {name: added([one[name] for one in each if name in one]) for name in timeline.series}
    for name, total in totals.items():
        if name in sums and sums[name].ops == total.ops and sums[name].latency:
            sums[name] = replace(sums[name], latency={**sums[name].latency, **total.latency})
    timeline = replace(timeline.coarsened(1), reported=reported_timeline(sums).reported)
    if all(len(series.keys) for part in parts for series in part.timeline.series.values()):
        return timeline
    return replace(timeline, series={name: _series(part) for name, part in sums.items()})


def on_hosts(hosts: Mapping[str, Result], totals: Mapping[str, Reported]) -> Result:
    """One job that ran on all of these at once, with all their threads."""
    timeline = Timeline.overlay([(0.0, host.timeline) for host in hosts.values()])
    whole = summed(hosts, _with_latency(timeline, hosts.values(), totals))
    workloads = [host.workload for host in hosts.values()]
    shared = {k: v for k, v in whole.workload.items() if all(w.get(k) == v for w in workloads)}
    if all("threads" in workload for workload in workloads):
        shared["threads"] = sum(workload["threads"] for workload in workloads)
    return replace(whole, workload=shared, environment={}, hosts=hosts)


def joined(
    stages: Sequence[Mapping[str, Result]],
    tool: str,
    found: Iterable[Finding],
    totals: Mapping[str, Reported] | None = None,
    remark: str = "",
) -> Result:
    """The whole report of `tool`, such as "fio-3.41", with any findings that it carries."""
    message = (
        f"These are the figures of {tool}. They come with no evidence, so storbench has not "
        f"checked that the I/O reached a device, or that the client kept up. {remark}"
    )
    findings = [*found, finding("imported", message.rstrip())]

    def marked(job: Result) -> Result:
        hosts = {name: marked(host) for name, host in job.hosts.items()}
        return replace(job, details={"imported": tool}, hosts=hosts).with_findings(findings)

    def completed(plan: Result, totals: Mapping[str, Reported]) -> Result:
        jobs = plan.jobs.values()
        return replace(
            plan,
            timeline=_with_latency(plan.timeline, jobs, totals),
            details={"imported": tool},
            findings=(),
            hosts={name: completed(host, {}) for name, host in plan.hosts.items()},
        ).with_findings(finding for job in jobs for finding in job.findings)

    whole = join_jobs([{name: marked(job) for name, job in stage.items()} for stage in stages])
    return completed(whole, totals or {})


def check_count(count: int, parts: str) -> None:
    if count > MAX_PARTS:
        raise Refused(f"it has over {MAX_PARTS:,} {parts}, the limit for an import; split it")


def shortfall(tool: str, seconds: float, asked: float) -> str:
    """Says how a job that should have run for a fixed time did not."""
    if seconds >= asked - max(_SLACK, _SLACK_SHARE * asked):
        return ""
    return f"{tool} ran for {format_duration(seconds)} of its runtime of {format_duration(asked)}"


def ended_early(result: Result, status: str) -> Result:
    """By the status in a report that storbench wrote in the tool's place."""
    if status == "complete":
        return result
    reason = "its report is of a run that ended early"
    if status == "interrupted":
        return replace(result, status="interrupted", reason=reason)
    return replace(result, status="failed", reason=result.reason or reason)
