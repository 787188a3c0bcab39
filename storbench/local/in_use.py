"""Keeping writes off a target that is in use as a disk, under any name or path."""

import errno
import fcntl
import os
import re
import stat
import struct
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from glob import glob
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from storbench.base.errors import Refused
from storbench.base.forks import owned
from storbench.linux.environment import (
    SYSFS,
    find_device,
    mount_point,
    setting,
    unescape,
    whole_disk,
)
from storbench.linux.locks import lock_byte
from storbench.linux.volume import (
    aliases,
    find_node,
    intersect,
    node_name,
    number_of,
    other_paths,
    partitions,
    sectors,
)
from storbench.local.held import plain_name
from storbench.workloads.workload import Host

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
    device = os.path.exists(path) and _device(identity(os.stat(path)))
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


def check_not_in_use(paths: Iterable[str]) -> None:
    """Refuse the uses that `device.claim` can't see."""
    wanted = {plain_name(path): _own_identity(os.stat(path)) for path in paths}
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
            yield name, _own_identity(os.stat(path)) if os.path.exists(path) else ask_loop(name)


def ask_loop(name: str) -> Identity:
    """For a device whose backing has lost the name that it was attached by."""
    with open(f"/dev/{name}", "rb", buffering=0) as loop:
        info = fcntl.ioctl(loop, _LOOP_GET_STATUS64, bytes(_LOOP_INFO.size))
    number, inode, device = _LOOP_INFO.unpack(info)
    return (device, 0) if device else (number, inode)


_BLKROGET = 0x125E
_ATTEMPTS, _PAUSE = 20, 0.05
# Locked on a device that is claimed only to keep others off it. Any runs may share such a claim,
# as those on two logical volumes of one disk must.
_UNWRITTEN = 2**62 + 6
_GONE = (errno.ENXIO, errno.ENODEV, errno.ENOMEDIUM)


class _Busy(Exception):
    pass


def check_free(path: str, host: Host | None) -> None:
    with claim(path, host, {}):
        pass


@contextmanager
def claim(path: str, host: Host | None, held: dict[Any, Any]) -> Iterator[list[int]]:
    """Keep others from mounting the device, or any other path to its data, until the block ends.

    The kernel grants a claim only if neither the device nor a partition of it is mounted in any
    namespace, is swap, or is held by another device or program. It does not know that two paths
    lead to one volume, so each is claimed. The jobs of a stage share their claims through `held`.
    Hosts of one run that share a kernel do so by locking the byte that is numbered after the run.
    Gives the descriptors that hold the claims.
    """
    status, run = os.stat(path), [host.run] if host else []
    stack = layers(status)
    descriptors: list[int] = []
    with ExitStack() as claims:

        def hold(node: str, number: int, locks: list[int]) -> None:
            if ("device", number) not in held:
                held["device", number] = claims.enter_context(_claimed(node, locks))
            descriptors.extend(held["device", number])

        maps = _partition_maps(stack[0].device)
        try:
            if not maps:
                hold(path, status.st_rdev, run)
        except _Busy:
            raise Refused(
                f"{path} is in use: it or a partition of it {_use_of(stack[0].device)}; "
                "release it, or test a file on it instead"
            ) from None
        _check_writable(path)
        for other in dict.fromkeys([*maps, *_other_ways_in(stack)]):
            with _explained(path, other):
                locks = run if other in maps else [*run, _UNWRITTEN]
                hold(find_node(other), number_of(other), locks)
        yield descriptors


def _partition_maps(device: Path | None) -> list[Path]:
    """kpartx makes the partitions of a multipath map as devices that hold it, used or not."""
    holders = _holders(device) if device else []
    only_partitions = all(re.match(r"part\d+-", str(setting(h / "dm/uuid"))) for h in holders)
    return holders if only_partitions else []


def _other_ways_in(stack: list[Layer]) -> Iterator[Path]:
    """The devices that reach the target's data, and that no layer of it has claimed already."""
    own = [layer.device for layer in stack if layer.device]
    yield from (layer.device for layer in stack if layer.device and layer.loop)
    seen: set[Path] = set()  # so that a map of 32 paths is searched for once
    for device in own:
        if device not in seen:
            for other in other_paths(whole_disk(device)):
                counterparts = _counterparts(device, other)
                yield from (each for each in counterparts if each not in own)
                seen.update(each for each in counterparts if sectors(each) == sectors(device))


def _counterparts(device: Path, other: Path) -> list[Path]:
    """What to claim on another path, whose partition table the kernel may not have read again."""
    if device == whole_disk(device):
        return [other]
    if overlapping := [part for part in partitions(other) if intersect(device, part)]:
        return overlapping
    # While one of its partitions is in use, nothing can hold the whole of it.
    return [] if any(map(_known_use, partitions(other))) else [other]


@contextmanager
def _explained(path: str, other: Path) -> Iterator[None]:
    name = node_name(other)
    try:
        yield
    except _Busy:
        raise Refused(
            f"{path} is in use: {name} leads to the same data, and it or a partition of it "
            f"{_use_of(other)}; release that, or test a file on it instead"
        ) from None
    except (FileNotFoundError, PermissionError):
        if other.exists():
            raise Refused(
                f"{path} may be in use: {name} leads to the same data, and can't be opened to "
                "check; give this user or container read access to it too"
            ) from None
    except OSError as error:
        if error.errno not in _GONE:  # an offline path that is in use gives EBUSY first
            raise


def _use_of(device: Path | None) -> str:
    uses = map(_known_use, [device, *partitions(device)] if device else [])
    unknown = "is mounted, is swap, or is held by another device, program or run"
    return next(filter(None, uses), unknown)


def _known_use(device: Path) -> str | None:
    if point := mount_point(device):
        return f"is mounted on {point}"
    return next((f"is held by {node_name(holder)}" for holder in _holders(device)), None)


def _holders(device: Path) -> list[Path]:
    return sorted(holder.resolve() for holder in device.glob("holders/*"))


def _check_writable(path: str) -> None:
    with open(path, "rb", buffering=0) as device:
        if int.from_bytes(fcntl.ioctl(device, _BLKROGET, bytes(4)), sys.byteorder):
            raise Refused(f"{path} is read-only; use a pattern that only reads")


@contextmanager
def _claimed(node: str, locks: list[int]) -> Iterator[list[int]]:
    """Take the claim, or share that of a holder who has locked one of these bytes."""
    # More than once, since a holder takes and drops the claim and its locks in two steps.
    for _ in range(_ATTEMPTS if locks else 1):
        with ExitStack() as stack:
            if (device := _take(node, locks, stack)) is not None:
                yield [device]
                return
        if _is_shared(node, locks):
            with _next_in_line(node, locks):
                yield []
            return
        time.sleep(_PAUSE)
    raise _Busy


def _take(node: str, locks: list[int], stack: ExitStack) -> int | None:
    try:
        device = os.open(node, os.O_RDONLY | os.O_EXCL | os.O_CLOEXEC)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return None
    stack.enter_context(owned(device))
    for byte in locks:
        lock_byte(device, byte, fcntl.F_OFD_SETLK, fcntl.F_RDLCK)
    return device


def _is_shared(node: str, locks: list[int]) -> bool:
    with suppress(OSError), open(node, "rb", buffering=0) as device:
        replies = [lock_byte(device.fileno(), b, fcntl.F_OFD_GETLK, fcntl.F_WRLCK) for b in locks]
        # Another program's lock on the whole device covers these bytes too.
        return any(kind == fcntl.F_RDLCK and length == 1 for kind, _, _, length, _ in replies)
    return False


@contextmanager
def _next_in_line(node: str, locks: list[int]) -> Iterator[None]:
    """Take over a shared claim if its holder ends first."""
    ended = threading.Event()

    def wait_and_take() -> None:
        with suppress(OSError), ExitStack() as stack:
            while not ended.wait(_PAUSE):
                if _take(node, locks, stack) is not None:
                    ended.wait()

    thread = threading.Thread(target=wait_and_take, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(1)
