"""Files served by nbdkit through FUSE: of known latency, and which can fail, hang or lose power."""

import os
import random
import socket
import struct
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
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


@contextmanager
def powered(image, *, honest, cache_writes=None, in_order=True, seed=0):
    """`image` behind a volatile cache. Gives the file to use, and a function that cuts its power.

    Unless it is `honest` it ignores flushes. The cache is nbdkit's, which has no limit, unless
    `cache_writes` asks for a SmallCache.
    """
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        raise Unavailable("FUSE is not open to this user")
    with ExitStack() as undo:
        directory = Path(undo.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        disk, served, started = directory / "mount/disk", directory / "socket", directory / "pid"
        disk.parent.mkdir()
        plugin = ["--filter=cache", "file", image, f"cache={'writeback' if honest else 'unsafe'}"]
        if cache_writes:
            cache = SmallCache(image, honest, cache_writes, in_order, random.Random(seed))
            undo.enter_context(cache.serving(directory / "cache"))
            plugin = ["nbd", f"socket={directory / 'cache'}"]
        nbdkit = [find_program("nbdkit"), "-f", "-U", served, "-P", started, *plugin]
        server = undo.enter_context(
            daemon("env", f"TMPDIR={directory}", *nbdkit, ready=started.exists)
        )
        # It aborts when its server dies, which must leave no core file.
        nbdfuse = ["--core=0", find_program("nbdfuse"), "-C", "1", disk, "--unix", served]
        undo.enter_context(daemon("prlimit", *nbdfuse, ready=disk.exists))
        undo.callback(run, "fusermount3", "-u", "-z", disk.parent)

        def cut():
            server.kill()
            server.wait()

        undo.callback(cut)
        yield disk, cut


class SmallCache:
    """An NBD server that holds back its last writes, and loses them when its one client dies.

    An honest one does its worst with those: each is kept, dropped, torn, or turned to noise.
    """

    _READ, _WRITE, _FLUSH = 0, 1, 3
    _REQUEST = struct.Struct(">IHHQQI")

    def __init__(self, image, honest, writes, in_order, chance):
        self._image, self._honest, self._writes = image, honest, writes
        self._in_order, self._chance = in_order, chance
        self._held = []

    @contextmanager
    def serving(self, path):
        with socket.socket(socket.AF_UNIX) as listener, open(self._image, "r+b", 0) as image:
            listener.bind(str(path))
            listener.listen()
            listener.settimeout(30)
            thread = threading.Thread(target=self._serve, args=(listener, image.fileno()))
            thread.start()
            try:
                yield
            finally:
                thread.join()

    def _serve(self, listener, image):
        with listener.accept()[0] as client, client.makefile("rb") as requests:
            can_flush = 5
            greeting = 0x420281861253, os.fstat(image).st_size, can_flush
            client.sendall(b"NBDMAGIC" + struct.pack(">QQI124x", *greeting))
            with suppress(ConnectionError, struct.error):
                while True:
                    request = self._REQUEST.unpack(requests.read(self._REQUEST.size))
                    _, _, kind, handle, offset, size = request
                    data = requests.read(size) if kind == self._WRITE else b""
                    reply = self._perform(image, kind, offset, size, data)
                    client.sendall(struct.pack(">IIQ", 0x67446698, 0, handle) + reply)
        for offset, data in self._held if self._honest else ():
            edge = self._chance.randrange(len(data) + 1)
            left = self._chance.choice([data, b"", data[:edge], self._chance.randbytes(len(data))])
            os.pwrite(image, left, offset)

    def _perform(self, image, kind, offset, size, data):
        if kind == self._READ:
            self._write_back(image, lambda at, held: at < offset + size and offset < at + len(held))
            return os.pread(image, size, offset)
        if kind == self._WRITE:
            self._held.append((offset, data))
            if len(self._held) > self._writes:
                at, held = self._held.pop(
                    0 if self._in_order else self._chance.randrange(self._writes)
                )
                os.pwrite(image, held, at)
        elif kind == self._FLUSH and self._honest:
            self._write_back(image, lambda *_: True)
        return b""

    def _write_back(self, image, is_wanted):
        for at, held in [each for each in self._held if is_wanted(*each)]:
            os.pwrite(image, held, at)
            self._held.remove((at, held))
