"""A run changes nothing but its own directory, and that goes however the run ends."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from filestools import creating, failure_of, own_files, state_of, tmpfs

import storbench as sb
from beds import MiB
from beds.fuse import fuse_mount
from beds.host import wait_until
from beds.trees import awkward_tree

ORPHAN = "storbench-0123456789ab.files"


def brief(directory):
    return sb.Files(directory, op="create", files=3)


def lookalike(top):
    """A user's files with the names that the engine gives."""
    for name in ("0/0/0", "0/0/1", "0/0/1.r", "0/1/2", "1"):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text("precious")
    return top


def orphan(parent):
    """As a killed run of another host leaves it."""
    with sb.prepare(sb.Files(parent, files=3)):
        made = own_files(parent)[0].parents[2]
        left = shutil.copytree(made, parent / "copy")
    return left.rename(parent / ORPHAN)


def test_the_users_files_beside_it_are_untouched(memory):
    before = state_of(lookalike(memory))
    mix = "create=1,stat=1,read=1,list=1,rename=1,delete=1"
    assert sb.run(sb.Files(memory, op=mix, files=20, ops=300)).ops == 300
    assert state_of(memory) == before


def test_existing_reads_each_regular_file_and_changes_nothing(volume, tmp_path):
    files = [path for path in awkward_tree(volume).rglob("*") if path.is_file()]
    files.append(volume / os.fsdecode(b"not utf-8 \xff"))
    files[-1].write_bytes(os.urandom(MiB + 1))
    (volume / "directory link").symlink_to(lookalike(tmp_path))
    (volume / "file link").symlink_to(tmp_path / "1")
    os.mkfifo(volume / "pipe")
    for left_out in ("lost+found", ORPHAN):
        lookalike(volume / left_out)
    for file in files:
        os.utime(file, (1, 2))
    before, work = state_of(volume), sb.Files(volume, existing=True, passes=1, threads=3)

    result = sb.run(work)
    assert (result.ops, result.bytes) == (len(files), sum(file.stat().st_size for file in files))
    assert sb.run(work.replace(op="stat")).ops == len(files)
    assert sb.run(work.replace(op="list")).ops == 5  # with the top
    assert sb.run(work.replace(files=5)).ops == 5
    assert state_of(volume) == before
    assert {file.stat().st_atime for file in files} == {1}


def test_existing_works_on_a_read_only_mount(bed):
    top = lookalike(bed(tmpfs("size=1M")))
    subprocess.run(["mount", "-o", "remount,ro", top], check=True)
    assert sb.run(sb.Files(top, existing=True, passes=1)).ops == 5
    with pytest.raises(sb.Refused, match="can't be written"):
        sb.run(brief(top))


@pytest.mark.parametrize(
    ("op", "level"), [("create", "0"), ("rename", "0/0"), ("delete", "0/0"), ("delete", "")]
)
def test_a_link_put_in_its_tree_leads_nowhere(op, level, memory, tmp_path):
    before = state_of(lookalike(tmp_path))
    running = sb.start(sb.Files(memory, op=op, files=4, passes=1, delay=0.6, max_error_rate=1))
    (top,) = memory.iterdir()
    link = top / level
    if not level:
        top.rename(memory / "moved")
    elif link.exists():
        shutil.rmtree(link)
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(tmp_path / level)
    if level:
        assert running.result().errors == 4
        assert os.listdir(memory) == []
    else:
        with pytest.raises(sb.RunFailed, match=top.name):
            running.result()
    assert state_of(tmp_path) == before


def test_a_strangers_file_in_its_directory_stays_and_is_named(memory):
    running = sb.start(sb.Files(memory, files=5, duration=60, max_rate=10))
    stranger = own_files(memory)[0].with_name("notes.txt")
    stranger.write_text("precious")
    with pytest.raises(sb.RunFailed, match=f"{stranger.parents[2]}: left in place"):
        running.stop()
    assert own_files(memory) == [stranger]


def test_a_full_file_system_fails_the_run_and_is_emptied(cramped):
    running = sb.start(sb.Files(cramped, op="create", files=100, file_size="16k", delay=0.6))
    (cramped / "other").write_bytes(bytes(3 * MiB))
    with pytest.raises(sb.RunFailed, match="no space or inodes are left"):
        running.result()
    assert os.listdir(cramped) == ["other"]


def test_a_failure_while_making_the_files_leaves_nothing(fuse):
    with fuse.faults(write="EIO"):
        assert "making 9 files" in failure_of(sb.Files(fuse, files=9)).reason


def test_what_could_not_be_removed_is_named_and_goes_with_the_next_run(memory):
    with fuse_mount(memory) as mount, mount.faults(unlink="EIO"):
        reason = failure_of(brief(mount)).reason
    (left,) = memory.iterdir()
    assert left.name in reason
    sb.run(brief(memory))
    assert os.listdir(memory) == []


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.full)]
)
def test_a_signal_leaves_a_partial_result_and_no_files(number, memory, tmp_path):
    flags = ("--op=create", "--duration=60", "--max-rate=500", f"--save={tmp_path}/r.json")
    with creating(memory, *flags) as process:
        process.send_signal(number)
        assert process.wait(30) in (130, -signal.SIGINT)
    result = sb.load(tmp_path / "r.json")
    assert (result.status, result.ops >= 19) == ("interrupted", True)
    assert os.listdir(memory) == []


@pytest.mark.full
def test_a_signal_while_making_the_files_leaves_none(fuse):
    with fuse.faults(create=0.01), creating(fuse, "--files=100k") as process:
        process.send_signal(signal.SIGINT)
        process.wait(30)
    assert os.listdir(fuse.backing) == []


@pytest.mark.full
def test_a_slow_removal_is_not_given_up_as_a_hang(fuse):
    with fuse.faults(unlink=0.05), creating(fuse, until=100) as process:
        process.terminate()
        assert "only when its storage answers" not in process.communicate(timeout=120)[1]
    assert os.listdir(fuse.backing) == []


def test_the_next_run_removes_a_killed_runs_files_and_gets_their_room(cramped):
    with creating(cramped, "--files=400", "--duration=60", "--max-rate=10", until=400) as process:
        sb.run(brief(cramped))
        assert len(own_files(cramped)) == 400, "a live run keeps its files"
        process.kill()
        process.wait()
    with pytest.raises(sb.Refused, match="holds no regular file"):
        sb.run(sb.Files(cramped, existing=True))
    assert len(own_files(cramped)) == 400
    assert sb.run(brief(cramped).replace(files=400)).ops == 400
    assert os.listdir(cramped) == []


def test_room_is_still_checked_after_that(cramped):
    orphan(cramped)
    with pytest.raises(sb.Refused, match="inodes"):
        sb.run(brief(cramped).replace(files=600))


def test_a_live_run_is_safe_where_its_lock_does_not_show(fuse):
    with sb.prepare(sb.Files(fuse.backing, files=5, passes=1)) as ready:
        sb.run(brief(fuse))
        assert sb.run(ready).ops == 5


def test_there_only_this_hosts_dead_runs_are_removed(fuse):
    foreign = orphan(fuse.backing)
    sb.run(brief(fuse))
    assert len(own_files(fuse.backing)) == 3
    shutil.rmtree(foreign)
    with creating(fuse) as process:
        process.kill()
        process.wait()
    sb.run(brief(fuse))
    assert os.listdir(fuse.backing) == []


@pytest.mark.parametrize("doubt", ["no marker", "other text", "a link", "other name", "other user"])
def test_a_directory_in_doubt_is_left(doubt, memory):
    left = orphan(memory)
    if doubt == "no marker":
        (left / "README").unlink()
    elif doubt == "other text":
        (left / "README").write_text("mine")
    elif doubt == "a link":
        left.symlink_to(left.rename(memory / "kept"))
    elif doubt == "other name":
        left.rename(memory / "storbench-kept.files")
    elif os.geteuid():
        pytest.skip("giving a file away needs root")
    else:
        os.chown(left, 12345, 12345)
    before = state_of(memory)
    sb.run(brief(memory))
    assert state_of(memory) == before


def test_removing_an_orphan_follows_no_link(memory, tmp_path):
    before, left = state_of(lookalike(tmp_path)), orphan(memory)
    for name, target in {"7": "0", "0/7": "0/0", "0/0/7": "1"}.items():
        (left / name).symlink_to(tmp_path / target)
    sb.run(brief(memory))
    assert (os.listdir(memory), state_of(tmp_path)) == ([], before)


def test_no_descriptor_is_left_open(memory):
    work = sb.Files(memory, op="create=1,read=1,rename=1,delete=1", files=9, ops=99, threads=2)
    sb.run(work)
    before = len(os.listdir("/proc/self/fd"))
    sb.run(work)
    sb.run(sb.Files(lookalike(memory), existing=True, passes=1))
    wait_until(lambda: len(os.listdir("/proc/self/fd")) <= before, "them to close", seconds=5)


MEASURED = """
import json, re, sys, storbench as sb
result = sb.run(sb.Files(sys.argv[1], **json.loads(sys.argv[2])))
print(result.ops, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def ops_and_peak_memory(directory, **options):
    command = [sys.executable, "-c", MEASURED, directory, json.dumps(options)]
    ops, kibibytes = map(int, subprocess.check_output(command).split())
    return ops, kibibytes * 1024


@pytest.mark.full
@pytest.mark.parametrize("op", ["create", "stat", "delete"])
def test_a_million_files_leave_the_directory_as_it_was(op, bed):
    top = lookalike(bed(tmpfs("nr_inodes=1100k,size=64M")))
    before = state_of(top), os.statvfs(top).f_ffree
    ops, peak = ops_and_peak_memory(top, op=op, files="1M", file_size=0, passes=1, threads=2)
    assert ops == 1_000_000
    assert (state_of(top), os.statvfs(top).f_ffree) == before
    assert peak < 100 * MiB


@pytest.mark.full
def test_the_names_of_existing_files_take_no_memory(memory):
    """The runs are of one operation, since a timeline grows with time until it is full."""
    with sb.prepare(sb.Files(memory, files="500k", files_per_dir="250k", file_size=0)):
        (tree,) = memory.iterdir()
        _, few = ops_and_peak_memory(tree, existing=True, ops=1, files=10)
        _, all_of_them = ops_and_peak_memory(tree, existing=True, ops=1)
    assert all_of_them - few < 2 * MiB
