"""Scratch data, a file or a tree, that lasts for one run: its name, its lock and its removal.

Its name tells the machine that made it which process did, and that process holds a lock on the
file, or on the tree's marker. What a killed run left is removed once either shows that it is dead.
"""

import errno
import os
import re
import stat
import threading
import zlib
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from typing import NamedTuple

from storbench.base.errors import naming
from storbench.base.forks import owned
from storbench.base.threads import in_background
from storbench.linux.locks import Lock
from storbench.linux.mounts import IN_MEMORY, NFS, mount_id
from storbench.linux.process import boot_id, open_files
from storbench.linux.storage import Storage, storage_of
from storbench.local.held import plain_names, route_to
from storbench.local.ownership import Owner, mark_new, owner_of
from storbench.runner.context import SLICE, RunContext

OWN_MODE = 0o700  # marks the files engine's files, since users' data is seldom executable


class ScratchKind(NamedTuple):
    suffix: str
    entries: re.Pattern[str] | None = None  # every name that a tree can hold
    mode: int = 0o600  # of a tree's marker


FILE = ScratchKind(".scratch")
FILES = ScratchKind(".files", re.compile(r"[0-9]+(\.r)?"), OWN_MODE)
DATASET = ScratchKind("", re.compile(r"dataset|copy|\.storbench-[0-9]+\.part"))
_KINDS = {kind.suffix: kind for kind in (FILE, FILES, DATASET)}
OWN_NAME = re.compile(r"storbench-(?P<number>[0-9a-f]{12})(?P<suffix>\.scratch|\.files|)")
EVIDENCE = ".durability"  # a scratch file that is renamed to end so is no longer one, and stays

_MARKER = "README"
_MARK = b"storbench made this directory for one run, and removes it afterwards.\n"
_PID_SHIFT = 26  # of 48 bits, since a process id has 22
_FIRST_NUMBERS = 16  # that are taken for a process's own; chance gives one in 4 million
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_EXISTING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_NEW = os.O_RDWR | os.O_CREAT | os.O_EXCL
_REMOVERS = 16  # threads, where each unlink waits for a server
# A mount, a stranger's file, or a change meanwhile. The tree then stays, and is named.
_IN_THE_WAY = (errno.EBUSY, errno.ENOTEMPTY, errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


# Making


class _NextNumbers(dict[str, Iterator[int]]):
    """For the names of scratch data, by its directory."""


@plain_names()
def make(kind: ScratchKind, parent: str, context: RunContext) -> tuple[str, int]:
    """Returns its name and descriptor. It lasts as long as `context`, and so must `parent`."""
    first = _first_number(int(os.readlink("/proc/self")))
    for number in context.shared.get(_NextNumbers).setdefault(parent, count(first)):
        name = f"storbench-{number:012x}{kind.suffix}"
        with suppress(FileExistsError):
            if kind.entries:
                os.mkdir(f"{parent}/{name}", 0o700)
            file = os.open(f"{parent}/{name}", _DIRECTORY if kind.entries else _NEW, 0o666)
            break
    opened = context.enter_context(ExitStack())
    opened.enter_context(owned(file))
    context.callback(_remove_name, file, opened, f"{parent}/{name}")
    if kind.entries:
        _mark_tree(kind, file, context)
    else:
        Lock.CREATED.take(file)
        mark_new(file)
    return name, file


def _mark_tree(kind: ScratchKind, root: int, context: RunContext) -> None:
    path = f"{route_to(root)}/{_MARKER}"
    marker = os.open(path, _NEW, kind.mode)
    # Closed before it is removed: NFS would keep an open file under another name.
    context.callback(_remove_marker, root)
    context.enter_context(owned(marker))
    Lock.CREATED.take(marker)
    with naming(path):
        os.write(marker, _MARK)
    context.callback(_Removal(kind, root, marker).run)


def mode_is_kept(root: int) -> bool:
    """Whether the files of this tree can be told from a user's by their mode."""
    return stat.S_IMODE(os.stat(_MARKER, dir_fd=root).st_mode) == OWN_MODE


def _first_number(pid: int) -> int:
    """It looks random to any other machine, boot or user, and with another view of /proc."""
    boot = boot_id().encode()
    digest = zlib.crc32(b"%b %d %d %d" % (boot, os.stat("/proc").st_dev, os.geteuid(), pid))
    return (pid << _PID_SHIFT) + digest % (1 << (_PID_SHIFT - 1))  # leaves room to count up


# Orphans


def remove_orphans(parent: str) -> None:
    """Another run may be removing them too, and what can't go is no reason to refuse this one."""
    for orphan in orphans(parent):
        with suppress(OSError):
            orphan.remove()


def free_space(parent: str) -> int:
    """In bytes, once the orphans have gone."""
    remove_orphans(parent)
    system = os.statvfs(parent)
    return system.f_bavail * system.f_frsize


class Orphan(NamedTuple):
    name: str
    kind: ScratchKind
    route: str
    file: int
    opened: ExitStack

    @plain_names()
    def remove(self) -> None:
        if self.kind.entries:
            with owned(os.open(_MARKER, _EXISTING, dir_fd=self.file)) as marker:
                _Removal(self.kind, self.file, marker).run()
            _remove_marker(self.file)
        elif os.fstat(self.file).st_nlink == 1:
            # Its room is wanted now, and XFS or a killed run's io_uring would free it later.
            with suppress(OSError):
                os.truncate(route_to(self.file), 0)
        _remove_name(self.file, self.opened, self.route)


def orphans(parent: str) -> Iterator[Orphan]:
    """The scratch data of runs that are known to be dead. Each is open until the next is taken."""
    with suppress(OSError), owned(os.open(parent, os.O_RDONLY | os.O_DIRECTORY)) as directory:
        with os.scandir(directory) as entries:
            names = [name for entry in entries if (name := OWN_NAME.fullmatch(entry.name))]
        storage = storage_of(route_to(directory)) if names else Storage(None, [])
        made_here: set[int] = set()
        for name in sorted(names, key=lambda name: name[0]):
            number, kind = int(name["number"], 16), _KINDS[name["suffix"]]
            place = number - _first_number(number >> _PID_SHIFT)
            if place in range(_FIRST_NUMBERS) or number - 1 in made_here:
                made_here.add(number)
            is_alive = _has_open(number >> _PID_SHIFT, name[0]) if number in made_here else None
            if is_alive or (is_alive is None and not _shows_every_lock(storage)):
                continue
            route = f"{route_to(directory)}/{name[0]}"
            with suppress(OSError), ExitStack() as opened:
                file = opened.enter_context(owned(os.open(route, _EXISTING)))
                # A server may map users, so that the owner says nothing there.
                is_own = os.fstat(file).st_uid == os.geteuid() or not _is_local(storage)
                is_here = mount_id(file) == mount_id(directory)
                if is_own and is_here and _is_abandoned(kind, file, is_alive is False):
                    yield Orphan(name[0], kind, route, file, opened)


def _has_open(pid: int, name: str) -> bool | None:
    """That the process exists is not enough, since its id may have passed to another."""
    try:
        return any(name in path for path in open_files(pid))
    except FileNotFoundError:
        return False
    except OSError:
        return None


def _is_abandoned(kind: ScratchKind, file: int, maker_is_dead: bool) -> bool:
    """It is still ours, and no run holds it."""
    with ExitStack() as stack:
        if kind.entries:
            file = stack.enter_context(owned(os.open(_MARKER, _EXISTING, dir_fd=file)))
        status = os.fstat(file)
        if not stat.S_ISREG(status.st_mode):
            return False
        # A run takes the lock before it writes, so the order of these two questions matters.
        has_begun, is_held = bool(status.st_size), Lock.CREATED.is_held(file)
        if is_held or not (maker_is_dead or (has_begun and is_held is False)):
            return False
        return _is_marker(file) if kind.entries else owner_of(file) is not Owner.FOREIGN


def _is_local(storage: Storage) -> bool:
    if storage.file_system in ("gfs2", "ocfs2"):  # on a disk that hosts share
        return False
    return storage.is_countable or storage.file_system in (*IN_MEMORY, "overlay", "zfs")


def _shows_every_lock(storage: Storage) -> bool:
    """FUSE, for one, usually keeps locks to the mount that they were taken through."""
    is_nfs = storage.file_system in NFS
    server_keeps_locks = is_nfs and storage.mount and storage.mount.has("local_lock=none")
    return _is_local(storage) or bool(server_keeps_locks)


# Removal


@plain_names()
def _remove_name(file: int, opened: ExitStack, route: str) -> None:
    """Of a scratch file, or of a tree that has been emptied. `route` is where it was made."""
    status = os.fstat(file)
    if _names(route, status):
        with suppress(OSError):
            opened.close()  # NFS and FUSE would keep an open file under another name
        _unlink(route, status)
        return
    moved = os.readlink(route_to(file))
    is_left = bool(status.st_nlink) and not moved.endswith((" (deleted)", EVIDENCE))
    if is_left and stat.S_ISDIR(status.st_mode) and _names(moved, status):
        _unlink(moved, status)
        is_left = False
    if os.path.lexists(route):
        number = errno.EISDIR if os.path.isdir(route) else errno.EEXIST
        own = f"; that is now {moved}" if is_left else ""
        raise OSError(number, f"{os.strerror(number)}, but is not what the run made{own}", route)
    if is_left:  # whoever moved it may want it
        raise OSError(errno.ESTALE, _left("it was moved from where the run made it"), moved)


def _names(route: str, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.lstat(route), status)
    except FileNotFoundError:
        return False


def _unlink(route: str, status: os.stat_result) -> None:
    try:
        (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(route)
    except FileNotFoundError:
        pass
    except OSError as error:
        if error.errno == errno.ENOTEMPTY:
            error.strerror = _left("it is not empty")
        raise


def _left(reason: str) -> str:
    return f"left in place, since {reason}; check what it holds"


def _remove_marker(root: int) -> None:
    """It stays with any files that are left, so that the next run tries again."""
    with _unless_in_the_way():
        if os.listdir(root) != [_MARKER]:
            return
        with owned(os.open(_MARKER, _EXISTING, dir_fd=root)) as marker:
            is_ours = _is_marker(marker)
        if is_ours:
            os.unlink(_MARKER, dir_fd=root)


def _is_marker(file: int) -> bool:
    """It is empty if the volume was full, or the run was killed as it began."""
    return stat.S_ISREG(os.fstat(file).st_mode) and os.read(file, len(_MARK)) in (_MARK, b"")


class _Removal:
    """Empties a tree. It follows no link, crosses no mount, and leaves what the run did not make.

    Threads take one leaf each, since the unlinks in a directory wait for its lock.
    """

    def __init__(self, kind: ScratchKind, root: int, marker: int) -> None:
        self._names, self._root = kind.entries or OWN_NAME, root
        self._checks_mode = stat.S_IMODE(os.fstat(marker).st_mode) == OWN_MODE
        self._mount = mount_id(root)
        # On a local file system, more threads would only wait for the GIL.
        self._helpers = 0 if _is_local(storage_of(route_to(root))) else _REMOVERS
        self._lock = threading.Lock()
        self._progress = threading.Event()
        self._leaves = self._find_leaves()

    @plain_names()
    def run(self) -> None:
        try:
            self._remove_all()
        except OSError as error:
            error.filename = route_to(self._root)  # a bare number would not say what is left
            raise

    def _remove_all(self) -> None:
        helpers: list[Future[None]] = []
        with suppress(OSError):  # out of threads
            for _ in range(self._helpers):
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
            with _unless_in_the_way():
                os.rmdir(name, dir_fd=self._root)

    def _find_leaves(self) -> Iterator[tuple[str, str]]:
        for name in self._subdirectories(self._root):
            leaves = []
            with _unless_in_the_way(), self._opened(self._root, name) as parent:
                leaves = self._subdirectories(parent)
            yield from ((name, leaf) for leaf in leaves)

    def _next_leaf(self) -> tuple[str, str] | None:
        with self._lock:
            return next(self._leaves, None)

    def _remove_leaves(self) -> None:
        for parent_name, name in iter(self._next_leaf, None):
            with _unless_in_the_way(), self._opened(self._root, parent_name) as parent:
                # Some file systems skip entries when others go during a listing.
                while self._remove_files(parent, name):
                    pass
                os.rmdir(name, dir_fd=parent)
            self._progress.set()

    def _remove_files(self, parent: int, name: str) -> bool:
        """Says whether there were any."""
        found = False
        with self._opened(parent, name) as directory, os.scandir(directory) as entries:
            for entry in entries:
                try:
                    if self._is_ours(entry):
                        os.unlink(entry.name, dir_fd=directory)
                        found = True
                except OSError as error:
                    if error.errno not in _IN_THE_WAY:
                        raise
                if not self._progress.is_set():
                    self._progress.set()
        return found

    def _is_ours(self, entry: os.DirEntry[str]) -> bool:
        """A link under one of our names holds no data."""
        if not self._names.fullmatch(entry.name):
            return False
        if not entry.is_file(follow_symlinks=False):
            return entry.is_symlink()
        return not self._checks_mode or stat.S_IMODE(entry.stat().st_mode) == OWN_MODE

    def _subdirectories(self, directory: int) -> list[str]:
        self._remove_files(directory, ".")
        with os.scandir(directory) as entries:
            return [
                entry.name
                for entry in entries
                if self._names.fullmatch(entry.name) and entry.is_dir(follow_symlinks=False)
            ]

    @contextmanager
    def _opened(self, parent: int, name: str) -> Iterator[int]:
        with owned(os.open(name, _DIRECTORY, dir_fd=parent)) as directory:
            if mount_id(directory) != self._mount:
                raise OSError(errno.EBUSY, "something is mounted in it")
            yield directory


@contextmanager
def _unless_in_the_way() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _IN_THE_WAY:
            raise
