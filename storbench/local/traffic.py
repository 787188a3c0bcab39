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

from storbench.linux import environment
from storbench.linux.environment import Mount, setting, unescape, whole_disk
from storbench.local.diskstats import IN_MEMORY, DiskstatsSampler, Storage
from storbench.local.in_use import ask_loop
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
        self._has_servers = False  # other processes that do a job's I/O for it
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
        self._has_servers |= route.has_fuse or route.has_buffered_loop
        return route

    def _follow(self, path: str, storage: Storage, is_tree: bool) -> Stack:
        stack = [storage]
        while True:
            path, below = self._below(path, stack[-1], is_tree)
            if below is None or below in stack:
                return tuple(stack)
            stack.append(below)

    def _below(self, path: str, storage: Storage, is_tree: bool) -> tuple[str, Storage | None]:
        """The path that holds this one's data, and its storage."""
        mount = storage.mount
        with suppress(OSError):  # such as a name from outside this container
            if mount and storage.file_system == "overlay":
                copies = _in_layers(path, mount)[: None if is_tree else 1]
                storages = {self.sampler.locate_by_name(copy).storage for copy in copies}
                if len(storages) == 1:
                    return copies[0], storages.pop()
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
        if self._has_servers:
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
    def has_fuse(self) -> bool:
        return any(layer.is_fuse for layer in self.layers)

    @cached_property
    def has_buffered_loop(self) -> bool:
        """Whether each way ends in an image that a loop device reads through the page cache."""
        return bool(self.stacks) and all(map(_ends_in_buffered_loop, self.stacks))

    @property
    def is_hidden_overlay(self) -> bool:
        """As a container's root is: its layers are out of sight."""
        return all(top.file_system == "overlay" for top in self.tops)

    def reached(self, op: str, issued: int, own: int | None) -> Reached | None:
        """`own` is what the kernel charged to the job. None if there is no counter at all."""
        bounds = [self._counted(self.tops, op), self._counted(self.ends, op)]
        if own is not None and all(top.is_plain for top in self.tops):
            bounds.append(own)
        if self.has_buffered_loop:
            bounds.append(self._by_kernel_threads(op))
        is_opaque = any(map(_is_opaque, self.ends))
        if self.has_fuse:
            bounds.append(self._by_fuse_servers(op, issued))
        if self.is_hidden_overlay:
            bounds.append(own)  # it does its I/O in the caller's name
        if is_opaque:
            bounds.append(self._on_any_disk(op) + self.meter.during["network", op])
        known = [bound for bound in bounds if bound is not None]
        return Reached(min(known), not (self.has_fuse or is_opaque)) if known else None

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

    def _by_fuse_servers(self, op: str, issued: int) -> int | None:
        """Those that handled enough data to be this job's, if any is in sight.

        This tells the job's I/O from the rest of a busy machine's.
        """
        during = self.meter.during
        busy = (name for (name, way), n in during.items() if way == "handled" and n >= issued / 2)
        servers = {name: files for name in busy if "/dev/fuse" in (files := _open_files(name))}
        has_socket = any(file.startswith("socket:") for files in servers.values() for file in files)
        network = during["network", op] if has_socket else 0
        return sum(during[server, op] for server in servers) + network if servers else None

    def _by_kernel_threads(self, op: str) -> int | None:
        """They serve loop devices. They have no command line, and a container can't see them."""
        during = self.meter.during
        if _text("/proc/2/comm") != "kthreadd\n" or ("/proc/2", op) not in during:
            return None
        busy = (process for process in glob("/proc/[0-9]*") if during[process, op])
        return sum(during[process, op] for process in busy if not _text(f"{process}/cmdline"))


def _ends_in_buffered_loop(stack: Stack) -> bool:
    *upper, end = (layer for layer in stack if layer.file_system != "overlay" or layer is stack[-1])
    loops = upper[-1].lowest if upper and end.is_plain else ()
    return {setting(whole_disk(loop) / "loop/dio") for loop in loops} == {0}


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


def _in_layers(path: str, mount: Mount) -> list[str]:
    """Its names in an overlay's layers, from the top down. Empty if they are not known."""
    options = [option.partition("=") for option in mount.options]
    layers = [value for name, _, value in options if name == "upperdir"]
    layers += [d for name, _, value in options if "lowerdir" in name for d in value.split(":")]
    copies = [os.path.join(layer, _within(path, mount)) for layer in layers if layer]
    copies = list(filter(os.path.exists, copies))
    # An overlay shows the times of the top copy, which proves the names right.
    is_proven = copies and os.stat(copies[0]).st_ctime_ns == os.stat(path).st_ctime_ns
    return copies if is_proven and not mount.has("metacopy=on") else []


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


def _open_files(process: str) -> list[str]:
    files = []
    for link in glob(f"{process}/fd/*"):
        with suppress(OSError):
            files.append(os.readlink(link))
    return files
