"""Making the files that a workload needs: really written, so that reads reach the device."""

import ctypes
import errno
import fcntl
import os
import resource
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from storbench.base.errors import PreparationFailed, Refused, describe_os_error, naming
from storbench.base.forks import owned
from storbench.base.options import anchor
from storbench.base.units import format_size
from storbench.block import marks
from storbench.block.conflicts import claim_for_writing
from storbench.block.engine import start_load, with_engine
from storbench.block.locks import Lock, Zone
from storbench.block.marks import Mark
from storbench.block.ownership import Owner, confirm, owner_of, writing
from storbench.block.preflight import lift_descriptor_limit
from storbench.block.regions import Region
from storbench.block.safety import Needs, admit, span_of
from storbench.block.target import (
    ScratchFiles,
    Target,
    check_reach,
    find_targets,
    missing_directories,
    open_target,
    scratch_files,
)
from storbench.runner.context import SLICE, RunContext
from storbench.runner.engine import run_setup
from storbench.workloads.block import SECTOR, Block

_UNIT = 4096  # satisfies direct I/O on any device
_LEAST_WAIT = 3.0  # seconds; file times can be as coarse as 2
_WRITE_SIZE = 2**20
_DESCRIPTORS_FOR_EACH = 8  # file that is being laid out, with room for what else is open
_SCRATCH = "storbench-{}.scratch"


def prepare(workload: Block, context: RunContext) -> ScratchFiles:
    """Returns the scratch files, by the directory and place that each stands in for."""
    lift_descriptor_limit()
    scratch = scratch_files(workload)
    if not workload.uses_storage:
        return ScratchFiles({})
    with _undoing(context) as made:
        for index, target in enumerate(find_targets(workload)):
            context.check_interrupt()
            to_create = context.shared.setdefault("created during the run", set())
            # Known only now: a plan may make it.
            if workload.verify_only and (target.is_new or not target.size):
                if anchor(target.path) not in to_create:
                    raise Refused(f"{target.path} holds no data to verify; name a file that does")
            elif target.kind == "directory":
                scratch[anchor(target.path), index] = _create_scratch(target, workload, context)
            elif target.kind == "missing" and workload.create_on_open:
                _make_folders(target, workload, made)
                to_create.add(anchor(target.path))
            elif target.kind == "missing":
                with ExitStack() as briefly:  # there may be more files than a process can hold
                    _create(target, workload, briefly if workload.open_files else context, made)
            if workload.unlink and target.kind in ("missing", "file"):
                context.callback(remove_if_ours, Path(target.path).absolute(), workload)
        ready = workload.replace(prepared=ScratchFiles(scratch))
        files = [target for target in find_targets(ready) if target.kind == "file"]
        # In one order for all runs, so that none waits for a file while holding the other's.
        files.sort(key=lambda target: os.path.realpath(target.path))
        at_once = max(1, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _DESCRIPTORS_FOR_EACH)
        for first in range(0, len(files), at_once):
            with ExitStack() as stack:
                _lay_out(ready, files[first : first + at_once], context, stack)
    return ScratchFiles(scratch)


@contextmanager
def _undoing(context: RunContext) -> Iterator[list[Path]]:
    """Gives a list for the files and directories that are made, and removes them on a failure.

    After Ctrl-C, a file that has been begun stays, for the next run to finish.
    """
    made: list[Path] = []
    try:
        yield made
    except BaseException as error:
        # Now, since the removals hide whether it was inodes or space that ran out.
        reason = describe_os_error(error) if isinstance(error, OSError) else ""
        failed = isinstance(error, Exception) and not context.cancellation.stuck.is_set()
        for path in reversed(made):
            with suppress(OSError):
                if path.is_dir():
                    path.rmdir()
                elif not path.stat().st_size or failed:
                    _remove_unfinished(path)
        if reason:
            raise PreparationFailed(reason) from None
        raise


def _remove_unfinished(path: Path) -> None:
    """Unless another run has taken it up, or someone has written to it."""
    with path.open("rb", buffering=0) as opened:
        file = opened.fileno()
        mark = marks.load(file)
        in_use = Lock.WRITING.is_held(file) or (mark and (mark.complete or mark.writer))
        if not in_use and owner_of(file) is Owner.OURS:
            path.unlink()


def _make_folders(target: Target, workload: Block, made: list[Path]) -> None:
    if workload.make_folders:
        made += missing_directories(target)
        Path(target.path).absolute().parent.mkdir(parents=True, exist_ok=True)


def _create(target: Target, workload: Block, held: ExitStack, made: list[Path]) -> None:
    path = Path(target.path).absolute()
    _make_folders(target, workload, made)
    try:
        os.close(os.open(target.path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC, 0o666))
    except FileExistsError:
        return  # someone was quicker; it is judged like any file
    made.append(path)
    flags = os.O_RDONLY | (os.O_DIRECT if workload.is_direct else 0)
    probe = held.enter_context(owned(open_target(target.path, flags)))
    Lock.CREATED.take(probe)
    check_reach(probe, target)


def remove_if_ours(path: Path, workload: Block) -> None:
    """Judged anew, since the name may by now be another file's."""
    if not path.is_file():
        return
    with path.open("rb", buffering=0) as opened:
        file = opened.fileno()
        owner = Owner.OURS if workload.destroy_data else owner_of(file)
        if owner is Owner.PROBABLY_OURS:
            owner = confirm(file, str(path), RunContext())
        if owner is Owner.OURS:
            path.unlink()


def _create_scratch(target: Target, workload: Block, context: RunContext) -> str:
    directory = target.path
    # Hosts know each other's files by name: a shared mount's locks may be local to each.
    run = f"{workload.host.run % 16**4:04x}" if workload.host else ""
    if (directory, _SCRATCH) not in context.shared:
        context.shared[directory, _SCRATCH] = "swept"
        _remove_orphans(Path(directory), spare=run)
    path = Path(directory, _SCRATCH.format((run + os.urandom(6).hex())[:12])).absolute()
    context.callback(path.unlink, missing_ok=True)
    _create(replace(target, path=str(path)), workload, context, made=[])
    return str(path)


def _remove_orphans(directory: Path, spare: str) -> None:
    """Scratch files of runs that were killed: still ours, and locked by no one."""
    for path in directory.glob(_SCRATCH.format("[0-9a-f]" * 12)):
        if spare and path.match(_SCRATCH.format(f"{spare}*")):
            continue
        if path.is_symlink() or not path.is_file() or not os.access(path, os.W_OK):
            continue
        # Another run may be removing it too.
        with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
            idle = path.stat().st_size and Lock.CREATED.is_held(file.fileno()) is False
            if idle and owner_of(file.fileno()) is not Owner.FOREIGN:
                path.unlink()


class _Work(NamedTuple):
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
    _fill([(item.target, item.needs) for item in work], workload, context)
    for item in work:
        if item.mark:
            item.mark.add_complete(span_of(item.target))
        # Writes are rounded up to whole units. Anything beyond that is someone else's.
        if item.size < os.fstat(item.file).st_size <= _in_units(range(item.size)).stop:
            os.ftruncate(item.file, item.size)


def _begin(
    workload: Block, target: Target, targets: list[Target], context: RunContext, stack: ExitStack
) -> _Work | None:
    """Reserve and mark the file, if it needs anything."""
    judge = partial(admit, workload, target, context, blanks=_fills(workload))
    before = os.stat(target.path)
    needs = judge() if not _is_being_laid_out(target) else None
    # Asked again: the gaps may only seem filled, by another run that began meanwhile.
    if needs and not needs.gaps and not _is_being_laid_out(target):
        return None
    file = stack.enter_context(owned(open_target(target.path, os.O_RDWR)))
    _reserve(file, target, targets, workload.timeout, context)
    if not needs or _version(os.fstat(file)) != _version(before):
        needs = judge()
    if not needs.gaps:
        return None
    claim_for_writing(file, target.path, needs.gaps)
    size = max(needs.size, os.fstat(file).st_size)
    if not needs.ours:
        return _Work(target, file, needs, size, None)
    end = _in_units(range(size)).stop
    marking = writing(file, context.cancellation.stuck, end, stamped=not size % SECTOR)
    return _Work(target, file, needs, size, stack.enter_context(marking))


def _fills(workload: Block) -> bool:
    return workload.reads or (workload.layout == "write" and not workload.create_on_open)


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _in_units(span: range) -> range:
    return range(span.start - span.start % _UNIT, span.stop + -span.stop % _UNIT)


def _is_being_laid_out(target: Target) -> bool:
    with open(target.path, "rb", buffering=0) as file:
        return bool(Lock.LAYING_OUT.is_held(file.fileno()))


def _reserve(
    file: int, target: Target, targets: list[Target], timeout: float, context: RunContext
) -> None:
    """Take the right to lay the file out, waiting for another run for as long as it writes."""
    timeout = max(timeout, _LEAST_WAIT)
    seen, since, announced = None, time.monotonic(), False
    with ExitStack() as waiting:
        while not Lock.LAYING_OUT.take(file, fcntl.F_WRLCK):
            if Lock.LAYING_OUT.is_held(file) is None:
                raise Refused(
                    f"{target.path} is locked by another program; close it, or use a new file"
                )
            # It keeps all of its files until the last is done.
            if (times := [os.stat(each.path).st_mtime_ns for each in targets]) != seen:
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


def _fill(work: list[tuple[Target, Needs]], workload: Block, context: RunContext) -> None:
    regions = []
    for file, (_, needs) in enumerate(work):
        for gap in map(_in_units, needs.gaps):
            regions.append(Region(0, file, gap.start, len(gap), byte_limit=len(gap)))
    # The small size is all but never drawn; the engine falls back on it at a region's end.
    writer = Block(
        workload.path,
        pattern="write",
        block_size={_UNIT: 1e-12, _WRITE_SIZE: 1},
        end_fsync=True,
        timeout=workload.timeout,
    )
    total = sum(region.length for region in regions)
    where = work[0][0].path if len(work) == 1 else f"{len(work)} files"
    with ExitStack() as stack:
        files = [(target.path, _open_for_filling(target.path, stack)) for target, _ in work]
        load = start_load(with_engine(writer), files, regions)
        try:
            run_setup(load, context, f"laying out {format_size(total)} of {where}", total)
        finally:
            if load.run.snapshot()["abandoned"]:
                context.cancellation.stuck.set()


def _open_for_filling(path: str, stack: ExitStack) -> int:
    try:
        file = open_target(path, os.O_WRONLY | os.O_DIRECT)
    except Refused:  # only a buffered job gets this far on such a file system
        file = open_target(path, os.O_WRONLY)
    return stack.enter_context(owned(file))
