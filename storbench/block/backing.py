"""What a target is built on, and keeping writes off swap files and what loop devices stand on."""

import fcntl
import os
import stat
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from glob import glob
from pathlib import Path
from typing import NamedTuple, TypeAlias

from storbench.block.environment import SYSFS, find_device, unescape, whole_disk
from storbench.block.volume import aliases, intersect, node_name, number_of, other_paths
from storbench.errors import Refused

_LOOP_GET_STATUS64 = 0x4C05
_LOOP_INFO = struct.Struct("QQQ208x")  # the backing file's st_dev, st_ino and st_rdev

Identity: TypeAlias = tuple[int, int]


def identity(status: os.stat_result) -> Identity:
    """The same under any name and path. A device has its first path's number, and no inode."""
    own = _own_identity(status)
    device = _device(own)
    return (min(map(number_of, aliases(device))), 0) if device else own


def canonical_name(path: str) -> str:
    """The same for every link to a file, and for every node and path of a device."""
    device = _device(identity(os.stat(path)))
    return node_name(device) if device else os.path.realpath(path)


def _own_identity(status: os.stat_result) -> Identity:
    return (status.st_rdev, 0) if stat.S_ISBLK(status.st_mode) else (status.st_dev, status.st_ino)


class Layer(NamedTuple):
    """A file or device that holds a target's data."""

    identity: Identity
    device: Path | None
    loop: str | None  # the loop device that the target reaches it through


def layers(status: os.stat_result) -> list[Layer]:
    """The target, then all that it is built on through device-mapper, md and loop devices."""
    return list(_layers(_own_identity(status), dict(_loops())))


def _layers(top: Identity, loops: dict[str, Identity], loop: str | None = None) -> Iterator[Layer]:
    yield Layer(top, device := _device(top), loop)
    if device is None:
        return
    disk = whole_disk(device)
    for lower in sorted(disk.glob("slaves/*")):
        yield from _layers((number_of(lower), 0), loops)
    if disk.name in loops:
        yield from _layers(loops[disk.name], loops, disk.name)


def check_not_backing(paths: Iterable[str]) -> None:
    """Refuse the uses that `device.claim` can't see."""
    wanted = {path: _own_identity(os.stat(path)) for path in paths}
    if not wanted:
        return
    loops, swaps = dict(_loops()), set(_swaps())
    looped = {name: list(_layers(backing, loops)) for name, backing in loops.items()}
    for path, target in wanted.items():
        own = list(_layers(target, loops))
        if any(layer.identity in swaps for layer in own):
            raise Refused(f"{path} is in use as swap; run swapoff on it, or choose another target")
        _check_loops(path, own, looped)


def _check_loops(path: str, own: list[Layer], looped: dict[str, list[Layer]]) -> None:
    """A loop device is one more name for what is under it, and does not claim that."""
    beneath = {layer.loop for layer in own}
    for name, theirs in looped.items():
        if name not in beneath and _share_data(own, theirs):
            raise Refused(
                f"{path} is in use: its data is behind the loop device /dev/{name}; "
                f"detach that with `losetup -d /dev/{name}`, or choose another target"
            )


def _share_data(one: list[Layer], other: list[Layer]) -> bool:
    """Whether either is built on the other. Two logical volumes on one disk share nothing."""
    return any(_overlap(one[0], layer) for layer in other) or any(
        _overlap(other[0], layer) for layer in one
    )


def _overlap(one: Layer, other: Layer) -> bool:
    if not (one.device and other.device):
        return one.identity == other.identity
    a, b = whole_disk(one.device), whole_disk(other.device)
    return intersect(one.device, other.device) and (a == b or b in other_paths(a))


def _device(target: Identity) -> Path | None:
    number, inode = target
    return None if inode else find_device(number)


def _swaps() -> Iterator[Identity]:
    with suppress(FileNotFoundError):  # a kernel without swap
        for line in Path("/proc/swaps").read_bytes().splitlines()[1:]:
            with suppress(OSError):  # a name from outside this container
                yield _own_identity(os.stat(unescape(os.fsdecode(line.split()[0]))))


def _loops() -> Iterator[tuple[str, Identity]]:
    """Each attached loop device, and what it stands on."""
    for name in glob("loop*", root_dir=SYSFS / "block"):
        # Not attached, or beyond this user's sight.
        with suppress(OSError), open(f"{SYSFS}/block/{name}/loop/backing_file", "rb") as link:
            path = os.fsdecode(link.read().removesuffix(b"\n"))
            yield name, _own_identity(os.stat(path)) if os.path.exists(path) else _ask_loop(name)


def _ask_loop(name: str) -> Identity:
    """For a device whose backing has lost the name that it was attached by."""
    with open(f"/dev/{name}", "rb", buffering=0) as loop:
        info = fcntl.ioctl(loop, _LOOP_GET_STATUS64, bytes(_LOOP_INFO.size))
    number, inode, device = _LOOP_INFO.unpack(info)
    return (device, 0) if device else (number, inode)
