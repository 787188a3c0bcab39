"""The kernel's I/O counters: of disks, NFS mounts, network interfaces and processes."""

import re
import time
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from storbench.linux.devices import (
    SECTOR,
    SYSFS,
    counting_devices,
    lowest_disks,
    members_of,
    setting,
    whole_disk,
)
from storbench.linux.mounts import unescape
from storbench.linux.process import process_ids, read_text
from storbench.linux.storage import Storage, StorageKey, find_storage, key_of_path

_STAT_FIELDS = (
    *(f"{op}_{name}" for op in ("read", "write") for name in ("ios", "merges", "sectors", "ticks")),
    *("in_flight", "io_ticks", "in_queue"),
    *("discard_ios", "discard_merges", "discard_sectors", "discard_ticks"),  # since Linux 4.18
    *("flush_ios", "flush_ticks"),  # since 5.5
)
_NFS_BYTES = re.compile(
    r"^device \S+ mounted on (\S+) with fstype nfs.*\n(?:\t.*\n)*?"
    r"\tbytes:\s+(?:\d+ ){4}(\d+) (\d+)",  # after those that applications read and wrote
    re.M,
)
_RDMA_WORD = 4  # bytes, the unit of a port's counters
_WRAP = 2**32  # of the milliseconds in a device's `stat`, and of all its fields on a 32-bit kernel


class Flow(NamedTuple):
    """What a device did in one direction."""

    requests: int = 0
    merges: int = 0
    bytes: int = 0


DiskTraffic = dict[str, Flow]  # of "read" and "write"
ByteCounts = dict[tuple[str, str], int]  # by counter and direction


class DiskCounters(NamedTuple):
    """A reading of the counters, or the change between two."""

    devices: dict[Path, DiskTraffic | None]  # None for a device that is gone
    process: dict[str, int] | None  # bytes that this process read from and wrote to any device
    stats: dict[Path, dict[str, int]]  # every field, of the devices and their whole disks

    def since(self, start: "DiskCounters") -> "DiskCounters":
        devices: dict[Path, DiskTraffic | None] = {}
        for device, now in self.devices.items():
            then = start.devices[device]
            if now and then and _is_counting(device, then, now):
                devices[device] = {op: _flow_between(then[op], now[op]) for op in now}
        stats = {device: _change(start.stats[device], now) for device, now in self.stats.items()}
        process = _change(start.process or {}, self.process or {})
        return DiskCounters(devices, process or None, stats)

    def total(self, devices: Iterable[Path]) -> DiskTraffic | None:
        """None unless every one of them was counted."""
        wanted = [self.devices.get(device) for device in devices]
        found = [traffic for traffic in wanted if traffic]
        if not found or len(found) < len(wanted):
            return None
        return {op: _sum_of([traffic[op] for traffic in found]) for op in found[0]}


class DiskSampler:
    """Reads the counters of the devices under every storage that it has been asked for.

    One serves all the jobs of a stage, so each counter is read once before and once after.
    """

    def __init__(self) -> None:
        self._storages: dict[StorageKey, Storage] = {}
        self._before: DiskCounters | None = None

    def storage(self, key: StorageKey) -> Storage:
        """The same object for the same key. Its devices are watched from then on."""
        if key not in self._storages:
            self._storages[key] = find_storage(*key)
        return self._storages[key]

    def storage_of(self, path: str) -> Storage:
        return self.storage(key_of_path(path))

    def begin(self) -> None:
        self._before = self._before or self._read()

    def so_far(self) -> DiskCounters:
        if self._before is None:
            return DiskCounters({}, None, {})
        return self._read().since(self._before)

    @cached_property
    def during(self) -> DiskCounters:
        """Ask only once every load of the stage is over."""
        return self.so_far()

    def seen(self, storages: Iterable[Storage]) -> DiskTraffic | None:
        """All that their devices did during the stage, for anyone."""
        return self.during.total({device for storage in storages for device in storage.counting})

    def _read(self) -> DiskCounters:
        watched: set[Path] = set()
        for storage in self._storages.values():
            watched |= storage.layers | storage.disks
        stats = {device: _stats(device) for device in {*watched, *map(whole_disk, watched)}}
        traffic = {device: _traffic(stats[device]) for device in watched}
        return DiskCounters(traffic, _own_bytes(), stats)


class ActivityCounter:
    """Adds up what these devices do from now on, for any length of time, if it is read often.

    The totals have the names of the fields of `stat`. `disk_write_ios` is the writes of the disks
    that count the flushes, which are more than the devices' own if others share those disks.
    """

    def __init__(self, devices: list[Path]) -> None:
        self._devices = devices
        self._latest: dict[Path, dict[str, int]] = {}
        self._totals: Counter[str] = Counter()
        self.read()

    def read(self) -> Counter[str] | None:
        """None once the devices are gone. Paths may come and go meanwhile."""
        own = [path for device in self._devices for path in counting_devices(device)]
        disks = [paths for device in self._devices for paths in _disks_under(device)]
        before = self._latest
        self._latest = {device: _stats(device) for device in set(own).union(*disks)}
        if not any(self._latest[device] for device in own):
            return None

        def done_by(devices: list[Path]) -> Counter[str]:
            changes = (_growth(before.get(each, {}), self._latest[each]) for each in devices)
            return sum(changes, Counter())

        done = done_by(own)
        done["io_ticks"] = max(done_by([device])["io_ticks"] for device in own)
        # Only whole disks count flushes, and a stack passes each flush to all of its members.
        disk = max(map(done_by, disks), key=lambda done: done["flush_ios"])
        done["flush_ios"], done["flush_ticks"] = disk["flush_ios"], disk["flush_ticks"]
        done["disk_write_ios"] = disk["write_ios"]
        if all((whole_disk(device) / "md").exists() for device in own):
            # Everywhere but on an md array, an empty flush counts as a write too.
            done.update(write_ios=done["flush_ios"], write_ticks=done["flush_ticks"])
        self._totals = self._totals + done
        return self._totals


def _disks_under(device: Path) -> list[list[Path]]:
    """The whole disk of each layer, as the devices that count for it."""
    lower = (paths for member in members_of(device) for paths in _disks_under(member))
    return [counting_devices(whole_disk(device)), *lower]


def _growth(then: dict[str, int], now: dict[str, int]) -> Counter[str]:
    """Between two close readings of `stat`. Nothing if the device was replaced by another."""
    growth: Counter[str] = Counter()
    for name, change in _change(then, now).items():
        if name in ("in_flight", "msec"):  # which count nothing
            continue
        if change < 0 and not 0 <= change + _WRAP < _WRAP // 16:
            return Counter()
        growth[name] = change if change >= 0 else change + _WRAP
    return growth


def _flow_between(then: Flow, now: Flow) -> Flow:
    return Flow(*(after - before for before, after in zip(then, now, strict=True)))


def _sum_of(flows: list[Flow]) -> Flow:
    return Flow(*(sum(column) for column in zip(*flows, strict=True)))


def _change(then: dict[str, int], now: dict[str, int]) -> dict[str, int]:
    return {name: count - then[name] for name, count in now.items() if name in then}


def _is_counting(device: Path, then: DiskTraffic, now: DiskTraffic) -> bool:
    """On Linux 6.1, device-mapper counts even with `iostats` off."""
    if now != then:
        return True
    # A driver that counts nothing shows zeros for ever. So does an NVMe path that is not used.
    has_counted = any(map(any, now.values())) or setting(device / "hidden")
    return bool(has_counted and setting(whole_disk(device) / "queue/iostats"))


def _stats(device: Path) -> dict[str, int]:
    """Empty if the device is gone."""
    numbers = [int(number) for number in read_text(f"{device}/stat").split()]
    if not numbers:
        return {}
    return {**dict(zip(_STAT_FIELDS, numbers, strict=False)), "msec": time.monotonic_ns() // 10**6}


def _traffic(stats: dict[str, int]) -> DiskTraffic | None:
    if not stats:
        return None
    return {
        op: Flow(stats[f"{op}_ios"], stats[f"{op}_merges"], stats[f"{op}_sectors"] * SECTOR)
        for op in ("read", "write")
    }


def _own_bytes() -> dict[str, int] | None:
    """Unlike a thread's own counts, these include io_uring's helper threads."""
    io = _process_io("self")
    return {"read": io["read_bytes"], "write": io["write_bytes"]} if io else None


def _process_io(pid: str) -> dict[str, int]:
    """Empty if the process is gone, or is not ours to look at."""
    fields = re.findall(r"(\w+): (\d+)", read_text(f"/proc/{pid}/io"))
    return {name: int(count) for name, count in fields}


# The whole machine's counters, for storage that has no device of its own


def nfs_bytes() -> ByteCounts:
    """As "nfs MOUNT_POINT". Of mounts on one directory, the last is the one in use."""
    counts: ByteCounts = {}
    for point, read, written in _NFS_BYTES.findall(read_text("/proc/self/mountstats")):
        counts |= _both(f"nfs {unescape(point)}", int(read), int(written))
    return counts


def disk_bytes() -> ByteCounts:
    """By the name of each of the lowest disks."""
    counts: ByteCounts = {}
    for disk in lowest_disks():
        if stats := _stats(disk):
            read, written = stats["read_sectors"], stats["write_sectors"]
            counts |= _both(disk.name, read * SECTOR, written * SECTOR)
    return counts


def network_bytes() -> ByteCounts:
    """As "network", with RDMA. Loopback counts too, since a server may be on this machine."""
    received = sent = 0
    for line in read_text("/proc/net/dev").splitlines()[2:]:
        columns = line.rpartition(":")[2].split()
        received += int(columns[0])
        sent += int(columns[8])
    for port in SYSFS.glob("class/infiniband/*/ports/*/counters"):
        received += _RDMA_WORD * _number(port / "port_rcv_data")
        sent += _RDMA_WORD * _number(port / "port_xmit_data")
    return _both("network", received, sent)


def process_bytes() -> ByteCounts:
    """By process id: what went to and from disks, and what it "handled" in any read or write."""
    counts: ByteCounts = {}
    for pid in process_ids():
        if io := _process_io(pid):
            counts |= _both(pid, io["read_bytes"], io["write_bytes"])
            counts[pid, "handled"] = io["rchar"] + io["wchar"]
    return counts


def _both(counter: str, read: int, written: int) -> ByteCounts:
    return {(counter, "read"): read, (counter, "write"): written}


def _number(path: Path) -> int:
    value = setting(path)
    return value if isinstance(value, int) else 0
