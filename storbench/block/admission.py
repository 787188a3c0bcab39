"""Whether a block workload may run, and what must be written first. Nothing here changes a file."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from storbench import _engine
from storbench.block import device
from storbench.block.backing import check_not_backing
from storbench.block.extents import find_gaps
from storbench.block.ownership import Owner, owner_of
from storbench.block.regions import plan_regions
from storbench.block.resources import buffer_bytes, check_aio_slots, check_buffers
from storbench.block.target import (
    Target,
    check_reach,
    direct_alignment,
    find_targets,
    open_target,
    queue_setting,
)
from storbench.block.workload import Block
from storbench.errors import Refused, naming
from storbench.units import format_size

DEFAULT_DEPTH = 32
_CONSENT = "--destroy-data (destroy_data=True)"
_probe = cache(_engine.probe_queue)  # libaio's takes 30 ms, and a plan may have many jobs


@dataclass(frozen=True)
class Needs:
    """What one target needs before a run."""

    ours: bool
    size: int  # that a file must grow to
    gaps: list[range] = field(default_factory=list)  # to be written, or only allocated
    unwritten: int = 0  # bytes of holes that must stay, and that the user accepted


def check(workload: Block) -> None:
    resolved = with_engine(workload, probe=True)
    check_buffers(buffer_bytes(resolved))
    check_aio_slots(resolved)
    targets = find_targets(workload)
    plan_regions(resolved, targets)
    if workload.engine == "null":
        return
    _check_distinct(targets)
    for target in targets:
        _check_access(workload, target)
    needs = [(target, admit(workload, target)) for target in targets]
    check_not_backing(
        target.path
        for target, need in needs
        if not target.is_new and (workload.changes_data or need.gaps)
    )
    _check_space(needs)


def check_together(workloads: Sequence[Block]) -> None:
    """Files that each fit may not all fit."""
    stored = (workload for workload in workloads if workload.engine != "null")
    _check_space([(t, admit(workload, t)) for workload in stored for t in find_targets(workload)])


def with_engine(workload: Block, probe: bool = False) -> Block:
    """A copy with the engine and depth decided."""
    engine = workload.engine
    if engine == "auto":
        engine = next(e for e in _best_first(workload) if not _probe(e))
        if engine == "sync" and (workload.queue_depth or 1) > 1:
            raise Refused(
                "this kernel or container allows neither io_uring nor libaio; "
                "use a queue depth of 1, and more threads"
            )
    elif probe and (error := _probe(engine)):
        raise Refused(
            f"this kernel or container does not allow {engine} ({os.strerror(error)}); "
            "use the engine auto, which takes the best that it does"
        )
    depth = workload.queue_depth or (1 if engine == "sync" else DEFAULT_DEPTH)
    return workload.replace(engine=engine, queue_depth=depth)


def _best_first(workload: Block) -> tuple[str, ...]:
    """io_uring falls short of a cgroup's cap once it has more in flight than the device queues."""
    slots = queue_setting(workload.paths[0], "nr_requests") if workload.direct else None
    if slots and workload.threads * (workload.queue_depth or DEFAULT_DEPTH) > slots:
        return "libaio", "io_uring", "sync"
    return "io_uring", "libaio", "sync"


def admit(workload: Block, target: Target) -> Needs:
    size = max(target.end, workload.file_size or 0)
    if target.kind == "device":
        _admit_device(workload, target)
        return Needs(ours=False, size=0)
    span = range(0 if workload.file_size else target.start, size)
    wanted = workload.read_share > 0 or workload.layout != "none"
    if target.is_new:
        return Needs(True, size, [span]) if wanted else Needs(True, 0)
    with naming(target.path), open(target.path, "rb", buffering=0) as file:
        check_reach(file.fileno(), workload, target)
        gaps = find_gaps(file.fileno(), span.start, span.stop, workload.drop_cache)
        owner = owner_of(file.fileno())
    if owner is Owner.FOREIGN and not workload.destroy_data:
        return _admit_reader(workload, target, size, gaps)
    if owner is Owner.OURS_WITH_BLANKS:
        gaps = [span]
    ours = owner is not Owner.FOREIGN
    return Needs(ours, size, gaps) if wanted else Needs(ours, 0)


def _admit_reader(workload: Block, target: Target, size: int, gaps: list[range]) -> Needs:
    foreign = f"{target.path} was not created by storbench, or has changed since"
    if workload.changes_data or workload.unlink:
        harm = "overwrite" if workload.changes_data else "remove"
        raise Refused(
            f"{foreign}, and this job would {harm} it; give a new file name, "
            f"or {_CONSENT} to lose what it holds"
        )
    if target.size < size:
        smaller = "use a smaller size or " if target.size else "use "
        raise Refused(
            f"{foreign}, and has {target.size:,} bytes where this job needs {size:,}; "
            f"{smaller}a new file name, or {_CONSENT} to extend it"
        )
    unwritten = sum(map(len, gaps))
    if unwritten and "unwritten" not in workload.accept:
        raise Refused(
            f"unwritten: {foreign}, and has holes or unwritten extents, which read as zeros "
            f"without reaching the device; give a new file name, {_CONSENT} to fill them, "
            "or accept unwritten"
        )
    return Needs(ours=False, size=0, unwritten=unwritten)


def _admit_device(workload: Block, target: Target) -> None:
    if workload.changes_data and not workload.destroy_data:
        raise Refused(
            f"{target.path} is a device, and this job would overwrite it; test a file instead, "
            f"or give {_CONSENT} to lose what it holds"
        )
    if target.end > target.size:
        raise Refused(
            f"{target.path} has {target.size:,} bytes where this job needs {target.end:,}; "
            "use a smaller size or offset"
        )


def _check_access(workload: Block, target: Target) -> None:
    if target.is_new:
        _check_creatable(target)
    else:
        os.close(open_target(target.path, os.O_RDONLY | (os.O_DIRECT if workload.direct else 0)))
    if target.kind == "device" and workload.changes_data:
        os.close(device.claim(target.path, workload.host))
    if workload.changes_data and not os.access(target.home, os.W_OK):
        raise Refused(f"{target.path} is not writable; check its permissions and its mount")
    if workload.direct:
        _check_alignment(workload, target)


def _check_creatable(target: Target) -> None:
    folder = Path(target.home).resolve()
    if os.path.islink(target.path) and target.kind == "missing":
        raise Refused(f"{target.path} is a link to nothing; check where it points")
    # /dev/shm and the like are file systems of their own, and hold files rightly.
    if folder.is_relative_to("/dev") and (
        not folder.exists() or folder.stat().st_dev == os.stat("/dev").st_dev
    ):
        raise Refused(f"there is no device {target.path}; check the name with lsblk")
    if not folder.is_dir() or (target.kind == "missing" and target.path.endswith("/")):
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


def _check_distinct(targets: list[Target]) -> None:
    named = Counter(os.path.realpath(t.path) for t in targets if t.kind != "folder")
    for path, count in named.items():
        if count > 1:
            raise Refused(f"{path} is given {count} times; name each target once")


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
