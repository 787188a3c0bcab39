"""One job's results from many hosts, added up as they arrive."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from storbench.base.findings import Finding, finding, too_short
from storbench.base.units import format_count
from storbench.results.downtime import describe_stalls, pause_details
from storbench.results.measurement import Details
from storbench.results.result import Result, overlaid, summed
from storbench.results.series import Ints, Series, Window, WorkDone
from storbench.results.timeline import TICK, Samples, Timeline

HOST_INTERVALS = 2048  # for all hosts' own timelines together, which bounds their memory
_APPROACH_INTERVALS = 32  # at least, for the plot of the way to a steady state
_BATCH = 8
_SLOW = 0.75  # of the median host's rate
_LATE = 1.0  # seconds after the median host


def outline(result: Result) -> Result:
    """When a result ran and how it ended, without its figures."""
    work = result.timeline.work
    timeline = Timeline(result.timeline.edges, work=work and WorkDone(work.seconds, {}, {}))
    return Result(timeline, workload={}, status=result.status, started=result.started)


def on_our_clock(result: Result, offset: float, error: float) -> Result:
    """`offset` is how far its host's clock is ahead, and `error` by how much that may be wrong."""
    details: Details = {**result.details, "clock_offset": offset, "clock_error": error}

    def shifted(time: str, timespec: str = "auto") -> str:
        ours = datetime.fromisoformat(time) - timedelta(seconds=offset)
        return ours.isoformat(timespec=timespec)

    if log := details.get("op_log"):
        details["op_log"] = {**log, "started": shifted(log["started"])}
    if stalls := details.get("stalls"):
        details["stalls"] = [{**s, "time": shifted(s["time"], "milliseconds")} for s in stalls]
    return replace(
        result,
        started=result.started - timedelta(seconds=offset),
        details=details,
        findings=tuple(
            replace(f, message=describe_stalls(details["stalls"])) if f.code == "stall" else f
            for f in result.findings
        ),
        approach=result.approach and on_our_clock(result.approach, offset, error),
    )


class Merger:
    """Takes all hosts' outlines first, which fix the intervals and the window."""

    def __init__(self, outlines: Sequence[Result]) -> None:
        self.hosts: dict[str, Result] = {}
        self._origin = min(part.started for part in outlines)
        self._opens = max(map(self._start, outlines))
        self._closes = min(self._start(part) + part.timeline.rated.seconds for part in outlines)
        self._intervals = max(1, HOST_INTERVALS // len(outlines))
        self._parts = [(0.0, overlaid(outlines))]
        self._windows: list[Window] = []
        self._samples: list[tuple[float, Samples]] = []
        self._approaches: dict[str, Result] = {}

    def _start(self, result: Result) -> float:
        return (result.started - self._origin).total_seconds()

    def add(self, name: str, result: Result) -> None:
        start, timeline = self._start(result), result.timeline
        self._windows.append(_work_between(timeline, self._opens - start, self._closes - start))
        self._parts.append((start, timeline))
        if len(self._parts) > _BATCH:
            self._parts = [(0.0, Timeline.overlay(self._parts))]
        if result.samples:
            self._samples = [(0.0, Samples.added([*self._samples, (start, result.samples)]))]
        if whole := result.approach:
            coarse = whole.timeline.coarsened(max(self._intervals, _APPROACH_INTERVALS))
            self._approaches[name] = replace(whole, timeline=coarse, samples=None)
        coarse = timeline.coarsened(self._intervals)
        self.hosts[name] = replace(result, timeline=coarse, samples=None, approach=None)

    def add_missing(self, name: str, failure: str) -> None:
        """A host with no figures: it failed or, if not, was stopped before it began."""
        self.hosts[name] = Result(
            workload=next((host.workload for host in self.hosts.values()), {}),
            status="failed" if failure else "interrupted",
            reason=failure or "interrupted",
            started=self._origin,
        )

    def result(self) -> Result:
        timeline = Timeline.overlay(self._parts)
        # Rates are taken while all hosts ran. If that was under a tick, they are taken over the
        # whole time, which can only understate them.
        seconds = self._closes - self._opens
        if seconds >= TICK:
            timeline = replace(timeline, window=Window.added(self._windows, seconds))
        errors = (host.details.get("clock_error", 0.0) for host in self.hosts.values())
        details: Details = {"start_skew": self._opens, "clock_error": max(errors)}
        whole = summed(self.hosts, timeline)
        whole = replace(whole, hosts=self.hosts, details=whole.details | details)
        if self._samples:
            whole = replace(whole, samples=self._samples[0][1])
        if parts := self._approaches:
            logged = {name: part for name, part in parts.items() if "op_log" in part.details}
            approach = replace(summed(parts, overlaid(parts.values())), hosts=parts)
            approach = replace(approach, hosts=logged, details=pause_details(approach))
            whole = replace(whole, approach=approach)
        if not too_short(whole.ops, 99):  # together they have enough, though each may not
            whole = replace(
                whole, findings=tuple(f for f in whole.findings if f.code != "too-short")
            )
        slow = _slow_hosts(self.hosts) if whole.status == "complete" else ()
        return whole.with_findings(slow)


def _work_between(timeline: Timeline, start: float, end: float) -> Window:
    if timeline.work:
        return timeline.work.between(start, end)
    return _estimated_work(timeline, start, end)


def _estimated_work(timeline: Timeline, start: float, end: float) -> Window:
    """An operation is recorded as it completes, but a long one has done part of its work before.

    So the work done by some time lies between what had completed then and one latency later.
    Within those bounds, the host is taken to have kept its mean pace.
    """
    times = np.array([start, end])

    def work(track: Series, amounts: Ints) -> float:
        completed = np.append(0, np.cumsum(amounts))
        latency = track.time.sum() / max(1, track.ops.sum()) / 1e9
        least, most = (np.interp(t, timeline.edges, completed) for t in (times, times + latency))
        before, after = np.clip(completed[-1] * times / (timeline.seconds or 1), least, most)
        return float(after - before)

    return Window(
        end - start,
        {name: work(track, track.ops) for name, track in timeline.series.items()},
        {name: work(track, track.bytes) for name, track in timeline.series.items()},
    )


def _slow_hosts(hosts: Mapping[str, Result]) -> Iterator[Finding]:
    rates = {name: host.iops for name, host in hosts.items()}
    usual = statistics.median_high(rates.values())
    late = statistics.median_low(host.seconds for host in hosts.values()) + _LATE

    def is_beyond_chance(host: Result) -> bool:
        """A few long operations, as of a transfer, tell by their time and not by their count."""
        return host.seconds > late or usual - host.iops > 4 * math.sqrt(usual / (host.seconds or 1))

    slow = [n for n, host in hosts.items() if rates[n] < _SLOW * usual and is_beyond_chance(host)]
    if slow:
        name = min(slow, key=rates.__getitem__)
        others = f", and {len(slow) - 1:,} more fell short too" if len(slow) > 1 else ""
        yield finding(
            "slow-host",
            f"{name} did {format_count(rates[name])} ops/s, {rates[name] / usual:.0%} of the "
            f"median host's {format_count(usual)}{others}. "
            "Check its network path, its CPU and what else runs on it.",
        )
