"""The one kind of result that every engine gives and every gate and view takes."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import numpy as np

from storbench.base.errors import Refused
from storbench.base.findings import Finding, parse_codes
from storbench.base.units import (
    format_count,
    format_duration,
    format_throughput,
    parse_duration,
    plural,
    throughput_in,
)
from storbench.results.display import Displayed
from storbench.results.downtime import Pause, details_for_period, downtime_of, pauses_of
from storbench.results.histogram import Latency
from storbench.results.limits import Check, accepted_limits, check_all, require
from storbench.results.metadata import Details, Environment
from storbench.results.operations import columns_of
from storbench.results.samples import Samples
from storbench.results.timeline import Timeline

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


Verdict: TypeAlias = Literal["pass", "fail", "invalid"]
Status: TypeAlias = Literal["complete", "interrupted", "failed"]


@dataclass(frozen=True)
class ThreadUsage:
    """What one worker did and cost while measuring."""

    seconds: float
    user: float
    system: float
    backlog: float  # how far an open loop was behind its schedule when issuing ended
    ops: int
    bytes: int
    switches: int  # times that it waited
    preemptions: int
    # Bytes that the kernel passed to block devices for it, warm-up and cool-down included.
    device_read: int
    device_written: int
    major_faults: int | None = None  # None where they were not counted
    minor_faults: int | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Metrics:
    """Counts, rates and latency of whole, successful operations. Errors are counted apart."""

    timeline: Timeline = field(default_factory=Timeline)

    @property
    def seconds(self) -> float:
        return self.timeline.seconds

    @property
    def ops(self) -> int:
        return int(self.timeline.ops.sum())

    @property
    def bytes(self) -> int:
        return int(self.timeline.bytes.sum())

    @property
    def errors(self) -> int:
        return int(self.timeline.errors.sum())

    @property
    def error_rate(self) -> float:
        return self.errors / (self.ops + self.errors) if self.errors else 0.0

    @property
    def iops(self) -> float:
        """Operations per second in the measured window; of several hosts, while all ran."""
        return self.timeline.mean_rates()[0]

    @property
    def throughput(self) -> float:
        """Bytes per second."""
        return self.timeline.mean_rates()[1]

    @cached_property
    def latency(self) -> Latency:
        return self.timeline.latency()

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {format_count(self.iops)} ops/s, "
            f"{format_throughput(self.throughput)}, p99 {format_duration(self.latency.p99)}>"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Metrics, Displayed):
    """The figures of a run in total; `result["read"]` gives those of one series."""

    view = "result"

    workload: Mapping[str, Any]  # resolved: the engine really used, exact bytes
    environment: Environment = field(default_factory=Environment)
    status: Status = "complete"
    reason: str = ""  # why it is not complete
    started: datetime = field(default_factory=lambda: datetime.now(UTC))  # after the warm-up
    cpu_seconds: float = 0.0  # NaN for a period of a run, or while a thread has not ended
    findings: tuple[Finding, ...] = ()
    error_kinds: Mapping[str, int] = field(default_factory=dict)
    counters: Mapping[str, int] = field(default_factory=dict)  # events, which add up
    details: Details = field(default_factory=Details)
    threads: tuple[ThreadUsage, ...] = ()
    jobs: Mapping[str, "Result"] = field(default_factory=dict)
    runs: tuple["Result", ...] = ()
    hosts: Mapping[str, "Result"] = field(default_factory=dict)
    approach: "Result | None" = None  # of a steady window: the whole run that led to it
    samples: Samples | None = None  # of a single job
    limit_texts: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()  # absolute paths of the local files that the run used; not saved

    def __getitem__(self, name: str) -> Metrics:
        return Metrics(self.timeline[name])

    def __contains__(self, name: object) -> bool:
        return name in self.timeline.series

    def __repr__(self) -> str:
        notes: list[str] = [self.status] if self.status != "complete" else []
        notes += [self.verdict] if self.verdict else []
        notes += dict.fromkeys(finding.code for finding in self.findings)
        if self.ran_in_turn:
            summary = f"<Result of {', '.join(self.jobs)}, in turn"
        else:
            summary = super().__repr__()[:-1]
        if self.syncs:
            summary += f", sync p99 {format_duration(self['sync'].latency.p99)}"
        if self.errors:
            summary += f", {plural(self.errors, 'error')}"
        if self.downtime > 0:
            summary += f", downtime {format_duration(self.downtime)}"
        return summary + (f" ({', '.join(notes)})>" if notes else ">")

    @property
    def is_empty(self) -> bool:
        return self.status != "complete" and not (self.timeline.series or self.failed_checks)

    @property
    def by_op(self) -> dict[str, Metrics]:
        return {name: self[name] for name in self.timeline.series}

    @cached_property
    def pauses(self) -> list[Pause]:
        """The `start` and `seconds` of each pause, as far as it lies in the measured time."""
        return pauses_of(self)

    @property
    def downtime(self) -> float:
        """Seconds in which operations were in flight or due and none succeeded; NaN if unknown."""
        return downtime_of(self)

    @property
    def valid(self) -> bool:
        """Complete, and with no invalidating finding that the workload did not accept."""
        return self.status == "complete" and not self.invalidating()

    def invalidating(self, accept: str | Iterable[str] = ()) -> list[Finding]:
        accepted = parse_codes(accept)
        return [
            f for f in self.findings if f.invalidates and not (f.accepted or f.code in accepted)
        ]

    def objections(self, accept: str | Iterable[str] = ()) -> list[str]:
        """Why this result may pass no gate; empty if it may."""
        reasons = [f"{f.code}: {f.message}" for f in self.invalidating(accept)]
        reasons += [f.message for f in self.findings if f.code == "null-engine"]
        if self.status != "complete":
            reasons.insert(0, f"the run did not complete: {self.reason}")
        return reasons

    @cached_property
    def limits(self) -> tuple[Check, ...]:
        """Each with its `limit`, `value`, `bound` and `holds`."""
        return check_all(self, self.limit_texts)

    @property
    def failed_checks(self) -> list[str]:
        """Those of the validation that began a qualification."""
        asked: Mapping[str, Any] = self.details.get("qualified", {})
        return list(asked.get("failed_checks", ()))

    @property
    def verdict(self) -> Verdict | None:
        """None when it has no limits."""
        if self.failed_checks:
            return "fail"
        if not self.limit_texts:
            return None
        if self.objections():
            return "invalid"
        return "pass" if all(check.holds for check in self.limits) else "fail"

    @property
    def ran_in_turn(self) -> bool:
        """Then its total rates are an average over stages, and describe none of them."""
        return len(self.workload.get("stages", ())) > 1

    @property
    def syncs(self) -> bool:
        """Whether its writes wait for syncs, whose latency is then the one that matters."""
        jobs = [job.workload for job in self.jobs.values()] or [self.workload]
        asked = all(job.get("fsync") or job.get("fdatasync") for job in jobs)
        return asked and "sync" in self and bool(self["sync"].ops)

    def with_limits(self, *limits: str) -> Self:
        """A copy that holds these limits too, and so has a `verdict`. A breach raises nothing."""
        texts = (*self.limit_texts, *accepted_limits(self, limits))
        return replace(self, limit_texts=tuple(dict.fromkeys(texts)))

    def with_findings(self, findings: Iterable[Finding]) -> Self:
        """A copy with these added, the invalidating ones first."""
        accept = self.workload.get("accept", ())
        added = (replace(f, accepted=f.accepted or f.code in accept) for f in findings)
        ordered = sorted([*self.findings, *added], key=lambda finding: not finding.invalidates)
        return replace(self, findings=tuple(dict.fromkeys(ordered)))

    def between(self, start: float | str | datetime, end: float | str | datetime) -> Self:
        """The figures of one period, given in seconds from `started` or as times of day.

        The period is cut at the nearest edges of the timeline; its `started` and `seconds` say
        where. It keeps the run's status and findings.
        """
        edges = self.timeline.edges
        begin, finish = self._offset(start), self._offset(end)
        if not begin < finish or finish <= 0 or begin >= self.seconds:
            raise Refused(
                f"the period from {begin:g} s to {finish:g} s holds nothing of this run, "
                f"which measured from 0 to {self.seconds:.4g} s"
            )
        first = min(int(np.abs(edges - begin).argmin()), len(edges) - 2)
        last = max(int(np.abs(edges - finish).argmin()), first + 1)
        since, until = (self.started + timedelta(seconds=edges[i]) for i in (first, last))
        return replace(
            self,
            timeline=self.timeline.cut(first, last),
            samples=self.samples and self.samples.cut(edges[first], edges[last]),
            approach=None,
            started=since,
            cpu_seconds=math.nan,
            error_kinds={},
            counters={},
            details=details_for_period(self),
            threads=(),
            jobs=_ranges(self.jobs, since, until),
            hosts=_ranges(self.hosts, since, until),
            runs=(),
        )

    def _offset(self, time: float | str | datetime) -> float:
        if isinstance(time, datetime):
            return time.timestamp() - self.started.timestamp()
        return parse_duration(time)

    def require(self, *limits: str, accept: str | Iterable[str] = ()) -> Self:
        """Raise AssertionError unless the run is valid and meets these limits and its own."""
        __tracebackhide__ = True
        require(self, (*self.limit_texts, *limits), accept)
        return self

    def time_at(self, seconds: float) -> datetime:
        """The time of day at this point of the timeline, which leaves out pauses between parts."""
        if self.runs:
            parts = [[run] for run in self.runs]
        else:
            stages = self.workload.get("stages", ()) if self.ran_in_turn else ()
            parts = [[self.jobs[name] for name in stage if name in self.jobs] for stage in stages]
        for part in [part for part in parts if part]:
            first = min(part, key=lambda each: each.started)
            length = max((p.started - first.started).total_seconds() + p.seconds for p in part)
            if seconds <= length + 1e-6:
                return first.time_at(seconds)
            seconds -= length
        if parts and parts[-1]:
            return parts[-1][0].time_at(parts[-1][0].seconds + seconds)
        return self.started + timedelta(seconds=seconds)

    def to_frame(self, by: str = "op", *, series: str | None = None) -> "DataFrame":
        """A row of figures for each `op`, repeated `run`, `limit`, interval of `time` or `second`.

        `series`, such as "sync" or a job's name, takes the place of the total.
        """
        return self._frame(by, series)

    def operations(self, path: str | os.PathLike[str] | None = None) -> "DataFrame":
        """A row for each operation, from the workload's `op_log`, or from a copy at `path`."""
        return self._table(columns_of(self, path))

    def to_csv(
        self, path: str | os.PathLike[str], by: str = "op", *, series: str | None = None
    ) -> None:
        """Write the same rows, with names that no spreadsheet takes for formulas."""
        self._csv(path, by, series)

    def plot(
        self,
        kind: str | None = None,
        *,
        ax: "Axes | None" = None,
        label: str | None = None,
        series: str | None = None,
        metric: str | None = None,
        unit: str | None = None,
        clock: bool = False,
        smooth: float | str | None = None,
    ) -> "Axes":
        """Draw `iops`, `throughput` or `latency` over time, `percentiles`, a `heatmap` or `bars`.

        With a `label` it draws only the total, so that several results can share the axes.
        `series` draws that one alone. `metric` is what the bars show. `unit` is MiB/s or MB/s.
        `clock` shows times of day, and `smooth` is the least time for a step of a rate.
        """
        with throughput_in(unit):
            return self._plot(kind, ax, label, series, metric, clock, smooth)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result as JSON, atomically."""
        from storbench.results.file import save

        save(self, path)


def _ranges(parts: Mapping[str, Result], since: datetime, until: datetime) -> dict[str, Result]:
    return {
        name: part.between(since, until)
        for name, part in parts.items()
        if part.started < until and since < part.started + timedelta(seconds=part.seconds)
    }
