"""The names of files that storbench did not number. They are kept on disk, however many."""

import os
import struct
import tempfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from storbench.base.errors import Refused, describe_os_error
from storbench.block.held import plain_name
from storbench.block.scratch import OWN_NAME
from storbench.runner.context import RunContext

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
    names, offsets = (context.enter_context(tempfile.TemporaryFile()) for _ in range(2))  # noqa: SIM115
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
                yield from () if wants_files else [name]
            elif wants_files and entry.is_file(follow_symlinks=False):
                yield name
    except OSError as error:
        error.filename = error.filename and plain_name(os.fsdecode(error.filename))
        raise Refused(f"{describe_os_error(error)}; give a tree that can be read whole") from None
    finally:
        for _, entries in levels:
            entries.close()
