"""How a verifying job divides a region into I/Os of its sizes, the same way in every pass.

Results do not record this, so it is part of their format. csrc/block/offsets.c walks it.
"""

from bisect import bisect_left, bisect_right
from itertools import accumulate

from storbench.workloads.block import Block, shares

_CYCLE = 256
_STEP = 157  # so that any few extents in a row have a fair mix of the sizes


def extent_ends(workload: Block) -> list[int]:
    """Where each extent of one cycle ends. The cycle repeats to the end of the region."""
    sizes = shares((workload.writes and workload.write_block_size) or workload.block_size)
    below = list(accumulate(weight for _, weight in sizes))
    count = _CYCLE if len(sizes) > 1 else 1
    draws = ((turn * _STEP % count + 0.5) / count * below[-1] for turn in range(count))
    return list(accumulate(sizes[bisect_left(below, draw)][0] for draw in draws))


def count_extents(ends: list[int], length: int, smallest: int) -> int:
    """Those of a region that start in time to hold the smallest size."""
    cycles, rest = divmod(length - smallest, ends[-1])
    return cycles * len(ends) + bisect_right(ends, rest) + 1
