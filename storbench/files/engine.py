"""Giving the engine a workload, as struct sb_files_job in csrc/files/job.h."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from threading import Event
from typing import NamedTuple

from storbench.block.regions import UNLIMITED, share_of
from storbench.block.scratch import OWN_MODE, mode_is_kept
from storbench.files.names import NameTable
from storbench.runner.engine import EngineHandle
from storbench.workloads.files import OPS, Files

SERIES = (*OPS, *(f"{op}.service" for op in OPS))
_LISTING_BUFFER = 2**15  # as the C library's
_FLUSH_SECONDS = 3600
_LEAST_GRACE = 1.0  # seconds


class NamedFile(NamedTuple):
    """Where a name starts from, and which file a delete may remove under it."""

    directory: int
    inode: int = 0
    mtime: int = 0


@dataclass(frozen=True)
class Tree:
    """Files to work on: numbered ones of ours, or else those of a table."""

    root: int = -1  # an open directory
    files: int = 0
    directories: int = 0
    salt: int = 0
    table: NameTable | None = None
    named: Sequence[NamedFile] = ()  # one for each name of the table, if those start elsewhere
    is_open: Event = field(default_factory=Event)  # after that, `root` may be any other file's


class Share(NamedTuple):
    """struct sb_file_share."""

    head: int = 0
    tail: int = 0
    most: int = 0
    op_limit: int = UNLIMITED
    byte_limit: int = UNLIMITED


def limited(shares: Sequence[Share], ops: int | None, size: int | None = None) -> list[Share]:
    """Each with its part of these limits."""

    def part(total: int | None, thread: int) -> int:
        return UNLIMITED if total is None else share_of(total, thread, len(shares))

    return [
        share._replace(op_limit=part(ops, thread), byte_limit=part(size, thread))
        for thread, share in enumerate(shares)
    ]


def buffer_size(workload: Files) -> int:
    """No more than the largest file needs, with room to see that it ends there."""
    if workload.existing or workload.named:
        return workload.block_size
    needed = max(_LISTING_BUFFER, (max(workload.sizes) // 4096 + 1) * 4096)
    return min(workload.block_size, needed)


def grace_seconds(workload: Files) -> float:
    """How long a file that is being read or written at the deadline has to finish."""
    return min(workload.timeout, max(workload.duration or 0, _LEAST_GRACE))


def start_load(
    workload: Files,
    fixed: Tree,
    changing: Tree,
    shares: Sequence[Share],
    *,
    reads_back: bool = False,
    syncs: bool = False,
    expected_ops: int = 0,
) -> EngineHandle:
    mix, table = workload.mix, fixed.table
    descriptors = [fixed.root, changing.root, *(table[:2] if table else (-1, -1))]
    directories = dict.fromkeys(file.directory for file in fixed.named)
    places = {directory: len(descriptors) + index for index, directory in enumerate(directories)}
    named = ((places[file.directory], file.inode, file.mtime % 2**64) for file in fixed.named)
    fields = {
        "descriptors": array("i", [*descriptors, *directories]),
        "named": array("Q", chain.from_iterable(named)),
        "weights": array(
            "Q", [math.ceil(mix.get(op, 0) / max(mix.values()) * 2**30) for op in OPS]
        ),
        "sizes": array("Q", workload.sizes),
        "shares": array("Q", chain.from_iterable(shares)),
        "fixed_files": fixed.files,
        "fixed_directories": fixed.directories,
        "per_directory": workload.files_per_dir,
        "fixed_salt": fixed.salt,
        "changing_salt": changing.salt,
        "block_size": buffer_size(workload),
        "shuffled": not workload.named,
        "direct": workload.direct,
        "fsync": workload.fsync,
        "drop_cache": workload.drop_cache,
        "verify": workload.verify,
        "reads_back": reads_back,
        "on_directories": bool(workload.named and workload.named.are_directories),
        "own_mode": 0o666 if workload.named else OWN_MODE,
        "checks_mode": changing.root >= 0 and mode_is_kept(changing.root),
        "grace": round(grace_seconds(workload) * 10**9),
        "flush_time": _FLUSH_SECONDS * 10**9 if syncs else 0,
    }
    return EngineHandle("files", workload, SERIES, fields, expected_ops)


def shares_left(load: EngineHandle) -> list[Share]:
    """Each thread's changing files, once the load is over."""
    numbers, width = array("Q", load.run.collect()), len(Share._fields)
    return [Share(*numbers[at : at + width]) for at in range(0, len(numbers), width)]
