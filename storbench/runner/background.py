"""A load that runs while the caller does something else."""

import os
import threading
from collections.abc import Collection
from concurrent.futures import Future
from typing import Self

from storbench.base import signals
from storbench.base.errors import Interrupted, Refused
from storbench.base.progress import Callback, Progress
from storbench.base.threads import CallbackThread, start_thread
from storbench.results.interval import Interval
from storbench.results.result import Result
from storbench.runner.context import SLICE, Cancellation, RunContext
from storbench.runner.executor import Cluster, HeldRemotely
from storbench.runner.progress import progress_for
from storbench.runner.run import Live, calling, execute
from storbench.workloads.plan import Work, as_plan, map_work
from storbench.workloads.workload import Workload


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
                    self._outcome.set_result(execute(work, context, cluster=cluster))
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
