"""Checking, opening and accounting for the log of a job's operations."""

import os
from collections.abc import Collection
from dataclasses import replace
from datetime import timedelta

from storbench.base.findings import finding
from storbench.base.forks import owned
from storbench.base.inputs import check_unused, real_path
from storbench.base.outputs import LOG, check_log, write_atomically
from storbench.base.units import plural
from storbench.results.operations import HEADER
from storbench.results.result import Result
from storbench.runner.context import RunContext
from storbench.runner.driver import Job
from storbench.workloads.workload import Workload

RECORDS = 2**19  # in the rings of a whole stage: a quarter of a second at two million a second


def check_logs(workloads: Collection[Workload]) -> None:
    inputs = {each for job in workloads for each in job.replace(op_log=None).inputs}
    for path in dict.fromkeys(job.op_log for job in workloads if job.op_log):
        check_log(path)
        check_unused(path, inputs)


class OperationLog:
    """A run replaces the file, and then all its jobs, stages and repeats add to it."""

    def __init__(self, job: Job, records: int, outer: RunContext, context: RunContext) -> None:
        self._job = job
        workload = job.workload
        self._path = workload.op_log and real_path(workload.op_log)
        self._source = int.from_bytes(os.urandom(4))
        self._is_on_target = False
        file = -1
        width = round((workload.sample_width or 0) * 1e9)
        feeds_samples = bool(width) and job.load.run.sample(width)
        if self._path:
            file = context.enter_context(owned(_open(self._path, outer)))
            self._is_on_target = job.shares_storage_with(self._path)
        self._is_on = bool(self._path) or feeds_samples
        if self._is_on:
            job.load.run.log(file, self._source, records)

    def noted(self, result: Result, is_over: bool = True) -> Result:
        if not self._is_on:
            return result
        rows, error, series, errors = self._job.load.log_outcome()
        done = sum(result[name].ops for name in series if name in result) + result.errors
        warmed = result.details["warmed"]
        # Until the end, a record that is missing may only be waiting in its ring.
        dropped = max(0, done - rows) if warmed and (is_over or error) else 0
        started = result.started
        if not warmed:  # the log's times count from the end of the warm-up
            started += timedelta(seconds=self._job.workload.warmup or 0)
        if self._path:
            log = {
                "path": self._path,
                "source": self._source,
                "started": started.isoformat(),
                "rows": rows,
                "dropped": dropped,
                "series": series,
                "errors": errors,
            }
            result = replace(result, details={**result.details, "op_log": log})
        findings = []
        if dropped:
            cause = f"writing failed ({os.strerror(error)})" if error else "it could not keep up"
            place = "a healthy volume with room" if error else "faster storage, or lower the rate"
            message = (
                f"The log lacks {plural(dropped, 'record')} of {done:,}, because {cause}. The "
                f"metrics are complete. {self._move_to(place)}"
            )
            findings.append(finding("log-dropped", message))
        if self._is_on_target:
            message = (
                f"The log {self._path} is on the storage under test, so its writes took a share of "
                f"that. {self._move_to('another volume')}"
            )
            findings.append(finding("log-on-target", message))
        return result.with_findings(findings)

    def _move_to(self, place: str) -> str:
        """fio's logs are made from a temporary one, whose path no option gives."""
        directory, name = os.path.split(self._path or "")
        if os.path.basename(directory).startswith("storbench-") and name.isdigit():
            return f"Set TMPDIR to a directory on {place}."
        return f"Put the log on {place}."


class _StartedLogs(set[str]):
    """The paths whose files this run has replaced already."""


def _open(path: str, outer: RunContext) -> int:
    started = outer.shared.get(_StartedLogs)
    if path not in started:
        write_atomically(path, HEADER.decode(), updates=LOG)
        started.add(path)
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW)
