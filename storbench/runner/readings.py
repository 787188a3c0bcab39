"""Taking what a stage's jobs have completed from their engines, at even steps of its clock."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from storbench.results.interval import Cell
from storbench.results.timeline import TICK
from storbench.runner.driver import Job

# Seconds for a tick's counts to pass from a worker to the monitor: one nap and one round.
_LAG = 0.15
_CATCH_UP = 4.0  # an engine keeps its ticks apart for twice this long
_DRAIN = 0.5  # seconds past its end after which a job that is still going counts as held up


class Piece(NamedTuple):
    end: float  # seconds from the end of this job's own warm-up
    cells: list[Cell]


class Reading(NamedTuple):
    """Times are seconds from when the first job begins to measure, so a warm-up's are negative."""

    start: float
    end: float
    time: float  # of the end, since 1970
    jobs: dict[str, Piece]
    is_last: bool = False


def merged(readings: Sequence[Reading]) -> Reading:
    """Of several hosts, or of steps that follow each other."""
    jobs: dict[str, Piece] = {}
    for reading in readings:
        for name, piece in reading.jobs.items():
            end, cells = jobs.get(name, Piece(piece.end, []))
            cells += piece.cells
            jobs[name] = Piece(max(end, piece.end), cells)
    last = max(readings, key=lambda reading: reading.end)
    return Reading(min(reading.start for reading in readings), last.end, last.time, jobs)


class Reader:
    """`released` is on the monotonic clock, and `step` a whole number of ticks."""

    def __init__(self, jobs: Mapping[str, Job], released: float, step: float) -> None:
        self._jobs, self._step = dict(jobs), step
        begins = {n: job.workload.delay + (job.workload.warmup or 0) for n, job in jobs.items()}
        first = min(begins.values())
        self._origin = released + first
        self._offsets = {name: begin - first for name, begin in begins.items()}
        self._end = min(job.workload.delay for job in jobs.values()) - first
        # The last reading takes the drain too, and so does not leave it as an interval of its own.
        self._planned = max(
            self._offsets[name] + (job.workload.duration or math.inf) for name, job in jobs.items()
        )
        self._overdue = self._planned + max(job.workload.cooldown for job in jobs.values()) + _DRAIN

    def due(self) -> Iterator[Reading]:
        now = time.monotonic() - _LAG - self._origin
        return self._until(now if now > self._overdue else min(now, self._planned - 1e-6))

    def _until(self, end: float) -> Iterator[Reading]:
        first, last = math.floor(self._end / self._step) + 1, math.floor(end / self._step)
        if (last - first) * self._step > _CATCH_UP:
            yield from [self._read(0.0)] if self._end < 0 < last else []
            first = last
        for number in range(first, last + 1):
            yield self._read(number * self._step)

    def rest(self) -> Iterator[Reading]:
        """Once every job is over. Less than half a step at the end joins the step before it."""
        for job in self._jobs.values():
            job.load.take_recent(False, math.inf)
        self._end = max(self._end, 0.0)
        ends = (self._offsets[n] + job.load.seconds_measured() for n, job in self._jobs.items())
        end = max([self._end, *ends])
        if self._planned <= end == self._end:  # it was held up in its cool-down
            end = time.monotonic() - self._origin
        yield from self._until(min(end - self._step / 2, self._planned - 1e-6))
        yield self._read(end, is_last=True)

    def _read(self, end: float, is_last: bool = False) -> Reading:
        pieces = {}
        for name, job in list(self._jobs.items()):
            own, load = end - self._offsets[name], job.load
            if end <= 0 and not is_last:
                pieces[name] = Piece(own, load.take_recent(False, own + (job.workload.warmup or 0)))
            elif load.wait(0) and (is_last or own >= load.seconds_measured()):
                pieces[name] = Piece(load.seconds_measured(), load.take_recent(True, math.inf))
                del self._jobs[name]
            elif own >= TICK:
                pieces[name] = Piece(own // TICK * TICK, load.take_recent(True, own))
        start, self._end = self._end, end
        clock = time.time() - time.monotonic() + self._origin + end
        return Reading(start, end, clock, pieces, is_last)
