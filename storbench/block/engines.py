"""Choosing the engine, and its depth."""

import os
from functools import cache

from storbench import _engine
from storbench.block.target import queue_setting
from storbench.block.workload import DEFAULT_DEPTH, Block, Demand
from storbench.errors import Refused

_probe = cache(_engine.probe_queue)  # libaio's takes 30 ms, and a plan may have many jobs


def with_engine(workload: Block, probe: bool = False) -> Block:
    """A copy with the engine and depth decided."""
    engine = workload.engine
    if engine == "auto":
        engine = next(e for e in _best_first(workload) if not _probe(e))
        if engine == "sync" and (workload.queue_depth or 1) > 1:
            raise Refused(
                "this kernel or container allows neither io_uring nor libaio; "
                "use a queue depth of 1, and more threads"
            )
    elif probe and (error := _probe(engine)):
        raise Refused(
            f"this kernel or container does not allow {engine} ({os.strerror(error)}); "
            "use the engine auto, which takes the best that it does"
        )
    depth = workload.queue_depth or (1 if engine == "sync" else DEFAULT_DEPTH)
    return workload.replace(engine=engine, queue_depth=depth)


def _best_first(workload: Block) -> tuple[str, ...]:
    """io_uring falls short of a cgroup's cap once it has more in flight than the device queues.

    libaio does not, but it keeps only one buffered I/O in flight.
    """
    demands = {workload.demand, *workload.compared}
    if all(demand.direct for demand in demands) and any(map(_overflows_queue, demands)):
        return "libaio", "io_uring", "sync"
    return "io_uring", "libaio", "sync"


def _overflows_queue(demand: Demand) -> bool:
    slots = queue_setting(demand.path, "nr_requests")
    return slots is not None and demand.in_flight > slots
