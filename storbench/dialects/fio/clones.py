"""One clone of a fio job as a native workload."""

import math
import re
from typing import Any

from storbench.base.errors import Refused
from storbench.base.findings import finding
from storbench.dialects.fio.files import FileSizes, file_load
from storbench.dialects.fio.options import (
    DEFAULT_SEED,
    FILE_ENGINES,
    READ,
    SERIAL_ENGINES,
    TRIM,
    WRITE,
    Section,
)
from storbench.dialects.fio.verifying import is_verified, with_verification
from storbench.workloads.block import Block
from storbench.workloads.block_options import shares
from storbench.workloads.files import Files


def clone_workload(job: Section, clone: int, number: int, files: FileSizes) -> Block | Files:
    """`clone` is its index within the job, and `number` its index among all jobs' clones."""
    cpus = Block.options()["cpus"].parse(job["cpus_allowed"] or job["numa_cpu_nodes"] or ())
    first_cpu = number % (len(cpus) or 1)
    ignores_errors = job["continue_on_error"] not in (None, "0", "none")
    # A job that verifies a part of a file must visit the blocks that the writer did.
    seed = (job["randseed"] + (clone if job["verify"] else number)) % 2**48
    common = {
        **_timing(job),
        "max_error_rate": 1.0 if ignores_errors else 0.0,
        "cpus": cpus[first_cpu:] + cpus[:first_cpu],
        "seed": seed if _is_seeded(job) else None,
    }
    if job["ioengine"] in FILE_ENGINES:
        workload: Block | Files = file_load(job, files.names(job, clone), common)
    else:
        workload = _block(job, clone, files, common)
    if workload.warmup and workload.has_io_limit and not workload.max_error_rate:
        # A job that moves all of its size within the ramp is reported whole, as in fio.
        return workload.replace(accept=["unmeasured"])
    return workload


def _block(job: Section, clone: int, files: FileSizes, common: dict[str, Any]) -> Block:
    used = [size for way in directions(job) for size, share in _sizes(job, way).items() if share]
    extent = files.extent(job, clone, min(used))
    direct = bool(job["direct"]) and job["ioengine"] != "mmap"
    block = Block(
        **common,
        **extent,
        **_access(job),
        **_queue(job),
        **(_writing(job, extent) if WRITE in directions(job) else {}),
        think_time=job["thinktime"] or 0,
        burst=(job["thinktime"] and job["thinktime_blocks"]) or 1,
        **(job["file_service_type"] or {}),
        keep_open=_keeps_open(job, extent),
        direct=direct,
        cache_hint=None if direct else job["fadvise_hint"],
        drop_cache=job["invalidate"] and not job["pre_read"],
        pre_read=bool(job["pre_read"]) and not direct,
        unlink=bool(job["unlink"]),
        nice=job["nice"] or 0,
        io_priority=_io_priority(job),
    )
    _check_modifiers(job, block)
    if job["create_only"]:
        return block.replace(
            layout_only=True, layout="write", create_on_open=False, warmup=0, delay=0
        )
    block = block.replace(
        drop_cache_each_pass=_invalidates_again(job, block), **rates_of(job, block)
    )
    return with_verification(job, block)


def _keeps_open(job: Section, extent: dict[str, Any]) -> bool:
    """fio closes a file on reaching its end, which a timed random job never does."""
    is_endless = job["time_based"] and job["runtime"] and job["rw"][0].startswith("rand")
    if not (is_endless and extent["open_files"]) or job["unlink_each_loop"] or is_verified(job):
        return False
    is_whole = (job["file_service_type"] or {}).get("file_order") == "whole"
    used = 1 if is_whole else extent["open_files"]
    if used < len(extent["path"]):
        job.warn(f"as in fio, a timed random job stays with the first {used} of its files")
    return True


def _invalidates_again(job: Section, block: Block) -> bool:
    """fio drops the cache before each pass. A job that may repeat offsets never ends a pass."""
    is_endless = block.repeats or job["random_distribution"]
    goes_on = block.passes != 1 and (block.total_bytes or math.inf) > (block.size or 0)
    starts_over = job["loops"] > 1 if is_endless else goes_on
    is_cached = block.uses_storage and not block.direct
    reopens = block.open_files and not block.keep_open  # reopening drops it too
    return bool(starts_over and is_cached and block.drop_cache and not reopens)


def directions(job: Section) -> list[int]:
    pattern = _pattern(job)
    if "trim" in pattern:
        return [WRITE, TRIM] if pattern.endswith("write") else [TRIM]
    if not pattern.endswith("rw"):
        return [READ] if pattern.endswith("read") else [WRITE]
    reads = job["rwmixread"]
    return [way for way, share in ((READ, reads), (WRITE, 100 - reads)) if share > 0]


def _pattern(job: Section) -> str:
    """Under verify_only, a job reads what it would have written."""
    pattern: str = job["rw"][0]
    return re.sub("(trim)?write", "read", pattern) if job["verify_only"] else pattern


def _io_priority(job: Section) -> str | None:
    if job["prioclass"] == "idle":
        return "idle"
    if job["prioclass"] is None and job["prio"] is None:
        return None
    return f"{job['prioclass'] or 'best-effort'}:{job['prio'] or 0}"


def _is_seeded(job: Section) -> bool:
    return bool(job["randrepeat"] or job["randseed"] != DEFAULT_SEED)


def _sizes(job: Section, way: int) -> dict[int, float]:
    if _pattern(job) != job["rw"][0]:
        way = WRITE  # it reads what it would have written
    return dict(job["bssplit"][way] or job["bs"][way])


def _access(job: Section) -> dict[str, Any]:
    pattern, skip, ways = _pattern(job), job["rw"][1], directions(job)
    if ways == [WRITE, TRIM] and _sizes(job, WRITE) != _sizes(job, TRIM):
        raise Refused(f"{pattern} needs one bs for its trims and writes; give a single value")
    if TRIM in ways:
        ways = [TRIM]  # a write is as large as the trim before it
    first, last = _sizes(job, ways[0]), _sizes(job, ways[-1])
    random_percents = [
        job["percentage_random"][way] if pattern.startswith("rand") else 0 for way in ways
    ]
    if skip and len(first | last) > 1:
        raise Refused("a skip after rw needs one block size; give a single bs")
    options = {
        "pattern": pattern,
        "read_percent": job["rwmixread"] if pattern.endswith("rw") else None,
        "block_size": first,
        "write_block_size": last if last != first else None,
        "stride": min(first) + skip if skip else None,
        "cursor": "independent",
        "split_cursors": len(ways) == 2 and min(random_percents) < 100,
    }
    if not pattern.startswith("rand"):
        return options
    aligns = {job["ba"][way] for way in ways}
    if len(aligns) > 1:
        raise Refused("blockalign differs for reads and writes; give one value")
    align = aligns.pop() or None
    if align == min(first | last):
        align = None  # the default
    return options | {
        "align": align,
        "repeats": bool(job["norandommap"]) or align is not None,
        **(job["random_distribution"] or {}),
        "random_percent": random_percents[0] if min(random_percents) < 100 else None,
        "write_random_percent": random_percents[-1]
        if random_percents[0] != random_percents[-1]
        else None,
    }


def _is_paced(job: Section) -> bool:
    return any(job["rate"]) or any(job["rate_iops"])


def _refill_depth(job: Section) -> int | None:
    """fio refills the queue only after the completions that it was told to wait for."""
    depth: int = job["iodepth"]
    low: int = min(job["iodepth_low"] or depth, depth)
    awaited = job["iodepth_batch_complete_min"] or 0
    if awaited > 1 and not _is_paced(job):
        low = max(1, min(low, depth - awaited))
    return low if 0 < low < depth else None


def _queue(job: Section) -> dict[str, Any]:
    engine, depth = job["ioengine"], job["iodepth"]
    polled = bool(job["hipri"]) and engine in ("io_uring", "pvsync2")
    if job["hipri"] and not polled:
        raise Refused("hipri needs ioengine=io_uring or pvsync2")
    if engine not in (*SERIAL_ENGINES, "mmap"):
        batch = job["iodepth_batch"]
        if batch == 0 or (batch and batch > depth):
            batch = depth
        return {
            "engine": engine,
            "queue_depth": depth,
            "refill_depth": _refill_depth(job),
            "batch": batch,
            "polled": polled,
        }
    message = (
        f"iodepth={depth} was asked for, but ioengine={engine} has one I/O in flight, in fio as "
        "here. Use ioengine=libaio or io_uring, with direct=1."
    )
    notes = (finding("depth-not-reached", message),) if depth > 1 else ()
    return {
        "engine": "mmap" if engine == "mmap" else "sync",
        "queue_depth": 1,
        "notes": notes,
        "polled": polled,
    }


def _timing(job: Section) -> dict[str, Any]:
    if job["time_based"] and not job["runtime"]:
        job.warn("time_based has no runtime, so as in fio the job ends at its size")
    return {
        "duration": job["runtime"] or None,
        "warmup": job["ramp_time"] or 0,
        "delay": job["startdelay"] or 0,
        "stop_others": bool(job["exitall"]),
    }


def _writing(job: Section, extent: dict[str, Any]) -> dict[str, Any]:
    compress = job["buffer_compress_percentage"] or 0
    dedupe = job["dedupe_percentage"] or 0
    data = _data(job)
    fsync, fdatasync = job["fsync"] or 0, job["fdatasync"] or 0
    on_close = bool(job["fsync_on_close"] and extent["open_files"])
    write_through, layout = job["sync"], _layout(job)
    if job["ioengine"] == "mmap":
        # Direct I/O on mapped memory is, in fio, an msync after each write.
        write_through = "sync" if job["direct"] else None
        if layout == "none":
            layout = "allocate"
    return {
        **(_creating(job) if extent["open_files"] else {}),
        "fsync": fsync,
        # Where both fall due, fio calls only fsync.
        "fdatasync": 0 if fsync and not fdatasync % fsync else fdatasync,
        "end_fsync": bool(job["end_fsync"] or (job["fsync_on_close"] and not on_close)),
        "fsync_on_close": on_close,
        "write_through": write_through,
        "data": data,
        "compress_percent": compress if data == "random" else 0,
        "dedupe_percent": dedupe if data == "random" else 0,
        "layout": layout,
    }


def _data(job: Section) -> Any:
    if job["verify"]:
        return job["verify_pattern"] or "random"
    if job["zero_buffers"]:
        return "zeros"
    if job["buffer_compress_percentage"]:
        return "random"
    return job["buffer_pattern"] or "random"


def _creating(job: Section) -> dict[str, bool]:
    """The engine creates only files that it does not read, and that no other clone uses."""
    is_shared = job["numjobs"] > 1 and (job.files or "$jobnum" not in job["filename_format"])
    can_create = directions(job) == [WRITE] and not (is_shared or job["ioengine"] == "mmap")
    if job["unlink_each_loop"] and not can_create:
        raise Refused(
            "unlink_each_loop needs a job that only writes, to files of its own, without mmap"
        )
    if job["create_on_open"] and not can_create and READ not in directions(job):
        job.warn("create_on_open: files that are shared or mapped are created before the run")
    return {
        "create_on_open": bool(job["create_on_open"] and can_create and not job["overwrite"]),
        "unlink_each_pass": bool(job["unlink_each_loop"]),
    }


def _layout(job: Section) -> str:
    """What is done to a new file before a job that only writes."""
    if job["overwrite"] or TRIM in directions(job):
        return "write"
    if job["create_on_open"]:
        return "none"
    nearest = {"keep": "allocate", "truncate": "none"}.get(job["fallocate"])
    if nearest and READ not in directions(job):
        job.warn(
            f"fallocate={job['fallocate']} acts as {'none' if nearest == 'none' else 'native'}: "
            "a new file gets both its size and its space first, or neither"
        )
    return str(nearest or job["fallocate"])


def _check_modifiers(job: Section, block: Block) -> None:
    """Options that change nothing in most jobs, and can't be honoured in the rest."""
    stops_on = {"read": WRITE, "write": READ}.get(job["continue_on_error"])
    overlaps = block.changes_data and block.queue_depth != 1
    unlinks_between_loops = job["unlink_each_loop"] and job["loops"] > 1
    changed = {
        "continue_on_error": stops_on in directions(job),
        "serialize_overlap": job["serialize_overlap"] and not is_verified(job) and overlaps,
        "unlink_each_loop": unlinks_between_loops and not block.unlink_each_pass,
        "lockmem": job["lockmem"] and not block.direct,
        "iodepth_low": block.refill_depth and _is_paced(job),
    }
    if unsupported := [name for name, changes in changed.items() if changes]:
        raise Refused(f"{unsupported[0]} is not supported in this job; leave it out")


def rates_of(job: Section, block: Block) -> dict[str, Any]:
    """fio limits each direction separately, and the limits override the mix."""
    ways = directions(job)
    most = [_rate(job, block, way, "rate", "rate_iops") for way in ways]
    least = {way: _rate(job, block, way, "rate_min", "rate_iops_min") or None for way in ways}
    if any(top and top < (least[way] or 0) for way, top in zip(ways, most, strict=True)):
        raise Refused("a minimum rate is above the rate; lower it")
    if job["rate_ignore_thinktime"]:  # each pause then adds to the time between I/Os
        pause = block.think_time / block.burst
        most = [1 / (1 / rate + pause) if rate else 0.0 for rate in most]
    options: dict[str, Any] = {
        "min_read_rate": least.get(READ),
        "min_write_rate": (least.get(WRITE) or 0) + (least.get(TRIM) or 0) or None,
        "min_rate_window": (job["rate_cycle"] or 1000) / 1000,
        "arrivals": job["rate_process"] if any(most) else "even",
    }
    if TRIM in ways or len(ways) == 1:
        # Each trim is followed by a write, so the lower limit paces both.
        lowest = min((rate for rate in most if rate), default=0)
        return options | {"max_rate": len(ways) * lowest or None}
    if all(most):
        return options | {"max_rate": sum(most), "read_percent": 100 * most[0] / sum(most)}
    return options | {"max_read_rate": most[0] or None, "max_write_rate": most[1] or None}


def _rate(job: Section, block: Block, way: int, in_bytes: str, in_ios: str) -> float:
    if job[in_bytes][way] and job[in_ios][way]:
        raise Refused(f"{in_bytes} and {in_ios} exclude each other; give only one")
    sizes = shares((way == WRITE and block.write_block_size) or block.block_size)
    mean = sum(size * weight for size, weight in sizes) / sum(weight for _, weight in sizes)
    return float(job[in_ios][way] or job[in_bytes][way] / mean)
