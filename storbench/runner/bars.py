"""Progress bars for a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO, cast

import rich.progress
from rich.console import Console
from rich.table import Column

from storbench.base.progress import Counts, Progress, Speedometer, Task
from storbench.base.text import printable


class _Terminal:
    """Standard error. If it hangs up, that must not cost the run its result or its clean-up."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)

    def write(self, text: str) -> None:
        with suppress(OSError):
            sys.stderr.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            sys.stderr.flush()


class _Bar(Task):
    def __init__(self, bars: rich.progress.Progress, label: str, total: float) -> None:
        self._bars = bars
        self._speedometer = Speedometer()
        self.id = bars.add_task(printable(label), total=total, rates="")

    def update(self, done: float, counts: Counts | None = None) -> None:
        rates = self._speedometer.read(counts) if counts else ""
        self._bars.update(self.id, completed=done, rates=rates)

    def show_latency(self, text: Callable[[], str]) -> None:
        self._speedometer.latency = text()


class BarProgress(Progress):
    def __init__(self) -> None:
        label = Column(max_width=44, no_wrap=True, overflow="ellipsis")
        self._bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False, table_column=label),
            rich.progress.BarColumn(bar_width=20),
            rich.progress.TimeRemainingColumn(compact=True),
            rich.progress.TextColumn("{task.fields[rates]}"),
            console=Console(file=cast(TextIO, _Terminal())),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,  # drawing takes CPU from the load
        )

    @contextmanager
    def task(self, label: str, total: float, announce: bool = True) -> Iterator[Task]:
        bar = _Bar(self._bars, label, total)
        self._bars.start()
        try:
            yield bar
        finally:
            self._bars.remove_task(bar.id)
            if not self._bars.tasks:
                self._bars.stop()
