"""It destroys nothing that it did not create."""

import fcntl
import os
import shutil
import struct
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from blocktools import (
    BLOCK,
    MiB,
    command,
    foreign,
    is_fully_written,
    kill_while_writing,
    laid_out,
    once,
    patch,
    snapshot,
    without_xattrs,
)

import storbench as sb
from beds import Unavailable
from storbench.local import ownership

CHANGING = [
    {"pattern": "write"},
    {"pattern": "randwrite", "layout": "none"},
    {"pattern": "randrw", "read_percent": 99.9},
    {"pattern": "read", "verify": True},
    {"pattern": "read", "size": "32M"},
    {"pattern": "read", "file_size": "32M", "size": "4k"},
    {"pattern": "read", "offset": "32M", "size": "4k"},
]


def assert_protected(path):
    before = snapshot(path.parent)
    for options in CHANGING:
        with pytest.raises(sb.Refused, match="not created by storbench"):
            once(path, **{"size": "4k", **options})
    assert snapshot(path.parent) == before


@pytest.fixture(params=["xattrs", "no xattrs"])
def xattrs(request, monkeypatch):
    if request.param == "no xattrs":
        without_xattrs(monkeypatch)
    return request.param == "xattrs"


@pytest.mark.parametrize(
    "content",
    [b"x", b"precious", bytes(MiB), b"text\n" * 9999, bytes(MiB) + b"x"],
    ids=["byte", "word", "zeros", "text", "zeros and a byte"],
)
def test_someones_file_is_never_changed(disk_dir, xattrs, content):
    (path := disk_dir / "precious").write_bytes(content)
    assert_protected(path)


def test_someones_file_is_read_without_a_trace(disk_dir):
    path = foreign(disk_dir / "precious", MiB + 100)
    before = snapshot(disk_dir)
    assert once(path, "randread").bytes == once(path, "rw", read_percent=100).bytes == MiB
    assert snapshot(disk_dir) == before


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_to_someones_file_is_no_way_in(disk_dir, link):
    link(foreign(disk_dir / "precious"), disk_dir / "testfile")
    assert_protected(disk_dir / "testfile")


def test_the_holes_of_someones_file_are_not_filled(disk_dir):
    os.truncate(path := foreign(disk_dir / "image"), 2 * MiB)
    before = snapshot(disk_dir)
    with pytest.raises(sb.Refused, match="unwritten"):
        once(path)
    assert "unwritten" in {found.code for found in once(path, accept="unwritten").findings}
    assert snapshot(disk_dir) == before


@pytest.mark.parametrize("options", [{"pattern": "write"}, {"data": "zeros", "pattern": "write"}])
def test_our_file_stays_ours(disk_dir, options):
    path = laid_out(disk_dir / "file")
    once(path, **options)
    assert once(path.rename(disk_dir / "renamed"), "randwrite").ops == 256


@pytest.mark.parametrize(
    "options", [{}, {"verify": True}, {"compress_percent": 100}, {"block_size": 512}]
)
def test_without_xattrs_the_stamps_show_that_a_file_is_ours(disk_dir, monkeypatch, options):
    once(path := disk_dir / "file", "randwrite", size="256k", **options)
    without_xattrs(monkeypatch)
    assert once(path, "write").ops == 64


@pytest.mark.parametrize("block_size", [1023, 2300, 515])
@pytest.mark.parametrize("layout", ["write", "none"])
def test_stamps_survive_unaligned_buffered_writes(disk_dir, monkeypatch, block_size, layout):
    options = {"size": "256k", "block_size": block_size, "direct": False, "layout": layout}
    once(path := disk_dir / "file", "write", **options)
    without_xattrs(monkeypatch)
    assert once(path, "write", size="256k").ops == 64


def copy_over(path):
    subprocess.run(["cp", foreign(path.with_name("precious")), path], check=True)


def copy_keeping_times(path):
    shutil.copy2(foreign(path.with_name("precious")), path)


def copy_zeros_over(path):
    path.write_bytes(bytes(MiB))


def copy_a_note_over(path):
    path.write_text("precious")


def edit_in_place(path):
    patch(path, MiB // 2, b"precious")


def append(path):
    patch(path, MiB, b"precious")


def append_a_letter(path):
    patch(path, MiB, b"p")


@pytest.mark.parametrize(
    "change",
    [
        copy_over,
        copy_keeping_times,
        copy_zeros_over,
        copy_a_note_over,
        edit_in_place,
        append,
        append_a_letter,
    ],
)
def test_our_file_is_theirs_once_they_put_something_in_it(disk_dir, xattrs, change):
    change(path := laid_out(disk_dir / "testfile"))
    assert_protected(path)


def test_after_a_kill_our_file_is_ours_until_it_is_copied_over(disk_dir, xattrs):
    kill_while_writing(path := laid_out(disk_dir / "testfile"))
    for change in (copy_over, copy_zeros_over, copy_a_note_over, edit_in_place, append):
        shutil.copy2(path, twin := disk_dir / "twin")  # with the mark that the kill left
        change(twin)
        assert_protected(twin)
        twin.unlink()
    assert once(path, "write").ops == 256


@pytest.mark.parametrize("layout", ["write", "allocate", "none"])
def test_a_new_file_is_ours_from_the_start(disk_dir, xattrs, layout):
    for path in (disk_dir, disk_dir / "file", disk_dir / "file"):
        assert once(path, "randwrite", size="1M", layout=layout).ops == 256
    assert os.listdir(disk_dir) == ["file"]


def test_another_programs_lock_is_not_taken_for_ours(disk_dir):
    kill_while_writing(path := laid_out(disk_dir / "database"))
    copy_over(path)
    with open(path, "r+b") as database:
        # Not a process's lock, which would be lost when storbench closed the file.
        fcntl.fcntl(database, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0))
        assert_protected(path)
        assert once(path).ops == 256
        with pytest.raises(sb.Refused, match="locked by another program"):
            once(path, size="2M", destroy_data=True)


def test_a_file_swapped_after_preparation_is_judged_again(disk_dir):
    work = sb.Block(path := disk_dir / "testfile", pattern="write", size="1M", passes=1)
    with sb.prepare(work) as ready:
        copy_over(path)
        before = snapshot(disk_dir)
        with pytest.raises(sb.Refused):
            sb.run(ready)
    assert snapshot(disk_dir) == before


def test_one_foreign_file_among_new_ones_stops_all(disk_dir):
    foreign(disk_dir / "f.2")
    before = snapshot(disk_dir)
    with pytest.raises(sb.Refused, match=r"f\.2"):
        once(disk_dir / "f", "write", files=4, size="1M")
    assert snapshot(disk_dir) == before


def test_consent_covers_only_the_stretch_and_only_that_run(disk_dir):
    before = (path := foreign(disk_dir / "precious")).read_bytes()
    once(path, "randwrite", offset=BLOCK, size=2 * BLOCK, destroy_data=True)
    after = path.read_bytes()
    assert (after[:BLOCK], after[3 * BLOCK :]) == (before[:BLOCK], before[3 * BLOCK :])
    assert after != before
    assert_protected(path)


def test_consent_lets_a_short_file_be_extended(disk_dir):
    before = (path := foreign(disk_dir / "short")).read_bytes()
    once(path, size="2M", destroy_data=True)
    assert path.read_bytes()[:MiB] == before
    assert is_fully_written(path)


def test_a_device_is_only_read_without_consent(loop):
    before = Path(loop).read_bytes()
    for options in CHANGING[:4]:
        with pytest.raises(sb.Refused, match="is a device"):
            once(loop, **options)
    with pytest.raises(sb.Refused, match="smaller `size`"):
        once(loop, "write", size="65M", destroy_data=True)
    assert Path(loop).read_bytes() == before


@pytest.mark.parametrize("path", ["/dev/nvme9n9", "/dev", "/dev/disk/by-id/typo", "link/sdz"])
def test_nothing_is_created_under_dev(disk_dir, path):
    """In a mount namespace with an empty /dev of its own."""
    private = ["unshare", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=8m none /dev"
    if subprocess.run([*private, mount], capture_output=True).returncode:
        raise Unavailable("a mount namespace needs root")
    (disk_dir / "link").symlink_to("/dev")
    script = f'{mount} && {{ "$@"; echo "status $?"; ls -A /dev; }}'
    argv = command(path, "--pattern=write", "--size=1M", "--passes=1", "--destroy-data")
    done = subprocess.run([*private, script, "sh", *argv], cwd=disk_dir, capture_output=True)
    assert done.stdout == b"status 2\n"
    assert b"there is no device" in done.stderr


@pytest.mark.parametrize("content", [b"", b"torn"], ids=["created", "written"])
def test_a_file_that_another_run_claims_while_it_is_judged(disk_dir, monkeypatch, content):
    path = disk_dir / "file"
    path.write_bytes(content)
    judge = ownership._find_owner
    with ExitStack() as other_run, path.open("r+b") as theirs, path.open("rb") as ours:

        def slowly(file):
            monkeypatch.setattr(ownership, "_find_owner", judge)
            verdict = judge(file)
            other_run.enter_context(ownership.writing(theirs.fileno()))
            time.sleep(0.15)
            return verdict

        monkeypatch.setattr(ownership, "_find_owner", slowly)
        owner = ownership.owner_of(ours.fileno())
        other_run.close()
    assert owner is ownership.Owner.OURS
