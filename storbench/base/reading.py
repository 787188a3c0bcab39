"""Reading the files that users name, each within a size limit."""

import os
import stat
from collections.abc import Callable

from storbench.base.errors import Refused, naming, refusing_os_errors
from storbench.base.inputs import protect
from storbench.base.units import format_size

CHUNK = 2**20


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
        check_size(size := check_readable(expanded, what).st_size)
        with open(expanded, "rb") as file:
            chunks = [file.read(CHUNK)]
            if check_start:
                limit, what = check_start(chunks[0])
                check_size(size)
            # A pipe has no size to go by, and a file can grow.
            while (size := sum(map(len, chunks))) <= limit and (chunk := file.read(CHUNK)):
                chunks.append(chunk)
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
