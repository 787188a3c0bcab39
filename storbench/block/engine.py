"""Choosing the engine, and giving it a workload as struct sb_block_job in csrc/block/job.h."""

import os
from array import array
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, chain

from storbench import _engine
from storbench.base.errors import Refused
from storbench.base.options import Sizes
from storbench.block.regions import UNLIMITED, Region, share_of
from storbench.block.target import queue_setting
from storbench.runner.engine import CERTAIN, EngineHandle
from storbench.workloads.block import (
    DEFAULT_DEPTH,
    FILE_ORDERS,
    IO_PRIORITIES,
    NAMED_DATA,
    SECTOR,
    Block,
    Demand,
    Zones,
    shares,
)

_probe = cache(_engine.probe_queue)  # libaio's takes 30 ms, and a plan may have many jobs


def with_engine(workload: Block, probe: bool = False) -> Block:
    """A copy with the engine and depth decided."""
    engine = workload.engine
    if engine == "auto":
        engine = next(e for e in _best_first(workload) if not _probe(e))
        if engine == "sync" and (workload.queue_depth or 1) > 1:
            raise Refused(
                "this kernel or container allows neither io_uring nor libaio; "
                "use a queue depth of 1, and more threads"
            )
    elif probe and (error := _probe(engine)):
        raise Refused(
            f"this kernel or container does not allow {engine} ({os.strerror(error)}); use "
            "`engine=auto`, which picks the best available engine"
        )
    depth = workload.queue_depth or (1 if engine == "sync" else DEFAULT_DEPTH)
    return workload.replace(engine=engine, queue_depth=depth)


def _best_first(workload: Block) -> tuple[str, ...]:
    """io_uring falls short of a cgroup's cap once it has more in flight than the device queues.

    libaio does not, but it keeps only one buffered I/O in flight.
    """
    demands = {workload.demand, *workload.compared}
    if all(demand.direct for demand in demands) and any(map(_overflows_queue, demands)):
        return "libaio", "io_uring", "sync"
    return "io_uring", "libaio", "sync"


def _overflows_queue(demand: Demand) -> bool:
    slots = queue_setting(demand.path, "nr_requests")
    return slots is not None and demand.in_flight > slots


DRAWN_OPS = ("read", "write")
SERIES = ("read", "write", "sync", "read.service", "write.service")
ROOMY_DEPTH = 64  # over all threads; a disk's own queue commonly holds 128
LEAST_FLUSH_SECONDS = 5
SLOWEST_FLUSH = 2**20  # bytes per second


def start_load(
    workload: Block,
    files: Sequence[tuple[str, int]],
    regions: Sequence[Region],
    verify_key: int = 0,
    claims: Sequence[int] = (),
) -> EngineHandle:
    """`files` are names and descriptors, which the engine duplicates.

    It holds the descriptors in `claims` until its last I/O is over, even after it is abandoned.
    """
    threads, sizes = workload.threads, workload.sizes
    random_reads, random_writes = _random_shares(workload)
    ops = 0 if workload.layout_only else workload.ops
    limits = (UNLIMITED if ops is None else share_of(ops, t, threads) for t in range(threads))
    data, depth = workload.data, workload.queue_depth or 1
    sync_at_end = workload.end_fsync and workload.uses_storage
    fields = {
        "queue": workload.engine.encode(),
        "depth": depth,
        "batch": _batch(workload, regions),
        "descriptors": array("i", [*(descriptor for _, descriptor in files), *claims]),
        "claims": len(claims),
        "names": b"".join(os.fsencode(name) + b"\0" for name, _ in files),
        "regions": array("Q", chain.from_iterable(regions)),
        "op_limits": array("Q", limits),
        "read_sizes": _size_table(workload.block_size),
        "write_sizes": _size_table(workload.write_block_size or workload.block_size),
        "smallest": sizes[0],
        "largest": sizes[-1],
        "weights": _weights(workload),
        "random_reads": round(random_reads * CERTAIN),
        "random_writes": round(random_writes * CERTAIN),
        "align": workload.align or sizes[0],
        "stride": workload.stride or 0,
        "repeats": workload.repeats or bool(workload.zones),
        "zones": _zone_table(workload.zones or ()),
        "split_cursors": workload.split_cursors,
        "zipf": workload.zipf or 0.0,
        "file_order": FILE_ORDERS.index(workload.file_order),
        "think_time": round(workload.think_time * 1e9),
        "burst": workload.burst if workload.think_time else UNLIMITED,
        "least_idle": max(0, depth - (workload.refill_depth or depth)),
        "sync_every": workload.fsync or workload.fdatasync,
        "sync_data_only": bool(workload.fdatasync),
        "sync_at_end": sync_at_end,
        "flushes": sync_at_end,
        "flush_time": round(_flush_seconds(workload, regions) * 1e9),
        "pattern": data if isinstance(data, bytes) else NAMED_DATA.get(data, b""),
        "zeros_per_sector": round(workload.compress_percent / 100 * SECTOR),
        "verify_key": verify_key,
        "verify_backlog": workload.verify_backlog,
        "nice": workload.nice % 2**64,
        "io_priority": IO_PRIORITIES.get(workload.io_priority or "", 0),
    }
    most_bytes = expected_bytes(regions)
    expected_ops = workload.ops or (most_bytes or 0) // sizes[0]
    return EngineHandle("block", workload, SERIES, fields, expected_ops)


def expected_bytes(regions: Sequence[Region]) -> int | None:
    limits = [region.byte_limit for region in regions]
    return None if UNLIMITED in limits else sum(limits)


def _flush_seconds(workload: Block, regions: Sequence[Region]) -> float:
    """Nothing completes while the last sync writes out the page cache, however long that takes."""
    if workload.direct:
        return LEAST_FLUSH_SECONDS
    in_range = sum(length for _, _, length in {(r.file, r.start, r.length) for r in regions})
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return LEAST_FLUSH_SECONDS + min(in_range, memory) / SLOWEST_FLUSH


def _weights(workload: Block) -> "array[int]":
    """In the order of enum sb_op. They add up exactly, and none of the mix is rounded to zero."""
    mix = workload.mix
    weights = [max(1, round(mix[op] * CERTAIN)) if mix.get(op) else 0 for op in DRAWN_OPS]
    weights[weights.index(max(weights))] += CERTAIN - sum(weights)
    return array("Q", weights)


def _random_shares(workload: Block) -> tuple[float, float]:
    if not workload.is_random:
        return 0.0, 0.0
    reads = 100 if workload.random_percent is None else workload.random_percent
    writes = reads if workload.write_random_percent is None else workload.write_random_percent
    return reads / 100, writes / 100


def _size_table(sizes: Sizes) -> "array[int]":
    running = list(accumulate(weight for _, weight in shares(sizes)))
    below = (round(total / running[-1] * CERTAIN) for total in running)
    rows = zip((size for size, _ in shares(sizes)), below, strict=True)
    return array("Q", chain.from_iterable(rows))


def _zone_table(zones: Zones) -> "array[float]":
    """Rows of struct sb_zone. The last takes what the others leave."""
    table, below, start = array("d"), 0.0, 0.0
    for share, part in zones:
        table.extend((below := below + share / 100, start, start := start + part / 100))
    if zones:
        table.extend((1.0, start, 1.0))
    return table


def _batch(workload: Block, regions: Sequence[Region]) -> int:
    """The most I/Os to submit in one call.

    The kernel holds a batch back until it has all of it, and merges those that are adjacent. So
    sequential I/Os go singly, and random ones in batches too small to let the device run dry or to
    hold neighbours more than once in a thousand. Batches that overflow the device's queue cost it
    up to a quarter of its rate, the more so from several threads; see docs/performance.md.
    """
    if min(_random_shares(workload)) < 1:
        return 1
    blocks = min(region.length for region in regions) // workload.sizes[-1]
    depth, threads = workload.queue_depth or 1, workload.threads
    batch = max(1, min(depth // 4, blocks // 1000))
    if depth * threads <= ROOMY_DEPTH:
        return batch
    return min(batch, 8 if threads == 1 else 2)
