"""The metric `seconds`: how long a job took, wherever metrics work."""

from dataclasses import replace

import numpy as np
import pytest
from made_results import made

import storbench as sb
from storbench.base.findings import finding
from storbench.results.result import join_jobs, pool_runs


def lasting(*times, **workload):
    one = made(workload={"passes": 1, **workload})
    runs = [replace(one, timeline=replace(one.timeline, edges=np.array([0.0, t]))) for t in times]
    return pool_runs(runs) if len(runs) > 1 else runs[0]


def test_a_limit_is_on_one_job_or_on_all():
    plan = join_jobs([{"save": lasting(70)}, {"restore": lasting(20)}])
    verdict = plan.judge("save.seconds <= 60s", "restore.seconds <= 1min", "seconds < 91s")
    assert [(c.value, c.holds) for c in verdict.checks] == [(70, False), (20, True), (90, True)]


def test_repeats_give_their_mean_and_not_their_sum():
    assert lasting(10, 20, 30).judge("seconds <= 25s").checks[0].value == 20


@pytest.mark.parametrize(
    ("limit", "message"),
    [("seconds <= 60", "needs a unit"), ("read.seconds <= 60s", "only a whole job")],
)
def test_a_limit_that_means_nothing_is_refused(limit, message):
    with pytest.raises(sb.Refused, match=message):
        lasting(1).require(limit)


def test_a_time_that_a_slow_client_missed_is_no_fail_of_the_storage():
    slow = lasting(70).with_findings([finding("client-bound", "The thread used 99% of a core.")])
    assert slow.judge("seconds <= 60s").outcome == "invalid"
    assert slow.judge("seconds <= 80s").outcome == "pass"


def test_less_is_better_in_a_comparison():
    quick, slow = lasting(10, 10.1, 9.9), lasting(20, 20.1, 19.9)
    assert sb.compare(quick, slow, metrics="seconds").verdict == "fail"
    assert sb.compare(slow, quick, metrics="seconds")["seconds"].improved


def test_a_time_that_the_duration_set_passes_no_comparison():
    timed = lasting(10, 10.001, 10.002, duration=10)
    assert sb.compare(timed, timed, metrics="seconds").verdict == "inconclusive"


def test_a_sweep_prefers_the_shorter_time_and_plots_it(disk_dir):
    job = sb.Block(disk_dir, size="1M", ops=10)
    sweep = sb.sweep(job, max_rate=[20, 1000])
    assert sweep.best("seconds").options.max_rate == 1000
    assert "Time taken" in sweep.plot(metric="seconds").get_ylabel()
    assert sweep[0].plot(metric="seconds").patches[0].get_width() == sweep[0].seconds
    with pytest.raises(sb.Refused, match="not an upper limit on latency"):
        sb.find_limit(job.replace(ops=None), "seconds <= 1s")
