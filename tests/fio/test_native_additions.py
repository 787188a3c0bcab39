"""Native options that exist for the dialects' sake."""

import os
import subprocess
from contextlib import suppress

import pytest

import storbench as sb


def test_layout_only_makes_the_file_and_measures_nothing(disk_dir):
    result = sb.run(sb.Block(disk_dir / "f", size="1M", layout_only=True))
    assert (result.status, result.ops) == ("complete", 0)
    data = (disk_dir / "f").read_bytes()
    assert len(data) == 2**20
    assert bytes(512) not in data


def test_unlink_removes_the_file_after_the_last_stage(disk_dir):
    job = sb.Block(disk_dir / "f", size="1M", passes=1, unlink=True)
    assert sb.run(sb.Plan(job, job)).bytes == 2 * 2**20
    assert not list(disk_dir.iterdir())


def test_unlink_spares_a_foreign_file(disk_dir):
    file = disk_dir / "f"
    file.write_bytes(b"x" * 4096)
    with pytest.raises(sb.Refused, match="would remove it"):
        sb.run(sb.Block(file, passes=1, unlink=True))
    file.unlink()
    with sb.prepare(sb.Block(file, size="1M", unlink=True)):
        file.write_bytes(b"precious")
    assert file.read_bytes() == b"precious"


def test_stop_others_ends_the_stage(disk_dir):
    short = sb.Block(disk_dir / "f", size="1M", passes=1, stop_others=True)
    endless = sb.Block(disk_dir / "f", size="1M", duration="1h", warmup=0, max_rate=100)
    assert sb.run({"short": short, "endless": endless}).status == "complete"


def test_notes_become_findings(disk_dir):
    note = sb.Finding("depth-not-reached", False, "Asked for more.")
    assert note in sb.run(sb.Block(disk_dir, size="1M", passes=1, notes=(note,))).findings


def test_only_the_workers_take_the_priorities(disk_dir):
    def priorities(threads):
        found = []
        for thread in map(str, threads):
            ionice = subprocess.run(["ionice", "-p", thread], capture_output=True, text=True)
            with suppress(ProcessLookupError):  # it helped to set up, and has ended
                found.append((os.getpriority(os.PRIO_PROCESS, int(thread)), ionice.stdout.strip()))
        return found

    (own,), before = priorities([os.getpid()]), set(os.listdir("/proc/self/task"))
    job = sb.Block(
        disk_dir, size="1M", threads=2, engine="sync", max_rate=100, nice=1, io_priority="idle"
    )
    with sb.start(job):
        new = set(os.listdir("/proc/self/task")) - before
        assert priorities(new).count((min(own[0] + 1, 19), "idle")) == 2
    assert priorities([os.getpid()]) == [own]


def test_think_time_follows_each_burst(disk_dir):
    job = sb.Block(disk_dir, size="1M", ops=400, burst=100, think_time="100ms")
    result = sb.run(job)
    assert result.ops == 400
    assert result.seconds >= 0.3
    assert sb.run(job.replace(think_time="1h", duration=1)).ops == 100


@pytest.mark.parametrize(
    ("order", "holds"),
    [
        ("turns", lambda blocks: blocks == [100, 100, 100]),
        ("whole", lambda blocks: blocks == [256, 44, 0]),
        ("random", lambda blocks: blocks != [100, 100, 100] and min(blocks) > 60),
    ],
)
def test_file_order(disk_dir, order, holds):
    options = {"pattern": "write", "size": "1M", "layout": "none", "seed": 1}
    sb.run(sb.Block(disk_dir / "f", files=3, ops=300, file_order=order, **options))
    assert holds([(disk_dir / f"f.{i}").stat().st_size // 4096 for i in range(3)])
