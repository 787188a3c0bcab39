"""The block engine's other findings, each provoked for real and each seen silent."""

import os
import threading

import pytest
from findings.looking import codes, message

import storbench as sb
from beds import MiB, loop_device, loop_over, nbd_file
from storbench.cluster.merge import Merger, outline
from storbench.linux import counters
from storbench.linux.devices import setting
from storbench.results.result import pool_runs

pytestmark = pytest.mark.alone


def test_errors_past_the_budget(bed):
    disk = bed(nbd_file(error_rate=0.2))

    def run(budget):
        job = sb.Block(disk, ops=500, max_rate=1000, queue_depth=4, max_error_rate=budget)
        with sb.start(job) as running, disk.failing():
            return running.result()

    with pytest.raises(sb.RunFailed) as failure:
        run("1%")
    within = run("60%")
    assert "EIO" in message(failure.value.result, "errors")
    assert within.errors
    assert within.valid


def test_corrupt_data(disk_dir):
    path = disk_dir / "file"
    result = sb.run(sb.Block(path, pattern="write", size="1M", passes=1, verify=True))
    assert "corrupt" not in codes(result) | codes(sb.verify(result))
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), b"damage", 8192 + 100)
    with pytest.raises(sb.RunFailed) as failure:
        sb.verify(result)
    assert "offset 8192" in message(failure.value.result, "corrupt")


@pytest.mark.parametrize("bound", [{"ops": 64}, {"duration": 0.3, "queue_depth": 1}])
def test_zeros(bed, loop, bound):
    blank = bed(loop_device(fill=False))
    result = sb.run(sb.Block(blank, **bound))
    assert "returned only zeros" in message(result, "zeros")
    assert not result.valid
    assert sb.run(sb.Block(blank, accept="zeros", **bound)).valid
    assert set(result.counters) == {"submit_ns"}
    assert "zeros" not in codes(sb.run(sb.Block(loop, **bound)))


@pytest.mark.parametrize(
    "command",
    [
        "block {} --ops 64",
        "block {} --ops 64 --data ramp --pattern randrw --destroy-data",
        "fio --name=job --filename={} --rw=randread --direct=1 --number_ios=64",
    ],
)
def test_a_device_that_was_never_written_passes_no_gate(bed, cli, command):
    blank = bed(loop_device(fill=False))
    done = cli(*command.format(blank).split(), "--require", "iops > 1")
    assert done.returncode == 3
    assert "zeros" in done.stderr


@pytest.mark.parametrize(("blank", "fires"), [(0.25, False), (0.75, True)])
@pytest.mark.parametrize("pattern", ["read", "randread", "randrw"])
@pytest.mark.parametrize("depth", [1, 32])
def test_zeros_goes_by_their_share_in_a_short_run(loop, blank, fires, pattern, depth):
    with open(loop, "r+b") as device:
        device.seek(round((1 - blank) * 2 * MiB))
        device.write(bytes(round(blank * 2 * MiB)))
    job = sb.Block(loop, pattern=pattern, size="2M", passes=1, queue_depth=depth, seed=1)
    assert ("zeros" in codes(sb.run(job.replace(destroy_data=True)))) == fires


def blank_start(device, size):
    with open(device, "r+b") as file:
        file.write(bytes(size))


@pytest.mark.parametrize(("ops", "error"), [(1000, 0), (30_000, 0.05)])
@pytest.mark.parametrize("depth", [1, 128])
def test_the_share_of_zeros_is_recorded(loop, tmp_path, ops, error, depth):
    blank_start(loop, 300 * 4096)
    job = sb.Block(loop, size=1000 * 4096, ops=ops, queue_depth=depth, seed=1)
    sb.run(job).save(tmp_path / "result.json")
    assert sb.load(tmp_path / "result.json").details["zero_reads"] == pytest.approx(0.3, abs=error)


def test_the_share_of_zeros_leaves_out_the_warm_up(loop):
    blank_start(loop, 4096)
    job = sb.Block(loop, pattern="read", queue_depth=1, max_rate=200, warmup=0.2, duration=0.1)
    assert "zero_reads" not in sb.run(job).details


def test_the_share_of_zeros_is_weighted_across_hosts_and_runs(bed, loop):
    blank = sb.run(sb.Block(bed(loop_device(fill=False)), ops=100))
    written = sb.run(sb.Block(loop, ops=300))
    assert "zero_reads" not in written.details
    merger = Merger([outline(blank), outline(written)])
    merger.add("a", blank)
    merger.add("b", written)
    for whole in (merger.result(), pool_runs([blank, written])):
        assert whole.details["zero_reads"] == 0.25


def test_zeros_that_were_asked_for_are_no_finding(disk_dir):
    result = sb.run(sb.Block(disk_dir, pattern="randrw", data="zeros", size="64k", ops=2000))
    assert "zeros" not in codes(result)
    assert "zero_reads" not in result.details


def test_other_io(loop):
    job = sb.Block(loop, rate=200, duration=0.5)
    assert "other-io" not in codes(sb.run(job))
    with sb.start(sb.Block(loop, block_size="1M", max_rate=100)):
        assert f"on {loop.path.name} beside" in message(sb.run(job), "other-io")


def test_other_io_on_another_partition(bed):
    first, second = bed(loop_device(16 * MiB, partitions=2)).partitions
    with sb.start(
        sb.Block(second, pattern="write", block_size="1M", max_rate=100, destroy_data=True)
    ):
        assert "other-io" in codes(sb.run(sb.Block(first, rate=200, duration=0.5)))


@pytest.mark.parametrize(
    "noise",
    [{"pattern": "write"}, {"pattern": "read", "direct": False}, {"pattern": "rw", "verify": True}],
    ids=["direct", "buffered", "verifying"],
)
def test_jobs_of_one_stage_are_not_other_io(bed, loop, noise):
    directory = bed(loop.mounted())
    jobs = {
        "noise": sb.Block(
            directory, block_size="1M", size="16M", max_rate=100, duration=0.3, **noise
        ),
        "victim": sb.Block(directory, size="4M", max_rate=200, duration=0.3),
    }
    result = sb.run(jobs)
    assert result.valid
    assert "other-io" not in codes(result)


def test_merged(bed):
    # Past the device's own queue, requests wait in the scheduler, which merges neighbours.
    device = bed(loop_over(bed(nbd_file(64 * MiB, read_delay=0.001)), direct=True))
    scheduler = device.sysfs / "queue/scheduler"
    before = setting(scheduler)
    scheduler.write_text("mq-deadline")
    try:
        sequential = sb.run(sb.Block(device, pattern="read", ops=2000, queue_depth=1024))
        scattered = sb.run(sb.Block(device, ops=2000, queue_depth=8))
    finally:
        scheduler.write_text(before)  # it outlives the device
    assert "merged 2,000 reads into" in message(sequential, "merged")
    assert "merged" not in codes(scattered)


def test_sequential_io_is_not_merged_by_default(loop):
    assert "merged" not in codes(sb.run(sb.Block(loop, pattern="read", ops=2000)))


def test_reread_of_the_default_size(bed):
    device = bed(loop_device(1024 * MiB, fill=False))
    assert "1 GiB was read 4 times" in message(
        sb.run(sb.Block(device, block_size="1M", passes=4)), "reread"
    )


def test_reread_of_a_small_set(loop):
    assert "1 MiB was read 5 times" in message(
        sb.run(sb.Block(loop, size="1M", passes=5)), "reread"
    )
    assert "reread" not in codes(sb.run(sb.Block(loop, size="1M", passes=1)))
    rewrite = sb.Block(loop, pattern="write", size="1M", passes=5, destroy_data=True)
    assert "reread" not in codes(sb.run(rewrite))


@pytest.mark.parametrize(
    ("options", "fires"),
    [
        ({"pattern": "read", "cursor": "independent"}, True),
        ({"pattern": "read", "cursor": "independent", "start_increment": "8M"}, False),
        ({"pattern": "read", "cursor": "shared"}, False),
        ({"pattern": "read"}, False),
        ({"pattern": "randread"}, False),
        ({"pattern": "randread", "cursor": "independent"}, False),
    ],
)
def test_reread_between_threads(loop, options, fires):
    result = sb.run(sb.Block(loop, threads=4, ops=400, **options))
    assert ("reread" in codes(result)) == fires


def test_reread_between_jobs_under_two_names(loop, tmp_path):
    (tmp_path / "link").symlink_to(loop)
    one = sb.Block(loop, pattern="read", size="4M", passes=1)
    both = sb.run({"one": one, "other": one.replace(path=tmp_path / "link")})
    for job in both.jobs.values():
        assert message(job, "reread").startswith("50% of the blocks")
    assert "reread" not in codes(sb.run({"one": one, "other": one.replace(offset="4M")}))
    assert "reread" not in codes(sb.run(sb.Plan(one, one)))


def test_reread_between_random_jobs_of_one_seed(loop):
    one = sb.Block(loop, ops=200, seed=1)
    assert "reread" in codes(sb.run({"one": one, "other": one}))
    assert "reread" not in codes(sb.run({"one": one, "other": one.replace(seed=2)}))


def test_client_bound(bed):
    busy = sb.run(sb.Block("none", engine="null", duration=0.5))
    assert "storage may be faster" in message(busy, "client-bound")
    slow = bed(nbd_file(read_delay=0.005))
    assert "client-bound" not in codes(sb.run(sb.Block(slow, queue_depth=2, duration=0.3)))


def test_client_bound_without_a_whole_core():
    cpu = min(os.sched_getaffinity(0))
    crowded = sb.run(sb.Block("none", engine="null", threads=2, cpus=[cpu], duration=0.5))
    assert "waited for a CPU" in message(crowded, "client-bound")


def test_depth_not_reached_inside_submit(bed):
    slow = bed(nbd_file(read_delay=0.005))
    job = sb.Block(slow, engine="libaio", queue_depth=8, duration=0.4)
    blocked = sb.run(job.replace(direct=False))
    assert "in the submit call" in message(blocked, "depth-not-reached")
    assert "depth-not-reached" not in codes(sb.run(job))
    assert "depth-not-reached" not in codes(sb.run(job.replace(rate=50)))


def test_depth_not_reached_for_want_of_work(bed):
    slow = bed(nbd_file(read_delay=0.15))
    result = sb.run(sb.Block(slow, queue_depth=64, ops=4))
    assert "of the 64 asked for" in message(result, "depth-not-reached")


def test_too_short(loop):
    assert "p99 rests on 999 operations" in message(sb.run(sb.Block(loop, ops=999)), "too-short")
    assert "too-short" not in codes(sb.run(sb.Block(loop, ops=1000)))


def test_a_run_that_measured_nothing_or_only_its_warm_up_says_so(loop):
    early = sb.run(sb.Block(loop, ops=10, warmup="1h"))
    assert "metrics are from the warm-up" in message(early, "unmeasured")
    assert "too-short" not in codes(sb.run(sb.Block(loop, ops=1000, warmup=0)))
    waiting = {"first": sb.Block(loop, ops=1, stop_others=True), "late": sb.Block(loop, delay=60)}
    assert "No operation succeeded" in message(sb.run(waiting).jobs["late"], "unmeasured")


def test_a_cliff_is_unsteady(loop, cap):
    cap.set(read_iops=4000)
    credits_end = threading.Timer(1.8, cap.set, kwargs={"read_iops": 500})
    with cap.inside(), sb.start(sb.Block(loop, duration=3, queue_depth=64)) as running:
        credits_end.start()
        result = running.result()
    credits_end.join()
    assert "The rate fell from" in message(result, "unsteady")
    assert "capped" not in codes(result)
    assert result.valid


@pytest.mark.parametrize(
    ("limit", "block_size", "level"),
    [({"read_iops": 2000}, "4k", "2k operations"), ({"read_bytes": 30 * MiB}, "24k", "30 MiB/s")],
)
def test_a_limit_is_capped_and_steady(loop, cap, limit, block_size, level):
    cap.set(**limit)
    with cap.inside():
        result = sb.run(sb.Block(loop, block_size=block_size, duration=5))
    assert level in message(result, "capped")
    assert "unsteady" not in codes(result)


def test_a_fixed_latency_or_our_own_rate_is_not_capped(bed, loop):
    jobs = {
        "latency": sb.Block(bed(nbd_file(read_delay=0.01)), queue_depth=1, duration=3.1),
        "ceiling": sb.Block(loop, max_rate=1000, duration=3.1),
        "schedule": sb.Block(loop, rate=1000, duration=3.1),
    }
    assert "capped" not in codes(sb.run(jobs))


def test_the_checks_stay_cheap_for_many_jobs(loop, monkeypatch):
    """Each counter is read twice a stage, however many jobs it has."""
    reads = []
    real = counters._traffic
    monkeypatch.setattr(counters, "_traffic", lambda device: reads.append(device) or real(device))
    result = sb.run({str(n): sb.Block(loop, ops=4, queue_depth=1) for n in range(100)})
    assert result.valid
    assert len(reads) == 2
