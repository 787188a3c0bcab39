"""Whether a file system has the inodes and the space for a load's files."""

import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from storbench.base.errors import Refused
from storbench.base.units import format_size
from storbench.block.diskstats import IN_MEMORY, storage_of
from storbench.block.held import Held
from storbench.workloads.files import Files

_INODE_IN_MEMORY = 1024  # bytes, with its dentry


class Room(NamedTuple):
    inodes: float
    space: float


def home_of(workload: Files) -> str:
    """The route to its directory."""
    return Held.of(workload.prepared).locate(workload.path).route


def _free(path: str) -> Room:
    """A file system that gives no total has no limit, or does not know it."""
    system = os.statvfs(path)
    inodes = system.f_favail if system.f_files else math.inf
    space = system.f_bavail * system.f_frsize if system.f_blocks else math.inf
    if storage_of(path).file_system not in IN_MEMORY:
        return Room(inodes, space)
    # A tmpfs may promise more than the machine has.
    found = re.search(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())
    memory = int(found[1]) * 1024 if found else math.inf
    return Room(min(inodes, memory / _INODE_IN_MEMORY), min(space, memory))


def _per_file(workload: Files) -> Room:
    """With its part of a directory."""
    block = min(os.statvfs(home_of(workload)).f_frsize, 4096) or 1
    data = fmean(size + -size % block for size in workload.sizes)
    return Room(1 + 1 / workload.files_per_dir, data + block / workload.files_per_dir)


def files_that_fit(workload: Files) -> float:
    free, each = _free(home_of(workload)), _per_file(workload)
    return min(free.inodes / each.inodes, free.space / each.space)


def check_room(sets: Iterable[tuple[Files, int]]) -> None:
    """Each workload is given with a number of its files. All of them exist at once."""
    needed: dict[int, Room] = {}
    for workload, count in sets:
        if not count:
            continue
        path, each = workload.path, _per_file(workload)
        device, free = os.stat(home_of(workload)).st_dev, _free(home_of(workload))
        inodes, space = needed.get(device, (0, 0))
        inodes += count * each.inodes + 2 * (workload.threads + 1)  # directories, and the marker
        space += count * each.space
        needed[device] = Room(inodes, space)
        if inodes > free.inodes:
            raise Refused(
                f"the files and their directories need {inodes:,.0f} inodes, and {path} has "
                f"{free.inodes:,.0f} free (see df -i); use fewer `files`"
            )
        if space > free.space:
            raise Refused(
                f"the files need {format_size(space)}, and {path} has {format_size(free.space)} "
                "free; use fewer `files`, or a smaller file_size"
            )
