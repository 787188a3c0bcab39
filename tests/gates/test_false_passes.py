"""Comparisons that must not pass: a large loss in few runs, and a loss that could not show."""

from dataclasses import replace

import pytest
from made_results import made, repeated, track

import storbench as sb
from storbench.base import forms
from storbench.gates import baselines
from storbench.gates.baselines import BaselineEntry, SavedEntry
from storbench.results.metrics import Metric, parse_compared
from storbench.results.result import join_jobs, pool_runs

DISK = sb.Block("/mnt/volume")
STEADY = [1000, 1010, 990]
BOUND = {"findings": ["client-bound"]}


def results(old, new, metrics=None):
    return sb.compare(old, new, metrics=metrics)


def pairs(old, new, metrics=None):
    sides = iter(old.runs).__next__, iter(new.runs).__next__
    return sb.compare(*sides, metrics=metrics, repeat=len(old.runs))


def baseline(old, new, metrics=None):
    work = dict.fromkeys(old.jobs, DISK) or DISK
    entry = SavedEntry.of(BaselineEntry.of(work, old)).restore()
    return baselines.compare_with(entry, work, new, parse_compared(metrics), 0.1)


@pytest.fixture(params=[results, pairs, baseline])
def gate(request):
    return request.param


@pytest.mark.parametrize(
    ("new", "options", "verdict"),
    [
        (made(10), {}, "fail"),
        (made(795), {}, "fail"),
        (made(805), {}, "inconclusive"),
        (made(100_000), {}, "inconclusive"),
        (made(1000, latency=0.00122), {"metrics": "mean"}, "fail"),
        (made(1000, latency=0.00118), {"metrics": "mean"}, "inconclusive"),
        (made(1000, latency=0.1), {"metrics": "iops,p99"}, "fail"),
        (made(550), {"tolerance": "25%"}, "inconclusive"),
        (made(10), {"tolerance": "60%"}, "fail"),
        (repeated([10, 11, 9]), {}, "fail"),
    ],
)
def test_a_single_run_fails_past_twice_the_tolerance(new, options, verdict):
    assert sb.compare(made(1000), new, **options).verdict == verdict


def test_few_and_noisy_runs_fail_past_twice_the_tolerance(gate):
    comparison = gate(repeated([1000, 1100]), repeated([20, 600]))
    assert comparison["throughput"].high > 0
    with pytest.raises(AssertionError, match="throughput fails on its estimate"):
        comparison.require()


def test_the_command_fails_a_single_run_that_is_far_slower(cli, tmp_path):
    made(1000).save(tmp_path / "old.json")
    made(10).save(tmp_path / "new.json")
    done = cli("compare", tmp_path / "old.json", tmp_path / "new.json")
    assert (done.returncode, done.stdout.partition(":")[0]) == (1, "fail")


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (repeated(STEADY, **BOUND), repeated(STEADY, **BOUND), "inconclusive"),
        (repeated(STEADY, **BOUND), repeated(STEADY), "inconclusive"),
        (repeated(STEADY), repeated(STEADY, **BOUND), "pass"),
        (repeated(STEADY, **BOUND), repeated([500, 505, 495]), "fail"),
        (pool_runs([made(1000, **BOUND), made(1010), made(990)]), repeated(STEADY), "pass"),
    ],
    ids=["both", "old", "new", "slower", "one-run-in-three"],
)
def test_matching_client_bound_runs_is_no_pass(gate, old, new, verdict):
    comparison = gate(old, new)
    assert comparison.verdict == verdict
    assert ("old runs were client-bound" in str(comparison)) == (verdict == "inconclusive")


def test_client_bound_can_be_accepted(gate):
    old, new = (repeated(STEADY, workload={"accept": ["client-bound"]}, **BOUND) for _ in "ab")
    assert gate(old, new).verdict == "pass"
    old, new = (repeated(STEADY, **BOUND) for _ in "ab")
    assert sb.compare(old, new, accept="client-bound").verdict == "pass"


def test_a_client_bound_job_holds_back_only_its_own_metrics(gate):
    def plan():
        return pool_runs(
            [join_jobs([{"victim": made(n), "noise": made(n, **BOUND)}]) for n in STEADY]
        )

    comparison = gate(plan(), plan(), "victim.read.iops, noise.iops, read.iops, iops")
    assert [change.verdict for change in comparison] == ["pass", *["inconclusive"] * 3]


def test_a_baseline_that_does_not_say_is_taken_to_be_as_client_bound_as_the_new_runs():
    data = forms.to_plain(SavedEntry.of(BaselineEntry.of(DISK, repeated(STEADY))))
    del data["client_bound"]
    entry = forms.convert(data, SavedEntry).restore()
    for new, verdict in ((repeated(STEADY), "pass"), (repeated(STEADY, **BOUND), "inconclusive")):
        assert baselines.compare_with(entry, DISK, new, [], 0.1).verdict == verdict


@pytest.mark.parametrize(
    "pace", [{"rate": 1000}, {"max_rate": 1000}, {"think_time": 0.004, "burst": 2, "threads": 2}]
)
def test_a_rate_that_the_workload_sets_is_no_pass_without_a_latency(gate, pace):
    old, same, slow = (repeated(STEADY, workload=pace, latency=t) for t in (1e-5, 1e-5, 1e-4))
    for metrics in ("iops", "read.throughput", "iops,throughput"):
        comparison = gate(old, slow, metrics)
        assert comparison.verdict == "inconclusive"
        assert "Compare a latency too" in str(comparison)
    assert gate(old, same, "iops,p50").verdict == gate(old, same).verdict == "pass"
    assert gate(old, slow).verdict == "fail"


@pytest.mark.parametrize(("capped", "free"), [("read", "write"), ("write", "read")])
def test_a_cap_on_one_direction_is_no_pass_for_that_direction(gate, capped, free):
    def runs():
        mixes = ({capped: track(200), free: track(n)} for n in STEADY)
        return pool_runs([made(series=mix, workload={f"max_{capped}_rate": 200}) for mix in mixes])

    for metric in (f"{capped}.iops", f"{capped}.throughput"):
        assert gate(runs(), runs(), metric).verdict == "inconclusive"
    for metrics in (f"{free}.iops", "iops", f"{capped}.iops,{capped}.p50"):
        assert gate(runs(), runs(), metrics).verdict == "pass"


def test_a_ceiling_that_was_not_reached_hides_nothing(gate):
    old, new = (repeated(STEADY, workload={"max_rate": 5000}) for _ in "ab")
    assert gate(old, new, "iops").verdict == "pass"


def test_another_jobs_latency_does_not_cover_for_a_paced_one(gate):
    def plan():
        runs = ({"paced": made(n, workload={"rate": 1000}), "free": made(n)} for n in STEADY)
        return pool_runs([join_jobs([run]) for run in runs])

    assert gate(plan(), plan(), "paced.iops, free.p50").verdict == "inconclusive"
    assert gate(plan(), plan(), "paced.iops, p50").verdict == "pass"


def with_syncs(*latencies):
    return pool_runs(
        [made(series={"write": track(1000), "sync": track(1000, t)}) for t in latencies]
    )


@pytest.mark.parametrize(
    ("figure", "new", "verdict"),
    [
        ("p99", [1.3, 1.3, 1.3], "pass"),
        ("p99", [1.7, 1.7, 1.7], "fail"),
        ("p99", [1.5, 3, 20], "fail"),
        ("p99", [0.9, 1, 50], "inconclusive"),
        ("p50", [1.3, 1.3, 1.3], "fail"),
    ],
)
def test_a_gated_tail_has_an_allowance_for_its_noise(figure, new, verdict):
    entry = BaselineEntry.of(DISK, with_syncs(1, 1, 1))
    gated = [Metric("sync", figure)]
    comparison = baselines.compare_with(entry, DISK, with_syncs(*new), [], 0.1, gated)
    assert comparison.verdict == verdict
    assert ("10% (50% for a tail)" in comparison.headline()) == (figure == "p99")


@pytest.mark.parametrize("code", ["client-stalled", "zeros"])
def test_an_invalid_run_on_either_side_passes_no_gate(code):
    def invalid():
        return pool_runs([made(1000), made(1000, findings=[code]), made(1000)])

    for compare in (results, pairs):
        assert compare(invalid(), repeated(STEADY)).objections
        assert compare(repeated(STEADY), invalid()).verdict == "fail"
    with pytest.raises(AssertionError, match=code):
        invalid().require("iops > 1")


def test_a_list_of_client_bound_jobs_must_be_one(tmp_path):
    entry = replace(BaselineEntry.of(DISK, repeated(STEADY)), client_bound=True)
    baselines.update_baseline(tmp_path / "main.json", {"test": entry})
    with pytest.raises(sb.Refused, match="not a list of job names"):
        baselines.read_baseline(tmp_path / "main.json")
