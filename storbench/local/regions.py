"""How threads divide the targets into regions, and which jobs may not share one."""

import math
import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from storbench.base.errors import Refused
from storbench.linux.locks import Zone
from storbench.linux.storage import Identity, identity
from storbench.local.target import Target, find_targets
from storbench.workloads.block import Block
from storbench.workloads.block_options import shares

UNLIMITED = OWN_CURSOR = 2**64 - 1
MAX_REGIONS = 2**16


class Region(NamedTuple):
    """struct sb_region_plan in csrc/block/job.h."""

    thread: int
    file: int
    start: int
    length: int
    first_byte: int = 0
    cursor: int = OWN_CURSOR
    order: int = 0
    first_turn: int = 0
    turn_step: int = 1
    byte_limit: int = UNLIMITED
    written: int = 0


def share_of(total: int, index: int, parts: int) -> int:
    return total // parts + (index < total % parts)


def default_cursor(workload: Block) -> str:
    if workload.offset_increment or workload.file_per_thread:
        return "independent"
    jumps = (workload.random_percent, workload.write_random_percent)
    wholly_random = workload.is_random and all(share in (None, 100) for share in jumps)
    is_ordered = workload.verify or workload.data == "verifiable"
    return "shared" if wholly_random and not is_ordered else "sliced"


def plan_regions(workload: Block, targets: Sequence[Target]) -> list[Region]:
    """Sorted by thread."""
    if sum(len(target.threads) for target in targets) > MAX_REGIONS:
        raise Refused(f"threads times files is over the limit of {MAX_REGIONS:,}; use fewer")
    _check_sharing(workload, targets)
    regions = [
        _region(workload, target, file, rank)
        for file, target in enumerate(targets)
        for rank in range(len(target.threads))
    ]
    if workload.total_bytes:
        block = workload.sizes[0]
        if workload.total_bytes < block:
            raise Refused(f"total_bytes is less than one block of {block:,} bytes; raise it")
        for index, region in enumerate(regions):
            limit = share_of(workload.total_bytes // block, index, len(regions)) * block
            regions[index] = region._replace(byte_limit=min(limit, region.byte_limit))
    return sorted(regions)


def _check_sharing(workload: Block, targets: Sequence[Target]) -> None:
    shared = [target for target in targets if len(target.threads) > 1]
    if workload.offset_increment and shared:
        if workload.cursor == "shared":
            raise Refused("offset_increment gives each thread its own range; leave out `cursor`")
        if workload.verify and any(t.length > workload.offset_increment for t in shared):
            raise Refused("`verify` needs ranges that don't overlap; raise offset_increment")
    if workload.split_cursors and (workload.cursor or default_cursor(workload)) == "shared":
        raise Refused("split_cursors needs each thread to have its own cursor; leave out `cursor`")


def _region(workload: Block, target: Target, file: int, rank: int) -> Region:
    thread = target.threads[rank]
    sharers = len(target.threads)
    block = workload.sizes[0]
    cursor = workload.cursor or default_cursor(workload)
    if sharers == 1 or workload.offset_increment:
        cursor = "independent"
    blocks = target.length // block
    own_blocks = blocks if cursor == "independent" else share_of(blocks, rank, sharers)
    byte_limit = workload.passes * own_blocks * block if workload.passes else UNLIMITED
    region = Region(
        thread,
        file,
        start=target.start + rank * workload.offset_increment,
        length=target.length,
        first_byte=rank * workload.start_increment,
        order=_order(workload, file, 0 if cursor == "shared" else thread + 1),
        byte_limit=min(byte_limit, UNLIMITED),
    )
    if cursor == "sliced":
        before = rank * (blocks // sharers) + min(rank, blocks % sharers)
        region = region._replace(start=target.start + before * block, length=own_blocks * block)
    # A file from a range of sizes gets the block sizes that fit in it.
    needed = block if isinstance(workload.file_size, str) else workload.sizes[-1]
    if region.length < needed:
        each = f" for each of {sharers} threads" if cursor == "sliced" else ""
        raise Refused(
            f"{target.length:,} bytes of {target.path} do not hold a block of "
            f"{needed:,}{each}; use a larger `size` or a smaller block_size"
        )
    if region.first_byte + block > region.length:
        raise Refused(
            f"start_increment starts thread {thread} at byte {region.first_byte:,}, past the last "
            f"block of {target.path}; use a smaller step, fewer `threads` or a larger `size`"
        )
    if cursor == "shared":
        places = (target.length - block) // (workload.align or block) + 1
        region = region._replace(cursor=file, first_turn=rank % places, turn_step=sharers)
    return region


def _order(workload: Block, file: int, walker: int) -> int:
    return ((workload.seed or 0) * 0x9E3779B97F4A7C15 + (file << 32) + walker) % 2**64


# Extents: how a verifying job divides a region into I/Os of its sizes, the same way in every pass.
# Results do not record this, so it is part of their format. csrc/block/offsets.c walks it.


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


# Jobs that write over blocks which another job verifies, in one plan or in separate runs


class Span(NamedTuple):
    start: int
    end: float


def overlap(ones: Iterable[Span], others: Iterable[Span]) -> bool:
    sided = [(span, 0) for span in ones] + [(span, 1) for span in others]
    reach = [0.0, 0.0]  # the furthest end so far, on each side
    for span, side in sorted(sided):
        if span.start < reach[1 - side]:
            return True
        reach[side] = max(reach[side], span.end)
    return False


def covers(spans: Iterable[Span], whole: Span) -> bool:
    reach: float = whole.start
    for span in sorted(spans):
        if span.start <= reach:
            reach = max(reach, span.end)
    return reach >= whole.end


def file_of(target: Target, real_path: Callable[[str], str] = os.path.realpath) -> Identity | str:
    """The same under any name."""
    return real_path(target.route) if target.is_new else identity(target.status)


def check_at_once(jobs: Mapping[str, Block]) -> None:
    """Refuse jobs that write the same blocks if one verifies: it would report corruption."""
    if not any(job.verify for job in jobs.values()):
        return
    writers: dict[Identity | str, list[tuple[str, list[Span]]]] = {}
    for name, job in jobs.items():
        for target in find_targets(job) if job.changes_data else ():
            if not target.is_named:
                continue
            file = file_of(target)
            spans = _spans(job, target)
            for other, theirs in writers.setdefault(file, []):
                if (job.verify or jobs[other].verify) and overlap(spans, theirs):
                    raise Refused(
                        f"{other} and {name} would write the same blocks of {target.path} at once, "
                        "so verify can't know what they hold; give each job its own file, its own "
                        "offset and size, or its own stage"
                    )
            writers[file].append((name, spans))


def _spans(job: Block, target: Target) -> list[Span]:
    if not (job.size or job.file_size):
        return [Span(target.start, math.inf)]  # another job may make the file longer first
    return [Span(used.start, used.stop) for used in ranges_of(job, target)]


def ranges_of(job: Block, target: Target) -> list[range]:
    """The parts of the target that the job's threads use."""
    if job.offset_increment <= target.length:
        return [range(target.start, target.end)]
    starts = range(target.start, target.end, job.offset_increment)
    return [range(start, start + target.length) for start in starts]


def claim_for_writing(file: int, path: str, ranges: Sequence[range]) -> None:
    """Until `file` is closed. Claims made through one descriptor never clash."""
    Zone.WRITER_PIDS.publish_pid(file)
    if not _claim(file, ranges, Zone.WRITTEN, against=Zone.VERIFIED):
        raise Refused(
            f"{Zone.VERIFIER_PIDS.name_run(file)} is verifying the blocks of {path} that this job "
            "would write; wait for it to end, or use another file"
        )


def claim_for_verifying(file: int, path: str, ranges: Sequence[range]) -> None:
    Zone.VERIFIER_PIDS.publish_pid(file)
    if not _claim(file, ranges, Zone.VERIFIED, against=Zone.WRITTEN):
        raise Refused(
            f"{Zone.WRITER_PIDS.name_run(file)} is writing to the blocks of {path} that this job "
            "would verify; wait for it to end, or use another file"
        )


def _claim(file: int, ranges: Sequence[range], zone: Zone, against: Zone) -> bool:
    # Published before looking, so that of two runs that start together at least one sees the other.
    for offsets in ranges:
        zone.publish(file, offsets)
    return all(against.find(file, offsets) is None for offsets in ranges)
