"""Passing a stage's readings on to those who watch it, each at its own pace."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeAlias

from storbench.base.progress import Watcher, Watchers
from storbench.results.interval import Interval
from storbench.results.result import Result
from storbench.results.timeline import TICK
from storbench.runner.readings import Reading, merged
from storbench.runner.steady import SteadyWatch
from storbench.workloads.workload import Workload

Results: TypeAlias = dict[str, Result]

UNFINISHED = "the run was still going when this was written"
_BAR_PERIOD = 1.0  # seconds


class Audience:
    """What a stage reports to. This one only says when its jobs should stop, as it is told."""

    def __init__(self, step: float = _BAR_PERIOD) -> None:
        self.step = step  # seconds between readings
        self.steady_ends: Mapping[str, float] = {}
        self.latest: Interval | None = None  # for the progress bars

    def take(self, reading: Reading) -> None:
        pass

    def offer(self, results_so_far: Callable[[], Results]) -> None:
        """Called every slice. Making the results takes a while, so only when they are wanted."""


class _Collector:
    """Adds readings up to one watcher's period, which is rounded to whole ticks."""

    def __init__(self, watcher: Watcher, label: str) -> None:
        self.period = max(1, round(watcher.period / TICK)) * TICK
        self._watcher, self._label = watcher, label
        self._readings: list[Reading] = []

    def take(self, reading: Reading) -> None:
        if reading.is_last:
            self._readings = [each for each in self._readings if each.end > 0]
        self._readings.append(reading)
        if not reading.is_last and reading.start // self.period == reading.end // self.period:
            return
        whole, self._readings = merged(self._readings), []
        if reading.is_last:
            is_wanted = self._watcher.gets_last and (whole.jobs or whole.end > whole.start)
        else:
            is_whole = whole.end - whole.start >= self.period
            is_wanted = whole.end > 0 or (self._watcher.gets_warmup and is_whole)
        if is_wanted:
            cells = {name: piece.cells for name, piece in whole.jobs.items()}
            interval = Interval(
                cells, whole.start, whole.end, datetime.fromtimestamp(whole.time, UTC)
            )
            interval.label = self._label
            self._watcher.call(interval)


class Watching(Audience):
    """The caller's watchers, and the watch for a steady state.

    `as_whole` makes the result of the whole run from this stage's.
    """

    def __init__(
        self,
        watchers: Watchers,
        stage: Mapping[str, Workload],
        as_whole: Callable[[Results], Result],
    ) -> None:
        bars = Watcher(_BAR_PERIOD, self._keep, gets_warmup=True)
        self._collectors = [_Collector(w, watchers.label) for w in (*watchers.intervals, bars)]
        self._watchers, self._as_whole = watchers, as_whole
        self.steady = SteadyWatch(stage)
        periods = (*self.steady.steps, *(collector.period for collector in self._collectors))
        super().__init__(math.gcd(*(round(period / TICK) for period in periods)) * TICK)
        self.steady_ends = self.steady.ends

    def _keep(self, interval: Interval) -> None:
        self.latest = interval

    def take(self, reading: Reading) -> None:
        self.steady.take(reading)
        for collector in self._collectors:
            collector.take(reading)

    def offer(self, results_so_far: Callable[[], Results]) -> None:
        now = time.monotonic()
        due = [watcher for watcher in self._watchers.results if watcher.is_due(now)]
        if due and (results := results_so_far()):
            whole = replace(self._as_whole(results), status="interrupted", reason=UNFINISHED)
            subject = self._watchers.wrap(whole)
            for watcher in due:
                watcher.call(subject)
