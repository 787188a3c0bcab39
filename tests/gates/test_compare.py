import json
import math
import warnings

import pytest
from made_results import made, repeated, track

import storbench as sb
from storbench.base.forms import to_plain
from storbench.gates.file import SavedOutcome
from storbench.results.result import join_jobs, pool_runs

STEADY = [1000, 1010, 990, 1005, 995]
SLOWER = [rate * 0.8 for rate in STEADY]
WILD = [500, 1500, 700, 1300, 900]


def test_three_verdicts_and_what_require_makes_of_them():
    passed, failed, unsure = (
        sb.compare(repeated(STEADY), repeated(r)) for r in (STEADY, SLOWER, WILD)
    )
    assert [c.verdict for c in (passed, failed, unsure)] == ["pass", "fail", "inconclusive"]
    with warnings.catch_warnings(action="error"):
        assert passed.require(strict=True) is passed
    with pytest.raises(AssertionError, match="more than 10% worse in throughput"):
        failed.require()
    with pytest.warns(sb.GateWarning, match="can't tell"):
        unsure.require()
    with pytest.raises(AssertionError, match="More or longer runs"):
        unsure.require(strict=True)
    with pytest.raises(TypeError, match="three verdicts"):
        assert passed


def test_it_reads_at_a_glance_and_points_out_differences():
    old = repeated(STEADY, workload={"queue_depth": 32, "seed": 1}, environment={"kernel": "6.8"})
    new = repeated(SLOWER, workload={"queue_depth": 16, "seed": 2}, environment={"kernel": "6.9"})
    comparison = sb.compare(old, new, metrics="iops, mean")
    assert str(comparison).splitlines() == [
        "fail: more than 10% worse in iops (5 old and 5 new runs, not paired)",
        "metric    old   new  change          interval  detectable  verdict",
        "iops    1,000   800  -20.0%  -20.7% to -19.1%        1.6%  fail",
        "mean     1 ms  1 ms   +0.0%    +0.0% to +0.0%        0.0%  pass",
        "differs: queue_depth 32 -> 16",
        "differs: environment.kernel 6.8 -> 6.9",
    ]
    assert comparison["iops"].new_values == tuple(SLOWER)
    assert comparison["latency.mean"].change == 0


def test_latency_is_better_when_lower():
    fast, slow = repeated(STEADY, latency=0.001), repeated(STEADY, latency=0.002)
    assert sb.compare(fast, slow, metrics=["p50"]).verdict == "fail"
    assert sb.compare(slow, fast, metrics=["p50"])["p50"].improved


def test_the_default_metric_is_one_that_a_slowdown_shows_in():
    def defaults(result):
        return [str(change.metric) for change in sb.compare(result, result)]

    paced = made(workload={"rate": 500})
    assert defaults(made()) == ["throughput"]
    assert defaults(paced) == ["p50"]
    assert defaults(made(workload={"max_rate": 500})) == ["throughput", "p50"]
    assert defaults(made(series={"head": track(100, size=0)})) == ["iops"]
    assert defaults(join_jobs([{"victim": paced, "noise": made()}])) == [
        "victim.p50",
        "noise.throughput",
    ]


def test_a_single_run_gets_no_interval_and_cannot_pass():
    comparison = sb.compare(made(1000), made(1000))
    assert comparison.verdict == "inconclusive"
    assert math.isnan(comparison["throughput"].low)
    assert "A single run can't show" in str(comparison)
    json.dumps(to_plain(SavedOutcome.of(comparison)), allow_nan=False)


def test_a_percentile_of_too_few_operations_is_noted():
    assert "too-short" in str(sb.compare(repeated(STEADY), repeated(STEADY), metrics="p99.9"))


def test_callables_run_in_ten_shuffled_pairs_that_a_seed_repeats():
    def order_with(seed):
        calls = []
        old, new = (lambda side=side: calls.append(side) or made() for side in "ab")
        comparison = sb.compare(old, new, seed=seed)
        assert comparison.paired
        assert len(comparison.old.runs) == len(comparison.new.runs) == 10
        return "".join(calls), comparison.seed

    order, seed = order_with(None)
    assert order_with(seed) == (order, seed)
    assert order[::2].count("a") == 5
    assert len({order_with(seed)[0] for seed in range(5)}) > 1


def test_a_run_that_cannot_be_believed_fails_the_gate_at_once():
    def cached():
        return made(findings=["cached"])

    comparison = sb.compare(made, cached)
    assert (comparison.verdict, len(comparison.new.runs)) == ("fail", 1)
    assert "new: cached: evidence of cached" in str(comparison)
    assert sb.compare(made, cached, accept="cached").verdict == "pass"


@pytest.mark.parametrize(
    ("sides", "options", "message"),
    [
        ((made, made), {"metrics": "ipos"}, "did you mean iops"),
        ((made, made), {"metrics": "write.iops"}, "no write ran"),
        ((made, made), {"metrics": "errors"}, "give it a limit"),
        ((made, made), {"tolerance": 10}, "such as 10%"),
        ((made, made), {"tolerance": "-5%"}, "tolerance: "),
        ((made, made), {"repeat": 1}, "needs 2 to"),
        ((made, lambda: 5), {}, "gave a int"),
        ((made(), made), {}, "can't pair a result"),
        ((made(), made()), {"repeat": 5}, "have been run already"),
        (("old.json", "new.json"), {}, "can't run this str"),
        ((made(), made(series={"read": track(9, size=0)})), {}, "throughput is zero"),
    ],
)
def test_bad_input_is_refused(sides, options, message):
    with pytest.raises(sb.Refused, match=message):
        sb.compare(*sides, **options)


def test_real_workloads_share_one_file_and_leave_nothing(disk_dir, capsys):
    disk = sb.Block(disk_dir, size="4M", duration="0.2s", queue_depth=4)
    old, new = disk.replace(max_rate=400), disk.replace(max_rate=50)
    comparison = sb.compare(old, new, metrics="iops", repeat=6, progress=True)
    assert comparison.verdict == "fail"
    assert comparison.differences == ("max_rate 400.0 -> 50.0",)
    assert capsys.readouterr().err.count("laying out") == 1
    assert not list(disk_dir.iterdir())


def test_a_refusal_of_either_side_comes_before_anything_is_made(disk_dir):
    (disk_dir / "theirs").write_bytes(b"precious" * 1024)
    with pytest.raises(sb.Refused, match="destroy"):
        sb.compare(
            sb.Block(disk_dir / "a", size="1M"), sb.Block(disk_dir / "theirs", pattern="write")
        )
    assert [path.name for path in disk_dir.iterdir()] == ["theirs"]


@pytest.mark.parametrize(
    ("new", "flags", "status", "start"),
    [
        (repeated(STEADY), [], 0, "pass"),
        (repeated(SLOWER), [], 1, "fail"),
        (
            repeated(SLOWER),
            ["--tolerance", "25%", "--metric", "iops", "--metric", "p50"],
            0,
            "pass",
        ),
        (repeated(WILD), [], 0, "inconclusive"),
        (repeated(WILD), ["--strict"], 1, "inconclusive"),
        (pool_runs([made(findings=["cached"])] * 2), [], 3, "fail"),
        (repeated(STEADY), ["--metric", "ipos"], 2, ""),
    ],
)
def test_the_command(cli, tmp_path, new, flags, status, start):
    repeated(STEADY).save(tmp_path / "old.json")
    new.save(tmp_path / "new.json")
    done = cli("compare", tmp_path / "old.json", tmp_path / "new.json", *flags)
    assert (done.returncode, done.stdout.partition(":")[0]) == (status, start)
    assert done.stderr.count("\n") == (status == 2)


def test_object_stores_are_compared_on_the_right_objects(bucket, minio):
    store = sb.S3(f"s3://{bucket}", object_size="4k", objects=4, concurrency=2, ops=20)
    comparison = sb.compare(store, store.replace(object_size="2k"), metrics="bytes", repeat=2)
    assert comparison["bytes"].old_values == (20 * 4096,) * 2
    assert comparison["bytes"].new_values == (20 * 2048,) * 2
    assert comparison.differences == ("object_size 4096 -> 2048",)
    assert minio.client().list_objects_v2(Bucket=bucket)["KeyCount"] == 0


def test_one_result_cannot_stand_for_ten_runs():
    once = made()
    with pytest.raises(sb.Refused, match="the same result twice"):
        sb.compare(lambda: once, made)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"iops": 100000.0', '"iops": 50000.0'),
        ('"edges": [0.0, 1.0]', '"edges": [0.0, 0.5]'),
        ('"bytes": [409600000]', f'"bytes": [{10**30}]'),
        ('{"kind": "block"}', "null"),
        ('{"kind": "block"}', '{"accept": 1}'),
        ('"findings": []', '"findings": [{"code": "capped", "invalidates": 0, "message": null}]'),
    ],
    ids=range(6),
)
def test_an_edited_result_is_refused(tmp_path, old, new):
    file = tmp_path / "result.json"
    made().save(file)
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(sb.Refused, match="damaged"):
        sb.load(file)


def test_a_result_whose_sizes_were_rewritten_as_floats_is_shown():
    assert "4 KiB" in str(made(workload={"block_size": 4096.0}))
