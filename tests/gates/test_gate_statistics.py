"""The arithmetic against SciPy's, and the gate's error rates on seeded simulations."""

import math
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from storbench.gates.change import assess_changes, critical, tail
from storbench.gates.compare import DEFAULT_PAIRS, DEFAULT_TOLERANCE, pair_order
from storbench.results.metrics import Metric

IOPS, MEAN, MEDIAN = Metric("", "iops"), Metric("", "mean"), Metric("", "p50")
NOISE = 0.05
TRIALS = 2000


@given(st.floats(1e-4, 0.45), st.floats(1, 2000))
def test_students_quantiles_are_scipys(chance, degrees):
    assert critical(chance, degrees) == pytest.approx(stats.t.isf(chance, degrees), 1e-8)


@given(st.floats(-1e13, 1e13) | st.floats(-6, 6), st.floats(1, 2000))
def test_students_tail_is_scipys(t, degrees):
    assert tail(t, degrees) == pytest.approx(stats.t.sf(t, degrees), rel=1e-8, abs=1e-12)


@given(st.integers(0, 10**6), st.integers(2, 30), st.integers(2, 30), st.booleans())
def test_the_interval_is_scipys_on_the_logarithms(seed, count, other, paired):
    chance = np.random.default_rng(seed)
    old, new = chance.normal(9, 0.05, count), chance.normal(8.9, 0.2, count if paired else other)
    test = stats.ttest_rel(new, old) if paired else stats.ttest_ind(new, old, equal_var=False)
    for metric in (IOPS, MEAN):
        (change,) = assess_changes({metric: (np.exp(old), np.exp(new))}, 0.1, paired)
        assert [change.low, change.high] == pytest.approx(np.expm1(test.confidence_interval(0.9)))
        assert change.change == pytest.approx(change.new / change.old - 1)


@given(st.integers(0, 10**6), st.integers(1, 5), st.floats(0.7, 1.4))
def test_a_verdict_is_what_its_interval_or_a_gross_loss_shows(seed, count, factor):
    chance = np.random.default_rng(seed)
    metrics = [Metric(f"job{n}", "mean" if n % 2 else "iops") for n in range(count)]
    values = {m: chance.lognormal(0, NOISE, (2, 6)) * [[1], [factor]] for m in metrics}
    for change in assess_changes(values, 0.1, paired=True):
        sign = -1 if change.metric.more_is_better else 1
        least, most = sorted((sign * change.low, sign * change.high))
        assert change.limit == pytest.approx(sign * 0.1)
        assert change.verdict == (
            "fail"
            if least > 0.1 or sign * change.change > 0.2
            else "pass"
            if most < 0.1
            else "inconclusive"
        )


@given(st.integers(1, 50), st.integers())
def test_each_side_goes_first_equally_often(pairs, seed):
    order = pair_order(pairs, seed)
    assert [set(order[i : i + 2]) for i in range(0, len(order), 2)] == [{0, 1}] * pairs
    assert abs(2 * sum(order[::2]) - pairs) == pairs % 2


def drifting(chance):
    """The logarithm of a machine's speed, run by run: noise, a trend and a slow wander."""
    trend, wander = chance.uniform(-0.01, 0.01), 0.0
    for run in range(10**6):
        wander = 0.8 * wander + chance.gauss(0, 0.02)
        yield trend * run + wander + chance.gauss(0, NOISE)


def paired_changes(chance, factor, metrics):
    order, values = pair_order(DEFAULT_PAIRS, chance.random()), {}
    for metric in metrics:
        values[metric] = [], []
        for side, speed in zip(order, drifting(chance), strict=False):
            values[metric][side].append(math.exp(speed) * factor**side)
    return assess_changes(values, DEFAULT_TOLERANCE, paired=True)


def shares(verdicts):
    counts = Counter(verdicts)
    print({verdict: f"{count / counts.total():.2%}" for verdict, count in counts.items()})
    return Counter({verdict: count / counts.total() for verdict, count in counts.items()})


def simulated(factor, metric=IOPS):
    chance = random.Random(6)
    return shares(paired_changes(chance, factor, [metric])[0].verdict for _ in range(TRIALS))


@pytest.mark.parametrize("metric", [IOPS, MEDIAN], ids=str)
def test_the_default_gate_passes_an_unchanged_system(metric):
    outcome = simulated(1.0, metric)
    assert outcome["pass"] >= 0.95
    assert outcome["fail"] <= 0.01


@pytest.mark.parametrize(("metric", "factor"), [(IOPS, 0.8), (MEDIAN, 1.2)], ids=str)
def test_the_default_gate_catches_the_loss_of_a_fifth(metric, factor):
    assert simulated(factor, metric)["fail"] >= 0.95


def test_at_the_tolerance_itself_either_verdict_is_rare():
    outcome = simulated(0.9)
    assert max(outcome["pass"], outcome["fail"]) <= 0.06


def test_more_metrics_do_not_bring_more_false_alarms():
    chance, metrics = random.Random(7), [Metric(f"job{n}", "iops") for n in range(6)]
    trials = (paired_changes(chance, 0.9, metrics) for _ in range(TRIALS // 2))
    assert shares(any(c.verdict == "fail" for c in changes) for changes in trials)[True] <= 0.06


def test_a_change_of_the_detectable_size_is_caught_four_times_in_five():
    chance = random.Random(8)
    detectable = np.mean([paired_changes(chance, 1, [IOPS])[0].detectable for _ in range(300)])
    assert simulated(0.9 * (1 - detectable))["fail"] == pytest.approx(0.8, abs=0.05)


def test_a_stored_baseline_is_weaker_than_pairs_when_days_differ():
    chance = np.random.default_rng(9)

    def verdict(factor):
        old, new = chance.lognormal(0, NOISE, (2, 10)) * chance.lognormal(0, NOISE, (2, 1))
        return assess_changes({IOPS: (old, new * factor)}, 0.1, paired=False)[0].verdict

    assert 0.01 < shares(verdict(1.0) for _ in range(TRIALS // 2))["fail"] < 0.05
    assert 0.8 < shares(verdict(0.8) for _ in range(TRIALS // 2))["fail"] < 0.95


def test_a_single_run_a_side_fails_a_gross_loss_and_hardly_ever_noise():
    chance = np.random.default_rng(10)

    def verdict(factor):
        old, new = chance.lognormal(0, NOISE, (2, 1))
        return assess_changes({IOPS: (old, new * factor)}, 0.1, paired=False)[0].verdict

    assert shares(verdict(1.0) for _ in range(TRIALS))["fail"] < 0.005
    assert shares(verdict(0.5) for _ in range(TRIALS))["fail"] == 1


def test_a_gated_tail_seldom_fails_for_its_noise():
    chance, p99 = np.random.default_rng(11), Metric("sync", "p99")

    def verdict(factor):
        old, new = chance.lognormal(0, 0.25, (2, 10)) * chance.lognormal(0, 0.1, (2, 1))
        return assess_changes({p99: (old, new * factor)}, 0.1, False, tails=[p99])[0].verdict

    assert shares(verdict(1.0) for _ in range(TRIALS // 2))["fail"] < 0.01
    assert shares(verdict(3.0) for _ in range(TRIALS // 2))["fail"] > 0.95


def test_runs_that_agree_exactly_still_get_a_verdict():
    for paired in (True, False):
        same, worse = ({IOPS: ([500] * 3, [new] * 3)} for new in (500, 400))
        assert assess_changes(same, 0.1, paired)[0].verdict == "pass"
        assert assess_changes(worse, 0.1, paired)[0].verdict == "fail"
    one_bucket_apart = {MEDIAN: ([1.0] * 3, [1.007] * 3)}
    assert assess_changes(one_bucket_apart, 0.005, True)[0].verdict == "inconclusive"
