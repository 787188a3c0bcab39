"""What a files job says about caches and room, and what it refuses."""

import os

import pytest
from filestools import messages, own_files

import storbench as sb


def found(directory, **options):
    return messages(sb.run(sb.Files(directory, **{"files": 50, "passes": 1, **options})))


@pytest.mark.parametrize("options", [{}, {"direct": True, "drop_cache": False}])
def test_reads_reach_the_device(options, volume):
    result = sb.run(sb.Files(volume, files=50, passes=2, **options))
    assert result.details["reached_device"] == {"read": 1.0}
    assert not messages(result).keys() & {"buffered", "cached", "reread"}


def test_the_page_cache_answers_unless_it_is_dropped(volume):
    said = found(volume, drop_cache=False, passes=4)
    assert "only 0% of the reads" in said["buffered"]
    assert "read 4 times" in said["reread"]


@pytest.mark.parametrize(
    ("options", "is_buffered"),
    [
        ({}, True),
        ({"fsync": True}, False),
        ({"direct": True}, False),
        ({"direct": True, "file_size": 5000}, True),
        ({"file_size": 0}, False),
    ],
)
def test_creates_that_end_in_the_page_cache(options, is_buffered, volume):
    assert ("buffered" in found(volume, op="create", files=5, **options)) == is_buffered


def test_syncs_on_tmpfs_pass_no_gate(memory):
    result = sb.run(sb.Files(memory, op="create", files=5, fsync=True))
    assert result.with_limits("iops >= 1").verdict == "invalid"
    assert "cached" in messages(result)
    assert "tmpfs" in found(memory)["buffered"]


@pytest.mark.parametrize("op", ["stat", "list"])
def test_the_dentry_cache_answers_on_a_local_disk(op, volume):
    assert f"answered each {op}" in found(volume, op=op)["dentry-cached"]


def test_on_fuse_it_answers_only_if_allowed(fuse):
    with sb.prepare(sb.Files(fuse, op="stat", files=2, ops=20)) as ready:
        with fuse.faults(getattr=0.001):
            assert "dentry-cached" not in messages(sb.run(ready))
        assert "dentry-cached" in messages(sb.run(ready.replace(drop_cache=False, ops=2000)))


def test_on_fuse_what_reads_reached_is_unknown(fuse):
    result = sb.run(sb.Files(fuse, files=2, passes=1))
    assert result.details["reached_device"] == {"read": "unknown"}
    assert "buffered" not in messages(result)
    assert "may have answered" in found(fuse, files=2, drop_cache=False)["buffered"]


def test_timed_creates_stop_at_half_of_the_inodes(cramped):
    result = sb.run(sb.Files(cramped, op="create", file_size=0, duration=60))
    assert result.valid
    assert 240 < result.ops <= 250
    assert f"used {result.ops} of the 499 free inodes" in messages(result)["inodes"]
    assert "filled half" in messages(result)["stopped"]


def test_running_out_of_files_is_noted_unless_their_number_was_given(memory):
    work = sb.Files(memory, op="delete", file_size=0, duration=60)
    assert "ran out of files after 10,000" in messages(sb.run(work))["stopped"]
    assert not messages(sb.run(work.replace(files=10))).keys() & {"stopped", "inodes"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"op": "write"}, "op"),
        ({"files": 0}, "files"),
        ({"block_size": 5000}, "multiple of 4k"),
        ({"existing": True, "op": "read=9,delete=1"}, "only reads"),
        ({"existing": True, "op": "create"}, "only reads"),
        ({"existing": True, "op": "rename"}, "only reads"),
        ({"existing": True, "verify": True}, "as they are"),
        ({"fsync": True}, "only to creates"),
        ({"op": "stat", "verify": True}, "only to creates and reads"),
        ({"file_size": 0, "total_bytes": 1}, "never reach"),
        ({"op": "create=1,rename=1", "verify": True}, "renamed"),
        ({"op": "delete", "passes": 2}, "once"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, words):
    with pytest.raises(sb.Refused, match=words):
        sb.Files("anywhere", **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"files": 600, "file_size": 0}, "inodes"),
        ({"files": 300, "file_size": 0, "files_per_dir": 1}, "inodes"),
        ({"files": 300, "file_size": 0, "op": "read=1,delete=1"}, "inodes"),
        ({"files": 5, "file_size": "1M", "op": "create"}, "need 5 MiB"),
        ({"files": 2, "threads": 3, "op": "delete"}, "can't share"),
        ({"existing": True}, "holds no regular file"),
    ],
)
def test_a_run_that_cannot_work_there_touches_nothing(options, words, cramped):
    before = cramped.stat().st_mtime_ns
    with pytest.raises(sb.Refused, match=words):
        sb.run(sb.Files(cramped, **options))
    assert cramped.stat().st_mtime_ns == before


def test_a_missing_directory_is_not_made(memory):
    with pytest.raises(sb.Refused, match="is not a directory"):
        sb.run(sb.Files(memory / "unmounted"))
    assert os.listdir(memory) == []


def test_a_plan_needs_room_for_what_exists_at_once(cramped):
    read = sb.Files(cramped, files=300, passes=1)
    create, stat = read.replace(op="create"), read.replace(op="stat")
    assert sb.run(sb.Plan({"a": create}, {"b": create})).ops == 600
    with sb.prepare({"a": read, "b": stat}):
        assert len(own_files(cramped)) == 300
    for work in ({"a": create, "b": create}, sb.Plan({"a": create}, {"b": stat})):
        with pytest.raises(sb.Refused, match="inodes"):
            sb.run(work)
