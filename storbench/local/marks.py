"""The mark on a file that storbench made, and where it is kept.

Its place is an extended attribute. A file system that has none gets a checksum of the mark as the
fraction of a second in the file's mtime, which any other write replaces. Where times are too coarse
for that, only this process knows the mark.
"""

import errno
import os
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

from storbench.workloads.workload import LARGEST

_NAME = "user.storbench"
_SECOND = 10**9
_TICK = 100  # nanoseconds, as on SMB
_remembered: dict[tuple[int, int], "Mark"] = {}


@dataclass
class Mark:
    size: int  # while busy, the most that its writers may leave
    mtime: int = 0  # nanoseconds; 0 while busy
    inode: int = 0  # `cp -a` copies all the rest; 0 if not recorded
    complete: range = range(0)  # known to have no unwritten blocks
    stamped: bool = False  # all of its data bears stamps
    writer: int = 0  # identifies the last job that wrote to it; 0 if not recorded

    @property
    def is_busy(self) -> bool:
        return not self.mtime

    def describes(self, status: os.stat_result) -> bool:
        """Whether this file is as storbench left it, or is an exact copy of one that was."""
        return not self.is_busy and (self.size, self.mtime) == (status.st_size, status.st_mtime_ns)

    def add_complete(self, more: range) -> None:
        """One range is kept: both if they touch, or else the longer."""
        known = self.complete
        if known and more and more.start <= known.stop and known.start <= more.stop:
            self.complete = range(min(known.start, more.start), max(known.stop, more.stop))
        else:
            self.complete = max(known, more, key=len)


def writer_id(key: int) -> int:
    """Short, so that the mark fits in the inode."""
    return key % 2**24


def load(file: int) -> Mark | None:
    status = os.fstat(file)
    remembered = _remembered.get((status.st_dev, status.st_ino))
    if remembered and remembered.describes(status):
        return replace(remembered)
    with suppress(OSError):
        return _decode(os.getxattr(file, _NAME))
    if signed := _from_mtime(status):
        return signed
    return replace(remembered) if remembered and remembered.is_busy else None


def can_have_attributes(file: int) -> bool:
    """Asks by replacing one that never exists, since some file systems only refuse to write."""
    try:
        os.setxattr(file, f"{_NAME}.absent", b"", os.XATTR_REPLACE)
    except OSError as error:
        return error.errno not in (errno.EOPNOTSUPP, errno.ENOSYS, errno.EPERM)
    return True


def store_busy(file: int, mark: Mark) -> None:
    busy = replace(mark, mtime=0)
    if not _set_attribute(file, busy):
        remember(os.fstat(file), busy)


def store_at_rest(file: int, mark: Mark) -> None:
    status = os.fstat(file)
    complete = range(mark.complete.start, min(mark.complete.stop, status.st_size))
    mark = replace(mark, size=status.st_size, inode=status.st_ino, complete=complete or range(0))
    # Set back, so that even a write within the same tick of the clock changes the mtime.
    earlier = time.time_ns() - 3 * _SECOND
    mark.mtime = _set_mtime(file, earlier)
    if not _set_attribute(file, mark):
        mark.mtime = _set_mtime(file, _signed_mtime(mark, earlier // _SECOND))
        remember(status, mark)


def remember(status: os.stat_result, mark: Mark) -> None:
    _remembered[status.st_dev, status.st_ino] = mark


def forget_busy(status: os.stat_result) -> None:
    """A busy mark fits any file, so it must not be left for the next one with this inode number."""
    key = status.st_dev, status.st_ino
    if (mark := _remembered.get(key)) and mark.is_busy:
        _remembered.pop(key, None)


def _set_mtime(file: int, mtime: int) -> int:
    """Returns the time that the file then has: only its owner may set it, and it may be rounded."""
    with suppress(OSError):
        os.utime(file, ns=(os.fstat(file).st_atime_ns, mtime))
    return os.fstat(file).st_mtime_ns


def _set_attribute(file: int, mark: Mark) -> bool:
    try:
        os.setxattr(file, _NAME, _encode(mark))
    except OSError:
        return False
    status = os.fstat(file)
    _remembered.pop((status.st_dev, status.st_ino), None)
    return True


def _encode(mark: Mark) -> bytes:
    complete = mark.complete.start, mark.complete.stop
    fields = mark.size, mark.mtime, mark.inode, *complete, mark.stamped, mark.writer
    return b" ".join(b"%x" % field for field in fields)


def _decode(text: bytes) -> Mark:
    """A mark that can't be read describes no file."""
    with suppress(ValueError):
        match text.split():
            case [b"busy"]:  # this and the next are the short forms, which stored files may have
                return Mark(LARGEST)
            case [size, mtime]:
                return Mark(int(size), int(mtime))
            case fields:
                length, modified, inode, start, stop, stamped, writer = (int(f, 16) for f in fields)
                return Mark(length, modified, inode, range(start, stop), bool(stamped), writer)
    return Mark(-1, -1)


def _signed_mtime(mark: Mark, second: int) -> int:
    is_complete = mark.complete == range(mark.size)
    fields = second, mark.size, mark.inode, is_complete, mark.stamped
    # Never a whole second, which is what archives and coarse clocks give.
    ticks = 1 + zlib.crc32(b"%d %d %d %d %d" % fields) % (_SECOND // _TICK - 1)
    return second * _SECOND + ticks * _TICK


def _from_mtime(status: os.stat_result) -> Mark | None:
    size, mtime = status.st_size, status.st_mtime_ns
    if mtime == status.st_ctime_ns:  # set by a write, so any match would be chance
        return None
    for complete, stamped in product((range(size), range(0)), (True, False)):
        mark = Mark(size, mtime, status.st_ino, complete, stamped)
        if _signed_mtime(mark, mtime // _SECOND) == mtime:
            return mark
    return None
