"""Live output: a stage's intervals are read from its engines, and passed to a list of callbacks.

On a cluster each host reads its own, and the coordinator passes on their sums.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeAlias

from storbench.base.progress import Callback, Progress
from storbench.results.interval import Cell, Interval
from storbench.results.result import Result, join_jobs
from storbench.results.timeline import TICK
from storbench.runner.driver import Job

Results: TypeAlias = dict[str, Result]

UNFINISHED = "the run was still going when this was written"
_LAG = 0.15  # seconds for a tick's counts to pass from a worker to the engine's monitor
_CATCH_UP = 4.0  # seconds; an engine keeps its ticks apart for twice this long
_DRAIN = 0.5  # seconds past its end after which a job that is still going counts as held up
_JUST_BEFORE = 1e-6  # seconds


class IntervalStream:
    """Passes each interval of one stage to every function in `callbacks`.

    An interval lasts one `step`, which divides a second, each of `periods`, and the period of each
    of the caller's callbacks. `as_whole` makes the result of the whole run from this stage's.
    """

    def __init__(
        self,
        progress: Progress,
        periods: Iterable[float],
        as_whole: Callable[[Results], Result] = lambda results: join_jobs([results]),
    ) -> None:
        self._progress = progress
        self._as_whole = as_whole
        wanted = [callback for callback in progress.callbacks if not callback.gets_result]
        periods = [1.0, *periods, *(callback.period for callback in wanted)]
        self.step = math.gcd(*map(_ticks, periods)) * TICK
        self.callbacks = [by_period(callback, progress.label) for callback in wanted]
        self.steady_ends: Mapping[str, float] = {}  # where each job's steady window has ended
        self.results_so_far: Callable[[], Results] = dict  # set by whoever runs the stage

    def send(self, intervals: Iterable[Interval]) -> None:
        for interval in intervals:
            for callback in self.callbacks:
                callback(interval)

    def send_result_if_due(self) -> None:
        """Goes by the clock, since a cool-down has no intervals and a brief stage only its last."""
        now = time.monotonic()
        due = [each for each in self._progress.callbacks if each.gets_result and each.is_due(now)]
        if due and (results := self.results_so_far()):
            whole = replace(self._as_whole(results), status="interrupted", reason=UNFINISHED)
            subject = self._progress.wrap(whole)
            for callback in due:
                callback.function(subject)


def _ticks(seconds: float) -> int:
    return max(1, round(seconds / TICK))


def by_period(callback: Callback, label: str = "") -> Callable[[Interval], None]:
    """A function for a stream, which adds its intervals up to the callback's period."""
    period = _ticks(callback.period) * TICK
    pending: list[Interval] = []

    def is_wanted(whole: Interval) -> bool:
        length = whole.elapsed - whole.start
        if whole.is_last:
            return callback.gets_last and (bool(whole.cells) or length > 0)
        if whole.is_warmup:
            return callback.gets_warmup and length >= period
        return True

    def take(interval: Interval) -> None:
        if interval.is_last:
            pending[:] = [each for each in pending if not each.is_warmup]
        pending.append(interval)
        ends_a_period = interval.start // period != interval.elapsed // period
        if ends_a_period or interval.is_last:
            whole = Interval.merged(pending)
            whole.label, whole.is_last = label, interval.is_last
            pending.clear()
            if is_wanted(whole):
                callback.function(whole)

    return take


class IntervalReader:
    """Takes what a stage's jobs have completed from their engines, one step at a time.

    `released` is on the monotonic clock. Other times are seconds from when the first job begins
    to measure, so a warm-up's are negative.
    """

    def __init__(self, jobs: Mapping[str, Job], released: float, step: float) -> None:
        self._jobs = dict(jobs)  # those that have more to give
        self._step = step
        workloads = {name: job.workload for name, job in jobs.items()}
        begins = {name: each.delay + (each.warmup or 0) for name, each in workloads.items()}
        first = min(begins.values())
        self._origin = released + first
        self._offsets = {name: begin - first for name, begin in begins.items()}
        self._read_until = min(each.delay for each in workloads.values()) - first
        self._planned_end = max(
            self._offsets[name] + (each.duration or math.inf) for name, each in workloads.items()
        )
        cooldown = max(each.cooldown for each in workloads.values())
        self._overdue = self._planned_end + cooldown + _DRAIN

    def due(self) -> Iterator[Interval]:
        """The whole steps that have passed."""
        now = time.monotonic() - _LAG - self._origin
        if now <= self._overdue:
            # The final step waits for `rest`, so that it includes what was still in flight.
            now = min(now, self._planned_end - _JUST_BEFORE)
        return self._steps_until(now)

    def rest(self) -> Iterator[Interval]:
        """Once every job is over. Less than half a step at the end joins the step before it."""
        for job in self._jobs.values():
            job.load.take_recent(False, math.inf)  # drops what is left of the warm-up
        self._read_until = max(self._read_until, 0.0)
        end = self._read_until
        for name, job in self._jobs.items():
            end = max(end, self._offsets[name] + job.load.seconds_measured())
        if self._planned_end <= end == self._read_until:  # it was held up in its cool-down
            end = time.monotonic() - self._origin
        yield from self._steps_until(min(end - self._step / 2, self._planned_end - _JUST_BEFORE))
        yield self._read(end, is_last=True)

    def _steps_until(self, end: float) -> Iterator[Interval]:
        first = math.floor(self._read_until / self._step) + 1
        last = math.floor(end / self._step)
        if (last - first) * self._step > _CATCH_UP:
            # The engine has merged those ticks, so they become one interval after the warm-up.
            if self._read_until < 0 < last:
                yield self._read(0.0)
            first = last
        for number in range(first, last + 1):
            yield self._read(number * self._step)

    def _read(self, end: float, is_last: bool = False) -> Interval:
        cells: dict[str, list[Cell]] = {}
        job_ends: dict[str, float] = {}
        for name, job in list(self._jobs.items()):
            load = job.load
            own_end = end - self._offsets[name]
            if end <= 0 and not is_last:
                cells[name] = load.take_recent(False, own_end + (job.workload.warmup or 0))
                job_ends[name] = own_end
            elif load.wait(0) and (is_last or own_end >= load.seconds_measured()):
                cells[name] = load.take_recent(True, math.inf)
                job_ends[name] = load.seconds_measured()
                del self._jobs[name]
            elif own_end >= TICK:
                cells[name] = load.take_recent(True, own_end)
                job_ends[name] = own_end // TICK * TICK
        start, self._read_until = self._read_until, end
        clock = datetime.fromtimestamp(time.time() - time.monotonic() + self._origin + end, UTC)
        return Interval(cells, job_ends, start, end, clock, is_last)
