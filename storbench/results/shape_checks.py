"""What the shape of a run's timeline says: a rate that moved, or was held still."""

import math
from typing import NamedTuple

import numpy as np

from storbench.base.findings import Finding, finding
from storbench.base.units import format_count, format_duration, format_throughput
from storbench.results.downtime import describe_stalls as describe_stalls
from storbench.results.histogram import Floats
from storbench.results.load_checks import client_bound
from storbench.results.result import Result
from storbench.results.timeline import TICK

LEAST_OPS = 20  # in a window
LEAST_WINDOWS, MOST_WINDOWS = 6, 40
CHANGE = 0.2  # of the higher level
FLAT = 0.02  # most windows are this close to the median
DEAD_FLAT = 0.002  # closer than storage stays by itself
ROUND = 0.005
DEEP_QUEUE = 24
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


class Shift(NamedTuple):
    """A rate that changed during a run, in operations per second."""

    before: float
    after: float
    last: float  # at the very end, which may be lower still
    step_time: float | None  # if it fell all at once

    def __str__(self) -> str:
        levels = f"from {format_count(self.before)} to {format_count(self.after)}"
        if self.step_time is None:
            change = "rose" if self.after > self.before else "drifted down"
            return f"The rate {change} {levels} operations per second"
        return (
            f"The rate fell {levels} operations per second after "
            f"{format_duration(self.step_time)}, as when burst credits or a cache run out"
        )


def unsteady(result: Result) -> Finding | None:
    remedy = "Use a longer `warmup`, or select the period you want with result.between()."
    shift = rate_shift(result)
    return shift and finding("unsteady", f"{shift}, so the mean describes neither. {remedy}")


def rate_shift(result: Result) -> Shift | None:
    # A transfer's files differ in size, and a schedule that is missed has its own finding.
    if "duration" not in result.workload or result.workload.get("rate"):
        return None
    width = 0.5 if result.seconds >= 4 else 0.25
    edges, rates = _windows(result, result.timeline.ops.astype(float), width)
    if len(rates) < 8:
        return None
    split = _change_point(rates)
    before, after = float(np.median(rates[:split])), float(np.median(rates[split:]))
    change = abs(after - before)
    # Steps between neighbours measure the noise, and hardly see a drift or a single cliff.
    if change < max(CHANGE * max(before, after), 2 * float(np.median(np.abs(np.diff(rates))))):
        return None
    # A throttle's slices make neighbouring windows alternate, and a median would be one extreme.
    before, after = float(rates[:split].mean()), float(rates[split:].mean())
    is_fall = after < before and _is_step(rates, split)
    return Shift(before, after, float(rates[-3:].mean()), float(edges[split]) if is_fall else None)


def _change_point(rates: Floats) -> int:
    """The split that best explains the rates as two levels, each of three windows or more."""
    splits = np.arange(3, len(rates) - 2)
    excess = np.cumsum(rates - rates.mean())[splits - 1]
    return int(splits[np.argmax(excess**2 / (splits * (len(rates) - splits)))])


def _is_step(rates: Floats, split: int) -> bool:
    """Whether two levels fit the rates better than a slope does."""
    places = np.arange(len(rates))
    step, slope = (abs(np.corrcoef(shape, rates)[0, 1]) for shape in (places < split, places))
    return bool(step > slope)


def capped(result: Result) -> Finding | None:
    if result.workload.get("rate") or result.workload.get("max_rate") or client_bound(result):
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
        f"{format_throughput(moved)}, as at a provisioned limit, where latency is mostly time "
        "spent queueing. Raise the limit, or measure latency at a rate below it.",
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

    A limit that spaces its operations evenly looks the same, but only behind a deep queue.
    """
    in_flight = result.iops * result.latency.mean
    return result.latency.min > 0.7 * result.latency.p50 and in_flight < DEEP_QUEUE
