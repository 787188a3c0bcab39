"""Keeping writes off a target that is in use as a disk, under any name or path."""

import errno
import fcntl
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from storbench.base.errors import Refused
from storbench.base.forks import owned
from storbench.linux.devices import (
    find_node,
    holders_of,
    intersect,
    is_partition_map,
    members_of,
    node_name,
    number_of,
    other_paths,
    partitions,
    sectors,
    whole_disk,
)
from storbench.linux.locks import lock_byte
from storbench.linux.mounts import mount_point
from storbench.linux.storage import (
    Identity,
    device_of,
    loop_backings,
    own_identity,
    swap_identities,
)
from storbench.local.held import plain_name
from storbench.workloads.workload import Host


class Layer(NamedTuple):
    """A file or device that holds a target's data."""

    identity: Identity
    device: Path | None
    loop: str | None  # the loop device that the target reaches it through


def layers(status: os.stat_result) -> list[Layer]:
    """The target, then all that it is built on through device-mapper, md and loop devices."""
    return list(_layers(own_identity(status), loop_backings()))


def _layers(top: Identity, loops: dict[str, Identity], loop: str | None = None) -> Iterator[Layer]:
    device = device_of(top)
    yield Layer(top, device, loop)
    if device is None:
        return
    disk = whole_disk(device)
    for lower in members_of(disk):
        yield from _layers((number_of(lower), 0), loops)
    if disk.name in loops:
        yield from _layers(loops[disk.name], loops, disk.name)


def check_not_in_use(paths: Iterable[str]) -> None:
    """Refuse the uses that `claim` can't see."""
    wanted = {plain_name(path): own_identity(os.stat(path)) for path in paths}
    if not wanted:
        return
    loops, swaps = loop_backings(), set(swap_identities())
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
def claim(path: str, host: Host | None, held: dict[int, list[int]]) -> Iterator[list[int]]:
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
            if number not in held:
                held[number] = claims.enter_context(_claimed(node, locks))
            descriptors.extend(held[number])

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
    holders = holders_of(device) if device else []
    return holders if all(map(is_partition_map, holders)) else []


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
    for each in [device, *partitions(device)] if device else []:
        if use := _known_use(each):
            return use
    return "is mounted, is swap, or is held by another device, program or run"


def _known_use(device: Path) -> str | None:
    if point := mount_point(device):
        return f"is mounted on {point}"
    return next((f"is held by {node_name(holder)}" for holder in holders_of(device)), None)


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
