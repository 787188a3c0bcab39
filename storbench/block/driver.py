"""The driver of the block workload, and one run of it."""

import math
import os
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from storbench.base.errors import Refused
from storbench.base.findings import finding
from storbench.block import conflicts, layout, preflight
from storbench.block.caches import Timing, Transfer, time_singly
from storbench.block.diskstats import Part, storage_of
from storbench.block.engine import (
    NO_DESCRIPTOR,
    expected_bytes,
    new_key,
    start_load,
    with_engine,
)
from storbench.block.findings import examine, without_own_counters
from storbench.block.held import Held, holding, plain_names
from storbench.block.in_use import canonical_name, check_not_in_use
from storbench.block.opening import Opened
from storbench.block.ownership import Owner, owner_of
from storbench.block.preflight import buffer_bytes, check_buffers
from storbench.block.regions import default_cursor, plan_regions
from storbench.block.target import Target, find_targets, paths_of
from storbench.block.traffic import Meter
from storbench.block.verify import Written, fill_for_reader, read_back
from storbench.results.result import Result
from storbench.runner.context import RunContext
from storbench.runner.driver import Driver, Job, probe
from storbench.runner.engine import EngineHandle
from storbench.workloads.block import Block
from storbench.workloads.workload import Host

SMOKE_SIZE = 32 * 2**20


class BlockDriver(Driver[Block]):
    def check(self, workload: Block) -> None:
        super().check(workload)
        preflight.check(workload)

    def check_plan(self, workloads: Sequence[Block]) -> None:
        preflight.check_together(workloads)

    def check_stage(self, jobs: Mapping[str, Block]) -> None:
        conflicts.check_at_once(jobs)

    def hold(self, workload: Block, context: RunContext) -> Held:
        paths = paths_of(workload) if workload.uses_storage else ()
        return holding(workload.prepared, paths, context)

    def prepare(self, workload: Block, context: RunContext) -> Held:
        held = self.hold(workload, context)
        if workload.uses_storage:
            with layout.undoing(context) as undo:
                layout.prepare(workload.replace(prepared=held), context, undo)
        return held

    @plain_names()
    def start(self, workload: Block, context: RunContext) -> Job:
        return BlockJob(workload.replace(prepared=self.hold(workload, context)), context)

    def series(self, workload: Block) -> list[str]:
        ops = ["read", "write"] if workload.verify_backlog else list(workload.mix)
        syncs = (
            workload.end_fsync
            or workload.fsync_on_close
            or (workload.writes and (workload.fsync or workload.fdatasync))
        )
        timings = [f"{op}.service" for op in ops if workload.rate]
        return [*ops, "sync", *timings] if syncs else [*ops, *timings]

    def for_host(self, workload: Block, host: Host) -> Block:
        return super().for_host(workload, host).replace(**own_options(workload, host))

    def smoke_options(self, workload: Block) -> dict[str, Any]:
        """A named file of no stated size is left alone: a small one would mislead later runs."""
        if workload.size is None and not all(map(os.path.isdir, workload.paths)):
            return {}
        if isinstance(workload.file_size, str):
            return {}
        row = (
            max(*workload.sizes, abs(workload.stride or 0), workload.align or 0) * workload.threads
        )
        size = math.ceil(SMOKE_SIZE / row) * row
        if workload.start_increment or (workload.size or workload.file_size or math.inf) <= size:
            return {}
        return {"size": size, "file_size": None}

    def hanging_path(self, workload: Block) -> str:
        first, *others = workload.paths
        return f"{first} or another target" if others else first


class BlockJob(Job):
    workload: Block
    load: EngineHandle

    def __init__(self, declared: Block, context: RunContext) -> None:
        self.context = context
        self.targets = find_targets(declared)
        self.asked_depth = declared.queue_depth or 1
        self.workload = _resolved(declared, self.targets, context.until_stopped)
        self.key = new_key()
        self.verify_key = self.key if declared.verify else 0
        context.shared["buffers"] = context.shared.get("buffers", 0) + buffer_bytes(self.workload)
        check_buffers(context.shared["buffers"])
        if declared.changes_data:
            check_not_in_use(t.route for t in self.targets if t.kind in ("file", "device"))
        self.meter = Meter.of(context)
        self.sampler = self.meter.sampler
        self.opened = Opened(self.workload, self.key, self.sampler, context)
        context.callback(self.opened.settle_marks)  # however the run ends
        for target in self.targets:
            self.opened.add(target)
        files = self.opened.files
        places = zip(self.targets, self.opened.places, strict=True)
        self.route = self.meter.route(
            (t.path, t.route, at.storage) for t, at in places if t.is_stored
        )
        self.paths = [Held.of(declared.prepared).absolute(t.path) for t in self.targets]
        # For `verify`, which must know what later jobs did to the blocks of earlier ones.
        stored = (t for t in self.targets if declared.changes_data and t.is_stored)
        self.changes = [[canonical_name(t.route), t.start, t.end] for t in stored]
        self.regions = plan_regions(self.workload, self.targets)
        if declared.verify and not declared.writes:
            self.regions = fill_for_reader(
                self.workload, files, self.opened.inodes, self.regions, self.verify_key, context
            )
        self.expected_bytes = expected_bytes(self.regions)
        if self.expected_bytes and declared.trims and declared.writes:
            self.expected_bytes *= 2
        self.expected_ops = declared.ops
        load = start_load(
            self.workload,
            files,
            self.regions,
            self.verify_key,
            self.opened.claims,
            self.opened.inodes,
        )
        super().__init__(self.workload, load)
        context.callback(
            lambda: self.opened.note_inodes({row[1]: row[3] for row in self._outcomes})
        )
        self.part = Part(
            self.workload, load, self.regions, self.opened.places, self.opened.unwritten
        )
        self.sampler.parts.append(self.part)

    @cached_property
    def _outcomes(self) -> list[tuple[int, ...]]:
        """Of each region: its thread, its file, the blocks written, and the inode that it had."""
        numbers = iter(array("Q", self.load.run.collect()))
        return list(zip(numbers, numbers, numbers, numbers, strict=True))

    def begin(self) -> None:
        self.meter.begin()

    def so_far(self, result: Result) -> Result:
        result, stats = without_own_counters(result), self.sampler.stats_so_far(self.part)
        return replace(result, details={**result.details, "disk_stats": stats})

    def shares_storage_with(self, path: str) -> bool:
        return any(own.is_shared_with(storage_of(path)) for own in self.part.storages)

    def finish(self, result: Result) -> Result:
        if result.details["abandoned"]:
            self.context.cancellation.stuck.set()
        evidence = self.sampler.evidence(self.part)
        result = examine(result, evidence, self.route, partial(self._time_singly, result))
        if self.workload.trims and self.asked_depth > 1:
            message = (
                "A trim is a blocking call, so each thread had one I/O in flight, not "
                f"{self.asked_depth}. Use more threads."
            )
            result = result.with_findings([finding("depth-not-reached", message)])
        if self.changes and not self.workload.layout_only:
            result = replace(result, details={**result.details, "changed": self.changes})
        if result.details["abandoned"] or ("write" in result and result["write"].errors):
            return result  # no one knows what the blocks hold
        return self._verified(result) if self.verify_key and self.changes else result

    def _time_singly(self, result: Result, transfer: Transfer) -> Timing | None:
        """For a job whose I/Os waited for each other, or for a server that slept in between."""
        job, region = self.workload, self.regions[0]
        _, file = self.opened.files[region.file]
        is_single = job.threads * (job.queue_depth or 1) == 1 and not job.is_paced
        if is_single or file == NO_DESCRIPTOR or result.status != "complete" or result.errors:
            return None
        step = job.sizes[0]
        offsets = range(region.start, region.start + region.length - step + 1, step)
        timing = partial(time_singly, file, offsets, min(step, _PAGE), transfer)
        return probe(job, timing, self.context)

    def _verified(self, result: Result) -> Result:
        counts = {(thread, file): count for thread, file, count, _ in self._outcomes}
        written = Written(
            self.verify_key,
            self.paths,
            [r._replace(written=counts.get((r.thread, r.file), r.written)) for r in self.regions],
        )
        result = replace(result, details={**result.details, "written": written.to_json()})
        if result.status != "complete" or not self.workload.writes:
            return result
        return read_back(result, self.workload, written, self.context)


def _resolved(declared: Block, targets: list[Target], until_stopped: bool) -> Block:
    lengths = {target.length for target in targets}
    return with_engine(declared.with_timing(until_stopped)).replace(
        size=lengths.pop() if len(lengths) == 1 else None,
        read_percent=declared.mix.get("read", 0) * 100 if declared.pattern.endswith("rw") else None,
        cursor=declared.cursor or (None if declared.verify else default_cursor(declared)),
    )


_PAGE = 4096


def own_options(workload: Block, host: Host) -> dict[str, Any]:
    """A file that storbench makes is made for each host; any other target is divided."""
    targets = [target for target in find_targets(workload) if target.is_named]
    given = [target for target in targets if _is_given(target)]
    if not targets:
        return {}
    if not given:
        directories = {
            target.path for target in find_targets(workload) if target.kind == "directory"
        }
        paths = [p if p in directories else f"{p}.host{host.number}" for p in workload.paths]
        return {"path": paths}
    if made := [target for target in targets if target not in given]:
        raise Refused(
            f"hosts would divide {given[0].path} but each make their own {made[0].path}; "
            "give these to separate jobs"
        )
    return _own_range(workload, given, host) if host.among > 1 else {}


def _is_given(target: Target) -> bool:
    if target.kind != "file":
        return target.kind == "device"
    with open(target.path, "rb", buffering=0) as file:
        return owner_of(file.fileno()) is Owner.FOREIGN


def _own_range(workload: Block, targets: list[Target], host: Host) -> dict[str, Any]:
    """A part of the range that was asked for: consent to destroy data covers nothing more."""
    for target in targets:
        if (needed := max(target.end, target.file_size)) > target.size:
            raise Refused(
                f"{target.path} has {target.size:,} bytes where the hosts together need "
                f"{needed:,}; use a smaller `size` or `offset`, or a new file name"
            )
    length = min(target.length for target in targets)
    if workload.changes_data and workload.threads > 1 and 0 < workload.offset_increment < length:
        raise Refused("hosts need ranges that don't overlap; raise offset_increment to `size`")
    unit = math.lcm(_PAGE, workload.sizes[-1], workload.align or 1)
    size = length // host.among // unit * unit
    if not size:
        raise Refused(
            f"{length:,} bytes of {targets[0].path} do not give {host.among} hosts {unit:,} each; "
            "use a larger `size` or a smaller block_size"
        )
    return {"offset": workload.offset + host.number * size, "size": size}
