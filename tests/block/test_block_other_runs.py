"""Runs that share a file, and a file system that has no inodes for one."""

import os
import signal
import subprocess
from contextlib import contextmanager

import pytest
from blocktools import MiB, command, is_fully_written, laid_out, once, running

import storbench as sb
from beds import io_cap, loop_device, memory_file_system


@pytest.fixture
def slow_layout(bed):
    """A file, the process that is laying it out, and the cap that holds that back."""
    device = bed(loop_device(192 * MiB, fill=False))
    path = bed(device.mounted()) / "file"
    before, cap = device.counters(), bed(io_cap(device, write_bytes=16 * MiB))
    argv = cap.command(*command(path, "--size=128M", "--ops=1"))
    with running(argv, lambda: (device.counters() - before).write_bytes > 2 * MiB) as process:
        yield path, process, cap


def test_a_suspended_lay_out_is_named_and_not_waited_for_without_end(slow_layout):
    path, process, cap = slow_layout
    process.send_signal(signal.SIGSTOP)
    cap.set(write_bytes=None)
    argv = command(path, "--size=128M", "--ops=1", "--timeout=3s")
    done = subprocess.run(argv, capture_output=True, text=True, timeout=30)
    assert done.returncode == 2
    waiting, refusal = done.stderr.splitlines()
    assert f"waiting for another storbench run (process {process.pid})" in waiting
    assert f"(process {process.pid}) is laying out {path}, and has written nothing" in refusal
    process.send_signal(signal.SIGCONT)
    assert process.wait(30) == 0


@pytest.mark.full
def test_a_lay_out_that_makes_progress_is_waited_for(slow_layout):
    path, _, _ = slow_layout
    assert once(path, size="128M", ops=1, timeout=4).ops == 1
    assert is_fully_written(path)


@contextmanager
def other_run(path, *flags):
    """A process that writes to the first half of the file."""
    before = laid_out(path).read_bytes()
    argv = command(path, "--pattern=write", "--size=512k", "--max-rate=200", "--duration=1m")
    with running([*argv, *flags], until=lambda: path.read_bytes() != before) as process:
        yield process.pid


def test_no_run_may_write_what_another_verifies(disk_dir):
    (link := disk_dir / "link").symlink_to(path := disk_dir / "file")
    with other_run(path, "--verify") as pid:
        for options in ({}, {"verify": True}, {"destroy_data": True}, {"offset": "508k"}):
            with pytest.raises(sb.Refused, match=rf"\(process {pid}\) is verifying"):
                once(link, "write", **options)
        assert once(path, "write", offset="512k", verify=True).ops == 128
        assert once(path).ops == 256


def test_no_run_may_verify_what_another_writes(disk_dir):
    written = once(path := disk_dir / "file", "write", size="1M", verify=True)
    with other_run(path) as pid:
        for pattern in ("write", "read"):
            with pytest.raises(sb.Refused, match=rf"\(process {pid}\) is writing"):
                once(path, pattern, verify=True)
        with pytest.raises(sb.Refused, match=rf"\(process {pid}\) is writing"):
            sb.verify(written)
        assert once(path, "write").ops == 256
    assert once(path, "write", verify=True).ops == 256


def test_a_background_run_is_protected_from_its_own_process(disk_dir):
    work = sb.Block(disk_dir / "file", pattern="write", size="1M", layout="none", max_rate=100)
    with sb.start(work.replace(verify=True)) as background:
        for pattern in ("write", "read"):  # the reader would lay the file out
            with pytest.raises(sb.Refused, match="is verifying"):
                once(work.path, pattern, size="1M")
    assert background.result().status == "complete"


def test_verifying_later_says_that_another_job_wrote_since(disk_dir):
    written = once(path := disk_dir / "file", "write", size="1M", verify=True)
    once(path, "write")
    with pytest.raises(sb.RunFailed, match="another storbench job was the last to write"):
        sb.verify(written)


@pytest.fixture
def few_inodes(bed):
    directory = bed(memory_file_system("tmpfs", "nr_inodes=6"))
    yield directory
    assert not os.listdir(directory)


@pytest.mark.parametrize("known_beforehand", [True, False])
def test_out_of_inodes_is_named_and_nothing_stays(few_inodes, monkeypatch, known_beforehand):
    if not known_beforehand:
        monkeypatch.setattr("storbench.local.preflight._check_inodes", lambda _: None)
    job = sb.Block(few_inodes / "f", size="4k", ops=1, direct=False)
    for work in (
        job.replace(files=9),
        job.replace(path=few_inodes, files=9),
        job.replace(path=few_inodes / "a/b/f", files=4, make_folders=True),
        job.replace(path=few_inodes / "a/b/c/d/e/f/g", make_folders=True),
    ):
        with pytest.raises(sb.Refused if known_beforehand else sb.RunFailed, match="inodes"):
            sb.run(work)
        assert not os.listdir(few_inodes)


def test_jobs_that_have_inodes_alone_but_not_together(few_inodes):
    jobs = {n: sb.Block(few_inodes / n, files=3, size="4k", ops=1, direct=False) for n in "ab"}
    with pytest.raises(sb.Refused, match="inodes"):
        sb.run(jobs)


def test_new_files_go_when_their_lay_out_fails(bed, monkeypatch):
    directory = bed(memory_file_system("tmpfs", "size=1m"))
    monkeypatch.setattr("storbench.local.preflight._check_space", lambda _: None)
    with pytest.raises(sb.RunFailed, match="No space left"):
        once(directory / "f", files=3, size="512k", direct=False)
    assert not os.listdir(directory)
