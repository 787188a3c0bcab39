"""Keeping writes off a swap file, and off whatever a loop device stands on."""

import fcntl
import os
import stat
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from glob import glob
from pathlib import Path
from typing import NamedTuple, TypeAlias

from storbench.block.device import claim
from storbench.block.environment import SYSFS, find_device, unescape, whole_disk
from storbench.errors import Refused

_LOOP_GET_STATUS64 = 0x4C05
_LOOP_INFO = struct.Struct("QQQ208x")  # the backing file's st_dev, st_ino and st_rdev

Identity: TypeAlias = tuple[int, int]


def identity(status: os.stat_result) -> Identity:
    """The same under any name. A device has its number, and no inode."""
    return (status.st_rdev, 0) if stat.S_ISBLK(status.st_mode) else (status.st_dev, status.st_ino)


class _Loop(NamedTuple):
    name: str
    backing: Identity
    backing_path: str


def check_not_backing(paths: Iterable[str]) -> None:
    """Refuse the uses that `claim` can't see."""
    wanted = {path: identity(os.stat(path)) for path in paths}
    if not wanted:
        return
    loops, swaps = list(_loops()), set(_swaps())
    for path, target in wanted.items():
        if target in swaps:
            raise Refused(f"{path} is in use as swap; run swapoff on it, or choose another target")
        _check_loops(path, target, loops, through=None)


def _check_loops(path: str, target: Identity, loops: list[_Loop], through: _Loop | None) -> None:
    """A loop device is one more name for what is under it, so that must be free as well."""
    for loop in loops:
        if loop is not through and _overlap(loop.backing, target):
            name = f"/dev/{loop.name}"
            raise Refused(
                f"{path} is in use: its data is behind the loop device {name}; "
                f"detach that with `losetup -d {name}`, or choose another target"
            )
    device = _device(target)
    for loop in (loop for loop in loops if device and loop.name == whole_disk(device).name):
        if _device(loop.backing):
            with suppress(FileNotFoundError, PermissionError):
                os.close(claim(loop.backing_path))
        _check_loops(path, loop.backing, loops, through=loop)


def _device(target: Identity) -> Path | None:
    number, inode = target
    return None if inode else find_device(number)


def _overlap(one: Identity, other: Identity) -> bool:
    """The same, or a disk and a partition of it."""
    if one == other:
        return True
    a, b = _device(one), _device(other)
    return bool(a and b and (whole_disk(a) == b or whole_disk(b) == a))


def _swaps() -> Iterator[Identity]:
    with suppress(FileNotFoundError):  # a kernel without swap
        for line in Path("/proc/swaps").read_bytes().splitlines()[1:]:
            with suppress(OSError):  # a name from outside this container
                yield identity(os.stat(unescape(os.fsdecode(line.split()[0]))))


def _loops() -> Iterator[_Loop]:
    for name in glob("loop*", root_dir=SYSFS / "block"):
        # Not attached, or beyond this user's sight.
        with suppress(OSError), open(f"{SYSFS}/block/{name}/loop/backing_file", "rb") as link:
            path = os.fsdecode(link.read().removesuffix(b"\n"))
            backing = identity(os.stat(path)) if os.path.exists(path) else _ask_loop(name)
            yield _Loop(name, backing, path)


def _ask_loop(name: str) -> Identity:
    """For a device whose backing has lost the name that it was attached by."""
    with open(f"/dev/{name}", "rb", buffering=0) as loop:
        info = fcntl.ioctl(loop, _LOOP_GET_STATUS64, bytes(_LOOP_INFO.size))
    number, inode, device = _LOOP_INFO.unpack(info)
    return (device, 0) if device else (number, inode)
