"""One run of a block workload: its open files, and what is added to its result."""

import fcntl
import os
from array import array
from contextlib import suppress
from dataclasses import replace

from storbench.block import device
from storbench.block.admission import Needs, admit
from storbench.block.backing import canonical_name, check_not_backing
from storbench.block.clashes import claim_for_verifying, claim_for_writing, ranges_of
from storbench.block.engines import with_engine
from storbench.block.evidence import Part, Witness
from storbench.block.findings import examine
from storbench.block.load import expected_bytes, start_load
from storbench.block.marks import writer_id
from storbench.block.ownership import writing
from storbench.block.regions import default_cursor, plan_regions
from storbench.block.resources import buffer_bytes, check_buffers
from storbench.block.target import Target, find_targets, open_target
from storbench.block.values import SECTOR
from storbench.block.verify import fill_for_reader, read_back
from storbench.block.workload import Block
from storbench.block.written import Written
from storbench.errors import Refused
from storbench.forks import owned
from storbench.job import Job, Scope
from storbench.native import NativeLoad
from storbench.results.result import Result

_WRITE_THROUGH = {None: 0, "sync": os.O_SYNC, "dsync": os.O_DSYNC}
_ADVICE = {
    "none": os.POSIX_FADV_NORMAL,
    "random": os.POSIX_FADV_RANDOM,
    "sequential": os.POSIX_FADV_SEQUENTIAL,
}


class BlockJob(Job):
    workload: Block
    load: NativeLoad

    def __init__(self, declared: Block, scope: Scope) -> None:
        self.scope = scope
        self.targets = find_targets(declared)
        self.workload = _resolved(declared, self.targets, scope.until_stopped)
        self.unwritten: dict[str, int] = {}
        self.claims: list[int] = []
        self.key = int.from_bytes(os.urandom(6)) | 1
        self.verify_key = self.key if declared.verify else 0
        scope.shared["buffers"] = scope.shared.get("buffers", 0) + buffer_bytes(self.workload)
        check_buffers(scope.shared["buffers"])
        if declared.changes_data:
            check_not_backing(t.path for t in self.targets if t.kind in ("file", "device"))
        self.files = [(target.path, self._open(target)) for target in self.targets]
        self.paths = [os.path.abspath(t.path) for t in self.targets]  # the caller may chdir
        # For `verify`, which must know what later jobs did to the blocks of earlier ones.
        stored = (t for t in self.targets if declared.changes_data and t.kind != "null")
        self.changes = [[canonical_name(t.path), t.start, t.end] for t in stored]
        self.witness: Witness = scope.shared.setdefault(Witness, Witness())
        places = [self.witness.locate(path, file) for path, file in self.files]
        self.regions = plan_regions(self.workload, self.targets)
        if declared.verify and declared.read_share == 1:
            self.regions = fill_for_reader(
                self.workload, self.files, self.regions, self.verify_key, scope
            )
        self.expected_bytes = expected_bytes(self.regions)
        self.expected_ops = declared.ops
        load = start_load(self.workload, self.files, self.regions, self.verify_key, self.claims)
        super().__init__(self.workload, load)
        self.part = Part(self.workload, load, self.regions, places, self.unwritten)
        self.witness.parts.append(self.part)

    def _open(self, target: Target) -> int:
        workload = self.workload
        self.scope.check_interrupt()
        if target.kind == "null":
            return self._hold(open_target(os.devnull, os.O_RDWR))
        flags = os.O_RDWR if workload.changes_data else os.O_RDONLY
        flags |= _WRITE_THROUGH[workload.write_through] | (os.O_DIRECT if workload.direct else 0)
        file = self._hold(open_target(target.path, flags))
        # Judged again, and after opening: the file may have changed since it was prepared.
        needs = admit(workload, target, self.scope)
        if not os.path.samestat(os.fstat(file), os.stat(target.path)):
            raise Refused(f"{target.path} was replaced while it was being opened; run again")
        if workload.changes_data or workload.verify:
            self._claim_blocks(file, target)
        if workload.changes_data and (needs.ours or needs.adopted):
            self._mark(file, target, needs)
        if workload.changes_data and target.kind == "device":
            claim = device.claim(target.path, workload.host, self.scope.shared)
            self.claims += self.scope.enter_context(claim)
        if unwritten := needs.unwritten or (workload.read_share and sum(map(len, needs.gaps))):
            self.unwritten[target.path] = int(unwritten)
        self._advise(file, target)
        return file

    def _hold(self, file: int) -> int:
        return self.scope.enter_context(owned(file))

    def _reopen(self, file: int, flags: int) -> int:
        """For locks: io_uring keeps its own files, with their locks, a while after a kill."""
        return self._hold(open_target(f"/proc/self/fd/{file}", flags))

    def _claim_blocks(self, file: int, target: Target) -> None:
        """Against other runs. A stage's jobs were checked together, and share one descriptor."""
        status, workload = os.fstat(file), self.workload
        name = "claims", status.st_dev, status.st_ino
        if name not in self.scope.shared:
            self.scope.shared[name] = self._reopen(file, os.O_RDONLY)
        if workload.changes_data:
            claim_for_writing(self.scope.shared[name], target.path, ranges_of(workload, target))
        if workload.verify:
            claim_for_verifying(self.scope.shared[name], target.path, ranges_of(workload, target))

    def _mark(self, file: int, target: Target, needs: Needs) -> None:
        own, stamped = self._reopen(file, os.O_RDWR), needs.ours and _keeps_stamps(self.workload)
        mark = self.scope.enter_context(writing(own, self.scope.control.stuck, target.end, stamped))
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
        self.witness.begin()

    def finish(self, result: Result) -> Result:
        if result.details["abandoned"]:
            self.scope.control.stuck.set()
        result = examine(result, self.witness.evidence(self.part))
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
        if result.status != "complete" or self.workload.read_share == 1:
            return result
        return read_back(result, self.workload, written, self.scope)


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
        read_percent=declared.read_share * 100 if declared.pattern.endswith("rw") else None,
        cursor=declared.cursor or (None if declared.verify else default_cursor(declared)),
    )
