"""A command's jobs as a plan, and which of the plan's jobs make up each entry of the report."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations

from storbench.block.admission import admit
from storbench.block.target import find_targets
from storbench.block.values import MAX_FILES
from storbench.block.workload import Block
from storbench.dialects.fio.clones import clone_blocks
from storbench.dialects.fio.command import Command
from storbench.dialects.fio.files import Files
from storbench.dialects.fio.section import Section
from storbench.errors import Refused, refusing_os_errors
from storbench.plan import Plan

LOGS = {"write_bw_log": ["bw"], "write_iops_log": ["iops"], "write_lat_log": ["lat", "clat"]}


@dataclass
class Entry:
    """What fio reports as one job."""

    job: Section
    group: int
    clones: int = 0
    names: list[str] = field(default_factory=list)  # in the plan


@dataclass
class Translation:
    stages: list[dict[str, Block]] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    # Each log file, with the kind of figure and the clone of each of its parts.
    logs: dict[str, list[tuple[str, Entry]]] = field(default_factory=dict)

    @property
    def plan(self) -> Plan:
        return Plan(self.stages)

    @property
    def blocks(self) -> dict[str, Block]:
        return {name: block for stage in self.stages for name, block in stage.items()}

    def add(self, job: Section, clones: list[list[Block]]) -> None:
        starts_group = bool(job["stonewall"] or job["new_group"])
        group = self.entries[-1].group + starts_group if self.entries else 0
        if job["stonewall"] or not self.stages:
            self.stages.append({})
        together = _together(job, clones)
        for index, blocks in enumerate([together] if together else clones):
            label = job.name if together or len(clones) == 1 else f"{job.name}.{index}"
            unit = Entry(job, group, blocks[0].threads, [self._place(label, b) for b in blocks])
            if not (job["group_reporting"] and self.entries and self.entries[-1].group == group):
                self.entries.append(Entry(job, group))
            self.entries[-1].clones += unit.clones
            self.entries[-1].names += unit.names
            self._add_logs(unit)

    def _add_logs(self, clone: Entry) -> None:
        job, number = clone.job, sum(entry.clones for entry in self.entries)
        end = f".{number}.log" if job["per_job_logs"] else ".log"
        for option in (option for option in LOGS if job[option] is not None):
            if not job["log_avg_msec"]:
                raise Refused(f"{option} can't log each I/O; add log_avg_msec=1000")
            for kind in LOGS[option]:
                path = f"{job[option] or job.name}_{kind}{end}"
                self.logs.setdefault(path, []).append((kind, clone))

    def _place(self, label: str, block: Block) -> str:
        name, count, taken = label, 1, self.blocks
        while name in taken:
            name = f"{label}#{(count := count + 1)}"
        self.stages[-1][name] = block
        return name


def translate(command: Command) -> Translation:
    translation, files, number = Translation(), Files(), 0
    consent = {
        "destroy_data": "destroy-data" in command.switches,
        "accept": command.switches.get("accept", ()),
    }
    for job in command.jobs:
        try:
            clones = [clone_blocks(job, i, number + i, files) for i in range(job["numjobs"])]
            translation.add(job, [[b.replace(**consent) for b in blocks] for blocks in clones])
        except Refused as error:
            raise Refused(f"job {job.name}: {error}") from None
        number += job["numjobs"]
    _check_verified(translation.stages)
    if "readonly" in command.switches:
        _check_read_only(translation.blocks)
    if "warnings-fatal" in command.switches and command.warnings:
        raise Refused(f"--warnings-fatal: {command.warnings[0]}")
    return translation


def _together(job: Section, clones: list[list[Block]]) -> list[Block] | None:
    """Clones as the threads of one workload, if nothing needs them apart."""
    apart = job["exitall"] and clones[0][0].has_amount
    if apart or not job["group_reporting"] or any(job[log] is not None for log in LOGS):
        return None
    merged = [block for same in zip(*clones, strict=True) if (block := _as_threads(same))]
    return merged if len(merged) == len(clones[0]) else None


def _as_threads(clones: tuple[Block, ...]) -> Block | None:
    first, count = clones[0], len(clones)
    if count == 1:
        return first
    step = clones[1].offset - first.offset
    alike = all(
        clone.offset == first.offset + index * step
        and first
        == clone.replace(**{n: getattr(first, n) for n in ("path", "offset", "seed", "cpus")})
        for index, clone in enumerate(clones)
    )
    dealt = [
        path for paths in zip(*(clone.paths for clone in clones), strict=True) for path in paths
    ]
    shared = all(clone.path == first.path for clone in clones)
    private = len(set(dealt)) == len(dealt) <= MAX_FILES
    if not alike or step < 0 or not (shared or private) or first.verify or first.size is None:
        return None
    totals = {
        n: getattr(first, n) and getattr(first, n) * count
        for n in ("ops", "total_bytes", "max_rate")
    }
    return first.replace(
        path=first.path if shared else dealt,
        file_per_thread=not shared,
        threads=count,
        offset_increment=step,
        **totals,
    )


def _stretches(block: Block) -> Iterator[tuple[str, int, int]]:
    last = block.offset + (block.threads - 1) * block.offset_increment
    for path in block.paths:
        yield os.path.realpath(path), block.offset, last + (block.size or 2**63)


def _check_verified(stages: list[dict[str, Block]]) -> None:
    """A verifying workload owns its blocks, and one that only reads first writes them."""
    if not any(block.verify for stage in stages for block in stage.values()):
        return
    written: list[tuple[str, int, int]] = []
    for stage in stages:
        used = {name: list(_stretches(block)) for name, block in stage.items()}
        for name in (n for n, block in stage.items() if block.verify and block.read_share == 1):
            for path, start, end in used[name]:
                if not any(p == path and s <= start and end <= e for p, s, e in written):
                    raise Refused(
                        f"job {name}: verify in a job that only reads needs an earlier job that "
                        "writes the same blocks; use verify=0, or sb.verify on a saved result"
                    )
        writers = [name for name, block in stage.items() if block.changes_data]
        for one, other in combinations(writers, 2):
            if (stage[one].verify or stage[other].verify) and _overlap(used[one], used[other]):
                raise Refused(
                    f"jobs {one} and {other} write the same blocks at once, so they can't be "
                    "verified; part them with offset_increment or stonewall"
                )
        written += (stretch for name in writers for stretch in used[name])


def _overlap(one: list[tuple[str, int, int]], other: list[tuple[str, int, int]]) -> bool:
    spans = {path: (start, end) for path, start, end in one}
    return any(p in spans and spans[p][0] < end and start < spans[p][1] for p, start, end in other)


def _check_read_only(blocks: dict[str, Block]) -> None:
    for name, block in blocks.items():
        if block.changes_data or block.unlink:
            raise Refused(f"job {name} would change its files; leave out --readonly, or only read")
        with refusing_os_errors():
            for target in find_targets(block):
                if target.kind != "null" and admit(block, target).gaps:
                    raise Refused(
                        f"job {name}: {target.path} would have to be laid out first; "
                        "leave out --readonly, or name a file that is written in full"
                    )
