"""Test beds: real devices and servers whose behaviour is known, for tests and benchmarks.

Each is a context manager that removes all it made, and raises Unavailable where it can't be had.
"""

from beds.cap import io_cap
from beds.host import ROOT, MiB, Unavailable, disk_directory, find_program
from beds.loop import loop_device, loop_over, memory_file_system
from beds.nbd import nbd_file
from beds.nginx import nginx_bucket
from beds.trace import tracer

__all__ = [
    "ROOT",
    "MiB",
    "Unavailable",
    "disk_directory",
    "find_program",
    "io_cap",
    "loop_device",
    "loop_over",
    "memory_file_system",
    "nbd_file",
    "nginx_bucket",
    "tracer",
]
