"""Whether a file is storbench's own, and so may be changed. Doubt means that it is not.

At rest, our file has a mark with the size and mtime that we left: a mark alone would survive
`cp precious testfile`. While we write, the mark says "busy", and how large the file may get. If it
still does after a kill, or is on a copy, or can't be kept at all, the stamps in its sectors decide.
"""

import enum
import fcntl
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from storbench.block import marks
from storbench.block.locks import Lock, Zone, is_locked_by_another_program
from storbench.block.marks import Mark
from storbench.block.scanning import count_sectors, read_all, read_samples, read_spots
from storbench.runner.context import RunContext
from storbench.workloads.block import SECTOR

_SETTLING = 0.1  # seconds
_COARSEST_TICK = 2.0  # seconds, of the file times on FAT
_RECHECKS = 2
_vouched: Counter[tuple[int, int]] = Counter()  # by device and inode


class Owner(enum.Enum):
    FOREIGN = enum.auto()
    OURS = enum.auto()
    EMPTY = enum.auto()  # someone else's, but a job that writes has nothing to destroy
    PROBABLY_OURS = enum.auto()  # going by samples; `confirm` before changing it


def owner_of(file: int) -> Owner:
    """`file` is open for buffered reading."""
    for _ in range(_RECHECKS):
        began = time.time()
        if (owner := _find_owner(file)) not in (Owner.FOREIGN, Owner.EMPTY):
            return owner
        # Another run may have begun or ended its writing meanwhile.
        changed = os.fstat(file).st_ctime
        if changed + _SETTLING <= began or changed > time.time():
            return owner
        time.sleep(max(0, changed + _SETTLING - time.time()))
    return _find_owner(file)


def _find_owner(file: int) -> Owner:
    status, mark = os.fstat(file), marks.load(file)
    if not status.st_size:
        if not _holds_nothing(file):
            return Owner.FOREIGN
        is_marked = mark and (mark.is_busy or mark.describes(status))
        return Owner.OURS if is_marked or Lock.CREATED.is_held(file) else Owner.EMPTY
    if Zone.SIZES.find(file, range(status.st_size, status.st_size + 1)) is not None:
        return Owner.OURS
    if mark is None:
        owner = _by_samples(file, was_busy=False)
        return Owner.FOREIGN if owner is Owner.FOREIGN or marks.can_have_attributes(file) else owner
    if mark.is_busy:
        if status.st_size > mark.size:
            return Owner.FOREIGN
        return Owner.OURS if _has_writer(file, status) else _by_samples(file, was_busy=True)
    if not mark.describes(status):
        return Owner.FOREIGN
    return Owner.OURS if mark.inode in (0, status.st_ino) else _by_samples(file, was_busy=False)


def _has_writer(file: int, status: os.stat_result) -> bool:
    return bool(Lock.WRITING.is_held(file) or _vouched[status.st_dev, status.st_ino])


@contextmanager
def vouching(status: os.stat_result) -> Iterator[None]:
    """In place of a lock, while a job of this process writes a file that it does not hold open."""
    _vouched[key := (status.st_dev, status.st_ino)] += 1
    try:
        yield
    finally:
        _vouched[key] -= 1
        if not _vouched[key]:
            del _vouched[key]


def mark_new(file: int) -> None:
    """An empty file that a run made, so that a job which only reads may fill it."""
    marks.store_at_rest(file, Mark(0, stamped=True))


def _holds_nothing(file: int) -> bool:
    """The kernel's own files have no size, and a database may be about to fill an empty one."""
    top = Path(f"/proc/self/fd/{file}").readlink().parts[1]
    if top in ("proc", "sys") or is_locked_by_another_program(file):
        return False
    return not os.preadv(file, [bytearray(1)], 0)


def _by_samples(file: int, was_busy: bool) -> Owner:
    stamped, zero, other = count_sectors(read_samples(file, range(os.fstat(file).st_size)))
    if other or not (stamped or (was_busy and not zero) or Lock.CREATED.is_held(file)):
        return Owner.FOREIGN
    return Owner.PROBABLY_OURS


def confirm(file: int, path: str, context: RunContext) -> Owner:
    """Settle PROBABLY_OURS by reading every sector."""
    status, began = os.fstat(file), time.time()
    if count_sectors(read_all(file, range(status.st_size), f"checking {path}", context)).other:
        return Owner.FOREIGN
    if status.st_ctime + _COARSEST_TICK < began:  # so any write from then on shows in the mtime
        stamped = not status.st_size % SECTOR
        marks.remember(status, Mark(status.st_size, status.st_mtime_ns, stamped=stamped))
    return Owner.OURS


@contextmanager
def writing(
    file: int, stuck: threading.Event | None = None, end: int = 0, stamped: bool = True
) -> Iterator[Mark]:
    """Around writes, up to `end`, to a file that is ours. Gives the mark, for the caller to add to.

    Writes that are stuck leave the file busy, since they may yet land and change its mtime. So does
    a size or data that no run gave it: someone else has written to it meanwhile.
    """
    before = os.fstat(file)
    limit = max(before.st_size, end)
    Zone.SIZES.publish(file, range(limit + 1))
    deadline = time.monotonic() + 1
    while not Lock.WRITING.take(file) and time.monotonic() < deadline:
        time.sleep(0.001)  # another run is setting the resting mark
    mark = _inherited(file, before)
    mark.size = max(mark.size, limit)
    mark.stamped = mark.stamped and stamped and not limit % SECTOR
    marks.store_busy(file, mark)
    try:
        yield mark
    finally:
        if not (stuck and stuck.is_set()):
            with suppress(OSError):  # it stays busy
                _finish(file, mark, before.st_size)
        _release(file, before)


def settle(file: int, mark: Mark) -> None:
    """After writes for which the file was not held open, unless its data is someone else's now."""
    status = os.fstat(file)
    mark.stamped = mark.stamped and not status.st_size % SECTOR
    try:
        _finish(file, mark, mark.complete.stop)
    finally:
        _release(file, status)


def _release(file: int, status: os.stat_result) -> None:
    Lock.WRITING.take(file, fcntl.F_UNLCK)
    if not Lock.WRITING.is_held(file):
        marks.forget_busy(status)


def _inherited(file: int, status: os.stat_result) -> Mark:
    """What is known of the file as a writer finds it."""
    mark = marks.load(file)
    if mark and mark.is_busy and Lock.WRITING.is_held(file):
        return mark
    if mark and mark.describes(status) and status.st_size:
        return mark
    return Mark(0, stamped=not status.st_size)


def _finish(file: int, mark: Mark, size_before: int) -> None:
    _merge_other_writers(file, mark)
    marks.store_busy(file, mark)
    Lock.WRITING.take(file, fcntl.F_UNLCK)
    # Only the last writer can have the lock to itself.
    if Lock.WRITING.take(file, fcntl.F_WRLCK):
        _merge_other_writers(file, mark)
        if not size_before <= os.fstat(file).st_size <= mark.size:
            return
        # The mtime can't show what others wrote while we did, such as a copy over the file.
        if not (mark.stamped and count_sectors(read_spots(file)).other):
            marks.store_at_rest(file, mark)


def _merge_other_writers(file: int, mark: Mark) -> None:
    if (theirs := marks.load(file)) and theirs.is_busy:
        mark.size = max(mark.size, theirs.size)
        mark.stamped = mark.stamped and theirs.stamped
        mark.add_complete(theirs.complete)
