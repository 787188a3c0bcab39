"""A block job's metrics, checked against the kernel's counters."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from storbench.base.findings import Finding, finding, is_overruled, null_engine, reread, zero_reads
from storbench.base.units import format_size, listed
from storbench.linux.counters import DiskCounters, DiskSampler, DiskTraffic
from storbench.linux.devices import is_live, whole_disk
from storbench.linux.storage import Identity, Storage, identity, key_of_file
from storbench.local.block_engine import NO_DESCRIPTOR
from storbench.local.caches import DataTransfer, Probe, in_memory, judge
from storbench.local.regions import OWN_CURSOR, Region
from storbench.local.target import queue_setting
from storbench.local.traffic import StorageRoute
from storbench.results.measurement import Details
from storbench.results.result import Result
from storbench.results.series import np
from storbench.runner.engine import EngineHandle
from storbench.workloads.block import Block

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


# What the kernel saw of a job's I/O, told apart from its neighbours' and from strangers'


class PlacedFile(NamedTuple):
    path: str
    identity: Identity
    storage: Storage


@dataclass(frozen=True, eq=False)
class JobOnDisks:
    """One block job of the stage, with the files and the disks that it uses."""

    workload: Block
    load: EngineHandle
    regions: Sequence[Region]
    places: Sequence[PlacedFile]
    unwritten: dict[str, int]  # bytes, by path

    @cached_property
    def storages(self) -> list[Storage]:
        if not self.workload.uses_storage:
            return []
        return list(dict.fromkeys(place.storage for place in self.places))

    @cached_property
    def disks(self) -> frozenset[Path]:
        return frozenset(disk for storage in self.storages for disk in storage.disks)

    @cached_property
    def moved(self) -> int:
        """Bytes, once the load is over."""
        return self.load.counts().bytes

    @property
    def syncs(self) -> bool:
        job = self.workload
        asked = (
            job.fsync or job.fdatasync or job.end_fsync or job.fsync_on_close or job.write_through
        )
        return bool(asked) and job.writes

    @cached_property
    def is_exact(self) -> bool:
        """Whether the devices get its bytes and no more: no read-ahead, journal or allocation."""
        job = self.workload
        allocates = job.create_on_open or job.unlink_each_pass or job.trims or job.layout != "write"
        journals = self.syncs or (not job.reads and allocates)
        has_file_system = any(storage.mount for storage in self.storages)
        is_plain = all(storage.is_plain for storage in self.storages)
        return job.direct and is_plain and not (has_file_system and journals)


class DiskEvidence(NamedTuple):
    """About one job. None stands for counters that can't be had."""

    part: JobOnDisks
    devices: DiskTraffic | None  # all that its devices did, for anyone
    lowest: DiskTraffic | None  # what the lowest of them got, with the merges of every layer
    process: dict[str, int] | None  # bytes that this process sent to any device
    own_bytes: int  # that the stage moved on its disks
    other_bytes: int  # that someone else did, at the least
    shared_reads: float  # the share of reads of its files that another reader also made
    path_requests: dict[Path, int]  # on each path of a multipath device
    disk_stats: dict[str, dict[str, int]]  # by the name of each of its disks


class StageJobs:
    """All the block jobs of a stage, so that a job's neighbours are not taken for strangers."""

    def __init__(self, sampler: DiskSampler) -> None:
        self.parts: list[JobOnDisks] = []
        self._sampler = sampler
        self._directories: dict[str, PlacedFile] = {}

    def locate(self, path: str, file: int) -> PlacedFile:
        """A file that is yet to be created is placed by its directory."""
        if file != NO_DESCRIPTOR:
            return PlacedFile(
                path, identity(os.fstat(file)), self._sampler.storage(key_of_file(file))
            )
        directory = os.path.dirname(os.path.abspath(path))
        if directory not in self._directories:
            storage = self._sampler.storage_of(directory)
            place = PlacedFile(directory, identity(os.stat(directory)), storage)
            self._directories[directory] = place
        return self._directories[directory]._replace(path=path)

    def stats_so_far(self, part: JobOnDisks) -> dict[str, dict[str, int]]:
        return _stats_of(part, self._sampler.so_far())

    def evidence(self, part: JobOnDisks) -> DiskEvidence:
        """Ask only once every load of the stage is over."""
        during = self._sampler.during
        own_bytes, other_bytes = self._use[part.disks]
        shares = [self._shared_reads.get(place.identity, 0.0) for place in part.places]
        path_requests = {
            path: sum(flow.requests for flow in (during.devices.get(path) or {}).values())
            for storage in part.storages
            for path in storage.paths
        }
        return DiskEvidence(
            part,
            devices=self._sampler.seen(part.storages),
            lowest=self._lowest(part.storages),
            process=during.process,
            own_bytes=own_bytes,
            other_bytes=other_bytes,
            shared_reads=max(shares, default=0.0),
            path_requests=path_requests,
            disk_stats=_stats_of(part, during),
        )

    def _lowest(self, storages: list[Storage]) -> DiskTraffic | None:
        """LVM and md leave merging to the disks below them. A multipath map does it itself."""
        during = self._sampler.during
        lowest = during.total({device for storage in storages for device in storage.lowest})
        if not lowest:
            return None
        layers = {device for storage in storages for device in storage.layers}
        counted = [traffic for device in layers if (traffic := during.devices.get(device))]
        return {
            op: flow._replace(merges=sum(traffic[op].merges for traffic in counted))
            for op, flow in lowest.items()
        }

    @cached_property
    def _use(self) -> dict[frozenset[Path], tuple[int, int]]:
        """For each job's disks, the bytes of this stage and of others."""
        return {disks: self._use_of(disks) for disks in {part.disks for part in self.parts}}

    def _use_of(self, disks: frozenset[Path]) -> tuple[int, int]:
        # A job whose devices are not known may be on these.
        users = [p for p in self.parts if p.disks & disks or (p.storages and not p.disks)]
        during = self._sampler.during
        own, seen = sum(part.moved for part in users), during.total(disks)
        if seen and all(part.is_exact for part in users):
            copies = max(storage.write_copies for part in users for storage in part.storages)
            return own, seen["read"].bytes + seen["write"].bytes // copies - own
        # Writes can't be told from the journal's, but a read is charged to whoever caused it.
        if seen and during.process and all(s.is_plain for p in users for s in p.storages):
            return own, seen["read"].bytes - during.process["read"]
        return own, 0

    @cached_property
    def _shared_reads(self) -> dict[Identity, float]:
        by_file: dict[Identity, list[Walk]] = {}
        readers: Counter[Identity] = Counter()
        for part in (part for part in self.parts if part.storages):
            for file, pieces in walks(part.workload, part.regions, part.moved):
                by_file.setdefault(part.places[file].identity, []).extend(pieces)
                readers[part.places[file].identity] += 1
        return {file: shared_share(by_file[file]) for file, count in readers.items() if count > 1}


def _stats_of(part: JobOnDisks, during: DiskCounters) -> dict[str, dict[str, int]]:
    disks = sorted({whole_disk(device) for storage in part.storages for device in storage.layers})
    return {disk.name: during.stats[disk] for disk in disks if during.stats.get(disk)}


# Which blocks were read more than once


class Walk(NamedTuple):
    start: int
    end: int
    density: float  # the share of the blocks between them that it read
    order: int | None = None  # random walks of one order read the same blocks


def walks(
    workload: Block, regions: Sequence[Region], moved: int
) -> Iterator[tuple[int, list[Walk]]]:
    """Each cursor's file, and what it read of it. Strides may interleave, so they are left out."""
    if not workload.reads or not moved or workload.stride is not None:
        return
    cursors = [r for r in regions if r.cursor == OWN_CURSOR]
    cursors += {r.cursor: r for r in regions if r.cursor != OWN_CURSOR}.values()
    for region in cursors:
        start, length = region.start, region.length
        walked = min(moved // len(cursors), length)
        if workload.is_random:
            density = walked / length * workload.mix.get("read", 0)
            yield region.file, [Walk(start, start + length, density, region.order)]
        else:
            first = region.first_byte % length
            density = workload.mix.get("read", 0)
            to_the_end = Walk(start + first, start + min(first + walked, length), density)
            wrapped = Walk(start, start + max(0, first + walked - length), density)
            yield region.file, [to_the_end, wrapped]


def shared_share(all_walks: Sequence[Walk]) -> float:
    """The share of the blocks that were read which another walk had read already."""
    total = sum((walk.end - walk.start) * walk.density for walk in all_walks)
    densest_last = sorted(all_walks, key=lambda walk: walk.density)
    # Of the random walks that have one range and order, the densest covers the others.
    distinct = {}
    for index, walk in enumerate(densest_last):
        key = index if walk.order is None else (walk.start, walk.end, walk.order)
        distinct[key] = (walk.start, walk.end, walk.density)
    starts, ends, densities = np.array(list(distinct.values()), float).T
    # Sweep along the file, keeping the logarithm of the chance that no walk read a block.
    misses = np.log1p(-np.minimum(densities, 1 - 1e-9))
    places, steps = np.append(starts, ends), np.append(misses, -misses)
    order = np.argsort(places)
    covered = -np.expm1(np.cumsum(steps[order])[:-1]) @ np.diff(places[order])
    return 1 - float(covered) / total if total else 0.0


# Findings


def without_own_counters(result: Result) -> Result:
    """Hide the counters that the engine keeps only for these checks."""
    depths = [result.counters.get(name, 0) for name in _DEPTHS]
    grown = result.counters.get(_GROWN, 0)
    hidden = (*_SAMPLES, *_DEPTHS, _GROWN)
    return replace(
        result,
        counters={name: n for name, n in result.counters.items() if name not in hidden},
        details={**result.details, "ios_by_depth": depths, "ios_in_grown_batches": grown},
    )


def examine(result: Result, evidence: DiskEvidence, route: StorageRoute, probe: Probe) -> Result:
    """The result with its storage described, the evidence in its details, and the findings."""
    part = evidence.part
    unwritten = list(_unwritten(part))
    zeros = 0.0 if is_overruled("zeros", unwritten) else _zero_share(result, part)
    result = without_own_counters(result)
    if not part.workload.uses_storage:
        return result.with_findings([null_engine()])
    transfers = list(_transfers(result, evidence, zeros))
    cached, details = judge(result, route, transfers, probe) if transfers else ([], Details())
    is_trim_only = not transfers and "trim" in result
    if is_trim_only and (found := in_memory(route, direct=True, synced=False)):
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


def _transfers(result: Result, evidence: DiskEvidence, zeros: float) -> Iterator[DataTransfer]:
    part, job = evidence.part, evidence.part.workload
    keeps_syncing = job.fsync or job.fdatasync
    advice = "Use `direct` to measure the storage alone."
    if keeps_syncing:
        advice = "Judge the storage by the latency of the syncs."

    def transfer(op: str) -> DataTransfer:
        own = _own_count(result, op, evidence.process[op]) if evidence.process else None
        buffered = "" if job.direct or job.layout_only else advice
        return DataTransfer(op, (op,), bool(job.direct), 0, buffered, own, smallest=job.sizes[0])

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


def _details(evidence: DiskEvidence, zeros: float) -> Details:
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


def _unwritten(part: JobOnDisks) -> Iterator[Finding]:
    if part.unwritten:
        path, size = next(iter(part.unwritten.items()))
        more = f" (and some of {len(part.unwritten) - 1} more)" if len(part.unwritten) > 1 else ""
        yield finding(
            "unwritten",
            f"{format_size(size)} of {path}{more} is holes or unwritten extents, which read as "
            "zeros without reaching the device. Use a file that is written in full.",
        )


def _zero_share(result: Result, part: JobOnDisks) -> float:
    """Of the measured reads, those that gave zeros which nobody asked for or accepted."""
    sampled, zero = (result.counters.get(name, 0) for name in _SAMPLES)
    data = part.workload.data
    zero_pattern = data == "zeros" or (isinstance(data, bytes) and not any(data))
    intended = zero_pattern or part.workload.compress_percent == 100
    return zero / sampled if zero and not intended else 0.0


def _zeros(share: float) -> Iterator[Finding]:
    if share > MOSTLY_ZEROS:
        yield zero_reads(share)


def _other_io(evidence: DiskEvidence) -> Iterator[Finding]:
    if evidence.other_bytes > max(OTHER_BYTES, OTHER_SHARE * evidence.own_bytes):
        disks = sorted(disk.name for disk in evidence.part.disks)
        names = listed(disks, 4)
        yield finding(
            "other-io",
            f"Something else moved {format_size(evidence.other_bytes)} on {names} beside this "
            f"run's {format_size(evidence.own_bytes)}. Stop it, or run when the device is idle.",
        )


def _merged(result: Result, evidence: DiskEvidence) -> Iterator[Finding]:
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


def _size_in_use(part: JobOnDisks) -> int:
    return sum(length for _, _, length in {(r.file, r.start, r.length) for r in part.regions})


def _retrimmed(result: Result, part: JobOnDisks) -> Iterator[Finding]:
    passes = _issued(result, "trim") / _size_in_use(part)
    if passes >= RETRIM_PASSES and not part.workload.writes:
        yield finding(
            "retrimmed",
            f"The same {format_size(_size_in_use(part))} was trimmed {passes:,.1f} times, and a "
            "block that holds nothing costs little to trim. Use `passes=1` to trim each once. "
            "Use `pattern=trimwrite` to write them in between.",
        )


def _not_polled(part: JobOnDisks) -> Iterator[Finding]:
    if part.workload.polled and not queue_setting(part.places[0].path, "io_poll"):
        yield finding(
            "not-polled",
            f"The device of {part.places[0].path} has no poll queues, so its I/O can't be "
            "polled. For NVMe, load the driver with poll_queues.",
        )


def _reread(result: Result, evidence: DiskEvidence) -> Iterator[Finding]:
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


def _paths_idle(result: Result, evidence: DiskEvidence) -> Iterator[Finding]:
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
