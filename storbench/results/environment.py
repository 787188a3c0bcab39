"""The machine that a result came from."""

import os
import platform
from typing import Any

import storbench


def describe_host() -> dict[str, Any]:
    system = os.uname()
    return {
        "host": system.nodename,
        "kernel": system.release,
        "machine": system.machine,
        "versions": {"storbench": storbench.__version__, "python": platform.python_version()},
    }
