"""Sweeps whose figures are known exactly."""

from copy import copy

from gates.made_results import made

import storbench as sb
from storbench.sweeps.sweep import Point

DEPTHS = (1, 2, 4, 8, 16, 32, 64)


def queueing(depth, lanes=8, service=0.001, **fields):
    """A device that serves `lanes` I/Os at once, by Little's law."""
    rate = min(depth, lanes) / service
    return made(rate, depth / rate, workload={"queue_depth": depth}, **fields)


def sweep_of(results, name="queue_depth", **fields):
    points = tuple(Point({name: value}, result) for value, result in results.items())
    return sb.Sweep(swept=(name,), points=points, workload={"kind": "block"}, **fields)


def depth_sweep(depths=DEPTHS, lanes=8, invalid=()):
    return sweep_of({d: queueing(d, lanes, findings=["cached"] * (d in invalid)) for d in depths})


def two_options():
    points = tuple(
        Point({"block_size": size, "queue_depth": depth}, queueing(depth, lanes))
        for size, lanes in ((4096, 16), (65536, 4))
        for depth in DEPTHS
    )
    return sb.Sweep(swept=("block_size", "queue_depth"), points=points)


def search_of(*trials, limit="p99 <= 2ms", **fields):
    """From pairs of a rate and its run, after a closed loop of 10,000 operations."""
    runs = ((None, made(10_000)), *trials)
    points = tuple(Point({"rate": rate}, copy(run)) for rate, run in runs)
    return sb.LimitSearch(swept=("rate",), points=points, limits=(limit,), **fields)
