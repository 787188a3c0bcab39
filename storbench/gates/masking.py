"""Where something other than the storage set the old value, so that a loss could not show.

Such a value is only a lower bound on what the storage could do. Falling short of it still fails,
but matching it proves nothing.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from storbench.gates.change import Change
from storbench.results.measurement import AT_CAP
from storbench.results.metrics import Metric, job_label, jobs_of
from storbench.results.result import Result


def client_bound_jobs(result: Result) -> list[str]:
    """The jobs that were `client-bound` in at least half of their runs."""

    def is_bound(job: Result) -> bool:
        runs = job.runs or [job]
        bound = sum(any(f.code == "client-bound" for f in run.findings) for run in runs)
        return 2 * bound >= len(runs)

    return [name for name, job in jobs_of(result).items() if is_bound(job)]


def withhold_passes(
    changes: Sequence[Change],
    result: Result,
    client_bound: Collection[str],
    old_iops: Callable[[Metric], float],
    accept: Collection[str] = (),
) -> tuple[tuple[Change, ...], list[str]]:
    """The changes, with each pass that proves nothing made inconclusive, and the reasons.

    `result` has the old side's jobs and options. `client_bound` and `old_iops` say how they ran
    then; the latter gives NaN for a rate that is not known, or not to be held against its cap.
    """
    bound, paced = set(), set()
    for name, job in jobs_of(result).items():
        accepted = {*accept, *job.options.accept}
        if name in client_bound and "client-bound" not in accepted:
            bound.add(name)
        on_schedule = job.options.rate and "rate-missed" not in accepted
        label = job_label(result, name) if result.jobs else ""
        for op, cap in job.options.caps.items():
            iops = old_iops(Metric(f"{label}.{op}".strip("."), "iops"))
            if iops >= (0 if on_schedule else AT_CAP * cap * (len(job.hosts) or 1)):
                paced.add((name, op))
    made_of = {change.metric: change.metric.parts(result) for change in changes}
    # A paced job's slowdown shows in its latency, so comparing that too makes the gate whole.
    timed = {job for metric in made_of if not metric.more_is_better for job in made_of[metric]}
    paced = {(job, op) for job, op in paced if job not in timed}
    reasons = {}
    for metric in (change.metric for change in changes if change.verdict == "pass"):
        if made_of[metric].keys() & bound:
            reasons[metric] = (
                f"{metric} can't pass: the old runs were client-bound, so they measured the "
                "client and not the storage. Measure them again with more threads or cores, or "
                "accept client-bound to compare the client too."
            )
        elif all(paced & {(job, ""), (job, op)} for job, op in _operations(made_of[metric])):
            reasons[metric] = (
                f"{metric} can't pass: the workload's own rate, cap or think time sets it, so "
                "slower storage would give the same value. Compare a latency too, such as p50."
            )
    judged = (replace(c, verdict="inconclusive") if c.metric in reasons else c for c in changes)
    return tuple(judged), list(reasons.values())


def _operations(parts: Mapping[str, str]) -> list[tuple[str, str]]:
    """Syncs follow writes, so whatever caps those caps them too."""
    return [(job, "write" if series == "sync" else series) for job, series in parts.items()]
