"""The driver of the block workload, and one run of it."""

import fcntl
import math
import os
from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from storbench.base.errors import Refused
from storbench.base.findings import finding
from storbench.base.forks import owned
from storbench.block import conflicts, in_use, layout, preflight
from storbench.block.conflicts import claim_for_verifying, claim_for_writing, ranges_of
from storbench.block.diskstats import DiskstatsSampler, Part, storage_of
from storbench.block.engine import (
    NOT_YET_CREATED,
    advice_for,
    batch_for,
    expected_bytes,
    new_key,
    open_flags,
    start_load,
    with_engine,
)
from storbench.block.findings import examine
from storbench.block.in_use import canonical_name, check_not_in_use
from storbench.block.marks import store_busy, writer_id
from storbench.block.ownership import Owner, claim_as_ours, owner_of, writing
from storbench.block.preflight import buffer_bytes, check_buffers
from storbench.block.regions import default_cursor, plan_regions
from storbench.block.safety import Needs, admit
from storbench.block.target import ScratchFiles, Target, find_targets, open_target
from storbench.block.verify import Written, fill_for_reader, read_back
from storbench.results.result import Result
from storbench.runner.context import RunContext
from storbench.runner.driver import Driver, Job
from storbench.runner.engine import EngineHandle
from storbench.workloads.block import SECTOR, Block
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

    def prepare(self, workload: Block, context: RunContext) -> ScratchFiles:
        return layout.prepare(workload, context)

    def start(self, workload: Block, context: RunContext) -> Job:
        return BlockJob(workload, context)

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
        self.unwritten: dict[str, int] = {}
        self.claims: list[int] = []
        self.key = new_key()
        self.verify_key = self.key if declared.verify else 0
        context.shared["buffers"] = context.shared.get("buffers", 0) + buffer_bytes(self.workload)
        check_buffers(context.shared["buffers"])
        if declared.changes_data:
            check_not_in_use(t.path for t in self.targets if t.kind in ("file", "device"))
        self.files = [(target.path, self._open(target)) for target in self.targets]
        self.paths = [os.path.abspath(t.path) for t in self.targets]  # the caller may chdir
        # For `verify`, which must know what later jobs did to the blocks of earlier ones.
        stored = (t for t in self.targets if declared.changes_data and t.is_stored)
        self.changes = [[canonical_name(t.path), t.start, t.end] for t in stored]
        self.sampler: DiskstatsSampler = context.shared.setdefault(
            DiskstatsSampler, DiskstatsSampler()
        )
        places = [self.sampler.locate(path, file) for path, file in self.files]
        self.regions = plan_regions(self.workload, self.targets)
        self.workload = self.workload.replace(batch=batch_for(self.workload, self.regions))
        if declared.verify and not declared.writes:
            self.regions = fill_for_reader(
                self.workload, self.files, self.regions, self.verify_key, context
            )
        self.expected_bytes = expected_bytes(self.regions)
        if self.expected_bytes and declared.trims and declared.writes:
            self.expected_bytes *= 2
        self.expected_ops = declared.ops
        load = start_load(self.workload, self.files, self.regions, self.verify_key, self.claims)
        super().__init__(self.workload, load)
        if declared.create_on_open or declared.unlink_each_pass:
            context.callback(self._mark_created)  # however the run ends
        self.part = Part(self.workload, load, self.regions, places, self.unwritten)
        self.sampler.parts.append(self.part)

    def _open(self, target: Target) -> int:
        workload = self.workload
        self.context.check_interrupt()
        if not target.is_stored:
            return self._hold(open_target(os.devnull, os.O_RDWR))
        if workload.create_on_open or workload.unlink_each_pass:
            self._reserve_name(target)
        if target.kind == "missing" and workload.create_on_open:
            return NOT_YET_CREATED
        file = self._hold(open_target(target.path, open_flags(workload)))
        # Judged again, and after opening: the file may have changed since it was prepared.
        needs = admit(workload, target, self.context)
        if not os.path.samestat(os.fstat(file), os.stat(target.path)):
            raise Refused(f"{target.path} was replaced while it was being opened; run again")
        if workload.changes_data or workload.verify:
            self._claim_blocks(file, target)
        if workload.changes_data and (needs.ours or needs.adopted):
            self._mark(file, target, needs)
        if workload.changes_data and target.kind == "device":
            claim = in_use.claim(target.path, workload.host, self.context.shared)
            self.claims += self.context.enter_context(claim)
        if unwritten := needs.unwritten or (workload.reads and sum(map(len, needs.gaps))):
            self.unwritten[target.path] = int(unwritten)
        self._advise(file, target)
        if workload.pre_read:
            self._read_into_cache(file, target)
        return file

    def _reserve_name(self, target: Target) -> None:
        creators = self.context.shared.setdefault("creators", {})
        if creators.setdefault(os.path.abspath(target.path), self) is not self:
            raise Refused(f"two jobs would create {target.path} at once; give each its own files")

    def _read_into_cache(self, file: int, target: Target) -> None:
        buffer = bytearray(2**20)
        with self.context.progress.task(
            f"reading {target.path} into the page cache", target.end - target.start
        ) as task:
            for offset in range(target.start, target.end, len(buffer)):
                self.context.check_interrupt()
                os.preadv(file, [memoryview(buffer)[: target.end - offset]], offset)
                task.update(offset - target.start)

    def _hold(self, file: int) -> int:
        return self.context.enter_context(owned(file))

    def _reopen(self, file: int, flags: int) -> int:
        """For locks: io_uring keeps its own files, with their locks, a while after a kill."""
        return self._hold(open_target(f"/proc/self/fd/{file}", flags))

    def _claim_blocks(self, file: int, target: Target) -> None:
        """Against other runs. A stage's jobs were checked together, and share one descriptor."""
        status, workload = os.fstat(file), self.workload
        name = "claims", status.st_dev, status.st_ino
        if name not in self.context.shared:
            self.context.shared[name] = self._reopen(file, os.O_RDONLY)
        if workload.changes_data:
            claim_for_writing(self.context.shared[name], target.path, ranges_of(workload, target))
        if workload.verify:
            claim_for_verifying(self.context.shared[name], target.path, ranges_of(workload, target))

    def _mark(self, file: int, target: Target, needs: Needs) -> None:
        own, stamped = self._reopen(file, os.O_RDWR), needs.ours and _keeps_stamps(self.workload)
        mark = self.context.enter_context(
            writing(own, self.context.cancellation.stuck, target.end, stamped)
        )
        mark.writer = writer_id(self.key)
        if _writes_zeros(self.workload):  # which must not be taken for unwritten blocks
            mark.add_complete(range(target.start, target.end))
        if self.workload.trims:
            mark.complete = range(0)
            store_busy(own, mark)

    @cached_property
    def _outcomes(self) -> list[tuple[int, ...]]:
        """Of each region: its thread, its file, the blocks written, and any new inode."""
        numbers = iter(array("Q", self.load.run.collect()))
        return list(zip(numbers, numbers, numbers, numbers, strict=True))

    def _mark_created(self) -> None:
        """Only now, since a mark that the engine set would count against the storage."""
        for _, index, _, inode in self._outcomes:
            with suppress(OSError), owned(open_target(self.paths[index], os.O_RDWR)) as file:
                status = os.fstat(file)
                if status.st_ino == inode and status.st_size <= self.targets[index].end:
                    claim_as_ours(file, _keeps_stamps(self.workload), writer_id(self.key))

    def _advise(self, file: int, target: Target) -> None:
        if self.workload.drop_cache:
            os.posix_fadvise(file, target.start, target.end - target.start, os.POSIX_FADV_DONTNEED)
        with suppress(PermissionError):  # only a file's owner may spare each read this check
            fcntl.fcntl(file, fcntl.F_SETFL, fcntl.fcntl(file, fcntl.F_GETFL) | os.O_NOATIME)
        os.posix_fadvise(file, 0, 0, advice_for(self.workload))

    def begin(self) -> None:
        self.sampler.begin()

    def so_far(self, result: Result) -> Result:
        stats = self.sampler.stats_so_far(self.part)
        return replace(result, details={**result.details, "disk_stats": stats})

    def shares_storage_with(self, path: str) -> bool:
        return any(own.is_shared_with(storage_of(path)) for own in self.part.storages)

    def finish(self, result: Result) -> Result:
        if result.details["abandoned"]:
            self.context.cancellation.stuck.set()
        result = examine(result, self.sampler.evidence(self.part))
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


def _keeps_stamps(workload: Block) -> bool:
    """A write that starts or ends within a sector may split its stamp."""
    steps = (workload.offset_increment, workload.start_increment, workload.stride, workload.align)
    edges = (*workload.sizes, workload.offset, *steps)
    is_stamped = workload.data in ("random", "verifiable") and not workload.dedupe_percent
    return is_stamped and not any(edge % SECTOR for edge in edges if edge)


def _writes_zeros(workload: Block) -> bool:
    data = workload.data
    return data == "zeros" or (isinstance(data, bytes) and (not any(data) or bytes(SECTOR) in data))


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
