"""A rate holds only the work done inside its window, on storage whose true speed is known."""

import json
import time

import numpy as np
import pytest

import storbench as sb
from beds import MiB, loop_over, nbd_file
from beds.faulty import etag

pytestmark = pytest.mark.alone

PIECE = 64 * 1024


def at_a_fixed_speed(exchange):
    """Sends the object at 1 MiB/s on each connection, by the clock, so that delays don't add up."""
    body, start = exchange.server.objects[exchange.key], time.monotonic()
    exchange.reply(200, Content_Length=len(body), ETag=etag(body))
    for offset in range(0, len(body), PIECE):
        time.sleep(max(0, start + (offset + PIECE) / MiB - time.monotonic()))
        exchange.wfile.write(body[offset : offset + PIECE])


def test_gets_that_began_in_the_warm_up_give_only_their_share(faulty):
    faulty.inject("get", at_a_fixed_speed)
    job = sb.S3(faulty.url, op="get", objects=8, object_size="1M", concurrency=8, duration=1)
    with sb.prepare(job) as ready:
        jobs = {
            "late": ready.replace(warmup=0.9),
            "default": ready,
            "cold": ready.replace(warmup=0, duration=1.3),
            "cooled": ready.replace(warmup=0.5, duration=0.7, cooldown=0.2),
        }
        result = sb.run(jobs)
    for name, job in result.jobs.items():
        assert 7.2 * MiB < job.throughput <= 8.01 * MiB, name
        assert 7.2 * MiB < job.between(0.25, 0.5).throughput <= 8.01 * MiB, name
        assert job.timeline.throughput.max() <= 8.1 * MiB, name
        assert job.bytes == job.ops * MiB
    assert [job.ops for job in result.jobs.values()] == [16, 16, 16, 8]


@pytest.fixture
def slow(bed):
    """Each read takes 0.6 s."""
    return bed(nbd_file(read_delay=0.6))


def test_slow_reads_on_every_engine(bed, tmp_path):
    job = sb.Block("replaced", queue_depth=1, warmup=0.55, duration=0.6)
    jobs = {engine: job.replace(engine=engine) for engine in ("io_uring", "libaio", "sync")}
    jobs["cooled"] = job.replace(warmup=0.1, duration=0.45, cooldown=0.2, accept="unmeasured")
    # At depth 1, since nbdfuse can hold one of two overlapping reads until the next arrives.
    jobs["paced"] = job.replace(rate=1 / 0.6, warmup=0.7)
    jobs = {name: it.replace(path=bed(nbd_file(read_delay=0.6))) for name, it in jobs.items()}
    result = sb.run(jobs, repeat=2)
    result.save(tmp_path / "slow.json")
    for kept in (result, sb.load(tmp_path / "slow.json")):
        for name in ("io_uring", "libaio", "sync", "paced"):
            assert kept.jobs[name].iops == pytest.approx(1 / 0.6, rel=0.06), name
            assert kept.jobs[name].between(0, 0.25).iops == pytest.approx(1 / 0.6, rel=0.06), name
        assert kept.jobs["sync"].ops == 4
        assert kept.jobs["cooled"].ops == 0
        assert kept.iops <= len(jobs) / 0.6


def test_the_dialects_report_the_same_rate(slow, cli):
    job = f"--name=slow --filename={slow} --rw=randread --direct=1 --time_based"
    done = cli("fio", *job.split(), "--ramp_time=550ms", "--runtime=600ms", "--output-format=json")
    reads = json.loads(done.stdout)["jobs"][0]["read"]
    assert reads["total_ios"] == 2
    assert reads["iops"] == pytest.approx(1 / 0.6, rel=0.06)
    assert reads["bw_bytes"] == pytest.approx(4096 / 0.6, rel=0.06)


@pytest.mark.parametrize("warmup", [0, 0.1, 0.8])
def test_waiting_in_a_queue_is_not_work(bed, warmup):
    """One read at a time is served, so no depth can give more than 50 per second."""
    serial = bed(loop_over(bed(nbd_file(read_delay=0.02, threads=1)), direct=True))
    result = sb.run(sb.Block(serial, queue_depth=32, warmup=warmup, duration=1))
    # FUSE hands completions over in bursts, so up to three can slip across an edge.
    assert 40 < result.iops <= 50 + 3
    assert 35 < result.between(0, 0.5).iops <= 50 + 3 / 0.5


def test_short_repeats_on_a_capped_device(loop, cap):
    cap.set(read_iops=5000)
    with cap.inside():
        result = sb.run(sb.Block(loop, duration=1), repeat=4)
    assert result.iops == pytest.approx(5000, rel=0.02)
    assert result.ops == sum(run.ops for run in result.runs)


def test_a_stop_ends_the_window(slow):
    with sb.start(sb.Block(slow, queue_depth=1, warmup=0.5)) as running:
        time.sleep(0.8)
        result = running.stop()
    assert result.iops == pytest.approx(1 / 0.6, rel=0.06)


def test_nothing_is_done_in_a_stall(nbd):
    with sb.start(sb.Block(nbd, duration=1.5, warmup=0)) as running:
        time.sleep(0.2)
        with nbd.paused():
            time.sleep(1)
        result = running.result()
    assert result.between(0.625, 1).iops == 0
    assert result.timeline.iops.min() == 0


def test_the_last_flush_is_inside_the_window(bed):
    disk = bed(nbd_file(write_delay=0.5))
    job = sb.Block(disk, pattern="write", size="64k", direct=False, destroy_data=True)
    result = sb.run(job.replace(path=bed(loop_over(disk)), duration=0.2, warmup=0, end_fsync=True))
    assert result.seconds > 0.6
    assert result.iops == pytest.approx(result.ops / result.seconds)


@pytest.mark.parametrize("options", [{"ops": 5000}, {"passes": 1, "threads": 3, "pattern": "read"}])
def test_without_an_edge_the_rate_is_the_count_over_the_time(loop, options):
    result = sb.run(sb.Block(loop, **options))
    assert result.iops == pytest.approx(result.ops / result.seconds)
    assert np.dot(result.timeline.throughput, result.timeline.widths) == pytest.approx(result.bytes)
