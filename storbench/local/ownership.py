"""Whether a file is storbench's own, and so may be changed. Doubt means that it is not.

At rest, our file has a mark with the size and mtime that we left: a mark alone would survive
`cp precious testfile`. While we write, the mark says "busy", and how large the file may get. If it
still does after a kill, or is on a copy, or can't be kept at all, the stamps in its sectors decide.
"""

import enum
import errno
import fcntl
import os
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby, islice
from typing import NamedTuple

from storbench import _engine
from storbench.linux.locks import Lock, Zone, is_locked_by_another_program
from storbench.local import marks
from storbench.local.held import route_to
from storbench.local.marks import Mark
from storbench.runner.context import RunContext
from storbench.workloads.block_options import SECTOR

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
    key = status.st_dev, status.st_ino
    _vouched[key] += 1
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
    if os.readlink(route_to(file)).startswith(("/proc/", "/sys/")) or is_locked_by_another_program(
        file
    ):
        return False
    return not os.preadv(file, [bytearray(1)], 0)


def _by_samples(file: int, was_busy: bool) -> Owner:
    stamped, zero, other = count_sectors(read_samples(file, range(os.fstat(file).st_size)))
    if other:
        return Owner.FOREIGN
    is_only_allocated = was_busy and not zero  # by a run that was killed before it wrote
    if stamped or is_only_allocated or Lock.CREATED.is_held(file):
        return Owner.PROBABLY_OURS
    return Owner.FOREIGN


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


# Reading a file's extents and data


MAX_GAPS = 4096


def data_extents(file: int, start: int, end: int) -> Iterator[range]:
    while start < end:
        try:
            start = os.lseek(file, start, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return
        stop = min(os.lseek(file, start, os.SEEK_HOLE), end)
        if start < stop:
            yield range(start, stop)
        start = stop


def find_gaps(file: int, start: int, end: int, drop_cache: bool = True) -> list[range]:
    """Holes, unwritten extents and what lies past the end. Past MAX_GAPS, all the rest is one."""
    if drop_cache:
        # An unwritten extent counts as data for as long as its zeros are cached.
        os.posix_fadvise(file, start, end - start, os.POSIX_FADV_DONTNEED)
    return gaps_between(data_extents(file, start, end), start, end)


def gaps_between(extents: Iterable[range], start: int, end: int) -> list[range]:
    gaps = []
    for extent in islice(extents, MAX_GAPS):
        gaps.append(range(start, extent.start))
        start = extent.stop
    return [gap for gap in (*gaps, range(start, end)) if gap]


_SAMPLES = 256
_SAMPLE_SIZE = 64 * 1024
_READ_SIZE = 2**20
_BLANK = bytes(4096)


class Chunk(NamedTuple):
    offset: int  # a multiple of the sector size
    data: bytes


class Sectors(NamedTuple):
    stamped: int
    zero: int
    other: int


def count_sectors(chunks: Iterable[Chunk]) -> Sectors:
    """It stops at the first chunk with a sector that is neither stamped nor zero."""
    stamped = zero = other = 0
    for offset, data in chunks:
        more_stamped, more_zero, other = _engine.count_stamps(data, offset)
        stamped += more_stamped
        zero += more_zero
        if other:
            break
    return Sectors(stamped, zero, other)


def read_samples(file: int, span: range) -> Iterator[Chunk]:
    """64 KiB of data at both ends, and at even steps between."""
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
    step = max(_SAMPLE_SIZE, len(span) // _SAMPLES // _SAMPLE_SIZE * _SAMPLE_SIZE)
    for start in (*span[::step], max(span.start, span.stop - _SAMPLE_SIZE)):
        wanted = _SAMPLE_SIZE
        for extent in islice(data_extents(file, start, min(start + step, span.stop)), MAX_GAPS):
            yield _read(file, extent[:wanted])
            wanted -= len(extent)
            if wanted <= 0:
                break


def read_spots(file: int) -> Iterator[Chunk]:
    """A sector at each end and one in the middle: few enough for every file of every run."""
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
    size = os.fstat(file).st_size
    for offset in (0, size // 2, size - 1) if size else ():
        yield _read(file, range(offset, offset - offset % SECTOR + SECTOR))


def read_all(file: int, span: range, label: str, context: RunContext) -> Iterator[Chunk]:
    """Under a progress bar, and without filling the page cache."""
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_SEQUENTIAL)
    with context.progress.task(label, len(span)) as task:
        for extent in data_extents(file, span.start, span.stop):
            for start in extent[::_READ_SIZE]:
                context.check_interrupt()
                yield _read(file, range(start, min(start + _READ_SIZE, extent.stop)))
                os.posix_fadvise(file, start, _READ_SIZE, os.POSIX_FADV_DONTNEED)
                task.update(start - span.start)


def _read(file: int, span: range) -> Chunk:
    start = span.start - span.start % SECTOR
    data = bytearray(span.stop - start)
    return Chunk(start, bytes(data[: os.preadv(file, [data], start)]))


def unconfirmed(file: int, span: range) -> list[range]:
    """The parts of the span that the file has, and that its mark does not show as written."""
    start, stop = span.start - span.start % len(_BLANK), min(span.stop, os.fstat(file).st_size)
    complete = mark.complete if (mark := marks.load(file)) else range(0)
    before, after = range(start, min(stop, complete.start)), range(max(start, complete.stop), stop)
    return [part for part in (before, after) if part]


def find_blanks(file: int, parts: list[range], path: str, context: RunContext) -> list[range]:
    """The unwritten parts of our own file where the file system reports no holes, as on CephFS."""
    status, mark = os.fstat(file), marks.load(file)
    whole = range(status.st_size)
    if next(data_extents(file, 0, whole.stop), None) != whole:
        return []
    # A short mark has no range, so a file of nothing but zeros may be what a job was asked for.
    is_short = mark and not (mark.is_busy or mark.inode)
    zeros_may_be_data = is_short and status.st_blocks * 512 >= status.st_size
    blanks = []
    for part in parts:
        samples = list(read_samples(file, part))
        if not any(_is_blank(block) for block in _blocks(samples)):
            continue
        if zeros_may_be_data and not count_sectors(samples).stamped:
            continue
        chunks = read_all(file, part, f"looking for unwritten blocks in {path}", context)
        blanks += gaps_between(_written_extents(chunks), part.start, part.stop)
    return blanks


def _blocks(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    for offset, data in chunks:
        for at in range(0, len(data), len(_BLANK)):
            yield Chunk(offset + at, data[at : at + len(_BLANK)])


def _is_blank(block: Chunk) -> bool:
    return _BLANK.startswith(block.data)


def _written_extents(chunks: Iterable[Chunk]) -> Iterator[range]:
    for is_blank, blocks in groupby(_blocks(chunks), _is_blank):
        if not is_blank:
            first = next(blocks)
            length = len(first.data) + sum(len(block.data) for block in blocks)
            yield range(first.offset, first.offset + length)
