"""Every file that a user names is read within a limit, and never waited for."""

import os

import pytest

import storbench as sb
from storbench.base.inputs import read_limited


def test_a_file_is_read_up_to_its_limit_and_no_further(tmp_path):
    (file := tmp_path / "f").write_bytes(content := os.urandom(3 * 2**20))
    assert read_limited(file, len(content), "a sample") == content
    with pytest.raises(sb.Refused, match="over the limit of 3 MiB for a sample"):
        read_limited(file, len(content) - 1, "a sample")


def test_the_shells_pipe_is_read_within_the_limit():
    def piped(limit):
        source, sink = os.pipe()
        os.write(sink, b"12345")
        os.close(sink)
        with open(source):
            return read_limited(f"/dev/fd/{source}", limit, "a sample")

    assert piped(5) == b"12345"
    with pytest.raises(sb.Refused, match="over the limit"):
        piped(4)


def test_what_is_no_file_is_refused_by_its_kind(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    for path, kind in {
        fifo: "a named pipe",
        tmp_path: "a directory",
        "/dev/zero": "a device",
    }.items():
        with pytest.raises(sb.Refused, match=f"is {kind}, not a sample"):
            read_limited(path, 100, "a sample")
