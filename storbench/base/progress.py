"""Progress on standard error, and the callbacks that follow a run."""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from storbench.base.text import printable
from storbench.base.units import format_count, format_throughput, plural


@dataclass
class Callback:
    """A function that gets an Interval every `period` seconds of a load. It must not block."""

    function: Callable[[Any], object]
    period: float = 1.0
    gets_warmup: bool = False
    gets_last: bool = False  # the interval that ends with the load, however short it is
    gets_result: bool = False  # the result so far, in place of an interval
    first: float | None = None  # seconds until the first result, if not one period
    _next: float | None = field(default=None, init=False)

    def is_due(self, now: float) -> bool:
        """Whether to send a result. The time runs on from one stage or run to the next."""
        if self._next is None:
            self._next = now + (self.first or self.period)
        if now < self._next:
            return False
        missed = (now - self._next) // self.period
        self._next += (missed + 1) * self.period
        return True


class Task:
    def update(self, done: float, counts: "Counts | None" = None) -> None:
        """`done` is out of the task's total; `counts` are the load's so far, if there is one."""

    def relabel(self, label: str) -> None:
        """With a label that says the time left itself."""

    def show_latency(self, text: Callable[[], str]) -> None:
        """Only a task that someone sees takes the time to make the text."""


class Progress:
    """What a run reports to: bars, which this class does not show, and callbacks."""

    callbacks: tuple[Callback, ...] = ()
    label: str = ""  # which of many runs this is
    seconds_after: float = 0.0  # of the work that follows this run
    wrap: Callable[[Any], Any] = staticmethod(lambda result: result)

    def with_callbacks(self, callbacks: Iterable[Callback]) -> "Progress":
        """The same bars, with these callbacks in place of its own."""
        copy = _SameBars(self)
        copy.callbacks = tuple(callbacks)
        return copy

    def wrapping(self, wrap: Callable[[Any], Any]) -> "Progress":
        """Callbacks get what `wrap` makes of the result so far, such as a sweep."""
        copy = _SameBars(self)
        copy.wrap = wrap
        return copy

    @contextmanager
    def task(self, label: str, total: float, announce: bool = True) -> Iterator[Task]:
        """A bar for as long as the block runs. `announce` it where there are only lines."""
        yield Task()


class _SameBars(Progress):
    def __init__(self, inner: Progress) -> None:
        self._inner = inner
        self.callbacks, self.label, self.wrap = inner.callbacks, inner.label, inner.wrap
        self.seconds_after = inner.seconds_after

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


class Labelled(_SameBars):
    """Says which of many runs this is: on its bars, or else in one line."""

    def __init__(self, inner: Progress, label: str) -> None:
        super().__init__(inner)
        self.label = label
        self._announced = False

    @contextmanager
    def task(self, label: str, total: float, announce: bool = True) -> Iterator[Task]:
        if not announce:
            label = self.label
            announce = not self._announced
            self._announced = True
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
        now = time.monotonic()
        samples = self._samples
        if not samples or counts != samples[-1][1] or now - samples[-1][0] > _RATE_WINDOW / 2:
            samples.append((now, counts))
        while len(samples) > 2 and samples[0][0] < now - _RATE_WINDOW:
            samples.popleft()
        (then, first), (latest, last) = samples[0], samples[-1]
        if latest - then < _RATE_WINDOW / 4:
            return ""
        ops = format_count((last.ops - first.ops) / (latest - then))
        moved = format_throughput((last.bytes - first.bytes) / (latest - then))
        parts = [f"{ops} ops/s", moved, self.latency, plural(last.errors, "error")]
        return "  ".join(part for part in parts if part)
