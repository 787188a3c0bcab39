"""Promises as data sheets state them: reads and writes apart, latency, limits and `sustain`."""

import pytest

import storbench as sb
from storbench.qualification.run import Qualification

NOISE = "cached,other-io,client-stalled,client-bound,under-loaded"
BRIEF = {"duration": 0.1, "warmup": 0, "queue_depth": 1, "destroy_data": True, "accept": NOISE}


def test_each_figure_holds_its_own_job(loop, tmp_path):
    promise = {"iops": 10, "write_iops": "1G", "read_throughput": "1MB/s", "latency": "2s"}
    required = ["read-latency.p50 < 1min", "errors == 0"]
    result = sb.qualify(loop.path, **promise, require=required, title="vol-a", sustain=0.3, **BRIEF)
    assert {check.limit: check.holds for check in result.limits} == {
        "random-read.iops >= 9.5": True,
        "random-write.iops >= 950000000": False,
        "sequential-read.throughput >= 0.95MB/s": True,
        "read-latency.mean <= 2.1s": True,
        "read-latency.p50 < 1min": True,
        "errors == 0": True,
    }
    assert [job.workload["duration"] for job in result.jobs.values()] == [0.3] + [0.1] * 5
    result.save(tmp_path / "saved.json")
    assert sb.load(tmp_path / "saved.json").details["title"] == "vol-a"


def test_a_promise_for_writes_to_a_device_needs_consent(loop):
    with pytest.raises(sb.Refused, match=r"promise for writes must write, .* `destroy_data`"):
        sb.qualify(loop.path, write_iops=5)
    assert not loop.counters().writes


def test_sustain_lengthens_the_first_promised_job_and_not_its_trials(disk_dir):
    usual, long = (Qualification(disk_dir, write_iops=5, sustain=time) for time in (None, "1h"))
    assert long.plan.jobs["random-write"].duration == 3600
    assert long.seconds - usual.seconds == pytest.approx(3560, abs=10)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"latency": "2"}, "latency: '2' is not a promise; write one such as 2ms"),
        ({"latency": "2ms", "threads": 4}, "promised at depth 1"),
        ({"latency": "2ms", "suites": "elastic-san"}, "latency: no job of these suites measures"),
        ({"latency": "2ms", "suites": "etcd"}, "latency: .* flat-out test.* give `load`"),
        ({"write_iops": 5, "suites": "elastic-san"}, "write_iops: no job"),
        ({"read_throughput": "200"}, "read_throughput: .* such as 200MB/s"),
        ({"require": "iops > 5"}, "would average jobs"),
        ({"require": "nojob.p99 < 5ms"}, "has no nojob"),
        ({"require": 5}, "not a limit"),
        ({"sustain": "soon"}, "sustain: 'soon' is not a time"),
        ({"sustain": "5s"}, "sustain: '5s' is shorter"),
        ({"sustain": "1h", "suites": "etcd"}, "sustain: every job"),
        ({"title": "x" * 201}, "title: "),
    ],
)
def test_a_promise_that_cannot_be_tested_is_refused(disk_dir, keywords, message):
    with pytest.raises(sb.Refused, match=message):
        sb.qualify(disk_dir, **keywords)
    assert not any(disk_dir.iterdir())


def test_a_latency_that_only_the_page_cache_meets_is_invalid(disk_dir, tmp_path):
    job = "queue_depth = 1\ndirect = false\ndrop_cache = false\npre_read = true"
    (suite := tmp_path / "cached.toml").write_text(f'[jobs.one]\npromise = "latency"\n{job}')
    result = sb.qualify(disk_dir, suite, latency="1ms", size="64k", duration=0.2)
    assert (result.verdict, [f.code for f in result.invalidating()]) == ("invalid", ["cached"])
