"""A directory seen through FUSE, whose calls can be slowed, failed or held. Run, it serves one."""

import errno
import json
import os
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

STAT_FIELDS = ("st_mode", "st_nlink", "st_uid", "st_gid", "st_size")
STATFS_FIELDS = ("f_bsize", "f_frsize", "f_blocks", "f_bavail", "f_files", "f_ffree", "f_favail")


class FuseMount(os.PathLike):
    """Like sshfs, it keeps its locks to itself. `backing` has the same files."""

    def __init__(self, directory, backing):
        self.path, self.backing, self._faults = directory / "mount", backing, directory / "faults"

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    @contextmanager
    def faults(self, **by_call):
        """Meanwhile, each such call takes that many seconds more, "hangs", or gives that errno."""
        self._faults.with_suffix(".new").write_text(json.dumps(by_call))
        self._faults.with_suffix(".new").rename(self._faults)
        try:
            yield
        finally:
            self._faults.unlink()


@contextmanager
def fuse_mount(backing=None):
    """Two mounts with one `backing` stand for two hosts."""
    from beds.host import Unavailable, daemon, run

    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        raise Unavailable("FUSE is not open to this user")
    with ExitStack() as undo:
        directory = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="storbench-fuse-")))
        mount = FuseMount(directory, backing or directory / "backing")
        mount.path.mkdir()
        mount.backing.mkdir(exist_ok=True)
        arguments = ("-P", __file__, mount.backing, mount.path, directory / "faults")
        undo.enter_context(daemon(sys.executable, *arguments, ready=mount.path.is_mount))
        undo.callback(run, "fusermount3", "-u", "-z", mount.path)
        yield mount


@contextmanager
def bindfs(source, *options):
    """Debian's pass-through. It clears O_DIRECT, so the page cache of `source` answers."""
    from beds.host import daemon, need_root, run

    need_root("bindfs")
    with ExitStack() as undo:
        path = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="storbench-bindfs-")))
        undo.enter_context(daemon("bindfs", "-f", *options, source, path, ready=path.is_mount))
        undo.callback(run, "fusermount3", "-u", "-z", path)
        yield path


class Passthrough:
    use_ns = True

    def __init__(self, backing, faults):
        self._backing, self._faults = backing, Path(faults)

    def _fault(self, call):
        try:
            return json.loads(self._faults.read_text()).get(call, 0)
        except FileNotFoundError:
            return 0

    def _enter(self, call, path):
        """Returns the path in the backing directory. A run's marker meets no fault."""
        while (fault := 0 if path.endswith("README") else self._fault(call)) == "hangs":
            time.sleep(0.02)
        if isinstance(fault, str):
            raise OSError(getattr(errno, fault), fault)
        if fault:
            time.sleep(fault)
        return self._backing + path

    def getattr(self, path, fh=None):
        status = os.lstat(self._enter("getattr", path))
        return {name: getattr(status, name) for name in STAT_FIELDS}

    def statfs(self, path):
        status = os.statvfs(self._backing)
        return {name: getattr(status, name) for name in STATFS_FIELDS}

    def readdir(self, path, fh):
        return [".", "..", *os.listdir(self._enter("readdir", path))]

    def mkdir(self, path, mode):
        os.mkdir(self._enter("mkdir", path), mode)

    def rmdir(self, path):
        os.rmdir(self._enter("rmdir", path))

    def unlink(self, path):
        os.unlink(self._enter("unlink", path))

    def rename(self, old, new):
        os.rename(self._enter("rename", old), self._backing + new)

    def create(self, path, mode, fi=None):
        return os.open(self._enter("create", path), os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)

    def open(self, path, flags):
        return os.open(self._enter("open", path), flags & os.O_ACCMODE)

    def read(self, path, size, offset, fh):
        self._enter("read", path)
        return os.pread(fh, size, offset)

    def write(self, path, data, offset, fh):
        self._enter("write", path)
        return os.pwrite(fh, data, offset)

    def truncate(self, path, length, fh=None):
        os.truncate(self._enter("truncate", path), length)

    def fsync(self, path, datasync, fh):
        self._enter("fsync", path)

    def flush(self, path, fh):
        self._enter("close", path)

    def release(self, path, fh):
        os.close(fh)


if __name__ == "__main__":
    import mfusepy

    backing, mount_point, faults = sys.argv[1:]
    mfusepy.FUSE(Passthrough(backing, faults), mount_point, foreground=True)
