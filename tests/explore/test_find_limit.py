"""The search for the highest rate: its logic on models, and its answer behind a real cap."""

import math
import random

import pytest
from explore.made_sweeps import search_of
from gates.made_results import made
from hypothesis import given
from hypothesis import strategies as st

import storbench as sb
from storbench.sweeps.run import MAX_TRIALS
from storbench.sweeps.search import Bisection, confirmed_rate


def searched(meets, start=10_000.0, highest=math.inf, precision=0.05):
    bisection, trials = Bisection(start, start / 64, highest, precision), []
    while rate := bisection.next_rate(trials):
        trials.append((rate, meets(rate, len(trials))))
        assert len(trials) < 200
    return trials


@given(st.floats(200, 30_000), st.sampled_from([0.01, 0.05, 0.2]))
def test_the_answer_is_just_under_the_true_limit_and_was_met_twice(limit, precision):
    trials = searched(lambda rate, _: rate <= limit, precision=precision)
    rate = confirmed_rate(trials)
    assert limit * (1 - precision) <= rate <= limit
    assert trials.count((rate, True)) == 2
    assert len(trials) <= 16


@given(st.floats(400, 9_000), st.integers(0, 8))
def test_one_stall_does_not_decide_the_answer(limit, unlucky):
    trials = searched(lambda rate, index: rate <= limit and index != unlucky)
    assert limit * 0.9 <= confirmed_rate(trials) <= limit
    assert len(trials) <= MAX_TRIALS


@given(st.floats(400, 9_000), st.integers(0, 8))
def test_one_lucky_run_is_never_the_answer(limit, lucky):
    assert confirmed_rate(searched(lambda rate, index: rate <= limit or index == lucky)) <= limit


@given(st.integers(0, 10**6))
def test_a_search_ends_however_erratic_the_storage(seed):
    chance = random.Random(seed)
    trials = searched(lambda *_: chance.random() < 0.5)
    outcomes = [met for rate, met in trials if rate == confirmed_rate(trials)]
    assert outcomes[-2:] in ([True, True], [])


def test_a_search_stays_within_its_bounds():
    assert confirmed_rate(searched(lambda *_: True, highest=11_000)) == 11_000
    hopeless = searched(lambda *_: False)
    assert confirmed_rate(hopeless) is None
    assert len(hopeless) == 7


@pytest.mark.parametrize(
    ("run", "misses"),
    [
        (made(1000), []),
        (made(1000, 0.003), ["p99"]),
        (made(950), ["rate-missed"]),
        (made(950, workload={"arrivals": "poisson"}), []),
        (made(1000, findings=["cached"]), ["cached"]),
        (
            made(1000, findings=["rate-missed"], workload={"accept": ["rate-missed"]}),
            ["rate-missed"],
        ),
    ],
)
def test_a_trial_counts_only_if_it_is_valid_kept_its_rate_and_met_the_limit(run, misses):
    search = search_of((1000.0, run), (1000.0, run))
    assert search.misses(search.points[-1]) == misses
    assert search.rate == (None if misses else 1000)


def test_an_unfinished_search_has_no_answer():
    search = search_of(*[(1000.0, made(1000))] * 2, status="interrupted", reason="interrupted")
    assert search.rate is None
    with pytest.raises(AssertionError, match="did not finish"):
        search.require()


def test_it_lands_within_a_tenth_of_a_known_cap(loop, cap):
    # The throttle lets I/O through in slices of 100 ms, so a tail limit would find the slices.
    cap.set(read_iops=500)
    with cap.inside():
        search = sb.find_limit(sb.Block(str(loop), duration=2, warmup=0.5), "p50 <= 100ms")
    assert search.rate == pytest.approx(500, rel=0.1), str(search)
    assert search.result.iops == pytest.approx(500, rel=0.1)
    assert search.result is search.require("iops >= 450").result


def test_jobs_that_run_at_once_share_the_rate(disk_dir):
    job = sb.Block(disk_dir, size="4M", duration=0.3, max_rate=100, arrivals="poisson")
    search = sb.find_limit({"a": job, "b": job}, "p50 <= 5s", precision="50%")
    asked = [run.workload for run in search[1].jobs.values()]
    assert sum(w["rate"] for w in asked) == pytest.approx(search.trials[0][0])
    assert [w["arrivals"] for w in asked] == ["poisson"] * 2
    assert max(rate for rate, _ in search.trials) <= 200


def test_a_workload_that_cannot_be_believed_is_not_searched():
    search = sb.find_limit(sb.Block("nowhere", engine="null", duration=0.05), "p99 <= 1s")
    assert (search.rate, len(search)) == (None, 1)
    assert "null-engine" in str(search)


@pytest.mark.parametrize(
    ("limits", "options", "message"),
    [
        ((), {}, "give a limit"),
        (("iops >= 5k",), {}, "not an upper limit"),
        (("p99 <= 2",), {}, "needs a unit"),
        (("p99 <= 2ms",), {"passes": 1}, "give `duration`"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(disk_dir, limits, options, message):
    with pytest.raises(sb.Refused, match=message):
        sb.find_limit(sb.Block(disk_dir / "file", **options), *limits)
    assert not list(disk_dir.iterdir())


def test_a_limit_on_an_operation_that_never_runs_is_an_error(disk_dir):
    with pytest.raises(sb.Refused, match="has no write"):
        sb.find_limit(sb.Block(disk_dir / "file", size="4M", duration=0.05), "write.p99 <= 1s")
    assert not list(disk_dir.iterdir())


def test_an_answer_from_too_few_operations_for_its_percentile_says_so():
    search = search_of(*[(1000.0, made(1000))] * 2, limit="p99.9 <= 2ms")
    assert "too-short: p99.9 rests on 1,000" in str(search)
    assert "too few operations to be sure" in repr(search)
    with pytest.warns(sb.GateWarning, match="too-short"):
        search.require()
