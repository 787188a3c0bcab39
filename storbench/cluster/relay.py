"""Passing on what the hosts report while they work, as if they were one."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from storbench.base.progress import Counts, Progress, Task
from storbench.cluster import session
from storbench.cluster.link import Link, Links
from storbench.cluster.merge import Merger, on_our_clock, outline
from storbench.results.result import Result
from storbench.runner.audience import Audience
from storbench.runner.readings import Reading, merged


class StageRelay:
    """Gives the audience the hosts' readings together, and the hosts its word to stop."""

    def __init__(self, links: Links, audience: Audience, is_busy: Callable[[Link], bool]) -> None:
        self._links, self._audience, self._is_busy = links, audience, is_busy
        self._told = 0
        self._end = -math.inf

    def update(self, task: Task) -> None:
        audience, before = self._audience, self._audience.latest
        # Only as far as the slowest host has reported. One that is done holds up no other.
        while (busy := [link for link in self._links.live if not self._is_done(link)]) and all(
            link.readings for link in busy
        ):
            self._pass_on(max(link.readings[0].end for link in busy), False)
        if audience.latest and audience.latest is not before:
            task.show_latency(audience.latest.tail)
        if len(audience.steady_ends) > self._told:
            self._told = len(audience.steady_ends)
            self._links.call(session.end_steady, dict(audience.steady_ends))
        if self._end > -math.inf:
            audience.offer(self._results_so_far)

    def finish(self) -> None:
        ends = sorted({r.end for link in self._links.all for r in link.readings if not r.is_last})
        for end in ends:
            self._pass_on(end, False)
        self._pass_on(math.inf, True)

    def _is_done(self, link: Link) -> bool:
        return bool(link.readings[0].is_last if link.readings else not self._is_busy(link))

    def _pass_on(self, until: float, is_last: bool) -> None:
        readings: list[Reading] = []
        for link in self._links.all:
            while link.readings and link.readings[0].end <= until:
                reading = link.readings.popleft()
                readings.append(reading._replace(time=reading.time - link.clock()[0]))
        if readings:
            whole = merged(readings)
            start = max(whole.start, self._end)
            self._end = max(whole.end, start)
            self._audience.take(whole._replace(start=start, end=self._end, is_last=is_last))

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

    def __init__(
        self, progress: Progress, stack: ExitStack, links: Sequence[Link], stage: StageRelay | None
    ) -> None:
        self._stage = stage
        self._progress = progress
        self._stack = stack
        self._links = links
        self._is_setup: bool | None = None
        self._task = Task()

    def update(self) -> None:
        if self._stage:
            self._stage.update(self._task)
        bars = [bar for link in self._links for bar in link.bars]
        if not bars:
            return
        if self._is_setup != bars[0].announce:
            self._stack.close()
            self._is_setup = bars[0].announce
            label = f"{len(self._links):,} hosts: {bars[0].label}"
            self._task = self._stack.enter_context(self._progress.task(label, 1, self._is_setup))
        counts = [bar.counts for bar in bars if bar.counts]
        ops, moved, errors = (sum(int(count[i]) for count in counts) for i in range(3))
        done = min(bar.done / bar.total if bar.total else 1 for bar in bars)
        self._task.update(done, Counts(ops, moved, errors, ""))
