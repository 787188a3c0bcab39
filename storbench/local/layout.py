"""Making the files that a workload needs: really written, so that reads reach the device."""

import ctypes
import errno
import fcntl
import os
import resource
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from storbench.base.errors import PreparationFailed, Refused, describe_os_error, naming
from storbench.base.forks import owned
from storbench.base.units import format_size
from storbench.linux.locks import Lock, Zone
from storbench.local import marks, scratch
from storbench.local.block_engine import start_load, with_engine
from storbench.local.held import Held, plain_names, route_to
from storbench.local.marks import Mark
from storbench.local.ownership import Owner, confirm, mark_new, owner_of, writing
from storbench.local.regions import Region, claim_for_writing
from storbench.local.target import (
    Needs,
    Target,
    admit_file,
    check_reach,
    find_targets,
    missing_directories,
    open_target,
    open_uncached,
    span_of,
)
from storbench.runner.context import SLICE, RunContext
from storbench.runner.engine import run_setup
from storbench.workloads.block import Block
from storbench.workloads.block_options import SECTOR

_UNIT = 4096  # satisfies direct I/O on any device
_LEAST_WAIT = 3.0  # seconds; file times can be as coarse as 2
_WRITE_SIZE = 2**20
_DESCRIPTORS_PER_FILE = 8  # while it is laid out, with room for what else is open
_FS_IOC_GETVERSION = 0x80087601


class Undo(NamedTuple):
    made: list[str]  # the routes of new files and directories, to remove on a failure
    unlinking: RunContext  # the removals that `unlink` asks for


@contextmanager
def undoing(context: RunContext) -> Iterator[Undo]:
    """Around a preparation. If it succeeds, the files to unlink last until `context` closes.

    After Ctrl-C, any other file that has been begun stays, for the next run to finish.
    """
    undo = Undo([], context.inner())
    try:
        with plain_names():
            yield undo
    except BaseException as error:
        # Now, since the removals hide whether it was inodes or space that ran out.
        reason = describe_os_error(error) if isinstance(error, OSError) else ""
        failed = isinstance(error, Exception) and not context.cancellation.stuck.is_set()
        undo.unlinking.__exit__(type(error), error, None)
        for route in reversed(undo.made):
            with suppress(OSError):
                if os.path.isdir(route):
                    os.rmdir(route)
                elif not os.stat(route).st_size or failed:
                    _remove_unfinished(route)
        if reason:
            raise PreparationFailed(reason) from None
        raise
    context.push(undo.unlinking)


class _FilesToCreate(set[str]):
    """The paths that a plan's jobs will create while they run."""


def prepare(workload: Block, context: RunContext, undo: Undo) -> None:
    """Scratch files are added to what the workload holds, by their directory and place."""
    held = Held.of(workload.prepared)
    to_create = context.shared.get(_FilesToCreate)
    targets = find_targets(workload)
    for index, target in enumerate(targets):
        context.check_interrupt()
        name = held.absolute(target.path)
        # Known only now: a plan may make it.
        if workload.verify_only and (target.is_new or not target.size):
            if name not in to_create:
                raise Refused(f"{target.path} holds no data to verify; name a file that does")
        elif target.kind == "directory":
            made, file = scratch.make(scratch.FILE, target.route, context)
            held.data[name, index] = path = os.path.join(name, made)
            _check_new(file, target._replace(path=path), workload)
        elif target.kind == "missing":
            if workload.make_folders:
                make_folders(held, target.path, context, undo)
            if workload.create_on_open:
                to_create.add(name)
            else:
                with ExitStack() as briefly:  # there may be more files than a process can hold
                    _create(target, workload, briefly if workload.open_files else context, undo)
        if workload.unlink and target.kind in ("missing", "file"):
            remove_afterwards(held.locate(target.path).route, workload.destroy_data, undo)
    if any(target.is_new for target in targets):
        targets = find_targets(workload)
    files = [target for target in targets if target.kind == "file"]
    # In one order for all runs, so that none waits for a file while holding the other's.
    files.sort(key=_place_in_order)
    at_once = max(1, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _DESCRIPTORS_PER_FILE)
    for first in range(0, len(files), at_once):
        with ExitStack() as stack:
            _lay_out(workload, files[first : first + at_once], context, stack)


def _place_in_order(target: Target) -> tuple[int, int]:
    """The inode is first, since hosts that share a file system number its device differently."""
    return target.status.st_ino, target.status.st_dev


def make_folders(held: Held, path: str, context: RunContext, undo: Undo) -> None:
    """Those above `path`. Its own is then held."""
    for directory in missing_directories(held.locate(path).route):
        with suppress(FileExistsError):
            directory.mkdir()
            undo.made.append(str(directory))
    held.hold_parent(path, context)


def _create(target: Target, workload: Block, stack: ExitStack, undo: Undo) -> None:
    route = Held.of(workload.prepared).locate(target.path).route
    try:
        file = os.open(route, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
    except FileExistsError:
        return  # someone was quicker; it is judged like any file
    undo.made.append(route)
    Lock.CREATED.take(stack.enter_context(owned(file)))
    mark_new(file)
    _check_new(file, target, workload)


def _check_new(file: int, target: Target, workload: Block) -> None:
    if workload.is_direct:
        os.close(open_target(route_to(file), os.O_RDONLY | os.O_DIRECT))
    check_reach(file, target)


def remove_afterwards(route: str, has_consent: bool, undo: Undo) -> None:
    """Consent covers the file that has the name now, and no later one."""
    given = None
    if has_consent:
        with suppress(FileNotFoundError), _opened(route) as file:
            given = _identity(file)
    undo.unlinking.callback(_remove_if_ours, route, given)


@plain_names()
def _remove_if_ours(route: str, given: object) -> None:
    """Judged anew, since the name may by now be another file's."""
    if not os.path.isfile(route):
        return
    with suppress(FileNotFoundError), _opened(route) as file:
        owner = Owner.OURS if given and given == _identity(file) else owner_of(file)
        if owner is Owner.PROBABLY_OURS:
            owner = confirm(file, route, RunContext())
        if owner is not Owner.FOREIGN:
            _unlink(route, file)


def _remove_unfinished(route: str) -> None:
    """Unless another run has taken it up, or someone has written to it."""
    with _opened(route) as file:
        mark = marks.load(file)
        in_use = Lock.WRITING.is_held(file) or (mark and (mark.complete or mark.writer))
        if not in_use and owner_of(file) in (Owner.OURS, Owner.EMPTY):
            _unlink(route, file)


def _opened(route: str) -> AbstractContextManager[int]:
    return owned(os.open(route, os.O_RDONLY | os.O_NONBLOCK))


def _identity(file: int) -> object:
    """A new file may get an old one's inode number, but not its generation."""
    status, generation = os.fstat(file), b""
    with suppress(OSError):
        generation = fcntl.ioctl(file, _FS_IOC_GETVERSION, bytes(8))
    return status.st_dev, status.st_ino, generation


def _unlink(route: str, judged: int) -> None:
    if os.path.samestat(os.stat(route), os.fstat(judged)):
        os.unlink(route)


class _PendingFile(NamedTuple):
    target: Target
    file: int
    needs: Needs
    size: int  # when it is done
    mark: Mark | None  # if the file is ours


def _lay_out(workload: Block, targets: list[Target], context: RunContext, stack: ExitStack) -> None:
    """`stack` holds the files open and marked as being written until all is done."""
    work = []
    for target in targets:
        context.check_interrupt()
        if item := _begin(workload, target, targets, context, stack):
            work.append(item)
    for item in work:
        with naming(item.target.path):
            _allocate(item.file, item.needs)
    if not (work and _fills(workload)):
        return
    _fill(work, workload, context)
    for item in work:
        if item.mark:
            item.mark.add_complete(span_of(item.target))
        # Writes are rounded up to whole units. Anything beyond that is someone else's.
        if item.size < os.fstat(item.file).st_size <= _in_units(range(item.size)).stop:
            os.ftruncate(item.file, item.size)


def _begin(
    workload: Block, target: Target, targets: list[Target], context: RunContext, stack: ExitStack
) -> _PendingFile | None:
    """Reserve and mark the file, if it needs anything."""
    judge = partial(admit_file, workload, target, context=context, blanks=_fills(workload))
    with open(target.route, "rb", buffering=0) as opened:
        before = os.fstat(reader := opened.fileno())
        needs = None if Lock.LAYING_OUT.is_held(reader) else judge(reader)
        # Asked again: the gaps may only seem filled, by another run that began meanwhile.
        if needs and not needs.gaps and not Lock.LAYING_OUT.is_held(reader):
            return None
    file = stack.enter_context(owned(open_target(target.route, os.O_RDWR)))
    _reserve(file, target, targets, workload.timeout, context)
    if not needs or _version(os.fstat(file)) != _version(before):
        with _opened(route_to(file)) as reader:
            needs = judge(reader)
    if not needs.gaps:
        return None
    claim_for_writing(file, target.path, needs.gaps)
    size = max(needs.size, os.fstat(file).st_size)
    if not needs.ours:
        return _PendingFile(target, file, needs, size, None)
    end = _in_units(range(size)).stop
    marking = writing(file, context.cancellation.stuck, end, stamped=not size % SECTOR)
    return _PendingFile(target, file, needs, size, stack.enter_context(marking))


def _fills(workload: Block) -> bool:
    return workload.reads or (workload.layout == "write" and not workload.create_on_open)


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _in_units(span: range) -> range:
    return range(span.start - span.start % _UNIT, span.stop + -span.stop % _UNIT)


def _reserve(
    file: int, target: Target, targets: list[Target], timeout: float, context: RunContext
) -> None:
    """Take the right to lay the file out, waiting for another run for as long as it writes."""
    timeout = max(timeout, _LEAST_WAIT)
    seen = None
    since = time.monotonic()
    announced = False
    with ExitStack() as waiting:
        while not Lock.LAYING_OUT.take(file, fcntl.F_WRLCK):
            if Lock.LAYING_OUT.is_held(file) is None:
                raise Refused(
                    f"{target.path} is locked by another program; close it, or use a new file"
                )
            # It keeps all of its files until the last is done.
            if (times := [os.stat(each.route).st_mtime_ns for each in targets]) != seen:
                seen, since = times, time.monotonic()
            if time.monotonic() - since > timeout:
                other = Zone.LAYOUT_PIDS.name_run(file)
                raise Refused(
                    f"{other} is laying out {target.path}, and has written nothing for "
                    f"{timeout:g} s; resume or end it, or use another file"
                )
            time.sleep(SLICE)
            context.check_interrupt()
            if not announced:
                label = f"waiting for {Zone.LAYOUT_PIDS.name_run(file)} to lay out {target.path}"
                waiting.enter_context(context.progress.task(label, 1))
                announced = True
    Zone.LAYOUT_PIDS.publish_pid(file)


def _allocate(file: int, needs: Needs) -> None:
    """Size the file first: writes that extend it would go one at a time."""
    if os.fstat(file).st_size < needs.size:
        os.ftruncate(file, needs.size)
    # Not os.posix_fallocate: where that isn't supported it writes zeros, which pass for data.
    fallocate = ctypes.CDLL(None, use_errno=True).fallocate
    fallocate.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64)
    start, stop = needs.gaps[0].start, needs.gaps[-1].stop
    if fallocate(file, 0, start, stop - start) and ctypes.get_errno() != errno.EOPNOTSUPP:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _fill(work: list[_PendingFile], workload: Block, context: RunContext) -> None:
    regions = []
    for file, item in enumerate(work):
        for gap in map(_in_units, item.needs.gaps):
            regions.append(Region(0, file, gap.start, len(gap), byte_limit=len(gap)))
    writer = Block(
        workload.path,
        pattern="write",
        block_size=_WRITE_SIZE,
        end_fsync=True,
        timeout=workload.timeout,
    )
    total = sum(region.length for region in regions)
    where = work[0].target.path if len(work) == 1 else f"{len(work)} files"
    with ExitStack() as stack:
        files = []
        for item in work:
            direct = open_uncached(route_to(item.file), os.O_WRONLY)
            files.append((item.target.path, stack.enter_context(owned(direct))))
        load = start_load(with_engine(writer), files, regions, tail_size=_UNIT)
        try:
            run_setup(load, context, f"laying out {format_size(total)} of {where}", total)
        finally:
            if load.run.snapshot()["abandoned"]:
                context.cancellation.stuck.set()
