"""What a run measured, before any limit is put to it. Downtime, metrics and limits read this."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, Protocol, Self, TypeAlias, TypeVar

from storbench.base.findings import Finding
from storbench.base.inputs import Input
from storbench.base.units import (
    format_count,
    format_duration,
    format_throughput,
    plural,
)
from storbench.results.series import Latency
from storbench.results.timeline import Samples, Timeline
from storbench.workloads.registry import KINDS, described_by
from storbench.workloads.workload import Workload

AT_CAP = 0.9  # of the rate that a workload allows
Status: TypeAlias = Literal["complete", "interrupted", "failed"]
Details: TypeAlias = dict[str, Any]  # metadata.py declares its keys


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
    run_delay: float = 0.0  # seconds that it was ready to run, and waited for a CPU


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
        errors = f", {plural(self.errors, 'error')}" if self.errors else ""
        return (
            f"<{type(self).__name__} {format_count(self.iops)} ops/s, "
            f"{format_throughput(self.throughput)}, "
            f"p99 {format_duration(self.latency.p99)}{errors}>"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Measurement(Metrics):
    """The part of a Result that holds its data."""

    workload: Mapping[str, Any]  # resolved: the engine really used, exact bytes
    environment: dict[str, Any] = field(default_factory=dict)
    status: Status = "complete"
    reason: str = ""  # why it is not complete
    started: datetime = field(default_factory=lambda: datetime.now(UTC))  # after the warm-up
    cpu_seconds: float = 0.0  # NaN for a period of a run, or while a thread has not ended
    findings: tuple[Finding, ...] = ()
    error_kinds: Mapping[str, int] = field(default_factory=dict)
    counters: Mapping[str, int] = field(default_factory=dict)  # events, which add up
    details: Details = field(default_factory=dict)
    threads: tuple[ThreadUsage, ...] = ()
    jobs: Mapping[str, Self] = field(default_factory=dict)
    runs: tuple[Self, ...] = ()
    hosts: Mapping[str, Self] = field(default_factory=dict)
    approach: Self | None = None  # of a steady window: the whole run that led to it
    samples: Samples | None = None  # of a single job
    inputs: tuple[Input, ...] = ()  # the local files that the run used, by absolute path; not saved

    def __getitem__(self, name: str) -> Metrics:
        return Metrics(self.timeline[name])

    def __contains__(self, name: object) -> bool:
        return name in self.timeline.series

    @cached_property
    def options(self) -> Workload:
        """Its `workload`, as an object that can say what caps or paces it."""
        return described_by(self.workload)

    def capped_by_options(self) -> dict[str, float]:
        """Those of its workload's `caps` that it ran at."""
        hosts = len(self.hosts) or 1
        rates = {"": self.iops} | {op: figures.iops for op, figures in self.by_op.items()}
        caps = self.options.caps.items()
        return {op: cap for op, cap in caps if rates.get(op, 0) >= AT_CAP * cap * hosts}

    @property
    def by_op(self) -> dict[str, Metrics]:
        return {name: self[name] for name in self.timeline.series}

    @property
    def ran_in_turn(self) -> bool:
        """Then its total rates are an average over stages, and describe none of them."""
        return len(self.workload.get("stages", ())) > 1

    @property
    def syncs(self) -> bool:
        """Whether its writes wait for syncs, whose latency is then the one that matters."""
        asked = all(job.options.waits_for_syncs for job in self.jobs.values() or [self])
        return asked and "sync" in self and bool(self["sync"].ops)

    def find(self, code: str) -> Finding | None:
        """Its first finding with this code."""
        return next((found for found in self.findings if found.code == code), None)

    def with_findings(self, findings: Iterable[Finding]) -> Self:
        """A copy with these added, the invalidating ones first."""
        accept = self.options.accept
        added = (replace(f, accepted=f.accepted or f.code in accept) for f in findings)
        ordered = sorted([*self.findings, *added], key=lambda finding: not finding.invalidates)
        return replace(self, findings=tuple(dict.fromkeys(ordered)))

    def without_findings(self, codes: Container[str]) -> Self:
        return replace(self, findings=tuple(f for f in self.findings if f.code not in codes))


M = TypeVar("M", bound=Measurement)


class Runs(Protocol):
    """A sweep."""

    @property
    def workload(self) -> Mapping[str, Any]: ...
    def __iter__(self) -> Iterator[Measurement]: ...


def inputs_of(sources: Iterable[Measurement | Runs]) -> set[Input]:
    """The local files that their runs used. Of a loaded result, only its options tell."""
    found: set[Input] = set()
    for source in sources:
        found.update(_declared(source.workload))
        if isinstance(source, Measurement):
            parts = (*source.jobs.values(), *source.runs, *source.hosts.values())
            found.update(source.inputs, inputs_of(parts))
        else:
            found.update(inputs_of(source))
    return found


def _declared(workload: Mapping[str, Any]) -> Iterator[Input]:
    for stage in workload.get("stages", ()):
        for job in stage.values():
            yield from _declared(job)
    if kind := KINDS.get(workload.get("kind", "")):
        yield from kind.workload.inputs_of(workload)
