"""A command's jobs as a plan, and which of the plan's jobs make up each entry of the report."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import TypeAlias

from storbench.base.errors import Refused, refusals_about
from storbench.dialects.fio.clones import clone_workload
from storbench.dialects.fio.command import FioCommand
from storbench.dialects.fio.files import FileSizes
from storbench.dialects.fio.options import Section
from storbench.dialects.fio.verifying import settle_readers
from storbench.local.target import admit, find_targets
from storbench.workloads.block import Block
from storbench.workloads.block_options import MAX_FILES
from storbench.workloads.files import Files
from storbench.workloads.plan import Plan
from storbench.workloads.workload import MOST_WINDOW, SteadyRule, slope_of

Clone: TypeAlias = Block | Files

MAX_ROWS = 2**22  # as in csrc/core/samples.c
_SUMMED = (
    "ops",
    "total_bytes",
    "max_rate",
    "max_read_rate",
    "max_write_rate",
    "min_read_rate",
    "min_write_rate",
)
STEADY_METRICS = {"iops": "iops", "bw": "throughput", "lat": "latency"}
LOGS = {
    "write_bw_log": ["bw"],
    "write_iops_log": ["iops"],
    "write_lat_log": ["lat", "clat", "slat"],
    "write_hist_log": ["clat_hist"],
}


@dataclass(frozen=True, kw_only=True)
class Criterion(SteadyRule):
    """fio's `steadystate`: it ends a job, whose figures still cover all of its run."""

    name: str  # such as iops_slope
    is_percent: bool

    def holds(self, values: Sequence[float]) -> bool:
        return abs(self.value(values)) < self.limit

    def measure(self, values: Sequence[float]) -> float:
        """The slope, or the greatest distance from the mean. Latency is in nanoseconds."""
        if self.name.endswith("_slope"):
            return slope_of(values) * self._scale
        mean = fmean(values)
        return max(abs(value - mean) for value in values) * self._scale

    def value(self, values: Sequence[float]) -> float:
        measure, mean = self.measure(values), fmean(values) * self._scale
        if self.is_percent:
            return 100 * measure / mean if mean else 100.0
        return measure

    @property
    def _scale(self) -> float:
        return 1e9 if self.metric == "latency" else 1.0


def criterion_of(job: Section, group: str) -> Criterion | None:
    window, interval = job["steadystate_duration"], job["steadystate_check_interval"] or 1.0
    if not (job["steadystate"] and window):
        return None
    if interval < 1 or interval % 0.125 or window % interval or window > MOST_WINDOW:
        raise Refused(
            "ss_interval must be 1s or more in eighths of a second, and ss_dur a multiple of it, "
            "up to 1h"
        )
    name, limit, is_percent = job["steadystate"]
    return Criterion(
        name=name,
        limit=limit,
        is_percent=is_percent,
        metric=STEADY_METRICS[name.removesuffix("_slope")],
        window=window,
        rounds=round(window / interval),
        interval=interval,
        ramp=round((job["steadystate_ramp_time"] or 0) * 8) / 8,
        group=group,
        is_measurement=False,
    )


@dataclass
class ReportedJob:
    """What fio reports as one job."""

    job: Section
    group: int
    clones: int = 0
    names: list[str] = field(default_factory=list)  # in the plan
    options: dict[str, str] = field(default_factory=dict)  # as in fio, those of its last job


@dataclass
class Translation:
    stages: list[dict[str, Clone]] = field(default_factory=list)
    entries: list[ReportedJob] = field(default_factory=list)
    # Each log file, with the kind of figure and the clone of each of its parts.
    logs: dict[str, list[tuple[str, ReportedJob]]] = field(default_factory=dict)
    _placed: list[tuple[Section, int]] = field(default_factory=list)  # with each one's stage
    _rules: dict[str, Criterion | None] = field(default_factory=dict)  # by group
    _wall: int = 0  # the stage that the last stonewall opened
    _group: int = 0
    _clones: int = 0

    @property
    def plan(self) -> Plan:
        return Plan(self.stages)

    @property
    def jobs(self) -> dict[str, Clone]:
        return {name: block for stage in self.stages for name, block in stage.items()}

    def add(self, job: Section, clones: Sequence[Clone]) -> None:
        if self.stages and (job["stonewall"] or job["new_group"]):
            self._group += 1
        stage = self._stage_of(job)
        together = _together(job, clones)
        for index, clone in enumerate([together] if together else clones):
            label = job.name if together or len(clones) == 1 else f"{job.name}.{index}"
            group = f"group {self._group}" if job["group_reporting"] else f"clone {self._clones}"
            rule = self._criterion(job, group)
            name = self._place(stage, label, clone.replace(steady_rule=rule) if rule else clone)
            unit = ReportedJob(job, self._group, clone.threads, [name])
            self._clones += unit.clones
            self._add_logs(unit)
            if job["stats"]:
                self._report(unit)

    def _criterion(self, job: Section, group: str) -> Criterion | None:
        rule = criterion_of(job, group)
        if self._rules.setdefault(group, rule) != rule:
            raise Refused("the jobs of a reporting group need the same steadystate options")
        return rule

    def _stage_of(self, job: Section) -> dict[str, Clone]:
        if job["stonewall"]:
            self._wall = len(self.stages)
        number = max([self._wall, *(stage + 1 for stage in self._awaited(job))])
        self._placed.append((job, number))
        if number == len(self.stages):
            self.stages.append({})
        return self.stages[number]

    def _awaited(self, job: Section) -> list[int]:
        stages = [stage for other, stage in self._placed if other.name == job["wait_for"]]
        if job["wait_for"] and len(stages) != 1:
            raise Refused(f"wait_for={job['wait_for']} must name one earlier job; check the names")
        return stages

    def check_waits(self) -> None:
        """A stage waits for the whole stage before it, which must hold only the awaited job."""
        for job, stage in self._placed:
            before = {other.name for other, at in self._placed if at == stage - 1}
            walled = any(other["stonewall"] for other, at in self._placed if at == stage)
            if not walled and (others := before - {job["wait_for"]}):
                raise Refused(
                    f"job {job.name}: wait_for can't start it while {min(others)} runs on; "
                    "use stonewall, or startdelay"
                )

    def _report(self, unit: ReportedJob) -> None:
        in_group = self.entries and self.entries[-1].group == unit.group
        if not (unit.job["group_reporting"] and in_group):
            self.entries.append(ReportedJob(unit.job, unit.group))
        self.entries[-1].clones += unit.clones
        self.entries[-1].names += unit.names
        self.entries[-1].options = unit.job.typed

    def _add_logs(self, clone: ReportedJob) -> None:
        job = clone.job
        end = f".{self._clones}.log" if job["per_job_logs"] else ".log"
        if job["log_issue_time"] and not (job["log_offset"] and job["write_lat_log"] is not None):
            raise Refused("log_issue_time needs write_lat_log and log_offset=1; add them")
        if (job["runtime"] or 0) * 1000 > MAX_ROWS * (job["log_avg_msec"] or math.inf):
            raise Refused(f"a log has at most {MAX_ROWS:,} windows; raise log_avg_msec")
        for option, kinds in LOGS.items():
            if job[option] is None:
                continue
            for kind in kinds:
                path = f"{job[option] or job.name}_{kind}{end}"
                self.logs.setdefault(path, []).append((kind, clone))

    def _place(self, stage: dict[str, Clone], label: str, clone: Clone) -> str:
        name, count = label, 1
        while any(name in taken for taken in self.stages):
            count += 1
            name = f"{label}#{count}"
        stage[name] = clone
        return name


def translate(command: FioCommand) -> Translation:
    translation, files = Translation(), FileSizes()
    number = 0  # of the next job's first clone, among all clones
    for job in command.jobs:
        with refusals_about(f"job {job.name}"):
            clones = [clone_workload(job, i, number + i, files) for i in range(job["numjobs"])]
            translation.add(job, [_consented(command, clone) for clone in clones])
        number += job["numjobs"]
    translation.check_waits()
    for stage in translation.stages:
        _create_shared_files_first(stage)
    settle_readers(translation.stages, command.warnings.append)
    if "readonly" in command.switches:
        _check_read_only(translation.jobs)
    if "warnings-fatal" in command.switches and command.warnings:
        raise Refused(f"--warnings-fatal: {command.warnings[0]}")
    return translation


def _create_shared_files_first(stage: dict[str, Clone]) -> None:
    blocks = {name: block for name, block in stage.items() if isinstance(block, Block)}
    if not any(block.create_on_open for block in blocks.values()):
        return
    users = Counter(path for block in blocks.values() for path in map(os.path.abspath, block.paths))
    for name, block in blocks.items():
        if any(users[os.path.abspath(path)] > 1 for path in block.paths):
            stage[name] = block.replace(create_on_open=False)


def _consented(command: FioCommand, clone: Clone) -> Clone:
    accept = [*clone.accept, *command.switches.get("accept", ())]
    consent = "destroy-data" in command.switches
    if isinstance(clone, Block):
        return clone.replace(destroy_data=consent, accept=accept)
    named = clone.named._replace(destroy_data=consent) if clone.named else None
    return clone.replace(named=named, accept=accept)


def _together(job: Section, clones: Sequence[Clone]) -> Block | None:
    """Clones as the threads of one workload, if nothing needs them to be separate."""
    blocks = [clone for clone in clones if isinstance(clone, Block)]
    apart = not blocks or (job["exitall"] and blocks[0].has_io_limit)
    if apart or not job["group_reporting"] or any(job[log] is not None for log in LOGS):
        return None
    return _as_threads(blocks)


def _as_threads(clones: Sequence[Block]) -> Block | None:
    first, count = clones[0], len(clones)
    if count == 1:
        return first
    step = clones[1].offset - first.offset
    may_differ = {name: getattr(first, name) for name in ("path", "offset", "seed", "cpus")}
    alike = all(
        clone.offset == first.offset + index * step and clone.replace(**may_differ) == first
        for index, clone in enumerate(clones)
    )
    interleaved = [
        path for paths in zip(*(clone.paths for clone in clones), strict=True) for path in paths
    ]
    shared = all(clone.path == first.path for clone in clones)
    private = len(set(interleaved)) == len(interleaved) <= MAX_FILES
    # A later check must visit the blocks in the order that each clone's own seed gave.
    is_ordered = first.verify or first.data == "verifiable"
    if not alike or step < 0 or not (shared or private) or is_ordered or first.size is None:
        return None
    totals = {name: getattr(first, name) * count for name in _SUMMED if getattr(first, name)}
    return first.replace(
        path=first.path if shared else interleaved,
        file_per_thread=not shared,
        threads=count,
        offset_increment=step,
        **totals,
    )


def _check_read_only(blocks: dict[str, Clone]) -> None:
    for name, block in blocks.items():
        if not isinstance(block, Block) or block.changes_data or block.unlink:
            raise Refused(f"job {name} would change its files; leave out --readonly, or only read")
        for target in find_targets(block):
            if target.is_stored and admit(block, target).gaps:
                raise Refused(
                    f"job {name}: {target.path} would have to be laid out first; "
                    "leave out --readonly, or name a file that is written in full"
                )
