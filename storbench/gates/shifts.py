"""Where a metric moved to a new level and stayed there, in a series of runs.

The series is cut into level periods, and a cut is kept only if a t-test confirms it. The
arithmetic is on logarithms, so that a change is a ratio.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

from storbench.gates.change import tail

LASTING = 3  # runs at each level, so that one or two bad ones are no change
LEAST_SHIFT = 0.05
FALSE_ALARMS = 0.01  # at most this share of steady series get a shift; a simulation tests it

_LEAST_NOISE = 0.005  # capped volumes repeat exactly, and a histogram's buckets are this coarse
_STRAY = 3.0  # standard deviations from its level
_CUT_COST = 1.3 * _STRAY**2  # more than one stray run's
_ALPHA = 0.001  # below FALSE_ALARMS, since leaving out strays understates the noise


class Shift(NamedTuple):
    first: int  # the index of the first run at the new level
    runs: int  # from there to the next shift, or to the end
    before: float  # the median of each level
    after: float


def lasting_shifts(values: Sequence[float]) -> list[Shift]:
    """`values` are in the order of time, and none is negative."""
    if len(values) < 2 * LASTING or not max(values):
        return []
    offset = 0 if min(values) else max(values) / 100  # errors and downtime are often zero
    logs = [math.log(value + offset) for value in values]
    edges = _level_periods(logs)
    while len(edges) > 2:
        chances = [_chance(logs[a:b], logs[b:c]) for a, b, c in _triples(edges)]
        if max(chances) * (len(logs) - 2 * LASTING + 1) <= _ALPHA:  # a cut had that many places
            break
        del edges[1 + chances.index(max(chances))]
    return [
        Shift(b, c - b, median(values[a:b]), median(values[b:c])) for a, b, c in _triples(edges)
    ]


def _triples(edges: list[int]) -> list[tuple[int, int, int]]:
    return [(a, b, c) for (a, b), (_, c) in pairwise(pairwise(edges))]


def _level_periods(logs: list[float]) -> list[int]:
    """The edges of the periods that fit best, where a stray run's cost is capped."""
    steps = sorted(abs(a - b) for lag in (1, 2, 3) for a, b in zip(logs, logs[lag:], strict=False))
    # The smallest quarter of the steps cross neither a shift nor a stray run. In normal noise they
    # end at 0.45 standard deviations.
    noise = max(steps[len(steps) // 4] / 0.45, _LEAST_NOISE)

    def cost(period: list[float]) -> float:
        level = median(period)
        return _CUT_COST + sum(min(abs(x - level) / noise, _STRAY) ** 2 for x in period)

    best = {0: (0.0, [0])}  # for each end, the least cost so far and its edges
    for end in range(LASTING, len(logs) + 1):
        best[end] = min(
            (spent + cost(logs[start:end]), [*edges, end])
            for start, (spent, edges) in best.items()
            if end - start >= LASTING
        )
    return best[len(logs)][1]


def _chance(before: list[float], after: list[float]) -> float:
    """That noise alone would set two periods so far apart; 1 if the gap is small or brief."""
    sides = [(side, median(side)) for side in (before, after)]
    spread = 1.48 * median(abs(x - level) for side, level in sides for x in side)
    gap = abs(sides[0][1] - sides[1][1])
    reach = max(_STRAY * spread, gap / 2)
    kept = [[x for x in side if abs(x - level) <= reach] for side, level in sides]
    if gap < math.log1p(LEAST_SHIFT) or min(map(len, kept)) < LASTING:
        return 1.0
    degrees = sum(map(len, kept)) - 2
    means = list(map(fmean, kept))
    squares = sum((x - mean) ** 2 for side, mean in zip(kept, means, strict=True) for x in side)
    noise = max(math.sqrt(squares / degrees), _LEAST_NOISE)
    error = noise * math.sqrt(sum(1 / len(side) for side in kept))
    return 2 * tail(abs(means[0] - means[1]) / error, degrees)
