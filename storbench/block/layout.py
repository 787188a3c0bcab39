"""Making the files that a workload needs: really written, so that reads reach the device."""

import ctypes
import errno
import fcntl
import os
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from storbench.block.admission import Needs, admit
from storbench.block.engines import with_engine
from storbench.block.load import start_load
from storbench.block.ownership import Lock, Owner, owner_of, writing
from storbench.block.regions import Region
from storbench.block.resources import lift_descriptor_limit
from storbench.block.target import Target, check_reach, find_targets, open_target
from storbench.block.workload import Block
from storbench.errors import Refused, naming
from storbench.job import SLICE, Scope, run_chore
from storbench.options import anchor
from storbench.units import format_size

_UNIT = 4096  # satisfies direct I/O on any device
_WRITE_SIZE = 2**20
_SCRATCH = "storbench-{}.scratch"


def prepare(workload: Block, scope: Scope) -> dict[tuple[str, int], str]:
    """Returns the scratch files, by the folder and place that each stands in for."""
    lift_descriptor_limit()
    scratch = dict(workload.prepared or {})
    if workload.engine == "null":
        return scratch
    with ExitStack() as stack:
        for index, target in enumerate(find_targets(workload)):
            scope.check_interrupt()
            if workload.verify_only and target.is_new:  # known only now: a plan may make it
                raise Refused(f"{target.path} holds no data to verify; name a file that does")
            if target.kind == "folder":
                scratch[anchor(target.path), index] = _create_scratch(
                    target, workload, scope, stack
                )
            elif target.kind == "missing":
                _create(target, workload, scope, stack)
            if workload.unlink and target.kind in ("missing", "file"):
                scope.callback(_remove, Path(target.path).absolute(), workload)
        _lay_out(workload.replace(prepared=scratch), scope, stack)
    return scratch


def _create(target: Target, workload: Block, scope: Scope, stack: ExitStack) -> None:
    path = target.path
    if workload.make_folders:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    try:
        file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC, 0o666)
    except FileExistsError:
        return  # someone was quicker; it is judged like any file
    stack.callback(os.close, file)
    stack.enter_context(writing(file))
    try:
        probe = open_target(path, os.O_RDONLY | (os.O_DIRECT if workload.direct else 0))
        scope.callback(os.close, probe)
        Lock.CREATED.take(probe)
        check_reach(probe, workload, target)
    except Refused:
        os.unlink(path)
        raise


def _remove(path: Path, workload: Block) -> None:
    """Judged anew, since the name may by now be another file's."""
    if not path.is_file():
        return
    with path.open("rb", buffering=0) as file:
        if workload.destroy_data or owner_of(file.fileno()) is not Owner.FOREIGN:
            path.unlink()


def _create_scratch(target: Target, workload: Block, scope: Scope, stack: ExitStack) -> str:
    folder = target.path
    # Hosts know each other's files by name: a shared mount's locks may be local to each.
    run = f"{workload.host.run % 16**4:04x}" if workload.host else ""
    if (folder, _SCRATCH) not in scope.shared:
        scope.shared[folder, _SCRATCH] = "swept"
        _remove_orphans(Path(folder), spare=run)
    path = Path(folder, _SCRATCH.format((run + os.urandom(6).hex())[:12])).absolute()
    scope.callback(path.unlink, missing_ok=True)
    _create(replace(target, path=str(path)), workload, scope, stack)
    return str(path)


def _remove_orphans(folder: Path, spare: str) -> None:
    """Scratch files of runs that were killed: still ours, and locked by no one."""
    for path in folder.glob(_SCRATCH.format("[0-9a-f]" * 12)):
        if spare and path.match(_SCRATCH.format(f"{spare}*")):
            continue
        if path.is_symlink() or not path.is_file() or not os.access(path, os.W_OK):
            continue
        # Another run may be removing it too.
        with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
            idle = path.stat().st_size and Lock.CREATED.is_held(file.fileno()) is False
            if idle and owner_of(file.fileno()) is not Owner.FOREIGN:
                path.unlink()


def _lay_out(workload: Block, scope: Scope, stack: ExitStack) -> None:
    """`stack` holds the files open and marked as being written until all is done."""
    targets = [target for target in find_targets(workload) if target.kind == "file"]
    work = []
    # In one order for all runs, so that none waits for a file while holding the other's.
    for target in sorted(targets, key=lambda target: os.path.realpath(target.path)):
        scope.check_interrupt()
        if admit(workload, target).gaps or _is_being_laid_out(target):
            file = _reserve(target, scope, stack)
            needs = admit(workload, target)
            if needs.ours:
                stack.enter_context(writing(file))
            work.append((target, file, needs))
    for target, file, needs in work:
        with naming(target.path):
            _allocate(file, needs)
    if workload.read_share > 0 or workload.layout == "write":
        _fill([(target, needs) for target, _, needs in work if needs.gaps], workload, scope)
    for target, file, needs in work:
        # Writes are rounded up to whole units.
        if needs.gaps and os.fstat(file).st_size > (size := max(needs.size, target.size)):
            os.ftruncate(file, size)


def _is_being_laid_out(target: Target) -> bool:
    with open(target.path, "rb", buffering=0) as file:
        return bool(Lock.LAYING_OUT.is_held(file.fileno()))


def _reserve(target: Target, scope: Scope, stack: ExitStack) -> int:
    """Open the file for laying out, once no other run is doing so."""
    file = open_target(target.path, os.O_RDWR)
    stack.callback(os.close, file)
    while not Lock.LAYING_OUT.take(file, fcntl.F_WRLCK):
        if Lock.LAYING_OUT.is_held(file) is None:
            raise Refused(
                f"{target.path} is locked by another program; close it, or use a new file"
            )
        time.sleep(SLICE)
        scope.check_interrupt()
    return file


def _allocate(file: int, needs: Needs) -> None:
    """Size the file first: writes that extend it would go one at a time."""
    if not needs.gaps:
        return
    if os.fstat(file).st_size < needs.size:
        os.ftruncate(file, needs.size)
    # Not os.posix_fallocate: where that isn't supported it writes zeros, which pass for data.
    fallocate = ctypes.CDLL(None, use_errno=True).fallocate
    fallocate.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64)
    start, stop = needs.gaps[0].start, needs.gaps[-1].stop
    if fallocate(file, 0, start, stop - start) and ctypes.get_errno() != errno.EOPNOTSUPP:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _fill(work: list[tuple[Target, Needs]], workload: Block, scope: Scope) -> None:
    if not work:
        return
    regions = []
    for file, (_, needs) in enumerate(work):
        for gap in needs.gaps:
            start = gap.start - gap.start % _UNIT
            length = gap.stop + -gap.stop % _UNIT - start
            regions.append(Region(0, file, start, length, byte_limit=length))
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
            run_chore(load, scope, f"laying out {format_size(total)} of {where}", total)
        finally:
            if load.run.snapshot()["abandoned"]:
                scope.control.stuck.set()


def _open_for_filling(path: str, stack: ExitStack) -> int:
    try:
        file = open_target(path, os.O_WRONLY | os.O_DIRECT)
    except Refused:  # only a buffered job gets this far on such a file system
        file = open_target(path, os.O_WRONLY)
    stack.callback(os.close, file)
    return file
