"""storbench under strace, so that a test sees each system call of the sync engine."""

import pickle
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from beds.host import find_program

SERVER = """
import os, pickle, sys, storbench
while sys.stdin.buffer.peek():
    try:
        outcome = storbench.run(pickle.load(sys.stdin.buffer))
    except Exception as error:
        outcome = error
    pickle.dump((os.getpid(), outcome), sys.stdout.buffer)
    sys.stdout.flush()
"""
CALL = re.compile(
    r'^p?(read|write|fsync|fdatasync)(?:64)?\(\d+<(.*?)>(?:, ""\.*, (\d+), (\d+))?\)', re.MULTILINE
)
LIBRARY = re.compile(r"\.so(\.|$)")  # the loader reads these for a thread that imports


class Call(NamedTuple):
    op: str  # read, write, fsync or fdatasync
    file: str  # without its directory
    size: int
    offset: int


class Trace(NamedTuple):
    result: object
    threads: list  # the calls of each worker that made any, in the order that they were started

    @property
    def calls(self):
        return [call for thread in self.threads for call in thread]

    @property
    def offsets(self):
        return [call.offset for call in self.calls]


@contextmanager
def tracer():
    """Yields trace(work), which runs it on the sync engine. One process serves all the runs."""
    with tempfile.TemporaryDirectory(prefix="storbench-trace-") as directory:
        strace = [find_program("strace"), "-ff", "--seccomp-bpf", "-qq", "-y", "-s0"]
        strace += ["--trace=pread64,pwrite64,fsync,fdatasync", "-o", f"{directory}/thread"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([*strace, sys.executable, "-c", SERVER], **pipes) as server:
            yield lambda work: run_traced(server, Path(directory), work)


def run_traced(server, directory, work):
    pickle.dump(work.replace(engine="sync", queue_depth=1), server.stdin)
    server.stdin.flush()
    main, outcome = pickle.load(server.stdout)
    threads = []
    for log in sorted(directory.iterdir(), key=lambda log: int(log.suffix[1:])):
        if log.suffix != f".{main}":
            calls = map(as_call, CALL.findall(log.read_text()))
            threads.append([call for call in calls if not LIBRARY.search(call.file)])
            log.unlink()
    if isinstance(outcome, Exception):
        raise outcome
    # Laying out is asynchronous, and shows only as a thread that syncs.
    return Trace(outcome, [calls for calls in threads if any(call.size for call in calls)])


def as_call(fields):
    op, path, size, offset = fields
    return Call(op, Path(path).name, int(size or 0), int(offset or 0))
