"""One clone of a fio job as native workloads."""

from typing import Any

from storbench.base.errors import Refused
from storbench.base.findings import finding
from storbench.dialects.fio.files import Files
from storbench.dialects.fio.options import SERIAL_ENGINES
from storbench.dialects.fio.section import Section
from storbench.dialects.fio.verifying import is_verified, with_verification
from storbench.workloads.block import Block, shares

READ, WRITE = 0, 1


def clone_blocks(job: Section, clone: int, number: int, files: Files) -> list[Block]:
    """One workload, or a reader and a writer. `number` counts the clones of all jobs."""
    options = {**_access(job), **_queue(job), **_timing(job)}
    if WRITE in directions(job):
        options |= _writing(job)
    smallest = min(size for way in directions(job) for size, n in _sizes(job, way).items() if n)
    block = Block(
        **options,
        **files.extent(job, clone, smallest),
        file_order=_file_order(job),
        direct=bool(job["direct"]),
        cache_hint=None if job["direct"] else job["fadvise_hint"],
        drop_cache=job["invalidate"],
        unlink=bool(job["unlink"]),
        max_error_rate=float(job["continue_on_error"] not in (None, "0", "none")),
        cpus=job["cpus_allowed"] or job["numa_cpu_nodes"],
        nice=job["nice"] or 0,
        io_priority=_io_priority(job),
        seed=(job["randseed"] + number) % 2**48 if _is_seeded(job) else None,
    )
    _check_modifiers(job, block)
    if block.warmup and block.has_io_limit and not block.max_error_rate:
        # A job that moves all of its size within the ramp is reported whole, as in fio.
        block = block.replace(accept=["unmeasured"])
    if job["create_only"]:
        return [block.replace(layout_only=True, layout="write", warmup=0, delay=0)]
    if block.cpus:
        turn = number % len(block.cpus)
        block = block.replace(cpus=block.cpus[turn:] + block.cpus[:turn])
    return _paced(job, with_verification(job, block))


def directions(job: Section) -> list[int]:
    pattern = _pattern(job)
    reads = job["rwmixread"] if pattern.endswith("rw") else 100 * pattern.endswith("read")
    return [way for way, share in ((READ, reads), (WRITE, 100 - reads)) if share > 0]


def _pattern(job: Section) -> str:
    """Under verify_only, a job reads what it would have written."""
    pattern: str = job["rw"][0]
    return pattern.replace("write", "read") if job["verify_only"] else pattern


def _file_order(job: Section) -> str:
    """With one file open at a time, each is used whole before the next."""
    return "whole" if job["openfiles"] == 1 else job["file_service_type"] or "turns"


def _io_priority(job: Section) -> str | None:
    if job["prioclass"] == "idle":
        return "idle"
    if job["prioclass"] is None and job["prio"] is None:
        return None
    return f"{job['prioclass'] or 'best-effort'}:{job['prio'] or 0}"


def _is_seeded(job: Section) -> bool:
    return bool(job["randrepeat"] or job["randseed"] != 0x89)


def _sizes(job: Section, way: int) -> dict[int, float]:
    return dict(job["bssplit"][way] or job["bs"][way])


def _access(job: Section) -> dict[str, Any]:
    pattern, skip, ways = _pattern(job), job["rw"][1], directions(job)
    first, last = _sizes(job, ways[0]), _sizes(job, ways[-1])
    jumps = [job["percentage_random"][way] if pattern.startswith("rand") else 0 for way in ways]
    if skip and len(first | last) > 1:
        raise Refused("a skip after rw needs one block size; give a single bs")
    options = {
        "pattern": pattern,
        "read_percent": job["rwmixread"] if pattern.endswith("rw") else None,
        "block_size": first,
        "write_block_size": last if last != first else None,
        "stride": min(first) + skip if skip else None,
        "cursor": "independent",
        "split_cursors": len(ways) == 2 and min(jumps) < 100,
    }
    if not pattern.startswith("rand"):
        return options
    aligns = {job["ba"][way] for way in ways}
    if len(aligns) > 1:
        raise Refused("blockalign differs for reads and writes; give one value")
    align = aligns.pop() or None
    return options | {
        "align": None if align == min(first | last) else align,
        "repeats": bool(job["norandommap"]) or align not in (None, min(first | last)),
        **(job["random_distribution"] or {}),
        "random_percent": jumps[0] if min(jumps) < 100 else None,
        "write_random_percent": jumps[-1] if jumps[0] != jumps[-1] else None,
    }


def _queue(job: Section) -> dict[str, Any]:
    engine, depth = job["ioengine"], job["iodepth"]
    if engine not in SERIAL_ENGINES:
        low = job["iodepth_low"] if 0 < (job["iodepth_low"] or 0) < depth else None
        return {"engine": engine, "queue_depth": depth, "refill_depth": low}
    message = (
        f"iodepth={depth} was asked for, but ioengine={engine} has one I/O in flight, in fio as "
        "here. Use ioengine=libaio or io_uring, with direct=1."
    )
    notes = (finding("depth-not-reached", message),) if depth > 1 else ()
    return {"engine": "sync", "queue_depth": 1, "notes": notes}


def _timing(job: Section) -> dict[str, Any]:
    if job["time_based"] and not job["runtime"]:
        job.warn("time_based has no runtime, so as in fio the job ends at its size")
    return {
        "duration": job["runtime"] or None,
        "warmup": job["ramp_time"] or 0,
        "delay": job["startdelay"] or 0,
        "think_time": job["thinktime"] or 0,
        "burst": (job["thinktime"] and job["thinktime_blocks"]) or 1,
        "stop_others": bool(job["exitall"]),
    }


def _writing(job: Section) -> dict[str, Any]:
    compress = job["buffer_compress_percentage"] or 0
    pattern = "zeros" if job["zero_buffers"] else None if compress else job["buffer_pattern"]
    data = (job["verify_pattern"] if job["verify"] else pattern) or "random"
    fsync, fdatasync = job["fsync"] or 0, job["fdatasync"] or 0
    return {
        "fsync": fsync,
        # Where both fall due, fio calls only fsync.
        "fdatasync": 0 if fsync and not fdatasync % fsync else fdatasync,
        "end_fsync": bool(job["end_fsync"] or job["fsync_on_close"]),
        "write_through": job["sync"],
        "data": data,
        "compress_percent": compress if data == "random" else 0,
        "layout": _layout(job),
    }


def _layout(job: Section) -> str:
    """What is done to a new file before a job that only writes."""
    if job["overwrite"]:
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
    if 0 < (job["openfiles"] or 0) < len(block.paths) and block.file_order != "whole":
        job.warn(f"openfiles={job['openfiles']}: the I/O uses all of the files, not only that many")
    stops_on = {"read": WRITE, "write": READ}.get(job["continue_on_error"])
    overlaps = block.changes_data and block.queue_depth != 1
    changed = {
        "continue_on_error": stops_on in directions(job),
        "serialize_overlap": job["serialize_overlap"] and not is_verified(job) and overlaps,
        "lockmem": job["lockmem"] and not block.direct,
        "iodepth_low": block.refill_depth and any([*job["rate"], *job["rate_iops"]]),
    }
    if unsupported := [name for name, changes in changed.items() if changes]:
        raise Refused(f"{unsupported[0]} is not supported in this job; leave it out")


def _paced(job: Section, block: Block) -> list[Block]:
    """fio limits each direction apart, and the limits override the mix."""
    rates = [_rate(job, block, way) for way in directions(job)]
    if not any(rates):
        return [block]
    if all(rates):
        mix = {"read_percent": 100 * rates[0] / sum(rates)} if len(rates) == 2 else {}
        return [block.replace(max_rate=sum(rates), arrivals=job["rate_process"], **mix)]
    if block.has_io_limit or block.verify:
        raise Refused(
            "a rate for only one direction of a mix needs time_based and no verify; "
            "or give both, as in rate_iops=900,100"
        )
    return [
        block.replace(
            read_percent=percent,
            max_rate=rate or None,
            arrivals=job["rate_process"] if rate else "even",
            end_fsync=block.end_fsync and not percent,
            layout="write",
        )
        for percent, rate in zip((100, 0), rates, strict=True)
    ]


def _rate(job: Section, block: Block, way: int) -> float:
    if job["rate"][way] and job["rate_iops"][way]:
        raise Refused("rate and rate_iops exclude each other; give only one")
    sizes = shares((way == WRITE and block.write_block_size) or block.block_size)
    mean = sum(size * weight for size, weight in sizes) / sum(weight for _, weight in sizes)
    return float(job["rate_iops"][way] or job["rate"][way] / mean)
