"""How many of a job's bytes reached the storage, by following its path down to a counter."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from storbench.linux.counters import (
    ByteCounts,
    DiskSampler,
    disk_bytes,
    network_bytes,
    nfs_bytes,
    process_bytes,
)
from storbench.linux.devices import ask_loop, backing_file, lowest_disks, setting, whole_disk
from storbench.linux.mounts import IN_MEMORY, NFS, Mount, mount_id_of
from storbench.linux.process import (
    KTHREADD,
    is_kernel_thread,
    open_files,
    process_ids,
    sees_kernel_threads,
)
from storbench.linux.storage import Storage

_OUT_OF_SIGHT = Storage(Mount("a file that is out of sight", "", "", ()), [])

Stack = tuple[Storage, ...]  # from the top down


class Reached(NamedTuple):
    """An upper bound, since any counter may hold others' I/O too."""

    bytes: int
    is_counted: bool  # False if they may also have gone a way that no counter shows


class Meter:
    """The counters of a whole stage. Each is read before and after it, if a job needs it."""

    def __init__(self) -> None:
        self.sampler = DiskSampler()
        self._layers: set[Storage] = set()
        self._has_servers = False  # other processes that do a job's I/O for it
        self._before: ByteCounts | None = None

    def route(
        self, places: Iterable[tuple[str, str, Storage]], is_tree: bool = False
    ) -> "StorageRoute":
        """Each place is a name to show, a path that leads there, and its storage.

        `is_tree` is for a directory of files that any layer of an overlay may hold.
        """
        stacks: dict[Stack, str] = {}
        for name, path, storage in places:
            # Only an overlay keeps different files in different places.
            if storage.file_system == "overlay" or all(s[0] is not storage for s in stacks):
                stacks.setdefault(_down_to_ram_disk(self._follow(path, storage, is_tree)), name)
        route = StorageRoute(self, stacks)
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
                copies = _in_layers(path, mount)
                if not is_tree:
                    copies = copies[:1]  # a file's data is in its top copy
                storages = {self.sampler.storage_of(copy) for copy in copies}
                if len(storages) == 1:
                    return copies[0], storages.pop()
            elif mount and storage.is_fuse and not storage.devices:
                # A pass-through, such as bindfs, names the directory that it serves.
                if os.path.isabs(mount.source) and os.path.isdir(mount.source):
                    source = os.path.join(mount.source, _within(path, mount))
                    return source, self.sampler.storage_of(source)
            else:
                images = [self._image(whole_disk(device)) for device in storage.lowest]
                if len({below for _, below in images}) == 1:
                    return images[0]
        return path, None

    def _image(self, disk: Path) -> tuple[str, Storage | None]:
        """What a loop device stands on."""
        path = backing_file(disk.name)
        if not path or path.startswith("/memfd:"):
            return path, None
        with suppress(OSError):
            return path, self.sampler.storage_of(path)
        with suppress(OSError):  # the image was deleted, or is outside this container
            number, _ = ask_loop(disk.name)
            return path, self.sampler.storage((number, mount_id_of(number)))
        return path, _OUT_OF_SIGHT

    def begin(self) -> None:
        self.sampler.begin()
        if self._before is None:
            self._before = self._read()

    def _read(self) -> ByteCounts:
        counts: ByteCounts = {}
        if any(layer.file_system in NFS for layer in self._layers):
            counts.update(nfs_bytes())
        if any(_is_opaque(layer) for layer in self._layers):
            counts.update(disk_bytes())
            counts.update(network_bytes())
        if self._has_servers:
            counts.update(process_bytes())
        return counts

    @cached_property
    def during(self) -> Counter[tuple[str, str]]:
        """Once every load of the stage is over."""
        before = self._before or {}
        return Counter({key: n - before.get(key, 0) for key, n in self._read().items()})


@dataclass(frozen=True)
class StorageRoute:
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
            if storage.mount and storage.file_system in NFS:
                if (key := (f"nfs {storage.mount.point}", op)) not in self.meter.during:
                    return None
                total += self.meter.during[key]
            elif storage.file_system not in IN_MEMORY:
                if not storage.is_countable or not (seen := self.meter.sampler.seen([storage])):
                    return None
                total += seen[op].bytes
        return total

    def _on_any_disk(self, op: str) -> int:
        """The bytes on all disks, except the loop devices that the job's I/O passed through."""
        upper = (layer for stack in self.stacks for layer in stack[:-1])
        passed = {whole_disk(device) for layer in upper for device in layer.lowest}
        return sum(self.meter.during[disk.name, op] for disk in lowest_disks() - passed)

    def _by_fuse_servers(self, op: str, issued: int) -> int | None:
        """Those that handled enough data to be this job's, if any is in sight.

        This tells the job's I/O from the rest of a busy machine's.
        """
        during = self.meter.during
        servers, has_socket = [], False
        for (pid, way), count in during.items():
            if way == "handled" and count >= issued / 2:
                with suppress(OSError):
                    files = open_files(pid)
                    if "/dev/fuse" in files:
                        servers.append(pid)
                        has_socket |= any(file.startswith("socket:") for file in files)
        if not servers:
            return None
        network = during["network", op] if has_socket else 0
        return sum(during[pid, op] for pid in servers) + network

    def _by_kernel_threads(self, op: str) -> int | None:
        """They serve loop devices."""
        during = self.meter.during
        if not sees_kernel_threads() or (KTHREADD, op) not in during:
            return None
        busy = [pid for pid in process_ids() if during[pid, op]]
        return sum(during[pid, op] for pid in busy if is_kernel_thread(pid))


def _ends_in_buffered_loop(stack: Stack) -> bool:
    upper = [layer for layer in stack[:-1] if layer.file_system != "overlay"]
    if not (upper and stack[-1].is_plain):
        return False
    return {setting(whole_disk(loop) / "loop/dio") for loop in upper[-1].lowest} == {0}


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
    has_counters = storage.devices or storage.file_system in (*IN_MEMORY, *NFS, "")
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
