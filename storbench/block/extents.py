"""Which parts of a file hold data. A read of the rest never reaches a device."""

import errno
import os
from collections.abc import Iterable, Iterator
from itertools import islice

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
