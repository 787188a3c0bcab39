"""Users' input files: reading them within a size limit, and keeping outputs from replacing them.

A workload declares its own. A file that is read, such as a job file, is protected from then on.
"""

import glob
import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from storbench.base.errors import Refused, naming, refusing_os_errors
from storbench.base.units import format_size

Name: TypeAlias = str | os.PathLike[str]

CHUNK = 2**20
_STAT_TIMEOUT = 2.0  # seconds
_SECONDS_PER_STAT = 1e-4

_protected: dict[str, str] = {}  # what each file is, by its real path
_reserved: list[Name] = []
_written: set[str] = set()


class Input(NamedTuple):
    """A file that a job reads or writes, whether or not it exists yet.

    `numbered` adds PATH.0, PATH.1 and so on. A `tree` is the files that a directory already holds.
    """

    path: str
    extent: Literal["file", "numbered", "tree"] = "file"

    def is_named(self, file: str) -> bool:
        if file == self.path:
            return True
        if self.extent != "numbered" or not file.startswith(self.path):
            return False
        return re.fullmatch(r"\.\d+", file.removeprefix(self.path)) is not None


def real_path(path: Name) -> str:
    return os.path.realpath(os.path.expanduser(path))


def is_same_file(status: os.stat_result, file: Name | int) -> bool:
    try:
        return os.path.samestat(status, os.stat(file))
    except (OSError, ValueError):
        return False


def find_same(path: Name, files: Iterable[str]) -> str | None:
    """The first of `files` that is the output `path` under any name, or will be once it exists."""
    real = real_path(path)
    if not os.path.exists(real):
        name = os.path.basename(real)
        alike = (file for file in files if os.path.basename(file) == name or os.path.islink(file))
        return next((file for file in alike if os.path.realpath(file) == real), None)
    status = os.stat(real)
    return next((file for file in files if is_same_file(status, file)), None)


def protect(path: Name, what: str) -> None:
    """No output of this process may replace this file. `what` it is, as in "a job file"."""
    _protected[os.path.realpath(path)] = what


def protected_as(path: Name, updates: str = "") -> str | None:
    """What this file is, if it is protected as anything but `updates`."""
    others = [name for name, what in list(_protected.items()) if what != updates]
    source = find_same(path, others)
    return _protected[source] if source else None


def note_written(path: Name) -> None:
    """An output that this process put in a tree, such as a checkpoint, is no input of that tree."""
    _written.add(real_path(path))


@contextmanager
def reserve(outputs: Iterable[Name]) -> Iterator[None]:
    """These are written later, so a run that would use one of them meanwhile is refused."""
    before = len(_reserved)
    _reserved.extend(outputs)
    try:
        yield
    finally:
        del _reserved[before:]


def check_reserved(inputs: Collection[Input]) -> None:
    for output in _reserved:
        try:
            check_unused(output, inputs)
        except Refused:
            protect(real_path(output), "a file that a job uses")
            raise


def check_unused(path: Name, inputs: Collection[Input]) -> None:
    """Refuse an output that is among these inputs. This calls on storage that may hang."""
    real = real_path(path)
    if find_same(real, (file for each in inputs for file in _files_like(each, real))):
        raise _in_use(path)


def check_unused_afterwards(path: Name, inputs: Collection[Input]) -> None:
    """The same after a run, when a hang of its storage must not cost the result that shows it."""
    from storbench.base.threads import in_background

    names = {os.path.abspath(os.path.expanduser(path)), real_path(path)}
    absolute = (Input(os.path.abspath(each.path), each.extent) for each in inputs)
    if any(each.is_named(name) for each in absolute for name in names):
        raise _in_use(path)
    if inputs and os.path.isfile(real_path(path)):
        checking = in_background(lambda: check_unused(path, inputs))
        with suppress(TimeoutError):
            checking.result(_STAT_TIMEOUT + len(inputs) * _SECONDS_PER_STAT)


def _files_like(given: Input, output: str) -> Iterator[str]:
    """Those of an input's files that could be the output, which is a real path."""
    yield given.path
    if given.extent == "numbered":
        yield from filter(given.is_named, glob.iglob(glob.escape(given.path) + ".[0-9]*"))
        if given.is_named(member := given.path + os.path.splitext(output)[1]):
            yield member  # which may be yet to be made
    elif given.extent == "tree" and os.path.isfile(output) and output not in _written:
        above = {directory for name in _mounted_names(output) for directory in name.parents}
        if any(is_same_file(directory.stat(), given.path) for directory in above):
            yield output
        elif os.stat(output).st_nlink > 1:  # only then is a large tree worth a walk
            for directory, _, names in os.walk(given.path):
                yield from (os.path.join(directory, name) for name in names)


def _mounted_names(file: str) -> list[Path]:
    """A real path, and each other that bind mounts give to the same file."""
    from storbench.linux.mounts import mount_lines, unescape  # not for every start-up

    mounts = [
        (line.device, Path(unescape(line.root)), Path(unescape(line.point)))
        for line in mount_lines()
    ]
    path, status = Path(file), os.stat(file)
    within = {
        (device, root / path.relative_to(point))
        for device, root, point in mounts
        if path.is_relative_to(point)
    }
    names = (
        point / inner.relative_to(root)
        for own_device, inner in within
        for device, root, point in mounts
        if device == own_device and inner.is_relative_to(root)
    )
    return [path, *(name for name in names if is_same_file(status, name))]


def _in_use(path: Name) -> Refused:
    return Refused(f"can't write {path}: the job itself uses that file; give another name")


def read_limited(
    path: str | os.PathLike[str],
    limit: int,
    what: str,
    check_start: Callable[[bytes], tuple[int, str]] | None = None,
    is_input: bool = True,
) -> bytes:
    """The content of a file of at most `limit` bytes. `what` it should be, as in "a baseline".

    `check_start` gets the first MiB, and can refuse the file before the rest is read. It returns
    the `limit` and `what` for a file that starts so. From then on, no output may replace a
    file that `is_input`.
    """

    def check_size(size: int) -> None:
        if size > limit:
            most = format_size(limit)
            raise Refused(f"{path} is over the limit of {most} for {what}; check the path")

    expanded = os.path.expanduser(path)
    with refusing_os_errors(), naming(expanded):
        size = check_readable(expanded, what).st_size
        check_size(size)
        with open(expanded, "rb") as file:
            chunks = [file.read(CHUNK)]
            if check_start:
                limit, what = check_start(chunks[0])
                check_size(size)
            # A pipe has no size to go by, and a file can grow.
            size = len(chunks[0])
            while size <= limit and (chunk := file.read(CHUNK)):
                chunks.append(chunk)
                size += len(chunk)
    check_size(size)
    if is_input:
        protect(expanded, f"{what} that was read as input")
    return b"".join(chunks)


def check_readable(path: str, what: str) -> os.stat_result:
    """Refuse a device or a named pipe without opening it, which could block or act on it.

    The shell's own pipes, as in /dev/stdin and <(command), have no name and end with their writer.
    """
    status, real = os.stat(path), os.path.realpath(path)
    is_shell_pipe = stat.S_ISFIFO(status.st_mode) and not os.path.exists(real)
    if stat.S_ISREG(status.st_mode) or is_shell_pipe or real == os.devnull:
        return status
    kinds = {stat.S_IFDIR: "a directory", stat.S_IFIFO: "a named pipe", stat.S_IFSOCK: "a socket"}
    kind = kinds.get(stat.S_IFMT(status.st_mode), "a device")
    raise Refused(f"{path} is {kind}, not {what}; give a regular file")
