"""Where something other than the storage set the old value, so that a loss could not show.

Such a value is only a lower bound on what the storage could do. Falling short of it still fails,
but matching it proves nothing.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from storbench.gates.change import Change
from storbench.results.metrics import Metric, job_label, series_of
from storbench.results.result import Result

AT_CEILING = 0.9


def jobs_of(result: Result) -> Mapping[str, Result]:
    """A single workload is one job, with no name."""
    return result.jobs or {"": result}


def client_bound_jobs(result: Result) -> list[str]:
    """The jobs that were `client-bound` in at least half of their runs."""

    def is_bound(job: Result) -> bool:
        runs = job.runs or [job]
        bound = sum(any(f.code == "client-bound" for f in run.findings) for run in runs)
        return 2 * bound >= len(runs)

    return [name for name, job in jobs_of(result).items() if is_bound(job)]


def ceiling(job: Result) -> float:
    """The most operations per second that its options allow; infinite if they set no limit."""
    options = job.workload
    most = options.get("rate") or options.get("max_rate") or math.inf
    if pause := options.get("think_time"):
        most = min(most, options.get("threads", 1) * options.get("burst", 1) / pause)
    return float(most * (len(job.hosts) or 1))


def withhold_passes(
    changes: Sequence[Change],
    result: Result,
    client_bound: Collection[str],
    iops: Mapping[str, float],
    accept: Collection[str] = (),
) -> tuple[tuple[Change, ...], list[str]]:
    """The changes, with each pass that proves nothing made inconclusive, and the reasons.

    `result` has the old side's jobs and options. `client_bound` and `iops` say, by job, how they
    ran then.
    """
    bound, paced = set(), set()
    for name, job in jobs_of(result).items():
        accepted = {*accept, *job.workload.get("accept", ())}
        if name in client_bound and "client-bound" not in accepted:
            bound.add(name)
        on_schedule = job.workload.get("rate") and "rate-missed" not in accepted
        if name in iops and (on_schedule or iops[name] >= AT_CEILING * ceiling(job)):
            paced.add(name)
    jobs = {change.metric: _jobs_in(change.metric, result) for change in changes}
    # A paced job's slowdown shows in its latency, so comparing that too makes the gate whole.
    paced -= {name for metric in jobs if not metric.more_is_better for name in jobs[metric]}
    reasons = {}
    for metric in (change.metric for change in changes if change.verdict == "pass"):
        if jobs[metric] & bound:
            reasons[metric] = (
                f"{metric} can't pass: the old runs were client-bound, so they measured the "
                "client and not the storage. Measure them again with more threads or cores, or "
                "accept client-bound to compare the client too."
            )
        elif jobs[metric] <= paced:
            reasons[metric] = (
                f"{metric} can't pass: the workload's rate, max_rate or think_time sets it, so "
                "slower storage would give the same value. Compare a latency too, such as p50."
            )
    judged = (replace(c, verdict="inconclusive") if c.metric in reasons else c for c in changes)
    return tuple(judged), list(reasons.values())


def _jobs_in(metric: Metric, result: Result) -> set[str]:
    """The jobs whose operations the metric is made of."""
    series = metric.as_named_in(result).series
    for name, job in result.jobs.items():
        label = job_label(result, name)
        if series in (f"{label}.{inner}" if inner else label for inner in series_of(job)):
            return {name}
    return {name for name, job in jobs_of(result).items() if not series or series in job}
