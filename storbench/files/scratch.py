"""A directory of a run's own: making it, and removing it or one that a killed run left."""

import errno
import os
import re
import stat
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path

from storbench.base.errors import naming
from storbench.base.forks import owned
from storbench.base.threads import in_background
from storbench.block.diskstats import IN_MEMORY, Storage, storage_of
from storbench.block.locks import Lock
from storbench.runner.context import SLICE, RunContext

OWN_NAME = re.compile(r"storbench-[0-9a-f]{12}\.files")
_MARKER = "README"
_MARK = "storbench made this directory for one run, and removes it afterwards.\n"
_MARKED = re.compile(re.escape(_MARK) + r"boot (?P<boot>\S+), process (?P<pid>[0-9]+)\n")
_NUMBERED = re.compile(r"[0-9]+(\.r)?")  # every name that the engine makes
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC
_REMOVERS = 16  # threads, where each unlink waits for a server


def make_directory(parent: str, context: RunContext) -> int:
    """Returns it open. It lasts until `context` closes."""
    path = Path(parent).absolute() / f"storbench-{os.urandom(6).hex()}.files"
    threads = _removers(storage_of(parent))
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
        os.write(marker, f"{_MARK}boot {_boot()}, process {os.getpid()}\n".encode())
    context.callback(_remove_trees, directory, path, threads)
    return directory


def _boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _is_local(storage: Storage) -> bool:
    return storage.is_countable or storage.file_system in (*IN_MEMORY, "overlay", "zfs")


def _removers(storage: Storage) -> int:
    """On a local file system, more threads would only wait for the GIL."""
    return 1 if _is_local(storage) else _REMOVERS


def _remove_empty(path: Path) -> None:
    try:
        path.rmdir()
    except FileNotFoundError:
        pass
    except OSError as error:
        if error.errno == errno.ENOTEMPTY:
            error.strerror = "left in place, since it is not empty; check what it holds"
        raise


def _remove_marker(directory: int) -> None:
    """It stays with any files that are left, so that the next run tries again."""
    if os.listdir(directory) == [_MARKER]:
        with suppress(FileNotFoundError):
            os.unlink(_MARKER, dir_fd=directory)


def has_orphans(parent: str) -> bool:
    return any(True for _ in _orphans(parent))


def remove_orphans(parent: str) -> bool:
    """Says whether there were any."""
    found = False
    for path, directory in _orphans(parent):
        found = True
        # Another run may be removing it too, and what can't go is no reason to refuse this one.
        with suppress(OSError):
            _remove_trees(directory, path, _removers(storage_of(parent)))
            _remove_marker(directory)
            path.rmdir()
    return found


def _orphans(parent: str) -> Iterator[tuple[Path, int]]:
    """The directories of runs that are known to be dead, each open."""
    with suppress(OSError), os.scandir(parent) as entries:
        for path in (Path(entry.path) for entry in entries if OWN_NAME.fullmatch(entry.name)):
            with suppress(OSError), owned(os.open(path, _DIRECTORY)) as directory:
                if _is_orphan(directory, storage_of(parent)):
                    yield path, directory


def _is_orphan(directory: int, storage: Storage) -> bool:
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC
    with owned(os.open(_MARKER, flags, dir_fd=directory)) as marker:
        is_file = stat.S_ISREG(os.fstat(marker).st_mode)
        mark = is_file and _MARKED.fullmatch(os.read(marker, 200).decode(errors="replace"))
        is_held = Lock.CREATED.is_held(marker)
    if not mark or is_held:
        return False
    # A server may map users, so that the owner says nothing there.
    if _is_local(storage) and os.fstat(directory).st_uid != os.geteuid():
        return False
    if is_held is False and _shows_every_lock(storage):
        return True
    return mark["boot"] == _boot() and not os.path.exists(f"/proc/{mark['pid']}")


def _shows_every_lock(storage: Storage) -> bool:
    """FUSE, for one, usually keeps locks to the host that took them."""
    is_nfs = storage.file_system in ("nfs", "nfs4")
    return _is_local(storage) or bool(
        is_nfs and storage.mount and storage.mount.has("local_lock=none")
    )


def _remove_trees(root: int, path: Path, threads: int) -> None:
    """Follows no link, and leaves any file with a name that the engine does not give."""
    try:
        _Removal(root).run(threads)
    except OSError as error:
        error.filename = str(path)  # a bare number would not tell the user what is left
        raise


class _Removal:
    """Threads take one leaf each, since the unlinks in a directory wait for its lock."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._lock = threading.Lock()
        self._progress = threading.Event()
        self._leaves = self._find_leaves()

    def run(self, threads: int) -> None:
        helpers: list[Future[None]] = []
        with suppress(OSError):  # out of threads
            for _ in range(threads if threads > 1 else 0):
                helpers.append(in_background(self._remove_leaves))
                helpers[-1].add_done_callback(lambda _: self._progress.set())
        # This thread must wake as files go, and only then: one that stays asleep counts as a hang.
        while not all(helper.done() for helper in helpers):
            self._progress.wait()
            self._progress.clear()
            wait(helpers, SLICE)
        for helper in helpers:
            helper.result()
        self._remove_leaves()
        for name in self._subdirectories(self._root):
            _remove_unless_occupied(self._root, name)

    def _find_leaves(self) -> Iterator[tuple[str, str]]:
        for name in self._subdirectories(self._root):
            with _opened(self._root, name) as parent:
                leaves = self._subdirectories(parent)
            yield from ((name, leaf) for leaf in leaves)

    def _next_leaf(self) -> tuple[str, str] | None:
        with self._lock:
            return next(self._leaves, None)

    def _remove_leaves(self) -> None:
        for parent_name, name in iter(self._next_leaf, None):
            with _opened(self._root, parent_name) as parent:
                # Some file systems skip entries when others go during a listing.
                while self._remove_files(parent, name):
                    pass
                _remove_unless_occupied(parent, name)
            self._progress.set()

    def _remove_files(self, parent: int, name: str) -> bool:
        """Says whether there were any."""
        found = False
        with _opened(parent, name) as directory, os.scandir(directory) as entries:
            for entry in filter(_is_removable, entries):
                try:
                    os.unlink(entry.name, dir_fd=directory)
                except FileNotFoundError:
                    continue
                found = True
                if not self._progress.is_set():
                    self._progress.set()
        return found

    def _subdirectories(self, directory: int) -> list[str]:
        self._remove_files(directory, ".")
        with os.scandir(directory) as entries:
            return [
                entry.name
                for entry in entries
                if _NUMBERED.fullmatch(entry.name) and entry.is_dir(follow_symlinks=False)
            ]


def _is_removable(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() or (bool(_NUMBERED.fullmatch(entry.name)) and not entry.is_dir())


@contextmanager
def _opened(parent: int, name: str) -> Iterator[int]:
    with owned(os.open(name, _DIRECTORY, dir_fd=parent)) as directory:
        if os.fstat(directory).st_dev != os.fstat(parent).st_dev:
            raise OSError(errno.EBUSY, "another file system is mounted in it")
        yield directory


def _remove_unless_occupied(parent: int, name: str) -> None:
    try:
        os.rmdir(name, dir_fd=parent)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.ENOENT):
            raise
