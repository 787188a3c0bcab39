"""What the shape of a run's timeline says: a rate that moved, or was held still."""

import math

import numpy as np

from storbench.base.findings import Finding, finding
from storbench.base.units import format_count, format_duration, format_throughput
from storbench.results.downtime import downtime_by_interval
from storbench.results.result import Result
from storbench.results.series import Floats
from storbench.results.timeline import TICK

LEAST_OPS = 20  # in a window
LEAST_WINDOWS, MOST_WINDOWS = 6, 40
CHANGE = 0.2  # of the higher level
FLAT = 0.02  # most windows are this close to the median
DEAD_FLAT = 0.002  # closer than storage stays by itself
ROUND = 0.005
DEEP_QUEUE = 24
IN_WAVES = 0.1  # how far the completions in a window stray from their median
# The leading digits of the limits that are sold, in operations, MB or MiB a second.
_ROUND_NUMBERS = np.array([*range(100, 300, 10), *range(300, 1001, 50), 125, 128, 256, 512, 640])


def _windows(result: Result, amounts: Floats, width: float) -> tuple[Floats, Floats]:
    """Edges and rates of windows of whole intervals; none if the run is too slight to judge."""
    timeline = result.timeline
    group = max(math.ceil(width / max(timeline.edges[1], TICK)), len(timeline) // MOST_WINDOWS)
    edges = timeline.edges[::group]
    if len(edges) <= LEAST_WINDOWS or result.ops < LEAST_OPS * len(edges):
        return edges, np.zeros(0)
    return edges, np.diff(np.append(0, np.cumsum(amounts))[::group]) / np.diff(edges)


def unsteady(result: Result) -> Finding | None:
    # A transfer's files differ in size, and a schedule that is missed has its own finding.
    if "duration" in result.options.inapplicable or result.options.rate or result.options.steady:
        return None
    width = 0.5 if result.seconds >= 4 else 0.25
    edges, rates = _windows(result, result.timeline.ops.astype(float), width)
    if len(rates) and result.pauses:  # which `stall` explains
        is_up = np.equal(downtime_by_interval(result.pauses, edges), 0)
        edges, rates = edges[:-1][is_up], rates[is_up]
    if len(rates) < 8:
        return None
    split = change_point(rates, least=3)
    before, after = float(np.median(rates[:split])), float(np.median(rates[split:]))
    change = abs(after - before)
    # Steps between neighbours measure the noise, and hardly see a drift or a single cliff.
    if change <= max(CHANGE * max(before, after), 2 * float(np.median(np.abs(np.diff(rates))))):
        return None
    # A throttle's slices make neighbouring windows alternate, and a median would be one extreme.
    before, after = float(rates[:split].mean()), float(rates[split:].mean())
    levels = f"from {format_count(before)} to {format_count(after)} operations per second"
    if after > before:
        shift = f"rose {levels}"
    elif _is_step(rates, split):
        when = format_duration(float(edges[split]))
        shift = f"fell {levels} after {when}, as when burst credits or a cache run out"
    else:
        shift = f"drifted down {levels}"
    return finding(
        "unsteady",
        f"The rate {shift}. The mean describes neither rate. To measure only the later one, use a "
        "longer `warmup`.",
    )


def change_point(rates: Floats, least: int) -> int:
    """The split that best explains the rates as two levels, each of `least` windows or more."""
    splits = np.arange(least, len(rates) - least + 1)
    excess = np.cumsum(rates - rates.mean())[splits - 1]
    return int(splits[np.argmax(excess**2 / (splits * (len(rates) - splits)))])


def _is_step(rates: Floats, split: int) -> bool:
    """Whether two levels fit the rates better than a slope does."""
    places = np.arange(len(rates))
    step, slope = (abs(np.corrcoef(shape, rates)[0, 1]) for shape in (places < split, places))
    return bool(step > slope)


def capped(result: Result) -> Finding | None:
    if result.options.caps:
        return None
    timeline = result.timeline
    ops, ops_spread = _level(result, timeline.iops * timeline.widths)
    moved, moved_spread = _level(result, timeline.throughput * timeline.widths)
    is_round = (ops_spread <= FLAT and _is_round(ops)) or (
        moved_spread <= FLAT and (_is_round(moved) or _is_round(moved / 2**20))
    )
    is_dead_flat = min(ops_spread, moved_spread) <= DEAD_FLAT
    # Storage that is merely steady can show any one of these by chance.
    if sum((is_round, is_dead_flat, _is_throttled(result))) < 2 or _is_set_by_latency(result):
        return None
    return finding(
        "capped",
        f"The rate stayed flat at {format_count(ops)} operations per second and "
        f"{format_throughput(moved)}. That is the mark of a provisioned limit, at which latency "
        "is mostly time spent queueing. To measure latency, set a `rate` below it.",
    )


def _level(result: Result, amounts: Floats) -> tuple[float, float]:
    """The median rate, and how far from it three windows in four stay, as a share."""
    rates = _windows(result, amounts, 0.5)[1][:-1]  # in the last, the queue drains
    level = float(np.median(rates)) if len(rates) else 0.0
    if not level:
        return 0.0, math.inf
    return level, float(np.quantile(np.abs(rates / level - 1), 0.75, method="higher"))


def _is_round(number: float) -> bool:
    digits = number / 10 ** (math.floor(math.log10(number)) - 2)
    return bool(np.abs(digits / _ROUND_NUMBERS - 1).min() <= ROUND)


def _is_throttled(result: Result) -> bool:
    """A token bucket lets some operations straight through, and makes others wait for a refill."""
    latency = result.latency
    return latency.mean > 50 * latency.min or latency.mean > 3 * latency.p50


def _is_set_by_latency(result: Result) -> bool:
    """Storage of a fixed latency is flat too, but nothing in it queues.

    A limit that spaces its operations evenly looks the same, but only behind a deep queue, whose
    operations then complete one by one, and not in waves.
    """
    if result.latency.min <= 0.7 * result.latency.p50:
        return False
    in_waves = _level(result, result.timeline.ops.astype(float))[1] > IN_WAVES
    return in_waves or result.iops * result.latency.mean < DEEP_QUEUE
