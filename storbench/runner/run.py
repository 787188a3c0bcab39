"""The one way through, waited for or in the background: check, prepare, run, clean up."""

import os
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, cast

from storbench.base import signals
from storbench.base.errors import (
    Interrupted,
    PreparationFailed,
    Refused,
)
from storbench.base.inputs import check_reserved
from storbench.base.progress import Callback, Progress
from storbench.base.threads import CallbackThread, start_thread
from storbench.results.interval import Interval
from storbench.results.result import Result, join_jobs, pool_runs
from storbench.runner.context import (
    SLICE,
    Cancellation,
    RunContext,
    ended_by,
    raise_unless_complete,
)
from storbench.runner.driver import (
    check_workload,
    driver_for,
    hold_workload,
    prepare_workload,
    probe,
)
from storbench.runner.live import IntervalStream
from storbench.runner.op_log import check_logs
from storbench.runner.progress import Timetable, progress_for, steps_of
from storbench.runner.stage import run_stage
from storbench.runner.steady import SteadyWatch, check_windows
from storbench.workloads.plan import Plan, Work, as_plan, map_work
from storbench.workloads.registry import CLUSTER_EXECUTOR
from storbench.workloads.workload import Prepared, Workload

if TYPE_CHECKING:
    from distributed import Client

Cluster: TypeAlias = "Client | str | None"

W = TypeVar("W", bound=Work)
Live: TypeAlias = Callable[[Interval], object] | None
MAX_REPEAT = 1000


class Executor:
    """Takes the runner's steps on this host. A cluster's coordinator takes them on its workers."""

    def check(self, plan: Plan, context: RunContext) -> None:
        """Raise Refused if any job can't or mustn't run. Changes nothing."""
        check_here(plan, context)

    def prepare(self, plan: Plan, context: RunContext) -> Plan:
        # All are held first, since making one job's data may take long.
        held = plan.map(lambda workload: hold_workload(workload, context))
        return held.map(lambda workload: prepare_workload(workload, context))

    def run_stage(
        self, stage: Mapping[str, Workload], context: RunContext, stream: IntervalStream
    ) -> dict[str, Result]:
        return run_stage(stage, context, stream)


def check_here(plan: Plan, context: RunContext | None = None) -> None:
    for workload in plan.jobs.values():
        check_workload(workload, context)
        probe(workload, partial(check_reserved, workload.inputs), context)
    for jobs in _groups_of_a_kind(plan.jobs):
        first, *others = jobs.values()
        probe(first, partial(driver_for(first).check_plan, [first, *others]), context)
    logged = [job for job in plan.jobs.values() if job.op_log]
    if logged:
        probe(logged[0], partial(check_logs, plan.jobs.values()), context)
    check_stages(plan, context)


def check_stages(plan: Plan, context: RunContext | None = None) -> None:
    for stage in plan.stages:
        check_windows(stage)
        for jobs in _groups_of_a_kind(stage):
            first = next(iter(jobs.values()))
            probe(first, partial(driver_for(first).check_stage, jobs), context)


def _groups_of_a_kind(jobs: Mapping[str, Workload]) -> list[dict[str, Workload]]:
    """Only those of two jobs or more."""
    groups: dict[str, dict[str, Workload]] = {}
    for name, job in jobs.items():
        groups.setdefault(job.kind, {})[name] = job
    return [group for group in groups.values() if len(group) > 1]


class HeldRemotely(Prepared):
    """Data that a cluster's workers hold, so the workload runs on them."""


def executor_for(plan: Plan, cluster: Cluster) -> Executor:
    is_held_remotely = any(isinstance(job.prepared, HeldRemotely) for job in plan.jobs.values())
    if cluster is None and not is_held_remotely:
        return Executor()
    coordinator: Executor = resolve_name(CLUSTER_EXECUTOR)(cluster)
    return coordinator


def run(
    work: Work,
    *,
    repeat: int = 1,
    cluster: Cluster = None,
    progress: Progress | bool | None = None,
    live: Live = None,
) -> Result:
    """Run a workload, a dict of workloads at once, or a plan.

    `repeat` runs it several times on the same data, pools the runs and keeps each in
    `result.runs`. `progress` shows bars; by default only on a terminal or in a notebook.
    `cluster`, a Dask client or its scheduler's address, runs the work on every worker at once and
    keeps each one's figures in `result.hosts`. `live` is called with each second's figures, on
    another thread. Raises Refused, RunFailed or Interrupted.
    """
    with calling(live, progress_for(progress)) as reporting:
        return _execute(work, RunContext(reporting), repeat, cluster)


@contextmanager
def calling(live: Live, progress: Progress) -> Iterator[Progress]:
    """Leaving waits until `live` has had every interval."""
    if live is None:
        yield progress
        return
    if not callable(live):
        raise Refused(f"live: {live!r} is not a function; give one, such as print")
    with CallbackThread(live) as thread:
        yield progress.with_callbacks([*progress.callbacks, Callback(thread.send, gets_last=True)])


@contextmanager
def prepare(
    work: W, *, cluster: Cluster = None, progress: Progress | bool | None = None
) -> Iterator[W]:
    """Make the data once, and give the same work back, ready for many runs and `replace`.

    Scratch files and objects are removed on leaving. Work prepared on a `cluster` runs there.
    """
    plan = _plan(work)
    executor = executor_for(plan, cluster)
    context = RunContext(progress_for(progress))
    with signals.holding(context.close), context:
        try:
            with signals.working(context.cancellation.interrupt):
                context.check_interrupt()
                executor.check(plan, context)
                ready = executor.prepare(plan, context)
        except (PreparationFailed, OSError, KeyboardInterrupt) as error:
            raise_unless_complete(ended_by(error, _pooled(work, [])))
        if isinstance(work, Workload):
            yield cast(W, next(iter(ready.jobs.values())))
        else:
            yield cast(W, ready if isinstance(work, Plan) else ready.jobs)
        try:
            context.close()
        except (PreparationFailed, OSError) as error:
            raise_unless_complete(ended_by(error, _pooled(work, [])))


def _execute(work: Work, context: RunContext, repeat: int = 1, cluster: Cluster = None) -> Result:
    """`run`, within a context that the caller can steer. Closes the context."""
    check_repeat(repeat)
    plan = _plan(work)
    executor = executor_for(plan, cluster)
    runs: list[list[dict[str, Result]]] = []
    try:
        with signals.working(context.cancellation.interrupt), context:
            context.check_interrupt()
            executor.check(plan, context)
            _run_all(work, executor.prepare(plan, context), executor, context, repeat, runs)
        result = _unless_stages_remain(_pooled(work, runs), plan, runs[-1])
    except (PreparationFailed, OSError, KeyboardInterrupt) as error:
        result = ended_by(error, _pooled(work, runs))
    except Refused as error:
        if not any(runs):
            raise
        result = ended_by(error, _pooled(work, runs))
    return raise_unless_complete(result)


def check_repeat(repeat: object) -> None:
    if not isinstance(repeat, int) or not 1 <= repeat <= MAX_REPEAT:
        raise Refused(f"repeat: {repeat!r} is out of range; use 1 to {MAX_REPEAT:,}")


def _plan(work: Work) -> Plan:
    return Plan({work.kind: work}) if isinstance(work, Workload) else as_plan(work)


def _run_all(
    work: Work,
    plan: Plan,
    executor: Executor,
    context: RunContext,
    repeat: int,
    runs: list[list[dict[str, Result]]],
) -> None:
    """Fills `runs` as it goes, so that an exception loses nothing that was measured."""

    def as_whole(stage_so_far: dict[str, Result]) -> Result:
        return _pooled(work, [*runs[:-1], [*runs[-1], stage_so_far]])

    timetable = Timetable(context.progress, steps_of(plan, repeat, context.until_stopped))
    for _ in range(repeat):
        runs.append([])
        for stage in plan.stages:
            steady = SteadyWatch(stage)
            stream = IntervalStream(context.progress, steady.steps, as_whole)
            stream.callbacks.append(steady.take)
            stream.steady_ends = steady.ends
            with timetable.next_step() as show_time_left:
                stream.callbacks.append(show_time_left)
                results = executor.run_stage(stage, context, stream)
            runs[-1].append({name: steady.noted(name, each) for name, each in results.items()})
            is_complete = all(result.status == "complete" for result in results.values())
            if not is_complete or context.cancellation.stop.is_set():
                return


def _pooled(work: Work, runs: list[list[dict[str, Result]]]) -> Result:
    results = [
        next(iter(stages[0].values())) if isinstance(work, Workload) else join_jobs(stages)
        for stages in runs
        if stages
    ]
    if not results:
        return Result(workload=_describe(work))
    return pool_runs(results) if len(runs) > 1 else results[0]


def _unless_stages_remain(result: Result, plan: Plan, ran: list[dict[str, Result]]) -> Result:
    """A stop ends the whole plan, however well the stage that it was in ended."""
    left = [name for stage in plan.stages[len(ran) :] for name in stage]
    if not left or result.status != "complete":
        return result
    return replace(result, status="interrupted", reason=f"stopped before {', '.join(left)} ran")


def _describe(work: Work) -> dict[str, Any]:
    return (work if isinstance(work, Workload) else as_plan(work)).describe()


class _Announcing(Cancellation):
    def __init__(self) -> None:
        super().__init__()
        self.started = threading.Event()

    def on_started(self) -> None:
        self.started.set()


class Running:
    """What `start` returns. As a context manager, it stops the load on leaving."""

    def __init__(self, work: Work, progress: Progress, cluster: Cluster, live: Live) -> None:
        self.latest: Interval | None = None  # the last second that was measured
        self._live = live
        self._endless = not all(_ends(stage.values()) for stage in as_plan(work).stages)
        self._cancellation = _Announcing()
        self._outcome: Future[Result] = Future()
        self._over = threading.Event()
        self._seen = False
        progress = progress.with_callbacks([Callback(self._keep_latest)])
        self._process = os.getpid()
        # A daemon, so that the program can exit. `signals` then interrupts it and waits for it.
        thread = threading.Thread(target=self._run, args=(work, progress, cluster), daemon=True)
        with signals.working(self._cancellation.interrupt):
            start_thread(thread)
            self._wait_for(self._cancellation.started)
        if self.done and self._outcome.exception():
            self.result()

    def _keep_latest(self, interval: Interval) -> None:
        self.latest = interval

    def _run(self, work: Work, progress: Progress, cluster: Cluster) -> None:
        try:
            with calling(self._live, progress) as reporting:
                context = RunContext(reporting, self._cancellation, until_stopped=True)
                # The outcome is set inside the block, since `live` may be waiting for it.
                try:
                    self._outcome.set_result(_execute(work, context, cluster=cluster))
                except BaseException as error:
                    self._ended_by(error)
                    raise
        except BaseException as error:
            if not self._outcome.done():
                self._ended_by(error)
        self._over.set()
        self._cancellation.started.set()

    def _ended_by(self, error: BaseException) -> None:
        # A stop that left work undone is no Ctrl-C, and must not end the caller's program.
        is_stop = self._cancellation.stop.is_set() and not self._cancellation.interrupt.is_set()
        if isinstance(error, Interrupted) and is_stop:
            self._outcome.set_result(error.result)
        else:
            self._outcome.set_exception(error)

    def _interrupt(self) -> None:
        self._cancellation.interrupt.set()
        self._over.wait()

    def _wait_for(self, event: threading.Event) -> None:
        try:
            with signals.holding():
                while not event.wait(SLICE):
                    pass
        except KeyboardInterrupt:
            self._interrupt()
            self._outcome.result()
            raise

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise Refused("this run belongs to the parent process; stop it or get its result there")

    @property
    def done(self) -> bool:
        return self._over.is_set()

    def stop(self) -> Result:
        """End the load, wait for what is in flight, and give the result.

        Its status is `interrupted` if that left an amount or a stage undone.
        """
        self._check_process()
        self._cancellation.stop.set()
        return self.result()

    def result(self) -> Result:
        """Wait for the run to end; one with no end of its own is stopped. Raises as `run` does."""
        self._check_process()
        if self._endless:
            self._cancellation.stop.set()
        if not CallbackThread.is_current():  # the run is not over until `live` has returned
            self._wait_for(self._over)
            self._seen = True
        return self._outcome.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if os.getpid() != self._process:
            return
        if isinstance(error, KeyboardInterrupt):
            self._interrupt()
        self._cancellation.stop.set()
        self._wait_for(self._over)
        # A load that died must not go unnoticed, nor hide the caller's own error.
        if error is None and not self._seen:
            self.result()


def _ends(stage: Collection[Workload]) -> bool:
    bounded = [job for job in stage if job.duration or job.has_io_limit or job.steady]
    return len(bounded) == len(stage) or any(job.stop_others for job in bounded)


def start(
    work: Work,
    *,
    cluster: Cluster = None,
    progress: Progress | bool | None = False,
    live: Live = None,
) -> Running:
    """Prepare, and return once the load is on. With no duration or amount it runs until stopped."""
    if cluster is None:  # the caller goes on, and may change directory before a later stage begins
        work = map_work(
            work, lambda job: job if isinstance(job.prepared, HeldRemotely) else job.anchored()
        )
    return Running(work, progress_for(progress), cluster, live)
