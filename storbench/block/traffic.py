"""How many of a job's bytes reached the storage, by following its path down to a counter."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from glob import glob
from pathlib import Path
from typing import NamedTuple

from storbench.block import environment
from storbench.block.diskstats import IN_MEMORY, DiskstatsSampler, Storage
from storbench.block.environment import Mount, setting, unescape, whole_disk
from storbench.block.in_use import ask_loop
from storbench.runner.context import RunContext
from storbench.workloads.block import SECTOR

_NFS = ("nfs", "nfs4")
_NFS_BYTES = re.compile(
    r"^device \S+ mounted on (\S+) with fstype nfs.*\n(?:\t.*\n)*?"
    r"\tbytes:\s+(?:\d+ ){4}(\d+) (\d+)",  # after those that applications read and wrote
    re.M,
)
_OUT_OF_SIGHT = Storage(Mount("a file that is out of sight", "", "", ()), [])
_RDMA_WORD = 4  # bytes, the unit of a port's counters

Stack = tuple[Storage, ...]  # from the top down
Counts = dict[tuple[str, str], int]  # bytes, by counter and direction


class Reached(NamedTuple):
    """An upper bound, since any counter may hold others' I/O too."""

    bytes: int
    is_counted: bool  # False if they may also have gone a way that no counter shows


class Meter:
    """The counters of a whole stage. Each is read before and after it, if a job needs it."""

    def __init__(self, sampler: DiskstatsSampler) -> None:
        self.sampler = sampler
        self._layers: set[Storage] = set()
        self._before: Counts | None = None

    @staticmethod
    def of(context: RunContext) -> "Meter":
        sampler = context.shared.setdefault(DiskstatsSampler, DiskstatsSampler())
        meter: Meter = context.shared.setdefault(Meter, Meter(sampler))
        return meter

    def route(self, places: Iterable[tuple[str, str, Storage]], is_tree: bool = False) -> "Route":
        """Each place is a name to show, a path that leads there, and its storage.

        `is_tree` is for a directory of files that any layer of an overlay may hold.
        """
        stacks: dict[Stack, str] = {}
        for name, path, storage in places:
            # Only an overlay keeps different files in different places.
            if storage.file_system == "overlay" or all(s[0] is not storage for s in stacks):
                stacks.setdefault(_down_to_ram_disk(self._follow(path, storage, is_tree)), name)
        route = Route(self, stacks)
        self._layers |= route.layers
        return route

    def _follow(self, path: str, storage: Storage, is_tree: bool) -> Stack:
        stack = [storage]
        while not (is_tree and stack[-1].file_system == "overlay"):
            path, below = self._below(path, stack[-1])
            if below is None or below in stack:
                break
            stack.append(below)
        return tuple(stack)

    def _below(self, path: str, storage: Storage) -> tuple[str, Storage | None]:
        """The path that holds this one's data, and its storage."""
        mount = storage.mount
        with suppress(OSError):  # such as a name from outside this container
            if mount and storage.file_system == "overlay":
                if upper := _in_upper_layer(path, mount):
                    return upper, self.sampler.locate_by_name(upper).storage
            elif mount and storage.is_fuse and not storage.devices:
                # A pass-through, such as bindfs, names the directory that it serves.
                if os.path.isabs(mount.source) and os.path.isdir(mount.source):
                    source = os.path.join(mount.source, _within(path, mount))
                    return source, self.sampler.locate_by_name(source).storage
            else:
                images = [self._image(whole_disk(device)) for device in storage.lowest]
                if len({below for _, below in images}) == 1:
                    return images[0]
        return path, None

    def _image(self, disk: Path) -> tuple[str, Storage | None]:
        """What a loop device stands on."""
        path = str(setting(disk / "loop/backing_file") or "")
        if not path or path.startswith("/memfd:"):
            return path, None
        with suppress(OSError):
            return path, self.sampler.locate_by_name(path).storage
        with suppress(OSError):  # the image was deleted, or is outside this container
            number, _ = ask_loop(disk.name)
            return path, self.sampler.storage(number, environment.mount_id_of(number))
        return path, _OUT_OF_SIGHT

    def begin(self) -> None:
        self.sampler.begin()
        if self._before is None:
            self._before = self._read()

    def _read(self) -> Counts:
        counts: Counts = {}
        if any(layer.file_system in _NFS for layer in self._layers):
            counts.update(_nfs_bytes())
        if any(_is_opaque(layer) for layer in self._layers):
            counts.update(_disk_bytes())
            counts.update(_network_bytes())
        if any(layer.is_fuse for layer in self._layers):
            counts.update(_process_bytes())
        return counts

    @cached_property
    def during(self) -> Counter[tuple[str, str]]:
        """Once every load of the stage is over."""
        before = self._before or {}
        return Counter({key: n - before.get(key, 0) for key, n in self._read().items()})


@dataclass(frozen=True)
class Route:
    """The way from one job's files to where their data is kept."""

    meter: Meter
    stacks: dict[Stack, str]  # each with a path on it, as the user named it

    @cached_property
    def layers(self) -> set[Storage]:
        return {layer for stack in self.stacks for layer in stack}

    @cached_property
    def tops(self) -> set[Storage]:
        return {top_of(stack) for stack in self.stacks}

    @cached_property
    def ends(self) -> set[Storage]:
        return {stack[-1] for stack in self.stacks}

    @property
    def is_hidden_overlay(self) -> bool:
        """As a container's root is: its layers are out of sight."""
        return all(top.file_system == "overlay" for top in self.tops)

    def reached(self, op: str, issued: int, own: int | None) -> Reached | None:
        """`own` is what the kernel charged to the job. None if there is no counter at all."""
        bounds = [self._counted(self.tops, op), self._counted(self.ends, op)]
        if own is not None and all(top.is_plain for top in self.tops):
            bounds.append(own)
        is_served = any(layer.is_fuse for layer in self.layers)
        is_opaque = any(map(_is_opaque, self.ends))
        served = self._served(op, issued) if is_served else None
        if not is_opaque:
            bounds.append(served if all(end.is_countable for end in self.ends) else None)
        elif own is not None and self.is_hidden_overlay:
            bounds.append(own)  # it does its I/O in the caller's name
        else:
            disks = self._on_any_disk(op)
            disks = disks if served is None else min(disks, served)
            bounds.append(disks + self.meter.during["network", op])
        known = [bound for bound in bounds if bound is not None]
        return Reached(min(known), not (is_served or is_opaque)) if known else None

    def _counted(self, storages: set[Storage], op: str) -> int | None:
        """By their own counters."""
        if any(map(_is_opaque, storages)):
            return None
        total = 0
        for storage in storages:
            if storage.mount and storage.file_system in _NFS:
                if (key := (f"nfs {storage.mount.point}", op)) not in self.meter.during:
                    return None
                total += self.meter.during[key]
            elif storage.file_system not in IN_MEMORY:
                if not storage.is_countable or not (seen := self.meter.sampler.seen([storage])):
                    return None
                total += seen[op].bytes
        return total

    def _on_any_disk(self, op: str) -> int:
        """But for the loop devices that the job's I/O passed on its way down."""
        upper = (layer for stack in self.stacks for layer in stack[:-1])
        passed = {whole_disk(device) for layer in upper for device in layer.lowest}
        return sum(self.meter.during[disk.name, op] for disk in _lowest_disks() - passed)

    def _served(self, op: str, issued: int) -> int | None:
        """What the FUSE servers that could be this job's sent to disks, if any is in sight.

        This tells the job's I/O from the rest of a busy machine's.
        """
        during = self.meter.during
        busy = (name for (name, way), n in during.items() if way == "handled" and n >= issued / 2)
        servers = [process for process in busy if _serves_fuse(process)]
        return sum(during[process, op] for process in servers) if servers else None


def top_of(stack: Stack) -> Storage:
    """An overlay only hands each call on."""
    return next((layer for layer in stack if layer.file_system != "overlay"), stack[-1])


def _down_to_ram_disk(stack: Stack) -> Stack:
    """A loop device over memory is a RAM disk, and so a device like any other."""
    if stack[-1].file_system in IN_MEMORY:
        for depth, layer in reversed(list(enumerate(stack))):
            if layer.is_fuse:
                break
            if layer.devices:
                return stack[: depth + 1]
    return stack


def _is_opaque(storage: Storage) -> bool:
    """Whether it has neither devices nor counters, as FUSE, ZFS and SMB."""
    has_counters = storage.devices or storage.file_system in (*IN_MEMORY, *_NFS, "")
    return storage.is_fuse or not has_counters


def _within(path: str, mount: Mount) -> str:
    return os.path.relpath(os.path.realpath(path), mount.point)


def _in_upper_layer(path: str, mount: Mount) -> str | None:
    """An overlay shows the times of the file that it stands for, which proves the name right."""
    if mount.has("metacopy=on"):  # the data may then have stayed in a lower layer
        return None
    for option in mount.options:
        if option.startswith("upperdir="):
            upper = os.path.join(option.removeprefix("upperdir="), _within(path, mount))
            return upper if os.stat(upper).st_ctime_ns == os.stat(path).st_ctime_ns else None
    return None


def _text(path: str) -> str:
    """Empty if it is gone, or not ours to read."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.read())
    return ""


def _both(counter: str, read: int, written: int) -> Counts:
    return {(counter, "read"): read, (counter, "write"): written}


def _nfs_bytes() -> Counts:
    """To and from each mount's server. Of mounts on one directory, the last is the one in use."""
    counts: Counts = {}
    for point, read, written in _NFS_BYTES.findall(_text("/proc/self/mountstats")):
        counts |= _both(f"nfs {unescape(point)}", int(read), int(written))
    return counts


def _lowest_disks() -> set[Path]:
    """So that a stack of devices counts once."""
    disks = (environment.SYSFS / "block").iterdir()
    return {disk.resolve() for disk in disks if not any(disk.glob("slaves/*"))}


def _disk_bytes() -> Counts:
    counts: Counts = {}
    for disk in _lowest_disks():
        if fields := _text(f"{disk}/stat").split():
            counts |= _both(disk.name, int(fields[2]) * SECTOR, int(fields[6]) * SECTOR)
    return counts


def _network_bytes() -> Counts:
    """Loopback too, since a server may be on this machine. RDMA has counters of its own."""
    rows = [line.rpartition(":")[2].split() for line in _text("/proc/net/dev").splitlines()[2:]]
    received, sent = (sum(int(row[column]) for row in rows) for column in (0, 8))
    for port in environment.SYSFS.glob("class/infiniband/*/ports/*/counters"):
        received += _RDMA_WORD * _number(port / "port_rcv_data")
        sent += _RDMA_WORD * _number(port / "port_xmit_data")
    return _both("network", received, sent)


def _number(path: Path) -> int:
    return value if isinstance(value := setting(path), int) else 0


def _process_bytes() -> Counts:
    """What each process sent to disks, and what it handled in any kind of read or write."""
    counts: Counts = {}
    for process in glob("/proc/[0-9]*"):
        if io := {k: int(n) for k, n in re.findall(r"(\w+): (\d+)", _text(f"{process}/io"))}:
            counts |= _both(process, io["read_bytes"], io["write_bytes"])
            counts[process, "handled"] = io["rchar"] + io["wchar"]
    return counts


def _serves_fuse(process: str) -> bool:
    for link in glob(f"{process}/fd/*"):
        with suppress(OSError):
            if os.readlink(link) == "/dev/fuse":
                return True
    return False
