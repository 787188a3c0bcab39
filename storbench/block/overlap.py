"""How much of a file several readers have in common, worked out from where each one walked."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from storbench.block.regions import OWN_CURSOR, Region
from storbench.block.workload import Block


class Walk(NamedTuple):
    start: int
    end: int
    density: float  # the share of the blocks between them that it read
    order: int | None = None  # random walks of one order read the same blocks


def walks(
    workload: Block, regions: Sequence[Region], moved: int
) -> Iterator[tuple[int, list[Walk]]]:
    """Each cursor's file, and what it read of it. Strides may interleave, so they are left out."""
    if not workload.read_share or not moved or workload.stride:
        return
    cursors = [r for r in regions if r.cursor == OWN_CURSOR]
    cursors += {r.cursor: r for r in regions if r.cursor != OWN_CURSOR}.values()
    for region in cursors:
        start, length = region.start, region.length
        walked = min(moved // len(cursors), length)
        if workload.is_random:
            density = walked / length * workload.read_share
            yield region.file, [Walk(start, start + length, density, region.order)]
        else:
            first = region.first_byte % length
            pieces = [(first, min(first + walked, length)), (0, max(0, first + walked - length))]
            yield region.file, [Walk(start + a, start + b, workload.read_share) for a, b in pieces]


def shared_share(all_walks: Sequence[Walk]) -> float:
    """The share of the blocks that were read which another walk had read already."""
    total = sum((walk.end - walk.start) * walk.density for walk in all_walks)
    densest_last = sorted(all_walks, key=lambda walk: walk.density)
    distinct = {
        index if walk.order is None else (walk.start, walk.end, walk.order): walk[:3]
        for index, walk in enumerate(densest_last)
    }
    starts, ends, densities = np.array(list(distinct.values()), float).T
    # Sweep along the file, keeping the logarithm of the chance that no walk read a block.
    misses = np.log1p(-np.minimum(densities, 1 - 1e-9))
    places, steps = np.append(starts, ends), np.append(misses, -misses)
    order = np.argsort(places)
    covered = -np.expm1(np.cumsum(steps[order])[:-1]) @ np.diff(places[order])
    return 1 - float(covered) / total if total else 0.0
