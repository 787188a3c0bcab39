"""The caps that cgroups put on a disk. The wait for one shows in none of its counters."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from storbench.linux.mounts import mount_lines, unescape
from storbench.linux.process import read_text


class Throttle(NamedTuple):
    group: str  # its directory
    op: str  # "read" or "write"
    unit: str  # "iops" or "bps"
    limit: int
    counter_file: str
    counter_pattern: str

    def issued(self) -> int:
        """The I/Os or bytes that the group has issued; 0 once the group is gone."""
        return _find_number(self.group, self.counter_file, self.counter_pattern)


def throttles_on(disk_numbers: set[str]) -> Iterator[Throttle]:
    """Of every cgroup in sight. A disk's number is its major:minor."""
    for mount in mount_lines():
        if mount.file_system == "cgroup2":
            read = _of_v2
        elif mount.file_system == "cgroup" and "blkio" in mount.shared_options.split(","):
            read = _of_v1
        else:
            continue
        for group, _, _ in os.walk(unescape(mount.point)):
            for number in disk_numbers:
                for op in ("read", "write"):
                    yield from (found for found in read(group, number, op) if found.limit)


def _of_v1(group: str, number: str, op: str) -> Iterator[Throttle]:
    for unit, counter in (("iops", "io_serviced"), ("bps", "io_service_bytes")):
        limit = _find_number(group, f"blkio.throttle.{op}_{unit}_device", f"{number} ")
        file = f"blkio.throttle.{counter}"
        yield Throttle(group, op, unit, limit, file, f"{number} {op.title()} ")


def _of_v2(group: str, number: str, op: str) -> Iterator[Throttle]:
    for unit, counter in (("iops", "ios"), ("bps", "bytes")):
        limit = _find_number(group, "io.max", f"{number} .*{op[0]}{unit}=")
        yield Throttle(group, op, unit, limit, "io.stat", f"{number} .*{op[0]}{counter}=")


def _find_number(group: str, file: str, line_start: str) -> int:
    found = re.search(rf"(?m)^{line_start}(\d+)", read_text(f"{group}/{file}"))
    return int(found[1]) if found else 0
