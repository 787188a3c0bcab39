"""The files and directories that a dialect names, made ready as its tool would make them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from storbench.base.errors import Refused
from storbench.base.forks import owned
from storbench.files.engine import NamedFile, Tree, table_of
from storbench.local import layout, preflight
from storbench.local.held import Held, plain_names, route_to
from storbench.local.ownership import mark_new
from storbench.local.target import Target, admit, find_targets
from storbench.runner.context import RunContext
from storbench.workloads.block import Block
from storbench.workloads.files import Files, NamedFiles

_AT_ONCE = 1000  # files that are open while they are laid out


def _as_blocks(workload: Files, named: NamedFiles, names: Sequence[str]) -> Iterator[Block]:
    """A file is judged, laid out and removed by the same rules as any other target."""
    has_no_data = named.are_directories or workload.op == "create"
    for first in range(0, len(names), _AT_ONCE):
        block = Block(
            names[first : first + _AT_ONCE],
            size=None if named.size_range else workload.sizes[0],
            file_size=named.size_range,
            block_size=named.size_unit,
            direct=False,
            open_files=1,
            make_folders=True,
            unlink=workload.op == "delete" or named.unlink,
            destroy_data=named.destroy_data,
            timeout=workload.timeout,
            prepared=workload.prepared,
        )
        yield block.replace(pattern="write", layout="none") if has_no_data else block


def check(workload: Files, named: NamedFiles) -> None:
    names = _check_directories(workload, named) if named.are_directories else named.names
    needs = []
    for block in _as_blocks(workload, named, names):
        targets = find_targets(block)
        if others := [t.path for t in targets if t.kind in ("device", "directory")]:
            raise Refused(f"{others[0]} is not a regular file; give the names of files")
        needs += preflight.check(block, targets)
    preflight.check_room(needs)


def _check_directories(workload: Files, named: NamedFiles) -> list[str]:
    """Returns those that are missing, which need the same room as empty files."""
    held, missing = Held.of(workload.prepared), []
    for name in named.names:
        if not os.path.lexists(route := held.locate(name).route):
            missing.append(name.rstrip("/"))
            continue
        if workload.op == "create":
            raise Refused(f"{name} exists already, so it can't be created; remove it first")
        # Like an empty file, an empty directory holds nothing to lose.
        is_empty = os.path.isdir(route) and not (os.path.islink(route) or os.listdir(route))
        if (workload.op == "delete" or named.unlink) and not is_empty:
            raise Refused(f"{name} is not an empty directory, so the run can't remove it; move it")
    return missing


def tree_of(workload: Files, named: NamedFiles, context: RunContext) -> Tree:
    held = Held.of(workload.prepared)
    parents = set()
    with layout.undoing(context) as undo:
        for name in named.names:
            context.check_interrupt()
            if (parent := os.path.dirname(name.rstrip("/"))) not in parents:
                parents.add(parent)
                layout.make_folders(held, name, context, undo)
            _prepare_name(workload, named, held.entry(name).route, undo)
        places = [held.entry(name) for name in named.names]
        files = [NamedFile(place.directory) for place in places]
        if not (named.are_directories or workload.op == "create"):
            files = list(_laid_out(workload, named, context, undo))
    table = table_of((os.fsencode(place.name) for place in places), (), context)
    return Tree(files=table.files, table=table, named=files)


def _prepare_name(workload: Files, named: NamedFiles, route: str, undo: layout.Undo) -> None:
    """Before any data is written, so that `unlink` holds however that ends."""
    if named.are_directories:
        if workload.op != "create" and not os.path.isdir(route):
            with suppress(FileExistsError):
                os.mkdir(route)
                undo.made.append(route)
        if named.unlink:
            undo.unlinking.callback(_remove_directory, route)
    elif named.unlink:
        layout.remove_afterwards(route, named.destroy_data, undo)
    elif workload.op == "create" and not os.path.lexists(route):
        undo.unlinking.callback(_mark_if_created, route)


def _laid_out(
    workload: Files, named: NamedFiles, context: RunContext, undo: layout.Undo
) -> Iterator[NamedFile]:
    held = Held.of(workload.prepared)
    for block in _as_blocks(workload, named, named.names):
        # Closed at once, since a file that is still open is not really deleted.
        with context.inner() as inner:
            layout.prepare(block.replace(unlink=False, make_folders=False), inner, undo)
        files = (NamedFile(held.entry(path).directory) for path in block.paths)
        if block.unlink:
            pairs = zip(files, find_targets(block), strict=True)
            files = (_judged(file, block, target, context) for file, target in pairs)
        yield from files


def _judged(named: NamedFile, block: Block, target: Target, context: RunContext) -> NamedFile:
    with owned(os.open(target.route, os.O_RDONLY | os.O_NONBLOCK)) as file:
        status = os.fstat(file)
        admit(block, target._replace(route=route_to(file)), context)
    return named._replace(inode=status.st_ino, mtime=status.st_mtime_ns)


def _mark_if_created(route: str) -> None:
    """Afterwards, since marks that the engine set would count against the storage."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with suppress(OSError), owned(os.open(route, flags)) as file:
        if not os.fstat(file).st_size:
            mark_new(file)


@plain_names()
def _remove_directory(route: str) -> None:
    with suppress(FileNotFoundError):
        os.rmdir(route)
