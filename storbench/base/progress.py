"""Progress on standard error, and who else watches a run. The base class shows nothing."""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from storbench.base.text import printable
from storbench.base.units import format_count, format_throughput, plural


@dataclass
class Watcher:
    """A function to call every `period` seconds while a load runs. It must not block."""

    period: float
    call: Callable[[Any], object]
    gets_warmup: bool = False
    gets_last: bool = False  # the interval that ends with the load, however short it is
    first: float | None = None  # seconds until the first result, if not one period
    _next: float | None = None

    def is_due(self, now: float) -> bool:
        """Its time runs on from one stage or run to the next."""
        if self._next is None:
            self._next = now + (self.first or self.period)
        if now < self._next:
            return False
        self._next += ((now - self._next) // self.period + 1) * self.period
        return True


@dataclass(frozen=True)
class Watchers:
    intervals: tuple[Watcher, ...] = ()  # each gets an Interval
    results: tuple[Watcher, ...] = ()  # each gets what `wrap` makes of the result so far
    label: str = ""
    wrap: Callable[[Any], Any] = lambda result: result


class Task:
    def update(self, done: float, counts: "Counts | None" = None) -> None:
        """`done` is out of the task's total; `counts` are the load's so far, if there is one."""

    def show_latency(self, text: Callable[[], str]) -> None:
        """Only a task that someone sees takes the time to make the text."""


class Progress:
    watchers = Watchers()

    @contextmanager
    def task(self, label: str, total: float, announce: bool = True) -> Iterator[Task]:
        """A bar for as long as the block runs. `announce` it where there are only lines."""
        yield Task()


class Watched(Progress):
    """The same bars, with other watchers."""

    def __init__(self, inner: Progress, watchers: Watchers) -> None:
        self._inner, self.watchers = inner, watchers

    @contextmanager
    def task(self, label: str, total: float, announce: bool = True) -> Iterator[Task]:
        with self._inner.task(label, total, announce) as task:
            yield task


class LineProgress(Progress):
    """For logs and pipes: a line for each chore, so that a long wait is explained."""

    @contextmanager
    def task(self, label: str, total: float, announce: bool = True) -> Iterator[Task]:
        if announce:
            with suppress(OSError):  # a log that is full or closed must not end the run
                print(printable(label), file=sys.stderr, flush=True)
        yield Task()


class Labelled(Progress):
    """Says which of many runs this is: on its bars, or else in one line."""

    def __init__(self, inner: Progress, label: str) -> None:
        self._inner = inner
        self._label = label
        self._announced = False
        self.watchers = replace(inner.watchers, label=label)

    @contextmanager
    def task(self, label: str, total: float, announce: bool = True) -> Iterator[Task]:
        if not announce:
            label, announce, self._announced = self._label, not self._announced, True
        with self._inner.task(label, total, announce) as task:
            yield task


class Counts(NamedTuple):
    ops: int
    bytes: int
    errors: int
    failure: str


_RATE_WINDOW = 2.0  # seconds


class Speedometer:
    """Rates over the last moments, from counts that arrive in steps."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, Counts]] = deque()
        self.latency = ""

    def read(self, counts: Counts) -> str:
        now, samples = time.monotonic(), self._samples
        if not samples or counts != samples[-1][1] or now - samples[-1][0] > _RATE_WINDOW / 2:
            samples.append((now, counts))
        while len(samples) > 2 and samples[0][0] < now - _RATE_WINDOW:
            samples.popleft()
        (then, first), (latest, last) = samples[0], samples[-1]
        if latest - then < _RATE_WINDOW / 4:
            return ""
        ops = format_count((last.ops - first.ops) / (latest - then))
        moved = format_throughput((last.bytes - first.bytes) / (latest - then))
        return "  ".join(
            filter(None, [f"{ops} ops/s", moved, self.latency, plural(last.errors, "error")])
        )
