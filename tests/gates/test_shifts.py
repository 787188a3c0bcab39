"""When a metric changed for good: by simulation, since the rate of false alarms is a promise."""

import random

import pytest

from storbench.gates.change import FALSE_ALARMS, lasting_shifts


def firsts(values):
    return [shift.first for shift in lasting_shifts(values)]


def nights(chance, count, noise, bad=0):
    """Steady, but for `bad` nights that are neighbours half of the time."""
    values = [1000 * chance.lognormvariate(0, noise) for _ in range(count)]
    start = chance.randrange(count - 1)
    places = chance.choice([[start, start + 1], chance.sample(range(count), 2)])
    for place in places[:bad]:
        values[place] *= chance.uniform(0.1, 0.9)
    return values


def test_one_or_two_bad_nights_are_no_change_wherever_they_fall():
    for one in range(10):
        for other in range(one, 10):
            assert not firsts([300 if night in (one, other) else 1000 for night in range(10)])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1000] * 7 + [800] * 3, [7]),
        ([1000] * 4 + [500] * 4 + [1000] * 4, [4, 8]),
        ([1000, 100, 1000, 1000, 1000, 800, 800, 800, 100, 800], [5]),
        ([1000] * 5 + [970] * 5, []),
        ([0] * 5 + [2] * 5, [5]),
        ([0] * 10, []),
        ([1000, 1000, 500, 500, 500], []),
    ],
)
def test_a_change_begins_with_the_first_run_at_the_new_level(values, expected):
    assert firsts(values) == expected


@pytest.mark.parametrize(
    ("count", "trials"),
    [
        (10, 200),
        pytest.param(6, 2000, marks=pytest.mark.full),
        pytest.param(10, 2000, marks=pytest.mark.full),
        pytest.param(30, 500, marks=pytest.mark.full),
        pytest.param(100, 40, marks=pytest.mark.full),
    ],
)
def test_the_rate_of_false_alarms(count, trials):
    chance = random.Random(count)
    for noise in (0.02, 0.1, 0.3):
        cases = [nights(chance, count, noise, bad) for bad in (0, 1, 2) for _ in range(trials)]
        assert sum(bool(firsts(values)) for values in cases) < FALSE_ALARMS * len(cases)


def test_a_loss_of_a_fifth_is_found_among_ten_nights_with_two_bad_ones():
    chance, found = random.Random(0), 0
    for _ in range(300):
        values = nights(chance, 10, 0.02, bad=2)
        found += bool(firsts(values[:5] + [0.8 * value for value in values[5:]]))
    assert found >= 0.9 * 300
