"""A loop device over memory: a real block device that is ours, and that counts every I/O."""

import os
import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from beds.host import MiB, Unavailable, need_root, run, wait_until, write_random

STAT_SECTOR = 512  # whatever the device's own sector size


class Counters(NamedTuple):
    """What the kernel saw. I/Os plus merges is what was submitted."""

    reads: int
    read_merges: int
    read_bytes: int
    writes: int
    write_merges: int
    write_bytes: int
    flushes: int

    def __sub__(self, earlier):
        return Counters(*(now - then for now, then in zip(self, earlier, strict=True)))


class Device(os.PathLike):
    """A loop device or one of its partitions. It goes wherever a path does."""

    def __init__(self, path):
        self.path = Path(path)
        self.sysfs = Path("/sys/class/block", self.path.name)
        self.number = (self.sysfs / "dev").read_text().strip()  # "major:minor"
        self.size = int((self.sysfs / "size").read_text()) * STAT_SECTOR
        self.partitions = []
        self._inherited = self._raw_counters()  # the kernel keeps those of the last user

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def counters(self):
        """Since the device was made; subtract an earlier reading for a stretch."""
        return self._raw_counters() - self._inherited

    def _raw_counters(self):
        stat = [int(field) for field in (self.sysfs / "stat").read_text().split()]
        reads, writes = ((*stat[at : at + 2], stat[at + 2] * STAT_SECTOR) for at in (0, 4))
        return Counters(*reads, *writes, flushes=stat[15])

    @contextmanager
    def mounted(self, file_system="ext4", options="defaults", parent=None):
        """Format the device and yield the directory where it is mounted. XFS needs 300 MiB."""
        # Left lazy, ext4 would go on writing its tables in the middle of a measurement.
        eager = ["-F", "-E", "lazy_itable_init=0,lazy_journal_init=0"]
        run(f"mkfs.{file_system}", "-q", *(["-f"] if file_system == "xfs" else eager), self)
        with ExitStack() as undo:
            directory = Path(tempfile.mkdtemp(prefix="storbench-mount-", dir=parent))
            undo.callback(directory.rmdir)
            run("mount", "-t", file_system, "-o", options, self, directory)
            undo.callback(run, "umount", "--lazy", directory)
            yield directory


@contextmanager
def loop_device(size=64 * MiB, *, fill=True, partitions=0, sector_size=512):
    """A device of random bytes. Without `fill` it reads as zeros and takes memory as written."""
    with open(os.memfd_create("storbench-loop"), "wb") as memory:
        memory.truncate(size)
        if fill:
            write_random(memory, size)
        backing = f"/proc/{os.getpid()}/fd/{memory.fileno()}"
        with loop_over(backing, partitions=partitions, sector_size=sector_size) as device:
            yield device


@contextmanager
def loop_over(backing, *, partitions=0, sector_size=512, direct=False):
    """A device over a file or device of the caller's, such as an nbd_file (with `direct`)."""
    need_root("a loop device")
    if not os.path.exists("/dev/loop-control"):
        raise Unavailable("there are no loop devices here")
    flags = [f"--sector-size={sector_size}", f"--direct-io={'on' if direct else 'off'}"]
    if partitions:
        flags.append("--partscan")
    path = run("losetup", "--find", "--show", *flags, backing)
    with open(path, "rb", buffering=0):
        # Detaching an open device takes effect at its last close, so even a kill frees it.
        run("losetup", "--detach", path)
        parts = partition(path, partitions) if partitions else []
        if shutil.which("udevadm"):
            run("udevadm", "settle")  # udev reads each new device, which would be counted
        device = Device(path)
        device.partitions = [Device(part) for part in parts]
        yield device


def partition(path, count):
    each = (Device(path).size // MiB - 1) // count
    run("sfdisk", "--quiet", "--wipe=always", path, input="label: dos\n" + f",{each}MiB\n" * count)
    run("partx", "--update", path)  # for a kernel that can't read the table itself
    parts = [f"{path}p{number + 1}" for number in range(count)]
    wait_until(lambda: all(map(os.path.exists, parts)), f"the partitions of {path}")
    return parts


@contextmanager
def memory_file_system(kind, options="defaults"):
    """A directory on a fresh tmpfs, or on ramfs, which has no extended attributes."""
    need_root("a mount")
    with tempfile.TemporaryDirectory(prefix="storbench-mount-") as directory:
        run("mount", "-t", kind, "-o", options, "none", directory)
        try:
            yield Path(directory)
        finally:
            run("umount", "--lazy", directory)
