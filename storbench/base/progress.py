"""Live progress on standard error. The base class shows nothing, and costs no import of rich."""

import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from storbench.base.text import printable
from storbench.base.units import format_count, format_throughput


class Task:
    def update(self, done: float, counts: "Counts | None" = None) -> None:
        """`done` is out of the task's total; `counts` are the load's so far, if there is one."""


class Progress:
    @contextmanager
    def task(self, label: str, total: float, announce: bool = True) -> Iterator[Task]:
        """A bar for as long as the block runs. `announce` it where there are only lines."""
        yield Task()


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
        return f"{ops} ops/s  {moved}" + (f"  {last.errors:,} errors" if last.errors else "")
