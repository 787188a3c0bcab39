"""Keeping writes off a block device that something else is using."""

import errno
import fcntl
import os
import sys
import time

from storbench.block.ownership import lock_byte
from storbench.errors import Refused
from storbench.workload import Host

_BLKROGET = 0x125E
_ATTEMPTS = 20


def claim(path: str, host: Host | None = None) -> int:
    """A descriptor that keeps others from mounting the device until it is closed.

    The kernel grants it, whatever name the device goes by, only if neither the device nor a
    partition of it is mounted, swap, or part of another device. Hosts of one run that share a
    kernel share the claim: its holder locks the byte that is numbered after the run.
    """
    device = _take(path) if host is None else _take_or_share(path, host.run)
    if device is None:
        raise Refused(
            f"{path} is in use: it or a partition of it is mounted, is swap, or is held by another "
            "device or program; release it, or test a file on it instead"
        )
    if int.from_bytes(fcntl.ioctl(device, _BLKROGET, bytes(4)), sys.byteorder):
        os.close(device)
        raise Refused(f"{path} is read-only; use a pattern that only reads")
    return device


def _take(path: str) -> int | None:
    try:
        return os.open(path, os.O_RDONLY | os.O_EXCL | os.O_CLOEXEC)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return None


def _take_or_share(path: str, run: int) -> int | None:
    # More than once, since a holder takes and drops the claim and its lock in two steps.
    for _ in range(_ATTEMPTS):
        if (device := _take(path)) is not None:
            lock_byte(device, run, fcntl.F_OFD_SETLK, fcntl.F_RDLCK)
            return device
        device = os.open(path, os.O_RDONLY | os.O_CLOEXEC)
        if lock_byte(device, run, fcntl.F_OFD_GETLK, fcntl.F_WRLCK)[0] == fcntl.F_RDLCK:
            return device
        os.close(device)
        time.sleep(0.05)
    return None
