import operator
import re
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_results import made, track

import storbench as sb
from beds import nbd_file
from storbench.results.limits import parse_limit
from storbench.results.metrics import parse_metric
from storbench.results.result import join_jobs

MIXED = made(
    series={
        "read": track(60_000, 0.002),
        "write": track(20_000, 0.004, errors=80),
        "sync": track(2000, 0.008, size=0),
        "read.service": track(60_000, 0.001, size=0),
    }
)
SIGNS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}


@pytest.mark.parametrize(
    ("text", "metric", "bound"),
    [
        ("iops >= 75k", "iops", 75_000),
        ("IOPS>=75K/s", "iops", 75_000),
        ("throughput >= 1400MiB/s", "throughput", 1400 * 2**20),
        ("throughput \N{GREATER-THAN OR EQUAL TO} 1.5\N{NO-BREAK SPACE}GB/s", "throughput", 1.5e9),
        ("write.p99.9 <= 5ms", "write.p99.9", 0.005),
        ("write.latency.P99_90 <= 5 ms\n", "write.p99.9", 0.005),
        ("sync.p99 < 10ms", "sync.p99", 0.01),
        ("get.ttfb.p50 <= 20ms", "get.ttfb.p50", 0.02),
        ("latency.mean < 250\N{MICRO SIGN}s", "mean", 0.00025),
        ("p100 < 1s", "p100", 1),
        ("error_rate <= 0.1%", "error_rate", 0.001),
        ("error_rate <= 0", "error_rate", 0),
        ("errors == 0", "errors", 0),
        ("bytes >= 10G", "bytes", 10 * 2**30),
    ],
)
def test_a_limit_reads_as_people_write_it(text, metric, bound):
    limit = parse_limit(text)
    assert (str(limit.metric.plain), limit.bound) == (metric, bound)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ipos >= 75k", "did you mean iops"),
        ("read.thruput >= 1MB/s", "did you mean throughput"),
        ("p999 <= 5ms", "did you mean p99.9"),
        ("p101 <= 5ms", "no metric"),
        ("latency <= 5ms", "no metric"),
        ("p99 <= 5", "needs a unit"),
        ("p99 <= 5m", "needs a unit"),
        ("p99 <= 5MB/s", "not a time"),
        ("throughput >= 1400", "needs a unit"),
        ("throughput >= 1400MiB", "needs a unit"),
        ("throughput >= 10Gb/s", "needs a unit"),
        ("error_rate <= 0.1", "needs a unit"),
        ("iops >= 75ms", "not a number of operations"),
        ("iops >= 75MB/s", "not a number of operations"),
        ("iops >= 75,000", "not a number of operations"),
        ("iops >= nan", "not a number of operations"),
        ("iops >= -1", "not a number of operations"),
        ("iops => 75k", "not a limit"),
        ("iops = 75k", "not a limit"),
        ("iops >= 75k and p99 < 5ms", "not a limit"),
        ("75k <= iops", "no metric"),
        ("", "not a limit"),
        (True, "not a limit"),
        ("iops" * 10**5, "at most 500"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_limit_is_an_error_and_never_a_pass(text, message):
    with pytest.raises(sb.Refused, match=message):
        MIXED.require("iops >= 1", text)


@pytest.mark.parametrize(
    ("result", "text", "message"),
    [
        (MIXED, "wirte.p99 <= 1h", "no wirte ran; this result has read, write, sync"),
        (MIXED, "get.errors <= 0", "no get ran"),
        (MIXED, "read.service.errors <= 0", "only times; use read.errors"),
        (made(0), "errors <= 0", "no operation ran"),
        (made(0), "read.iops <= 10", "no read ran"),
        (made(series={"read": track(0, errors=5)}), "p99 <= 1h", "no operation succeeded"),
    ],
)
def test_what_never_ran_is_an_error(result, text, message):
    with pytest.raises(sb.Refused, match=message):
        result.require(text)
    with pytest.raises(sb.Refused):
        result.require("iops < 0", text)  # an earlier breach does not hide it


@given(st.integers(1, 10**6), st.integers(1, 10**6), st.sampled_from(sorted(SIGNS)))
def test_a_rate_limit_agrees_with_arithmetic(ops, bound, sign):
    for limit in (bound, ops):
        expected = SIGNS[sign](ops, limit)
        assert parse_limit(f"iops {sign} {limit / 1000}k").holds(made(ops)) == expected
        assert parse_limit(f"throughput{sign}{limit * 4}KiB/s").holds(made(ops)) == expected


@given(st.integers(1, 10**7), st.integers(-1, 1), st.sampled_from(sorted(SIGNS)))
def test_a_time_limit_is_exact_at_its_edge_in_every_unit(microseconds, step, sign):
    result, bound = made(latency=microseconds / 1e6), microseconds + step
    for text in (f"{bound}000ns", f"{bound}us", f"{bound / 1e3:.3f}ms", f"{bound / 1e6:.6f} s"):
        for figure in ("min", "mean", "p50", "p99.9", "max"):
            holds = parse_limit(f"{figure} {sign} {text}").holds(result)
            assert holds == SIGNS[sign](microseconds, bound)


@given(
    st.sampled_from(["", "read", "get.ttfb", "job-1.write", "p99", "my job"]),
    st.sampled_from(["iops", "error_rate", "mean", "p50", "p99.9", "p99.999", "p0.1"]),
)
def test_a_metric_survives_printing(series, figure):
    metric = parse_metric(f"{series}.{figure}".lstrip("."))
    assert (metric.series, metric.figure) == (series, figure)
    assert parse_metric(str(metric)) == metric


@given(st.lists(st.sampled_from([*"<>=. _%-e019kp\0\n", "iops", "p99", "read", "ms", "B/s"])))
def test_any_text_parses_or_is_refused_in_one_line(pieces):
    try:
        limit = parse_limit("".join(pieces))
    except sb.Refused as error:
        assert "\n" not in str(error)  # noqa: PT017 (either outcome is right)
    else:
        assert parse_limit(limit.text) == limit


@given(st.sampled_from(["bytes", "throughput", "error_rate", "write.mean"]), st.data())
def test_no_slip_of_one_letter_passes(name, data):
    place = data.draw(st.integers(0, len(name) - 1))
    slip = name[:place] + data.draw(st.sampled_from(["", "x", name[place] * 2])) + name[place + 1 :]
    with pytest.raises(sb.Refused):
        MIXED.require(f"{slip} >= 0")


def test_a_failure_shows_every_limit_with_its_margin_and_the_findings():
    result = made(72_000, 0.002, findings=["capped"])
    with pytest.raises(AssertionError) as failure:
        result.require("iops>=75k", "p99 <= 10ms", "ops > 72001", "errors <= 0", "max <= 2ms")
    assert str(failure.value).splitlines() == [
        "a limit is not met:",
        "  FAIL  iops >= 75k: 72,000, 4.0% below the limit",
        "  ok    p99 <= 10ms: 2 ms, 80.0% below the limit",
        "  FAIL  ops > 72001: 72,000, under 0.1% below the limit",
        "  ok    errors <= 0: 0",
        "  ok    max <= 2ms: 2 ms, at the limit",
        "  capped: evidence of capped",
    ]


def test_a_result_that_cannot_be_believed_passes_nothing_until_accepted():
    cached = made(findings=["cached"])
    with pytest.raises(
        AssertionError, match=r"any gate:\n  cached: .*\n  ok    iops >= 1: [^\n]*$"
    ):
        cached.require("iops >= 1")
    assert cached.require("iops >= 1", accept="cached") is cached
    for hopeless in (made(findings=["null-engine"]), made(0, status="failed", reason="EIO")):
        with pytest.raises(AssertionError, match="can't pass any gate"):
            hopeless.require("p99 <= 1h", accept="null-engine")


def test_a_job_of_a_plan_can_be_named():
    slow, fast = made(100, 0.05), made(series={"write": track(9000)})
    plan = join_jobs([{"victim": slow, "write": fast}])
    plan.require("victim.iops == 100", "victim.read.max == 50ms", "jobs.write.iops == 9k")
    with pytest.raises(sb.Refused, match=re.escape("no victim.write ran")):
        plan.require("victim.write.max < 1s")


def test_a_percentile_of_too_few_operations_says_so():
    with pytest.warns(sb.GateWarning, match="too-short: sync.p99.9 rests on 2,000") as caught:
        MIXED.require("sync.p99.9 < 10ms")
    assert caught[0].filename == __file__
    with pytest.raises(AssertionError, match=r"\(too-short\)\n  too-short: sync.p99.9 rests"):
        MIXED.require("sync.p99.9 < 1ms")
    with warnings.catch_warnings(action="error"):
        MIXED.require("sync.p99 < 10ms", "read.p99.9 < 10ms")
        MIXED.require("sync.p99.9 < 10ms", accept="too-short")


def test_error_limits_work_on_a_run_whose_budget_allowed_errors(bed):
    flaky = bed(nbd_file(error_rate=0.2))
    load = sb.Block(flaky, ops=400, queue_depth=1, max_rate=400, max_error_rate="90%")
    with sb.start(load) as running, flaky.failing():
        result = running.result()
    assert 0 < result.errors < 360
    result.require("error_rate <= 90%", f"read.errors == {result.errors}")
    for limit in ("error_rate <= 0.1%", "errors <= 0"):
        with pytest.raises(AssertionError, match=f"FAIL  {limit}"):
            result.require(limit)


def test_the_command_line_says_too_short_in_one_line(cli, tmp_path):
    made(50).save(tmp_path / "brief.json")
    done = cli("show", tmp_path / "brief.json", "--require", "p99 < 1s")
    assert (done.returncode, done.stderr.count("\n")) == (0, 1)
    assert done.stderr.startswith("storbench: too-short: p99 rests on 50 operations")


def test_latency_in_a_name_means_a_job_where_there_is_one():
    made().require("latency.p99 <= 1ms", "read.latency.mean <= 1ms")
    plan = join_jobs([{"latency": made(1000, 0.5), "two\nlines": made(10**6, 0.001)}])
    plan.require("p99 <= 2ms", "two\nlines.p99 <= 2ms", "latency.latency.p99 > 400ms")
    with pytest.raises(AssertionError, match=r"FAIL  latency\.p99 <= 2ms: 500 ms"):
        plan.require("latency.p99 <= 2ms")
