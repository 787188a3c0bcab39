"""Whether a block workload can run here. This removes orphans, and changes no other file."""

import os
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from storbench.base.errors import Refused
from storbench.base.units import format_size
from storbench.linux.process import free_aio_slots, memory_limits, physical_memory
from storbench.local import in_use
from storbench.local.block_engine import with_engine
from storbench.local.held import plain_names, volume_of
from storbench.local.in_use import check_not_in_use
from storbench.local.regions import file_of, plan_regions
from storbench.local.scratch import remove_orphans
from storbench.local.target import (
    Needs,
    Target,
    admit,
    direct_alignment,
    find_targets,
    open_target,
    queue_setting,
    resolver,
)
from storbench.workloads.block import Block

MOST_HELD = 64  # files under open_files, at up to four descriptors each
_ALWAYS_FITS = 2**24  # Python itself needs twice this


def buffer_bytes(workload: Block) -> int:
    """Of a workload whose depth is decided; as `set_up` in csrc/block/block.c maps them."""
    spare = int(workload.verify or workload.data != "random")
    largest = workload.sizes[-1]
    buffers: int = workload.threads * ((workload.queue_depth or 1) + spare)
    return buffers * (largest + -largest % os.sysconf("SC_PAGE_SIZE"))


def check_aio_slots(workload: Block) -> None:
    """They are the whole machine's, so a job that can't have enough takes none."""
    free = free_aio_slots() if workload.engine == "libaio" else None
    wanted = workload.threads * (workload.queue_depth or 1)
    if free is not None and wanted > free:
        raise Refused(
            f"libaio needs {wanted:,} slots, and {free:,} are free; lower `threads` or "
            "queue_depth, or raise the sysctl fs.aio-max-nr"
        )


def check_buffers(wanted: int) -> None:
    """Past the memory, the kernel would kill the process with no message."""
    if wanted <= _ALWAYS_FITS:
        return
    physical = physical_memory()
    memory = min([physical, *memory_limits()])
    if wanted > memory // 2:
        whose = "the memory" if memory == physical else "this cgroup's memory"
        raise Refused(
            f"the buffers need {format_size(wanted)}, over the limit of half {whose} "
            f"({format_size(memory // 2)}); lower `threads`, queue_depth or block_size"
        )


@plain_names()
def check(workload: Block, targets: list[Target] | None = None) -> list[tuple[Target, Needs]]:
    """Returns what each target needs. A caller that has found the targets can pass them."""
    resolved = with_engine(workload, probe=True)
    check_buffers(buffer_bytes(resolved))
    check_aio_slots(resolved)
    targets = targets or find_targets(workload)
    plan_regions(resolved, targets)
    if not workload.uses_storage:
        return []
    _check_distinct(workload, targets)
    for target in targets:
        _check_access(workload, target)
    _check_volumes(workload, targets)
    needs = [(target, admit(workload, target)) for target in targets]
    check_not_in_use(
        target.route
        for target, need in needs
        if not target.is_new and (workload.changes_data or need.gaps)
    )
    for directory in {target.home for target in targets if target.is_new}:
        remove_orphans(directory)
    check_room(needs)
    return needs


@plain_names()
def check_together(workloads: Sequence[Block]) -> None:
    stored = (workload for workload in workloads if workload.uses_storage)
    check_room([(t, admit(workload, t)) for workload in stored for t in find_targets(workload)])


def check_room(needs: list[tuple[Target, Needs]]) -> None:
    """Files that each fit may not all fit."""
    _check_space(needs)
    _check_inodes([target for target, _ in needs])


def _check_volumes(workload: Block, targets: list[Target]) -> None:
    """Each once, with the first target that is on it."""
    firsts: dict[tuple[int, bool], Target] = {}
    for target in targets if workload.is_direct or workload.trims else ():
        firsts.setdefault((volume_of(target.status), target.kind == "device"), target)
    for (_, is_device), target in firsts.items():
        trims_device = workload.trims and is_device
        if workload.is_direct or trims_device:
            _check_alignment(workload, target)
        if trims_device and not queue_setting(target.route, "discard_max_bytes"):
            raise Refused(f"{target.path} does not support trims; see lsblk --discard")


def _check_access(workload: Block, target: Target) -> None:
    if target.is_new:
        _check_creatable(target, workload.make_folders)
    else:
        direct = os.O_DIRECT if workload.is_direct else 0
        os.close(open_target(target.route, os.O_RDONLY | direct))
    if target.kind == "device" and workload.changes_data:
        in_use.check_free(target.path, workload.host)
    if workload.changes_data and not os.access(target.home, os.W_OK):
        raise Refused(f"{target.path} is not writable; check its permissions and its mount")
    if target.kind == "directory" and (workload.create_on_open or workload.unlink_each_pass):
        raise Refused(
            f"scratch files in {target.path} are made before the run; give a new name in it, or "
            "use `storbench files`"
        )


def _check_creatable(target: Target, make_folders: bool) -> None:
    home = target.home
    if os.path.islink(target.route) and target.kind == "missing":
        raise Refused(f"{target.path} is a broken symbolic link; check where it points")
    # /dev/shm and the like are file systems of their own, and hold files rightly.
    is_on_dev = os.stat(home).st_dev == os.stat("/dev").st_dev
    if is_on_dev and Path(home).resolve().is_relative_to("/dev"):
        raise Refused(f"there is no device {target.path}; check the name with lsblk")
    placed = make_folders or Path(target.route).parent.is_dir()
    if target.kind == "missing" and (target.path.endswith("/") or not placed):
        raise Refused(f"the directory of {target.path} does not exist; create or mount it first")
    if not os.access(home, os.W_OK):
        directory = Path(home).resolve()
        raise Refused(f"can't create a file in {directory}; check its permissions and its mount")


def _check_alignment(workload: Block, target: Target) -> None:
    unit = direct_alignment(target)
    names = ("offset", "offset_increment", "start_increment", "stride", "align")
    values = [("block_size", size) for size in workload.sizes]
    for name, value in (*values, *((name, getattr(workload, name) or 0) for name in names)):
        if value % unit:
            raise Refused(
                f"{name} is {value:,} bytes, and direct I/O on {target.path} needs a multiple of "
                f"{unit:,}; change it (4k is 4,096), or use --no-direct (direct=False)"
            )


def _check_distinct(workload: Block, targets: list[Target]) -> None:
    names: dict[object, list[str]] = {}
    real_path = resolver()
    for target in targets:
        if target.kind == "device" and not workload.changes_data:
            # Reading several paths of one volume is how to load them all without multipath.
            names.setdefault(target.status.st_rdev, []).append(target.path)
        elif target.kind != "directory":
            names.setdefault(file_of(target, real_path), []).append(target.path)
    for first, *others in names.values():
        if others:
            alias = next((f", also as {other}" for other in others if other != first), "")
            raise Refused(f"{first} is given {len(others) + 1} times{alias}; name each target once")


def _below(home: str, route: str) -> tuple[str, ...]:
    """The names that are yet to be made. With `home`'s inode they identify a new file cheaply."""
    rest = os.path.abspath(route).removeprefix(os.path.abspath(home))
    return tuple(filter(None, rest.split("/")))


def _look_at(home: str) -> tuple[os.stat_result, os.statvfs_result]:
    return os.stat(home), os.statvfs(home)


def _check_space(needs: list[tuple[Target, Needs]]) -> None:
    look_at = cache(_look_at)
    wanted: Counter[int] = Counter()
    counted: Counter[object] = Counter()  # jobs may share a file
    for target, need in needs:
        if not need.gaps:
            continue
        status, system = look_at(home := target.home)
        allocated = status.st_blocks * 512 if target.kind == "file" else 0
        # Unwritten extents are gaps that already have their space.
        missing = min(sum(map(len, need.gaps)), max(0, need.size - allocated))
        if target.kind != "directory":
            name = (status.st_dev, status.st_ino, _below(home, target.route))
            missing = max(0, missing - counted[name])
            counted[name] += missing
        wanted[status.st_dev] += missing
        free = system.f_bavail * system.f_frsize
        if missing and system.f_blocks and wanted[status.st_dev] > free:
            raise Refused(
                f"laying out {target.path} needs {format_size(wanted[status.st_dev])}, and "
                f"{format_size(free)} is free; use a smaller `size`, or free some space"
            )


def _check_inodes(targets: list[Target]) -> None:
    look_at = cache(_look_at)
    wanted: Counter[int] = Counter()
    counted: set[object] = set()  # jobs may share a file or a directory
    for target in targets:
        if not target.is_new:
            continue
        status, system = look_at(home := target.home)
        number = status.st_dev
        if target.kind == "directory":
            wanted[number] += 1
        else:
            parts = _below(home, target.route)
            names = {(number, status.st_ino, parts[: n + 1]) for n in range(len(parts))}
            wanted[number] += len(names - counted)
            counted |= names
        if system.f_files and wanted[number] > system.f_favail:
            raise Refused(
                f"the file system of {target.path} has too few free inodes for this run's files "
                f"({system.f_favail:,}; see df -i); use fewer files, or remove some"
            )
