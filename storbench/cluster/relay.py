"""Passing on what the hosts report while they work, as if they were one."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import timedelta

from storbench.base.progress import Counts, Progress, Task
from storbench.cluster import session
from storbench.cluster.link import Link, Links
from storbench.cluster.merge import Merger, on_our_clock, outline
from storbench.results.interval import Interval
from storbench.results.result import Result
from storbench.runner.live import IntervalStream


class IntervalRelay:
    """Sends the sums of the hosts' intervals to a stream, and tells the hosts when to stop."""

    def __init__(
        self, links: Links, stream: IntervalStream, is_busy: Callable[[Link], bool]
    ) -> None:
        self.stream = stream
        self._links = links
        self._is_busy = is_busy
        self._steady_jobs = 0  # how many the hosts have been told of
        self._sent_until = -math.inf
        stream.results_so_far = self._results_so_far

    def update(self) -> None:
        # Only as far as the slowest host has reported. One that is done holds up no other.
        while True:
            running = [link for link in self._links.live if not self._is_done(link)]
            if not running or not all(link.intervals for link in running):
                break
            self._send_until(max(link.intervals[0].elapsed for link in running))
        ends = self.stream.steady_ends
        if len(ends) > self._steady_jobs:
            self._steady_jobs = len(ends)
            self._links.call(session.end_steady, dict(ends))
        if self._sent_until > -math.inf:
            self.stream.send_result_if_due()

    def finish(self) -> None:
        waiting = [interval for link in self._links.all for interval in link.intervals]
        for end in sorted({interval.elapsed for interval in waiting if not interval.is_last}):
            self._send_until(end)
        self._send_until(math.inf, is_last=True)

    def _is_done(self, link: Link) -> bool:
        return link.intervals[0].is_last if link.intervals else not self._is_busy(link)

    def _send_until(self, end: float, is_last: bool = False) -> None:
        parts = []
        for link in self._links.all:
            while link.intervals and link.intervals[0].elapsed <= end:
                part = link.intervals.popleft()
                offset, _ = link.clock()
                part.time -= timedelta(seconds=offset)
                parts.append(part)
        if not parts:
            return
        whole = Interval.merged(parts)
        whole.start = max(whole.start, self._sent_until)
        whole.elapsed = self._sent_until = max(whole.elapsed, whole.start)
        whole.is_last = is_last
        self.stream.send([whole])

    def _results_so_far(self) -> dict[str, Result]:
        replies = self._links.call_each(session.peek, dict.fromkeys(self._links.live, ()))
        jobs: dict[str, dict[str, Result]] = {}
        for link, results in replies.items():
            for job, result in results.items():
                jobs.setdefault(job, {})[link.name] = on_our_clock(result, *link.clock())
        wholes = {}
        for job, hosts in jobs.items():
            merger = Merger([outline(result) for result in hosts.values()])
            for name, result in hosts.items():
                merger.add(name, result)
            wholes[job] = merger.result()
        return wholes


class BarRelay:
    """One bar for all hosts, named after what the first of them is doing."""

    def __init__(self, progress: Progress, stack: ExitStack, links: Sequence[Link]) -> None:
        self._progress = progress
        self._stack = stack
        self._links = links
        self._is_setup: bool | None = None
        self._task = Task()

    def show_latency(self, interval: Interval) -> None:
        self._task.show_latency(interval.tail)

    def update(self) -> None:
        bars = [bar for link in self._links for bar in link.bars]
        if not bars:
            return
        if self._is_setup != bars[0].announce:
            self._stack.close()
            self._is_setup = bars[0].announce
            label = f"{len(self._links):,} hosts: {bars[0].label}"
            self._task = self._stack.enter_context(self._progress.task(label, 1, self._is_setup))
        counts = [bar.counts for bar in bars if bar.counts]
        ops = sum(count.ops for count in counts)
        moved = sum(count.bytes for count in counts)
        errors = sum(count.errors for count in counts)
        done = min(bar.done / bar.total if bar.total else 1 for bar in bars)
        self._task.update(done, Counts(ops, moved, errors, ""))
