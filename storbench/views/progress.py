"""Live progress on standard error. The base class shows nothing, and costs no import of rich."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from storbench.job import Counts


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
        from storbench.views.text import printable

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


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def progress_for(wanted: Progress | bool | None) -> Progress:
    """None: bars where someone is watching. True: bars, or else lines."""
    if isinstance(wanted, Progress):
        return wanted
    if wanted is not False and _in_notebook():
        from storbench.views.notebook import CellProgress

        return CellProgress()
    if wanted is not False and sys.stderr is not None and sys.stderr.isatty():
        from storbench.views.bars import BarProgress

        return BarProgress()
    return LineProgress() if wanted else Progress()
