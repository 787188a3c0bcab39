"""How progress is shown: the choice, a notebook's cell without widgets, and a plan's time left."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from typing import Any, NamedTuple

from storbench.base.progress import Counts, LineProgress, Progress, Speedometer, Task
from storbench.base.text import printable
from storbench.workloads.plan import Plan
from storbench.workloads.workload import Workload

_REDRAW = 0.25  # seconds; drawing takes CPU from the load


class _CellBar(Task):
    def __init__(self, cell: "CellProgress", label: str, total: float) -> None:
        self._cell = cell
        self._speedometer = Speedometer()
        self._total = total
        self.label = printable(label)
        self.share = 0.0
        self.rates = ""

    def update(self, done: float, counts: Counts | None = None) -> None:
        self.share = min(done / self._total, 1.0) if self._total else 0.0
        self.rates = self._speedometer.read(counts) if counts else ""
        self._cell.draw()

    def relabel(self, label: str) -> None:
        self.label = printable(label)

    def show_latency(self, text: Callable[[], str]) -> None:
        self._speedometer.latency = text()

    def html(self) -> str:
        return (
            f'<div><progress value="{self.share:.3f}" style="width:12em"></progress> '
            f'{escape(self.label)} <span style="opacity:.7;white-space:pre"> {self.rates}</span>'
            "</div>"
        )


class CellProgress(Progress):
    def __init__(self) -> None:
        self._rows: list[_CellBar] = []
        self._handle: Any = None
        self._drawn = 0.0

    @contextmanager
    def task(self, label: str, total: float, announce: bool = True) -> Iterator[Task]:
        self._rows.append(row := _CellBar(self, label, total))
        self.draw(now=True)
        try:
            yield row
        finally:
            self._rows.remove(row)
            self.draw(now=not self._rows)

    def draw(self, now: bool = False) -> None:
        if not now and time.monotonic() - self._drawn < _REDRAW:
            return
        self._drawn = time.monotonic()
        rows = "".join(row.html() for row in self._rows)
        content = {
            "text/html": rows and f'<div class="tex2jax_ignore mathjax_ignore">{rows}</div>',
            "text/plain": "\n".join(f"{r.label} {r.share:.0%} {r.rates}" for r in self._rows),
        }
        if self._handle is None:
            from IPython.display import DisplayHandle

            self._handle = DisplayHandle()  # type: ignore[no-untyped-call]
            self._handle.display(content, raw=True)
        else:
            self._handle.update(content, raw=True)


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def progress_for(wanted: Progress | bool | None) -> Progress:
    """None: bars where someone is watching. True: bars, or else lines."""
    if isinstance(wanted, Progress):
        return wanted
    if wanted is not False and _in_notebook():
        return CellProgress()
    if wanted is not False and sys.stderr is not None and sys.stderr.isatty():
        from storbench.runner.bars import BarProgress

        return BarProgress()
    return LineProgress() if wanted else Progress()


class Step(NamedTuple):
    """A stage of a plan, or anything else that takes its turn."""

    place: str  # such as "job 2 of 6"
    names: str
    seconds: float | None  # None if it has no time limit

    def label(self, seconds_left: float, is_least: bool = False) -> str:
        label = self.place
        if (left := round(seconds_left, 3)) > 0:
            label += f", {'over' if is_least else 'about'} {_roughly(left)} left"
        return f"{label}: {self.names}" if self.names else label


def planned_seconds(job: Workload, until_stopped: bool = False) -> float | None:
    timed = job.with_timing(until_stopped)
    if timed.duration is None:
        return None
    return timed.delay + (timed.warmup or 0) + timed.duration + timed.cooldown


def steps_of(plan: Plan, repeat: int = 1, until_stopped: bool = False) -> list[Step]:
    """One for each stage of each run."""
    stages = []
    count, last = len(plan.jobs), 0
    for stage in plan.stages:
        first, last = last + 1, last + len(stage)
        place, names = f"job {first} of {count}", next(iter(stage))
        if last > first:
            place, names = f"jobs {first} to {last} of {count}", f"{names} and {last - first} more"
        limits = (planned_seconds(job, until_stopped) for job in stage.values())
        stages.append(Step(place, names, max(filter(None, limits), default=None)))
    if repeat == 1:
        return stages
    runs = [f"run {run} of {repeat}" for run in range(1, repeat + 1)]
    if len(stages) == 1:
        return [Step(run, "", stages[0].seconds) for run in runs]
    return [step._replace(place=f"{run}, {step.place}") for run in runs for step in stages]


class Timetable:
    """Says which step of how many is under way, and how long they all still take."""

    def __init__(self, progress: Progress, steps: Sequence[Step]) -> None:
        # A lone step has its own bars, and a sweep's run has its own label.
        self._progress = progress if len(steps) > 1 and not progress.label else Progress()
        self._steps = steps
        self._done = 0
        self._seconds_left = sum(step.seconds or 0 for step in steps) + progress.seconds_after
        self._untimed_left = sum(step.seconds is None for step in steps)

    @contextmanager
    def next_step(self) -> Iterator[Callable[[object], None]]:
        """Gives a callback for intervals, which brings the time left up to date."""
        step = self._steps[self._done]
        started = time.monotonic()
        with self._progress.task(self._label(step, 0), len(self._steps)) as task:

            def update(interval: object) -> None:
                elapsed = min(time.monotonic() - started, step.seconds or 0)
                task.relabel(self._label(step, elapsed))
                task.update(self._done + elapsed / (step.seconds or math.inf))

            update(None)
            yield update
        self._done += 1
        self._seconds_left -= step.seconds or 0
        self._untimed_left -= step.seconds is None

    def _label(self, step: Step, elapsed: float) -> str:
        return step.label(self._seconds_left - elapsed, is_least=bool(self._untimed_left))


def _roughly(seconds: float) -> str:
    if seconds < 100:
        return f"{math.ceil(seconds)} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"
