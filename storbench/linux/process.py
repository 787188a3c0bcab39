"""This process's limits: on open files, and a cgroup's CPU quota, such as a container's."""

import math
import os
import re
import resource
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_SECONDS = {b"throttled_time": 1e-9, b"throttled_usec": 1e-6}  # cgroup v1 and v2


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


def _own_stat_files() -> list[Path]:
    return _stat_files(Path("/proc/self/cgroup").read_text(errors="surrogateescape"))


@cache
def _stat_files(membership: str) -> list[Path]:
    groups = {}
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        groups.update(dict.fromkeys(controllers.split(","), Path(path)))
    files = []
    for controller, root, mount_point in _cpu_mounts():
        group = groups.get(controller)
        if group and group.is_relative_to(root):
            below = group.relative_to(root)
            files += [mount_point / level / "cpu.stat" for level in (below, *below.parents)]
    return [file for file in files if _takes_quota(file.parent)]


def _takes_quota(group: Path) -> bool:
    return (group / "cpu.max").exists() or (group / "cpu.cfs_quota_us").exists()


def _cpu_mounts() -> Iterator[tuple[str, Path, Path]]:
    """Each one's controller as /proc/self/cgroup names it, the group at its top, and its place."""
    for line in Path("/proc/self/mountinfo").read_text(errors="surrogateescape").splitlines():
        found = re.match(r"(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2|cgroup \S+ \S*\bcpu\b)", line)
        if found:
            yield "" if found[3] == "cgroup2" else "cpu", Path(found[1]), Path(found[2])
