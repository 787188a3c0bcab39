"""Whether a files job measured the storage or the client's caches, and whether it had room."""

from collections.abc import Iterator
from dataclasses import replace

from storbench.base.findings import Finding, finding
from storbench.base.units import format_duration, plural
from storbench.block.diskstats import IN_MEMORY, Storage
from storbench.block.findings import REACHED
from storbench.results.metadata import Details
from storbench.results.result import Result
from storbench.workloads.files import DIRECT_UNIT, Files

_FASTER_THAN_STORAGE = 15e-6  # seconds; no disk or network answers this soon
_OTHER_CAUSES = "Use more `files` than threads. The file system may also compress or inline them."
_GROWTH = {"create": 1, "delete": -1}
_REREADS = 3
_LEAST_METADATA = 16  # bytes from a device for each file that is looked up there


def examine(result: Result, workload: Files, storage: Storage, free_inodes: int | None) -> Result:
    """The result with its storage described, and the findings. `workload` is as declared."""
    issued = result.details["issued"]
    read = sum(thread.device_read for thread in result.threads)
    # A file system that is not local reports no I/O to the kernel's counters.
    is_counted = storage.is_countable or storage.file_system in IN_MEMORY
    details: Details = {}
    share = None
    if wanted := issued.get("read", {}).get("bytes"):
        # An overlay hides what is under it, so only a full count says anything.
        is_cleared = storage.file_system == "overlay" and read >= REACHED * wanted
        share = min(1.0, read / wanted) if is_counted or is_cleared else None
        details["reached_device"] = {"read": "unknown" if share is None else round(share, 4)}
        if share is None:
            why = (
                f"{workload.path} is on {storage.file_system}, where the reads that reach a disk "
                "can't be counted. Use more files than any cache in between can hold."
            )
            details["unknown"] = {"cached": why}
    findings = [
        *_page_cache(result, workload, storage, share),
        *_reread(result, storage),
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


def _page_cache(
    result: Result, workload: Files, storage: Storage, share: float | None
) -> Iterator[Finding]:
    bypasses = workload.direct or workload.fsync
    if storage.file_system in IN_MEMORY:
        message = (
            f"{workload.path} is on {storage.file_system}, which is the page cache itself, so "
            "nothing reached a device. Choose a path on a disk or a server."
        )
        yield finding("cached" if bypasses else "buffered", message)
        return
    avoids_cache = workload.direct or workload.drop_cache
    if share is not None and share < REACHED:
        remedy = _OTHER_CAUSES if avoids_cache else "Use drop_cache."
        message = (
            f"The page cache answered: only {share:.0%} of the reads reached a device. {remedy}"
        )
        yield finding("cached" if workload.direct else "buffered", message)
    elif share is None and "read" in result and not avoids_cache:
        yield finding("buffered", "The page cache may have answered the reads. Use drop_cache.")
    elif "create" in result and result["create"].bytes and not workload.fsync:
        yield from _unsynced(workload)


def _unsynced(workload: Files) -> Iterator[Finding]:
    if not workload.direct or any(size % DIRECT_UNIT for size in workload.sizes):
        what = "each file's last bytes, short of 4 KiB" if workload.direct else "the data"
        yield finding(
            "buffered",
            f"A create can end before the page cache has written out {what}. Use `fsync` to time "
            "that too.",
        )


def _reread(result: Result, storage: Storage) -> Iterator[Finding]:
    files, reads = result.workload["files"], result.details["issued"].get("read", {})
    is_stored = reads.get("bytes") and storage.file_system not in IN_MEMORY
    if files and is_stored and (times := reads["ops"] / files) >= _REREADS:
        yield finding(
            "reread",
            f"Each of {plural(files, 'file')} was read {times:,.0f} times, so a cache in the "
            "storage may have served them. Use more `files` than that cache holds, or `passes=1`.",
        )


def _dentry_cache(result: Result, device_bytes: int | None) -> Iterator[Finding]:
    for op in ("stat", "list"):
        if op not in result or not result[op].ops:
            continue
        timed = result[f"{op}.service" if f"{op}.service" in result else op]
        is_idle = device_bytes is not None and device_bytes < _LEAST_METADATA * result[op].ops
        if is_idle or timed.latency.p50 < _FASTER_THAN_STORAGE:
            yield finding(
                "dentry-cached",
                f"The client's dentry and inode caches answered each {op}, in a median of "
                f"{format_duration(timed.latency.p50)}. To measure the storage, use `existing` "
                "with `passes=1` on a tree that was just mounted.",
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
        remedy = "Free some room, or use a shorter `duration`." if is_full else "Use more `files`."
        yield finding(
            "stopped",
            f"The job {cause} after {plural(result.ops, 'operation')} and "
            f"{format_duration(result.seconds)}, short of its duration. {remedy}",
        )
