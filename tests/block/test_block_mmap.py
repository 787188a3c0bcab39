"""The engine that copies to and from mapped files."""

import os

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
