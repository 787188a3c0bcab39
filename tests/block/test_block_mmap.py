"""The engine that copies to and from mapped files."""

import os
import signal
import subprocess
import sys

import pytest
from blocktools import MiB, laid_out, once

import storbench as sb


def test_it_writes_what_other_engines_read_and_says_that_it_is_buffered(disk_dir):
    result = once(disk_dir / "data", "randwrite", engine="mmap", size="1M", verify=True)
    assert (result.bytes, result.workload["direct"]) == (MiB, False)
    assert "buffered" in {finding.code for finding in result.findings}
    assert sb.verify(result).bytes == MiB


def test_writes_through_reach_the_device(loop):
    job = {"engine": "mmap", "size": "256k", "destroy_data": True, "write_through": "sync"}
    once(loop, "write", **job)
    assert loop.counters().writes >= 64


def test_a_file_that_shrinks_fails_the_run_and_not_the_process(disk_dir):
    path = laid_out(disk_dir / "data")
    running = sb.start(sb.Block(path, engine="mmap", duration=60))
    os.truncate(path, 0)
    with pytest.raises(sb.RunFailed, match=r"EIO|short read|EINVAL"):
        running.result()


AFTER_ANOTHER_HANDLER = """
import faulthandler, os, signal, sys, time, storbench as sb
job = sb.Block(sys.argv[1], engine="mmap", size="1M")
sb.run(job.replace(ops=1))
faulthandler.enable()
running = sb.start(job.replace(duration=60, warmup=0))
while not (running.latest and running.latest.ops):  # so that the file is mapped
    time.sleep(0.05)
os.truncate(sys.argv[1], 0)
try:
    running.result()
except sb.RunFailed:
    print("failed", flush=True)
signal.raise_signal(signal.SIGBUS)
"""


def test_so_it_does_after_the_program_set_a_handler_which_still_gets_other_bus_errors(disk_dir):
    command = [sys.executable, "-c", AFTER_ANOTHER_HANDLER, disk_dir / "data"]
    done = subprocess.run(command, cwd=disk_dir, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.returncode) == ("failed\n", -signal.SIGBUS)
    assert done.stderr.count("Fatal Python error: Bus error") == 1
