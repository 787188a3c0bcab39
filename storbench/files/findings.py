"""Whether a files job measured the storage or the client's caches, and whether it had room."""

from collections.abc import Iterator
from dataclasses import replace

from storbench.base.findings import Finding, finding
from storbench.base.units import format_duration, plural
from storbench.block.diskstats import IN_MEMORY, Storage
from storbench.block.findings import REACHED
from storbench.results.metadata import Details
from storbench.results.result import Result
from storbench.workloads.files import Files

_FASTER_THAN_STORAGE = 15e-6  # seconds; no disk or network answers this soon
_LEAST_METADATA = 16  # bytes from a device for each file that is looked up there


def examine(result: Result, workload: Files, storage: Storage, free_inodes: int | None) -> Result:
    """The result with its storage described, and the findings."""
    issued = result.details["issued"]
    read = sum(thread.device_read for thread in result.threads)
    # A file system that is not local reports no I/O to the kernel's counters.
    is_counted = storage.is_countable or storage.file_system in IN_MEMORY
    details: Details = {}
    share = None
    if wanted := issued.get("read", {}).get("bytes"):
        share = min(1.0, read / wanted) if is_counted else None
        details["reached_device"] = {"read": "unknown" if share is None else round(share, 4)}
        if share is None:
            why = (
                f"{workload.path} is on {storage.file_system}, where the reads that reach a disk "
                "can't be counted. Use more files than any cache in between can hold."
            )
            details["unknown"] = {"cached": why}
    findings = [
        *_page_cache(result, workload, storage, share),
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
    is_memory, bypasses = storage.file_system in IN_MEMORY, workload.direct or workload.fsync
    if is_memory:
        message = (
            f"{workload.path} is on {storage.file_system}, which is the page cache itself, so "
            "nothing reached a device. Choose a path on a disk or a server."
        )
        yield finding("cached" if bypasses else "buffered", message)
    elif share is not None and share < REACHED:
        asked = workload.direct or workload.drop_cache
        remedy = "Its file system may compress or inline them." if asked else "Use drop_cache."
        message = (
            f"The page cache answered: only {share:.0%} of the reads reached a device. {remedy}"
        )
        yield finding("cached" if workload.direct else "buffered", message)
    elif "create" in result and result["create"].bytes and not bypasses:
        message = (
            "The new files' data went to the page cache, and a local file system writes it out "
            "only later. Use `fsync` to time that too."
        )
        yield finding("buffered", message)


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
    made = issued.get("create", {}).get("ops", 0) - issued.get("delete", {}).get("ops", 0)
    if free_inodes and made >= free_inodes * 0.4:
        lasts = format_duration(result.seconds * free_inodes / made)
        yield finding(
            "inodes",
            f"The run used {made:,} of the {free_inodes:,} free inodes. At this rate they would "
            f"run out in {lasts}; see df -i.",
        )
    is_short = workload.duration and result.seconds < workload.duration
    if is_short and result.counters.get("threads_out_of_files"):
        remedy = "Free some room." if workload.is_open_ended else "Use more `files`."
        yield finding(
            "stopped",
            f"The job ran out of files after {plural(result.ops, 'operation')} and "
            f"{format_duration(result.seconds)}, short of its duration. {remedy}",
        )
