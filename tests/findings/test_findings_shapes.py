"""The engine-neutral checks on made-up timelines: many shapes, and no dependence on the machine."""

import numpy as np
import pytest
from findings.looking import codes, message

from storbench.base.findings import too_short
from storbench.results.checks import with_run_findings
from storbench.results.result import Result
from storbench.results.series import bucket_of
from storbench.results.timeline import TICK, Timeline

MILLISECOND = 10**6


def judged(rates, fastest=1000, **workload):
    """A result with these operations per second in each interval."""
    bucket = int(bucket_of(np.array([MILLISECOND]))[0])
    cells = [
        (
            0,
            index,
            (n, n * 5000, 0, n * MILLISECOND, fastest, MILLISECOND),
            bucket,
            np.int64(n).tobytes(),
        )
        for index, n in enumerate(np.round(np.asarray(rates) * TICK).astype(int))
    ]
    tick = round(TICK * 1e9)
    timeline = Timeline.from_cells(["get"], cells, tick, len(rates) * tick)
    return with_run_findings(Result(timeline, workload={"duration": timeline.seconds, **workload}))


def noisy(rates, noise, seed=0):
    return rates * np.random.default_rng(seed).normal(1, noise, len(rates))


@pytest.mark.parametrize("at", [16, 40, 64])
def test_a_cliff_is_placed(at):
    rates = noisy(np.where(np.arange(80) < at, 30_000, 5000), 0.03)
    assert f"after {at * TICK:g} s" in message(judged(rates), "unsteady")


@pytest.mark.parametrize("phase", range(4))
def test_a_cliff_is_seen_through_a_throttles_slices(phase):
    slices = np.roll(np.tile([4800, 4800, 3200, 3200], 4), phase)
    assert "fell from 4k to 400" in message(judged([*slices, *[400] * 8]), "unsteady")


@pytest.mark.parametrize(("first", "last", "word"), [(9000, 4000, "drifted"), (4000, 9000, "rose")])
def test_a_drift(first, last, word):
    assert word in message(judged(noisy(np.linspace(first, last, 80), 0.02)), "unsteady")


@pytest.mark.parametrize("intervals", [1, 3, 16, 80, 250])
def test_noise_is_neither_unsteady_nor_capped(intervals):
    for seed in range(30):
        found = codes(judged(noisy(np.full(intervals, 43_210), 0.1, seed)))
        assert not found & {"unsteady", "capped"}, seed


def test_a_few_operations_have_no_shape():
    assert codes(judged([16] * 20 + [8] * 20)) == {"too-short"}


@pytest.mark.parametrize(
    ("rate", "noise", "fires"),
    [(80_000, 0.01, True), (16_000, 0.02, True), (43_210, 0.001, True), (43_210, 0.02, False)],
)
def test_capped_needs_a_round_number_or_a_dead_flat_line(rate, noise, fires):
    assert ("capped" in codes(judged(noisy(np.full(80, rate), noise)))) == fires


@pytest.mark.parametrize(
    ("rate", "noise", "fires"),
    [(80_000, 0.01, False), (43_210, 0.001, False), (80_000, 0.001, True)],
)
def test_where_every_operation_queues_alike_capped_needs_both(rate, noise, fires):
    steady = judged(noisy(np.full(80, rate), noise), fastest=MILLISECOND // 2)
    assert ("capped" in codes(steady)) == fires


@pytest.mark.parametrize(("percent", "needed"), [(50, 20), (1, 1000), (99, 1000), (99.9, 10_000)])
def test_too_short_for_a_percentile(percent, needed):
    assert too_short(needed, percent) is None
    short = too_short(needed - 1, percent, "write")
    assert short.message.startswith(f"write.p{percent:g} rests on {needed - 1:,} operations")
    assert not short.invalidates


def test_the_extremes_are_never_too_short():
    assert too_short(1, 100) is None
    assert too_short(1, 0) is None
