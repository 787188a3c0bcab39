"""What the kernel saw of a stage's I/O: counters that are not storbench's own.

One sampler serves all the block jobs of a stage, so each counter is read once before and once
after, and a job's neighbours are not taken for strangers.
"""

import os
import re
import stat
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from storbench.linux import environment, volume
from storbench.linux.environment import Mount, setting, whole_disk
from storbench.local.block_engine import NO_DESCRIPTOR
from storbench.local.in_use import Identity, identity
from storbench.local.regions import Region, Walk, shared_share, walks
from storbench.runner.engine import EngineHandle
from storbench.workloads.block import SECTOR, Block

IN_MEMORY = ("tmpfs", "ramfs", "devtmpfs", "hugetlbfs", "rootfs")
# These pass direct I/O on byte for byte, in the name of the process that asked.
_PLAIN = ("ext2", "ext3", "ext4", "xfs")
_STAT_FIELDS = (
    *(f"{op}_{name}" for op in ("read", "write") for name in ("ios", "merges", "sectors", "ticks")),
    *("in_flight", "io_ticks", "in_queue"),
)


class Flow(NamedTuple):
    """In one direction."""

    requests: int = 0
    merges: int = 0
    bytes: int = 0


Traffic = dict[str, Flow]  # of "read" and "write"


@dataclass(frozen=True, eq=False)
class Storage:
    """A file system and its devices, or a device by itself."""

    mount: Mount | None
    devices: list[Path]

    @cached_property
    def counting(self) -> set[Path]:
        return {found for device in self.devices for found in volume.counting_devices(device)}

    @cached_property
    def layers(self) -> set[Path]:
        return {layer for device in self.devices for layer in volume.stack(device)}

    @cached_property
    def lowest(self) -> set[Path]:
        return {layer for device in self.devices for layer in volume.lowest_devices(device)}

    @cached_property
    def paths(self) -> list[Path]:
        return [path for device in self.devices for path in volume.multipath_paths(device)]

    @cached_property
    def disks(self) -> set[Path]:
        return {disk for device in self.devices for disk in volume.shared_disks(device)}

    @cached_property
    def write_copies(self) -> int:
        """How many times a written byte shows on `disks`."""
        return max((volume.write_copies(device) or 1 for device in self.devices), default=1)

    @cached_property
    def description(self) -> dict[str, Any]:
        return environment.describe_storage(self.mount, self.devices)

    def is_shared_with(self, other: "Storage") -> bool:
        is_same_mount = self.mount is not None and self.mount == other.mount
        return is_same_mount or bool(self.lowest & other.lowest or self.disks & other.disks)

    @property
    def file_system(self) -> str:
        return self.mount.file_system if self.mount else ""

    @property
    def is_fuse(self) -> bool:
        return self.file_system.startswith("fuse")

    @property
    def is_countable(self) -> bool:
        """Whether all its data goes through the devices that we know of, as requests."""
        if self.mount is None:
            return True
        elsewhere = self.mount.has("dax", "rtdev") and not self.mount.has("dax=never")
        return bool(self.devices) and not elsewhere and not self.is_fuse

    @property
    def is_plain(self) -> bool:
        return self.mount is None or (self.file_system in _PLAIN and self.is_countable)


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
    devices: Traffic | None  # all that its devices did, for anyone
    lowest: Traffic | None  # what the lowest of them got, with the merges of every layer
    process: dict[str, int] | None  # bytes that this process sent to any device
    own_bytes: int  # that the stage moved on its disks
    other_bytes: int  # that someone else did, at the least
    shared_reads: float  # the share of reads of its files that another reader also made
    path_requests: dict[Path, int]  # on each path of a multipath device
    disk_stats: dict[str, dict[str, int]]  # by the name of each of its disks


class DiskstatsSampler:
    def __init__(self) -> None:
        self.parts: list[Part] = []
        self._storages: dict[object, Storage] = {}
        self._directories: dict[str, Place] = {}
        self._before: _Reading | None = None

    def locate(self, path: str, file: int) -> Place:
        """A file that is yet to be created is placed by its directory."""
        if file == NO_DESCRIPTOR:
            directory = os.path.dirname(os.path.abspath(path))
            if directory not in self._directories:
                self._directories[directory] = self.locate_by_name(directory)
            return self._directories[directory]._replace(path=path)
        status = os.fstat(file)
        is_device = stat.S_ISBLK(status.st_mode)
        number = status.st_rdev if is_device else status.st_dev
        mount_id = None if is_device else environment.mount_id(file)
        return Place(path, identity(status), self.storage(number, mount_id))

    def storage(self, number: int, mount_id: str | None) -> Storage:
        """Its devices are watched from then on."""
        if (number, mount_id) not in self._storages:
            self._storages[number, mount_id] = _find_storage(number, mount_id)
        return self._storages[number, mount_id]

    def locate_by_name(self, path: str) -> Place:
        """It needs no right to read that."""
        file = os.open(path, os.O_PATH | os.O_CLOEXEC)
        try:
            return self.locate(path, file)
        finally:
            os.close(file)

    def stats_so_far(self, part: Part) -> dict[str, dict[str, int]]:
        return _stats_of(part, self._read().since(self._before)) if self._before else {}

    def begin(self) -> None:
        self._before = self._before or self._read()

    def seen(self, storages: Iterable[Storage]) -> Traffic | None:
        """All that their devices did, for anyone, once every load of the stage is over."""
        return _total(self._during.devices, {d for storage in storages for d in storage.counting})

    def evidence(self, part: Part) -> Evidence:
        """Once every load of the stage is over."""
        during = self._during
        devices = self.seen(part.storages)
        shared = max((self._shared_reads.get(p.identity, 0.0) for p in part.places), default=0.0)
        lowest = self._lowest(part.storages)
        paths = {
            path: sum(flow.requests for flow in (during.devices.get(path) or {}).values())
            for storage in part.storages
            for path in storage.paths
        }
        stats = _stats_of(part, during)
        return Evidence(
            part, devices, lowest, during.process, *self._use[part.disks], shared, paths, stats
        )

    def _lowest(self, storages: list[Storage]) -> Traffic | None:
        """LVM and md leave merging to the disks below them. A multipath map does it itself."""
        counted = self._during.devices
        lowest = _total(counted, {device for storage in storages for device in storage.lowest})
        layers = [t for d in {d for s in storages for d in s.layers} if (t := counted.get(d))]
        return lowest and {
            op: flow._replace(merges=sum(traffic[op].merges for traffic in layers))
            for op, flow in lowest.items()
        }

    def _read(self) -> "_Reading":
        watched = {d for s in self._storages.values() for d in (*s.layers, *s.disks)}
        stats = {device: _stats(device) for device in {*watched, *map(whole_disk, watched)}}
        return _Reading(
            {device: _traffic(stats[device]) for device in watched}, _process_bytes(), stats
        )

    @cached_property
    def _during(self) -> "_Reading":
        if self._before is None:
            return _Reading({}, None, {})
        return self._read().since(self._before)

    @cached_property
    def _use(self) -> dict[frozenset[Path], tuple[int, int]]:
        """For each job's disks, the bytes of this stage and of others."""
        return {disks: self._use_of(disks) for disks in {part.disks for part in self.parts}}

    def _use_of(self, disks: frozenset[Path]) -> tuple[int, int]:
        # A job whose devices are not known may be on these.
        users = [p for p in self.parts if p.disks & disks or (p.storages and not p.disks)]
        own, seen = sum(part.moved for part in users), _total(self._during.devices, disks)
        if seen and all(part.is_exact for part in users):
            copies = max(storage.write_copies for part in users for storage in part.storages)
            return own, seen["read"].bytes + seen["write"].bytes // copies - own
        # Writes can't be told from the journal's, but a read is charged to whoever caused it.
        if seen and self._during.process and all(s.is_plain for p in users for s in p.storages):
            return own, seen["read"].bytes - self._during.process["read"]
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


def storage_of(path: str) -> Storage:
    """Of a file, a directory or a device."""
    return DiskstatsSampler().locate_by_name(path).storage


def _stats_of(part: Part, during: "_Reading") -> dict[str, dict[str, int]]:
    disks = sorted({whole_disk(device) for storage in part.storages for device in storage.layers})
    return {disk.name: during.stats[disk] for disk in disks if during.stats.get(disk)}


def _find_storage(number: int, mount_id: str | None) -> Storage:
    if mount_id is None:
        return Storage(None, [device] if (device := environment.find_device(number)) else [])
    mount = environment.find_mount(mount_id)
    return Storage(mount, environment.devices_under(number, mount))


class _Reading(NamedTuple):
    devices: dict[Path, Traffic | None]
    process: dict[str, int] | None
    stats: dict[Path, dict[str, int]]

    def since(self, start: "_Reading") -> "_Reading":
        devices: dict[Path, Traffic | None] = {
            device: {
                op: Flow(*(b - a for a, b in zip(then[op], now[op], strict=True))) for op in now
            }
            for device, now in self.devices.items()
            if now and (then := start.devices[device]) and _is_counting(device, then, now)
        }
        stats = {device: _change(start.stats[device], now) for device, now in self.stats.items()}
        return _Reading(devices, _change(start.process or {}, self.process or {}) or None, stats)


def _change(then: dict[str, int], now: dict[str, int]) -> dict[str, int]:
    return {name: count - then[name] for name, count in now.items() if name in then}


def _is_counting(device: Path, then: Traffic, now: Traffic) -> bool:
    """On Linux 6.1, device-mapper counts even with `iostats` off."""
    if now != then:
        return True
    # A driver that counts nothing shows zeros for ever. So does an NVMe path that is not used.
    has_counted = any(map(any, now.values())) or setting(device / "hidden")
    return bool(has_counted and setting(whole_disk(device) / "queue/iostats"))


def _total(counted: dict[Path, Traffic | None], devices: Iterable[Path]) -> Traffic | None:
    wanted = [counted.get(device) for device in devices]
    found = [traffic for traffic in wanted if traffic]
    if not found or len(found) < len(wanted):
        return None
    return {op: Flow(*map(sum, zip(*(t[op] for t in found), strict=True))) for op in found[0]}


def _stats(device: Path) -> dict[str, int]:
    """Empty if the device is gone."""
    counts = dict(
        zip(_STAT_FIELDS, map(int, str(setting(device / "stat") or "").split()), strict=False)
    )
    return counts and {**counts, "msec": time.monotonic_ns() // 10**6}


def _traffic(stats: dict[str, int]) -> Traffic | None:
    if not stats:
        return None
    return {
        op: Flow(stats[f"{op}_ios"], stats[f"{op}_merges"], stats[f"{op}_sectors"] * SECTOR)
        for op in ("read", "write")
    }


def _process_bytes() -> dict[str, int] | None:
    """Unlike a thread's own counts, these include io_uring's helper threads."""
    counts = re.findall(r"^(read|write)_bytes: (\d+)", str(setting(Path("/proc/self/io"))), re.M)
    return {op: int(count) for op, count in counts} or None
