"""Giving the engine a workload, as struct sb_files_job in csrc/files/job.h."""

import math
import os
import struct
import tempfile
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from threading import Event
from typing import NamedTuple

from storbench.base.errors import Refused, describe_os_error
from storbench.base.outputs import temporary_directory
from storbench.local.held import plain_name
from storbench.local.regions import UNLIMITED, share_of
from storbench.local.scratch import OWN_MODE, OWN_NAME, mode_is_kept
from storbench.runner.context import RunContext
from storbench.runner.engine import EngineHandle
from storbench.workloads.files import OPS, Files
from storbench.workloads.workload import YEAR

SERIES = (*OPS, *(f"{op}.service" for op in OPS))
_LISTING_BUFFER = 2**15  # as the C library's
_FLUSH_SECONDS = 3600
_LEAST_GRACE = 1.0  # seconds


# The names of files that storbench did not number. They are kept on disk, however many.


_OFFSET = struct.Struct("=Q")
_LONGEST = 4095  # bytes of a path that the kernel takes


class NameTable(NamedTuple):
    """As SB_NAMES and SB_NAME_OFFSETS in csrc/files/job.h."""

    names: int
    offsets: int
    files: int
    directories: int


def table_of(
    files: Iterable[bytes], directories: Iterable[bytes], context: RunContext
) -> NameTable:
    """It lasts until `context` closes."""
    place = temporary_directory()
    names, offsets = (context.enter_context(tempfile.TemporaryFile(dir=place)) for _ in range(2))  # noqa: SIM115
    end, counts = 0, []
    offsets.write(_OFFSET.pack(0))
    for group in (files, directories):
        count = 0
        for count, name in enumerate(group, start=1):
            end += names.write(name + b"\0")
            offsets.write(_OFFSET.pack(end))
            if count % 1000 == 0:
                context.check_interrupt()
        counts.append(count)
    names.flush()
    offsets.flush()
    return NameTable(names.fileno(), offsets.fileno(), *counts)


def _is_left_out(directory: os.DirEntry[bytes]) -> bool:
    """Another run's files come and go, and only root may read lost+found."""
    return directory.name == b"lost+found" or bool(OWN_NAME.fullmatch(os.fsdecode(directory.name)))


def walk(route: str, wants_files: bool) -> Iterator[bytes]:
    """Its regular files, or else its directories, relative to it. Links are left out."""
    top, root = os.fsencode(route), plain_name(route)
    if not wants_files:
        yield b"."
    # One open listing for each level, so memory does not follow the size of a directory.
    levels = [(b"", os.scandir(top))]
    try:
        while levels:
            prefix, entries = levels[-1]
            if (entry := next(entries, None)) is None:
                levels.pop()
            elif len(name := prefix + entry.name) > _LONGEST:
                raise Refused(f"{root} holds a path of over {_LONGEST:,} bytes; give a part of it")
            elif entry.is_dir(follow_symlinks=False):
                if _is_left_out(entry):
                    continue
                levels.append((name + b"/", os.scandir(entry.path)))
                if not wants_files:
                    yield name
            elif wants_files and entry.is_file(follow_symlinks=False):
                yield name
    except OSError as error:
        error.filename = error.filename and plain_name(os.fsdecode(error.filename))
        raise Refused(f"{describe_os_error(error)}; give a tree that can be read whole") from None
    finally:
        for _, entries in levels:
            entries.close()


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
    if workload.finishes_files:
        return YEAR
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
