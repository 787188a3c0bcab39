"""A block job's figures, held against the evidence."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from storbench.base.findings import Finding, finding
from storbench.base.units import format_size
from storbench.block.diskstats import IN_MEMORY, Evidence, Part
from storbench.block.target import queue_setting
from storbench.block.volume import is_live
from storbench.results.metadata import Details
from storbench.results.result import Result

REACHED = 0.9  # of the bytes of direct I/O
OTHER_SHARE, OTHER_BYTES = 0.1, 2**21
MERGED = 0.1
REREAD_PASSES = 3
RETRIM_PASSES = 1.5
SHARED_READS = 0.2
_SAMPLES = ("sampled_reads", "zero_reads")
_GROWN = "ios_in_grown_batches"
_DEPTHS = tuple(f"depth_{2**level}" for level in range(7))
_LEAST_PER_PATH = 20  # requests, on average, before their spread says anything
_IDLE = 0.1  # of an even share


def without_own_counters(result: Result) -> Result:
    """The engine's counts for the checks are no events to show."""
    depths = [result.counters.get(name, 0) for name in _DEPTHS]
    grown = result.counters.get(_GROWN, 0)
    hidden = (*_SAMPLES, *_DEPTHS, _GROWN)
    return replace(
        result,
        counters={name: n for name, n in result.counters.items() if name not in hidden},
        details={**result.details, "ios_by_depth": depths, "ios_in_grown_batches": grown},
    )


def examine(result: Result, evidence: Evidence) -> Result:
    """The result with its storage described, the evidence in its details, and the findings."""
    part = evidence.part
    zeros = _zero_share(result, part)
    result = without_own_counters(result)
    if not part.workload.uses_storage:
        message = "The null engine does no I/O: these metrics show storbench's own speed."
        return result.with_findings([finding("null-engine", message)])
    shares = _device_shares(result, evidence)
    findings = [
        *_unwritten(part),
        *_cached(result, evidence, shares),
        *_buffered(part, shares),
        *_zeros(zeros),
        *_other_io(evidence),
        *_merged(result, evidence),
        *_reread(result, evidence),
        *_paths_idle(result, evidence),
        *_retrimmed(result, part),
        *_not_polled(part),
    ]
    storage = [storage.description for storage in part.storages]
    details = _details(evidence, shares)
    if zeros:
        details["zero_reads"] = zeros
    return replace(
        result,
        environment={**result.environment, "storage": storage},
        details={**result.details, **details},
    ).with_findings(findings)


def _issued(result: Result, op: str, unit: str = "bytes") -> int:
    return int(result.details["issued"].get(op, {}).get(unit, 0))


def _device_shares(result: Result, evidence: Evidence) -> dict[str, float | None]:
    """For reads and writes, the most that can have reached a device; None where it is unknown."""
    issued = {op: size for op in ("read", "write") if (size := _issued(result, op))}
    reached = {op: _bytes_reached(result, evidence, op) for op in issued}
    return {op: None if n is None else min(1.0, n / issued[op]) for op, n in reached.items()}


def _bytes_reached(result: Result, evidence: Evidence, op: str) -> int | None:
    part, process = evidence.part, evidence.process
    systems = {storage.file_system for storage in part.storages}
    if systems <= set(IN_MEMORY):
        return 0
    if systems == {""} and part.workload.direct:
        return _issued(result, op)  # a device has no file system to ignore the flag
    if all(storage.is_countable for storage in part.storages):
        # Each count may hold others' I/O too, so the smaller is the nearer.
        bounds = [evidence.devices[op].bytes] if evidence.devices else []
        if process and all(storage.is_plain for storage in part.storages):
            bounds.append(_own_count(result, op, process[op]))
        return min(bounds, default=None)
    # An overlay hides what is under it, so only a full count says anything.
    if systems == {"overlay"} and process and process[op] >= REACHED * _issued(result, op):
        return process[op]
    return None


def _own_count(result: Result, op: str, whole_process: int) -> int:
    """The job's own threads tell it from its neighbours, unless io_uring's helpers did the work."""
    if result.workload["engine"] == "io_uring" or len(result.threads) < result.workload["threads"]:
        return whole_process
    return sum(t.device_read if op == "read" else t.device_written for t in result.threads)


def _details(evidence: Evidence, shares: dict[str, float | None]) -> Details:
    known: dict[str, float | Literal["unknown"]] = {
        op: "unknown" if share is None else round(share, 4) for op, share in shares.items()
    }
    details: Details = {"reached_device": known}
    if evidence.devices:
        details["device_traffic"] = {op: flow._asdict() for op, flow in evidence.devices.items()}
    if evidence.disk_stats:
        details["disk_stats"] = evidence.disk_stats
    if requests := sum(evidence.path_requests.values()):
        details["paths"] = {
            p.name: round(n / requests, 4) for p, n in evidence.path_requests.items()
        }
    if None in shares.values():
        places = evidence.part.places
        place = next((p for p in places if not p.storage.is_countable), places[0])
        why = (
            f"{place.path} is on {place.storage.file_system or 'a device'}, where the I/O that "
            "reaches a disk can't be counted. Use a `size` well above any cache in between."
        )
        details["unknown"] = {"cached": why}
    return details


def _unwritten(part: Part) -> Iterator[Finding]:
    if part.unwritten:
        path, size = next(iter(part.unwritten.items()))
        more = f" (and some of {len(part.unwritten) - 1} more)" if len(part.unwritten) > 1 else ""
        yield finding(
            "unwritten",
            f"{format_size(size)} of {path}{more} is holes or unwritten extents, which read as "
            "zeros without reaching the device. Use a file that is written in full.",
        )


def _cached(
    result: Result, evidence: Evidence, shares: dict[str, float | None]
) -> Iterator[Finding]:
    if (shares or "trim" in result) and (message := _why_cached(result, evidence, shares)):
        yield finding("cached", message)


def _why_cached(result: Result, evidence: Evidence, shares: dict[str, float | None]) -> str:
    part, direct = evidence.part, evidence.part.workload.direct
    synced = part.syncs and bool(_issued(result, "sync", "ops") or part.workload.write_through)
    for path, _, storage in part.places:
        if storage.file_system in IN_MEMORY and (direct or synced):
            return (
                f"{path} is on {storage.file_system}, which is memory, so no "
                f"{'I/O' if direct else 'sync'} reached a device. Choose a path on a disk."
            )
        if synced and storage.mount and storage.mount.has("volatile", "fsync=volatile"):
            return f"{path} is on a volatile mount, which skips every sync. Choose another mount."
    for op, share in shares.items():
        explained = op == "read" and part.unwritten
        if direct and share is not None and share < REACHED and not explained:
            return (
                f"Only {share:.0%} of the {format_size(_issued(result, op))} of direct {op}s "
                "reached a device: the file system cached or compressed the rest. "
                "Test the device itself, or a mount that honours O_DIRECT."
            )
    if synced and shares.get("write") == 0:
        return "The device saw no write, despite the syncs. Check the file system's mount options."
    return ""


def _buffered(part: Part, shares: dict[str, float | None]) -> Iterator[Finding]:
    if part.workload.direct or part.workload.layout_only:
        return
    short = [
        f"{share:.0%} of the {op}s"
        for op, share in shares.items()
        if share is not None and round(share, 2) < 1
    ]
    seen = f", and at most {' and '.join(short)} reached a device" if short else ""
    remedy = "Use direct I/O to measure the storage alone"
    if part.workload.fsync or part.workload.fdatasync:
        remedy = "Judge the storage by the latency of the syncs"
    yield finding("buffered", f"The I/O went through the page cache{seen}. {remedy}.")


def _zero_share(result: Result, part: Part) -> float:
    """Of the measured reads, those that gave zeros which nobody asked for or accepted."""
    sampled, zero = (result.counters.get(name, 0) for name in _SAMPLES)
    data = part.workload.data
    zero_pattern = data == "zeros" or (isinstance(data, bytes) and not any(data))
    intended = zero_pattern or part.workload.compress_percent == 100
    return zero / sampled if zero and not (intended or part.unwritten) else 0.0


def _zeros(share: float) -> Iterator[Finding]:
    if share > 0.5:
        yield finding(
            "zeros",
            f"About {share:.0%} of the reads returned only zeros, as unwritten blocks "
            "do. SSDs and thin volumes serve those without reading their media. Write the target "
            "in full first.",
        )


def _other_io(evidence: Evidence) -> Iterator[Finding]:
    if evidence.other_bytes > max(OTHER_BYTES, OTHER_SHARE * evidence.own_bytes):
        disks = sorted(disk.name for disk in evidence.part.disks)
        names = ", ".join(disks[:4]) + (f" and {len(disks) - 4} more" if len(disks) > 4 else "")
        yield finding(
            "other-io",
            f"Something else moved {format_size(evidence.other_bytes)} on {names} beside this "
            f"run's {format_size(evidence.own_bytes)}. Stop it, or run when the device is idle.",
        )


def _merged(result: Result, evidence: Evidence) -> Iterator[Finding]:
    if not (evidence.lowest and evidence.part.workload.direct):
        return
    mirrors = max(storage.write_copies for storage in evidence.part.storages)
    for op, flow in evidence.lowest.items():
        ops = _issued(result, op, "ops")
        requests = flow.requests // (mirrors if op == "write" else 1)
        # Others' I/O adds to both counts, so it can hide merging but not feign it.
        if flow.merges > MERGED * ops and requests < (1 - MERGED) * ops:
            yield finding(
                "merged",
                f"The kernel merged {ops:,} {op}s into {requests:,} requests, so the device "
                "did fewer, larger I/Os than shown. Use a random pattern, or judge by throughput.",
            )
            return


def _size_in_use(part: Part) -> int:
    return sum(length for _, _, length in {(r.file, r.start, r.length) for r in part.regions})


def _retrimmed(result: Result, part: Part) -> Iterator[Finding]:
    passes = _issued(result, "trim") / _size_in_use(part)
    if passes >= RETRIM_PASSES and not part.workload.writes:
        yield finding(
            "retrimmed",
            f"The same {format_size(_size_in_use(part))} was trimmed {passes:,.1f} times, and a "
            "block that holds nothing costs little to trim. Use `passes=1`, or "
            "`pattern=trimwrite`.",
        )


def _not_polled(part: Part) -> Iterator[Finding]:
    if part.workload.polled and not queue_setting(part.places[0].path, "io_poll"):
        yield finding(
            "not-polled",
            f"The device of {part.places[0].path} has no poll queues, so its I/O can't be "
            "polled. For NVMe, load the driver with poll_queues.",
        )


def _reread(result: Result, evidence: Evidence) -> Iterator[Finding]:
    part = evidence.part
    size = _size_in_use(part)
    passes = _issued(result, "read") / size
    if passes and evidence.shared_reads >= SHARED_READS:
        yield finding(
            "reread",
            f"{evidence.shared_reads:.0%} of the blocks read were also read by another thread or "
            "job, so a cache in the storage may have served them. Give each its own blocks.",
        )
    elif passes >= REREAD_PASSES:
        yield finding(
            "reread",
            f"The same {format_size(size)} was read {passes:,.0f} times, so a cache in the "
            "storage may have served it. Use a `size` larger than that cache, or `passes=1`.",
        )


def _paths_idle(result: Result, evidence: Evidence) -> Iterator[Finding]:
    """A path that is down by now is left out, and one I/O at a time needs only one path."""
    live = [count for path, count in evidence.path_requests.items() if is_live(path)]
    in_flight = result.workload["threads"] * result.workload["queue_depth"]
    if len(live) < 2 or in_flight < 2 or sum(live) < _LEAST_PER_PATH * len(live):
        return
    busy = sum(count >= _IDLE * sum(live) / len(live) for count in live)
    if busy <= min(len(live), in_flight) / 2:
        yield finding(
            "paths-idle",
            f"Only {busy} of {len(live)} live paths carried the I/O, so the volume may be faster. "
            "Set multipath's path_grouping_policy to multibus with a round-robin selector, or "
            "NVMe's iopolicy to round-robin.",
        )
