"""The one kind of result that every engine gives, and making one from several jobs or runs."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from storbench.base.errors import Refused
from storbench.base.findings import MOST_JOBS_QUOTED, Finding, merged, parse_codes
from storbench.base.units import (
    format_duration,
    parse_duration,
    plural,
    throughput_in,
)
from storbench.results.display import Displayed
from storbench.results.downtime import Pause, details_for_period, downtime_of, pauses_of
from storbench.results.limits import Check, check_all, objection
from storbench.results.measurement import Details, Measurement, inputs_of
from storbench.results.metrics import jobs_of
from storbench.results.operations import columns_of
from storbench.results.series import np
from storbench.results.timeline import Timeline
from storbench.results.verdict import Judged, Outcome, Verdict, referee

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Measurement, Displayed, Judged):
    """The figures of a run in total; `result["read"]` gives those of one series."""

    view = "result"

    limits: tuple[Check, ...] = ()  # each with its `limit`, `value`, `bound` and `holds`
    # By application suite: its `unit`, the load `asked`, and the load that the storage `carries`.
    capacity: Mapping[str, dict[str, Any]] = field(default_factory=dict)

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
        if self.errors and self.ran_in_turn:
            summary += f", {plural(self.errors, 'error')}"
        if self.downtime > 0:
            summary += f", downtime {format_duration(self.downtime)}"
        return summary + (f" ({', '.join(notes)})>" if notes else ">")

    @property
    def is_empty(self) -> bool:
        return self.status != "complete" and not (self.timeline.series or self.failed_checks)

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
        return not self.objections(is_gate=bool(self.limits))

    def invalidating(self, accept: str | Iterable[str] = ()) -> list[Finding]:
        accepted = parse_codes(accept)
        return [
            f for f in self.findings if f.invalidates and not (f.accepted or f.code in accepted)
        ]

    def objections(self, accept: str | Iterable[str] = (), is_gate: bool = True) -> list[str]:
        """Why this result may pass no gate; empty if it may."""
        reasons = [f"{f.code}: {f.message}" for f in self.invalidating(accept)]
        reasons += [f.message for f in self.findings if is_gate and f.code == "null-engine"]
        if self.status != "complete":
            reasons.insert(0, f"the run did not complete: {self.reason}")
        return reasons

    @property
    def unknown(self) -> dict[str, str]:
        """The findings that could not be checked, in any of its parts: each code, and why not."""
        found = dict(self.details.get("unknown", {}))
        for part in (*self.jobs.values(), *self.runs, *self.hosts.values()):
            found = part.unknown | found
        known = {each.code for each in self.invalidating()}
        return {code: why for code, why in found.items() if code not in known}

    @property
    def failed_checks(self) -> list[str]:
        """Those of the validation that began a qualification."""
        asked: Mapping[str, Any] = self.details.get("qualified", {})
        return list(asked.get("failed_checks", ()))

    @property
    def verdict(self) -> Outcome | None:
        """None when it has no limits."""
        return self.judge().outcome if self.limits or self.failed_checks else None

    def judge(
        self, *limits: str, accept: str | Iterable[str] = (), is_gate: bool = True
    ) -> Verdict:
        if self.failed_checks:
            summary = f"the store failed validation: {', '.join(self.failed_checks)}"
            return Verdict(failures=(summary,), summary=summary)
        accept = (*parse_codes(accept), *self.options.accept)
        held = self._holding(limits, accept)
        objections = held.objections(accept, is_gate or bool(held.limits))
        doubts = [check.doubt for check in held.limits if check.doubt]
        notes = (f"{found.code}: {found.message}" for found in (*doubts, *held.findings))
        codes = ", ".join(dict.fromkeys(found.code for found in held.invalidating(accept)))
        return Verdict(
            checks=tuple(held._in_verdict(check, objections, accept) for check in held.limits),
            objections=tuple(objections),
            doubts=tuple(f"{d.code}: {d.message}" for d in doubts if d.code not in accept),
            unknown=tuple(held.unknown),
            notes=tuple(note for note in notes if not any(why in note for why in objections)),
            summary=self.reason or (f"the run is invalid ({codes})" if codes else ""),
            result=self,
        )

    def _in_verdict(self, check: Check, objections: list[str], accept: Iterable[str]) -> Check:
        """In a plan that ran to its end, a limit on sound jobs keeps its own outcome."""
        jobs = [jobs_of(self)[name] for name in check.rule.metric.parts(self)]
        is_sound = self.status == "complete" and not any(job.objections(accept) for job in jobs)
        return replace(check, is_invalid=bool(objections) and not (jobs and is_sound))

    def with_limits(self, *limits: str) -> Self:
        """A copy that holds these limits too, and so has a `verdict`. A breach raises nothing."""
        return self._holding(limits, ())

    def _holding(self, limits: Iterable[str], accept: Iterable[str]) -> Self:
        # A result that fails anyway may lack a figure for that same reason, which says more.
        is_doomed = bool(self.objections(accept)) and referee.get().enforces
        return self.with_checks(check_all(self, limits, is_lenient=is_doomed))

    def with_checks(self, checks: Iterable[Check]) -> Self:
        """A copy that holds these too, and any finding that speaks against their outcomes."""
        held = {check.limit: check for check in self.limits}
        jobs = dict(jobs_of(self))
        for check in checks:
            if held.setdefault(check.limit, check) is not check:
                continue  # it was judged before, and keeps that outcome
            for name, series in check.rule.metric.parts(self).items():
                if found := objection(check, jobs[name], series):
                    jobs[name] = jobs[name].without_findings([found.code]).with_findings([found])
        whole = self.with_jobs(jobs) if self.jobs else replace(self, findings=jobs[""].findings)
        return replace(whole, limits=tuple(c.with_promise(self.details) for c in held.values()))

    def with_jobs(self, jobs: Mapping[str, "Result"]) -> Self:
        """A copy of a plan's result with these jobs, whose findings may have changed."""
        codes: set[str] = set()  # of the findings that were added or removed
        for name, job in jobs.items():
            codes |= {found.code for found in set(job.findings) ^ set(self.jobs[name].findings)}
        own = {name: [f for f in job.findings if f.code in codes] for name, job in jobs.items()}
        whole = replace(self, jobs=jobs).without_findings(codes)
        return whole.with_findings(merged(own, MOST_JOBS_QUOTED))

    def reworded(self, reword: Callable[[Finding], Finding]) -> Self:
        """A copy with each finding changed, in its parts too, and where `reason` quotes it."""
        reason = self.reason
        for found in self.findings:
            reason = reason.replace(found.message, reword(found).message)
        return replace(
            self,
            reason=reason,
            findings=tuple(map(reword, self.findings)),
            jobs={name: job.reworded(reword) for name, job in self.jobs.items()},
            hosts={name: host.reworded(reword) for name, host in self.hosts.items()},
            runs=tuple(run.reworded(reword) for run in self.runs),
            approach=self.approach and self.approach.reworded(reword),
        )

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
        period = replace(
            self,
            limits=(),
            capacity={},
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
        return period.with_checks(check_all(period, (check.limit for check in self.limits)))

    def _offset(self, time: float | str | datetime) -> float:
        if isinstance(time, datetime):
            return time.timestamp() - self.started.timestamp()
        return parse_duration(time)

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
        self._save(path, inputs_of([self]))


def _ranges(parts: Mapping[str, Result], since: datetime, until: datetime) -> dict[str, Result]:
    return {
        name: part.between(since, until)
        for name, part in parts.items()
        if part.started < until and since < part.started + timedelta(seconds=part.seconds)
    }


def summed(parts: Mapping[str, Result], timeline: Timeline, most_quoted: int = 1) -> Result:
    """What adds up, added; a part that fell short makes the whole fall short, and is named."""
    results = list(parts.values())
    short = [(name, part) for name, part in parts.items() if part.status != "complete"]
    failed = [(name, part) for name, part in short if part.status == "failed"]
    name, worst = (failed or short or list(parts.items()))[0]
    named = worst.status == "failed" and len(parts) > 1
    return Result(
        timeline,
        workload=results[0].workload,
        environment=results[0].environment,
        status=worst.status,
        reason=f"{name}: {worst.reason}" if named else worst.reason,
        started=min(part.started for part in results),
        cpu_seconds=sum(part.cpu_seconds for part in results),
        error_kinds=_added(part.error_kinds for part in results),
        counters=_added(part.counters for part in results),
        details=_zero_reads(results),
    ).with_findings(merged({name: part.findings for name, part in parts.items()}, most_quoted))


def _zero_reads(results: Sequence[Result]) -> Details:
    readers = [(part["read"].ops, part.details) for part in results if "read" in part]
    zeros = sum(reads * details.get("zero_reads", 0) for reads, details in readers)
    return {"zero_reads": zeros / sum(reads for reads, _ in readers)} if zeros else {}


def _added(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for count in counts:
        total.update(count)
    return dict(total)


def overlaid(parts: Iterable[Result]) -> Timeline:
    """The timeline of results that ran at once."""
    results = list(parts)
    first = min(part.started for part in results)
    return Timeline.overlay([((r.started - first).total_seconds(), r.timeline) for r in results])


def join_jobs(stages: Sequence[Mapping[str, Result]]) -> Result:
    jobs = {name: result for stage in stages for name, result in stage.items()}
    described = [{name: job.workload for name, job in stage.items()} for stage in stages]
    timeline = Timeline.chain([overlaid(stage.values()) for stage in stages])
    whole = summed(jobs, timeline, MOST_JOBS_QUOTED)
    hosts = {
        host: join_jobs([part for stage in stages if (part := _on_host(stage, host))])
        for host in _host_names(jobs.values())
    }
    approaches = {name: job.approach for name, job in jobs.items() if job.approach}
    if len(stages) == 1 and len(approaches) == len(jobs):
        whole = replace(whole, approach=join_jobs([approaches]))
    return replace(whole, workload={"kind": "plan", "stages": described}, jobs=jobs, hosts=hosts)


def _host_names(parts: Iterable[Result]) -> Iterable[str]:
    return dict.fromkeys(host for part in parts for host in part.hosts)


def _on_host(parts: Mapping[str, Result], host: str) -> dict[str, Result]:
    return {name: part.hosts[host] for name, part in parts.items() if host in part.hosts}


def pool_runs(runs: Sequence[Result]) -> Result:
    named = {f"run {number}": run for number, run in enumerate(runs, start=1)}
    whole = summed(named, Timeline.chain([run.timeline for run in runs]))
    jobs = {
        name: pool_runs([run.jobs[name] for run in runs if name in run.jobs])
        for name in runs[0].jobs
    }
    hosts = {host: pool_runs(list(_on_host(named, host).values())) for host in _host_names(runs)}
    approaches = [run.approach for run in runs if run.approach]
    if len(approaches) == len(runs):
        whole = replace(whole, approach=pool_runs(approaches))
    return replace(whole, runs=tuple(runs), jobs=jobs, hosts=hosts)


def sampled_parts(result: Result) -> Iterator[Result]:
    """The largest parts that have samples."""
    if result.samples:
        yield result
    else:
        for part in result.runs or result.jobs.values():
            yield from sampled_parts(part)
