"""Reading a file's extents and data, to tell whose it is and whether it is complete."""

import errno
import os
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import NamedTuple

from storbench import _engine
from storbench.block import marks
from storbench.runner.context import RunContext
from storbench.workloads.block import SECTOR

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


class Piece(NamedTuple):
    offset: int  # a multiple of the sector size
    data: bytes


class Sectors(NamedTuple):
    stamped: int
    zero: int
    other: int


def count_sectors(pieces: Iterable[Piece]) -> Sectors:
    """It stops at the first piece with a sector that is neither stamped nor zero."""
    stamped = zero = other = 0
    for offset, data in pieces:
        counts = _engine.count_stamps(data, offset)
        stamped, zero, other = stamped + counts[0], zero + counts[1], counts[2]
        if other:
            break
    return Sectors(stamped, zero, other)


def read_samples(file: int, span: range) -> Iterator[Piece]:
    """64 KiB of data at both ends, and at even steps between."""
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
    step = max(_SAMPLE_SIZE, len(span) // _SAMPLES // _SAMPLE_SIZE * _SAMPLE_SIZE)
    for start in (*span[::step], max(span.start, span.stop - _SAMPLE_SIZE)):
        wanted = _SAMPLE_SIZE
        for extent in islice(data_extents(file, start, min(start + step, span.stop)), MAX_GAPS):
            yield _read(file, extent[:wanted])
            if (wanted := wanted - len(extent)) <= 0:
                break


def read_spots(file: int) -> Iterator[Piece]:
    """A sector at each end and one in the middle: few enough for every file of every run."""
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
    size = os.fstat(file).st_size
    for offset in (0, size // 2, size - 1) if size else ():
        yield _read(file, range(offset, offset - offset % SECTOR + SECTOR))


def read_all(file: int, span: range, label: str, context: RunContext) -> Iterator[Piece]:
    """Under a progress bar, and without filling the page cache."""
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_SEQUENTIAL)
    with context.progress.task(label, len(span)) as task:
        for extent in data_extents(file, span.start, span.stop):
            for start in extent[::_READ_SIZE]:
                context.check_interrupt()
                yield _read(file, range(start, min(start + _READ_SIZE, extent.stop)))
                os.posix_fadvise(file, start, _READ_SIZE, os.POSIX_FADV_DONTNEED)
                task.update(start - span.start)


def _read(file: int, span: range) -> Piece:
    start = span.start - span.start % SECTOR
    data = bytearray(span.stop - start)
    return Piece(start, bytes(data[: os.preadv(file, [data], start)]))


def find_blanks(file: int, span: range, path: str, context: RunContext) -> list[range]:
    """The unwritten parts of our own file where the file system reports no holes, as on CephFS."""
    status, mark = os.fstat(file), marks.load(file)
    whole = range(status.st_size)
    if not whole or next(data_extents(file, 0, whole.stop), None) != whole:
        return []
    start, stop = span.start - span.start % len(_BLANK), min(span.stop, whole.stop)
    complete = mark.complete if mark else range(0)
    before, after = range(start, min(stop, complete.start)), range(max(start, complete.stop), stop)
    # A short mark has no range, so a file of nothing but zeros may be what a job was asked for.
    is_short = mark and not (mark.is_busy or mark.inode)
    zeros_may_be_data = is_short and status.st_blocks * 512 >= status.st_size
    blanks = []
    for part in filter(None, (before, after)):
        samples = list(read_samples(file, part))
        if not any(_is_blank(block) for block in _blocks(samples)):
            continue
        if zeros_may_be_data and not count_sectors(samples).stamped:
            continue
        pieces = read_all(file, part, f"looking for unwritten blocks in {path}", context)
        blanks += gaps_between(_written_extents(pieces), part.start, part.stop)
    return blanks


def _blocks(pieces: Iterable[Piece]) -> Iterator[Piece]:
    for offset, data in pieces:
        for at in range(0, len(data), len(_BLANK)):
            yield Piece(offset + at, data[at : at + len(_BLANK)])


def _is_blank(block: Piece) -> bool:
    return _BLANK.startswith(block.data)


def _written_extents(pieces: Iterable[Piece]) -> Iterator[range]:
    for is_blank, blocks in groupby(_blocks(pieces), _is_blank):
        if not is_blank:
            first = next(blocks)
            length = len(first.data) + sum(len(block.data) for block in blocks)
            yield range(first.offset, first.offset + length)
