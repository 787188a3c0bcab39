"""A directory of a run's own: making it, and removing it or one that a killed run left."""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from storbench.base.errors import naming
from storbench.base.forks import owned
from storbench.base.threads import in_background
from storbench.block.locks import Lock
from storbench.runner.context import RunContext
from storbench.workloads.files import Files

_NAME = "storbench-{}.files"
_MARKER, _MARK = (
    "README",
    b"storbench made this directory for one run, and removes it afterwards.\n",
)
_NUMBERED = re.compile(r"\d+(\.r)?")  # every name that the engine makes
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC
_REMOVERS = 8  # threads, since each unlink on a network file system waits for the server


def make_directory(workload: Files, context: RunContext) -> int:
    """Returns it open. It lasts until `context` closes."""
    # Hosts know each other's directories by name: a shared mount's locks may be local to each.
    run = f"{workload.host.run % 16**4:04x}" if workload.host else ""
    parent = Path(workload.path).absolute()
    _remove_orphans(parent, spare=run)
    path = parent / _NAME.format((run + os.urandom(6).hex())[:12])
    path.mkdir(0o700)
    context.callback(_remove_empty, path)
    directory = context.enter_context(owned(os.open(path, _DIRECTORY)))
    flags = os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC
    with naming(str(path)):
        marker = os.open(_MARKER, flags, 0o600, dir_fd=directory)
        # Closed before it is removed: NFS would keep an open file under another name.
        context.callback(_remove_marker, directory)
        context.enter_context(owned(marker))
        Lock.CREATED.take(marker)
        os.write(marker, _MARK)
    context.callback(_remove_trees, directory, path)
    return directory


def _remove_empty(path: Path) -> None:
    with suppress(FileNotFoundError):
        path.rmdir()


def _remove_marker(directory: int) -> None:
    """It stays with any files that are left, so that the next run tries again."""
    if os.listdir(directory) == [_MARKER]:
        with suppress(FileNotFoundError):
            os.unlink(_MARKER, dir_fd=directory)


def _remove_orphans(parent: Path, spare: str) -> None:
    """Those that are this user's, bear the mark, and are locked by no one."""
    for path in parent.glob(_NAME.format("[0-9a-f]" * 12)):
        if spare and path.match(_NAME.format(f"{spare}*")):
            continue
        # Another run may be removing it too, and what can't go is no reason to refuse this one.
        with suppress(OSError), owned(os.open(path, _DIRECTORY)) as directory:
            if os.fstat(directory).st_uid == os.geteuid() and _is_orphan(directory):
                _remove_trees(directory, path)
                _remove_marker(directory)
                path.rmdir()


def _is_orphan(directory: int) -> bool:
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC
    with owned(os.open(_MARKER, flags, dir_fd=directory)) as marker:
        is_marked = stat.S_ISREG(os.fstat(marker).st_mode) and os.read(marker, 100) == _MARK
        return is_marked and Lock.CREATED.is_held(marker) is False


def _remove_trees(root: int, path: Path) -> None:
    """Follows no link, and leaves whatever has a name that the engine does not give."""
    with naming(str(path)):
        for parent_name in _subdirectories(root):
            with _emptying(root, parent_name) as parent:
                leaves = iter(_subdirectories(parent))
                with ExitStack() as helpers:
                    with suppress(OSError):  # out of threads, so this one does it all
                        for _ in range(_REMOVERS - 1):
                            helper = in_background(lambda: _remove_leaves(parent, leaves))  # noqa: B023 (waited for)
                            helpers.callback(helper.result)
                    _remove_leaves(parent, leaves)


def _remove_leaves(parent: int, names: Iterator[str]) -> None:
    for name in names:
        with _emptying(parent, name) as leaf:
            # Some file systems skip entries when others go during a listing.
            while _remove_files(leaf):
                pass


def _remove_files(directory: int) -> bool:
    """Says whether there were any."""
    found = False
    with os.scandir(directory) as entries:
        for entry in entries:
            if _is_removable(entry):
                found = True
                with suppress(FileNotFoundError):
                    os.unlink(entry.name, dir_fd=directory)
    return found


def _is_removable(entry: os.DirEntry[str]) -> bool:
    if entry.is_symlink():
        return True
    return bool(_NUMBERED.fullmatch(entry.name)) and not entry.is_dir()


def _subdirectories(directory: int) -> list[str]:
    _remove_files(directory)
    with os.scandir(directory) as entries:
        return [entry.name for entry in entries if entry.name.isdecimal() and entry.is_dir()]


@contextmanager
def _emptying(parent: int, name: str) -> Iterator[int]:
    """Gives the directory open, and removes it afterwards unless someone else's file is in it."""
    with owned(os.open(name, _DIRECTORY, dir_fd=parent)) as directory:
        if os.fstat(directory).st_dev != os.fstat(parent).st_dev:
            raise OSError(errno.EBUSY, "another file system is mounted in it")
        yield directory
    try:
        os.rmdir(name, dir_fd=parent)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.ENOENT):
            raise
