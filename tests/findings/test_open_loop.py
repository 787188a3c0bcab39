"""A schedule that never slips: stalls show in latency, and a rate that was missed says so."""

import time

import numpy as np
import pytest
from findings.looking import codes, message

import storbench as sb
from beds import loop_over, nbd_file

pytestmark = pytest.mark.alone


@pytest.mark.parametrize("engine", ["io_uring", "libaio", "sync"])
def test_an_even_schedule_is_kept(loop, engine):
    result = sb.run(sb.Block(loop, rate=1000, threads=3, duration=0.5, warmup=0, engine=engine))
    assert result.valid
    unissued = sum(thread.backlog for thread in result.threads) / 3 * 1000
    assert 500 - unissued - 3 <= result.ops <= 500
    service = result["read.service"]
    assert service.ops == result.ops == loop.counters().reads
    assert service.latency.mean < result.latency.mean


def test_poisson_arrivals_vary_as_they_should_and_miss_no_rate():
    job = sb.Block("none", engine="null", rate=100, arrivals="poisson", duration=1, warmup=0)
    result = sb.run({str(seed): job.replace(seed=seed, queue_depth=1) for seed in range(60)})
    counts = np.array([job.ops for job in result.jobs.values()])
    assert counts.mean() == pytest.approx(100, rel=0.1)
    assert 50 < counts.var() < 200
    assert "rate-missed" not in codes(result)


@pytest.mark.parametrize("arrivals", ["even", "poisson"])
@pytest.mark.parametrize("bound", [{"duration": 0.5}, {"ops": 300}])
def test_a_rate_over_the_limit_is_missed(loop, cap, arrivals, bound):
    cap.set(read_iops=500)
    with cap.inside():
        result = sb.run(sb.Block(loop, rate=2000, arrivals=arrivals, queue_depth=4, **bound))
    assert "of the 2k operations per second" in message(result, "rate-missed")
    assert not result.valid
    assert result.latency.p50 > 5 * result["read.service"].latency.p50


def test_a_ceiling_that_is_not_reached_is_no_miss(loop, cap):
    cap.set(read_iops=500)
    with cap.inside():
        assert sb.run(sb.Block(loop, max_rate=2000, duration=0.3)).valid


def test_waiting_for_the_last_slow_operations_is_no_miss(bed):
    slow = bed(loop_over(bed(nbd_file(read_delay=0.5)), direct=True))
    job = sb.Block(slow, rate=5, engine="libaio")
    jobs = {
        "timed": job.replace(duration=1),
        "cooled": job.replace(duration=0.8, cooldown=0.2),
        "counted": job.replace(ops=5),
    }
    result = sb.run(jobs)
    assert "rate-missed" not in codes(result)
    assert max(job.threads[0].backlog for job in result.jobs.values()) < 0.25


def stalled(disk, job, start, length):
    with sb.start(job) as running:
        time.sleep(start)
        with disk.paused():
            time.sleep(length)
        return running.result()


@pytest.mark.parametrize(
    "seconds", [3, pytest.param(10, marks=pytest.mark.full)], ids=lambda seconds: f"{seconds}s"
)
@pytest.mark.parametrize("arrivals", ["even", "poisson"])
def test_a_stall_of_a_tenth_shows_in_p95_and_not_in_service_time(nbd, seconds, arrivals):
    stall = seconds / 10
    job = sb.Block(nbd, rate=300, arrivals=arrivals, queue_depth=2, duration=seconds, seed=1)
    result = stalled(nbd, job, 3 * stall, stall)
    assert result.valid
    assert result.latency.p95 > 0.3 * stall
    assert result["read.service"].latency.p95 < 0.15 * stall
    assert result["read.service"].latency.max > 0.9 * stall
    before, around = result.between(0, 2 * stall), result.between(2 * stall, 6 * stall)
    after = result.between(6 * stall, seconds + 1)
    assert before.ops + around.ops + after.ops == result.ops
    assert around.latency.p95 > 0.6 * stall > max(before.latency.p90, after.latency.p90)


def test_a_stall_that_outlasts_the_run_is_a_miss(nbd):
    """The operations that fell due meanwhile are in no percentile."""
    result = stalled(nbd, sb.Block(nbd, rate=300, queue_depth=2, duration=1), 0.3, 1)
    assert "behind its schedule" in message(result, "rate-missed")
