"""The files and directories that a dialect names, made ready as its tool would make them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from storbench.base.errors import Refused
from storbench.base.forks import owned
from storbench.block import layout, preflight
from storbench.block.safety import admit
from storbench.block.target import find_targets
from storbench.files.engine import Tree
from storbench.files.names import table_of
from storbench.runner.context import RunContext
from storbench.workloads.block import Block
from storbench.workloads.files import Files, Named

_AT_ONCE = 1000  # files that are open while they are laid out


def _as_blocks(workload: Files, named: Named) -> Iterator[Block]:
    """A file is judged, laid out and removed by the same rules as any other target."""
    for first in range(0, len(named.names), _AT_ONCE):
        yield Block(
            named.names[first : first + _AT_ONCE],
            size=None if named.size_range else workload.sizes[0],
            file_size=named.size_range,
            block_size=named.size_unit,
            direct=False,
            open_files=1,
            make_folders=True,
            unlink=workload.op == "delete" or named.unlink,
            destroy_data=named.destroy_data,
            timeout=workload.timeout,
        )


def check(workload: Files, named: Named) -> None:
    if not named.are_directories:
        for block in _as_blocks(workload, named):
            if others := [t.path for t in find_targets(block) if t.kind in ("device", "directory")]:
                raise Refused(f"{others[0]} is not a regular file; give the names of files")
            preflight.check(
                block.replace(pattern="write", layout="none") if workload.op == "create" else block
            )
        return
    for name in filter(os.path.lexists, named.names):
        if workload.op == "create":
            raise Refused(f"{name} exists already, so it can't be created; remove it first")
        # Like an empty file, an empty directory holds nothing to lose.
        is_empty = os.path.isdir(name) and not (os.path.islink(name) or os.listdir(name))
        if (workload.op == "delete" or named.unlink) and not is_empty:
            raise Refused(f"{name} is not an empty directory, so the run can't remove it; move it")


def tree_of(workload: Files, named: Named, context: RunContext) -> Tree:
    if named.are_directories or workload.op == "create":
        _make_directories(workload, named, context)
    else:
        for block in _as_blocks(workload, named):
            # Closed at once, since a file that is still open is not really deleted.
            with context.inner() as inner:
                layout.prepare(block.replace(unlink=False), inner)
            for target in find_targets(block) if block.unlink else ():
                admit(block, target, context)
    if named.unlink:
        context.callback(
            _remove, workload, named._replace(names=tuple(map(os.path.abspath, named.names)))
        )
    root = context.enter_context(owned(os.open(".", os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC)))
    table = table_of(map(os.fsencode, named.names), (), context)
    return Tree(root, table.files, table=table)


def _make_directories(workload: Files, named: Named, context: RunContext) -> None:
    for name in named.names:
        context.check_interrupt()
        (Path(name).parent if workload.op == "create" else Path(name)).mkdir(
            parents=True, exist_ok=True
        )


def _remove(workload: Files, named: Named) -> None:
    if not named.are_directories:
        for block in _as_blocks(workload, named):
            for path in block.paths:
                layout.remove_if_ours(Path(path), block)
        return
    for name in named.names:
        with suppress(FileNotFoundError):
            os.rmdir(name)
