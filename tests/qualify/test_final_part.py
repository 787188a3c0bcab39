"""How often the test of a job's final part is wrong, on seeded rates with known noise."""

import numpy as np
import pytest

from storbench.qualification.depth import final_part, final_shortfall

RUNS = 1000
LEAST = 4  # half-second windows
BOUND = 0.95


def noise(generator, count, spread, memory):
    """Each window keeps `memory` of the one before, as a busy neighbour's load does."""
    values = generator.normal(0, spread, count)
    for place in range(1, count):
        values[place] = memory * values[place - 1] + np.sqrt(1 - memory**2) * values[place]
    return np.exp(values - spread**2 / 2)


def share_failed(levels, spread, memory=0.0):
    generator = np.random.default_rng(1)
    runs = (np.array(levels) * noise(generator, len(levels), spread, memory) for _ in range(RUNS))
    return np.mean([len(final_part(rates, LEAST, BOUND)) > 0 for rates in runs])


@pytest.mark.parametrize("windows", [10, 80])
@pytest.mark.parametrize(
    ("level", "spread", "memory"), [(1, 0.01, 0), (1, 0.03, 0), (1.2, 0.15, 0), (1.2, 0.1, 0.7)]
)
def test_a_steady_rate_is_not_failed_for_its_noise(windows, level, spread, memory):
    assert share_failed([level] * windows, spread, memory) <= 0.005


@pytest.mark.parametrize(
    ("levels", "spread"),
    [
        ([1.05] * 60 + [0.85] * 20, 0.02),
        ([1.05] * 76 + [0.85] * 4, 0.01),
        ([0.97] * 60 + [0.94] * 20, 0.002),
        ([8.0] * 14 + [0.5] * 66, 0.2),
        ([8.0] * 20 + [1.05] * 54 + [0.85] * 6, 0.01),
        ([1.05] * 77 + [0.1] * 3, 0.01),
        (np.linspace(1.4, 0.8, 80), 0.01),
    ],
)
def test_a_fall_below_the_limit_is_found(levels, spread):
    assert share_failed(levels, spread) >= 0.99


def test_a_noisy_burst_does_not_excuse_the_flat_rate_after_it():
    burst = 8 * noise(np.random.default_rng(2), 60, 0.25, 0.5)
    assert final_part(np.append(burst, [0.85] * 20), LEAST, BOUND).tolist() == [0.85] * 20


@pytest.mark.parametrize("levels", [[1.2] * 40 + [0.6] * 30 + [1.2] * 10, [8.0] * 40 + [1.0] * 40])
def test_a_rate_that_ends_above_the_limit_has_not_fallen_short(levels):
    assert share_failed(levels, 0.01) == 0


def counted(rates, wave, phase):
    """The tenths of a second of a job whose operations end `wave` at a time."""
    amounts = wave * np.diff(np.floor(phase + np.cumsum([0, *rates]) / 10 / wave))
    return amounts, np.full(len(amounts), 0.1), amounts.sum()


@pytest.mark.parametrize("wave", [1, 16])
@pytest.mark.parametrize("seconds", [5, 10, 30])
@pytest.mark.parametrize("waves_a_second", [1.9, 1.98, 2.2, 3.8, 5.9, 7.9])
def test_a_slow_steady_rate_is_not_failed_for_where_its_operations_end(
    wave, seconds, waves_a_second
):
    rate = wave * waves_a_second
    for phase in np.linspace(0, 1, 25):
        assert not final_shortfall(*counted([rate] * seconds * 10, wave, phase), BOUND * rate)


@pytest.mark.parametrize(
    ("before", "after", "seconds"), [(8, 6, 10), (31, 5, 2), (8000, 3, 2), (8, 0, 2)]
)
def test_a_fall_to_a_slow_rate_is_found(before, after, seconds):
    job = counted([before] * 200 + [after] * seconds * 10, 1, 0.5)
    assert final_shortfall(*job, 7)[0] == pytest.approx(after, rel=0.2)
