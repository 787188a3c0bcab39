"""A worker's side of a run: one thread that takes steps, and the calls that steer it.

The functions at the end are what the coordinator calls. They run on the worker's event loop, so
none of them blocks.
"""

import asyncio
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

from storbench.base import signals
from storbench.base.errors import PreparationFailed, Refused, describe_os_error
from storbench.base.progress import Counts, Progress, Task
from storbench.cluster.merge import outline
from storbench.results.interval import Interval
from storbench.results.result import Result
from storbench.runner.context import SLICE, Cancellation, RunContext
from storbench.runner.driver import driver_for, probe
from storbench.runner.live import IntervalStream
from storbench.runner.run import Executor, check_here, check_stages
from storbench.runner.stage import run_stage
from storbench.workloads.plan import Plan
from storbench.workloads.workload import Host, Prepared, Workload

Order: TypeAlias = Callable[..., Any]  # a method of WorkerSession

_sessions: dict[Host, "WorkerSession"] = {}  # several workers may share a process


@dataclass(frozen=True)
class HeldBySession(Prepared):
    """Stands in for what another session on the same worker has prepared."""

    host: Host
    job: str


@dataclass
class BarState(Task):
    label: str
    total: float
    announce: bool
    done: float = 0.0
    counts: Counts | None = None

    def update(self, done: float, counts: Counts | None = None) -> None:
        self.done, self.counts = done, counts


@dataclass(frozen=True)
class State:
    steps: int = 0  # the number of the last step that is over
    waiting: bool = False  # at the start line
    outcome: Any = None
    error: Refused | PreparationFailed | None = None
    closed: bool = False


@dataclass(frozen=True)
class Report:
    state: State
    bars: list[BarState]
    intervals: list[Interval]  # since the last report
    asked: float  # when the call arrived and when it was answered, on this host's clock
    answered: float


class WorkerSession(Cancellation, Progress):
    """Holds a run's data until it is closed, the coordinator falls silent or the worker ends."""

    def __init__(self, host: Host, timeout: float, worker: Any, until_stopped: bool) -> None:
        super().__init__()
        self.host = host
        self.state = State()
        self.bars: list[BarState] = []
        self.silence = 0.0  # seconds since the coordinator called, while this process ran
        self.steps: queue.SimpleQueue[tuple[int, Order, tuple[Any, ...]]] = queue.SimpleQueue()
        self.start_at: float | None = None
        self.jobs: dict[str, Workload] = {}
        self.results: dict[str, Result] = {}
        self.stream = IntervalStream(self, [])
        self.intervals: deque[Interval] = deque()  # until the coordinator asks for them
        self._context = RunContext(self, self, until_stopped)
        self._closed = False
        _sessions[host] = self
        # No daemons: a worker that is shutting down waits for the clean-up.
        threading.Thread(target=self._work, name="storbench", daemon=False).start()
        threading.Thread(target=self._guard, args=(timeout, worker), daemon=False).start()

    def _work(self) -> None:
        with signals.working(self.interrupt, grace=0):
            self._take_steps()

    def _take_steps(self) -> None:
        while not self._closed:
            number, step, arguments = self.steps.get()
            outcome, error = None, None
            try:
                outcome = step(self, *arguments)
            except KeyboardInterrupt:
                pass  # the coordinator asked for it, or is gone
            except BaseException as raised:
                error = _portable(raised)
            self.state = State(number, False, outcome, error, self._closed)

    def _guard(self, timeout: float, worker: Any) -> None:
        while (
            self.host in _sessions
            and self.silence < timeout
            and not worker.status.name.startswith(("clos", "fail"))
            and threading.main_thread().is_alive()
            and not signals.requested()
        ):
            time.sleep(2 * SLICE)
            self.silence += 2 * SLICE
        _sessions.pop(self.host, None)
        self.interrupt.set()
        self.steps.put((0, WorkerSession.abandon, ()))

    def start_time(self) -> int:
        self.start_at = None
        self.state = replace(self.state, waiting=True)
        while self.start_at is None:
            self.interrupt.wait(SLICE / 5)
            self._context.check_interrupt()
        return time.monotonic_ns() + round((self.start_at - time.time()) * 1e9)

    @contextmanager
    def task(self, label: str, total: float, announce: bool = True) -> Iterator[Task]:
        before = self.bars
        bar = BarState(label, total, announce)
        self.bars = [*before, bar]
        try:
            yield bar
        finally:
            self.bars = before

    def check(self, plan: Plan) -> dict[str, dict[str, Any]]:
        """Returns, for each job, the options that differ from host to host, as they were given."""
        # Undivided, since one host's part of a job may meet another host's part of another.
        check_stages(plan.replace(prepared=None), self._context)
        own = plan.map(lambda job: probe(job, partial(self._own, job), self._context))
        check_here(own, self._context)
        self.jobs = own.jobs
        return {name: _differences(job, self.jobs[name]) for name, job in plan.jobs.items()}

    def _own(self, workload: Workload) -> Workload:
        own = driver_for(workload).for_host(workload.replace(prepared=None), self.host)
        if isinstance(held := workload.prepared, HeldBySession):
            holder = _sessions[held.host._replace(number=self.host.number)]
            return own.replace(prepared=holder.jobs[held.job].prepared)
        return own

    def prepare(self) -> None:
        self.jobs = Executor().prepare(Plan([self.jobs]), self._context).jobs

    def run(self, names: list[str], step: float) -> dict[str, Result]:
        """Returns only outlines. The figures wait here until the coordinator has room for them."""
        self.stream = IntervalStream(self, [step])
        self.stream.callbacks.append(self.intervals.append)
        stage = {name: self.jobs[name] for name in names}
        self.results = run_stage(stage, self._context, self.stream)
        return {name: outline(result) for name, result in self.results.items()}

    def close(self) -> None:
        self._closed = True
        self._context.close()

    def abandon(self) -> None:
        """Close with no coordinator to hear of a failure, so it goes to the worker's log."""
        try:
            self.close()
        except (PreparationFailed, OSError) as error:
            signals.report_leftover(error)


def _differences(given: Workload, own: Workload) -> dict[str, Any]:
    now = own.describe()
    return {name: value for name, value in given.describe().items() if value != now[name]}


def _portable(error: BaseException) -> Refused | PreparationFailed:
    """Only the text travels: an exception may hold anything, a signed request for one."""
    if isinstance(error, Refused):
        return Refused(str(error))
    if isinstance(error, OSError):
        return PreparationFailed(describe_os_error(error))
    if isinstance(error, PreparationFailed):
        return PreparationFailed(str(error))
    return PreparationFailed(f"{type(error).__name__}: {error}")


def _session(host: Host) -> WorkerSession:
    if host not in _sessions:
        raise ConnectionError("it restarted, is closing, or gave up waiting for this process")
    _sessions[host].silence = 0.0
    return _sessions[host]


def begin(host: Host, timeout: float, until_stopped: bool, dask_worker: Any) -> None:
    WorkerSession(host, timeout, dask_worker, until_stopped)


def take_step(host: Host, number: int, step: Order, arguments: tuple[Any, ...]) -> None:
    _session(host).steps.put((number, step, arguments))


def start(host: Host, at: float) -> None:
    _session(host).start_at = at


def stop(host: Host, abort: bool) -> None:
    session = _session(host)
    if abort:
        session.interrupt.set()
    else:
        session.stop.set()


async def report(host: Host, seen: tuple[int, bool], hold: float) -> Report:
    """Answers when there is news, or after `hold` seconds."""
    asked, session = time.time(), _session(host)
    deadline = time.monotonic() + hold
    while (session.state.steps, session.state.waiting) == seen and time.monotonic() < deadline:
        await asyncio.sleep(SLICE / 2)
    bars = [replace(bar) for bar in session.bars]
    state = session.state  # read first, so that a step that is over comes with all its intervals
    intervals = [session.intervals.popleft() for _ in range(len(session.intervals))]
    return Report(state, bars, intervals, asked, time.time())


def end_steady(host: Host, ends: dict[str, float]) -> None:
    _session(host).stream.steady_ends = ends


def peek(host: Host) -> dict[str, Result]:
    return _session(host).stream.results_so_far()


def hand_over(host: Host) -> dict[str, Result]:
    session = _session(host)
    results, session.results = session.results, {}
    # Without the totals that a timeline keeps, which would double what travels.
    return {name: replace(r, timeline=replace(r.timeline)) for name, r in results.items()}


def forget(host: Host) -> None:
    _sessions.pop(host, None)
