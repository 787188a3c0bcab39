"""A Result from another tool's figures. It has one interval, and only what that tool reported."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from storbench.base.findings import Finding, finding
from storbench.results.combine import join_jobs
from storbench.results.histogram import bucket_of
from storbench.results.rates import Window
from storbench.results.result import Result
from storbench.results.series import Series
from storbench.results.timeline import Timeline, is_counted

_LEAST_SECONDS, _MOST_SECONDS = 1e-9, 1e9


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
    bins: dict[int, int] = {}
    for part in timed if all(part.bins for part in timed) else ():
        for nanoseconds, count in part.bins.items():
            bins[nanoseconds] = bins.get(nanoseconds, 0) + count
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


def joined(stages: Sequence[Mapping[str, Result]], tool: str, found: Iterable[Finding]) -> Result:
    """The whole report of `tool`, such as "fio-3.41", with any findings that it carries."""
    message = (
        f"These are the figures of {tool}. They come with no evidence, so storbench has not "
        "checked that the I/O reached a device, or that the client kept up."
    )
    findings = [*found, finding("imported", message)]
    marked = [
        {
            name: replace(job, details={"imported": tool}).with_findings(findings)
            for name, job in stage.items()
        }
        for stage in stages
    ]
    whole = join_jobs(marked)
    jobs = list(whole.jobs.values())
    timeline = jobs[0].timeline
    if len(jobs) > 1:
        parts = [_series_in(job) for job in jobs]
        sums = {name: added([p[name] for p in parts if name in p]) for name in whole.by_op}
        timeline = replace(whole.timeline.coarsened(1), reported=reported_timeline(sums).reported)
        if not all(len(part.keys) for job in jobs for part in job.timeline.series.values()):
            timeline = replace(timeline, series={n: _series(part) for n, part in sums.items()})
    whole = replace(whole, timeline=timeline, details={"imported": tool}, findings=())
    return whole.with_findings(finding for job in jobs for finding in job.findings)


def ended_early(result: Result, status: str) -> Result:
    """By the status in a report that storbench wrote in the tool's place."""
    if status == "complete":
        return result
    reason = "its report is of a run that ended early"
    if status == "interrupted":
        return replace(result, status="interrupted", reason=reason)
    return replace(result, status="failed", reason=result.reason or reason)
