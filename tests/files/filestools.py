"""What the tests of the files workload share."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

import storbench as sb
from beds import loop_device, memory_file_system
from beds.host import VENV_BIN, stop_group, wait_until


def tmpfs(options):
    return memory_file_system("tmpfs", options)


@contextmanager
def ext4():
    """A file system of its own, so that syncing it waits for no one else's data."""
    with loop_device(fill=False) as device, device.mounted() as top:
        (top / "lost+found").rmdir()
        yield top


def own_files(directory):
    """The files that runs have made there."""
    return sorted(Path(directory).glob("storbench-*.files/*/*/*"))


def state_of(top):
    """All that could show a change to anything below."""

    def describe(path):
        status = path.lstat()
        return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    return {path: describe(path) for path in Path(top).rglob("*")}


def messages(result):
    return {finding.code: finding.message for finding in result.findings}


def failure_of(work):
    with pytest.raises(sb.RunFailed) as caught:
        sb.run(work)
    return caught.value.result


@contextmanager
def creating(directory, *flags, until=20):
    """The command, once it has made that many files."""
    flags = flags or ("--op=create", "--duration=60", "--max-rate=500")
    command = [VENV_BIN / "storbench", "files", os.fspath(directory), *flags]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            wait_until(lambda: len(own_files(directory)) >= until, "its files")
            yield process
        finally:
            stop_group(process)
