"""What a path sits on: its file system and its devices, their identity and their description."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from storbench.linux import devices
from storbench.linux.devices import (
    SECTOR,
    aliases,
    ask_loop,
    backing_file,
    counting_devices,
    find_device,
    is_multipath_map,
    iscsi_session,
    loop_names,
    lowest_devices,
    members_of,
    multipath_paths,
    node_name,
    number_of,
    setting,
    shared_disks,
    stack,
    whole_disk,
    write_copies,
)
from storbench.linux.mounts import Mount, find_mount, mount_id, mount_lines, swap_paths, unescape

# These pass direct I/O on byte for byte, in the name of the process that asked.
_PLAIN = ("ext2", "ext3", "ext4", "xfs")
_QUEUE_SETTINGS = (
    "scheduler",
    "nr_requests",
    "rotational",
    "write_cache",
    "logical_block_size",
    "physical_block_size",
    "max_sectors_kb",
    "read_ahead_kb",
    "nomerges",
    "iostats",
)
_DEVICE_SETTINGS = {
    "vendor": "device/vendor",
    "model": "device/model",
    "queue_depth": "device/queue_depth",
    "mapped_name": "dm/name",
    "raid_level": "md/level",
}


@dataclass(frozen=True, eq=False)
class Storage:
    """A file system and its devices, or a device by itself."""

    mount: Mount | None
    devices: list[Path]

    @cached_property
    def counting(self) -> set[Path]:
        return {found for device in self.devices for found in counting_devices(device)}

    @cached_property
    def layers(self) -> set[Path]:
        return {layer for device in self.devices for layer in stack(device)}

    @cached_property
    def lowest(self) -> set[Path]:
        return {layer for device in self.devices for layer in lowest_devices(device)}

    @cached_property
    def paths(self) -> list[Path]:
        return [path for device in self.devices for path in multipath_paths(device)]

    @cached_property
    def disks(self) -> set[Path]:
        return {disk for device in self.devices for disk in shared_disks(device)}

    @cached_property
    def write_copies(self) -> int:
        """How many times a written byte shows on `disks`."""
        return max((write_copies(device) or 1 for device in self.devices), default=1)

    @cached_property
    def description(self) -> dict[str, Any]:
        return describe_storage(self.mount, self.devices)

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


# A device number, and the id of the mount if the storage is reached through a file system.
StorageKey: TypeAlias = tuple[int, str | None]


def storage_of(path: str) -> Storage:
    """Of a file, a directory or a device."""
    return find_storage(*key_of_path(path))


def key_of_path(path: str) -> StorageKey:
    """It needs no permission to read the file."""
    file = os.open(path, os.O_PATH | os.O_CLOEXEC)
    try:
        return key_of_file(file)
    finally:
        os.close(file)


def key_of_file(file: int) -> StorageKey:
    status = os.fstat(file)
    if stat.S_ISBLK(status.st_mode):
        return status.st_rdev, None
    return status.st_dev, mount_id(file)


def find_storage(number: int, through_mount: str | None) -> Storage:
    if through_mount is None:
        device = find_device(number)
        return Storage(None, [device] if device else [])
    mount = find_mount(through_mount)
    return Storage(mount, devices_under(number, mount))


def devices_under(number: int, mount: Mount) -> list[Path]:
    """The devices of a file system; none if it has none, or does not say."""
    if mount.file_system == "btrfs":
        name = Path(mount.source).resolve().name
        members = (devices.SYSFS / "fs/btrfs").glob("*/devices/*")
        pools = [member.parent for member in members if member.name == name]
        return sorted(member.resolve() for pool in pools for member in pool.iterdir())
    return [device] if (device := find_device(number)) else []


# Identity

Identity: TypeAlias = tuple[int, int]  # a device number, and an inode number or 0


def identity(status: os.stat_result) -> Identity:
    """The same under any name and path. A device has its first path's number, and no inode."""
    own = own_identity(status)
    device = device_of(own)
    return (min(map(number_of, aliases(device))), 0) if device else own


def canonical_name(path: str) -> str:
    """The same for every link to a file, and for every node and path of a device."""
    device = device_of(identity(os.stat(path))) if os.path.exists(path) else None
    return node_name(device) if device else os.path.realpath(path)


def own_identity(status: os.stat_result) -> Identity:
    """Without regard to a device's other paths."""
    return (status.st_rdev, 0) if stat.S_ISBLK(status.st_mode) else (status.st_dev, status.st_ino)


def device_of(target: Identity) -> Path | None:
    number, inode = target
    return None if inode else find_device(number)


def swap_identities() -> Iterator[Identity]:
    for path in swap_paths():
        with suppress(OSError):  # a name from outside this container
            yield own_identity(os.stat(path))


def loop_backings() -> dict[str, Identity]:
    """Each attached loop device, and the file or device that it stands on."""
    backings = {}
    for name in loop_names():
        if path := backing_file(name):
            with suppress(OSError):  # beyond this user's sight
                exists = os.path.exists(path)
                backings[name] = own_identity(os.stat(path)) if exists else ask_loop(name)
    return backings


# Identity that outlasts a reboot, which may change every device's name and number

_XFS_GEOMETRY = 0x80705864  # XFS_IOC_FSGEOMETRY_V1, whose reply has the UUID at byte 64
_FSID_IS_UUID = ("ext2", "ext3", "ext4", "btrfs", "tmpfs")  # most others' is the device number
_SERIALS = ("wwid", "device/wwid", "serial", "dm/uuid", "md/uuid")


class LastingIdentity(NamedTuple):
    kind: str  # of file system, or "device"
    uuid: str  # of the file system, if it tells
    place: str  # what else tells it from others, but could also change, as a server's name can

    def __str__(self) -> str:
        return ", ".join(filter(None, self))


def lasting_identity(path: str) -> LastingIdentity:
    """Of a device, or of a place in a file system, where there need be nothing."""
    real = Path(os.path.realpath(path))
    nearest = next(each for each in (real, *real.parents) if os.path.exists(each))
    file = os.open(nearest, os.O_RDONLY | os.O_NONBLOCK)
    try:
        if stat.S_ISBLK((status := os.fstat(file)).st_mode):
            return LastingIdentity("device", "", _device_marks(file, status.st_rdev))
        storage, system, uuid = find_storage(*key_of_file(file)), os.fstatvfs(file), ""
        if storage.file_system == "xfs":
            uuid = fcntl.ioctl(file, _XFS_GEOMETRY, bytes(112))[64:80].hex()
        elif storage.file_system in _FSID_IS_UUID and system.f_fsid:
            uuid = f"{system.f_fsid:016x}"
        place = _within_file_system(real, mount_id(file))
    finally:
        os.close(file)
    if storage.mount and not uuid:
        origin = f"{system.f_blocks} blocks" if storage.devices else storage.mount.source
        place = f"{place} of {origin}"
    return LastingIdentity(storage.file_system, uuid, place)


def _device_marks(file: int, number: int) -> str:
    marks = [f"{os.lseek(file, 0, os.SEEK_END)} bytes"]
    if device := find_device(number):
        serials = (setting(whole_disk(device) / name) for name in _SERIALS)
        marks += [str(serial) for serial in serials if serial][:1]
        if partition := setting(device / "partition"):
            marks.append(f"partition {partition}")
    return ", ".join(marks)


def _within_file_system(real: Path, mount: str) -> str:
    """The same wherever it is mounted or bound."""
    for line in mount_lines():
        if line.id == mount and real.is_relative_to(point := unescape(line.point)):
            return str(unescape(line.root) / real.relative_to(point))
    return str(real)


# Description


def describe_storage(mount: Mount | None, devices: list[Path]) -> dict[str, Any]:
    described: dict[str, Any] = {}
    if mount:
        described = {
            "file_system": mount.file_system,
            "mount_source": mount.source,
            "mount_point": mount.point,
            "mount_options": ",".join(mount.options),
        }
    return described | {"devices": [describe_device(device) for device in devices]}


def describe_device(device: Path) -> dict[str, Any]:
    disk = whole_disk(device)
    layers = list(dict.fromkeys(_stack(disk)))
    sessions = set(filter(None, map(iscsi_session, layers)))
    optional = {
        "disk": disk.name if disk != device else None,
        "built_on": [lower.name for lower in layers[1:]],
        "multipath_paths": [path for layer in layers for path in _paths(layer)],
        "iscsi_sessions": len(sessions),
    }
    return {
        "name": device.name,
        "size": int(setting(device / "size") or 0) * SECTOR,
        **_settings(disk, _DEVICE_SETTINGS),
        "queue": _settings(disk / "queue", {name: name for name in _QUEUE_SETTINGS}),
        **{name: value for name, value in optional.items() if value},
    }


def _settings(directory: Path, files: dict[str, str]) -> dict[str, Any]:
    values = {name: setting(directory / file) for name, file in files.items()}
    return {name: value for name, value in values.items() if value not in (None, "")}


def _stack(disk: Path) -> Iterator[Path]:
    """The disk, and all that it is made of."""
    yield disk
    for lower in sorted(members_of(disk), key=lambda member: member.name):
        yield from _stack(whole_disk(lower))


def _paths(disk: Path) -> list[dict[str, Any]]:
    """Of a dm-multipath map, or of a namespace that the NVMe driver reaches by several routes."""
    if is_multipath_map(disk):
        lower = sorted(disk.glob("slaves/*"))
        return [{"name": path.name, "state": setting(path / "device/state")} for path in lower]
    if (disk / "device/iopolicy").exists():
        states = sorted(disk.glob("device/nvme*/state"))
        return [{"name": state.parent.name, "state": setting(state)} for state in states]
    return []
