"""The files engine and scratch data on the kernel's NFS 4 client and server."""

import glob
import os
import signal
import subprocess
import sys
import time

import pytest

import storbench as sb
from beds import kernel_stacks as stacks

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def share(guest):
    """The exported directory, and where it is mounted."""
    with stacks.ext4(guest, stacks.DISKS[0]) as exported, stacks.nfs(guest, exported) as mounted:
        guest.sh(f"rmdir {exported}/lost+found")
        yield exported, mounted


@pytest.mark.parametrize("op", ["create", "stat", "read", "list", "rename", "delete"])
def test_each_operation_runs_and_leaves_nothing(guest, share, op):
    exported, mounted = share
    verifies = op in ("create", "read")
    work = sb.Files(mounted, op=op, files=40, files_per_dir=10, threads=2, passes=1, timeout=120)
    result = guest.call(sb.run, work.replace(verify=verifies))
    assert (result.ops, result.errors) == (4 if op == "list" else 40, 0)
    assert result.environment["storage"][0]["file_system"] == "nfs4"
    assert guest.sh(f"ls -A {exported}") == ""


def test_fios_named_files_are_made_and_removed(guest, share):
    exported, mounted = share
    for engine in ("filecreate", "filestat", "filedelete"):
        job = f"--name=a --directory={mounted} --nrfiles=5 --filesize=4k --ioengine={engine}"
        assert guest.call(lambda job=job: sb.run(sb.from_fio(job))).ops == 5
    assert guest.sh(f"ls -A {exported}") == ""


def test_a_live_runs_files_stay_and_a_killed_ones_go(guest, share):
    exported, mounted = share

    def left_before_and_after_a_kill():
        command = [sys.executable, "-m", "storbench", "files", mounted, "--files=5"]
        # In a PID namespace of its own, so that only the server's lock can tell.
        apart = ["unshare", "--pid", "--fork", "--mount-proc"]
        flags = ["--duration=1h", "--max-rate=1", "--timeout=120"]
        brief = sb.Files(mounted, op="create", files=1, timeout=120)
        with subprocess.Popen([*apart, *command, *flags], start_new_session=True) as process:
            while len(glob.glob(f"{exported}/*/0/0/*")) < 5 and process.poll() is None:
                time.sleep(0.2)
            sb.run(brief)
            before = len(glob.glob(f"{exported}/*/0/0/*"))
            os.killpg(process.pid, signal.SIGKILL)
        for _ in range(20):  # until the client has given the lock back
            if sb.run(brief) and not os.listdir(exported):
                break
        return before, os.listdir(exported)

    assert guest.call(left_before_and_after_a_kill) == (5, [])
