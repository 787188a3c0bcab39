"""Runs the jobs of one stage together, from the start line to their results."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from storbench.base.errors import PreparationFailed, Refused
from storbench.base.findings import stopped_early
from storbench.base.options import anchor
from storbench.base.progress import Callback, Counts, Task
from storbench.results.checks import with_host, with_run_findings
from storbench.results.downtime import with_stalls
from storbench.results.interval import Interval
from storbench.results.result import Result
from storbench.results.series import load_numpy
from storbench.runner.context import SLICE, RunContext, ended_by
from storbench.runner.driver import Job, driver_for, take_step
from storbench.runner.engine import abort_and_wait
from storbench.runner.live import IntervalReader, IntervalStream, by_period
from storbench.runner.op_log import RECORDS, OperationLog
from storbench.runner.steady import WindowKeeper
from storbench.workloads.workload import Workload

_NUMPY_SECONDS = 0.5  # to load it, on a slow machine
_FEW_OPS = 100  # they are over before anything shows their figures, or leave the CPU idle


def run_stage(
    workloads: Mapping[str, Workload], outer: RunContext, stream: IntervalStream
) -> dict[str, Result]:
    """Ctrl-C and failures under load give results that say so, not exceptions."""
    results: dict[str, Result] = {}
    try:
        with outer.inner() as context:
            jobs = {
                name: take_step(w, partial(_set_up, w), context) for name, w in workloads.items()
            }
            # The caller may have changed its directory by the time that it saves the result.
            inputs = {
                name: [each._replace(path=anchor(each.path)) for each in workload.inputs]
                for name, workload in workloads.items()
            }
            logs = {
                name: take_step(
                    job.workload, partial(OperationLog, job, RECORDS // len(jobs), outer), context
                )
                for name, job in jobs.items()
                if job.workload.op_log or job.workload.sample_width
            }
            stage = _Stage(jobs, logs, context, stream)
            interrupted = stage.drive()
            measured = {name: _measured(job) for name, job in jobs.items()}
            results.update(_marked(measured, interrupted))
            for name, job in jobs.items():
                noted = logs[name].noted(results[name]) if name in logs else results[name]
                finished = job.finish(noted.with_findings(workloads[name].notes))
                if name in stage.stopped and finished.status == "complete":
                    finished = _cut_short(finished, job, context.cancellation.stop.is_set())
                judged = with_run_findings(finished, stage.cut_for(name))
                results[name] = replace(judged, inputs=(*finished.inputs, *inputs[name]))
    except (KeyboardInterrupt, PreparationFailed, Refused, OSError) as error:
        if not results:
            raise
        return {name: ended_by(error, result) for name, result in results.items()}
    return results


def _set_up(workload: Workload, context: RunContext) -> Job:
    job = driver_for(workload).start(workload, context)
    context.callback(abort_and_wait, job.load)
    return job


def _measured(job: Job) -> Result:
    """A job that was stopped during its delay would otherwise have a start time in the future."""
    result = job.load.result()
    return result if result.seconds else replace(result, started=datetime.now(UTC))


def _marked(results: dict[str, Result], interrupted: bool) -> dict[str, Result]:
    """Jobs that were cut short, by Ctrl-C or by another's failure, say so."""
    failed = [name for name, result in results.items() if result.status == "failed"]
    marked = dict(results)
    for name, result in results.items():
        if interrupted:
            marked[name] = replace(result, status="interrupted", reason="interrupted")
        elif failed and name not in failed:
            marked[name] = replace(result, status="interrupted", reason=f"{failed[0]} failed")
    return marked


def _cut_short(result: Result, job: Job, by_caller: bool) -> Result:
    """A stop before its duration gives a job a finding. One before its I/O limit interrupts it."""
    workload = job.workload
    if workload.duration and result.seconds >= workload.duration:
        return result
    if workload.has_io_limit and _share_done(job, job.load.counts(), 0) >= 1:
        return result
    if workload.has_io_limit and by_caller:
        reason = f"stopped after {result.ops:,} operations, before reaching its I/O limit"
        return replace(result, status="interrupted", reason=reason)
    if not (workload.has_io_limit or workload.duration):
        return result
    stopped = stopped_early("was stopped after", result.seconds, workload.duration)
    return result.with_findings([stopped])


class _Stage:
    """The jobs while their loads run."""

    def __init__(
        self,
        jobs: Mapping[str, Job],
        logs: Mapping[str, OperationLog],
        context: RunContext,
        stream: IntervalStream,
    ) -> None:
        self._jobs = jobs
        self._logs = logs
        self._context = context
        self._stream = stream
        self._tasks: dict[str, Task] = {}  # the bars, while they are shown
        self.stopped: set[str] = set()  # by the caller, or by another job's end
        self._keepers = {
            name: WindowKeeper(rule)
            for name, job in jobs.items()
            if (rule := job.workload.rule_for_steady) and rule.is_measurement
        }
        stream.callbacks.append(self._keep_windows)
        stream.callbacks.append(by_period(Callback(self._show_latency, gets_warmup=True)))

    def cut_for(self, name: str) -> Callable[[Result], Result] | None:
        if name not in self._keepers:
            return None
        return partial(self._keepers[name].cut, end=self._stream.steady_ends.get(name))

    def drive(self) -> bool:
        """Returns when every load is over, and says whether Ctrl-C ended them."""
        loads = [job.load for job in self._jobs.values()]
        reader = None
        try:
            for load in loads:
                while not load.ready(SLICE):
                    self._context.check_interrupt()
            if not any(load.counts().failure for load in loads):
                start = self._release_and_load_numpy()
                reader = IntervalReader(self._jobs, start, self._stream.step)
                self._stream.results_so_far = self._results_so_far
                self._watch(start, reader)
        except KeyboardInterrupt:
            return True
        finally:
            for load in loads:
                if not load.wait(0):
                    load.stop(True)
            for load in loads:
                abort_and_wait(load)
            if reader:
                self._stream.send(reader.rest())
        return False

    def _release_and_load_numpy(self) -> float:
        """In a warm-up that has the time, and not while a rate is being timed.

        Any bar or status line would otherwise load it, a second into the measurement.
        """
        jobs = self._jobs.values()
        has_time = all((job.workload.warmup or 0) >= _NUMPY_SECONDS for job in jobs)
        is_timed = not all(job.is_copy or 0 < (job.expected_ops or 0) <= _FEW_OPS for job in jobs)
        # The caller of `start` goes on, and a fork would inherit the import's lock.
        if self._context.until_stopped or (is_timed and not has_time):
            load_numpy().result()
        start = self._release()
        if has_time or all(job.is_copy for job in jobs):
            load_numpy()
        return start

    def _release(self) -> float:
        start = self._context.cancellation.start_time()
        for job in self._jobs.values():
            job.begin()
        # Gathering evidence must not eat into the first interval, or count as lateness.
        start = max(start, time.monotonic_ns() + 1_000_000)
        for job in self._jobs.values():
            job.load.release(start + round(job.workload.delay * 1e9))
        while (early := start / 1e9 - time.monotonic()) > 0:
            time.sleep(min(early, SLICE))
            self._context.check_interrupt()
        self._context.cancellation.on_started()
        return start / 1e9

    def _watch(self, start: float, reader: IntervalReader) -> None:
        context = self._context
        with ExitStack() as bars:
            tasks = self._tasks = {
                name: bars.enter_context(context.progress.task(name, 1.0, announce=False))
                for name in self._jobs
            }
            bars.callback(tasks.clear)
            running = dict(self._jobs)
            stopping = False
            while running:
                next(iter(running.values())).load.wait(SLICE)
                context.check_interrupt()
                for name, job in list(running.items()):
                    over = job.load.wait(0)
                    job.poll()
                    counts = job.load.counts()
                    tasks[name].update(_share_done(job, counts, time.monotonic() - start), counts)
                    if counts.failure:
                        return
                    if over:
                        del running[name]
                        stopping |= job.workload.stop_others
                    elif name in self._stream.steady_ends:
                        job.load.stop(False)
                    elif stopping or context.cancellation.stop.is_set():
                        job.load.stop(False)
                        self.stopped.add(name)
                if running:
                    self._stream.send(reader.due())
                    self._stream.send_result_if_due()
        load_numpy().result()  # here, where Ctrl-C keeps the figures

    def _show_latency(self, interval: Interval) -> None:
        for name in self._tasks.keys() & interval.cells.keys():
            self._tasks[name].show_latency(interval.jobs[name].tail)

    def _keep_windows(self, interval: Interval) -> None:
        for name in self._keepers.keys() & interval.cells.keys():
            self._keepers[name].take(interval.job_ends[name], interval.cells[name])

    def _results_so_far(self) -> dict[str, Result]:
        results = {
            name: with_stalls(with_host(job.so_far(_measured(job))), blames_storage=True)
            for name, job in self._jobs.items()
        }
        for name, log in self._logs.items():
            results[name] = log.noted(results[name], is_over=False)
        return results


def _share_done(job: Job, counts: Counts, elapsed: float) -> float:
    workload = job.workload
    unmeasured = workload.delay + (workload.warmup or 0) + workload.cooldown
    return max(
        elapsed / (workload.duration + unmeasured) if workload.duration else 0,
        counts.bytes / job.expected_bytes if job.expected_bytes else 0,
        counts.ops / job.expected_ops if job.expected_ops else 0,
    )
