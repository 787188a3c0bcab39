"""What both of DiskSpd's reports take from a result."""

import os
from typing import NamedTuple

import numpy as np

from storbench.results.histogram import Floats
from storbench.results.measurement import Metrics
from storbench.results.result import Result
from storbench.results.timeline import Timeline

# 99.9 to 99.9999999, by their count of nines.
NINES = {count: float("99." + "9" * (count - 2)) for count in range(3, 10)}


class Row(NamedTuple):
    """The threads of one job, which are counted together."""

    threads: range
    name: str
    size: int  # of the file, or of the range used where that is all that is known
    result: Result


def rows_of(result: Result) -> list[Row]:
    rows, first = [], 0
    for name, job in result.jobs.items():
        options = job.workload
        size = options["file_size"] or options["offset"] + (options["size"] or 0)
        rows.append(Row(range(first, first := first + options["threads"]), name, size, job))
    return rows


def metrics_of(result: Result, op: str) -> Metrics:
    """`op` is read, write or total. One that never ran has figures of zero."""
    if op == "total":
        return result
    return result[op] if op in result else Metrics(Timeline(result.timeline.edges))


def cpu_count() -> int:
    return len(os.sched_getaffinity(0))


def cpu_percentages(result: Result) -> dict[str, float]:
    """storbench's own share of all the processors."""
    runs = [run for job in result.jobs.values() for run in job.runs or [job]]
    available = result.seconds * cpu_count() / 100 or np.inf
    user = sum(thread.user for run in runs for thread in run.threads) / available
    kernel = sum(thread.system for run in runs for thread in run.threads) / available
    idle = max(0.0, 100 - user - kernel)
    return {"Usage": user + kernel, "User": user, "Kernel": kernel, "Idle": idle}


def sample_seconds(result: Result, milliseconds: int) -> float:
    """The nearest to -D that the timeline can give: a whole number of its intervals."""
    width = float(result.timeline.edges[1]) or 1.0
    return width * max(1, round(milliseconds / 1000 / width))


def sampled_iops(figures: Metrics, seconds: float) -> Floats:
    """For each whole sample."""
    timeline = figures.timeline
    edges = np.arange(int(timeline.seconds / seconds + 1e-6) + 1) * seconds
    done = np.interp(
        edges, timeline.edges, np.append(0, np.cumsum(timeline.iops * timeline.widths))
    )
    rates: Floats = np.diff(done) / seconds
    return rates


def iops_deviation(figures: Metrics, seconds: float) -> float:
    rates = sampled_iops(figures, seconds)
    return float(rates.std()) if len(rates) else 0.0
