"""The figures of one interval of a run that is under way."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, TypeAlias

from storbench.base.units import format_count, format_duration, format_throughput, plural
from storbench.results.measurement import Metrics
from storbench.results.timeline import Timeline

# A series' name, its (ops, bytes, errors, sum, min, max), and its first bucket and counts.
Cell: TypeAlias = tuple[str, Sequence[int], int, bytes]


def timeline_of(cells: Sequence[tuple[int, Cell]], width: float, seconds: float) -> Timeline:
    """Each cell comes with the number of its interval."""
    names = list(dict.fromkeys(cell[0] for _, cell in cells))
    rows = [(names.index(cell[0]), interval, *cell[1:]) for interval, cell in cells]
    return Timeline.from_cells(names, rows, round(width * 1e9), round(seconds * 1e9))


class Interval(Metrics):
    """It has a result's counts, rates and latency, which are worked out only when they are read.

    `start` and `elapsed`, its end, are seconds from when the first job began to measure.
    """

    def __init__(
        self,
        cells: Mapping[str, Sequence[Cell]],
        job_ends: Mapping[str, float],
        start: float,
        elapsed: float,
        time: datetime,
        is_last: bool = False,
    ) -> None:
        self.cells = cells  # of each job
        self.job_ends = job_ends  # in seconds from the end of each job's own warm-up
        self.start = start
        self.elapsed = elapsed
        self.time = time  # of its end
        self.is_last = is_last  # of its stage
        self.label = ""  # which run of a sweep

    @staticmethod
    def merged(intervals: Sequence["Interval"]) -> "Interval":
        """The sum of several hosts' intervals, or of some that follow each other."""
        cells: dict[str, list[Cell]] = {}
        job_ends: dict[str, float] = {}
        for interval in intervals:
            for name, end in interval.job_ends.items():
                cells.setdefault(name, []).extend(interval.cells[name])
                job_ends[name] = max(end, job_ends.get(name, end))
        start = min(interval.start for interval in intervals)
        latest = max(intervals, key=lambda interval: interval.elapsed)
        return Interval(cells, job_ends, start, latest.elapsed, latest.time)

    @property
    def is_warmup(self) -> bool:
        return self.elapsed <= 0

    @cached_property
    def timeline(self) -> Timeline:
        cells = [(0, cell) for job in self.cells.values() for cell in job]
        seconds = max(self.elapsed - self.start, 1e-6)
        return timeline_of(cells, seconds, seconds)

    @cached_property
    def jobs(self) -> dict[str, "Interval"]:
        return {name: self._of_job(name) for name in self.cells}

    def _of_job(self, name: str) -> "Interval":
        cells, ends = {name: self.cells[name]}, {name: self.job_ends[name]}
        return Interval(cells, ends, self.start, self.elapsed, self.time)

    def __getitem__(self, name: str) -> Metrics:
        return Metrics(self.timeline[name])

    def to_json(self) -> dict[str, Any]:
        line = {
            "time": self.time.isoformat(timespec="milliseconds"),
            "elapsed": self.elapsed,
            "seconds": self.seconds,
            **self._figures(),
        }
        if self.label:
            line["label"] = self.label
        if len(self.cells) > 1:
            line["jobs"] = {name: job._figures() for name, job in self.jobs.items()}
        else:
            line["job"] = next(iter(self.cells), "")
        return line

    def _figures(self) -> dict[str, Any]:
        figures = {n: getattr(self, n) for n in ("ops", "bytes", "errors", "iops", "throughput")}
        figures["latency"] = _latencies(self)
        if self._syncs:
            figures["sync_latency"] = _latencies(self["sync"])
        return figures

    def tail(self) -> str:
        """The p99, for a progress bar."""
        syncs = f"  sync p99 {format_duration(self['sync'].latency.p99)}" if self._syncs else ""
        return f"p99 {format_duration(self.latency.p99)}{syncs}"

    @property
    def _syncs(self) -> bool:
        return "sync" in self.timeline.series

    def __str__(self) -> str:
        when = f"{self.elapsed:.2f}".rstrip("0").rstrip(".") + " s"
        parts = [
            f"{self.time:%H:%M:%S} UTC",
            self.label,
            "warm-up" if self.is_warmup else when,
            f"{format_count(self.iops)} ops/s",
            format_throughput(self.throughput),
            *(f"{n} {format_duration(getattr(self.latency, n))}" for n in ("p50", "p99", "max")),
            f"sync p99 {format_duration(self['sync'].latency.p99)}" if self._syncs else "",
            plural(self.errors, "error"),
        ]
        return "  ".join(filter(None, parts))


def _latencies(figures: Metrics) -> dict[str, float | None]:
    values = {name: getattr(figures.latency, name) for name in ("mean", "p50", "p99", "max")}
    return {name: None if math.isnan(value) else value for name, value in values.items()}
