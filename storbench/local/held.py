"""The directories that a run holds open from its start, and works relative to.

A path can come to mean something else: a directory is renamed, a link is switched, a volume is
unmounted or mounted over. An open directory can't.
"""

import errno
import os
import stat
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

from storbench.base.forks import owned
from storbench.linux.mounts import find_mount, mount_id
from storbench.linux.process import lift_descriptor_limit
from storbench.workloads.workload import Prepared

_DESCRIPTORS = "/proc/self/fd/"
_NOT_HELD = -1
_counting = threading.Lock()


def route_to(file: int) -> str:
    """A path to an open file or directory, whatever has become of its name."""
    return f"{_DESCRIPTORS}{file}"


def plain_name(route: str) -> str:
    """As the user would find it now."""
    if route.startswith(_DESCRIPTORS):
        file, slash, rest = route.removeprefix(_DESCRIPTORS).partition("/")
        with suppress(OSError):
            return os.path.normpath(os.readlink(_DESCRIPTORS + file) + slash + rest)
    return route


@contextmanager
def plain_names() -> Iterator[None]:
    """Around calls that take routes, so that no error shows one."""
    try:
        yield
    except OSError as error:
        if isinstance(error.filename, str):
            error.filename = plain_name(error.filename)
        raise


def volume_of(status: os.stat_result) -> int:
    """The number of the device that it is, or is on."""
    return status.st_rdev if stat.S_ISBLK(status.st_mode) else status.st_dev


class HeldPath(NamedTuple):
    """Where a path leads. If no directory is held, `name` is the whole path."""

    directory: int
    name: str

    @property
    def route(self) -> str:
        """For any call that takes a path."""
        if self.directory == _NOT_HELD:
            return self.name
        return f"{route_to(self.directory)}/{self.name}"


class _Directory:
    """It stays open until the last step that uses it is over, even a step that hung."""

    def __init__(self, route: str) -> None:
        self._stack = ExitStack()
        try:
            self.file = self._stack.enter_context(
                owned(os.open(route, os.O_RDONLY | os.O_DIRECTORY))
            )
        except PermissionError:  # it may still be searched
            self.file = os.open(route, os.O_PATH | os.O_DIRECTORY)
            self._stack.callback(os.close, self.file)
        self._users, self._process = 1, os.getpid()
        self._mount = mount_id(self.file)
        self._was_listed = self._is_listed()  # in a chroot it may never be

    @property
    def is_open(self) -> bool:
        return bool(self._users) and self._process == os.getpid()

    def acquire(self) -> bool:
        with _counting:
            if self.is_open:
                self._users += 1
            return self.is_open

    def release(self) -> None:
        with _counting:
            self._users -= 1
            is_last = not self._users
        if is_last:
            self._stack.close()

    def was_unmounted(self) -> bool:
        return self._was_listed and not self._is_listed()

    def _is_listed(self) -> bool:
        return bool(find_mount(self._mount).point)


class Held(Prepared):
    """A job's open directories, and the data that was made for it there."""

    def __init__(self) -> None:
        self.data: dict[object, Any] = {}
        self._directories: dict[str, _Directory] = {}
        self._volumes: dict[str, int] = {}
        self._working_directories: dict[tuple[int, int], str] = {}

    @staticmethod
    def of(prepared: Prepared | None) -> "Held":
        return prepared if isinstance(prepared, Held) else Held()

    def extended(self, stack: ExitStack) -> "Held":
        """A copy to add to. It holds what is still open until `stack` closes."""
        lift_descriptor_limit()
        copy = Held()
        for path, directory in self._directories.items():
            if directory.acquire():
                stack.callback(directory.release)
                copy._directories[path] = directory
                if directory.was_unmounted():
                    raise _left_its_volume(path, "its volume was unmounted")
        if copy._directories:
            copy.data, copy._volumes = dict(self.data), dict(self._volumes)
            copy._working_directories = dict(self._working_directories)
        return copy

    @plain_names()
    def hold(self, paths: Iterable[str], stack: ExitStack) -> None:
        """Each path that is a directory, and the nearest directory to each of the others."""
        parents = set()
        for path in paths:
            with suppress(FileNotFoundError):
                status = os.stat(self.locate(path).route)
                volume = volume_of(status)
                if self._volumes.setdefault(self.absolute(path), volume) != volume:
                    raise _left_its_volume(path, "it has come to lead to another volume")
                if stat.S_ISDIR(status.st_mode):
                    self._open(path, stack)
                    continue
            if (parent := path.rstrip("/").rpartition("/")[:2]) not in parents:
                parents.add(parent)
                self.hold_parent(path, stack)

    @plain_names()
    def hold_parent(self, path: str, stack: ExitStack) -> None:
        parent = os.path.dirname(path.rstrip("/")) or ("/" if os.path.isabs(path) else ".")
        try:
            self._open(parent, stack)
        except FileNotFoundError:
            if parent == path:
                raise
            self.hold_parent(parent, stack)

    def _open(self, path: str, stack: ExitStack) -> None:
        if (absolute := self.absolute(path)) not in self._directories:
            self._directories[absolute] = directory = _Directory(self.locate(path).route)
            stack.callback(directory.release)

    def locate(self, path: str) -> HeldPath:
        """From the nearest directory that is held."""
        above = absolute = self.absolute(path) if self._directories else "/"
        while not ((directory := self._directories.get(above)) and directory.is_open):
            if above == "/":
                return HeldPath(_NOT_HELD, path)
            above = above.rpartition("/")[0] or "/"
        return HeldPath(directory.file, absolute[len(above) :].lstrip("/") or ".")

    def entry(self, path: str) -> HeldPath:
        """As a name in its parent, even if it is a directory that is held."""
        parent, _, name = self.absolute(path).rpartition("/")
        parent = parent or "/"
        if parent not in self._directories:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), parent)
        return HeldPath(self._directories[parent].file, name)

    def absolute(self, path: str) -> str:
        """The working directory keeps the name that it had at first. A `..` stays."""
        if not path.startswith("/"):
            status = os.stat(".")
            if (here := (status.st_dev, status.st_ino)) not in self._working_directories:
                self._working_directories[here] = os.getcwd()
            path = f"{self._working_directories[here]}/{path}"
        if "//" not in path and "/." not in path and not path.endswith("/"):
            return path  # the usual case, which comes up many times for each file
        return "/" + "/".join(part for part in path.split("/") if part not in ("", "."))


def holding(prepared: Prepared | None, paths: Iterable[str], stack: ExitStack) -> Held:
    """What was held already, and these paths too, until `stack` closes."""
    held = Held.of(prepared).extended(stack)
    held.hold(paths, stack)
    return held


def _left_its_volume(path: str, how: str) -> OSError:
    return OSError(errno.ESTALE, f"{how} since the run began; put it back, and run again", path)
