"""A block job's figures, held against the evidence."""

import math
from collections.abc import Iterator
from dataclasses import replace

from storbench.base.findings import Finding, finding, is_overruled, null_engine, reread, zero_reads
from storbench.base.units import format_size
from storbench.block.evidence import Evidence, Part
from storbench.linux.devices import is_live
from storbench.local.caches import Probe, Transfer, in_memory, judge
from storbench.local.target import queue_setting
from storbench.local.traffic import Route
from storbench.results.measurement import Details
from storbench.results.result import Result

OTHER_SHARE, OTHER_BYTES = 0.1, 2**21
MERGED = 0.1
MOSTLY_ZEROS = 0.5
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


def examine(result: Result, evidence: Evidence, route: Route, probe: Probe) -> Result:
    """The result with its storage described, the evidence in its details, and the findings."""
    part = evidence.part
    unwritten = list(_unwritten(part))
    zeros = 0.0 if is_overruled("zeros", unwritten) else _zero_share(result, part)
    result = without_own_counters(result)
    if not part.workload.uses_storage:
        return result.with_findings([null_engine()])
    transfers = list(_transfers(result, evidence, zeros))
    cached, details = judge(result, route, transfers, probe) if transfers else ([], Details())
    if not transfers and "trim" in result and (found := in_memory(route, True, False)):
        cached.append(found)
    findings = [
        *unwritten,
        *cached,
        *_zeros(zeros),
        *_other_io(evidence),
        *_merged(result, evidence),
        *_reread(result, evidence),
        *_paths_idle(result, evidence),
        *_retrimmed(result, part),
        *_not_polled(part),
    ]
    storage = [storage.description for storage in part.storages]
    return replace(
        result,
        environment={**result.environment, "storage": storage},
        details={**result.details, **details, **_details(evidence, zeros)},
    ).with_findings(findings)


def _issued(result: Result, op: str, unit: str = "bytes") -> int:
    return int(result.details["issued"].get(op, {}).get(unit, 0))


def _transfers(result: Result, evidence: Evidence, zeros: float) -> Iterator[Transfer]:
    part, job = evidence.part, evidence.part.workload
    keeps_syncing = job.fsync or job.fdatasync
    advice = "Use `direct` to measure the storage alone."
    if keeps_syncing:
        advice = "Judge the storage by the latency of the syncs."

    def transfer(op: str) -> Transfer:
        own = _own_count(result, op, evidence.process[op]) if evidence.process else None
        buffered = "" if job.direct or job.layout_only else advice
        return Transfer(op, (op,), bool(job.direct), 0, buffered, own, smallest=job.sizes[0])

    if _issued(result, "read"):
        # A hole is read without a device, and has a finding of its own.
        yield transfer("read")._replace(excused=1 if part.unwritten else zeros)
    if _issued(result, "write"):
        write = transfer("write")
        syncs = _issued(result, "write" if job.write_through else "sync", "ops")
        if job.write_through:
            write = write._replace(calls=2)
        elif syncs and (keeps_syncing or not job.direct):
            write = write._replace(series=("write", "sync"), calls=2)
        yield write._replace(syncs=math.ceil(syncs / (job.threads * (job.queue_depth or 1))))


def _own_count(result: Result, op: str, whole_process: int) -> int:
    """The job's own threads tell it from its neighbours, unless io_uring's helpers did the work."""
    if result.workload["engine"] == "io_uring" or len(result.threads) < result.workload["threads"]:
        return whole_process
    return sum(t.device_read if op == "read" else t.device_written for t in result.threads)


def _details(evidence: Evidence, zeros: float) -> Details:
    details: Details = {"zero_reads": zeros} if zeros else {}
    if evidence.devices:
        details["device_traffic"] = {op: flow._asdict() for op, flow in evidence.devices.items()}
    if evidence.disk_stats:
        details["disk_stats"] = evidence.disk_stats
    if requests := sum(evidence.path_requests.values()):
        details["paths"] = {
            p.name: round(n / requests, 4) for p, n in evidence.path_requests.items()
        }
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


def _zero_share(result: Result, part: Part) -> float:
    """Of the measured reads, those that gave zeros which nobody asked for or accepted."""
    sampled, zero = (result.counters.get(name, 0) for name in _SAMPLES)
    data = part.workload.data
    zero_pattern = data == "zeros" or (isinstance(data, bytes) and not any(data))
    intended = zero_pattern or part.workload.compress_percent == 100
    return zero / sampled if zero and not intended else 0.0


def _zeros(share: float) -> Iterator[Finding]:
    if share > MOSTLY_ZEROS:
        yield zero_reads(share)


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
                "did fewer, larger I/Os than shown. Judge it by its throughput. Or use a random "
                "`pattern`.",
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
            "block that holds nothing costs little to trim. Use `passes=1` to trim each once. "
            "Use `pattern=trimwrite` to write them in between.",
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
    else:
        remedy = "Use a `size` larger than that cache."
        yield from reread(format_size(size), passes, "block", remedy)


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
