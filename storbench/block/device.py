"""Keeping writes off a block device that something else is using."""

import errno
import fcntl
import os
import sys

from storbench.errors import Refused

_BLKROGET = 0x125E


def claim(path: str) -> int:
    """A descriptor that keeps others from mounting the device until it is closed.

    The kernel grants it, whatever name the device goes by, only if neither the device nor a
    partition of it is mounted, swap, or part of another device.
    """
    try:
        device = os.open(path, os.O_RDONLY | os.O_EXCL | os.O_CLOEXEC)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        raise Refused(
            f"{path} is in use: it or a partition of it is mounted, is swap, or is held by another "
            "device or program; release it, or test a file on it instead"
        ) from None
    if int.from_bytes(fcntl.ioctl(device, _BLKROGET, bytes(4)), sys.byteorder):
        os.close(device)
        raise Refused(f"{path} is read-only; use a pattern that only reads")
    return device
