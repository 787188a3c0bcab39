"""A file served by nbdkit through FUSE, whose latency is known and which can fail or hang."""

import os
import socket
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from beds.host import MiB, Unavailable, daemon, find_program, run, write_random


class NbdFile(os.PathLike):
    """Takes O_DIRECT, and goes wherever a path does. Its size is fixed and it has no xattrs."""

    def __init__(self, directory):
        self.path = directory / "mount" / "disk"
        self.backing = directory / "backing"  # the same bytes, to check or corrupt from behind
        self.fault_switch = directory / "failing"
        self.pause_socket = directory / "pause"

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    @contextmanager
    def failing(self):
        """Meanwhile, reads and writes fail with the `error` and `error_rate` it was made with."""
        self.fault_switch.touch()
        try:
            yield
        finally:
            self.fault_switch.unlink()

    @contextmanager
    def paused(self):
        """Meanwhile, every I/O hangs; afterwards it completes."""
        self._control(b"p")
        try:
            yield
        finally:
            self._control(b"r")

    def _control(self, letter):
        with socket.socket(socket.AF_UNIX) as control:
            control.connect(str(self.pause_socket))
            control.sendall(letter)
            assert control.recv(1) == letter.upper()


@contextmanager
def nbd_file(size=16 * MiB, *, read_delay=0, write_delay=0, error="EIO", error_rate=1, threads=16):
    """An NbdFile of random bytes that serves at most `threads` I/Os at once.

    Delays are seconds, in whole milliseconds. `error` may also be ENOSPC or EPERM.
    """
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        raise Unavailable("FUSE is not open to this user")
    with ExitStack() as undo:
        directory = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="storbench-nbd-")))
        disk = NbdFile(directory)
        disk.path.parent.mkdir()
        with disk.backing.open("wb") as backing:
            write_random(backing, size)
        nbdkit = [find_program("nbdkit"), "--single", "--exit-with-parent", f"--threads={threads}"]
        nbdkit += ["--filter=pause", "--filter=error", "--filter=delay", "file", disk.backing]
        nbdkit += [f"rdelay={round(read_delay * 1000)}ms", f"wdelay={round(write_delay * 1000)}ms"]
        nbdkit += [f"error={error}", f"error-rate={error_rate}", f"error-file={disk.fault_switch}"]
        nbdkit += [f"pause-control={disk.pause_socket}"]
        nbdfuse = daemon("nbdfuse", disk.path, "--command", *nbdkit, ready=disk.path.exists)
        undo.enter_context(nbdfuse)
        undo.callback(run, "fusermount3", "-u", "-z", disk.path.parent)
        yield disk
