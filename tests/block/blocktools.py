"""What the tests of the block engine share."""

import errno
import os
import subprocess
from contextlib import contextmanager

import pytest

import storbench as sb
from beds.host import VENV_BIN, wait_until

KiB, MiB = 2**10, 2**20
BLOCK = 4 * KiB
ENGINES = ("io_uring", "libaio", "sync")
PATTERNS = ("read", "write", "rw", "randread", "randwrite", "randrw")


def once(path, pattern="read", **options):
    """Run one pass, unless another amount is given."""
    amount = {} if options.keys() & {"ops", "total_bytes", "duration"} else {"passes": 1}
    return sb.run(sb.Block(path, pattern=pattern, **{**amount, **options}))


def laid_out(path, size=MiB):
    with sb.prepare(sb.Block(path, size=size)):
        return path


def foreign(path, size=MiB):
    path.write_bytes(os.urandom(size))
    return path


def pieces(data, size=BLOCK):
    return [data[at : at + size] for at in range(0, len(data), size)]


def changed_blocks(before, after):
    pairs = zip(pieces(before), pieces(after), strict=True)
    return [index for index, (old, new) in enumerate(pairs) if old != new]


def is_fully_written(path):
    return bytes(512) not in pieces(path.read_bytes(), 512)


def snapshot(directory):
    """All that a refusal must leave as it was."""
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns, os.listxattr(path))
        if path.is_file()
        else None
        for path in directory.rglob("*")
    }


def strip_mark(path):
    for name in os.listxattr(path):
        os.removexattr(path, name)


def without_xattrs(monkeypatch):
    """From now on, this process sees no extended attributes."""

    def unsupported(*_, **__):
        raise OSError(errno.EOPNOTSUPP, "no extended attributes")

    monkeypatch.setattr(os, "setxattr", unsupported)
    monkeypatch.setattr(os, "getxattr", unsupported)


def patch(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)
        os.fsync(file.fileno())


def command(*args):
    return [str(word) for word in (VENV_BIN / "storbench", "block", *args)]


@contextmanager
def running(argv, until):
    """The process, once `until()` holds. Leaving kills it without a chance to clean up."""
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(until, "the run to get going")
            assert process.poll() is None
            yield process
        finally:
            process.kill()


def kill_while_writing(path):
    before = path.read_bytes()
    writer = command(path, "--pattern=write", "--max-rate=200", "--duration=1m")
    with running(writer, until=lambda: path.read_bytes() != before):
        pass


def assert_refuses_to_write(path):
    before = path.read_bytes()
    with pytest.raises(sb.Refused, match="not created by storbench"):
        once(path, "write")
    assert path.read_bytes() == before
