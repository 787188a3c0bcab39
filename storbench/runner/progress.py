"""Choosing how progress is shown, and showing it in a notebook's cell without widgets."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from typing import Any

from storbench.base.progress import Counts, LineProgress, Progress, Speedometer, Task
from storbench.base.text import printable

_REDRAW = 0.25  # seconds; drawing takes CPU from the load


class _Row(Task):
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
        self._rows: list[_Row] = []
        self._handle: Any = None
        self._drawn = 0.0

    @contextmanager
    def task(self, label: str, total: float, announce: bool = True) -> Iterator[Task]:
        self._rows.append(row := _Row(self, label, total))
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
