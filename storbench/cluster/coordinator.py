"""The runner's steps, taken on every worker in lockstep, and their live output added up."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from storbench.base import signals
from storbench.base.errors import PreparationFailed, Refused
from storbench.base.progress import Callback, Counts, Progress, Task
from storbench.cluster import session
from storbench.cluster.link import Link, Links, connect, workers_of
from storbench.cluster.merge import Merger, on_our_clock, outline
from storbench.cluster.session import HeldBySession, WorkerSession
from storbench.results.interval import Interval
from storbench.results.result import Result
from storbench.runner.context import SLICE, RunContext
from storbench.runner.live import IntervalStream, by_period
from storbench.runner.run import Executor, HeldRemotely
from storbench.workloads.plan import Plan
from storbench.workloads.workload import Workload

_LEAD = 0.25  # seconds from the order to the start, so that it reaches everyone
_STOPPING = 600.0  # seconds that a host which still answers may take to stop and clean up
_BATCH = 16  # hosts whose full figures are in memory at once


@dataclass(frozen=True)
class HeldByWorkers(HeldRemotely):
    """A job's data, which the workers hold while `sb.prepare` lasts."""

    holder: "Coordinator"
    job: str

    @property
    def hosts(self) -> int:
        return len(self.holder.links.all)


class _IntervalRelay:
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


class _BarRelay:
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


class Coordinator(Executor):
    links: Links

    def __init__(self, cluster: object) -> None:
        self._cluster = cluster
        self._steps = 0
        self._open = False
        self._divided: dict[str, dict[str, Any]] = {}

    def check(self, plan: Plan, context: RunContext) -> None:
        travelling = plan.map(_for_travel)
        self.links = self._find_workers(plan, context)
        self.links.greet()
        context.enter_context(self._sessions(context))
        divided = self._step(context, WorkerSession.check, travelling)
        for job in plan.jobs:
            self._check_same_target([own[job].get("path") for own in divided])
        self._divided = divided[0]

    def _check_same_target(self, renamed: list[object]) -> None:
        """A host that lacks the others' directory would measure a new file on the disk beneath.

        `renamed` has, for each host, the job's path if that host takes it for a file to make.
        """
        hosts = list(zip(self.links.all, renamed, strict=True))
        if any(renamed) and not all(renamed):
            maker, path = next((link, path) for link, path in hosts if path)
            other = next(link for link, path in hosts if not path)
            raise Refused(
                f"{maker.name} would make its own file for {path}, where {other.name} has a "
                f"directory or a file of yours; mount or create that on {maker.name} too"
            )

    def _find_workers(self, plan: Plan, context: RunContext) -> Links:
        held = [
            job.prepared for job in plan.jobs.values() if isinstance(job.prepared, HeldByWorkers)
        ]
        if not held:
            client = context.enter_context(connect(self._cluster))
            return Links(client, workers_of(client))
        holder: Coordinator = held[0].holder
        if any(other.holder is not holder for other in held):
            raise Refused(
                "these jobs were prepared separately; give them to one sb.prepare together"
            )
        holder._raise_if_lost()
        return Links(holder.links.client, (link.address for link in holder.links.all))

    @contextmanager
    def _sessions(self, context: RunContext) -> Iterator[None]:
        """If this process dies instead, the workers close their sessions themselves."""
        self.links.call(session.begin, self.links.timeout, context.until_stopped)
        try:
            with self.links.listening():
                self._open = True
                try:
                    yield
                except BaseException:
                    if failures := self._close():
                        signals.report_leftover(PreparationFailed(failures))
                    raise
                if failures := self._close():
                    raise PreparationFailed(failures)
        finally:
            self.links.call(session.forget)

    def _close(self) -> str:
        """Have every host clean up. Returns what went wrong on those that could not."""
        self._open = False
        hosts = self.links.live
        self._abort()
        self._order(WorkerSession.close)
        self._wait_for_step()
        for link in hosts:
            if self._busy(link):
                unheard = f"{link.name} did not confirm its clean-up: {link.lost}"
                signals.report_leftover(PreparationFailed(unheard))
        failed = (link for link in hosts if link.state.error and not self._busy(link))
        return "; ".join(f"{link.name}: {link.state.error}" for link in failed)

    def prepare(self, plan: Plan, context: RunContext) -> Plan:
        self._step(context, WorkerSession.prepare)
        names = iter(plan.jobs)
        return plan.map(
            lambda workload: workload.replace(prepared=HeldByWorkers(self, next(names)))
        )

    def run_stage(
        self, stage: Mapping[str, Workload], context: RunContext, stream: IntervalStream
    ) -> dict[str, Result]:
        self._raise_if_lost()
        relay = _IntervalRelay(self.links, stream, self._busy)
        interrupted = self._drive(context, WorkerSession.run, list(stage), stream.step, relay=relay)
        relay.finish()
        self._raise_first_error(Refused)
        results = self._collect(stage, interrupted)
        if not results:
            if interrupted:
                raise KeyboardInterrupt
            self._raise_if_lost()
            self._raise_first_error()
        return results

    def _step(self, context: RunContext, step: session.Order, *arguments: object) -> list[Any]:
        if self._drive(context, step, *arguments):
            raise KeyboardInterrupt
        self._raise_if_lost()
        self._raise_first_error()
        return [link.state.outcome for link in self.links.all]

    def _order(self, step: session.Order, *arguments: object) -> None:
        self._steps += 1
        self.links.call(session.take_step, self._steps, step, arguments)

    def _busy(self, link: Link) -> bool:
        return link.state.steps < self._steps

    def _drive(
        self,
        context: RunContext,
        step: session.Order,
        *arguments: object,
        relay: _IntervalRelay | None = None,
    ) -> bool:
        """Returns when the step is over on every live host, and says whether Ctrl-C ended it."""
        try:
            self._order(step, *arguments)
            with ExitStack() as stack:
                bar = _BarRelay(context.progress, stack, self.links.all)
                if relay:
                    latency = Callback(bar.show_latency, gets_warmup=True)
                    relay.stream.callbacks.append(by_period(latency))
                self._follow(context, bar, relay)
            if not any(map(self._busy, self.links.live)):
                return False
            interrupted = False
        except KeyboardInterrupt:
            interrupted = True
        self._abort()
        self._wait_for_step()
        return interrupted

    def _abort(self) -> None:
        if any(map(self._busy, self.links.live)):
            self.links.call(session.stop, True)

    def _wait_for_step(self) -> None:
        pause = SLICE / 5 + self.links.round / 50
        waited = 0.0
        while any(map(self._busy, self.links.live)) and waited < _STOPPING:
            time.sleep(pause)
            waited += pause
        for link in filter(self._busy, self.links.live):
            link.lose(f"it had not stopped after {_STOPPING:g} s, and goes on by itself")

    def _follow(self, context: RunContext, bar: _BarRelay, relay: _IntervalRelay | None) -> None:
        """Until all are done, or one is in trouble."""
        started = stopped = False
        while any(map(self._busy, self.links.live)) and not any(map(self._failed, self.links.all)):
            if not started and all(link.state.waiting for link in self.links.all):
                started = True
                self._start_together()
                context.cancellation.on_started()
            if context.cancellation.stop.is_set() and not stopped:
                stopped = True
                self.links.call(session.stop, False)
            if relay:
                relay.update()
            bar.update()
            time.sleep(SLICE / 2 + self.links.round / 50)
            context.check_interrupt()

    def _failed(self, link: Link) -> bool:
        if link.lost:
            return True
        if self._busy(link):
            return False
        if link.state.error:
            return True
        outcomes = (link.state.outcome or {}).values()
        return any(isinstance(each, Result) and each.status != "complete" for each in outcomes)

    def _start_together(self) -> None:
        clocks = {link: link.clock() for link in self.links.all}
        farthest = max(error for _, error in clocks.values())
        at = time.time() + _LEAD + 2 * self.links.round + 4 * farthest
        orders = {link: (at + offset,) for link, (offset, _) in clocks.items()}
        self.links.call_each(session.start, orders)
        while (early := at - time.time()) > 0:
            time.sleep(min(early, SLICE))

    def _raise_if_lost(self) -> None:
        live = set(self.links.live)
        if lost := [link for link in self.links.all if link not in live]:
            raise PreparationFailed(f"{lost[0].name}: {lost[0].lost}")

    def _raise_first_error(self, kind: type[Exception] = Exception) -> None:
        for link in self.links.live:
            if isinstance(error := link.state.error, kind):
                raise type(error)(f"{link.name}: {error}")

    def _collect(self, stage: Mapping[str, Workload], interrupted: bool) -> dict[str, Result]:
        ran = [link for link in self.links.live if link.state.outcome]
        if not ran:
            return {}
        clocks = {link: link.clock() for link in ran}
        mergers = {
            job: Merger([on_our_clock(link.state.outcome[job], *clocks[link]) for link in ran])
            for job in stage
        }
        for first in range(0, len(ran), _BATCH):
            batch = dict.fromkeys(ran[first : first + _BATCH], ())
            for link, results in self.links.call_each(session.hand_over, batch).items():
                for job, merger in mergers.items():
                    merger.add(link.name, on_our_clock(results[job], *clocks[link]))
        return {job: self._merged(job, merger, interrupted) for job, merger in mergers.items()}

    def _merged(self, job: str, merger: Merger, interrupted: bool) -> Result:
        for link in self.links.all:
            if link.name not in merger.hosts:
                merger.add_missing(link.name, link.lost or str(link.state.error or ""))
        whole = merger.result()
        whole = replace(whole, workload={**whole.workload, **self._divided[job]})
        return replace(whole, status="interrupted", reason="interrupted") if interrupted else whole


def _for_travel(workload: Workload) -> Workload:
    for name, option in workload.options().items():
        if option.secret and getattr(workload, name) is not None:
            raise Refused(
                f"{name} would travel to the workers; leave it out, and give each host its own "
                "in its environment, AWS files or instance role"
            )
    prepared = workload.prepared
    if prepared is None:
        return workload
    if not isinstance(prepared, HeldByWorkers):
        raise Refused("this work was prepared on this host alone; give sb.prepare the cluster too")
    if not prepared.holder._open:
        raise Refused("the workers no longer hold this work; run it inside `with sb.prepare(...)`")
    return workload.replace(prepared=HeldBySession(prepared.holder.links.all[0].host, prepared.job))
