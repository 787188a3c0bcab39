"""Programs and commands that a test starts, signals and waits for."""

import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager, suppress

from beds.host import wait_until

# `Loaded` makes the file `loaded` once a load has run for a moment, however busy the machine is.
PRELUDE = """
import contextlib, os, pathlib, signal, sys, threading, time
import storbench as sb
from storbench.base.progress import Progress, Task

def say_loaded():
    pathlib.Path("loaded").touch()

class Loaded(Progress, Task):
    @contextlib.contextmanager
    def task(self, label, total, announce=True):
        yield self if total == 1 else Task()  # a chore counts bytes

    def update(self, done, counts=None):
        if counts and counts.ops:
            say_loaded()

disk = sb.Block("data", size="1M", duration="1h", warmup=0, rate=200)
"""


@contextmanager
def started(directory, *command, **options):
    """In `directory`, which gets a `data/`, in a process group that ends with the block."""
    (directory / "data").mkdir(exist_ok=True)
    with (directory / "said").open("w") as said:
        options = {"stdin": subprocess.DEVNULL, "stdout": said, "stderr": said, **options}
        process = subprocess.Popen(command, cwd=directory, start_new_session=True, **options)
    with process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def script(directory, text, **options):
    (directory / "program.py").write_text(PRELUDE + textwrap.dedent(text))
    return started(directory, sys.executable, "program.py", **options)


def wait_for_file(directory, process, name="loaded"):
    wait_until(lambda: (directory / name).exists() or process.poll() is not None, name, 90)
    assert process.poll() is None, said(directory)


def signal_when_loaded(directory, process, number):
    """Returns the exit status."""
    wait_for_file(directory, process)
    process.send_signal(number)
    return process.wait(60)


def said(directory):
    return (directory / "said").read_text()


def left(directory):
    return os.listdir(directory / "data")


def wait_for_engine(process, directory):
    """For a command, which has no other way to say that its load is on."""

    def reads():
        with open(f"/proc/{process.pid}/io") as counters:
            return int(dict(line.split(":") for line in counters)["read_bytes"])

    wait_until(lambda: left(directory) or process.poll() is not None, "the scratch file", 90)
    before = reads()
    wait_until(lambda: reads() > before + 100 * 4096, "the load", 90)
