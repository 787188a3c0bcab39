"""A run that goes on until it is steady, and reports that window alone."""

import threading

import numpy as np
import pytest
from gates.made_results import made, track
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import storbench as sb
from storbench.results.interval import Interval
from storbench.runner.steady import SteadyWatch, WindowKeeper
from storbench.workloads.workload import SteadyRule

RULE = SteadyRule(window=60, limit=0.1)


def paced(**options):
    usual = {"engine": "null", "max_rate": "2k", "steady": "30%", "steady_window": 1}
    return sb.Block("nowhere", **usual | options)


@pytest.mark.parametrize(
    ("rounds", "holds"),
    [
        ([100, 109, 91, 109, 100], True),
        ([100, 111, 89, 111, 100], False),  # the range is over 20%, with no slope
        ([104, 102, 100, 98, 96], True),
        ([106, 103, 100, 97, 94], False),  # the slope is over 10%, within the range
        ([0] * 5, False),
    ],
)
def test_both_of_snias_tests_must_hold(rounds, holds):
    assert RULE.holds(rounds) == holds


@given(st.floats(0, 55))
def test_the_window_never_holds_the_last_of_an_earlier_higher_rate(drop):
    watch = SteadyWatch({"job": paced(steady="10%", steady_window=60)})
    for end in range(1, 200):
        ops = round(5000 + 15000 * min(1, max(0, drop - end + 1)))
        cells = [("read", (ops, 0, 0, 0, 0, 0), 0, b"")]
        watch.take(Interval({"job": cells}, {"job": end}, end - 1, end, None))
    assert drop <= watch.ends["job"] - 60 <= drop + 2


def test_nor_the_last_burst_of_a_throttle_in_a_short_window():
    watch = SteadyWatch({"job": paced(steady="10%", steady_window=4)})
    for tick, ops in enumerate([4000] * 8 + [0, 1000] + [625] * 60, start=1):
        cells = [("read", (ops, 0, 0, 0, 0, 0), 0, b"")]
        watch.take(Interval({"job": cells}, {"job": tick / 8}, (tick - 1) / 8, tick / 8, None))
    assert 10 / 8 <= watch.ends["job"] - 4 <= 2


@pytest.mark.alone
def test_a_volume_whose_cap_drops_is_reported_at_the_lower_rate(loop, cap, tmp_path):
    cap.set(read_iops=20_000)
    drop = threading.Timer(2, cap.set, kwargs={"read_iops": 5000})
    work = sb.Block(loop, duration=60, warmup=0, steady="10%", steady_window=4)
    with cap.inside(), sb.start(work.replace(op_log=tmp_path / "ops")) as running:
        drop.start()
        result = running.result()
    steady = result.details["steady"]
    assert (result.status, steady["reached"], result.seconds) == ("complete", True, 4)
    assert result.iops == pytest.approx(5000, rel=0.04)
    assert 1.5 < steady["start"] == steady["end"] - 4
    assert result.approach.seconds < 30
    assert result.approach.timeline.iops[:8].mean() > 7000
    assert len(result.operations()) == pytest.approx(result.ops, rel=0.04)
    assert not {"stopped", "unsteady", "not-steady"} & {f.code for f in result.findings}

    result.save(tmp_path / "steady.json")
    ax = sb.load(tmp_path / "steady.json").plot(ax=Figure().add_subplot())
    assert ax.get_xlim()[1] == pytest.approx(result.approach.seconds)
    assert "in the steady window" in ax.get_title("left")


def test_a_rate_that_never_settles_is_invalid():
    result = sb.run(paced(think_time="0.6s", burst=50, max_rate=None, duration=1.5, warmup=0))
    assert [finding.code for finding in result.invalidating()] == ["not-steady"]
    assert not result.details["steady"]["reached"]
    assert result.seconds == pytest.approx(1, abs=0.15)


def test_the_steady_jobs_of_a_stage_end_together():
    jobs = {"loose": paced(), "strict": paced(steady="10%", max_rate="1k")}
    result = sb.run({name: job.replace(duration=60, warmup=0) for name, job in jobs.items()})
    ends = {job.details["steady"]["end"] for job in result.jobs.values()}
    assert len(ends) == 1
    assert [job.seconds for job in result.jobs.values()] == [1, 1]
    assert result.iops == pytest.approx(result.ops, rel=0.02)
    assert result.iops == pytest.approx(3000, rel=0.2)
    assert result.to_frame("second")["iops"].tolist() == [pytest.approx(result.iops)]
    assert result.approach.ops > result.ops


@pytest.mark.parametrize(
    "other", [{"steady_window": 2}, {"duration": 3}, {"steady": None, "steady_window": None}]
)
def test_jobs_whose_windows_would_differ_have_no_total_and_are_refused(other):
    with pytest.raises(sb.Refused, match="t would cover another period"):
        sb.run({"s": paced(duration=6), "t": paced(**{"duration": 6, **other})})


def test_a_window_that_ends_with_its_run_has_each_operation_in_its_interval(tmp_path):
    result = sb.run(paced(duration=1, warmup=0, op_log=tmp_path / "ops"), repeat=2)
    for run in result.runs:
        edges = [*run.timeline.edges[:-1], np.inf]
        logged = np.histogram(run.operations()["time"], edges)[0]
        assert run.timeline.ops == pytest.approx(logged, abs=40)
    assert len(result.approach.operations()) == result.approach.ops
    ax = result.plot(ax=Figure().add_subplot())
    assert [round(span.get_x()) for span in ax.patches] == [0, 1]


@pytest.mark.parametrize(("late", "kinds"), [(0, {}), (2, {"EIO": 2})])
def test_a_windows_kinds_of_error_are_its_own(late, kinds):
    keeper = WindowKeeper(SteadyRule(window=1, limit=0.1))
    for end, errors in ((1, 5), (2, late)):
        keeper.take(end, [("read", (0, 0, errors, 0, 0, 0), 0, b"")])
    whole = made(series={"read": track(0, errors=5 + late)}, error_kinds={"EIO": 5 + late})
    window = keeper.cut(whole, 2)
    assert (window.errors, window.error_kinds) == (late, kinds)
    assert window.approach.error_kinds == whole.error_kinds


def test_a_store_reaches_a_steady_state_too(nginx):
    work = sb.S3(nginx.url, existing=True, max_rate=500, steady="30%", steady_window=1, duration=60)
    result = sb.run(work.replace(warmup=0))
    assert (result.details["steady"]["reached"], result.seconds) == (True, 1)
    assert result["get.ttfb"].ops == result.ops


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"steady": None}, "applies only with `steady`"),
        ({"passes": 1}, "decides when the run ends"),
        ({"duration": 2, "steady_window": 3}, "shorter than the steady window"),
        ({"steady": 10}, "out of range"),
    ],
)
def test_options_that_contradict_a_steady_run_are_refused(options, cause):
    with pytest.raises(sb.Refused, match=cause):
        paced(**options)


def test_the_ssd_suite_fills_twice_and_needs_consent_on_a_device(loop):
    with pytest.raises(sb.Refused, match="destroy_data"):
        sb.qualify(loop, "ssd")
    result = sb.qualify(loop, "ssd", size="8M", duration=1, warmup=0, destroy_data=True)
    assert result.jobs["fill"].bytes == 16 * 2**20
    assert all("steady" in result.jobs[name].details for name in ("random-write", "random-read"))


def test_a_load_that_ends_by_itself_is_refused_with_that_reason(tmp_path):
    with pytest.raises(sb.Refused, match="ends when its files or objects are all"):
        sb.Files(tmp_path, op="delete", steady="10%")
