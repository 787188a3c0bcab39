"""This process's limits and cgroups, the machine that it runs on, and other processes."""

import math
import os
import re
import resource
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from glob import glob
from pathlib import Path
from typing import NamedTuple

from storbench.linux.devices import SYSFS, setting
from storbench.linux.mounts import mount_lines

KTHREADD = "2"  # the process id of the parent of all kernel threads
_SECONDS = {b"throttled_time": 1e-9, b"throttled_usec": 1e-6}  # cgroup v1 and v2


# Limits


def throttled_seconds() -> dict[Path, float]:
    """For this process's cgroup and each visible one above it, since any may hold the quota."""
    found = {}
    with suppress(OSError):  # no cgroups, or none with a CPU controller from here up
        for file in _own_stat_files():
            for key, value in map(bytes.split, file.read_bytes().splitlines()):
                if key in _SECONDS:
                    found[file] = int(value) * _SECONDS[key]
    return found


def throttled_since(before: dict[Path, float]) -> float:
    now = throttled_seconds()
    return max((now[file] - before[file] for file in now.keys() & before.keys()), default=0.0)


def lift_descriptor_limit() -> int:
    """Returns the limit on open files. The soft one is often only 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # a sandbox may forbid it
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def usable_cores() -> int:
    """Those that this process may run on, or as many whole ones as a quota pays for."""
    cores = len(os.sched_getaffinity(0))
    with suppress(OSError):
        for group in (file.parent for file in _own_stat_files()):
            files = (group / name for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
            quota, period = " ".join(f.read_text() for f in files if f.exists()).split()
            if quota.isdecimal():  # else "max" or -1
                cores = min(cores, max(1, math.floor(int(quota) / int(period))))
    return cores


def memory_limits() -> Iterator[int]:
    """Of this process's cgroup and those above it. A container sees its own as the root."""
    groups = _own_cgroups()
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        if group := groups.get(controller):
            for level in (group, *group.parents):
                limit = setting(SYSFS / "fs/cgroup" / controller / level.relative_to("/") / name)
                if isinstance(limit, int):
                    yield limit


def _own_cgroups() -> dict[str, Path]:
    """By controller. That of cgroup v2 has no name."""
    groups = {}
    for line in read_text("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        groups.update(dict.fromkeys(controllers.split(","), Path(path)))
    return groups


def _own_stat_files() -> list[Path]:
    groups = _own_cgroups()
    return _stat_files(groups.get("cpu"), groups.get(""))


@cache
def _stat_files(v1_group: Path | None, v2_group: Path | None) -> list[Path]:
    files = []
    for mount in mount_lines():
        if mount.file_system == "cgroup2":
            group = v2_group
        elif mount.file_system == "cgroup" and "cpu" in mount.shared_options.split(","):
            group = v1_group
        else:
            continue
        if group and group.is_relative_to(mount.root):
            below = group.relative_to(mount.root)
            files += [Path(mount.point, level, "cpu.stat") for level in (below, *below.parents)]
    return [file for file in files if _takes_quota(file.parent)]


def _takes_quota(group: Path) -> bool:
    return (group / "cpu.max").exists() or (group / "cpu.cfs_quota_us").exists()


# The machine


def physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def available_memory() -> float:
    """In bytes; infinite if the kernel does not say."""
    found = re.search(r"MemAvailable:\s*(\d+)", read_text("/proc/meminfo"))
    return int(found[1]) * 1024 if found else math.inf


def free_aio_slots() -> int | None:
    most, used = (setting(Path("/proc/sys/fs", name)) for name in ("aio-max-nr", "aio-nr"))
    return most - used if isinstance(most, int) and isinstance(used, int) else None


def boot_id() -> str:
    """With its newline. Stored names and leases hold digests of exactly this text."""
    return Path("/proc/sys/kernel/random/boot_id").read_text()


def is_on_node(cpu: int, node: int | str) -> bool:
    """`node` is a NUMA node's number, or a glob pattern for several."""
    return bool(glob(f"{SYSFS}/devices/system/cpu/cpu{cpu}/node{node}"))


@cache
def cpu_model() -> str:
    # The first CPU is enough: on a large machine, the whole file is slow to make.
    with open("/proc/cpuinfo") as cpus:
        first = cpus.read(2048)
    # Arm gives numbers for the maker and the core, and no name.
    fields = re.findall(r"^(model name|CPU implementer|CPU part)\s*: (.*)", first, re.MULTILINE)
    named = dict(fields)
    return named.get("model name") or " ".join(named.values()) or "unknown"


# Processes


class ProcessStat(NamedTuple):
    is_zombie: bool
    start_time: int  # clock ticks since the boot


def process_stat(pid: int | str) -> ProcessStat:
    """`pid` may be "self"."""
    # The command's name comes first, in brackets, and may hold any character.
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return ProcessStat(fields[0] == b"Z", int(fields[19]))


def process_ids() -> list[str]:
    return glob("[0-9]*", root_dir="/proc")


def open_files(pid: int | str) -> list[str]:
    """Their names. Raises OSError if the process is gone, or is not ours to look at."""
    names = []
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):  # closed meanwhile
            names.append(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return names


def sees_kernel_threads() -> bool:
    """A container does not."""
    return read_text(f"/proc/{KTHREADD}/comm") == "kthreadd\n"


def is_kernel_thread(pid: str) -> bool:
    return not read_text(f"/proc/{pid}/cmdline")


@cache
def queue_libraries() -> dict[str, str]:
    """From the names of the files that are loaded: libaio has no call that gives its version."""
    loaded = Path("/proc/self/maps").read_text(errors="replace")
    return dict(re.findall(r"/(libaio|liburing)[-\w]*\.so\.(\S+)", loaded))


def read_text(path: str) -> str:
    """Empty if the file is gone, or is not ours to read."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.read())
    return ""
