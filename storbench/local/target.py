"""A workload's targets: what each path leads to, and whether a job may use it.

Nothing here changes a file.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from storbench.base.errors import Refused, naming
from storbench.linux.devices import queue_number
from storbench.local.held import Held, plain_name, volume_of
from storbench.local.ownership import Owner, confirm, find_blanks, find_gaps, owner_of, unconfirmed
from storbench.runner.context import RunContext
from storbench.workloads.block import Block
from storbench.workloads.block_options import SECTOR, size_of_file

NEW_FILE_SIZE = 2**30

TargetKind: TypeAlias = Literal["file", "device", "missing", "directory", "null"]


class Target(NamedTuple):
    path: str  # for people
    route: str  # for system calls: through the directory that the run holds, once it does
    kind: TargetKind  # "directory" stands for a scratch file that is yet to be made in it
    size: int  # as it is now
    threads: range  # the ones that use it
    start: int  # of the first thread's range
    length: int  # of each thread's
    end: int  # of the last thread's
    file_size: int = 0  # the least that it is to have, if that was given
    parent: str = ""  # of a missing file: the nearest directory that exists
    found: os.stat_result | None = None  # what was there

    @property
    def is_stored(self) -> bool:
        return self.kind != "null"

    @property
    def is_named(self) -> bool:
        """Whether other jobs and hosts can reach it by its path, as they can't a scratch file."""
        return self.kind in ("file", "device", "missing")

    @property
    def is_new(self) -> bool:
        return self.kind in ("missing", "directory")

    @property
    def home(self) -> str:
        """The nearest thing that exists, on the same file system."""
        return self.parent or self.route

    @property
    def status(self) -> os.stat_result:
        """Of its home. It is as old as the target, so it is not enough to write on."""
        return self.found or os.stat(self.home)


def find_targets(workload: Block) -> list[Target]:
    held, paths = Held.of(workload.prepared), paths_of(workload)
    if workload.file_per_thread and len(paths) % workload.threads:
        raise Refused(
            f"file_per_thread can't divide {len(paths)} files evenly among {workload.threads} "
            "threads; give a multiple of the thread count"
        )
    return [_target(workload, held, path, index) for index, path in enumerate(paths)]


def paths_of(workload: Block) -> list[str]:
    """One for each target. A scratch file stands in for its directory for as long as it lasts."""
    held, paths = Held.of(workload.prepared), list(workload.paths)
    count = workload.files or (workload.threads if workload.file_per_thread else 1)
    if len(paths) == 1 and count > 1:
        if os.path.isdir(held.locate(paths[0]).route):
            paths *= count
        else:
            paths = [f"{paths[0]}.{number}" for number in range(count)]
    for index, path in enumerate(paths if held.data else ()):
        scratch = held.data.get((held.absolute(path), index))
        if scratch and os.path.exists(held.locate(scratch).route):
            paths[index] = scratch
    return paths


def _target(workload: Block, held: Held, path: str, index: int) -> Target:
    kind: TargetKind
    route = held.locate(path).route
    kind, size, found = _probe(path, route) if workload.uses_storage else ("null", 0, None)
    threads = range(workload.threads)
    if workload.file_per_thread:
        owner = index % workload.threads
        threads = range(owner, owner + 1)
    start = workload.offset + threads[0] * workload.offset_increment
    last = workload.offset + threads[-1] * workload.offset_increment
    file_size = size_of_file(workload.file_size, index, workload.sizes[0])
    whole = file_size or size
    length = workload.size or (whole - last if whole else NEW_FILE_SIZE)
    if length <= 0:
        raise Refused(f"{path} has {whole:,} bytes, and the offset is {last:,}; lower `offset`")
    parent = _nearest_parent(route) if kind == "missing" else ""
    end = last + length
    return Target(path, route, kind, size, threads, start, length, end, file_size, parent, found)


def missing_directories(route: str) -> list[Path]:
    """Those that a new file needs, outermost first."""
    missing = takewhile(lambda parent: not os.path.exists(parent), _parents(route))
    return [Path(directory) for directory in missing][::-1]


def probe_path(path: str) -> tuple[TargetKind, int]:
    return _probe(path, path)[:2]


def _probe(path: str, route: str) -> tuple[TargetKind, int, os.stat_result | None]:
    try:
        status = os.stat(route)
    except FileNotFoundError:
        return "missing", 0, None
    if stat.S_ISREG(status.st_mode):
        return "file", status.st_size, status
    if stat.S_ISDIR(status.st_mode):
        return "directory", 0, status
    if stat.S_ISBLK(status.st_mode):
        with open(route, "rb", buffering=0) as device:
            return "device", device.seek(0, os.SEEK_END), status
    raise Refused(f"{path} is not a file, a directory or a block device; give one of those")


def resolver() -> Callable[[str], str]:
    """An os.path.realpath for many files, which resolves each of their directories once."""
    real_directory = cache(os.path.realpath)

    def real_path(path: str) -> str:
        directory, name = os.path.split(path)
        if name in ("", ".", "..") or os.path.islink(path):
            return os.path.realpath(path)
        return os.path.join(real_directory(directory), name)

    return real_path


def direct_alignment(target: Target) -> int:
    """What direct I/O must be a multiple of: the logical block size of the device beneath."""
    return queue_setting(target.home, "logical_block_size") or SECTOR


def queue_setting(path: str, name: str) -> int | None:
    """Of the device that `path` is, or is on, or would be created on."""
    status = os.stat(path if os.path.exists(path) else _nearest_parent(path))
    return queue_number(volume_of(status), name)


def _nearest_parent(path: str) -> str:
    return next(parent for parent in _parents(path) if os.path.exists(parent))


def _parents(path: str) -> Iterator[str]:
    """Innermost first. pathlib would take most of the time of a job with thousands of files."""
    path = os.path.join(os.getcwd(), path) if not os.path.isabs(path) else path
    path = path.rstrip("/")
    while (parent := os.path.dirname(path)) != path:
        yield parent
        path = parent


def open_target(path: str, flags: int) -> int:
    try:
        return os.open(path, flags | os.O_CLOEXEC)
    except OSError as error:
        if error.errno == errno.EINVAL and flags & os.O_DIRECT:
            raise Refused(
                f"the file system of {plain_name(path)} has no direct I/O; choose another, "
                "or measure its cache with --no-direct (direct=False)"
            ) from None
        raise


def open_uncached(path: str, flags: int) -> int:
    """For direct I/O, if its file system has that."""
    try:
        return open_target(path, flags | os.O_DIRECT)
    except Refused:
        return open_target(path, flags)


def check_reach(file: int, target: Target) -> None:
    """A file system lets no one seek past the largest file that it can hold."""
    end = max(target.end, target.file_size)
    try:
        os.lseek(file, end, os.SEEK_SET)
    except OSError:
        raise Refused(
            f"the file system of {target.path} can't hold a file of {end:,} bytes; use a smaller "
            "`size` or `offset`"
        ) from None


# Whether a job may use a target, and what must be written first


_CONSENT = "--destroy-data (destroy_data=True)"


class Needs(NamedTuple):
    """What one target needs before a run."""

    ours: bool
    size: int  # that a file must grow to
    gaps: Sequence[range] = ()  # to be written, or only allocated
    unwritten: int = 0  # bytes of holes that must stay, and that the user accepted
    adopted: bool = False  # ours only because the user gives up all that it holds


def span_of(target: Target) -> range:
    """The part of a file that is laid out."""
    if target.file_size:
        return range(max(target.end, target.file_size))
    return range(target.start, target.end)


def admit(workload: Block, target: Target, context: RunContext | None = None) -> Needs:
    """Without `context` the check is quick: it trusts samples, and is not enough to write on."""
    if target.kind == "device":
        _admit_device(workload, target)
        return Needs(ours=False, size=0)
    if target.is_new:
        span = span_of(target)
        return Needs(True, span.stop, [span]) if _wants_layout(workload) else Needs(True, 0)
    with open(target.route, "rb", buffering=0) as opened:
        return admit_file(workload, target, opened.fileno(), context)


def _wants_layout(workload: Block) -> bool:
    return workload.reads or (workload.layout != "none" and not workload.create_on_open)


def admit_file(
    workload: Block, target: Target, file: int, context: RunContext | None, blanks: bool = False
) -> Needs:
    """`file` is open for buffered reading, and holds no locks.

    `blanks` also looks for unwritten blocks that the file system does not report.
    """
    span = span_of(target)
    with naming(target.path):
        check_reach(file, target)
        gaps = find_gaps(file, span.start, span.stop, workload.drop_cache)
        doubtful = unconfirmed(file, span) if blanks and not workload.verify_only else []
        if not (workload.changes_data or workload.unlink or gaps or doubtful):
            return Needs(ours=False, size=0)  # it is only read, so its owner does not matter
        owner, hidden = owner_of(file), []
        if owner is Owner.EMPTY:
            only_reads = not (workload.changes_data or workload.unlink or workload.layout_only)
            owner = Owner.FOREIGN if only_reads else Owner.OURS
        if context and doubtful and owner is not Owner.FOREIGN:
            hidden = find_blanks(file, doubtful, target.path, context)
        if workload.changes_data or workload.unlink or gaps or hidden:
            owner = _owner_before_change(file, owner, workload, target, context)
    # For verify_only, a layout would write over the evidence.
    wanted = _wants_layout(workload) and not workload.verify_only
    if owner is not Owner.FOREIGN:
        return Needs(True, span.stop, hidden + gaps) if wanted else Needs(True, 0)
    if not workload.destroy_data:
        return _admit_reader(workload, target, span.stop, gaps)
    adopted = _gives_up_whole_file(workload, target)
    if not wanted:
        return Needs(False, 0, adopted=adopted)
    return Needs(False, span.stop, gaps, adopted=adopted)


def _owner_before_change(
    file: int, owner: Owner, workload: Block, target: Target, context: RunContext | None
) -> Owner:
    if owner is not Owner.PROBABLY_OURS or context is None:
        return owner
    if _gives_up_whole_file(workload, target):
        return Owner.FOREIGN  # and adopted, which spares reading it
    return confirm(file, target.path, context)


def _gives_up_whole_file(workload: Block, target: Target) -> bool:
    """Consent covers only the job's range. The hosts of a cluster each have a part of it."""
    writes = workload.changes_data and not workload.layout_only and workload.host is None
    has_no_gaps = len(target.threads) == 1 or workload.offset_increment <= target.length
    covers = target.start == 0 and has_no_gaps and target.end >= target.size
    return workload.destroy_data and writes and covers


def _admit_reader(workload: Block, target: Target, size: int, gaps: list[range]) -> Needs:
    foreign = f"{target.path} was not created by storbench, or has changed since"
    if workload.changes_data or workload.unlink:
        harm = "overwrite" if workload.changes_data else "remove"
        raise Refused(
            f"{foreign}, and this job would {harm} it; give a new file name, or {_CONSENT} to "
            "overwrite its data"
        )
    if target.size < size:
        smaller = "use a smaller size or " if target.size else "use "
        raise Refused(
            f"{foreign}, and has {target.size:,} bytes where this job needs {size:,}; "
            f"{smaller}a new file name, or {_CONSENT} to extend it"
        )
    unwritten = sum(map(len, gaps))
    if unwritten and "unwritten" not in workload.accept:
        raise Refused(
            f"unwritten: {foreign}, and has holes or unwritten extents, which read as zeros "
            f"without reaching the device; give a new file name, {_CONSENT} to fill them, or "
            "`accept=unwritten`"
        )
    return Needs(ours=False, size=0, unwritten=unwritten)


def _admit_device(workload: Block, target: Target) -> None:
    if workload.open_files:
        raise Refused(
            f"{target.path} is a device, which stays open all through a run; leave out open_files"
        )
    if workload.changes_data and not workload.destroy_data:
        raise Refused(
            f"{target.path} is a device, and this job would overwrite it; test a file instead, or "
            f"give {_CONSENT} to overwrite its data"
        )
    if target.end > target.size:
        raise Refused(
            f"{target.path} has {target.size:,} bytes where this job needs {target.end:,}; use a "
            "smaller `size` or `offset`"
        )
