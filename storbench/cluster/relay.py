"""The workers' progress, added up and shown here."""

from collections.abc import Sequence
from contextlib import ExitStack

from storbench.cluster.link import Link
from storbench.job import Counts
from storbench.views.progress import Progress, Task


class Relay:
    """One bar for all hosts, named after what the first of them is doing."""

    def __init__(self, progress: Progress, stack: ExitStack, links: Sequence[Link]) -> None:
        self._progress = progress
        self._stack = stack
        self._links = links
        self._is_chore: bool | None = None
        self._task = Task()

    def update(self) -> None:
        bars = [bar for link in self._links for bar in link.bars]
        if not bars:
            return
        if self._is_chore != bars[0].announce:
            self._stack.close()
            self._is_chore = bars[0].announce
            label = f"{len(self._links):,} hosts: {bars[0].label}"
            self._task = self._stack.enter_context(self._progress.task(label, 1, self._is_chore))
        counts = [bar.counts for bar in bars if bar.counts]
        ops, moved, errors = (sum(int(count[i]) for count in counts) for i in range(3))
        done = min(bar.done / bar.total if bar.total else 1 for bar in bars)
        self._task.update(done, Counts(ops, moved, errors, ""))
