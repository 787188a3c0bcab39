"""Copies, appends, empty and adopted files, and files whose file system keeps or tells little."""

import errno
import fcntl
import json
import os
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from blocktools import (
    BLOCK,
    KiB,
    MiB,
    assert_refuses_to_write,
    foreign,
    is_fully_written,
    kill_while_writing,
    laid_out,
    once,
    patch,
    pieces,
    snapshot,
    strip_mark,
    without_xattrs,
)

import storbench as sb
from beds import memory_file_system

STORED = Path(__file__).with_name("stored")
ETCD = "--rw=write --ioengine=sync --fdatasync=1 --size=22m --bs=2300 --name=mytest"


@pytest.fixture(params=["xattrs", "no xattrs", "no xattrs and whole seconds"])
def file_system(request, monkeypatch):
    if request.param != "xattrs":
        without_xattrs(monkeypatch)
    if request.param.endswith("seconds"):
        utime = os.utime
        monkeypatch.setattr(os, "utime", lambda f, ns: utime(f, tuple(t // 10**9 for t in ns)))


def cp(source, *flags):
    subprocess.run(["cp", *flags, source, copy := source.with_name("copy")], check=True)
    return copy


def put_own_data_between_samples(path):
    before = path.stat()
    patch(path, 80 * KiB, os.urandom(128 * KiB))
    subprocess.run(
        ["touch", f"--date=@{before.st_mtime_ns // 10**9}.{before.st_mtime_ns % 10**9:09}", path],
        check=True,
    )


@pytest.mark.parametrize("flags", [[], ["-a"]], ids=["cp", "cp -a"])
def test_a_copy_with_someones_data_in_it_is_theirs(disk_dir, file_system, flags):
    copy = cp(laid_out(disk_dir / "file", 64 * MiB), *flags)
    put_own_data_between_samples(copy)
    assert_refuses_to_write(copy)
    with pytest.raises(sb.Refused, match="would remove"):
        once(copy, ops=1, unlink=True)


def test_so_is_a_file_that_a_kill_left_busy_and_its_copy(disk_dir):
    kill_while_writing(path := laid_out(disk_dir / "file", 64 * MiB))
    put_own_data_between_samples(path)
    assert_refuses_to_write(cp(path, "-a"))
    assert_refuses_to_write(path)


def test_no_mark_means_foreign_where_marks_can_be_kept(disk_dir):
    assert_refuses_to_write(copy := cp(path := laid_out(disk_dir / "file")))
    assert once(copy).bytes == MiB
    strip_mark(path)
    assert_refuses_to_write(path)


def test_a_file_moved_with_its_mark_is_ours(disk_dir):
    assert once(cp(laid_out(disk_dir / "file"), "-a"), "write").bytes == MiB


def slow_writer(path, **options):
    return sb.start(sb.Block(path, pattern="write", size="64k", max_rate=100, **options))


@pytest.mark.parametrize("data", ["random", "0xa5"])
def test_a_file_appended_to_during_a_run_is_theirs(disk_dir, file_system, data):
    with slow_writer(path := laid_out(disk_dir / "file"), data=data):
        patch(path, MiB, b"precious")
        with pytest.raises(sb.Refused, match="not created by storbench"):
            once(path, "write")
    assert_refuses_to_write(path)


def test_so_is_one_that_the_run_was_still_growing(disk_dir, file_system):
    path = disk_dir / "file"
    with sb.start(sb.Block(path, pattern="write", size="1G", layout="none", max_rate=10)):
        patch(path, 8 * MiB, b"precious" * 512)
    assert_refuses_to_write(path)


def test_a_file_left_busy_passes_nothing_on_to_the_next_with_its_inode(disk_dir, monkeypatch):
    without_xattrs(monkeypatch)
    with slow_writer(path := laid_out(disk_dir / "file")):
        patch(path, MiB, b"precious")
    # What a new sparse file with the same inode number would look like.
    os.truncate(path, 0)
    os.truncate(path, MiB)
    assert_refuses_to_write(path)


@pytest.mark.parametrize("size", [MiB // 2, MiB, 2 * MiB])
def test_a_file_copied_over_during_a_run_is_theirs(disk_dir, file_system, size):
    with slow_writer(path := laid_out(disk_dir / "file")):
        foreign(path, size)
    assert_refuses_to_write(path)


@pytest.mark.parametrize("data", ["random", "0xa5"])
def test_a_file_that_our_own_jobs_grow_stays_ours(disk_dir, file_system, data):
    near = sb.Block(path := disk_dir / "file", pattern="write", size="64k", layout="none", passes=1)
    sb.run({"near": near, "far": near.replace(offset="64k", data=data)}, repeat=2)
    with slow_writer(path):
        once(path, size="2M")
    assert once(path, "write").bytes == 2 * MiB


@pytest.mark.parametrize("was_ours", [False, True])
def test_an_empty_file_is_filled_only_by_a_job_that_writes(disk_dir, file_system, was_ours):
    path = laid_out(disk_dir / "t.tmp") if was_ours else disk_dir / "t.tmp"
    path.write_bytes(b"")
    before = snapshot(disk_dir)
    with pytest.raises(sb.Refused, match="has 0 bytes"):
        once(path, "randread", size="64k")
    assert snapshot(disk_dir) == before
    assert once(path, "write", size="64k").ops == once(path, "randwrite").ops == 16
    assert is_fully_written(path)


def test_an_empty_file_that_a_program_has_locked_is_theirs(disk_dir):
    with open(path := disk_dir / "database", "wb") as database:
        fcntl.fcntl(database, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0))
        with pytest.raises(sb.Refused, match="not created by storbench"):
            once(path, "write", size="4k", layout="none")


def test_a_file_of_the_kernel_is_not_taken_for_an_empty_one():
    with pytest.raises(sb.Refused):
        sb.run(sb.Block("/proc/self/comm", pattern="write", size="4k", direct=False))


@pytest.mark.parametrize(
    "command",
    [ETCD, f"{ETCD} --bs=8000", f"{ETCD} --rw=randwrite --overwrite=1", f"{ETCD} --zero_buffers"],
    ids=["etcd", "openshift", "random", "zeros"],
)
def test_a_fio_command_runs_twice_without_xattrs(bed, cli, command):
    directory = bed(memory_file_system("ramfs"))
    for _ in range(2):
        done = cli("fio", f"--directory={directory}", "--accept=cached", *command.split())
        assert done.returncode == 0, done.stderr
    (path,) = directory.iterdir()
    patch(path, 100, b"precious" * 64)
    assert (
        cli("fio", f"--directory={directory}", "--accept=cached", *command.split()).returncode == 2
    )


def test_fios_file_is_ours_once_it_was_given_up(disk_dir, file_system, peer):
    job = ["--name=a", f"--filename={(path := disk_dir / 'file')}", "--size=1M", "--rw=write"]
    subprocess.run([peer("fio"), *job], check=True, capture_output=True)
    assert_refuses_to_write(path)
    once(path, "randwrite", ops=3, destroy_data=True)
    assert once(path, "write").bytes == once(path, "randwrite").bytes == MiB
    patch(path, 0, b"precious")
    assert_refuses_to_write(path)


@pytest.mark.parametrize(
    "options",
    [
        {"pattern": "write", "size": "512k"},
        {"pattern": "write", "offset": "4k"},
        {"pattern": "write", "size": "256k", "threads": 2, "offset_increment": "768k"},
        {"pattern": "write", "layout_only": True},
        {"pattern": "read", "size": "2M"},
    ],
    ids=str,
)
def test_a_file_that_was_not_given_up_whole_stays_theirs(disk_dir, options):
    once(path := foreign(disk_dir / "file"), destroy_data=True, **options)
    assert_refuses_to_write(path)


@pytest.fixture
def no_holes(monkeypatch):
    """lseek as on a file system that does not track holes."""
    lseek = os.lseek

    def generic(file, offset, whence):
        if whence not in (os.SEEK_DATA, os.SEEK_HOLE):
            return lseek(file, offset, whence)
        if offset >= (size := os.fstat(file).st_size):
            raise OSError(errno.ENXIO, "past the end")
        return offset if whence == os.SEEK_DATA else size

    monkeypatch.setattr(os, "lseek", generic)


@pytest.mark.parametrize("layout", ["allocate", "none"])
def test_a_half_written_file_is_finished_where_no_holes_are_reported(
    disk_dir, file_system, no_holes, layout
):
    path = disk_dir / "file"
    written = once(path, "randwrite", size="4M", ops=300, layout=layout, verify=True)
    once(path, size="4M")
    assert is_fully_written(path)
    assert sb.verify(written).ops == 300
    before = snapshot(disk_dir)
    once(path)
    assert snapshot(disk_dir) == before


def test_so_is_the_start_of_a_file_that_was_laid_out_from_an_offset(disk_dir, no_holes):
    once(path := disk_dir / "file", offset="1M", size="1M")
    once(path)
    assert is_fully_written(path)


@pytest.mark.parametrize("layout", ["write", "none"])
def test_zeros_that_a_job_wrote_are_not_taken_for_holes(disk_dir, file_system, layout):
    once(path := disk_dir / "file", "write", size="1M", data="zeros", layout=layout)
    once(path, accept="zeros")
    assert path.read_bytes() == bytes(MiB)


def restored(name, directory):
    """A sample file with the mark that a release gave it."""
    saved = json.loads((STORED / "marks.json").read_text())[name]
    path = shutil.copyfile(STORED / f"{name}.bin", directory / name)
    os.setxattr(path, "user.storbench", saved["mark"].encode())
    os.utime(path, ns=(0, saved["mtime_ns"]))
    return path


@pytest.mark.parametrize("state", ["at rest", "killed", "no xattrs"])
@pytest.mark.parametrize("name", ["plain", "verifiable", "second"])
def test_stored_files_are_recognised_reused_and_verified(disk_dir, monkeypatch, name, state):
    path = restored(name, disk_dir)
    if state == "killed":
        os.setxattr(path, "user.storbench", b"busy")
    if state == "no xattrs":
        without_xattrs(monkeypatch)
    before, data = snapshot(disk_dir), path.read_bytes()
    assert once(path).ops == 4
    assert snapshot(disk_dir) == before
    assert once(path, size="32k").ops == 8
    assert path.read_bytes().startswith(data)
    if name != "plain":
        assert sb.verify(sb.load(STORED / f"{name}.json"), path).ops == 4
    assert once(path, "write").ops == 8


def test_what_killed_runs_of_a_release_left_is_removed(disk_dir):
    shutil.copytree(STORED / "killed", disk_dir, dirs_exist_ok=True)
    (scratch,) = disk_dir.glob("*.scratch")
    os.setxattr(scratch, "user.storbench", b"4000 0 2b2010 0 4000 1 0")
    once(disk_dir, size="4k")
    assert os.listdir(disk_dir) == []


def test_a_stored_file_is_theirs_once_changed(disk_dir):
    patch(path := restored("plain", disk_dir), 100, b"precious")
    assert_refuses_to_write(path)


def test_a_stored_half_written_file_is_finished(disk_dir, no_holes):
    os.truncate(path := restored("plain", disk_dir), 16 * BLOCK)
    os.setxattr(path, "user.storbench", b"%d %d" % (16 * BLOCK, path.stat().st_mtime_ns))
    once(path)
    assert is_fully_written(path)
    assert pieces(path.read_bytes())[:4] == pieces((STORED / "plain.bin").read_bytes())
