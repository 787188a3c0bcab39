"""Different block jobs at once and in sequence."""

import pytest
from blocktools import BLOCK, MiB, foreign, is_fully_written, snapshot

import storbench as sb


def test_stages_follow_each_other(disk_dir):
    first = sb.Block(path := disk_dir / "file", pattern="write", size="1M", passes=1, data=b"a")
    result = sb.run(sb.Plan(first, first.replace(size="512k", data=b"b", delay=0.05)))
    assert path.read_bytes() == b"b" * (MiB // 2) + b"a" * (MiB // 2)
    assert {name: job.ops for name, job in result.jobs.items()} == {"job1": 256, "job2": 128}
    assert result.ops == 384


def test_jobs_of_a_stage_share_a_device_and_start_together(loop):
    reader = sb.Block(loop, pattern="read", ops=300, max_rate=1000)
    writer = reader.replace(pattern="write", block_size="8k", offset="32M", destroy_data=True)
    result = sb.run({"reader": reader, "writer": writer, "other": writer.replace(offset="48M")})
    starts = [job.started for job in result.jobs.values()]
    assert (max(starts) - min(starts)).total_seconds() < min(
        job.seconds for job in result.jobs.values()
    )
    seen = loop.counters()
    assert (seen.read_bytes, seen.write_bytes) == (300 * BLOCK, 1200 * BLOCK)
    assert (result["read"].bytes, result["write"].bytes) == (seen.read_bytes, seen.write_bytes)


def test_jobs_that_need_different_parts_of_one_new_file(disk_dir):
    small = sb.Block(path := disk_dir / "file", pattern="randwrite", size="1M", passes=1)
    sb.run(sb.Plan({"small": small, "large": small.replace(pattern="read", size="3M")}, small))
    assert path.stat().st_size == 3 * MiB
    assert is_fully_written(path)
    sb.run(small)


def test_a_later_stage_without_a_size_reads_the_file_of_an_earlier_one(disk_dir):
    writer = sb.Block(path := disk_dir / "file", pattern="write", size="1M", passes=1)
    assert sb.run(sb.Plan(writer, sb.Block(path, passes=1))).jobs["job2"].bytes == MiB


def test_a_refusal_in_the_last_stage_comes_before_the_first_has_run(disk_dir):
    first = sb.Block(disk_dir / "new", pattern="write", size="1M", passes=1)
    last = first.replace(path=foreign(disk_dir / "precious"))
    before = snapshot(disk_dir)
    with pytest.raises(sb.Refused, match="precious"):
        sb.run(sb.Plan(first, last))
    assert snapshot(disk_dir) == before
