"""Files that are opened, created and closed during the run."""

import os
import re
import subprocess

import pytest
from blocktools import BLOCK, ENGINES, assert_refuses_to_write, command, foreign, once

import storbench as sb
from beds.fuse import fuse_mount
from beds.host import wait_until

CREATING = {"open_files": 1, "create_on_open": True}


def calls_of(directory, peer, *flags):
    """Each worker's opens, closes, syncs and deletes, as "open f.0" and the like."""
    strace = [peer("strace"), "-f", "-qq", "-y", "--seccomp-bpf", "-o", directory / "calls"]
    strace += ["--trace=openat,close,fsync,unlink,unlinkat,pwrite64,statx"]
    subprocess.run([*strace, *command(directory / "f", *flags)], check=True, capture_output=True)
    pattern = r"(?m)^(\d+) +(open|close|fsync|unlink|pwrite|statx)\w*\(.*?[/\"](f(?:\.\d+)?)[\">]"
    calls = re.findall(pattern, (directory / "calls").read_text())
    worker = next(thread for thread, call, _ in calls if call == "pwrite")
    own = (f"{call} {name}" for thread, call, name in calls if thread == worker)
    return [call for call in own if not call.startswith("statx")]


def test_at_most_so_many_are_open_and_each_is_closed_after_its_pass(disk_dir, peer):
    flags = ["--pattern=write", "--engine=sync", "--files=3", "--size=8k", "--passes=1"]
    flags += ["--open-files=2", "--create-on-open", "--fsync-on-close"]
    assert calls_of(disk_dir, peer, *flags) == [
        *("open f.0", "pwrite f.0", "open f.1", "pwrite f.1"),
        *("pwrite f.0", "fsync f.0", "close f.0", "pwrite f.1", "fsync f.1", "close f.1"),
        *("open f.2", "pwrite f.2", "pwrite f.2", "fsync f.2", "close f.2"),
    ]


@pytest.mark.parametrize("opening", [[], ["--open-files=3"]])
@pytest.mark.parametrize("order", ["turns", "random"])
def test_a_burst_of_io_goes_to_one_file(disk_dir, peer, order, opening):
    flags = ["--pattern=write", "--engine=sync", "--files=3", "--size=24k", "--passes=1"]
    flags += ["--layout=none", f"--file-order={order}", "--file-burst=3", *opening]
    files = [call[-1] for call in calls_of(disk_dir, peer, *flags) if call.startswith("pwrite")]
    assert sorted(files) == sorted("012" * 6)
    assert files[0::3] == files[1::3] == files[2::3]
    if order == "turns":
        assert "".join(files[::3]) == "012012"


def test_each_later_pass_has_a_new_file(disk_dir, peer):
    flags = ["--pattern=write", "--engine=sync", "--size=4k", "--passes=2", "--open-files=1"]
    calls = calls_of(disk_dir, peer, *flags, "--create-on-open", "--unlink-each-pass")
    assert calls == ["open f", "pwrite f", "close f", "unlink f", "open f", "pwrite f", "close f"]


@pytest.mark.parametrize("engine", [*ENGINES, "mmap"])
@pytest.mark.parametrize("order", ["turns", "whole", "random"])
def test_every_block_of_every_file_is_written_and_verified(disk_dir, engine, order):
    job = {"files": 7, "file_size": "4k-64k", "open_files": 3, "file_order": order, "verify": True}
    result = sb.run(sb.Block(disk_dir / "f", pattern="randwrite", engine=engine, passes=2, **job))
    sizes = [path.stat().st_size for path in disk_dir.iterdir()]
    assert len(set(sizes)) == 7
    assert all(size % BLOCK == 0 and BLOCK <= size <= 16 * BLOCK for size in sizes)
    assert result.bytes == 2 * sum(sizes) == 2 * sb.verify(result).bytes


def test_opens_and_closes_take_the_runs_time_but_are_no_latency(bed):
    mount = bed(fuse_mount())
    with mount.faults(create=0.01, close=0.01):
        result = once(mount.path / "f", "write", files=10, size="4k", direct=False, **CREATING)
    assert result.ops == 10
    assert result.seconds >= 0.19
    assert result.latency.mean * result.ops < result.seconds - 0.18


def test_created_files_are_ours_afterwards(disk_dir):
    job = {"files": 3, "size": "16k", **CREATING}
    assert once(disk_dir / "f", "write", **job).ops == 12
    assert once(disk_dir / "f", "write", **job, unlink=True).ops == 12
    assert not list(disk_dir.iterdir())


@pytest.mark.parametrize(
    "options", [CREATING, {"open_files": 1}, {**CREATING, "unlink_each_pass": True}]
)
def test_a_file_that_takes_a_name_during_the_run_is_left_alone(disk_dir, options):
    slow = sb.Block(disk_dir / "f", pattern="write", files=3, size="4k", max_rate=20, **options)
    running = sb.start(slow.replace(duration=30))
    wait_until((disk_dir / "f.2").exists, "the last file")
    precious = foreign(disk_dir / "theirs", BLOCK).read_bytes()
    os.replace(disk_dir / "theirs", disk_dir / "f.1")
    with pytest.raises(sb.RunFailed, match=r"f\.1: another file has taken its name"):
        running.result()
    assert (disk_dir / "f.1").read_bytes() == precious
    assert_refuses_to_write(disk_dir / "f.1")


def test_refusals(disk_dir, loop):
    writer = sb.Block(disk_dir / "f", pattern="write", size="4k", passes=1, **CREATING)
    for work, reason in (
        ({"a": writer, "b": writer}, "two jobs would create"),
        (writer.replace(path=disk_dir), "made before the run"),
        (sb.Block(loop, open_files=1), "stays open"),
        (writer.replace(path=foreign(disk_dir / "theirs")), "not created by storbench"),
    ):
        with pytest.raises(sb.Refused, match=reason):
            sb.run(work)
    assert [path.name for path in disk_dir.iterdir()] == ["theirs"]
