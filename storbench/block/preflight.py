"""Whether a block workload can run here. Nothing in this changes a file."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from storbench.block import device
from storbench.block.admission import Needs, admit
from storbench.block.backing import check_not_backing
from storbench.block.clashes import file_of
from storbench.block.engines import with_engine
from storbench.block.regions import plan_regions
from storbench.block.resources import buffer_bytes, check_aio_slots, check_buffers
from storbench.block.target import (
    Target,
    direct_alignment,
    find_targets,
    missing_folders,
    open_target,
)
from storbench.block.workload import Block
from storbench.errors import Refused
from storbench.units import format_size


def check(workload: Block) -> None:
    resolved = with_engine(workload, probe=True)
    check_buffers(buffer_bytes(resolved))
    check_aio_slots(resolved)
    targets = find_targets(workload)
    plan_regions(resolved, targets)
    if workload.engine == "null":
        return
    _check_distinct(workload, targets)
    for target in targets:
        _check_access(workload, target)
    needs = [(target, admit(workload, target)) for target in targets]
    check_not_backing(
        target.path
        for target, need in needs
        if not target.is_new and (workload.changes_data or need.gaps)
    )
    _check_space(needs)
    _check_inodes(targets)


def check_together(workloads: Sequence[Block]) -> None:
    """Files that each fit may not all fit."""
    stored = (workload for workload in workloads if workload.engine != "null")
    needs = [(t, admit(workload, t)) for workload in stored for t in find_targets(workload)]
    _check_space(needs)
    _check_inodes([target for target, _ in needs])


def _check_access(workload: Block, target: Target) -> None:
    if target.is_new:
        _check_creatable(target, workload.make_folders)
    else:
        os.close(open_target(target.path, os.O_RDONLY | (os.O_DIRECT if workload.direct else 0)))
    if target.kind == "device" and workload.changes_data:
        device.check_free(target.path, workload.host)
    if workload.changes_data and not os.access(target.home, os.W_OK):
        raise Refused(f"{target.path} is not writable; check its permissions and its mount")
    if workload.direct:
        _check_alignment(workload, target)


def _check_creatable(target: Target, make_folders: bool) -> None:
    folder = Path(target.home).resolve()
    if os.path.islink(target.path) and target.kind == "missing":
        raise Refused(f"{target.path} is a link to nothing; check where it points")
    # /dev/shm and the like are file systems of their own, and hold files rightly.
    if folder.is_relative_to("/dev") and folder.stat().st_dev == os.stat("/dev").st_dev:
        raise Refused(f"there is no device {target.path}; check the name with lsblk")
    placed = make_folders or Path(target.path).parent.is_dir()
    if target.kind == "missing" and (target.path.endswith("/") or not placed):
        raise Refused(f"the folder of {target.path} does not exist; create or mount it first")
    if not os.access(folder, os.W_OK):
        raise Refused(f"can't create a file in {folder}; check its permissions and its mount")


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
    for target in targets:
        if target.kind == "device" and not workload.changes_data:
            # Reading several paths of one volume is how to load them all without multipath.
            names.setdefault(os.stat(target.path).st_rdev, []).append(target.path)
        elif target.kind != "folder":
            names.setdefault(file_of(target), []).append(target.path)
    for first, *others in names.values():
        if others:
            alias = next((f", also as {other}" for other in others if other != first), "")
            raise Refused(f"{first} is given {len(others) + 1} times{alias}; name each target once")


def _check_space(needs: list[tuple[Target, Needs]]) -> None:
    wanted: Counter[int] = Counter()
    counted: Counter[str] = Counter()  # jobs may share a file
    for target, need in needs:
        status = os.stat(target.home)
        allocated = status.st_blocks * 512 if target.kind == "file" else 0
        # Unwritten extents are gaps that already have their space.
        missing = min(sum(map(len, need.gaps)), max(0, need.size - allocated))
        if target.kind != "folder":
            missing = max(0, missing - counted[name := os.path.realpath(target.path)])
            counted[name] += missing
        wanted[status.st_dev] += missing
        system = os.statvfs(target.home)
        free = system.f_bavail * system.f_frsize
        if missing and system.f_blocks and wanted[status.st_dev] > free:
            raise Refused(
                f"laying out {target.path} needs {format_size(wanted[status.st_dev])}, and "
                f"{format_size(free)} is free; use a smaller size, or free some space"
            )


def _check_inodes(targets: list[Target]) -> None:
    wanted: Counter[int] = Counter()
    counted: set[str] = set()  # jobs may share a file or a directory
    for target in targets:
        if not target.is_new:
            continue
        number = os.stat(target.home).st_dev
        if target.kind == "folder":
            wanted[number] += 1
        else:
            names = {os.path.realpath(new) for new in (Path(target.path), *missing_folders(target))}
            wanted[number] += len(names - counted)
            counted |= names
        system = os.statvfs(target.home)
        if system.f_files and wanted[number] > system.f_favail:
            raise Refused(
                f"the file system of {target.path} has too few free inodes for this run's files "
                f"({system.f_favail:,}; see df -i); use fewer files, or remove some"
            )
