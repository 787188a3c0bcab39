"""How runs that share a file know of each other: advisory locks, which die with their process.

All lie past the end of any file, so they block no I/O even where locks are mandatory. Where the
file system has no locks, every lock is granted and none is seen.
"""

import enum
import fcntl
import os
import struct

_FLOCK = struct.Struct("hhqqi4x")
_FIRST = 2**62
_ZONE = 2**58  # bytes


def lock_byte(file: int, byte: int, command: int, kind: int, length: int = 1) -> tuple[int, ...]:
    """The kernel's reply: kind, whence, start, length and pid."""
    request = _FLOCK.pack(kind, os.SEEK_SET, byte, length, 0)
    return _FLOCK.unpack(fcntl.fcntl(file, command, request))


def _take(file: int, start: int, length: int, kind: int) -> bool:
    try:
        lock_byte(file, start, fcntl.F_OFD_SETLK, kind, length)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def _find(file: int, start: int, length: int) -> int | None:
    """The start of another open file's lock on any of these bytes, if there is one."""
    try:
        kind, _, found, _, _ = lock_byte(file, start, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, length)
    except OSError:
        return None
    return None if kind == fcntl.F_UNLCK else found


def is_locked_by_another_program(file: int) -> bool:
    return _find(file, 0, _FIRST) is not None


class Lock(enum.IntEnum):
    """What a run is doing to the file as a whole."""

    WRITING = _FIRST
    LAYING_OUT = _FIRST + 2
    CREATED = _FIRST + 4  # by a run that is not over

    def take(self, file: int, kind: int = fcntl.F_RDLCK) -> bool:
        """False if another holds it."""
        return _take(file, self, 1, kind)

    def is_held(self, file: int) -> bool | None:
        """By another open file of storbench's; None where that can't be known."""
        try:
            kind, _, start, length, _ = lock_byte(file, self, fcntl.F_OFD_GETLK, fcntl.F_WRLCK)
        except OSError:
            return None
        if kind == fcntl.F_UNLCK:
            return False
        # Another program's lock on the whole file covers this byte too.
        return True if (start, length) == (self, 1) else None


class Zone(enum.IntEnum):
    """Ranges of shared locks. A number, such as a process id, is stored as a lock's offset."""

    SIZES = _FIRST + _ZONE  # that writers may leave the file at
    WRITTEN = _FIRST + 2 * _ZONE  # offsets
    VERIFIED = _FIRST + 3 * _ZONE
    # The kernel reports no process for a lock that belongs to an open file.
    WRITER_PIDS = _FIRST + 4 * _ZONE
    VERIFIER_PIDS = _FIRST + 5 * _ZONE
    LAYOUT_PIDS = _FIRST + 6 * _ZONE

    def publish(self, file: int, numbers: range) -> None:
        """Until `file` is closed."""
        if numbers := range(numbers.start, min(numbers.stop, _ZONE)):
            _take(file, self + numbers.start, len(numbers), fcntl.F_RDLCK)

    def find(self, file: int, numbers: range) -> int | None:
        """One of `numbers` that another open file has published."""
        numbers = range(numbers.start, min(numbers.stop, _ZONE))
        found = _find(file, self + numbers.start, len(numbers)) if numbers else None
        if found is None or found < _FIRST:  # a lock that starts lower is another program's
            return None
        return max(found - self, numbers.start)

    def publish_pid(self, file: int) -> None:
        self.publish(file, range(os.getpid(), os.getpid() + 1))

    def name_run(self, file: int) -> str:
        """For a message: the other run that has published its process id here."""
        own = os.getpid()
        # The other run may be in this process, but that is the least likely.
        pid = self.find(file, range(own)) or self.find(file, range(own + 1, _ZONE))
        pid = pid or self.find(file, range(own, own + 1))
        return f"another storbench run (process {pid})" if pid else "another storbench run"
