"""The machine that a result came from."""

import os
import platform
import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import storbench


def describe_host() -> dict[str, Any]:
    system = os.uname()
    return {
        "host": system.nodename,
        "kernel": system.release,
        "machine": system.machine,
        "cpu": _cpu_model(),
        "cpus": len(os.sched_getaffinity(0)),
        "memory": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "versions": {
            "storbench": storbench.__version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
            **_queue_libraries(),
        },
    }


@cache
def _cpu_model() -> str:
    # The first CPU is enough: on a large machine, the whole file is slow to make.
    with open("/proc/cpuinfo") as cpus:
        first = cpus.read(2048)
    # Arm gives numbers for the maker and the core, and no name.
    fields = re.findall(r"^(model name|CPU implementer|CPU part)\s*: (.*)", first, re.MULTILINE)
    named = dict(fields)
    return named.get("model name") or " ".join(named.values()) or "unknown"


@cache
def _queue_libraries() -> dict[str, str]:
    """From the names of the files that are loaded: libaio has no call that gives its version."""
    loaded = Path("/proc/self/maps").read_text(errors="replace")
    return dict(re.findall(r"/(libaio|liburing)[-\w]*\.so\.(\S+)", loaded))
