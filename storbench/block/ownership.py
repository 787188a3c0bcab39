"""Whether a file is storbench's own, and so may be changed. Doubt means that it is not.

At rest, our file has a mark in an extended attribute with the size and mtime that we left: the
attribute alone would survive `cp precious testfile`. While we write, the mark only says "busy".
If it still does after a kill, or there is none, the stamps in sampled sectors decide. Locks tell
other runs which files are being written, or are too new to have a stamp.
"""

import enum
import fcntl
import os
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from storbench import _engine
from storbench.block.extents import MAX_GAPS, data_extents
from storbench.block.values import SECTOR

_MARK = "user.storbench"
_BUSY = b"busy"
_SAMPLES = 256
_SAMPLE_SIZE = 64 * 1024
_SETTLING, _CLAIMING = 0.1, 1.0  # seconds
_SECOND_LOOKS = 2
_FLOCK = struct.Struct("hhqqi4x")


class Owner(enum.Enum):
    FOREIGN = enum.auto()
    OURS = enum.auto()
    # Ours, but half-written on a file system that doesn't say where: some sectors are zeros.
    OURS_WITH_BLANKS = enum.auto()


def lock_byte(file: int, byte: int, command: int, kind: int) -> tuple[int, ...]:
    """The kernel's reply: kind, whence, start, length and pid."""
    return _FLOCK.unpack(fcntl.fcntl(file, command, _FLOCK.pack(kind, os.SEEK_SET, byte, 1, 0)))


class Lock(enum.IntEnum):
    """Advisory locks that die with their process, each on a byte that no file reaches."""

    WRITING = 2**62
    LAYING_OUT = 2**62 + 2
    CREATED = 2**62 + 4  # by a run that is not over

    def take(self, file: int, kind: int = fcntl.F_RDLCK) -> bool:
        """False if another holds it. Where the file system has no locks, none can."""
        try:
            lock_byte(file, self, fcntl.F_OFD_SETLK, kind)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def is_held(self, file: int) -> bool | None:
        """By another open file of storbench's; None where that can't be known."""
        try:
            kind, _, start, length, _ = lock_byte(file, self, fcntl.F_OFD_GETLK, fcntl.F_WRLCK)
        except OSError:
            return None
        if kind == fcntl.F_UNLCK:
            return False
        # Another program's lock on the whole file covers this byte too.
        return (start, length) == (self, 1) or None


def owner_of(file: int) -> Owner:
    """`file` is open for buffered reading."""
    for _ in range(_SECOND_LOOKS):
        began = time.time()
        if (owner := _judge(file)) is not Owner.FOREIGN:
            return owner
        # Another run may have begun to write meanwhile, or be between creating and claiming it.
        status = os.fstat(file)
        settled = status.st_ctime + (_SETTLING if status.st_size else _CLAIMING)
        if settled <= began or status.st_ctime > time.time():
            return owner
        time.sleep(max(0, settled - time.time()))
    return _judge(file)


def _judge(file: int) -> Owner:
    if Lock.WRITING.is_held(file):
        return Owner.OURS
    mark = None
    with suppress(OSError):
        mark = os.getxattr(file, _MARK)
    if mark not in (None, _BUSY):
        return Owner.OURS if mark == _resting_mark(file) else Owner.FOREIGN
    stamped, zero, other = _sample(file)
    if other or not (stamped or (mark == _BUSY and not zero) or Lock.CREATED.is_held(file)):
        return Owner.FOREIGN
    return Owner.OURS_WITH_BLANKS if zero else Owner.OURS


@contextmanager
def writing(file: int, stuck: threading.Event | None = None) -> Iterator[None]:
    """Around writes to a file that is ours. An exception leaves it to be judged by its stamps.

    So do writes that are stuck, since they may yet land and change its mtime.
    """
    deadline = time.monotonic() + 1
    while not Lock.WRITING.take(file) and time.monotonic() < deadline:
        time.sleep(0.001)  # another run is setting the resting mark
    _set_mark(file, _BUSY)
    try:
        yield
        Lock.WRITING.take(file, fcntl.F_UNLCK)
        # Only the last writer can have the lock to itself.
        if not (stuck and stuck.is_set()) and Lock.WRITING.take(file, fcntl.F_WRLCK):
            _put_to_rest(file)
    finally:
        Lock.WRITING.take(file, fcntl.F_UNLCK)


def _put_to_rest(file: int) -> None:
    # Set back, so that even a write within the same tick of the clock changes the mtime.
    with suppress(PermissionError):
        os.utime(file, ns=(os.fstat(file).st_atime_ns, time.time_ns() - 2 * 10**9))
    _set_mark(file, _resting_mark(file))


def _resting_mark(file: int) -> bytes:
    status = os.fstat(file)
    return b"%d %d" % (status.st_size, status.st_mtime_ns)


def _set_mark(file: int, mark: bytes) -> None:
    with suppress(OSError):  # no extended attributes here: the stamps will do
        os.setxattr(file, _MARK, mark)


def _sample(file: int) -> tuple[int, int, int]:
    """Counts of stamped, zero and other sectors; it stops at the first of the others."""
    size = os.fstat(file).st_size
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
    stamped = zero = other = 0
    for piece in _pieces(file, size):
        start = piece.start - piece.start % SECTOR
        counts = _engine.count_stamps(os.pread(file, piece.stop - start, start), start)
        stamped, zero, other = stamped + counts[0], zero + counts[1], counts[2]
        if other:
            break
    return stamped, zero, other


def _pieces(file: int, size: int) -> Iterator[range]:
    """The data at both ends and at even steps between: all of it, in a file up to 16 MiB."""
    step = max(_SAMPLE_SIZE, size // _SAMPLES // _SAMPLE_SIZE * _SAMPLE_SIZE)
    for start in (*range(0, size, step), max(0, size - _SAMPLE_SIZE)):
        wanted = _SAMPLE_SIZE
        os.posix_fadvise(file, start, step, os.POSIX_FADV_DONTNEED)
        for extent in islice(data_extents(file, start, min(start + step, size)), MAX_GAPS):
            yield extent[:wanted]
            if (wanted := wanted - len(extent)) <= 0:
                break
