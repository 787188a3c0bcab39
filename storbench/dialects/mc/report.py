"""What a copy moved, and what the whole process took, as `time` would say."""

import os
import resource
import time
from pathlib import Path
from typing import TYPE_CHECKING

from storbench.units import format_count, format_size, format_throughput
from storbench.views.text import printable

if TYPE_CHECKING:
    from storbench.results.result import Result

_START_TIME = 19  # its place in /proc/self/stat, after the command's name


def _process_age() -> float:
    ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[_START_TIME])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")


def summary(result: "Result") -> str:
    moved = f"{result.ops:,} file{'s' * (result.ops != 1)}, {format_size(result.bytes)}"
    rates = [format_throughput(result.throughput)]
    if result.ops > 1:
        rates.append(f"{format_count(result.iops)} files/s")
    if retries := result.counters.get("retries"):
        rates.append(f"{retries:,} retr{'ies' if retries > 1 else 'y'}")
    verb = "copied" if result.status == "complete" else f"{result.status} after"
    usage = resource.getrusage(resource.RUSAGE_SELF)
    lines = [
        *(f"{finding.code}: {finding.message}" for finding in result.invalidating()),
        f"{verb} {moved} in {result.seconds:.2f} s: {', '.join(rates)}",
        f"wall {_process_age():.2f} s, user {usage.ru_utime:.2f} s, system {usage.ru_stime:.2f} s",
    ]
    return "\n".join(map(printable, lines))
