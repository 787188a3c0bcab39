"""What the kernel saw of a block job's I/O, told apart from its neighbours' and from strangers'."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from storbench.linux.counters import DiskCounters, DiskSampler, DiskTraffic
from storbench.linux.devices import whole_disk
from storbench.linux.storage import Identity, Storage, identity, key_of_file
from storbench.local.block_engine import NO_DESCRIPTOR
from storbench.local.regions import OWN_CURSOR, Region
from storbench.runner.engine import EngineHandle
from storbench.workloads.block import Block


class Place(NamedTuple):
    path: str
    identity: Identity
    storage: Storage


@dataclass(frozen=True, eq=False)
class Part:
    """One job of the stage."""

    workload: Block
    load: EngineHandle
    regions: Sequence[Region]
    places: Sequence[Place]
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
        return job.direct and all(s.is_plain and not (s.mount and journals) for s in self.storages)


class Evidence(NamedTuple):
    """About one job. None stands for counters that can't be had."""

    part: Part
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
        self.parts: list[Part] = []
        self._sampler = sampler
        self._directories: dict[str, Place] = {}

    def locate(self, path: str, file: int) -> Place:
        """A file that is yet to be created is placed by its directory."""
        if file != NO_DESCRIPTOR:
            return Place(path, identity(os.fstat(file)), self._sampler.storage(key_of_file(file)))
        directory = os.path.dirname(os.path.abspath(path))
        if directory not in self._directories:
            storage = self._sampler.storage_of(directory)
            self._directories[directory] = Place(directory, identity(os.stat(directory)), storage)
        return self._directories[directory]._replace(path=path)

    def stats_so_far(self, part: Part) -> dict[str, dict[str, int]]:
        return _stats_of(part, self._sampler.so_far())

    def evidence(self, part: Part) -> Evidence:
        """Ask only once every load of the stage is over."""
        during = self._sampler.during
        own_bytes, other_bytes = self._use[part.disks]
        shares = [self._shared_reads.get(place.identity, 0.0) for place in part.places]
        path_requests = {
            path: sum(flow.requests for flow in (during.devices.get(path) or {}).values())
            for storage in part.storages
            for path in storage.paths
        }
        return Evidence(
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


def _stats_of(part: Part, during: DiskCounters) -> dict[str, dict[str, int]]:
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
            pieces = [(first, min(first + walked, length)), (0, max(0, first + walked - length))]
            yield (
                region.file,
                [Walk(start + a, start + b, workload.mix.get("read", 0)) for a, b in pieces],
            )


def shared_share(all_walks: Sequence[Walk]) -> float:
    """The share of the blocks that were read which another walk had read already."""
    total = sum((walk.end - walk.start) * walk.density for walk in all_walks)
    densest_last = sorted(all_walks, key=lambda walk: walk.density)
    distinct = {
        index if walk.order is None else (walk.start, walk.end, walk.order): walk[:3]
        for index, walk in enumerate(densest_last)
    }
    starts, ends, densities = np.array(list(distinct.values()), float).T
    # Sweep along the file, keeping the logarithm of the chance that no walk read a block.
    misses = np.log1p(-np.minimum(densities, 1 - 1e-9))
    places, steps = np.append(starts, ends), np.append(misses, -misses)
    order = np.argsort(places)
    covered = -np.expm1(np.cumsum(steps[order])[:-1]) @ np.diff(places[order])
    return 1 - float(covered) / total if total else 0.0
