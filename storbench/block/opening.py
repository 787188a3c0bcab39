"""Opening a job's targets: each is judged again, claimed, marked and made ready."""

import fcntl
import os
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace

from storbench import _engine
from storbench.base.errors import Refused
from storbench.base.forks import owned
from storbench.block import in_use
from storbench.block.conflicts import claim_for_verifying, claim_for_writing, ranges_of
from storbench.block.diskstats import DiskstatsSampler, Place
from storbench.block.engine import NO_DESCRIPTOR, advice_for, open_flags
from storbench.block.held import route_to
from storbench.block.marks import Mark, store_busy, writer_id
from storbench.block.ownership import settle, vouching, writing
from storbench.block.preflight import MOST_HELD
from storbench.block.safety import Needs, admit
from storbench.block.target import Target, open_target
from storbench.runner.context import RunContext
from storbench.workloads.block import SECTOR, Block

_SPOTS = 64


class Opened:
    """They stay open until the run ends, unless the engine opens them itself and they are many.

    Such a job may have more files than a process can hold. Its own stay marked as busy meanwhile.
    """

    def __init__(
        self, workload: Block, key: int, sampler: DiskstatsSampler, context: RunContext
    ) -> None:
        self._workload, self._key, self._sampler, self._context = workload, key, sampler, context
        self._is_brief = bool(workload.open_files) and not _must_hold(workload)
        self._unsettled: dict[int, tuple[str, Mark]] = {}
        self.files: list[tuple[str, int]] = []
        self.inodes: list[int] = []  # 0 for a file that the engine creates
        self.places: list[Place] = []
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
            place = self._sampler.locate(target.route, file)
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
        creators = self._context.shared.setdefault("creators", {})
        if creators.setdefault(os.path.realpath(target.route), self) is not self:
            raise Refused(f"two jobs would create {target.path} at once; give each its own files")

    def _open(self, target: Target, held: ExitStack) -> int:
        workload, context = self._workload, self._context
        if not target.is_stored:
            return held.enter_context(owned(open_target(os.devnull, os.O_RDWR)))
        file = held.enter_context(owned(open_target(target.route, open_flags(workload))))
        # Judged again, as it is open: the file may have changed since it was prepared.
        needs = admit(workload, replace(target, route=route_to(file)), context)
        if workload.changes_data or workload.verify:
            self._claim_blocks(file, target, held)
        if workload.changes_data and (needs.ours or needs.adopted):
            self._mark(_reopen(file, os.O_RDWR, held), target, needs, held)
        if workload.changes_data and target.kind == "device":
            self.claims += held.enter_context(
                in_use.claim(target.path, workload.host, context.shared)
            )
        if unwritten := needs.unwritten or (workload.reads and sum(map(len, needs.gaps))):
            self.unwritten[target.path] = int(unwritten)
        if workload.verify_only and workload.data == "random":
            _check_written_here(target)
        self._advise(file, target)
        if workload.pre_read:
            self._read_into_cache(file, target)
        return file

    def _claim_blocks(self, file: int, target: Target, held: ExitStack) -> None:
        """Against other runs. A stage's jobs were checked together, and share one descriptor."""
        status, workload = os.fstat(file), self._workload
        shared = {} if self._is_brief else self._context.shared
        if (name := ("claims", status.st_dev, status.st_ino)) not in shared:
            shared[name] = _reopen(file, os.O_RDONLY, held)
        if workload.changes_data:
            claim_for_writing(shared[name], target.path, ranges_of(workload, target))
        if workload.verify:
            claim_for_verifying(shared[name], target.path, ranges_of(workload, target))

    def _mark(self, file: int, target: Target, needs: Needs, held: ExitStack) -> None:
        workload, stays_busy = self._workload, self._context.cancellation.stuck
        if self._is_brief:
            (stays_busy := threading.Event()).set()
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
