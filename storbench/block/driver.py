"""The driver of the block workload, and one run of it."""

import fcntl
import math
import os
import threading
from array import array
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from storbench import _engine
from storbench.base.errors import Refused
from storbench.base.findings import finding
from storbench.base.forks import owned
from storbench.block.findings import (
    JobOnDisks,
    PlacedFile,
    StageJobs,
    examine,
    without_own_counters,
)
from storbench.block.verify import Written, fill_for_reader, read_back
from storbench.linux.storage import canonical_name, storage_of
from storbench.local import in_use, layout, preflight
from storbench.local.block_engine import (
    NO_DESCRIPTOR,
    advice_for,
    expected_bytes,
    new_key,
    open_flags,
    start_load,
    with_engine,
)
from storbench.local.caches import DataTransfer, Timing, time_singly
from storbench.local.held import Held, holding, plain_names, route_to
from storbench.local.in_use import check_not_in_use
from storbench.local.marks import Mark, store_busy, writer_id
from storbench.local.ownership import Owner, owner_of, settle, vouching, writing
from storbench.local.preflight import MOST_HELD, buffer_bytes, check_buffers
from storbench.local.regions import (
    check_at_once,
    claim_for_verifying,
    claim_for_writing,
    default_cursor,
    plan_regions,
    ranges_of,
)
from storbench.local.target import Needs, Target, admit, find_targets, open_target, paths_of
from storbench.local.traffic import Meter
from storbench.results.result import Result
from storbench.runner.context import RunContext
from storbench.runner.driver import Driver, Job, probe
from storbench.runner.engine import EngineHandle
from storbench.workloads.block import Block
from storbench.workloads.block_options import SECTOR
from storbench.workloads.workload import Host

SMOKE_SIZE = 32 * 2**20
_SHARE_UNIT = 4096  # of the hosts' ranges; not the page size, on which they may differ
_SPOTS = 64  # sectors that are sampled for storbench's stamps


class _StageResources:
    """What the block jobs of one stage share."""

    def __init__(self) -> None:
        self.buffer_bytes = 0
        self.creators: dict[str, Opened] = {}  # which job makes each new file, by its real path
        self.claimed_devices: dict[int, list[int]] = {}  # descriptors, by device number
        self.locked_files: dict[tuple[int, int], int] = {}  # descriptors, by device and inode


class BlockDriver(Driver[Block]):
    def check(self, workload: Block) -> None:
        super().check(workload)
        preflight.check(workload)

    def check_plan(self, workloads: Sequence[Block]) -> None:
        preflight.check_together(workloads)

    def check_stage(self, jobs: Mapping[str, Block]) -> None:
        check_at_once(jobs)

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
        resources = context.shared.get(_StageResources)
        resources.buffer_bytes += buffer_bytes(self.workload)
        check_buffers(resources.buffer_bytes)
        if declared.changes_data:
            check_not_in_use(t.route for t in self.targets if t.kind in ("file", "device"))
        self.meter = context.shared.get(Meter)
        self.stage = context.shared.get(StageJobs, self.meter.sampler)
        self.opened = Opened(self.workload, self.key, self.stage, context)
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
        context.callback(self._note_inodes)
        self.part = JobOnDisks(
            self.workload, load, self.regions, self.opened.places, self.opened.unwritten
        )
        self.stage.parts.append(self.part)

    @cached_property
    def _outcomes(self) -> list[tuple[int, ...]]:
        """Of each region: its thread, its file, the blocks written, and the inode that it had."""
        numbers = iter(array("Q", self.load.run.collect()))
        return list(zip(numbers, numbers, numbers, numbers, strict=True))

    def _note_inodes(self) -> None:
        self.opened.note_inodes({file: inode for _, file, _, inode in self._outcomes})

    def begin(self) -> None:
        self.meter.begin()

    def so_far(self, result: Result) -> Result:
        result, stats = without_own_counters(result), self.stage.stats_so_far(self.part)
        return replace(result, details={**result.details, "disk_stats": stats})

    def shares_storage_with(self, path: str) -> bool:
        return any(own.is_shared_with(storage_of(path)) for own in self.part.storages)

    def finish(self, result: Result) -> Result:
        if result.details["abandoned"]:
            self.context.cancellation.stuck.set()
        evidence = self.stage.evidence(self.part)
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

    def _time_singly(self, result: Result, transfer: DataTransfer) -> Timing | None:
        """For a job whose I/Os waited for each other, or for a server that slept in between."""
        job, region = self.workload, self.regions[0]
        _, file = self.opened.files[region.file]
        is_single = job.threads * (job.queue_depth or 1) == 1 and not job.is_paced
        if is_single or file == NO_DESCRIPTOR or result.status != "complete" or result.errors:
            return None
        step = job.sizes[0]
        offsets = range(region.start, region.start + region.length - step + 1, step)
        timing = partial(
            time_singly, file, offsets, min(step, os.sysconf("SC_PAGE_SIZE")), transfer
        )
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
    unit = math.lcm(_SHARE_UNIT, workload.sizes[-1], workload.align or 1)
    size = length // host.among // unit * unit
    if not size:
        raise Refused(
            f"{length:,} bytes of {targets[0].path} do not give {host.among} hosts {unit:,} each; "
            "use a larger `size` or a smaller block_size"
        )
    return {"offset": workload.offset + host.number * size, "size": size}


# Opening a job's targets: each is judged again, claimed, marked and made ready


class Opened:
    """A job's targets, open until the run ends.

    Under open_files a job may have more files than a process can hold. Those are closed at once,
    and the ones that are ours stay marked as busy until the run ends.
    """

    def __init__(self, workload: Block, key: int, stage: StageJobs, context: RunContext) -> None:
        self._workload, self._key, self._stage, self._context = workload, key, stage, context
        self._is_brief = bool(workload.open_files) and not _must_hold(workload)
        self._unsettled: dict[int, tuple[str, Mark]] = {}
        self.files: list[tuple[str, int]] = []
        self.inodes: list[int] = []  # 0 for a file that the engine creates
        self.places: list[PlacedFile] = []
        self.claims: list[int] = []
        self.unwritten: dict[str, int] = {}

    def add(self, target: Target) -> None:
        self._context.check_interrupt()
        creates = self._workload.create_on_open and target.kind == "missing"
        if creates or self._workload.unlink_each_pass:
            self._reserve_name(target)
        with ExitStack() as briefly:
            held = briefly if self._is_brief else self._context
            file = NO_DESCRIPTOR if creates else self._open(target, held)
            place = self._stage.locate(target.route, file)
            self.places.append(place._replace(path=target.path))
            self.inodes.append(0 if creates else os.fstat(file).st_ino)
        if creates or self._workload.unlink_each_pass:
            new = Mark(
                target.end, stamped=_keeps_stamps(self._workload), writer=writer_id(self._key)
            )
            self._unsettled[len(self.files)] = target.route, new
        self.files.append((target.path, NO_DESCRIPTOR if self._is_brief else file))

    def note_inodes(self, inodes: Mapping[int, int]) -> None:
        """By file, as the engine left them: 0 if it made none, or the name is another's by now."""
        self.inodes = [inodes.get(index, inode) for index, inode in enumerate(self.inodes)]

    def settle_marks(self) -> None:
        """Only now, since marks that the engine set would count against the storage."""
        if self._context.cancellation.stuck.is_set():
            return
        for index, (path, mark) in self._unsettled.items():
            with suppress(OSError), owned(open_target(path, os.O_RDWR)) as file:
                if os.fstat(file).st_ino in self.inodes[index : index + 1]:
                    settle(file, mark)

    def _reserve_name(self, target: Target) -> None:
        creators = self._context.shared.get(_StageResources).creators
        if creators.setdefault(os.path.realpath(target.route), self) is not self:
            raise Refused(f"two jobs would create {target.path} at once; give each its own files")

    def _open(self, target: Target, held: ExitStack) -> int:
        workload, context = self._workload, self._context
        if not target.is_stored:
            return held.enter_context(owned(open_target(os.devnull, os.O_RDWR)))
        file = held.enter_context(owned(open_target(target.route, open_flags(workload))))
        # Judged again, as it is open: the file may have changed since it was prepared.
        needs = admit(workload, target._replace(route=route_to(file)), context)
        if workload.changes_data or workload.verify:
            self._claim_blocks(file, target, held)
        if workload.changes_data and (needs.ours or needs.adopted):
            self._mark(_reopen(file, os.O_RDWR, held), target, needs, held)
        if workload.changes_data and target.kind == "device":
            claimed = context.shared.get(_StageResources).claimed_devices
            self.claims += held.enter_context(in_use.claim(target.path, workload.host, claimed))
        gaps_to_read = sum(map(len, needs.gaps)) if workload.reads else 0
        if unwritten := needs.unwritten or gaps_to_read:
            self.unwritten[target.path] = unwritten
        if workload.verify_only and workload.data == "random":
            _check_written_here(target)
        self._advise(file, target)
        if workload.pre_read:
            self._read_into_cache(file, target)
        return file

    def _claim_blocks(self, file: int, target: Target, held: ExitStack) -> None:
        """Against other runs. A stage's jobs were checked together, and share one descriptor."""
        status, workload = os.fstat(file), self._workload
        shared = {} if self._is_brief else self._context.shared.get(_StageResources).locked_files
        name = (status.st_dev, status.st_ino)
        if name not in shared:
            shared[name] = _reopen(file, os.O_RDONLY, held)
        if workload.changes_data:
            claim_for_writing(shared[name], target.path, ranges_of(workload, target))
        if workload.verify:
            claim_for_verifying(shared[name], target.path, ranges_of(workload, target))

    def _mark(self, file: int, target: Target, needs: Needs, held: ExitStack) -> None:
        workload, stays_busy = self._workload, self._context.cancellation.stuck
        if self._is_brief:
            stays_busy = threading.Event()
            stays_busy.set()
            self._context.enter_context(vouching(os.fstat(file)))
        stamped = needs.ours and _keeps_stamps(workload)
        mark = held.enter_context(writing(file, stays_busy, target.end, stamped))
        mark.writer = writer_id(self._key)
        if _writes_zeros(workload):  # which must not be taken for unwritten blocks
            mark.add_complete(range(target.start, target.end))
        if workload.trims:
            mark.complete = range(0)
            store_busy(file, mark)
        if self._is_brief:
            self._unsettled[len(self.files)] = target.route, mark

    def _advise(self, file: int, target: Target) -> None:
        if self._workload.drop_cache:
            os.posix_fadvise(file, target.start, target.end - target.start, os.POSIX_FADV_DONTNEED)
        if self._is_brief:
            return  # the rest lasts only as long as the descriptor
        with suppress(PermissionError):  # only a file's owner may spare each read this check
            fcntl.fcntl(file, fcntl.F_SETFL, fcntl.fcntl(file, fcntl.F_GETFL) | os.O_NOATIME)
        os.posix_fadvise(file, 0, 0, advice_for(self._workload))

    def _read_into_cache(self, file: int, target: Target) -> None:
        buffer, label = bytearray(2**20), f"reading {target.path} into the page cache"
        with self._context.progress.task(label, target.end - target.start) as task:
            for offset in range(target.start, target.end, len(buffer)):
                self._context.check_interrupt()
                os.preadv(file, [memoryview(buffer)[: target.end - offset]], offset)
                task.update(offset - target.start)


def _must_hold(workload: Block) -> bool:
    """Only an open file tells other runs which blocks are being written or verified."""
    is_few = (workload.files or len(workload.paths)) <= MOST_HELD
    return is_few and not workload.unlink_each_pass


def _reopen(file: int, flags: int, held: ExitStack) -> int:
    """For locks: io_uring keeps its own files, with their locks, a while after a kill."""
    return held.enter_context(owned(open_target(route_to(file), flags)))


def _check_written_here(target: Target) -> None:
    """Another program's data is not corrupt, and must not be called so."""
    step = max(1, (target.end - target.start) // SECTOR // _SPOTS) * SECTOR
    with open(target.route, "rb", buffering=0) as file:
        spots = range(target.start - target.start % SECTOR, target.end, step)
        counts = [_engine.count_stamps(os.pread(file.fileno(), SECTOR, at), at) for at in spots]
    if all(other for _, _, other in counts):
        raise Refused(
            f"{target.path} holds no data that storbench wrote, and it can't check another "
            "program's headers; write it with `verify` first, or give the `data` to expect"
        )


def _keeps_stamps(workload: Block) -> bool:
    """A write that starts or ends within a sector may split its stamp."""
    steps = (workload.offset_increment, workload.start_increment, workload.stride, workload.align)
    edges = (*workload.sizes, workload.offset, *steps)
    is_stamped = workload.data in ("random", "verifiable") and not workload.dedupe_percent
    return is_stamped and not any(edge % SECTOR for edge in edges if edge)


def _writes_zeros(workload: Block) -> bool:
    data = workload.data
    return data == "zeros" or (isinstance(data, bytes) and (not any(data) or bytes(SECTOR) in data))
