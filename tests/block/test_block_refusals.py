"""Bad input to `storbench block`: one line, status 2, and nothing touched."""

import os
import shlex
import signal
import sys

import pytest
from blocktools import foreign, laid_out, snapshot

from storbench.cli import main

# The arguments, and what the line must name.
BAD = {
    "": "PATH",
    "''": "path",
    "new --patern read": "--pattern",
    "new --pattern randomread": "randread",
    "new --engine aio": "libaio",
    "new --size": "--size",
    "new --size 0": "size",
    "new --size -1": "size",
    "new --size 1.5": "size",
    "new --size 10X": "size",
    "new --size 1k": "block",
    "new --size 900T": "is free",
    "new --size 1e30": "size",
    "new --block-size 0": "--block-size",
    "new --block-size 4kB": "multiple of",
    "new --block-size 2G": "--block-size",
    "new --block-size 4k=0": "--block-size",
    "new --block-size 4k=x": "--block-size",
    "new --block-size 1G --queue-depth 4096": "memory",
    "new --queue-depth 0": "--queue-depth",
    "new --queue-depth 5000": "--queue-depth",
    "new --queue-depth 8 --engine sync": "sync engine",
    "new --threads 0": "threads",
    "new --threads 2.5": "threads",
    "new --threads 8 --size 16k --pattern read": "8 threads",
    "new --duration 0": "duration",
    "new --duration soon": "duration",
    "new --duration nan": "duration",
    "new --offset 100": "offset",
    "new --offset 900P --size 4k": "offset",
    "new --offset-increment 100 --threads 2": "--offset-increment",
    "new --offset-increment 1M --threads 2 --cursor shared": "cursor",
    "new --start-increment 1M": "cursor",
    "new --start-increment 1M --size 1M --threads 2 --cursor independent --pattern read": "--start",
    "new --start-increment 4k --threads 2 --cursor independent": "--start-increment",
    "new --stride 8k": "stride",
    "new --split-cursors": "--split-cursors",
    "new --stride 100 --pattern read": "stride",
    "new --align 100": "align",
    "new --align 4k --pattern read": "random pattern",
    "new --zipf 0": "zipf",
    "new --zones 90": "zones",
    "new --zones 90/10:20/10": "zones",
    "new --zones 50/100": "zones",
    "new --zones 90/10 --zipf 1": "zones",
    "new --read-percent 70": "--read-percent",
    "new --read-percent 101 --pattern rw": "--read-percent",
    "new --fsync 1": "syncs",
    "new --fsync 1 --fdatasync 1 --pattern write": "fdatasync",
    "new --data 0xabc --pattern write": "hex",
    "new --data zeros --compress-percent 50 --pattern write": "--compress-percent",
    "new --total-bytes 100": "--total-bytes",
    "new --rate 10 --max-rate 10": "--max-rate",
    "new --cpus 1023": "CPU 1023",
    "new --cpus 3-1": "cpus",
    "new --files 3 --threads 2 --file-per-thread": "--file-per-thread",
    "new --verify --repeats": "verify",
    "new --verify --no-direct --block-size 4k,1000": "verify",
    "new --accept everything": "finding",
    "new --require fast": "fast",
    "new --repeat 0": "repeat",
    "new --save nowhere/result.json": "nowhere",
    "new ./new": "2 times",
    "new other --files 2": "files",
    "ours --offset 2M": "offset",
    "ours --offset 900P --size 4k": "offset",
    "precious --pattern write": "--destroy-data",
    "precious --size 2M": "--destroy-data",
    "new precious --pattern write --size 1M": "precious",
    "precious/file": "precious/file",
    "nowhere/file": "directory",
    "nowhere/": "directory",
    "dangling": "link",
    "circle": "circle",
    "pipe": "not a file",
    "x" * 300: "too long",
    "'nowhere/two\nlines'": "directory",
}


@pytest.fixture
def directory(disk_dir, monkeypatch):
    monkeypatch.chdir(disk_dir)
    foreign(disk_dir / "precious")
    laid_out(disk_dir / "ours")
    os.symlink("absent", "dangling")
    os.symlink("circle", "circle")
    os.mkfifo("pipe")
    return disk_dir


@pytest.mark.parametrize("arguments", BAD, ids=lambda arguments: arguments[:70])
def test_bad_input_is_one_line(directory, monkeypatch, capfd, arguments):
    before = snapshot(directory)
    monkeypatch.setattr(sys, "argv", ["storbench", "block", "--ops=1", *shlex.split(arguments)])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with pytest.raises(SystemExit) as exited:
        main()
    out, error = capfd.readouterr()
    assert (exited.value.code, out, len(error.splitlines())) == (2, "", 1), error
    assert error.startswith("storbench: ")
    assert BAD[arguments] in error
    assert snapshot(directory) == before


def test_the_real_command_refuses_the_same_way(directory, cli):
    done = cli("block", "precious", "--pattern", "write")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
