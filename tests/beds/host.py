"""What the beds ask of the machine: programs, root, directories and child processes."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

MiB = 1 << 20
ROOT = Path(__file__).resolve().parents[2]
VENV_BIN = Path(sys.executable).parent


class Unavailable(Exception):
    """This machine or user can't have the bed. A test that meets this skips, or fails in CI."""


def find_program(name):
    search = f"{VENV_BIN}:{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
    path = shutil.which(name, path=search)
    if path is None:
        raise Unavailable(f"{name} is not installed: run scripts/setup (--full for the slow tests)")
    return path


def need_root(purpose):
    if os.geteuid() != 0:
        raise Unavailable(f"{purpose} needs root")


def unique_name():
    return f"storbench-{os.getpid()}-{secrets.token_hex(4)}"


def run(program, *args, **options):
    """Run a program to its end and return its output; a failure carries its message."""
    command = [str(part) for part in (find_program(program), *args)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(command)}: {done.stderr.strip()}")
    return done.stdout.strip()


def wait_until(condition, what, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.01)


@contextmanager
def disk_directory():
    """A fresh directory on the checkout's disk, since /tmp is often in memory."""
    parent = ROOT / "build" / "scratch"
    parent.mkdir(parents=True, exist_ok=True)
    if run("stat", "--file-system", "--format=%T", parent) in ("tmpfs", "ramfs"):
        raise Unavailable(f"{parent} is in memory: put the checkout on a disk")
    with tempfile.TemporaryDirectory(dir=parent) as directory:
        yield Path(directory)


@contextmanager
def daemon(program, *args, ready):
    """Keep a server running, from when `ready()` holds until the block ends or we are killed."""
    command = [find_program("setpriv"), "--pdeathsig", "TERM", find_program(program), *args]
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
        try:
            wait_until(lambda: server.poll() is not None or ready(), f"{program} to start")
            if server.returncode is not None:
                log.seek(0)
                raise RuntimeError(f"{program} did not start: {log.read().strip()}")
            yield server
        finally:
            stop_group(server)


def stop_group(leader):
    leader.terminate()
    try:
        leader.wait(10)
    except subprocess.TimeoutExpired:
        os.killpg(leader.pid, signal.SIGKILL)
        leader.wait()


def write_random(file, size):
    """Real data, since storbench rightly distrusts a device that reads as zeros."""
    generator = np.random.SFC64()
    for offset in range(0, size, MiB):
        file.write(generator.random_raw(MiB // 8).tobytes()[: size - offset])
    file.flush()
