"""The machine's limits on what a job holds in flight: buffer memory, aio slots and descriptors."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from storbench.block.environment import SYSFS, setting
from storbench.block.workload import Block
from storbench.errors import Refused
from storbench.units import format_size

_PAGE = 4096
_ALWAYS_FITS = 2**24  # Python itself needs twice this


def buffer_bytes(workload: Block) -> int:
    """Of a workload whose depth is decided; as `set_up` in csrc/block/block.c maps them."""
    spare = int(workload.verify or workload.data != "random")
    largest = workload.sizes[-1]
    buffers: int = workload.threads * ((workload.queue_depth or 1) + spare)
    return buffers * (largest + -largest % _PAGE)


def lift_descriptor_limit() -> None:
    """A run opens each file a few times, and the soft limit is often only 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # a sandbox may forbid it
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def check_aio_slots(workload: Block) -> None:
    """They are the whole machine's, so a job that can't have enough takes none."""
    most, used = (setting(Path("/proc/sys/fs", name)) for name in ("aio-max-nr", "aio-nr"))
    if workload.engine != "libaio" or not (isinstance(most, int) and isinstance(used, int)):
        return
    if (wanted := workload.threads * (workload.queue_depth or 1)) > most - used:
        raise Refused(
            f"libaio needs {wanted:,} slots, and {most - used:,} are free; "
            "lower threads or queue_depth, or raise the sysctl fs.aio-max-nr"
        )


def check_buffers(wanted: int) -> None:
    """Past the memory, the kernel would kill the process with no message."""
    if wanted <= _ALWAYS_FITS:
        return
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    memory = min([physical, *_cgroup_limits()])
    if wanted > memory // 2:
        whose = "the memory" if memory == physical else "this cgroup's memory"
        raise Refused(
            f"the buffers need {format_size(wanted)}, over the limit of half {whose} "
            f"({format_size(memory // 2)}); lower threads, queue_depth or block_size"
        )


def _cgroup_limits() -> Iterator[int]:
    """Of this process's cgroup and those above it. A container sees its own as the root."""
    for line in str(setting(Path("/proc/self/cgroup")) or "").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        for level in (Path(group), *Path(group).parents):
            limit = setting(SYSFS / "fs/cgroup" / controllers / level.relative_to("/") / name)
            if isinstance(limit, int):
                yield limit
