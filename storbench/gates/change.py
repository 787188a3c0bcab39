"""How a metric changed: between two sets of runs, and where a series of runs moved to a new level.

One run is one observation. The arithmetic is on logarithms, so that a change is a ratio.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from statistics import fmean, geometric_mean, median, variance
from typing import NamedTuple, TypeAlias

from storbench.base.errors import Refused, refusals_about
from storbench.base.units import parse_share
from storbench.results.metrics import Metric
from storbench.results.verdict import Outcome

_TINY = 1e-300

LASTING = 3  # runs at each level, so that one or two bad ones are no change
LEAST_SHIFT = 0.05
FALSE_ALARMS = 0.01  # at most this share of steady series get a shift; a simulation tests it

_LEAST_NOISE = 0.005  # capped volumes repeat exactly, and a histogram's buckets are this coarse
_STRAY = 3.0  # standard deviations from its level
_CUT_COST = 1.3 * _STRAY**2  # more than one stray run's
_ALPHA = 0.001  # below FALSE_ALARMS, since leaving out strays understates the noise


def tail(t: float, degrees: float) -> float:
    """The chance of a value above `t`."""
    square = t * t
    both = _beta_share(degrees / (degrees + square), square / (degrees + square), degrees / 2, 0.5)
    return both / 2 if t > 0 else 1 - both / 2


@lru_cache(maxsize=256)
def critical(chance: float, degrees: float) -> float:
    """The value that is exceeded with this chance, which is at most a half."""
    low, high = 0.0, 1.0
    while tail(high, degrees) > chance:
        low, high = high, 2 * high
    for _ in range(45):
        middle = (low + high) / 2
        low, high = (middle, high) if tail(middle, degrees) > chance else (low, middle)
    return high


def _beta_share(x: float, rest: float, a: float, b: float) -> float:
    """The regularised incomplete beta function. `rest` is 1 - x, without its rounding error."""
    if not x or not rest:
        return x
    if x > (a + 1) / (a + b + 2):  # the fraction converges quickly only below this point
        return 1 - _beta_share(rest, x, b, a)
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log(rest) - log_beta) / (a * _fraction(x, a, b))


def _fraction(x: float, a: float, b: float) -> float:
    """Its continued fraction, 1 + d1 / (1 + d2 / ...), by Lentz's method."""
    value, upper, lower = 1.0, 1.0, 0.0
    for step in range(1, 1000):
        m = step // 2
        term = x * (-(a + m) * (a + b + m) if step % 2 else m * (b - m))
        term /= (a + step - 1) * (a + step)
        upper = (1 + term / upper) or _TINY
        lower = 1 / ((1 + term * lower) or _TINY)
        value *= upper * lower
        if abs(upper * lower - 1) < 1e-15:
            break
    return value


Values: TypeAlias = Sequence[float]

ALPHA = 0.05  # the chance that a bound is wrong
MISS = 0.2  # the chance of overlooking a change of the detectable size
TAIL_ALLOWANCE = 5  # times the tolerance, for a tail that was not asked for by name
# Runs whose percentiles fall in one bucket of the histogram are not known to agree exactly.
_LEAST_ERROR = 1e-12  # identical runs have no noise, and a loss is divided by this
_BUCKET_ERROR = 0.004


@dataclass(frozen=True)
class Change:
    """One metric of a comparison. Changes are shares of the old value: -0.2 is a fifth less.

    With a single run on either side `low`, `high` and `detectable` are NaN.
    """

    metric: Metric  # str() is its name; it has `unit.format(value)` and `more_is_better`
    old_values: tuple[float, ...]  # one for each run; pairs have the same index
    new_values: tuple[float, ...]
    change: float
    low: float  # each bound is one-sided, at 95% or more
    high: float
    limit: float  # the worst change that is tolerated
    detectable: float  # how far past the limit a change must be to fail four times in five
    verdict: Outcome

    @property
    def outcome(self) -> Outcome:
        return self.verdict

    @property
    def old(self) -> float:
        return geometric_mean(self.old_values)

    @property
    def new(self) -> float:
        return geometric_mean(self.new_values)

    @property
    def improved(self) -> bool:
        """Whether it is surely better by more than the tolerance."""
        return self.low > -self.limit if self.metric.more_is_better else self.high < -self.limit

    @property
    def fails_on_estimate(self) -> bool:
        """Whether it fails for its size alone, where the interval would not have failed it."""
        shown = self.high < self.limit if self.metric.more_is_better else self.low > self.limit
        return self.verdict == "fail" and not shown


class _Loss(NamedTuple):
    """The logarithm of the factor by which a metric got worse."""

    mean: float
    error: float
    degrees: float  # zero if nothing is known of the noise
    tolerated: float
    gross: float  # a mean beyond this fails, whatever the noise

    def margin(self, chance: float) -> float:
        return critical(chance, self.degrees) * self.error if self.degrees else math.nan

    def p_value(self) -> float:
        """Of the claim that the loss is tolerable."""
        excess = (self.mean - self.tolerated) / self.error
        return tail(excess, self.degrees) if self.degrees else 1.0


def parse_tolerance(value: object) -> float:
    with refusals_about("tolerance"):
        share = parse_share(value)
    if not share < 1:
        raise Refused(f"tolerance: {value!r} is {share:.0%}; write a share below 100%, such as 10%")
    return share


def assess_changes(
    values: Mapping[Metric, tuple[Values, Values]],
    tolerance: float,
    paired: bool,
    tails: Collection[Metric] = (),
) -> tuple[Change, ...]:
    """A change for each metric, from its old and its new values.

    The metrics in `tails` get an allowance for their noise.
    """
    losses = {
        metric: (_tail_loss if metric in tails else _loss)(metric, *sides, tolerance, paired)
        for metric, sides in values.items()
    }
    alphas = _holm({metric: loss.p_value() for metric, loss in losses.items()})
    return tuple(_change(m, *values[m], losses[m], alphas[m]) for m in values)


def _worse(metric: Metric) -> int:
    return -1 if metric.more_is_better else 1


def _loss(metric: Metric, old: Values, new: Values, tolerance: float, paired: bool) -> _Loss:
    if min(*old, *new) <= 0:
        raise Refused(f"{metric} is zero in a run, so it has no ratio; compare another metric")
    before, after = ([math.log(value) for value in side] for side in (old, new))
    error, degrees = 0.0, 0.0
    if min(len(old), len(new)) > 1:
        error, degrees = (_paired_noise if paired else welch_noise)(before, after)
    return _Loss(
        _worse(metric) * (fmean(after) - fmean(before)),
        max(error, _LEAST_ERROR if metric.percentile is None else _BUCKET_ERROR),
        degrees,
        abs(math.log1p(_worse(metric) * tolerance)),
        _gross(metric, tolerance),
    )


def _gross(metric: Metric, tolerance: float) -> float:
    """Twice the tolerance. A rate can't lose 100%, so half of the tolerated rate also counts."""
    if metric.more_is_better:
        return -math.log(max(1 - 2 * tolerance, (1 - tolerance) / 2))
    return math.log1p(2 * tolerance)


def _tail_loss(metric: Metric, old: Values, new: Values, tolerance: float, paired: bool) -> _Loss:
    """One stall can multiply a run's tail, so the estimate counts only if all the runs agree."""
    loss = _loss(metric, old, new, TAIL_ALLOWANCE * tolerance, paired)
    return loss if min(new) > max(old) else loss._replace(gross=math.inf)


def _paired_noise(old: Values, new: Values) -> tuple[float, float]:
    """The standard error of the difference, and its degrees of freedom."""
    steps = [after - before for before, after in zip(old, new, strict=True)]
    return math.sqrt(variance(steps) / len(steps)), len(steps) - 1


def welch_noise(old: Values, new: Values) -> tuple[float, float]:
    parts = [(variance(side) / len(side), len(side) - 1) for side in (old, new)]
    total = sum(part for part, _ in parts)
    if not total:
        return 0.0, len(old) + len(new) - 2
    return math.sqrt(total), 1 / sum((part / total) ** 2 / degrees for part, degrees in parts)


def _holm(p_values: Mapping[Metric, float]) -> dict[Metric, float]:
    """The level at which each metric may fail, so that all together fail falsely at most ALPHA.

    Passing needs no such correction, since every metric must pass.
    """
    alphas, standing = {}, len(p_values)
    for metric in sorted(p_values, key=p_values.__getitem__):
        alphas[metric] = ALPHA / standing
        standing -= p_values[metric] < alphas[metric]
    return alphas


def _change(metric: Metric, old: Values, new: Values, loss: _Loss, alpha: float) -> Change:
    least, most = loss.mean - loss.margin(alpha), loss.mean + loss.margin(ALPHA)
    verdict: Outcome = "pass" if most < loss.tolerated else "inconclusive"
    if least > loss.tolerated or loss.mean > loss.gross:
        verdict = "fail"

    def share(log_loss: float) -> float:
        return math.expm1(min(_worse(metric) * log_loss, 700))

    low, high = sorted((share(least), share(most)))
    to_fail = min(loss.margin(alpha), loss.gross - loss.tolerated)
    detectable = abs(share(to_fail + loss.margin(MISS)))
    change, limit = share(loss.mean), share(loss.tolerated)
    return Change(metric, tuple(old), tuple(new), change, low, high, limit, detectable, verdict)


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
