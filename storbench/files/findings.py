"""Whether a files job measured the storage or the client's caches, and whether it had room."""

from collections.abc import Iterator
from dataclasses import replace

from storbench.base.findings import Finding, finding, reread, stopped_early
from storbench.base.units import format_duration, plural
from storbench.linux.mounts import IN_MEMORY
from storbench.linux.storage import Storage
from storbench.local.caches import FASTER_THAN_STORAGE, DataTransfer, judge, service
from storbench.local.traffic import StorageRoute, top_of
from storbench.results.result import Result
from storbench.workloads.files import DIRECT_UNIT, Files

_GROWTH = {"create": 1, "delete": -1}
_LEAST_METADATA = 16  # bytes from a device for each file that is looked up there
_CALLS_TO_READ, _CALLS_TO_CREATE = 3, 5  # that reach a FUSE server, from the look-up to the close


def examine(
    result: Result, workload: Files, route: StorageRoute, free_inodes: int | None
) -> Result:
    """The result with its storage described, and the findings. `workload` is as declared."""
    (stack,) = route.stacks  # a files job has one path
    storage, top = stack[0], top_of(stack)
    read = sum(thread.device_read for thread in result.threads)
    # A file system that is not local reports no I/O to the kernel's counters.
    is_counted = top.is_countable or top.file_system in IN_MEMORY
    cached, details = judge(result, route, list(_transfers(result, workload, read)))
    findings = [
        *cached,
        *_reread(result, top),
        *_dentry_cache(result, read if is_counted else None),
        *_out_of_files(result, workload, free_inodes),
    ]
    counters = {k: n for k, n in result.counters.items() if k != "threads_out_of_files"}
    return replace(
        result,
        environment={**result.environment, "storage": [storage.description]},
        details={**result.details, **details},
        counters=counters,
    ).with_findings(findings)


def _transfers(result: Result, workload: Files, read: int) -> Iterator[DataTransfer]:
    issued = result.details["issued"]
    direct = workload.direct
    sizes = workload.sizes
    smallest = None if workload.existing else min(sizes)
    if "read" in issued:
        advice = "" if direct or workload.drop_cache else "Use `drop_cache`."
        yield DataTransfer("read", ("read",), direct, 0, advice, read, _CALLS_TO_READ, smallest)
    if "create" in issued:
        # Direct I/O can't end within a block, so a file's last bytes go through the page cache.
        tails = sum(size % DIRECT_UNIT for size in sizes) / (sum(sizes) or 1)
        is_unsynced = issued["create"]["bytes"] and not workload.fsync and (tails or not direct)
        advice = "Direct I/O leaves it each file's last bytes, short of 4 KiB. " if direct else ""
        yield DataTransfer(
            "write",
            ("create",),
            direct,
            syncs=issued["create"]["ops"] if workload.fsync else 0,
            buffered=f"{advice}Use `fsync` to time the storing too." if is_unsynced else "",
            own=sum(thread.device_written for thread in result.threads),
            calls=_CALLS_TO_CREATE,
            smallest=smallest,
            excused=tails,
        )


def _reread(result: Result, storage: Storage) -> Iterator[Finding]:
    files, reads = result.workload["files"], result.details["issued"].get("read", {})
    is_stored = reads.get("bytes") and storage.file_system not in IN_MEMORY
    if files and is_stored:
        data, remedy = f"set of {plural(files, 'file')}", "Use more `files` than that cache holds."
        yield from reread(data, reads["ops"] / files, "file", remedy)


def _dentry_cache(result: Result, device_bytes: int | None) -> Iterator[Finding]:
    for op in ("stat", "list"):
        if op not in result or not result[op].ops:
            continue
        timed = service(result, op)
        is_idle = device_bytes is not None and device_bytes < _LEAST_METADATA * result[op].ops
        if is_idle or timed.latency.p50 < FASTER_THAN_STORAGE:
            yield finding(
                "dentry-cached",
                f"The client's dentry and inode caches answered each {op}, in a median of "
                f"{format_duration(timed.latency.p50)}. Only a tree that was just mounted "
                "shows the storage. Use `existing` with `passes=1` on one.",
            )
            return


def _out_of_files(result: Result, workload: Files, free_inodes: int | None) -> Iterator[Finding]:
    issued = result.details["issued"]
    made = sum(sign * issued[op]["ops"] for op, sign in _GROWTH.items() if op in issued)
    rate = sum(sign * result[op].iops for op, sign in _GROWTH.items() if op in result)
    if free_inodes and made >= free_inodes * 0.4 and rate > 0:
        lasts = format_duration(free_inodes / rate)
        yield finding(
            "inodes",
            f"The run used {made:,} of the {free_inodes:,} free inodes. At this rate they would "
            f"run out in {lasts}; see df -i.",
        )
    is_short = result.seconds < (result.workload["duration"] or 0)
    # With `files` given, reaching that number is an end that was asked for.
    if is_short and not workload.files and result.counters.get("threads_out_of_files"):
        is_full = workload.is_open_ended
        cause = "filled half of the free inodes or space" if is_full else "ran out of files"
        remedy = "Free some room. Or use a shorter `duration`." if is_full else "Use more `files`."
        how = f"{cause} after {plural(result.ops, 'operation')} and"
        yield stopped_early(how, result.seconds, result.workload["duration"], remedy)
