"""The driver of the block workload, and one run of it."""

import fcntl
import math
import os
from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from storbench.base.errors import Refused
from storbench.base.forks import owned
from storbench.block import conflicts, in_use, layout, preflight
from storbench.block.conflicts import claim_for_verifying, claim_for_writing, ranges_of
from storbench.block.diskstats import DiskstatsSampler, Part, storage_of
from storbench.block.engine import expected_bytes, start_load, with_engine
from storbench.block.findings import examine
from storbench.block.in_use import canonical_name, check_not_in_use
from storbench.block.marks import writer_id
from storbench.block.ownership import Owner, owner_of, writing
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

_WRITE_THROUGH = {None: 0, "sync": os.O_SYNC, "dsync": os.O_DSYNC}
_ADVICE = {
    "none": os.POSIX_FADV_NORMAL,
    "random": os.POSIX_FADV_RANDOM,
    "sequential": os.POSIX_FADV_SEQUENTIAL,
}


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
        syncs = workload.end_fsync or (workload.writes and (workload.fsync or workload.fdatasync))
        timings = [f"{op}.service" for op in ops if workload.rate]
        return [*ops, "sync", *timings] if syncs else [*ops, *timings]

    def for_host(self, workload: Block, host: Host) -> Block:
        return super().for_host(workload, host).replace(**own_options(workload, host))

    def smoke_options(self, workload: Block) -> dict[str, Any]:
        """A named file of no stated size is left alone: a small one would mislead later runs."""
        if workload.size is None and not all(map(os.path.isdir, workload.paths)):
            return {}
        row = max(*workload.sizes, workload.stride or 0, workload.align or 0) * workload.threads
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
        self.workload = _resolved(declared, self.targets, context.until_stopped)
        self.unwritten: dict[str, int] = {}
        self.claims: list[int] = []
        self.key = int.from_bytes(os.urandom(6)) | 1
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
        if declared.verify and not declared.writes:
            self.regions = fill_for_reader(
                self.workload, self.files, self.regions, self.verify_key, context
            )
        self.expected_bytes = expected_bytes(self.regions)
        self.expected_ops = declared.ops
        load = start_load(self.workload, self.files, self.regions, self.verify_key, self.claims)
        super().__init__(self.workload, load)
        self.part = Part(self.workload, load, self.regions, places, self.unwritten)
        self.sampler.parts.append(self.part)

    def _open(self, target: Target) -> int:
        workload = self.workload
        self.context.check_interrupt()
        if not target.is_stored:
            return self._hold(open_target(os.devnull, os.O_RDWR))
        flags = os.O_RDWR if workload.changes_data else os.O_RDONLY
        flags |= _WRITE_THROUGH[workload.write_through] | (os.O_DIRECT if workload.direct else 0)
        file = self._hold(open_target(target.path, flags))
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
        return file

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

    def _advise(self, file: int, target: Target) -> None:
        if self.workload.drop_cache:
            os.posix_fadvise(file, target.start, target.end - target.start, os.POSIX_FADV_DONTNEED)
        with suppress(PermissionError):  # only a file's owner may spare each read this check
            fcntl.fcntl(file, fcntl.F_SETFL, fcntl.fcntl(file, fcntl.F_GETFL) | os.O_NOATIME)
        # Read-ahead would turn a buffered random read into larger ones.
        hint = self.workload.cache_hint or ("random" if self.workload.is_random else "sequential")
        os.posix_fadvise(file, 0, 0, _ADVICE[hint])

    def begin(self) -> None:
        self.sampler.begin()

    def shares_storage_with(self, path: str) -> bool:
        return any(own.is_shared_with(storage_of(path)) for own in self.part.storages)

    def finish(self, result: Result) -> Result:
        if result.details["abandoned"]:
            self.context.cancellation.stuck.set()
        result = examine(result, self.sampler.evidence(self.part))
        if self.changes and not self.workload.layout_only:
            result = replace(result, details={**result.details, "changed": self.changes})
        if result.details["abandoned"] or ("write" in result and result["write"].errors):
            return result  # no one knows what the blocks hold
        return self._verified(result) if self.verify_key and self.changes else result

    def _verified(self, result: Result) -> Result:
        rows = array("Q", self.load.run.collect())
        counts = {(rows[i], rows[i + 1]): rows[i + 2] for i in range(0, len(rows), 3)}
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
    return workload.data == "random" and not any(edge % SECTOR for edge in edges if edge)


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
        if (needed := max(target.end, workload.file_size or 0)) > target.size:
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
