"""Every pattern on every engine, against the file's bytes and the kernel's counters."""

import errno
import os
import re
import subprocess
from pathlib import Path

import pytest
from blocktools import BLOCK, ENGINES, PATTERNS, KiB, MiB, changed_blocks, laid_out, once

import storbench as sb
from beds import loop_device
from storbench.local import block_engine


def count(result, op):
    return result[op].ops if op in result else 0


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("engine", ENGINES)
def test_a_pass_changes_as_many_blocks_as_it_reports_writes(disk_dir, engine, pattern):
    path = laid_out(disk_dir / "file")
    before = path.read_bytes()
    result = once(path, pattern, engine=engine, threads=3)
    assert (result.ops, result.bytes, result.errors) == (256, MiB, 0)
    assert result.workload["engine"] == engine
    assert set(result.by_op) == {op for op in ("read", "write") if pattern.endswith((op, "rw"))}
    assert len(changed_blocks(before, path.read_bytes())) == count(result, "write")


@pytest.mark.parametrize("pattern", PATTERNS)
def test_the_null_engine_counts_but_touches_nothing_and_passes_no_gate(disk_dir, pattern):
    result = once(disk_dir / "file", pattern, engine="null", size="1M", threads=3)
    assert (result.ops, result.bytes) == (256, MiB)
    assert not list(disk_dir.iterdir())
    with pytest.raises(AssertionError, match="null engine"):
        result.require("iops > 0")


@pytest.fixture(scope="module")
def device():
    with loop_device(16 * MiB) as made:
        yield made


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("engine", ENGINES)
def test_the_kernel_sees_each_operation_unmerged(device, engine, pattern):
    work = sb.Block(device, pattern=pattern, engine=engine, threads=2, ops=3001, destroy_data=True)
    before = device.counters()
    result = sb.run(work)
    seen = device.counters() - before
    reads, writes = count(result, "read"), count(result, "write")
    assert reads + writes == 3001
    assert (seen.reads + seen.read_merges, seen.writes + seen.write_merges) == (reads, writes)
    assert (seen.read_bytes, seen.write_bytes) == (reads * BLOCK, writes * BLOCK)
    # Random neighbours may meet in one batch, about once in a thousand.
    assert seen.read_merges + seen.write_merges <= (15 if pattern.startswith("rand") else 0)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_timed_run_counts_what_the_kernel_does(device, engine):
    before = device.counters()
    result = once(device, "read", engine=engine, duration=0.2, warmup=0)
    seen = device.counters() - before
    assert seen.reads == result.details["issued"]["read"]["ops"]
    assert 0 <= seen.reads - result.ops <= result.workload["queue_depth"]


def test_a_buffered_job_starts_with_a_cold_cache_unless_told_not_to(device):
    def bytes_read(drop_cache):
        before = device.counters()
        once(device, "randread", size="1M", direct=False, drop_cache=drop_cache)
        return (device.counters() - before).read_bytes

    assert bytes_read(drop_cache=True) == MiB
    assert bytes_read(drop_cache=False) < MiB / 2  # proactive reclaim may evict some pages
    assert bytes_read(drop_cache=True) == MiB


def test_a_cached_read_does_not_keep_a_slow_one_waiting(disk_dir):
    """io_uring posts the completion of a read that missed the cache only when it is asked to."""
    path = laid_out(disk_dir / "file", 16 * MiB)
    options = {"engine": "io_uring", "direct": False, "queue_depth": 2, "warmup": 0}
    result = once(path, "read", block_size="64k", duration=1, **options)
    starved = result.latency.max > 0.9 and result.timeline.ops.all()
    assert not starved


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("option", ["fsync", "fdatasync"])
def test_syncs_reach_the_device_and_stay_out_of_the_total(device, engine, option):
    options = {"engine": engine, "queue_depth": 1, "destroy_data": True, option: 4}
    before = device.counters()
    result = once(device, "randwrite", ops=40, **options)
    assert (result.ops, result["sync"].ops, result["sync"].latency.count) == (40, 10, 10)
    assert (device.counters() - before).flushes == 10


@pytest.mark.parametrize("engine", ENGINES)
def test_large_blocks_on_a_device_of_4k_sectors(bed, engine):
    native = bed(loop_device(8 * MiB, sector_size=4096))
    assert once(native, block_size="2M", engine=engine).bytes == native.counters().read_bytes
    with pytest.raises(sb.Refused, match="multiple of 4,096"):
        once(native, block_size=512, engine=engine)


def open_flags(path):
    links = (link for link in Path("/proc/self/fd").iterdir() if link.resolve() == path)
    infos = (Path("/proc/self/fdinfo", link.name).read_text() for link in links)
    return {int(re.search(r"flags:\s+(\d+)", info)[1], 8) for info in infos}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, os.O_RDONLY | os.O_DIRECT),
        ({"direct": False}, os.O_RDONLY),
        ({"pattern": "write"}, os.O_RDWR | os.O_DIRECT),
        ({"pattern": "write", "write_through": "dsync"}, os.O_RDWR | os.O_DIRECT | os.O_DSYNC),
        ({"pattern": "write", "write_through": "sync", "direct": False}, os.O_RDWR | os.O_SYNC),
    ],
)
def test_the_flags_that_the_file_is_opened_with(disk_dir, options, expected):
    path = laid_out(disk_dir / "file", 64 * KiB)
    with sb.start(sb.Block(path, max_rate=50, **options)):
        found = open_flags(path)
    assert expected in {flags & (os.O_ACCMODE | os.O_DIRECT | os.O_SYNC) for flags in found}
    assert expected & os.O_RDWR or not any(flags & os.O_ACCMODE for flags in found)


@pytest.mark.parametrize("allowed", [ENGINES, ENGINES[1:], ENGINES[2:]])
def test_auto_takes_the_best_engine_that_is_allowed(disk_dir, monkeypatch, allowed):
    monkeypatch.setattr(block_engine, "_probe", lambda name: 0 if name in allowed else errno.EPERM)
    resolved = once(disk_dir, size="64k").workload
    assert resolved["queue_depth"] == (1 if allowed[0] == "sync" else 32)
    assert resolved["engine"] == allowed[0]
    for forbidden in set(ENGINES) - set(allowed):
        with pytest.raises(sb.Refused, match=f"does not allow {forbidden}"):
            once(disk_dir, size="64k", engine=forbidden)


def test_auto_takes_libaio_for_more_than_the_device_can_queue(device):
    slots = int((device.sysfs / "queue/nr_requests").read_text())
    engines = [once(device, ops=9, queue_depth=n).workload["engine"] for n in (slots, slots + 1)]
    assert engines == ["io_uring", "libaio"]


def test_threads_are_pinned_in_turn():
    allowed = os.sched_getaffinity(0)
    cpus = sorted(allowed)[:2]
    earlier = set(os.listdir("/proc/self/task"))
    with sb.start(sb.Block("none", engine="null", threads=4, cpus=cpus, max_rate=50)):
        tasks = set(os.listdir("/proc/self/task")) - earlier
        masks = [os.sched_getaffinity(int(task)) for task in tasks]
    for cpu in cpus:
        assert masks.count({cpu}) >= 4 // len(cpus)
    assert os.sched_getaffinity(0) == allowed


@pytest.mark.parametrize("engine", ENGINES)
def test_max_rate_is_a_ceiling_over_all_threads(device, engine):
    result = once(device, "randread", engine=engine, threads=3, max_rate=1000, ops=300)
    assert result.ops == 300
    assert result.seconds >= 0.29


@pytest.mark.parametrize(
    ("threads", "depth", "batch"), [(1, 64, 4), (2, 32, 2), (1, 256, 8), (8, 64, 2)]
)
def test_batches_shrink_where_they_would_overflow_the_device(
    loop, peer, tmp_path, threads, depth, batch
):
    job = ["--engine=libaio", f"--threads={threads}", f"--queue-depth={depth}", "--ops=1000"]
    strace = [
        peer("strace"),
        "-f",
        "-e",
        "trace=io_submit",
        "-e",
        "raw=all",
        "-o",
        tmp_path / "log",
    ]
    subprocess.run([*strace, peer("storbench"), "block", loop, *job], check=True)
    counts = re.findall(r"io_submit\(\w+, (\w+),", (tmp_path / "log").read_text())
    assert max(int(count, 0) for count in counts) == batch
