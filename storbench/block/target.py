"""What a workload's paths lead to, and which range of each it uses."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Literal, TypeAlias

from storbench.base.errors import Refused
from storbench.block.held import Held, plain_name
from storbench.workloads.block import SECTOR, Block, size_of_file

NEW_FILE_SIZE = 2**30

Kind: TypeAlias = Literal["file", "device", "missing", "directory", "null"]


@dataclass(frozen=True)
class Target:
    path: str  # for people
    route: str  # for system calls: through the directory that the run holds, once it does
    kind: Kind  # "directory" stands for a scratch file that is yet to be made in it
    size: int  # as it is now
    threads: range  # the ones that use it
    start: int  # of the first thread's range
    length: int  # of each thread's
    end: int  # of the last thread's
    file_size: int = 0  # the least that it is to have, if that was given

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
        return _nearest_parent(self.route) if self.kind == "missing" else self.route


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
    kind: Kind
    route = held.locate(path).route
    kind, size = ("null", 0) if not workload.uses_storage else probe_path(path, route)
    threads = range(workload.threads)
    if workload.file_per_thread:
        threads = threads[index % workload.threads :][:1]
    start, last = (workload.offset + threads[i] * workload.offset_increment for i in (0, -1))
    file_size = size_of_file(workload.file_size, index, workload.sizes[0])
    whole = file_size or size
    length = workload.size or (whole - last if whole else NEW_FILE_SIZE)
    if length <= 0:
        raise Refused(f"{path} has {whole:,} bytes, and the offset is {last:,}; lower `offset`")
    return Target(path, route, kind, size, threads, start, length, last + length, file_size)


def missing_directories(route: str) -> list[Path]:
    """Those that a new file needs, outermost first."""
    missing = takewhile(lambda parent: not os.path.exists(parent), _parents(route))
    return [Path(directory) for directory in missing][::-1]


def probe_path(path: str, route: str = "") -> tuple[Kind, int]:
    try:
        status = os.stat(route or path)
    except FileNotFoundError:
        return "missing", 0
    if stat.S_ISREG(status.st_mode):
        return "file", status.st_size
    if stat.S_ISDIR(status.st_mode):
        return "directory", 0
    if stat.S_ISBLK(status.st_mode):
        with open(route or path, "rb", buffering=0) as device:
            return "device", device.seek(0, os.SEEK_END)
    raise Refused(f"{path} is not a file, a directory or a block device; give one of those")


def direct_alignment(target: Target) -> int:
    """What direct I/O must be a multiple of: the logical block size of the device beneath."""
    return queue_setting(target.home, "logical_block_size") or SECTOR


def queue_setting(path: str, name: str) -> int | None:
    """Of the device that `path` is, or is on, or would be created on."""
    status = os.stat(path if os.path.exists(path) else _nearest_parent(path))
    number = status.st_rdev if stat.S_ISBLK(status.st_mode) else status.st_dev
    device = f"/sys/dev/block/{os.major(number)}:{os.minor(number)}"
    for disk in (device, f"{device}/.."):  # a partition's queue is its disk's
        with suppress(OSError), open(f"{disk}/queue/{name}", "rb", 0) as setting:
            return int(setting.read())
    return None


def _nearest_parent(path: str) -> str:
    return next(filter(os.path.exists, _parents(path)))


def _parents(path: str) -> Iterator[str]:
    """Innermost first. pathlib would take most of the time of a job with thousands of files."""
    path = os.path.join(os.getcwd(), path) if not os.path.isabs(path) else path
    path = path.rstrip("/")
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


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
