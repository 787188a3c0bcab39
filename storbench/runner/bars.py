"""Progress bars for a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO, cast

import rich.progress
from rich.console import Console, RenderableType
from rich.table import Column
from rich.text import Text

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

    def relabel(self, label: str) -> None:
        self._bars.update(self.id, description=printable(label), has_time_left=True)

    def show_latency(self, text: Callable[[], str]) -> None:
        self._speedometer.latency = text()


class _TimeLeft(rich.progress.TimeRemainingColumn):
    def render(self, task: rich.progress.Task) -> Text:
        if task.fields.get("has_time_left") or task.time_remaining is None:
            return Text()
        return super().render(task) + Text(" left")


class _Bars(rich.progress.Progress):
    """A load's rates go under its bar, so that neither is cut at 80 columns."""

    def get_renderables(self) -> Iterator[RenderableType]:
        for task in self.tasks:
            yield self.make_tasks_table([task])
            if rates := task.fields["rates"]:
                yield Text(f"  {rates}")


class BarProgress(Progress):
    def __init__(self) -> None:
        label = Column(width=48, no_wrap=True, overflow="ellipsis")
        self._bars = _Bars(
            rich.progress.TextColumn("{task.description}", markup=False, table_column=label),
            rich.progress.BarColumn(bar_width=16),
            _TimeLeft(compact=True),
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
