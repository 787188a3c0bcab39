"""Runs the jobs of one stage together, from the start line to their results."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from storbench.base.errors import PreparationFailed, Refused
from storbench.base.findings import finding
from storbench.base.progress import Counts
from storbench.base.units import format_duration
from storbench.results.checks import with_run_findings
from storbench.results.result import Result
from storbench.runner.context import SLICE, RunContext
from storbench.runner.driver import Job, driver_for, take_step
from storbench.runner.engine import abort_and_wait
from storbench.runner.status import ended_by
from storbench.workloads.workload import Workload


def run_stage(workloads: Mapping[str, Workload], outer: RunContext) -> dict[str, Result]:
    """Ctrl-C and failures under load give results that say so, not exceptions."""
    results: dict[str, Result] = {}
    try:
        with outer.inner() as context:
            jobs = {}
            for name, workload in workloads.items():
                jobs[name] = take_step(workload, partial(_set_up, workload), context)
            stopped: set[str] = set()
            interrupted = _drive(jobs, context, stopped)
            measured = {name: _measured(job) for name, job in jobs.items()}
            results.update(_marked(measured, interrupted))
            for name, job in jobs.items():
                noted = results[name].with_findings(workloads[name].notes)
                finished = job.finish(noted)
                if name in stopped and finished.status == "complete":
                    finished = _cut_short(
                        finished, job, by_caller=context.cancellation.stop.is_set()
                    )
                results[name] = with_run_findings(finished)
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
    """A job that was stopped in its delay has a start still to come, which is no time measured."""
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
    """A shorter time is still a measurement. A part of an amount is work left undone."""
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
    asked = format_duration(workload.duration) if workload.duration else "amount"
    message = (
        f"The job was stopped after {format_duration(result.seconds)}, short of the {asked} asked "
        "for, so the metrics cover only that time."
    )
    return result.with_findings([finding("stopped", message)])


def _drive(jobs: Mapping[str, Job], context: RunContext, stopped: set[str]) -> bool:
    """Returns when every load is over, and says whether Ctrl-C ended them.

    Adds to `stopped` the jobs that the caller or another job's end told to stop.
    """
    try:
        for job in jobs.values():
            while not job.load.ready(SLICE):
                context.check_interrupt()
        if not any(job.load.counts().failure for job in jobs.values()):
            _watch(jobs, context, _release(jobs, context), stopped)
    except KeyboardInterrupt:
        return True
    finally:
        for job in jobs.values():
            if not job.load.wait(0):
                job.load.stop(True)
        for job in jobs.values():
            abort_and_wait(job.load)
    return False


def _release(jobs: Mapping[str, Job], context: RunContext) -> float:
    start = context.cancellation.start_time()
    for job in jobs.values():
        job.begin()
    # Gathering evidence must not eat into the first interval, or count as lateness.
    start = max(start, time.monotonic_ns() + 1_000_000)
    for job in jobs.values():
        job.load.release(start + round(job.workload.delay * 1e9))
    while (early := start / 1e9 - time.monotonic()) > 0:
        time.sleep(min(early, SLICE))
        context.check_interrupt()
    context.cancellation.on_started()
    return start / 1e9


def _watch(jobs: Mapping[str, Job], context: RunContext, start: float, stopped: set[str]) -> None:
    with ExitStack() as bars:
        tasks = {
            name: bars.enter_context(context.progress.task(name, 1.0, announce=False))
            for name in jobs
        }
        running, stopping = dict(jobs), False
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
                elif stopping or context.cancellation.stop.is_set():
                    job.load.stop(False)
                    stopped.add(name)


def _share_done(job: Job, counts: Counts, elapsed: float) -> float:
    workload = job.workload
    unmeasured = workload.delay + (workload.warmup or 0) + workload.cooldown
    return max(
        elapsed / (workload.duration + unmeasured) if workload.duration else 0,
        counts.bytes / job.expected_bytes if job.expected_bytes else 0,
        counts.ops / job.expected_ops if job.expected_ops else 0,
    )
