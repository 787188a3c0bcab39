"""Choosing the engine, and giving it a workload as struct sb_block_job in csrc/block/job.h.

It runs block jobs, and also lays out the files of any job.
"""

import errno
import math
import os
import stat
from array import array
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, chain

from storbench import _engine
from storbench.base.errors import Refused
from storbench.base.options import Sizes
from storbench.linux.process import physical_memory
from storbench.local.held import Held
from storbench.local.regions import UNLIMITED, Region, extent_ends, share_of
from storbench.local.target import queue_setting
from storbench.runner.engine import CERTAIN, EngineHandle
from storbench.workloads.block import Block, Demand
from storbench.workloads.block_options import (
    DEFAULT_DEPTH,
    FILE_ORDERS,
    IO_PRIORITIES,
    NAMED_DATA,
    SECTOR,
    Zones,
    shares,
)

_probe = cache(_engine.probe_queue)  # libaio's takes 30 ms, and a plan may have many jobs


def with_engine(workload: Block, probe: bool = False) -> Block:
    """A copy with the engine and depth decided."""
    engine = workload.engine
    if workload.trims and engine != "null":
        return _for_trims(workload)
    if engine == "auto":
        engine = next(e for e in _best_first(workload) if not _probe(e))
        if engine == "sync" and (workload.queue_depth or 1) > 1:
            raise Refused(
                "this kernel or container allows neither io_uring nor libaio; "
                "use a queue depth of 1, and more threads"
            )
    elif probe and (error := _probe(engine)):
        remedy = "raise the locked memory of `ulimit -l`, or " if error == errno.ENOMEM else ""
        raise Refused(
            f"this kernel or container does not allow {engine} ({os.strerror(error)}); {remedy}use "
            "`engine=auto`, which picks the best available engine"
        )
    depth = workload.queue_depth or (1 if engine in ("sync", "mmap") else DEFAULT_DEPTH)
    if workload.trims:
        depth = 1
    return workload.replace(engine=engine, queue_depth=depth, direct=workload.is_direct)


def _for_trims(workload: Block) -> Block:
    """The kernel's queues take no trims, which are blocking calls."""
    return workload.replace(
        engine="sync", queue_depth=1, refill_depth=None, direct=workload.is_direct
    )


def _best_first(workload: Block) -> tuple[str, ...]:
    """io_uring falls short of a cgroup's cap once it has more in flight than the device queues.

    libaio does not, but it keeps only one buffered I/O in flight.
    """
    if workload.polled:
        return "io_uring", "sync"
    demands = {workload.demand, *workload.compared}
    if all(demand.direct for demand in demands) and any(map(_overflows_queue, demands)):
        return "libaio", "io_uring", "sync"
    return "io_uring", "libaio", "sync"


def _overflows_queue(demand: Demand) -> bool:
    slots = queue_setting(demand.path, "nr_requests")
    return slots is not None and demand.in_flight > slots


DRAWN_OPS = ("read", "write", "trim")
SERIES = (*DRAWN_OPS, "sync", *(f"{op}.service" for op in DRAWN_OPS))
NO_DESCRIPTOR = -1  # for a file that the engine opens
_WRITE_THROUGH = {None: 0, "sync": os.O_SYNC, "dsync": os.O_DSYNC}
_ADVICE = {
    "none": os.POSIX_FADV_NORMAL,
    "random": os.POSIX_FADV_RANDOM,
    "sequential": os.POSIX_FADV_SEQUENTIAL,
}
MOST_SLOTS = 128  # of a disk's queue; a scheduler's longer one only holds I/Os back
LEAST_FLUSH_SECONDS = 5
SLOWEST_FLUSH = 2**20  # bytes per second


def open_flags(workload: Block) -> int:
    flags = os.O_RDWR if workload.changes_data else os.O_RDONLY
    return flags | _WRITE_THROUGH[workload.write_through] | (os.O_DIRECT if workload.direct else 0)


def advice_for(workload: Block) -> int:
    """Read-ahead would turn a buffered random read into larger ones."""
    return _ADVICE[workload.cache_hint or ("random" if workload.is_random else "sequential")]


def start_load(
    workload: Block,
    files: Sequence[tuple[str, int]],
    regions: Sequence[Region],
    verify_key: int = 0,
    claims: Sequence[int] = (),
    inodes: Sequence[int] = (),
    reads_once: bool = False,
    tail_size: int = 0,
    reports_syncs: bool = False,
) -> EngineHandle:
    """`files` are names and descriptors, which the engine duplicates.

    It holds the descriptors in `claims` until its last I/O is over, even after it is abandoned.
    Under open_files it opens only files with those `inodes`, and creates any whose inode is 0, in
    the directories that the workload holds.
    With `reads_once`, it ends when each block that was written has been read.
    Where less than a block is left of a region, it does I/Os of `tail_size`, if that is given.
    With `reports_syncs`, it emits a region's count of writes whenever a sync has covered them.
    """
    threads, depth = workload.threads, workload.queue_depth or 1
    ops = 0 if workload.layout_only else workload.ops
    limits = (UNLIMITED if ops is None else share_of(ops, t, threads) for t in range(threads))
    sync_at_end = workload.end_fsync and workload.uses_storage
    batch = _usual_batch(workload, regions)
    fields = {
        "queue": workload.engine.encode(),
        "depth": depth,
        "batch": batch,
        # A thread that polls never sleeps, which would be taken for a lack of CPU.
        "largest_batch": batch if workload.polled else _largest_batch(workload, regions),
        "least_idle": max(0, depth - (workload.refill_depth or depth)),
        "polled": workload.polled,
        "regions": array("Q", chain.from_iterable(regions)),
        "op_limits": array("Q", limits),
        "sync_every": workload.fsync or workload.fdatasync,
        "sync_data_only": bool(workload.fdatasync),
        "sync_at_end": sync_at_end,
        "reports_syncs": reports_syncs,
        "flushes": sync_at_end or workload.fsync_on_close,
        "flush_time": round(_flush_seconds(workload, regions) * 1e9),
        "nice": workload.nice % 2**64,
        "io_priority": IO_PRIORITIES.get(workload.io_priority or "", 0),
        "reads_once": reads_once,
        "inodes": array("Q", inodes or [0] * len(files)),
        **_file_fields(workload, files, claims),
        **_access_fields(workload, tail_size),
        **_pace_fields(workload),
        **_data_fields(workload, verify_key),
    }
    most_bytes = expected_bytes(regions)
    expected_ops = workload.ops or (most_bytes or 0) // workload.sizes[0]
    return EngineHandle("block", workload.replace(batch=batch), SERIES, fields, expected_ops)


def _file_fields(
    workload: Block, files: Sequence[tuple[str, int]], claims: Sequence[int]
) -> dict[str, object]:
    held = Held.of(workload.prepared)
    directories = [held.entry(name).directory for name, _ in files if workload.open_files]
    kept = [*claims, *dict.fromkeys(directories)]
    places = {descriptor: len(files) + index for index, descriptor in enumerate(kept)}
    return {
        "descriptors": array("i", [*(descriptor for _, descriptor in files), *kept]),
        "claims": len(kept),
        "directories": array("Q", [places[directory] for directory in directories]),
        "names": b"".join(os.fsencode(name) + b"\0" for name, _ in files),
        "is_device": bytes(
            workload.trims and file >= 0 and stat.S_ISBLK(os.fstat(file).st_mode)
            for _, file in files
        ),
        "file_order": FILE_ORDERS.index(workload.file_order),
        "file_burst": workload.file_burst,
        "open_files": workload.open_files or 0,
        "keeps_open": workload.keep_open,
        "open_flags": open_flags(workload),
        "write_through": bool(workload.write_through),
        "advice": advice_for(workload),
        "drop_cache": workload.drop_cache,
        "drop_each_pass": workload.drop_cache_each_pass,
        "sync_on_close": workload.fsync_on_close,
        "unlink_each_pass": workload.unlink_each_pass,
    }


def _access_fields(workload: Block, tail_size: int) -> dict[str, object]:
    smallest = tail_size or workload.sizes[0]
    random_reads, random_writes = _random_shares(workload)
    skew, skew_by = _skew(workload)
    return {
        "read_sizes": _size_table(workload.block_size, tail_size),
        "write_sizes": _size_table(workload.write_block_size or workload.block_size, tail_size),
        "smallest": smallest,
        "largest": workload.sizes[-1],
        "weights": _weights(workload),
        "trims_first": workload.trims and workload.writes,
        "random_reads": round(random_reads * CERTAIN),
        "random_writes": round(random_writes * CERTAIN),
        "align": workload.align or smallest,
        "has_stride": workload.stride is not None,
        "stride": (workload.stride or 0) % 2**64,
        "repeats": workload.repeats or bool(workload.zones),
        "zones": _zone_table(workload.zones or ()),
        "split_cursors": workload.split_cursors,
        "skew": skew,
        "skew_by": skew_by,
    }


def _skew(workload: Block) -> tuple[int, float]:
    """As enum sb_skew has it."""
    if share := workload.pareto:
        return 2, math.log(share) / math.log(1 - share)
    if workload.normal:
        return 3, workload.normal / 100
    return (1, workload.zipf) if workload.zipf else (0, 0.0)


def _pace_fields(workload: Block) -> dict[str, object]:
    think_time = round(workload.think_time * 1e9)
    return {
        "think_time": think_time,
        "think_credit": think_time if workload.catch_up else 0,
        "burst": workload.burst if think_time else UNLIMITED,
        "capped_op": DRAWN_OPS.index("write" if workload.max_write_rate else "read"),
        "cap": workload.max_read_rate or workload.max_write_rate or 0.0,
        "read_floor": (workload.min_read_rate or 0) / workload.threads,
        "write_floor": (workload.min_write_rate or 0) / workload.threads,
        "floor_window": round(workload.min_rate_window * 1e9),
    }


def _data_fields(workload: Block, verify_key: int) -> dict[str, object]:
    data, data_key = workload.data, verify_key
    if data == "verifiable" and not verify_key:
        data_key = new_key()
        # Random I/Os of mixed sizes would overlap, and leave gaps for a later check to fail on.
        is_plain = workload.is_in_fixed_order and workload.mix.keys() == {"write"}
        verify_key = data_key if is_plain and workload.cursor != "shared" else 0
    return {
        "pattern": data if isinstance(data, bytes) else NAMED_DATA.get(data, b""),
        "zeros_per_sector": round(workload.compress_percent / 100 * SECTOR),
        "duplicates": round(workload.dedupe_percent / 100 * CERTAIN),
        "verify_key": verify_key,
        "data_key": data_key,
        "verify_unit": workload.verify_unit,
        "verify_backlog": workload.verify_backlog,
        "any_writer": workload.verify_only,
        "extents": array("Q", extent_ends(workload)),
    }


def new_key() -> int:
    """For verifiable data. It is never 0, and survives JSON readers that have only doubles."""
    return int.from_bytes(os.urandom(6)) | 1


def expected_bytes(regions: Sequence[Region]) -> int | None:
    limits = [region.byte_limit for region in regions]
    return None if UNLIMITED in limits else sum(limits)


def _flush_seconds(workload: Block, regions: Sequence[Region]) -> float:
    """Nothing completes while the last sync writes out the page cache, however long that takes."""
    if workload.direct:
        return LEAST_FLUSH_SECONDS
    in_range = sum(length for _, _, length in {(r.file, r.start, r.length) for r in regions})
    return LEAST_FLUSH_SECONDS + min(in_range, physical_memory()) / SLOWEST_FLUSH


def _weights(workload: Block) -> "array[int]":
    """In the order of enum sb_op. They add up exactly, and none of the mix is rounded to zero."""
    mix = {"write": 1.0} if workload.trims and workload.writes else workload.mix
    weights = [max(1, round(mix[op] * CERTAIN)) if mix.get(op) else 0 for op in DRAWN_OPS]
    weights[weights.index(max(weights))] += CERTAIN - sum(weights)
    return array("Q", weights)


def _random_shares(workload: Block) -> tuple[float, float]:
    if not workload.is_random:
        return 0.0, 0.0
    reads = 100 if workload.random_percent is None else workload.random_percent
    writes = reads if workload.write_random_percent is None else workload.write_random_percent
    return reads / 100, writes / 100


def _size_table(sizes: Sizes, tail_size: int) -> "array[int]":
    """Rows of struct sb_size_share. The tail's size has no share, so it is never drawn."""
    running = list(accumulate(weight for _, weight in shares(sizes)))
    below = (round(total / running[-1] * CERTAIN) for total in running)
    rows = zip((size for size, _ in shares(sizes)), below, strict=True)
    tail = (tail_size, 0) if tail_size else ()
    return array("Q", chain(tail, *rows))


def _zone_table(zones: Zones) -> "array[float]":
    """Rows of struct sb_zone. The last takes what the others leave."""
    table = array("d")
    below = 0.0
    start = 0.0
    for share, part in zones:
        below += share / 100
        end = start + part / 100
        table.extend((below, start, end))
        start = end
    if zones:
        table.extend((1.0, start, 1.0))
    return table


def _largest_batch(workload: Block, regions: Sequence[Region]) -> int:
    """The kernel merges the adjacent I/Os of a batch.

    So sequential ones go singly, and a random batch holds neighbours once in a thousand at most.
    """
    depth = workload.queue_depth or 1
    if workload.batch:
        return min(workload.batch, depth)
    if min(_random_shares(workload)) < 1 or workload.open_files:
        return 1
    blocks = min(region.length for region in regions) // workload.sizes[-1]
    return max(1, min(depth, blocks // 1000))


def _usual_batch(workload: Block, regions: Sequence[Region]) -> int:
    """The most I/Os to submit in one call, while a thread has CPU to spare.

    The kernel holds a batch back until it has all of it, so it must be too small to let the device
    run dry. Batches that overflow the device's queue cost it up to a quarter of its rate, the more
    so from several threads; see docs/performance.md.
    """
    depth, threads = workload.queue_depth or 1, workload.threads
    largest = _largest_batch(workload, regions)
    if workload.batch or largest == 1:
        return largest
    batch = max(1, min(depth // 16, largest))
    queued = workload.uses_storage and queue_setting(workload.paths[0], "nr_requests")
    slots = min(queued or MOST_SLOTS, MOST_SLOTS)
    if depth * threads <= slots // 2:
        return batch
    return max(1, min(batch, slots // (16 if threads == 1 else 64)))
